"""An experiment's usable results."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ax_elicit.core.goal import Goal, Weights, combine
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.periods import Times, infer_periods
from ax_elicit.models.paired import estimate_paired
from ax_elicit.models.scores import Estimates, Kernels, estimate
from ax_elicit.state.records import digest

#: The most trials with results. The model's time grows with their cube, its memory with the square.
MAX_TRIALS = 4000
#: The most arms that features are chosen on and that the Gaussian process is fitted to.
REPRESENTATIVES = 300
#: Ax's JSON form keeps ten decimals of a score.
ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Results:
    """What has been measured, and what the model of results makes of it.

    Attributes:
        observed, sems: Metrics by `(trial_index, arm_name)`, NaN where missing.
        arms: Each arm's parameters, by its name.
        status_quo: The name of that arm, if there is one.
        times: When each trial started and ended.
        stopped: The trials that were stopped early, whose scores are partial.
        details: The dumped `Evaluation`s of the trials that have more than means and errors. A
            trial from a spreadsheet has one for each row of its text.
    """

    goal: Goal
    observed: pd.DataFrame
    sems: pd.DataFrame
    arms: Mapping[str, Arm]
    status_quo: str | None
    times: Times
    stopped: Collection[int]
    details: Mapping[int, Sequence[Mapping[str, Any]]] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """Changes with the results. Ax stores data as `to_json` does, so a load keeps it."""
        parts = [self.observed.to_json(), self.sems.to_json(), str(self.goal), self.status_quo]
        details = [json.dumps(self.details, sort_keys=True)] if self.details else []
        return digest(*parts, *details)

    def parameters(self, arm: str) -> Arm:
        return self.arms[arm]

    def details_of(self, arm: str) -> list[Mapping[str, Any]]:
        """The `details` of an arm's trials, in order."""
        return [d for i, own in self.observed.index if own == arm for d in self.details.get(i, ())]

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
    def stated_periods(self) -> dict[int, str]:
        """The period of each trial that states one. Of several, it is the last."""
        return {i: e["period"] for i, own in self.details.items() for e in own if "period" in e}

    @cached_property
    def periods(self) -> dict[int, str]:
        """The period of each trial that has one: as stated, or else see `infer_periods`."""
        if self.stated_periods or self.status_quo is None or self.observed.empty:
            return self.stated_periods
        scores = combine(self.goal.objectives[0], self.observed).dropna()
        return infer_periods(self.times, self.status_quo, scores)

    @cached_property
    def _measurements(self) -> pd.DataFrame:
        """Each metric's `mean`, `sem`, `size` and `examples`, by trial, arm, number and period."""
        index, optional = ["trial", "arm", "number", "period"], ["sem", "size", "examples"]
        table = pd.DataFrame(self._unpacked(), columns=[*index, "metric", "mean", *optional])
        return table.astype(dict.fromkeys(optional, float)).pivot(index=index, columns="metric")

    def _unpacked(self) -> Iterator[tuple[Any, ...]]:
        for metric, means in self.observed.items():
            for ((trial, arm), mean), sem in zip(means.items(), self.sems[metric], strict=True):
                details = self.details.get(trial, [{}])
                default = self.periods.get(trial, "") if len(details) == 1 else ""
                for number, detail in enumerate(() if math.isnan(mean) else details):
                    told = detail.get("metrics", {}).get(metric)
                    period = detail.get("period", default)
                    place = (trial, arm, number, period, metric)
                    # The user may have replaced a trial's data since it was told.
                    if told and (len(details) > 1 or abs(told[0] - mean) <= ROUNDING):
                        examples = len(detail.get("scores", {}).get(metric, ())) or None
                        yield *place, *told, detail.get("sizes", {}).get(metric), examples
                    elif len(details) == 1:
                        yield *place, _rounded(mean), _rounded(sem), None, None

    def measurements(self, weights: Weights) -> pd.DataFrame:
        """Each result for a sum of metrics: its `trial`, the columns that `estimate` takes, and
        on how many `examples` it was scored, if those are known.

        A single metric keeps its own unit and direction, so that counts stay counts.
        """
        table = self._measurements
        weights = weights if len(weights) > 1 else dict.fromkeys(weights, 1.0)
        squares = {metric: weight**2 for metric, weight in weights.items()}
        parts = {
            "mean": combine(weights, table["mean"]),
            "sem": combine(squares, table["sem"] ** 2) ** 0.5,
            "size": combine(weights, table["size"]) if len(weights) == 1 else np.nan,
            "examples": table["examples"].reindex(columns=list(weights)).min(axis=1, skipna=False),
        }
        return pd.DataFrame(parts).dropna(subset="mean").reset_index().drop(columns="number")

    @cached_property
    def _examples(self) -> pd.DataFrame:
        """The metrics by arm, period and example. Repeats are averaged."""
        index = ["arm", "period", "example"]
        rows = [
            (arm, period, example, metric, value)
            for (trial, arm, number, period, metric), _ in (
                self._measurements["examples"].stack().dropna().items()
            )
            for example, value in self.details[trial][number]["scores"][metric].items()
        ]
        table = pd.DataFrame(rows, columns=[*index, "metric", "value"])
        return table.groupby([*index, "metric"])["value"].mean().unstack()

    def by_example(self, weights: Weights) -> pd.DataFrame:
        """A sum of metrics by arm, with a column for each period and example."""
        if not any("scores" in detail for own in self.details.values() for detail in own):
            return pd.DataFrame()
        values = combine(weights, self._examples).dropna()
        return values.unstack(["period", "example"]) if len(values) else pd.DataFrame()

    @cached_property
    def _order(self) -> list[str]:
        """The arms with results, in an order that does not depend on when they were added."""
        arms = self.observed.index.unique("arm_name")
        return sorted(arms, key=lambda arm: digest(sorted(self.arms[arm].items())))

    def estimates(self, weights: Weights, kernels: Kernels | None = None) -> Estimates:
        """The model of results, fitted to a sum of metrics that some arm has."""
        rows = self.measurements(weights).drop(columns="trial")
        rows["arm"] = pd.Categorical(rows["arm"], self._order)
        (metric, weight), *others = weights.items()
        maximize = bool(others) or self.goal.prefers_higher(metric)
        if not (table := self.by_example(weights if others else {metric: 1.0})).empty:
            rest = rows[rows["examples"].isna() | ~rows["arm"].isin(table.index)]
            known = {*table.index, *rest["arm"]}
            arms = [arm for arm in self._order if arm in known]
            found = estimate_paired(table.reindex(arms), rest, kernels(arms) if kernels else ())
        elif kernels:
            found = estimate(rows, self.status_quo, kernels, maximize)
        else:
            content = pd.util.hash_pandas_object(rows).to_numpy().tobytes()
            found = _estimate_once(
                _Problem(content, tuple(self._order), self.status_quo, maximize, rows)
            )
        return found if others else found.times(weight)

    @cached_property
    def _by_metric(self) -> dict[str, pd.DataFrame]:
        """Each metric's `mean`, `error` and `modelled` score by arm."""
        tables = {}
        for metric in self.observed:
            rows = self.measurements({metric: 1.0})
            by_arm = rows.groupby("arm")
            exact = rows["sem"].isna().all() or (rows["sem"] == 0).all()
            exact = exact and rows["examples"].isna().all()
            if exact and rows["period"].nunique() == 1 and by_arm["mean"].nunique().max() == 1:
                mean = by_arm["mean"].first()  # nothing shows noise or drift to allow for
                table = {"mean": mean, "error": by_arm["sem"].first(), "modelled": mean}
                tables[metric] = pd.DataFrame(table)
            else:
                found = self.estimates({metric: 1.0})
                tables[metric] = found.pooled.assign(modelled=found.modelled)
        return tables

    def _table(self, column: str) -> pd.DataFrame:
        columns = {metric: table[column] for metric, table in self._by_metric.items()}
        arms = self.observed.index.unique("arm_name")
        return pd.DataFrame(columns, index=arms).rename_axis(columns=self.observed.columns.name)

    @cached_property
    def means(self) -> pd.DataFrame:
        """The metrics by arm, less what the periods added, and pooled without the outliers."""
        return self._table("mean")

    @cached_property
    def errors(self) -> pd.DataFrame:
        """The standard errors of `means`, NaN where neither the user nor repeats give them."""
        return self._table("error")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`means`, pulled toward each other as far as they may be luck."""
        return self._table("modelled")

    def summary(self, arm: str) -> dict[str, float]:
        """An arm's scores on the metrics that the goal names."""
        goal, scores = self.goal, self.scores
        metrics = [*goal.metrics, *(metric for limit in goal.limits for metric in limit.weights)]
        values = {metric: float(scores.at[arm, metric]) for metric in metrics if metric in scores}
        return {metric: value for metric, value in values.items() if not np.isnan(value)}

    @cached_property
    def ranked(self) -> list[str]:
        """Arms from worst to best."""
        return self.goal.ranked(self.scores, self.status_quo) if len(self.observed) else []

    @cached_property
    def representatives(self) -> list[str]:
        """All arms, or of very many the best, the status quo and an even spread of the rest."""
        arms, half = list(self.means.index), REPRESENTATIVES // 2
        if len(arms) <= REPRESENTATIVES:
            return arms
        best, rest = self.ranked[-half:], self.ranked[:-half]
        kept = {*best, *rest[:: len(rest) // half + 1], self.status_quo}
        return [arm for arm in arms if arm in kept]

    @cached_property
    def modelled(self) -> list[str]:
        """The metrics that two arms have. With fewer, Ax's cross-validation fails."""
        counts = self.means.loc[self.representatives].count()
        return [metric for metric, arms in counts.items() if arms >= 2]


def _rounded(value: float) -> float:
    """Ax's JSON reader can change a score's last bit, which would break ties another way."""
    return float(f"{value:.13g}")


@dataclass(frozen=True)
class _Problem:
    """The arguments of `estimate`, in a form that can be hashed."""

    content: bytes
    order: tuple[str, ...]
    control: str | None
    maximize: bool
    rows: pd.DataFrame = field(compare=False)


@lru_cache(maxsize=8)
def _estimate_once(problem: _Problem) -> Estimates:
    """The experiment is read afresh for each arm that Ax asks for, but need not be fitted again."""
    return estimate(problem.rows, problem.control, None, problem.maximize)
