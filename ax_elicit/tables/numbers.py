"""Reading a column of numbers as people write them, without guessing."""

import math
import re
import unicodedata
from decimal import Decimal

from ax_elicit.tables.sheets import Sheet, is_missing

_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(?:e[-+]?\d{1,3})?", re.I)
#: Could be a whole number with a thousands separator, or have three decimals.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _bare(cell: object) -> str:
    text = re.sub(r"[\s'’%$€£¥]", "", unicodedata.normalize("NFKC", str(cell))).replace("−", "-")
    return re.sub(r"^\((.*)\)$", r"-\1", text)


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that a number proves to be in use, if it does."""
    marks = re.findall("[.,]", text)
    if not marks or _EITHER.fullmatch(text):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


def read_numbers(sheet: Sheet, position: int | None, whole: bool = False) -> list[float | None]:
    """A column as numbers, and `None` where there is none. A percentage becomes a fraction.

    Args:
        whole: The numbers are counts, so that 1,234 and 1.234 are both 1234.
    """
    cells = sheet.column(position)

    def fail(index: int, problem: str) -> Exception:
        return sheet.error(index, position, problem)

    # Each distinct cell is parsed once, at its first place.
    places: dict[str, int] = {}
    firsts = [places.setdefault(repr(cell), i) for i, cell in enumerate(cells)]
    texts = {i: _bare(cells[i]) for i in places.values() if not is_missing(cells[i])}
    for i, text in texts.items():
        if not _NUMBER.fullmatch(text):
            raise fail(i, "is not a number")
    written = {i: text for i, text in texts.items() if isinstance(cells[i], str)}
    proven = {_decimal_mark(text) for text in written.values()} - {None}
    values: list[float | None] = [None] * len(cells)
    for i, text in texts.items():
        mark = _decimal_mark(text) if i in written else "."
        if mark is None and _EITHER.fullmatch(text):
            if whole:
                mark = ".,".replace(text[-4], "")
            elif len(proven) == 1:
                (mark,) = proven
            elif not proven and text[-4] == "." and sheet.separator != ";":
                mark = "."
            else:
                raise fail(i, "could have decimals or thousands; write it without that doubt")
        mark = mark or "."
        grouping = re.escape(".,".replace(mark, ""))
        if re.search(grouping, text) and not re.fullmatch(
            rf"[-+]?\d{{1,3}}({grouping}\d{{2,3}})*{grouping}\d{{3}}([{mark}]\d*)?", text
        ):
            raise fail(i, "is not a number")
        exact = Decimal(re.sub(grouping, "", text).replace(",", "."))
        values[i] = value = float(exact / 100 if "%" in str(cells[i]) else exact)
        if not math.isfinite(value) or (whole and (value % 1 or value < 0)):
            raise fail(i, "is not a count" if whole else "is too large")
    percentages = [abs(values[i] or 0) for i in texts if "%" in str(cells[i])]
    # A bare number among percentages is a fraction, unless it is far too large to be one.
    largest = 3 * max(percentages, default=math.inf)
    for i in texts:
        if "%" not in str(cells[i]) and abs(values[i] or 0) > largest:
            raise fail(i, "has no % sign, unlike others in its column")
    return [values[i] for i in firsts]
