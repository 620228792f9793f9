"""What a run has found, and what it has cost."""

from dataclasses import dataclass

import pandas as pd
from ax.core.experiment import Experiment
from ax.core.types import TParameterization

from ax_elicit.errors import ElicitError
from ax_elicit.llm import Spent
from ax_elicit.plugin.clients import AnyClient, experiment_of
from ax_elicit.plugin.recommend import Standings
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run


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
    """

    parameters: TParameterization
    arm_name: str
    trial_indices: tuple[int, ...]
    observed: float
    modelled: float
    baseline: TParameterization
    lift: float
    lift_interval: tuple[float, float]
    feasible: float


def best(client: "AnyClient | Experiment", metric: str | None = None) -> Best:
    """The evaluated arm with the best modelled score, among those likely to meet the constraints.

    It never calls the LLM.

    Args:
        metric: With several objectives, the one to choose by.
    """
    results = Results(experiment_of(client))
    objectives = [w for w in results.goal.objectives if metric is None or metric in w]
    if len(objectives) != 1:
        raise ElicitError(
            f"Choose the objective to go by, as best(client, metric=...) with one of "
            f"{results.goal.metrics}. get_pareto_frontier shows the trade-offs."
        )
    weights = objectives[0]
    if not results.complete(list(weights)):
        raise ElicitError(f"No trial has a result for {' and '.join(weights)} yet.")
    standings = Standings(results, weights)
    arm = standings.winner
    row, lifts, i = standings.table.loc[arm], standings.effects.lifts, standings.arms.index(arm)
    sign = -1 if list(weights.values()) == [-1] else 1  # a metric keeps its own sign
    return Best(
        parameters=results.parameters(arm),
        arm_name=arm,
        trial_indices=tuple(int(t) for t, name in results.observed.index if name == arm),
        observed=sign * float(row["observed"]),
        modelled=sign * float(row["modelled"]),
        baseline=results.parameters(standings.baseline),
        lift=float(lifts.mean[i]),
        lift_interval=lifts.interval(i),
        feasible=float(row["feasible"]),
    )


def usage(client: "AnyClient | Experiment") -> pd.DataFrame:
    """Requests, tokens, cost in US dollars and rejected drafts, by round and step.

    Round 0 is the first batch. `requests` includes `failed_requests` and `bad_replies`. `cost` is
    NaN where the model has no known price.
    """
    entries = Run.of(experiment_of(client)).journal.all(Spent)
    columns = [name for name in Spent.model_fields if name not in ("kind", "held")]
    table = pd.DataFrame([dict(entry) for entry in entries], columns=columns)
    groups = table.astype({"cost": float}).groupby(["round", "step"], sort=False, as_index=False)
    return groups.sum(skipna=False)
