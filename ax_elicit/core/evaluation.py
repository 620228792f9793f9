"""What an evaluation came to."""

import math
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, time
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.state.records import Record

#: The most characters that are kept of a trial's feedback, and of that on one example.
FEEDBACK_CHARS, REMARK_CHARS = 4000, 1200


@dataclass(frozen=True)
class Rate:
    """A metric's value as counts.

    Args:
        successes: Such as opens or clicks.
        trials: Such as recipients or impressions.

    Raises:
        ElicitError: The counts are not whole numbers with `0 <= successes <= trials`, or there
            are no trials.

    Example:
        >>> tell(client, 5, Rate(2640, 12000))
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


@dataclass(frozen=True)
class Scores:
    """A metric's value example by example. Arms are compared on the examples that they share.

    Args:
        values: A number for each example's id. Ids are compared as strings. `None` and NaN are
            missing, not zero.

    Raises:
        ElicitError: A value is not a number, or two ids read the same.

    Example:
        >>> scores = Scores({"ticket 17": 1, "ticket 18": 0})
    """

    values: Mapping[Any, float | None]

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping | pd.Series):
            raise ElicitError(f"Scores needs a dict by example id, not {self.values!r:.80}.")
        read, given = {}, dict[Any, Any](self.values)
        for key, value in given.items():
            if str(key) in read:
                raise ElicitError(f"Two examples have the id {str(key)!r:.80}.")
            try:
                read[str(key)] = math.nan if pd.isna(value) is True else float(value)
            except (TypeError, ValueError):
                raise ElicitError(
                    f"The score of the example {key!r:.80} is not a number: {value!r:.80}"
                ) from None
        object.__setattr__(self, "values", {k: v for k, v in read.items() if math.isfinite(v)})


Value: TypeAlias = float | tuple[float, float | None] | Rate | Scores


@dataclass(frozen=True)
class Result:
    """One evaluation, for `tell` or to be returned by `evaluate`.

    Args:
        metrics: The objective's value, or values by metric. A value is a number, `(mean, sem)`, a
            `Rate` or `Scores`.
        period: Any label or date. Results are compared within their period.
        feedback: What went wrong or right, in words. With `Scores`, it may be a dict by example
            id. It is stored with the trial and sent to the LLM.

    Example:
        >>> result = Result({"opens": Rate(2640, 12000)}, period="week 44")
        >>> result = Result(0.71, feedback="Refunds went to shipping.")
    """

    metrics: Value | Mapping[str, Value]
    _: KW_ONLY
    period: object = None
    feedback: str | Mapping[Hashable, str] | None = None


class Evaluation(Record):
    """The stored form of a `Result`, or the reason why there is none.

    Args:
        metrics: Each metric's mean and standard error.
        sizes: The trials behind each metric that is a `Rate`.
        scores: The values by example of each metric that has them.
        remarks: The feedback by example.
        missing: Why each example that was called has no score.
        calls: How often the evaluator was called on an example.
    """

    metrics: dict[str, tuple[float, float | None]] = Field(default_factory=dict)
    sizes: dict[str, int] = Field(default_factory=dict)
    period: str | None = None
    error: str | None = None
    feedback: str | None = None
    scores: dict[str, dict[str, float]] = Field(default_factory=dict)
    remarks: dict[str, str] = Field(default_factory=dict)
    missing: dict[str, str] = Field(default_factory=dict)
    calls: int = 0

    @classmethod
    def of(cls, given: object, objectives: Sequence[str], source: str = "evaluate") -> "Evaluation":
        """Read a `Result`, its metrics or `(metrics, feedback)`, or raise if there is no result.

        Args:
            source: What error messages call the giver.
        """
        result = _as_result(given)
        values = result.metrics
        if not isinstance(values, Mapping):
            if len(objectives) > 1:
                raise ElicitError(f"{source} must give a dict with the metrics {objectives}.")
            values = {objectives[0]: values}
        read = {}
        for name, value in values.items():
            try:
                read[str(name)] = _measurement(value)
            except (TypeError, ValueError):
                fault = f"{source} must give {name!r} as a number, (mean, sem), a Rate or Scores"
                if name in objectives:
                    raise ElicitError(f"{fault}, not {value!r:.100}.") from None
                advice = 'It is left out. Words for the LLM go under "feedback".'
                warnings.warn(f"{fault}. {advice}", ElicitWarning, stacklevel=1)
        metrics = {name: value for name, value in read.items() if math.isfinite(value[0])}
        if not metrics.keys() & objectives:
            raise ElicitError(f"{source} gave no finite {' or '.join(objectives)}: {values!r:.200}")
        scores: Any = {str(k): v.values for k, v in values.items() if isinstance(v, Scores)}
        said: Any = result.feedback
        remarks = said.items() if isinstance(said, Mapping) and scores else ()
        return cls(
            metrics=metrics,
            sizes={str(name): int(v.trials) for name, v in values.items() if isinstance(v, Rate)},
            period=_label(result.period),
            feedback=None if remarks else clip(said, FEEDBACK_CHARS) or None,
            scores={name: own for name, own in scores.items() if own},
            remarks={str(k): own for k, v in remarks if (own := clip(v, REMARK_CHARS))},
        )

    def on(self, example: str) -> "Evaluation":
        """This evaluation as one call on an example."""
        return Evaluation(
            scores={name: {example: mean} for name, (mean, _) in self.metrics.items()},
            remarks={example: clip(self.feedback, REMARK_CHARS)} if self.feedback else {},
            calls=1,
        )

    @classmethod
    def merge(cls, parts: Iterable["Evaluation"]) -> "Evaluation":
        """One arm's calls on examples, together. A later part replaces an earlier one."""
        scores, calls = defaultdict[str, Any](dict), 0
        remarks, missing = dict[str, str](), dict[str, str]()
        for part in parts:
            for name, own in part.scores.items():
                scores[name] |= own
            remarks |= part.remarks
            missing |= part.missing
            calls += part.calls
        ordered = {name: dict(sorted(own.items())) for name, own in scores.items()}
        metrics = {name: _mean_of(own) for name, own in ordered.items()}
        return cls(metrics=metrics, scores=ordered, remarks=remarks, missing=missing, calls=calls)

    @property
    def called(self) -> set[str]:
        """The examples that have a score or have failed."""
        return set(self.missing).union(*self.scores.values())

    @property
    def is_plain(self) -> bool:
        """Whether Ax's own data holds all of it."""
        return self == Evaluation(metrics=self.metrics)


