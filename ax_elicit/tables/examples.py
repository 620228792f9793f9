"""Reading an eval set: a table with any columns, a JSON array, or JSON Lines."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ax_elicit.errors import ElicitError
from ax_elicit.tables.files import read_text
from ax_elicit.tables.sheets import MAX_ROWS, Line, is_blank, is_filler, readings


def read_examples(path: Path, encoding: str | None = None) -> list[Any]:
    """The examples in a file. A table's rows are dicts by the names in its header."""
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json(read_text(path, encoding), path)
    tables, faults = {}, []
    for name, lines in readings(path, encoding).items():
        try:
            tables[name] = _table(lines, path)
        except ElicitError as error:
            faults.append(error)
    filled = {name: rows for name, rows in tables.items() if rows}
    wide = {name: rows for name, rows in filled.items() if len(rows[0]) > 1}
    if faults and not wide:
        raise faults[0]
    found = wide or dict(islice(filled.items(), 1))
    if len(found) > 1:
        raise ElicitError(f"{path} has a table in each of {list(found)}. Keep one.")
    if not found:
        raise ElicitError(f"{path} has no examples below a header row.")
    return next(iter(found.values()))


def _json(text: str, path: Path) -> list[Any]:
    with suppress(ValueError):
        if isinstance(whole := json.loads(text), list):
            return whole
    examples = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            examples += [json.loads(line)] if line.strip() else []
        except ValueError:
            raise ElicitError(
                f"{path}, row {number}: expected a JSON array, or one JSON value on each line."
            ) from None
    return examples


def _table(lines: Iterable[Line], path: Path) -> list[dict[str, Any]]:
    """Rows of one cell above the header are a title, if all the rest are of one width."""
    rows = list(islice((line for line in lines if not is_filler(line[1])), MAX_ROWS))
    start = next((i for i, (_, own) in enumerate(rows) if not all(map(is_blank, own[1:]))), 0)
    if len({len(cells) for _, cells in rows[start:]}) > 1 or start == len(rows) - 1:
        start = 0
    header = (
        ["" if is_blank(cell) else str(cell).strip() for cell in rows[start][1]] if rows else []
    )
    if len(named := [name for name in header if name]) > len(set(named)):
        raise ElicitError(f"{path} has two columns of the same name: {named}.")
    examples = []
    for number, cells in rows[start + 1 :]:
        if not all(map(is_blank, cells[len(header) :])):
            raise ElicitError(
                f"{path}, row {number} has more cells than the header. A text that contains the "
                "separator needs quotes."
            )
        if cells != rows[start][1]:
            padded = enumerate(zip(header, [*cells, *[None] * len(header)], strict=False), 1)
            examples.append(
                {
                    name or f"column {place}": "" if cell is None else cell
                    for place, (name, cell) in padded
                    if name or not is_blank(cell)
                }
            )
    return examples
