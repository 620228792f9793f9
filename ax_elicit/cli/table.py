"""A spreadsheet of results as a history, and texts as a spreadsheet."""

import argparse
import csv
import math
import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ax_elicit.cli.numbers import read_numbers
from ax_elicit.cli.sheets import Sheet, is_blank, key, read_sheet
from ax_elicit.errors import ElicitError
from ax_elicit.writing.text import MAX_CHARS

#: Each kind of column, and the names that it is found under when no option names it.
COLUMNS = {
    "prompt": ["prompt"],
    "score": ["score"],
    "sem": ["sem", "se", "stderr", "stderror", "standarderror"],
    "successes": ["successes"],
    "trials": ["trials"],
}
_SUMMARIES = {
    "total",
    "totals",
    "grandtotal",
    "subtotal",
    "sum",
    "overall",
    "average",
    "avg",
    "mean",
}
#: A spreadsheet would run this as a formula. Leading apostrophes count, so that guarding reverses.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


class Entry(NamedTuple):
    """One row. Without a score, it is pending."""

    text: str
    score: float | None
    sem: float | None


def add_columns(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the columns, if they have other names")
    for kind in COLUMNS:
        group.add_argument(f"--{kind}-column", metavar="NAME", help=f"(default: {kind})")


def read_history(path: Path, arguments: argparse.Namespace) -> list[Entry]:
    named = {kind: getattr(arguments, f"{kind}_column") for kind in COLUMNS}
    names = {kind: {key(name)} if name else set(COLUMNS[kind]) for kind, name in named.items()}

    def is_header(keys: set[str]) -> bool:
        found = {kind for kind in COLUMNS if keys & names[kind]}
        return {"prompt", "score"} <= found or {"prompt", "successes", "trials"} <= found

    wanted = (
        f"the columns {named['prompt'] or 'prompt'!r} and {named['score'] or 'score'!r} (or "
        "successes and trials); name others with --prompt-column and --score-column"
    )
    sheet = read_sheet(path, arguments.encoding, is_header, wanted)
    positions = {}
    for kind in COLUMNS:
        found = [i for i, name in enumerate(sheet.header) if key(name) in names[kind]]
        if len(found) > 1:
            raise ElicitError(f"{path}: columns {[i + 1 for i in found]} could each be the {kind}.")
        if found:
            positions[kind] = found[0]
        elif named[kind]:
            raise ElicitError(f"{path} has no column {named[kind]!r}, only {sheet.header}.")
    return _Table(path, sheet, positions).entries()


class _Table:
    def __init__(self, path: Path, sheet: Sheet, positions: dict[str, int]) -> None:
        self._path, self._sheet, self._positions = path, sheet, positions

    def _cells(self, kind: str) -> list[object]:
        at = self._positions.get(kind, math.inf)
        return [cells[int(at)] if at < len(cells) else None for _, cells in self._sheet.rows]

    def _error(self, kind: str, index: int, problem: str) -> ElicitError:
        cell, column = self._cells(kind)[index], self._sheet.header[self._positions[kind]]
        what = "the cell" if is_blank(cell) else repr(str(cell)[:40])
        row = self._sheet.rows[index][0]
        return ElicitError(f"{self._path}, row {row}, column {column!r}: {what} {problem}.")

    def _numbers(self, kind: str) -> list[float | None]:
        whole = kind in ("successes", "trials") and "successes" in self._positions
        return read_numbers(
            self._cells(kind), self._sheet.separator, whole, partial(self._error, kind)
        )

    def entries(self) -> list[Entry]:
        width = max(i for i, name in enumerate(self._sheet.header, 1) if name)
        for row, cells in (
            self._sheet.rows if self._sheet.separator in (",", ";", "\t", "|") else ()
        ):
            if extra := [i for i, cell in enumerate(cells, 1) if i > width and not is_blank(cell)]:
                raise ElicitError(
                    f"{self._path}, row {row}, column {extra[0]}: this cell has no header. A text "
                    f"or number that contains {self._sheet.separator!r} needs quotes."
                )
        counted = {"successes", "trials"} <= self._positions.keys()
        scores, sems = self._numbers("score"), self._numbers("sem")
        pairs = zip(self._cells("score"), self._cells("sem"), strict=True)
        percent = [("%" in str(score), "%" in str(sem)) for score, sem in pairs]
        entries = []
        counts = (
            zip(self._numbers("successes"), self._numbers("trials"), strict=True)
            if counted
            else None
        )
        for i, (cell, score, sem) in enumerate(
            zip(self._cells("prompt"), scores, sems, strict=True)
        ):
            if counts:
                score, sem = self._with_counts(i, score, sem, *next(counts))
            if sem is not None and sem < 0:
                raise self._error("sem", i, "is negative")
            if score and sem and sem > abs(score) / 2 and percent[i] == (True, False):
                raise self._error("sem", i, "has no % sign, unlike its score")
            if not is_blank(cell):
                entries.append(Entry(self._text(i, cell), score, None if score is None else sem))
            elif score is not None:
                raise self._error("prompt", i, "is empty, but its row has a score")
        return entries

    def _text(self, index: int, cell: object) -> str:
        if isinstance(cell, dict | list) or len(str(cell)) > MAX_CHARS:
            raise self._error("prompt", index, f"is not a text of at most {MAX_CHARS:,} characters")
        if index == len(self._sheet.rows) - 1 and key(cell) in _SUMMARIES:
            raise self._error("prompt", index, "looks like a summary row; delete it")
        text = re.sub("\r\n?", "\n", str(cell)).strip()
        return text[1:] if text.startswith("'") and _FORMULA.match(text) else text

    def _with_counts(
        self,
        index: int,
        score: float | None,
        sem: float | None,
        hits: float | None,
        n: float | None,
    ) -> tuple[float | None, float | None]:
        if hits is None or (not hits and not n):
            return score, sem
        if n is None or hits > n:
            raise self._error("trials", index, f"must be at least the {hits:g} successes")
        unit = 100 if score is not None and score > 1 else 1
        if score is not None and abs(score / unit - hits / n) > 0.005:
            return score, sem  # the counts are about something else
        smoothed = (hits + 1) / (n + 2)  # so that 0 of 10 is not certain
        error = unit * math.sqrt(smoothed * (1 - smoothed) / n)
        return hits / n if score is None else score, error if sem is None else sem


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """To stdout. The first cell of each row is a text, and stays one in a spreadsheet."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    for text, *rest in rows:
        writer.writerow([f"'{text}" if _FORMULA.match(str(text)) else text, *rest])
