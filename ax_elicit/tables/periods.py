"""Choosing the column within which results are compared, and reading its dates."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime
from itertools import product
from typing import NamedTuple

from dateutil import parser

from ax_elicit.tables.sheets import Sheet, is_missing
from ax_elicit.tables.table import Period

_TIME_OF_DAY = re.compile(
    r"(?:T|,? +(?:at +)?)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"(?:\s*[AaPp]\.?[Mm]\.?)?(?: *(?:Z|UTC|[A-Z]{2,3}T)\b)?(?: *[+-]\d\d(?::?\d\d)?)?"
)
_YEAR_LAST = re.compile(r"(?<![\d./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?\d{2,4}\b")
#: A text is a whole date if it takes no part from either of these defaults.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))
_MONTHS = 12


class Grouping(NamedTuple):
    """The user's name for some periods, and the period of each row."""

    name: str | None
    periods: Sequence[Period | None]

    @property
    def is_dated(self) -> bool:
        return any(isinstance(period, date) for period in self.periods)


def read_periods(sheet: Sheet, positions: Sequence[int], measured: Mapping[int, str]) -> Grouping:
    """The finest grouping in which most results can be compared with another text's.

    If there is none, it is the one that allows the most comparisons. Each row may then be a period
    of its own, as with one send a week.

    Args:
        positions: The columns that may hold periods, the preferred ones first.
        measured: The text of each row that has a result, by its index.
    """

    def size(grouping: Grouping) -> int:
        return len({grouping.periods[i] for i in measured} - {None})

    def merit(grouping: Grouping) -> tuple[float, int, bool]:
        pairs = {(grouping.periods[i], text) for i, text in measured.items()}
        texts = Counter[Period | None](period for period, _ in pairs if period is not None)
        compared = sum(texts[grouping.periods[i]] > 1 for i in measured)
        return min(compared, len(measured) / 2), size(grouping) * bool(compared), grouping.is_dated

    columns = [Grouping(sheet.name(at), _read(sheet.column(at))) for at in positions]
    # One date for all rows says that they ran together. One campaign for all says nothing of that.
    dated = [column for column in columns if column.is_dated and size(column)]
    labelled = [column for column in columns if not column.is_dated and size(column) > 1]
    candidates = [*dated, *labelled, *(_cross(*pair) for pair in product(dated, labelled))]
    return max(candidates, key=merit, default=Grouping(None, [None] * len(sheet.rows)))


def _cross(days: Grouping, labels: Grouping) -> Grouping:
    """The periods of campaigns that each run over the same several days."""
    pairs = zip(days.periods, labels.periods, strict=True)
    periods = [None if None in pair else "{}, {}".format(*pair) for pair in pairs]
    return Grouping(f"{days.name} and {labels.name}", periods)


def _read(cells: Sequence[object]) -> list[Period | None]:
    """A column as days if all its cells are dates, else as whole numbers, else as labels."""
    written = list(map(str, cells))
    labels = {
        cell: " ".join(_TIME_OF_DAY.sub("", cell).split())
        for cell in set(written)
        if not is_missing(cell)
    }
    distinct = set(labels.values())
    periods: Mapping[str, Period] = _days(distinct)
    if not periods and all(label.isdecimal() for label in distinct):
        periods = {label: int(label) for label in distinct}
    return [periods.get(labels[cell], labels[cell]) if cell in labels else None for cell in written]


def _days(labels: Collection[str]) -> dict[str, date]:
    """The day of each label, or nothing unless all are whole dates that leave no doubt.

    A column such as 01/02/2026, 01/03/2026 thus keeps its labels, which group the rows as well.
    """
    numeric = {label: found for label in labels if (found := _YEAR_LAST.search(label))}
    day_first = any(int(found[1]) > _MONTHS or found[2] == "." for found in numeric.values())
    month_first = any(int(found[3]) > _MONTHS for found in numeric.values())
    if numeric and day_first == month_first:
        return {}
    days = {}
    for label in labels:
        try:
            (days[label],) = {
                parser.parse(label, default=default, dayfirst=day_first and label in numeric).date()
                for default in _DEFAULTS
            }
        except (ValueError, OverflowError):
            return {}
    return days
