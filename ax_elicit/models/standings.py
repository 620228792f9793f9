"""Ranking evaluated arms by their modelled scores. No LLM is needed."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ax_elicit.core.goal import Limit, Weights
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.run import Run
from ax_elicit.models.kernel import typical_covariance
from ax_elicit.models.paired import estimate_paired
from ax_elicit.models.scales import Array
from ax_elicit.models.scores import Estimates
from ax_elicit.models.similarity import similarity

#: The chance of meeting a constraint without a measurement: just too low to count as likely.
UNMEASURED = 0.49
#: The chance of meeting the constraints that an arm needs to be picked, and to be shipped.
LIKELY, SAFE = 0.5, 0.9
#: A lift is not worth confirming if that takes more than this many times the samples so far.
AFFORDABLE = 20
#: Scores that differ by less than this share of their range are tied.
TIE = 1e-6
#: So are scores by example within this many standard errors: other subsets move them that much.
PAIRED_TIE = 0.1

Decision = Literal["ship", "collect", "go on"]


@dataclass(frozen=True)
class HeldOut:
    """The check of the winner against the baseline, on examples that the search never used.

    Attributes:
        examples: How many both were scored on.
        baseline, winner: Their mean scores there.
        fixed, broken: The ids of the examples on which the winner does better, and worse.

    Example:
        >>> if check := best(client).held_out:
        ...     print(check.baseline, check.winner, len(check.fixed))
    """

    examples: int
    baseline: float
    winner: float
    fixed: tuple[str, ...] = field(repr=False)
    broken: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class Best:
    """The arm to ship.

    Attributes:
        trial_indices: The trials that measured it.
        observed: The mean of its measurements of the objective. It won partly by luck, so this
            tends to flatter it.
        modelled: The estimate of its true score, in an average period.
        baseline: The parameters of the status quo. Without one, they are those of the best arm from
            before a takeover, or else of the first seed.
        lift: By how much it beats the baseline, in the objective's units. Positive is better, also
            when minimizing.
        lift_interval: The 95% interval of the lift.
        probability_best: The probability that it is truly the best of the arms that could ship.
        probability_beats_baseline: The probability that its true lift is positive.
        decision: Whether to `"ship"` it, to `"collect"` more samples of it and the baseline, or to
            `"go on"` with new arms.
        samples_needed: For `"collect"`, about how many more of each: trials of a `Rate`, examples
            of `Scores`, or else evaluations. Otherwise `None`.
        feasible: The probability that it meets the outcome constraints.
        caveat: Why its texts may not be fit to ship: every arm with a result breaks a rule, it has
            not been judged against the rules in words yet, or the evaluator fails on it clearly
            more often than on the baseline. Otherwise `None`.
        held_out: The check on held-out examples, if there was one. The lift, its interval,
            `probability_beats_baseline` and the decision then come from that alone.

    Example:
        >>> winner = best(client)
        >>> print(winner.parameters, winner.lift_interval, winner.decision)
    """

    parameters: Arm
    arm_name: str
    trial_indices: tuple[int, ...]
    observed: float
    modelled: float
    baseline: Arm
    lift: float
    lift_interval: tuple[float, float]
    probability_best: float
    probability_beats_baseline: float
    decision: Decision
    samples_needed: int | None
    feasible: float
    caveat: str | None
    held_out: HeldOut | None = None


class Standings:
    """The arms measured on one objective.

    Attributes:
        measurements: See `Results.measurements`.
        table: By arm: `observed` mean, number of `samples`, `modelled` mean, its `sd`, and the
            probability that the arm is `feasible`. Higher scores are better.
    """

    def __init__(self, run: Run, history: History, objective: Weights) -> None:
        self._run, self._history, self._results = run, history, history.results
        self._fitted: dict[object, Estimates] = {}
        self._resemblances: dict[tuple[str, ...], list[Array]] = {}
        self.estimates = self._estimates(objective)
        self.arms = list(self.estimates.modelled.index)
        self.measurements = rows = self._results.measurements(objective)
        #: Whether the samples are the trials of counts, rather than evaluations.
        self.counted = bool(rows["size"].notna().all())
        #: Whether they are examples.
        self.paired = bool(rows["examples"].notna().any())
        self._sizes = rows["size"] if self.counted else rows["examples"].fillna(1.0)
        self._weight = next(iter(objective.values())) if len(objective) == 1 else 1
        self.table = pd.DataFrame({"modelled": self.estimates.modelled}).assign(
            sd=self.estimates.draws.std(),
            observed=self.observed(["arm"]),
            samples=self._sizes.groupby(rows["arm"]).sum(),
            feasible=math.prod(map(self._chance_within, history.goal.limits), start=1.0),
        )

    def observed(self, by: list[str]) -> pd.Series:
        """The objective's mean by `trial`, `arm` or `period`. Counts weigh by their size."""
        groups = [self.measurements[column] for column in by]
        totals = (self._sizes * self.measurements["mean"]).groupby(groups).sum()
        return self._weight * totals / self._sizes.groupby(groups).sum()

    def _estimates(self, weights: Weights) -> Estimates:
        if (key := tuple(weights.items())) not in self._fitted:
            self._fitted[key] = self._results.estimates(weights, self._kernels)
        return self._fitted[key]

    def prediction(self, arm: str, metric: str) -> tuple[float, float] | None:
        """The mean and the variance of an arm's true value of a metric, if it was measured."""
        if math.isnan(self._results.means.get(metric, {}).get(arm, math.nan)):
            return None
        found = self._estimates({metric: 1.0})
        return float(found.modelled[arm]), float(found.draws[arm].var())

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

    @cached_property
    def unfinished(self) -> set[str]:
        """The arms whose every trial was stopped early, so that their scores are partial."""
        results = self._results
        return set(self.arms) - {a for i, a in results.observed.index if i not in results.stopped}

    @cached_property
    def contenders(self) -> pd.DataFrame:
        """The arms that obey the rules and probably meet the constraints, or come closest."""
        table = self.table
        for unwanted in (self.faults, self.unfinished, self.estimates.slight):
            rest = table.drop(list(unwanted), errors="ignore")
            table = rest if len(rest) else table
        return table[table["feasible"] >= min(LIKELY, table["feasible"].max())]

    @cached_property
    def chances(self) -> pd.Series:
        """The probability that each contender is truly the best of them."""
        arms = self.contenders.index
        winners = self.estimates.draws[arms].to_numpy().argmax(axis=1)
        return pd.Series(np.bincount(winners, minlength=len(arms)) / len(winners), index=arms)

    @cached_property
    def winner(self) -> str:
        """The best contender. A tie goes to the baseline, or else to the most examples."""
        modelled, margin = self.contenders["modelled"], TIE * np.ptp(self.table["modelled"])
        if self.paired:
            draws = self.estimates.draws[modelled.index]
            margin += PAIRED_TIE * draws.sub(draws[modelled.idxmax()], axis=0).std()
        tied = self.contenders["samples"][modelled >= modelled.max() - margin]
        if self.baseline in tied:
            return self.baseline
        return str(tied.idxmax() if self.paired else tied.index[0])

    @cached_property
    def predecessors(self) -> list[str]:
        """The arms from before a takeover, once some other arm has a result."""
        count, measured = self._run.setup.taken_over, self.measurements
        earlier = set(measured["arm"][measured["trial"] < count])
        return [arm for arm in self.arms if arm in earlier] if len(earlier) < len(self.arms) else []

    @cached_property
    def baseline(self) -> str:
        """The status quo, or the best arm from before a takeover, or the first seed or arm."""
        results = self._results
        if results.status_quo in self.arms:
            return str(results.status_quo)
        if self.predecessors:
            table = self.table.loc[self.predecessors]
            return str(
                table["modelled"][
                    table["feasible"] >= min(LIKELY, table["feasible"].max())
                ].idxmax()
            )
        seeds = {name: rules.original for name, rules in self._history.rules.items()}
        arms = self.measurements["arm"].unique()
        return str(max(arms, key=lambda a: len(results.parameters(a).items() & seeds.items())))

    def best(self, sign: int, held_out: pd.DataFrame | None = None) -> Best:
        """The winner, with its scores multiplied by `sign`.

        Args:
            held_out: The objective by arm and example, on examples that the search never used.
        """
        arm, row, check = self.winner, self.table.loc[self.winner], None
        found, pair = self.estimates, list(dict.fromkeys([self.baseline, arm]))
        if held_out is not None and not (both := held_out.reindex(pair).dropna(axis=1)).empty:
            found = estimate_paired(both, pooling=False)
            found = replace(found, modelled=both.mean(axis=1))
            gains = both.loc[arm] - both.loc[self.baseline]
            means = (sign * float(found.modelled[own]) for own in (self.baseline, arm))
            changed = tuple(gains.index[gains > 0]), tuple(gains.index[gains < 0])
            check = HeldOut(len(gains), next(means), next(means), *changed)
        lifts = found.lift(arm, self.baseline)
        low, high = np.quantile(lifts, [0.025, 0.975]).tolist()
        decision, samples = self._decide(found, is_clear=low > 0)
        return Best(
            parameters=self._results.parameters(arm),
            arm_name=arm,
            trial_indices=tuple(int(t) for t, name in self._results.observed.index if name == arm),
            observed=sign * float(row["observed"]),
            modelled=sign * float(row["modelled"]),
            baseline=self._results.parameters(self.baseline),
            lift=float(found.modelled[arm] - found.modelled[self.baseline]),
            lift_interval=(low, high),
            probability_best=float(self.chances[arm]),
            probability_beats_baseline=float(np.mean(lifts > 0)),
            decision=decision,
            samples_needed=samples,
            feasible=float(row["feasible"]),
            caveat=self._caveat(arm),
            held_out=check,
        )

    def _decide(self, found: Estimates, is_clear: bool) -> tuple[Decision, int | None]:
        arm, baseline, row = self.winner, self.baseline, self.table.loc[self.winner]
        is_ahead = found.modelled[arm] > found.modelled[baseline]
        if not is_ahead or arm in self.faults or row["feasible"] < LIKELY:
            return "go on", None
        needed = found.samples_needed(arm, baseline)
        if not is_clear and needed > AFFORDABLE * row["samples"]:
            return "go on", None
        if row["feasible"] < SAFE or not found.are_linked(arm, baseline):
            needed = max(needed, row["samples"])
        elif is_clear:
            return "ship", None
        return "collect", int(float(f"{math.ceil(needed):.2g}"))

    def _kernels(self, arms: list[str]) -> list[Array]:
        """How alike the arms are in their wording, and in their features and settings."""
        if tuple(arms) in self._resemblances:
            return self._resemblances[tuple(arms)]
        results, run = self._results, self._run
        columns, wordings = [self._history.unit_settings(arms)], []
        for name in run.setup.texts:
            view = self._history.rules[name].view
            views = [view(str(results.parameters(arm)[name])) for arm in arms]
            columns.append(run.ratings.lookup(run.features(name), views))
            wordings.append(similarity(views))
        kernels = [np.mean(wordings, axis=0)] if wordings else []
        if (X := np.hstack(columns)).shape[1]:
            rated = np.isfinite(X).all(axis=1)
            kernels.append(np.eye(len(arms)))  # an arm with no ratings yet resembles no other
            kernels[-1][np.ix_(rated, rated)] = typical_covariance(X[rated])
        return self._resemblances.setdefault(tuple(arms), kernels)

    def _chance_within(self, limit: Limit) -> pd.Series:
        """The probability that each arm meets a limit."""
        control, met = self._results.status_quo, pd.Series(dtype=float)
        if len(self._results.measurements(limit.weights)):
            found = self._estimates(limit.weights)
            if not limit.relative or control in found.modelled.index:
                bound = limit.bound(found.draws[control] if limit.relative else 0)
                met = found.draws.le(bound + found.blur, axis=0).mean()
        return met.reindex(self.arms, fill_value=UNMEASURED)