class Call(Record):
    """A call of the evaluator on one example, as a run's file holds it until the next snapshot."""

    trial: int
    held_out: bool
    evaluation: Evaluation


def clip(value: object, most: int) -> str:
    """A value as at most `most` characters of valid text. The end of a log says most, and stays."""
    text = "" if pd.isna(value) is True else str(value).strip()
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    return text.replace("\0", "").encode(errors="replace").decode()


def _as_result(given: Any) -> Result:
    if isinstance(given, tuple | list) and len(given) == 2:
        value, second = given
        if _is_feedback(second) or (second is None and not isinstance(value, Real)):
            return Result(value, feedback=second)
    said: Any = given.get("feedback", 0) if isinstance(given, Mapping) else 0
    if said is None or _is_feedback(said):
        metrics = {name: value for name, value in given.items() if name != "feedback"}
        return Result(metrics, feedback=said)
    return given if isinstance(given, Result) else Result(given)


def _is_feedback(value: object) -> bool:
    """Whether it is words, or anything else that cannot be a metric's value."""
    try:
        _measurement(value)
    except (TypeError, ValueError):
        return True
    return isinstance(value, str)


def _mean_of(scores: Any) -> tuple[float, float | None]:
    values = np.array(list(scores.values()) or [math.nan])
    sem = float(values.std(ddof=1)) / len(values) ** 0.5 if len(values) > 1 else None
    return float(values.mean()), sem


def _measurement(value: Any) -> tuple[float, float | None]:
    if isinstance(value, Scores):
        return _mean_of(value.values)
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
