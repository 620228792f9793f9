"""From a file to a `Table`: which rows count, and which text is the control."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from ax_elicit.errors import ElicitError
from ax_elicit.tables.columns import Columns, Layout, is_header
from ax_elicit.tables.metrics import read_metric
from ax_elicit.tables.periods import read_periods
from ax_elicit.tables.sheets import FORMULA, Sheet, is_blank, key, read_sheet
from ax_elicit.tables.table import Row, Table
from ax_elicit.writing.text import MAX_CHARS, canonical

#: The models are exact GPs, whose time grows with the cube of the number of texts.
MAX_TEXTS = 1000

#: The label of a total. "Total: 50% off" is none, so only the scopes of ad reports may follow it.
TOTAL = re.compile(
    r"\W*(grand |sub-?)?totals?"
    r"(\W*|\W+\d+\W*|\s*[:–—-]\s*(account|(all |filtered |enabled |removed )*"
    r"(ads|ad groups|assets|campaigns|keywords)|search|display|video|shopping|all but .*))",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"(sum|overall|average|avg|mean)[.:]?", re.IGNORECASE)
_MENTIONS_TOTAL = re.compile(r"\b((sub)?totals?|sum|overall|average)\b", re.IGNORECASE)
_NO_TEXT = re.compile(r"[-–—]+|\(not set\)")
_SEVERAL = re.compile(r"[\[(<]?(multiple|several) (variations|variants|values)[\])>]?", re.I)
_UNFINISHED = {"fail", "failed", "error", "crashed", "pruned", "abandoned", "earlystopped"}


def read_table(
    path: str | os.PathLike[str],
    columns: Columns = Columns(),  # noqa: B008 (it is immutable)
    *,
    control: str | None = None,
    encoding: str | None = None,
    most_texts: int = MAX_TEXTS,
) -> Table:
    """Read a CSV, TSV, xlsx or JSON Lines file with one text and its result in each row.

    Args:
        path: The file.
        columns: The names of those columns that are not found without help.
        control: The text that the others are compared with. By default it is the one that recurs
            most, if one does.
        encoding: The file's, if it is not UTF-8 or UTF-16.
        most_texts: A file with more different texts than this is refused.

    Returns:
        The rows and what is known about them.

    Raises:
        ElicitError: The file is broken or ambiguous. The message names the place.
        OSError: The file cannot be opened.
    """
    wanted = (
        f"the columns {columns.text or 'prompt'!r} and "
        f"{columns.score or columns.successes or 'score'!r}, or usual ones such as Subject, Opens "
        "and Recipients; name others with --prompt-column and --score-column"
    )
    sheet = read_sheet(Path(path), encoding, partial(is_header, columns=columns), wanted)
    layout = Layout(sheet, columns)
    reasons = list(_reasons_to_skip(sheet, layout))
    sheet = replace(sheet, rows=[r for r, why in zip(sheet.rows, reasons, strict=True) if not why])
    skipped = Counter(filter(None, reasons))

    texts = _texts(sheet, layout.text, most_texts)
    metrics, values = zip(*(read_metric(sheet, source) for source in layout.metrics), strict=True)
    measured = {i: text for i, text in enumerate(texts) if values[0][i]}
    period_column, periods = read_periods(sheet, layout.periods, measured)
    rows = []
    for i, text in enumerate(texts):
        if text:
            found = {m.name: v[i] for m, v in zip(metrics, values, strict=True) if v[i]}
            rows.append(Row(text, periods[i], MappingProxyType(found if i in measured else {})))
        elif i in measured:
            raise sheet.error(i, layout.text, "is empty, but its row has a score")
        else:
            skipped["no text"] += 1
    return Table(
        rows=tuple(rows),
        metrics=metrics,
        control=_recurring(rows) if control is None else _named(control, rows, sheet),
        text_column=sheet.name(layout.text),
        period_column=period_column,
        skipped=MappingProxyType(dict(sorted(skipped.items()))),
        header=tuple(sheet.header),
        separator=sheet.separator or ",",
    )


def _reasons_to_skip(sheet: Sheet, layout: Layout) -> Iterator[str | None]:
    """For each row, why it is no measurement of one text, or `None`."""
    states = [list(map(key, sheet.column(position))) for position in layout.states]
    # Beside "pass", "fail" is the verdict on a finished evaluation, and its score counts.
    states = [column for column in states if {"pass", "passed"}.isdisjoint(column)]
    for i, ((_, cells), cell) in enumerate(zip(sheet.rows, sheet.column(layout.text), strict=True)):
        text = "" if cell is None else str(cell).strip()
        no_text = _NO_TEXT.fullmatch(text)
        if (
            TOTAL.fullmatch(text)
            or _SUMMARY.fullmatch(text)
            or TOTAL.fullmatch(str(cells[0]).strip())
            or ((no_text or not text) and any(_MENTIONS_TOTAL.search(str(c)) for c in cells))
        ):
            yield "total or average"
        elif no_text:
            yield "no text"
        elif _SEVERAL.fullmatch(text):
            yield "several variants in one row"
        elif any(column[i] in _UNFINISHED for column in states):
            yield "failed or pruned"
        else:
            yield None


def _texts(sheet: Sheet, position: int, most: int) -> list[str]:
    texts = []
    for i, cell in enumerate(sheet.column(position)):
        if isinstance(cell, dict | list) or len(str(cell)) > MAX_CHARS:
            raise sheet.error(i, position, f"is not a text of at most {MAX_CHARS:,} characters")
        text = "" if is_blank(cell) else re.sub("\r\n?", "\n", str(cell)).strip()
        texts.append(text[1:] if text.startswith("'") and FORMULA.match(text) else text)
    if len(set(texts) - {""}) > most:
        raise ElicitError(
            f"{sheet.path} has more than {most:,} different texts. Keep the most relevant."
        )
    return texts


def _recurring(rows: Sequence[Row]) -> str | None:
    """The text that was measured in more periods than any other, or without periods more often."""
    measured = {
        (row.text, ("row", i) if row.period is None else row.period)
        for i, row in enumerate(rows)
        if not row.pending
    }
    counts = Counter(text for text, _ in measured)
    most = max(counts.values(), default=0)
    leaders = [text for text, count in counts.items() if count == most]
    return leaders[0] if most > 1 and len(leaders) == 1 else None


def _named(control: str, rows: Sequence[Row], sheet: Sheet) -> str:
    texts = {row.text for row in rows}
    found = {control} & texts or {text for text in texts if canonical(text) == canonical(control)}
    if len(found) != 1:
        raise ElicitError(
            f"The control must be one of the texts in {sheet.path}, written in full, and "
            f"{control!r:.80} is not."
        )
    return found.pop()
