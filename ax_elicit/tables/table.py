"""What a spreadsheet of results says, once it is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import TypeAlias

#: A day, a number such as that of a week, or a label. The periods of one table have one type.
Period: TypeAlias = date | int | str


@dataclass(frozen=True, slots=True)
class Counts:
    """A rate, as successes among at least one trial."""

    successes: int
    trials: int

    @property
    def mean(self) -> float:
        return self.successes / self.trials

    @property
    def sem(self) -> float:
        """The standard error, by Laplace's rule of succession so that 0 of 10 is not certain."""
        smoothed = (self.successes + 1) / (self.trials + 2)
        return math.sqrt(smoothed * (1 - smoothed) / self.trials)


@dataclass(frozen=True, slots=True)
class Mean:
    """A number, with its standard error if that is known. A percentage is a fraction."""

    mean: float
    sem: float | None = None


@dataclass(frozen=True, slots=True)
class Row:
    """One measurement of a text. `values` holds those that it has, by the name of their metric."""

    text: str
    period: Period | None
    values: Mapping[str, Counts | Mean]

    @property
    def pending(self) -> bool:
        """Whether the row has no result for the goal yet. It then has no values at all."""
        return not self.values


@dataclass(frozen=True)
class Metric:
    """A measured column, under the user's name for it.

    Args:
        name: The column of scores or rates that was asked for, or else the column of successes.
        percent: Whether its values are fractions that are best shown as percentages.
        trials_column: The column that its successes are counted out of, if it has counts.
    """

    name: str
    percent: bool
    trials_column: str | None = None


@dataclass(frozen=True)
class Table:
    """A spreadsheet of results. Only the order of `rows` depends on the order in the file.

    Args:
        rows: The measured and the pending rows.
        metrics: The goal, and then the guardrails in the order in which they were named.
        control: The text that the others are compared with, if there is one.
        text_column: The user's name for the texts.
        period_column: The user's name for the periods, if there are any.
        skipped: How many rows were left out, by reason.
        header: All the file's columns.
        separator: The character between cells, which is a comma for a workbook or JSON Lines.
    """

    rows: tuple[Row, ...]
    metrics: tuple[Metric, ...]
    control: str | None
    text_column: str
    period_column: str | None
    skipped: Mapping[str, int]
    header: tuple[str, ...]
    separator: str

    @property
    def goal(self) -> Metric:
        return self.metrics[0]
