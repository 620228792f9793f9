"""What counts as better, read from Ax's optimization config."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from ax.core.experiment import Experiment
from ax.core.outcome_constraint import OutcomeConstraint
from ax.core.types import ComparisonOp

from ax_elicit.errors import ElicitError

#: A weighted sum of metrics.
Weights = Mapping[str, float]


def combine(weights: Weights, values: pd.DataFrame) -> pd.Series:
    """The weighted sum of columns of `values`, NaN where one is missing."""
    return values.reindex(columns=list(weights)).mul(dict(weights)).sum(axis=1, skipna=False)


@dataclass(frozen=True)
class Limit:
    """An outcome constraint, turned so that `weights` must stay at or below `bound()`."""

    constraint: OutcomeConstraint

    @property
    def sign(self) -> int:
        return 1 if self.constraint.op == ComparisonOp.LEQ else -1

    @property
    def weights(self) -> Weights:
        return {metric: self.sign * weight for metric, weight in self.constraint.metric_weights}

    def bound(self, status_quo: float) -> float:
        """The bound, given the status quo's value of `weights`."""
        bound = self.sign * self.constraint.bound
        return status_quo + abs(status_quo) * bound / 100 if self.constraint.relative else bound


class Goal:
    """The objectives, each to be maximized, and the limits."""

    def __init__(self, experiment: Experiment) -> None:
        if (config := experiment.optimization_config) is None:
            raise ElicitError(
                "The experiment has no objective. Set one first, as in "
                "client.configure_optimization(objective='accuracy')."
            )
        self.config = config
        weights = dict(config.objective.metric_weights)
        self.metrics = list(weights)
        self.objectives: list[Weights] = (
            [{m: w} for m, w in weights.items()] if config.is_moo_problem else [weights]
        )
        self.limits = [Limit(constraint) for constraint in config.outcome_constraints]

    def __str__(self) -> str:
        aims = [
            f"{'maximize' if sum(weights.values()) > 0 else 'minimize'} {next(iter(weights))}"
            if len(weights) == 1
            else f"maximize {self.config.objective.expression}"
            for weights in self.objectives
        ]
        limits = " and ".join(c.expression for c in self.config.all_constraints)
        return " and ".join(aims) + (f", subject to {limits}" if limits else "")

    def objective(self, metric: str) -> Weights:
        """The objective that a metric belongs to."""
        for weights in self.objectives:
            if metric in weights:
                return weights
        raise ElicitError(f"{metric!r} is not among the objectives, which are {self.metrics}.")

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
