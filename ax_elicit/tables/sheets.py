"""Finding the table in a CSV, TSV, xlsx or JSON Lines file."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from ax_elicit.errors import ElicitError
from ax_elicit.tables.files import MAX_BYTES, decode, read_bytes

#: This bounds the time and memory that a compressed workbook can take.
MAX_ROWS = 250_000
#: How far down the header may stand.
TITLE_ROWS = 30
#: A spreadsheet would run this as a formula. Leading apostrophes count, so that guarding reverses.
FORMULA = re.compile(r"'*\s*[=+\-@]")

SEPARATORS = (",", ";", "\t", "|")
#: A spreadsheet shows #DIV/0! for the rate of a text that has not been sent yet.
_MISSING = {
    "",
    *"-–—?",
    "--",
    "na",
    "n/a",
    "#n/a",
    "#div/0!",
    "nan",
    "null",
    "none",
    "pending",
    "tbd",
}
#: The first bytes of an xlsx file, and of an xls file or an encrypted xlsx file.
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
#: How promptfoo starts a result, in an export that has one column for each prompt.
_VERDICT = re.compile(r"\[(PASS|FAIL|ERROR)\]")

#: A row's number in its file, and its cells.
Line = tuple[int, list[Any]]


class UnclearColumns(ElicitError):
    """The header does not say which column holds what."""


class NoHeader(UnclearColumns):
    """No row has the columns that were asked for."""


@dataclass(frozen=True)
class Sheet:
    """A header, and the rows below it that are not empty. Only CSV files have a separator."""

    path: Path
    header: list[str]
    rows: list[Line]
    separator: str | None

    def name(self, position: int | None) -> str:
        return "" if position is None else self.header[position]

    def column(self, position: int | None) -> list[object]:
        """The cells at a position. A column that the file does not have is empty."""
        if position is None:
            return [None] * len(self.rows)
        return [cells[position] if position < len(cells) else None for _, cells in self.rows]

    def error(self, index: int, position: int | None, problem: str) -> ElicitError:
        """An error that names a cell and says what is wrong with it."""
        cell = self.column(position)[index]
        what = "the cell" if is_blank(cell) else repr(str(cell)[:40])
        place = f"row {self.rows[index][0]}, column {self.name(position)!r}"
        return ElicitError(f"{self.path}, {place}: {what} {problem}.")


def key(name: object) -> str:
    """A column's name, without regard to case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def is_blank(cell: object) -> bool:
    return cell is None or not str(cell).strip()


def is_missing(cell: object) -> bool:
    """Whether a cell is blank, or says in a usual way that it has no value."""
    return str(cell).strip().casefold() in _MISSING


def is_filler(cells: list[Any]) -> bool:
    """An empty row, or the fence of a table copied from a chat."""
    return all(is_blank(cell) or cell == "```" for cell in cells)


def read_sheet(
    path: Path, encoding: str | None, is_header: Callable[[set[str]], bool], wanted: str
) -> Sheet:
    """The one table whose header, as `key`s, satisfies `is_header`, which `wanted` describes."""
    sheets, starts = {}, []
    for name, rows in (found := readings(path, encoding)).items():
        filled = ((number, cells) for number, cells in rows if not is_filler(cells))
        try:
            for _, cells in islice(filled, TITLE_ROWS):
                starts.append([str(cell)[:30] for cell in cells])
                if is_header(set(keys := list(map(key, cells)))):
                    header = ["" if cell is None else str(cell).strip() for cell in cells]
                    sheets[name] = Sheet(path, header, [], name if name in SEPARATORS else None)
                    body = (row for row in filled if not _repeats(keys, row[1]))
                    sheets[name].rows.extend(islice(body, MAX_ROWS + 1))
                    break
        except ElicitError:  # with the wrong separator, quotes make no sense
            if name in sheets or len(found) == 1:
                raise
    if not sheets and any(_VERDICT.match(cell) for cells in starts for cell in cells):
        raise ElicitError(
            f"{path} has one column for each prompt, as promptfoo exports it. Reshape it to one "
            "row for each result, with the columns prompt and score."
        )
    if not sheets:
        start = starts[0] if starts else "nothing"
        raise NoHeader(f"{path} has no header row with {wanted}. It starts with {start}.")
    if len(sheets) > 1:
        raise ElicitError(f"{path} has such a table in several sheets: {list(sheets)}. Keep one.")
    (sheet,) = sheets.values()
    _check_size(sheet)
    return sheet


