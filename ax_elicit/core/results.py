"""An experiment's usable results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ax_elicit.core.goal import Goal, Weights, combine
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.periods import Times, periods
from ax_elicit.models.effects import Effects, estimate
from ax_elicit.state.records import digest


@dataclass(frozen=True, eq=False)
class Results:
    """What has been measured.

    Attributes:
        observed, sems: Metrics by `(trial_index, arm_name)`, NaN where missing.
        arms: Each arm's parameters, by its name.
        status_quo: The name of that arm, if there is one.
        times: When each trial started and ended.
        stopped: The trials that were stopped early, whose scores are partial.
    """

    goal: Goal
    observed: pd.DataFrame
    sems: pd.DataFrame
    arms: Mapping[str, Arm]
    status_quo: str | None
    times: Times
    stopped: Collection[int]

    @cached_property
    def key(self) -> str:
        """Changes with the results. Ax stores data as `to_json` does, so a load keeps it."""
        return digest(self.observed.to_json(), self.sems.to_json(), str(self.goal), self.status_quo)

    def parameters(self, arm: str) -> Arm:
        return self.arms[arm]

    def texts(self, name: str) -> dict[str, str]:
        """A text by arm. A status quo may have `None` there, for a text that we do not know."""
        values = {arm: self.parameters(arm)[name] for arm in self.observed.index.unique("arm_name")}
        return {arm: text for arm, text in values.items() if isinstance(text, str)}

    def complete(self, metrics: Sequence[str]) -> list[str]:
        """The arms that have all of `metrics`."""
        means = self.observed.groupby("arm_name", sort=False).mean()
        return list(means.reindex(columns=metrics).dropna().index)

    @cached_property
    def can_model(self) -> bool:
        return len(self.observed) >= 2 and len(self.complete(self.goal.metrics)) >= 2

    @cached_property
    def periods(self) -> dict[int, int]:
        """See `periods`."""
        if self.status_quo is None or self.observed.empty:
            return {}
        scores = combine(self.goal.objectives[0], self.observed).dropna()
        return periods(self.times, self.status_quo, scores)

    def effects(
        self, weights: Weights, control: str | None, kernels: Sequence[pd.DataFrame] = ()
    ) -> tuple[pd.Series, list[str], Effects]:
        """The measurements of a sum of metrics, the arms measured, and their fitted effects.

        Args:
            kernels: Correlations between arms, by name.
        """
        y = combine(weights, self.observed).dropna()
        squares = {metric: weight**2 for metric, weight in weights.items()}
        sem = combine(squares, self.sems**2)[y.index] ** 0.5
        arm, arms = pd.factorize(y.index.get_level_values("arm_name"))
        period = np.array([self.periods.get(i, 0) for i in y.index.get_level_values(0)])
        priors: list[NDArray[np.float64]] = [K.loc[arms, arms].to_numpy() for K in kernels]
        if self.periods:  # arms proposed together may be better together, unlike the control
            first = period[np.unique(arm, return_index=True)[1]]
            treated = np.asarray(arms != control)
            priors.append((first[:, None] == first) * np.outer(treated, treated) * 1.0)
        index = arms.get_loc(control) if control in arms else 0
        return y, list(arms), estimate(y.to_numpy(), sem.to_numpy(), arm, period, priors, index)

    @cached_property
    def adjusted(self) -> pd.DataFrame:
        """`observed`, less what each period added."""
        # Ax's JSON reader can change a score's last bit, which would break ties another way.
        adjusted = self.observed.map(lambda value: float(f"{value:.13g}"))
        for metric in adjusted if self.periods else ():
            y, _, effects = self.effects({metric: 1.0}, self.status_quo)
            adjusted[metric] = y - effects.drift
        return adjusted

    @cached_property
    def means(self) -> pd.DataFrame:
        """The adjusted metrics by arm, averaged over repeats."""
        return self.adjusted.groupby("arm_name", sort=False).mean()

    def summary(self, arm: str) -> dict[str, float]:
        """An arm's means on the metrics that the goal names."""
        goal, means = self.goal, self.means
        metrics = [*goal.metrics, *(metric for limit in goal.limits for metric in limit.weights)]
        values = {metric: float(means.at[arm, metric]) for metric in metrics if metric in means}
        return {metric: value for metric, value in values.items() if not np.isnan(value)}

    @cached_property
    def ranked(self) -> list[str]:
        """Arms from worst to best."""
        return self.goal.ranked(self.means, self.status_quo) if len(self.observed) else []

    @cached_property
    def modelled(self) -> list[str]:
        """The metrics that two arms have. With fewer, Ax's cross-validation fails."""
        return [metric for metric, arms in self.means.count().items() if arms >= 2]
