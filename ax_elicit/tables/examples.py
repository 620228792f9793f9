"""Reading an eval set: a table with any columns, a JSON array, or JSON Lines."""

import json
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from ax_elicit.errors import ElicitError
from ax_elicit.tables.files import read_text
from ax_elicit.tables.reader import TOTAL
from ax_elicit.tables.sheets import MAX_ROWS, SEPARATORS, Line, is_blank, is_filler, readings


def read_examples(path: Path, encoding: str | None = None) -> list[Any]:
    """The examples in a file. A table's rows are dicts by the names in its header."""
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    examples = _json(read_text(path, encoding), path) if is_json else _table(path, encoding)
    if not examples:
        raise ElicitError(f"{path} has no examples{'' if is_json else ' below a header row'}.")
    return examples


def _json(text: str, path: Path) -> list[Any]:
    whole = None
    with suppress(ValueError):
        whole = json.loads(text)
    if isinstance(whole, list):
        return whole
    if isinstance(whole, dict) and path.suffix.lower() == ".json":
        if len(arrays := [own for own in whole.values() if isinstance(own, list)]) == 1:
            return arrays[0]
        raise ElicitError(
            f"{path} should hold one array of examples. From pandas, use orient='records'."
        )
    examples = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            examples += [json.loads(line)] if line.strip() else []
        except ValueError:
            raise ElicitError(
                f"{path}, row {number}: expected a JSON array, or one JSON value on each line."
            ) from None
    return examples


def _table(path: Path, encoding: str | None) -> list[dict[str, Any]]:
    """The one sheet, or the reading whose rows fit its header best."""
    found, faults = {}, []
    for name, lines in readings(path, encoding, exact=True).items():
        try:
            if rows := list(islice((own for own in lines if not is_filler(own[1])), MAX_ROWS)):
                found[name] = rows
        except ElicitError as error:  # with the wrong separator, quotes make no sense
            faults.append(error)
    if len(found) > 1 and not found.keys() <= set(SEPARATORS):
        raise ElicitError(f"{path} has a table in each of the sheets {list(found)}. Keep one.")
    tables = {name: table for name, rows in found.items() if (table := _below_title(rows))}
    prose = [  # in which a space follows a comma
        name
        for name, table in tables.items()
        if name in SEPARATORS and len(table) < len(found[name]) and table[0][1][1].startswith(" ")
    ]
    fits = {name: (_share_as_wide(t), len(t)) for name, t in tables.items() if name not in prose}
    if len(best := [name for name in fits if fits[name] == max(fits.values())]) > 1:
        raise ElicitError(f"{path} could be separated by any of {best}. Save it as xlsx or JSON.")
    if best:
        return _records(tables[best[0]], path)
    for name in (name for name in prose if _share_as_wide(tables[name]) == 1):
        raise ElicitError(
            f"{path}, row {tables[name][0][0]} could be a header below a title, or a text with "
            f"{name!r} in it. Remove the title, or put the texts in quotes."
        )
    if faults:
        raise faults[0]
    # It has one column, whose texts may hold any separator.
    plain = min(found.values(), key=lambda rows: sum(len(own) for _, own in rows), default=[])
    return _records(plain, path) if plain else []


def _below_title(rows: list[Line]) -> list[Line]:
    """The rows from the first that has several cells, unless it seems to be a stray one."""
    table = list(dropwhile(lambda row: all(map(is_blank, row[1][1:])), rows))
    several = sum(len(cells) > 1 for _, cells in table[1:])
    return table if len(table) == len(rows) or 2 * several >= max(len(table) - 1, 1) else []


def _share_as_wide(table: list[Line]) -> float:
    """Of the rows, as the header."""
    return sum(len(cells) == len(table[0][1]) for _, cells in table) / len(table)


def _records(rows: list[Line], path: Path) -> list[dict[str, Any]]:
    (_, names), *body = rows
    header = ["" if is_blank(cell) else str(cell).strip() for cell in names]
    if len(named := [name for name in header if name]) > len(set(named)):
        raise ElicitError(f"{path} has two columns of the same name: {named}.")
    if TOTAL.fullmatch(str(rows[-1][1][0]).strip()) and body:
        raise ElicitError(
            f"{path}, row {rows[-1][0]} looks like a total. Delete it, or move it up if it is not."
        )
    examples = []
    for number, cells in body:
        if not all(map(is_blank, cells[len(header) :])):
            raise ElicitError(
                f"{path}, row {number} has more cells than the header. A text that contains the "
                "separator needs quotes."
            )
        if cells != names:
            padded = enumerate(zip(header, [*cells, *[None] * len(header)], strict=False), 1)
            examples.append(
                {
                    name or f"column {place}": "" if cell is None else cell
                    for place, (name, cell) in padded
                    if name or not is_blank(cell)
                }
            )
    return examples