def _repeats(keys: list[str], cells: list[Any]) -> bool:
    """Whether a row is the header again, as where one file was appended to another."""
    return len(cells) == len(keys) and all(map(str.__eq__, map(key, cells), keys))


def _check_size(sheet: Sheet) -> None:
    if len(sheet.rows) > MAX_ROWS:
        raise ElicitError(f"{sheet.path} has more than {MAX_ROWS:,} rows. Keep the most relevant.")
    width = max(i for i, name in enumerate(sheet.header, 1) if name)
    for number, cells in sheet.rows if sheet.separator else ():
        for column, cell in enumerate(cells[width:], width + 1):
            if not is_blank(cell):
                raise ElicitError(
                    f"{sheet.path}, row {number}, column {column}: this cell has no header. A text "
                    f"or number that contains {sheet.separator!r} needs quotes."
                )


def readings(path: Path, encoding: str | None, exact: bool = False) -> dict[str, Iterable[Line]]:
    """The rows of each sheet by its title, or of a text file by each separator that it may use.

    Args:
        exact: Spaces after a separator belong to the cell, unless the first line has them too.
    """
    data = read_bytes(path)
    if data.startswith(_OLE):
        raise ElicitError(
            f"{path} is an .xls workbook, or has a password. Save it as plain .xlsx or CSV."
        )
    if data.startswith(_ZIP):
        return _workbook(data, path)
    if (text := decode(data, path, encoding)).lstrip().startswith("{"):
        return {"": _json_lines(text, path)}
    first = text.lstrip().partition("\n")[0]
    return {own: _delimited(text, own, path, not exact or f"{own} " in first) for own in SEPARATORS}


def _delimited(text: str, separator: str, path: Path, padded: bool) -> Iterator[Line]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        for cells in csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=padded):
            yield (number := number + 1), cells
    except csv.Error as error:
        raise ElicitError(
            f"{path}, row {number + 1}: a quotation mark is out of place ({error}). A cell that "
            "starts with one must end with one, and double those inside it."
        ) from None


def _json_lines(text: str, path: Path) -> Iterator[Line]:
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


def _workbook(data: bytes, path: Path) -> dict[str, Iterable[Line]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def cells_of(book: Any, title: str) -> Iterator[Any]:
        book[title].reset_dimensions()  # some tools state a size that leaves rows out
        return book[title].rows

    @cache
    def computed(title: str) -> list[Any]:
        """The results of formulas take a second pass, which a sheet without any is spared."""
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return list(cells_of(book, title))

    def content(cell: Any, title: str) -> Any:
        value = cell.value
        if cell.data_type == "f":
            result = computed(title)[cell.row - 1][cell.column - 1]
            # A formula that was never computed reads as itself, and not as an empty cell.
            value = value if result.value is None and result.data_type == "n" else result.value
        if type(value) in (int, float) and re.search(r'(?<!["\\])%', cell.number_format):
            return f"{Decimal(repr(value)).scaleb(2):f}%"
        return unescape(value) if isinstance(value, str) else value

    def rows(title: str) -> Iterator[Line]:
        for number, cells in enumerate(cells_of(book, title), 1):
            yield number, [content(cell, title) for cell in cells]

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
    except Exception as error:  # openpyxl fails in many ways
        raise ElicitError(f"{path} is not an xlsx workbook ({error}).") from error
    return {s.title: rows(s.title) for s in book.worksheets if s.sheet_state == "visible"}
