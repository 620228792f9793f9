"""Finding the table in a CSV, TSV, xlsx or JSON Lines file."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ax_elicit.cli.files import MAX_BYTES, decode, read_bytes
from ax_elicit.errors import ElicitError

MAX_ROWS = 1000
#: How far down the header may stand.
TITLE_ROWS = 30

Row = tuple[int, list[Any]]


@dataclass(frozen=True)
class Sheet:
    """A header, and the rows below it that are not empty, with their numbers in the file."""

    header: list[str]
    rows: list[Row]
    separator: str = ""


def key(name: object) -> str:
    """A column's name, without regard to case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or not str(cell).strip()


def _is_filler(cells: list[Any]) -> bool:
    """An empty row, or the fence of a table copied from a chat."""
    return all(is_blank(cell) or cell == "```" for cell in cells)


def read_sheet(
    path: Path, encoding: str | None, is_header: Callable[[set[str]], bool], wanted: str
) -> Sheet:
    """The one table whose header, as `key`s, satisfies `is_header`, which `wanted` describes."""
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        readings = _workbook(data, path)
    elif (text := decode(data, path, encoding)).lstrip().startswith("{"):
        readings = {"": _json_lines(text, path)}
    else:
        readings = {separator: _delimited(text, separator, path) for separator in ",;\t|"}
    sheets, starts = {}, []
    for name, rows in readings.items():
        filled = ((number, cells) for number, cells in rows if not _is_filler(cells))
        try:
            for _, cells in islice(filled, TITLE_ROWS):
                starts.append([str(cell)[:30] for cell in cells])
                if is_header(set(keys := list(map(key, cells)))):
                    header = ["" if cell is None else str(cell).strip() for cell in cells]
                    sheets[name] = Sheet(header, [], name)
                    body = (row for row in filled if list(map(key, row[1])) != keys)
                    sheets[name].rows.extend(islice(body, MAX_ROWS + 1))
                    break
        except ElicitError:  # with the wrong separator, quotes make no sense
            if name in sheets or len(readings) == 1:
                raise
    if not sheets:
        start = starts[0] if starts else "nothing"
        raise ElicitError(f"{path} has no header row with {wanted}. It starts with {start}.")
    if len(sheets) > 1:
        raise ElicitError(f"{path} has such a table in several sheets: {list(sheets)}. Keep one.")
    (sheet,) = sheets.values()
    if len(sheet.rows) > MAX_ROWS:
        raise ElicitError(f"{path} has more than {MAX_ROWS:,} rows. Keep the most relevant ones.")
    return sheet


def _delimited(text: str, separator: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        for cells in csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True):
            yield (number := number + 1), cells
    except csv.Error as error:
        raise ElicitError(
            f"{path}, row {number + 1}: a quotation mark is out of place ({error}). A cell that "
            "starts with one must end with one, and double those inside it."
        ) from None


def _json_lines(text: str, path: Path) -> Iterator[Row]:
    records = []
    names: dict[str, str] = {}
    lines = ((n, line) for n, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip())
    for number, line in islice(lines, MAX_ROWS + 1):
        try:
            items = json.loads(line).items()
        except (ValueError, AttributeError):
            raise ElicitError(f"{path}, row {number}: this is not one JSON object.") from None
        records.append((number, {key(name): value for name, value in items}))
        if len(records[-1][1]) < len(items):
            raise ElicitError(f"{path}, row {number}: two keys differ only in case or spacing.")
        names |= {key(name): name for name, _ in items}
    yield 0, list(names.values())
    yield from ((number, [record.get(name) for name in names]) for number, record in records)


def _workbook(data: bytes, path: Path) -> dict[str, Iterable[Row]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    try:
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed)
            for computed in (True, False)
        )
    except Exception as error:  # openpyxl fails in many ways
        raise ElicitError(f"{path} is not an xlsx workbook ({error}).") from error

    def content(cell: Any, source: Any) -> Any:
        """A formula that was never computed reads as itself, and not as an empty cell."""
        value = source.value if cell.value is None and cell.data_type == "n" else cell.value
        return unescape(value) if isinstance(value, str) else value

    def rows(title: str) -> Iterator[Row]:
        for number, pair in enumerate(
            zip(values[title].rows, formulas[title].rows, strict=True), 1
        ):
            yield number, list(map(content, *pair))

    return {s.title: rows(s.title) for s in values.worksheets if s.sheet_state == "visible"}
