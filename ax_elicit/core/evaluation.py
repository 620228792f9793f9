"""What an evaluation came to."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, time
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.state.records import Record


@dataclass(frozen=True)
class Rate:
    """A metric's value as counts, such as `Rate(opens, recipients)`.

    Raises:
        ElicitError: The counts are not whole numbers with `0 <= successes <= trials`, or there
            are no trials.
    """

    successes: int
    trials: int

    def __post_init__(self) -> None:
        counts = (self.successes, self.trials)
        whole = all(isinstance(n, Real | np.bool_) and float(n).is_integer() for n in counts)
        if not (whole and 0 <= self.successes <= self.trials and self.trials):
            raise ElicitError(
                "A Rate needs whole numbers, with at least 1 trial and no more successes than "
                f"trials, not {self.successes!r:.40} of {self.trials!r:.40}."
            )


Value: TypeAlias = float | tuple[float, float | None] | Rate


@dataclass(frozen=True)
class Result:
    """One evaluation, for `tell` or to be returned by `evaluate`.

    Args:
        metrics: The objective's value, or values by metric. A value is a number, `(mean, sem)` or
            a `Rate`.
        period: Any label or date. Results are compared within their period.

    Example:
        >>> result = Result({"opens": Rate(2640, 12000)}, period="week 44")
    """

    metrics: Value | Mapping[str, Value]
    _: KW_ONLY
    period: object = None


class Evaluation(Record):
    """The stored form of a `Result`, or the reason why there is none.

    Args:
        metrics: Each metric's mean and standard error.
        sizes: The trials behind each metric that is a `Rate`.
    """

    metrics: dict[str, tuple[float, float | None]] = Field(default_factory=dict)
    sizes: dict[str, int] = Field(default_factory=dict)
    period: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, given: object, objectives: Sequence[str], source: str = "evaluate") -> "Evaluation":
        """Read a `Result` or its metrics, or raise if there is no result in it.

        Args:
            source: What error messages call the giver.
        """
        values, period = (
            (given.metrics, given.period) if isinstance(given, Result) else (given, None)
        )
        if not isinstance(values, Mapping):
            if len(objectives) > 1:
                raise ElicitError(f"{source} must give a dict with the metrics {objectives}.")
            values = {objectives[0]: values}
        read = {}
        for name, value in values.items():
            try:
                read[str(name)] = _measurement(value)
            except (TypeError, ValueError):
                fault = (
                    f"{source} must give {name!r} as a number, as (mean, sem) or as a Rate, "
                    f"not {value!r:.100}."
                )
                if name in objectives:
                    raise ElicitError(fault) from None
                warnings.warn(f"{fault} It is left out.", ElicitWarning, stacklevel=1)
        metrics = {name: value for name, value in read.items() if math.isfinite(value[0])}
        if not metrics.keys() & objectives:
            raise ElicitError(f"{source} gave no finite {' or '.join(objectives)}: {values!r:.200}")
        sizes = {str(name): int(v.trials) for name, v in values.items() if isinstance(v, Rate)}
        return cls(metrics=metrics, sizes=sizes, period=_label(period))


def _measurement(value: Any) -> tuple[float, float | None]:
    if isinstance(value, Rate):
        successes, trials = int(value.successes), int(value.trials)
        rate = (successes + 1) / (trials + 2)  # Laplace's rule, so that 0 of 10 is not certain
        return successes / trials, math.sqrt(rate * (1 - rate) / trials)
    mean, sem = value if isinstance(value, tuple | list) else (value, None)
    return (
        math.nan if mean is None else float(mean),
        float(sem) if sem is not None and 0 <= float(sem) < math.inf else None,
    )


def _label(period: Any) -> str | None:
    """The same string for a day or a number, whichever type it comes in."""
    if pd.isna(period) is True:
        return None
    if isinstance(period, np.datetime64):
        period = pd.Timestamp(period)
    if isinstance(period, datetime) and period.time() == time():
        period = period.date()
    if isinstance(period, float) and period.is_integer():
        period = int(period)
    return period.isoformat() if isinstance(period, date) else str(period)
