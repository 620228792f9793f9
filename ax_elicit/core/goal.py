"""What counts as better."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ax_elicit.errors import ElicitError

#: A weighted sum of metrics.
Weights = Mapping[str, float]


def combine(weights: Weights, values: pd.DataFrame) -> pd.Series:
    """The weighted sum of columns of `values`, NaN where one is missing."""
    return values.reindex(columns=list(weights)).mul(dict(weights)).sum(axis=1, skipna=False)


@dataclass(frozen=True)
class Limit:
    """An outcome constraint, turned so that `weights` must stay at or below `bound()`.

    Args:
        most: The bound itself, or if it is `relative`, in percent beyond the status quo.
    """

    weights: Weights
    most: float
    relative: bool

    def bound(self, status_quo: float) -> float:
        """The bound, given the status quo's value of `weights`."""
        return status_quo + abs(status_quo) * self.most / 100 if self.relative else self.most


@dataclass(frozen=True)
class Goal:
    """The objectives, each to be maximized, and the limits.

    Args:
        expression, conditions: The objective and all the constraints, as the user wrote them.
    """

    objectives: Sequence[Weights]
    limits: Sequence[Limit]
    expression: str
    conditions: Sequence[str]

    @property
    def metrics(self) -> list[str]:
        """The metrics of the objectives."""
        return [metric for weights in self.objectives for metric in weights]

    def __str__(self) -> str:
        aims = [
            f"{'maximize' if sum(weights.values()) > 0 else 'minimize'} {next(iter(weights))}"
            if len(weights) == 1
            else f"maximize {self.expression}"
            for weights in self.objectives
        ]
        limits = " and ".join(self.conditions)
        return " and ".join(aims) + (f", subject to {limits}" if limits else "")

    def objective(self, metric: str) -> Weights:
        """The objective that a metric belongs to."""
        for weights in self.objectives:
            if metric in weights:
                return weights
        raise ElicitError(f"{metric!r} is not among the objectives, which are {self.metrics}.")

    def prefers_higher(self, metric: str) -> bool:
        """Whether more of a metric is better. It is, unless an objective or a limit says not."""
        weights = [weights[metric] for weights in self.objectives if metric in weights]
        weights += [-limit.weights[metric] for limit in self.limits if metric in limit.weights]
        return not weights or weights[0] > 0

    def broken(self, means: pd.DataFrame, status_quo: str | None) -> pd.Series:
        """How many limits each arm is known to break."""
        count = pd.Series(0, index=means.index)
        for limit in self.limits:
            values = combine(limit.weights, means)
            count += values > limit.bound(values.get(status_quo, float("nan")))
        return count

    def ranked(self, means: pd.DataFrame, status_quo: str | None) -> list[str]:
        """The arms with a result for any objective, from worst to best."""
        ranks = pd.concat([combine(w, means).rank(pct=True) for w in self.objectives], axis=1)
        merit = ranks.mean(axis=1) - self.broken(means, status_quo)
        return list(merit.dropna().sort_values(kind="stable").index)
