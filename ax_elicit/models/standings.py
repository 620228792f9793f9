"""Ranking evaluated arms by their modelled scores. No LLM is needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ax_elicit.core.goal import Weights, combine
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.run import Run
from ax_elicit.models.kernel import typical_covariance
from ax_elicit.models.similarity import similarity

#: The chance of meeting a constraint without a measurement: just too low to count as likely.
UNMEASURED = 0.49


@dataclass(frozen=True)
class Best:
    """The arm to ship.

    Attributes:
        trial_indices: The trials that measured it.
        observed: The mean of its measurements of the objective. It won partly by luck, so this
            tends to flatter it.
        modelled: The estimate of its true score, in an average period.
        baseline: The parameters of the status quo, or else of the first seed.
        lift: By how much it beats the baseline, in the objective's units. Positive is better, also
            when minimizing.
        lift_interval: The 95% interval of the lift.
        feasible: The probability that it meets the outcome constraints.
        caveat: Why its texts may not be fit to ship: every arm with a result breaks a rule, or it
            has not been judged against the rules in words yet. Otherwise `None`.
    """

    parameters: Arm
    arm_name: str
    trial_indices: tuple[int, ...]
    observed: float
    modelled: float
    baseline: Arm
    lift: float
    lift_interval: tuple[float, float]
    feasible: float
    caveat: str | None


class Standings:
    """The arms measured on one objective.

    Attributes:
        baseline: The status quo, or else the first seed, or else the first arm with a result.
        table: By arm: `observed` mean, `modelled` mean, its `sd`, and the probability that the arm
            is `feasible`. Scores are of the objective, so higher is better.
    """

    def __init__(self, run: Run, history: History, objective: Weights) -> None:
        self._run, self._history = run, history
        self._results = results = history.results
        self.baseline = self._find_baseline(results.complete(list(objective)))
        y, self.arms, self.effects = results.effects(objective, self.baseline, self._kernels)
        scores = self.effects.scores
        self.table = pd.DataFrame(
            {
                "modelled": scores.mean,
                "sd": np.sqrt(scores.variances.mean(axis=0) + scores.means.var(axis=0)),
            },
            index=self.arms,
        ).assign(observed=y.groupby("arm_name").mean(), feasible=self._feasible())

    @cached_property
    def faults(self) -> dict[str, str]:
        """The arms that break a current rule, and how."""
        return {
            arm: f"{name!r} is not fit to ship: {fault}"
            for name in self._run.setup.texts
            for arm, text in self._results.texts(name).items()
            if (fault := self._run.fault(self._history.rules[name], text))
        }

    def _caveat(self, arm: str) -> str | None:
        if arm in self.faults:
            return f"No arm with a result obeys the rules. This one's {self.faults[arm]}."
        for name in self._run.setup.texts:
            rules, text = self._history.rules[name], self._results.texts(name).get(arm)
            if text and rules.text.rules and self._run.verdicts.number(rules, text) is None:
                return f"Its {name!r} has yet to be judged against the rules, in the next round."
        return None

    @property
    def contenders(self) -> pd.DataFrame:
        """The arms that obey the rules and probably meet the constraints, or come closest."""
        measured = self._results.observed.index
        whole = {arm for index, arm in measured if index not in self._results.stopped}
        table = self.table
        for wanted in (set(self.arms) - self.faults.keys(), whole):  # a stopped score is partial
            table = table[table.index.isin(wanted)] if wanted & set(table.index) else table
        return table[table["feasible"] >= min(0.5, table["feasible"].max())]

    @property
    def winner(self) -> str:
        return str(self.contenders["modelled"].round(12).idxmax())

    def best(self, sign: int) -> Best:
        """The winner, with its scores multiplied by `sign`."""
        arm = self.winner
        row, lifts, i = self.table.loc[arm], self.effects.lifts, self.arms.index(arm)
        return Best(
            parameters=self._results.parameters(arm),
            arm_name=arm,
            trial_indices=tuple(int(t) for t, name in self._results.observed.index if name == arm),
            observed=sign * float(row["observed"]),
            modelled=sign * float(row["modelled"]),
            baseline=self._results.parameters(self.baseline),
            lift=float(lifts.mean[i]),
            lift_interval=lifts.interval(i),
            feasible=float(row["feasible"]),
            caveat=self._caveat(arm),
        )

    def _find_baseline(self, arms: list[str]) -> str:
        if self._results.status_quo in arms:
            return str(self._results.status_quo)
        seeds = {name: self._history.rules[name].original for name in self._run.setup.texts}
        return max(arms, key=lambda arm: len(self._results.parameters(arm).items() & seeds.items()))

    @cached_property
    def _kernels(self) -> list[pd.DataFrame]:
        """How alike the arms are in their features and settings, and in their wording."""
        results, run = self._results, self._run
        arms = results.complete([])
        columns, wordings = [self._history.unit_settings(arms)], []
        for name in run.setup.texts:
            view = self._history.rules[name].view
            views = [view(str(results.parameters(arm)[name])) for arm in arms]
            columns.append(run.ratings.lookup(run.features(name), views))
            wordings.append(similarity(views))
        X = np.hstack(columns)
        rated = np.isfinite(X).all(axis=1)
        features = np.eye(len(arms))  # an arm with no ratings yet resembles no other
        features[np.ix_(rated, rated)] = typical_covariance(X[rated])
        kernels = [np.mean(wordings, axis=0)] if wordings else []
        kernels += [features] if X.shape[1] else []
        return [pd.DataFrame(K, index=arms, columns=arms) for K in kernels]

    def _feasible(self) -> pd.Series:
        """The probability that each arm meets all the limits."""
        results = self._results
        probability = pd.Series(1.0, index=self.arms)
        for limit in results.goal.limits:
            met = pd.Series(dtype=float)
            if combine(limit.weights, results.observed).notna().any():
                _, arms, effects = results.effects(limit.weights, results.status_quo, self._kernels)
                if not limit.relative:
                    met = pd.Series(effects.scores.below(limit.bound(0) + 1e-12), index=arms)
                elif results.status_quo in arms:
                    control = effects.scores.mean[arms.index(str(results.status_quo))]
                    margin = limit.bound(control) - control
                    met = pd.Series(effects.lifts.below(margin + 1e-12), index=arms)
            probability *= met.reindex(self.arms, fill_value=UNMEASURED)
        return probability
