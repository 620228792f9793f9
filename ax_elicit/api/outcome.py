"""Telling a run of a result, and asking what it has found and what it has cost."""

import logging
import warnings
from collections.abc import Mapping

import pandas as pd
from ax.core.experiment import Experiment
from ax.core.trial import Trial

from ax_elicit.analysis.findings import Findings
from ax_elicit.core.evaluation import Evaluation, Result, Value
from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.llm.spend import spend_table
from ax_elicit.models.standings import Best
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import AnyClient, complete, experiment_of, kind_of
from ax_elicit.plugin.reading import read_goal
from ax_elicit.state.records import Spent

logger = logging.getLogger("ax_elicit")


def tell(client: AnyClient, trial_index: int, result: Result | Value | Mapping[str, Value]) -> None:
    """Complete a trial. Its counts and its period are stored with it.

    Args:
        client: A `Client` or an `AxClient`.
        trial_index: A running trial of one arm.
        result: A `Result`, or what its `metrics` takes.

    Raises:
        ElicitError: There is no such running trial, or no finite value of an objective. The trial
            is left as it was.

    Example:
        >>> tell(client, 5, Result(Rate(2640, 12000), period="week 44"))
    """
    kind_of(client)
    experiment = experiment_of(client)
    trial = experiment.trials.get(trial_index)
    if not isinstance(trial, Trial) or not trial.status.is_running:
        raise ElicitError(
            f"There is no running trial {trial_index!r} of one arm. To measure an arm again, "
            "attach it as a new trial."
        )
    evaluation = Evaluation.of(result, read_goal(experiment).metrics, "The result")
    complete(client, trial.index, evaluation)


def best(client: "AnyClient | Experiment", metric: str | None = None) -> Best:
    """The arm with the best modelled score that obeys the rules and likely meets the constraints.

    It never calls the LLM. If the result has a `caveat`, it warns of that too.

    Args:
        client: A `Client`, an `AxClient` or an `Experiment` that has been set up.
        metric: With several objectives, the one to choose by.

    Returns:
        The arm, with its lift over the baseline and whether to ship it.

    Raises:
        ElicitError: No trial has a result, or there are several objectives and no `metric`.

    Example:
        >>> best(client).parameters["prompt"]
    """
    findings = Findings(experiment_of(client), metric)
    goal = findings.results.goal
    if metric is None and len(goal.objectives) > 1:
        raise ElicitError(
            f"Choose the objective to go by, as best(client, metric=...) with one of "
            f"{goal.metrics}. get_pareto_frontier shows the trade-offs."
        )
    standings = findings.standings
    if (
        top := standings.table["modelled"].idxmax()
    ) != standings.winner and top in standings.faults:
        logger.warning("Passing over %s: its %s.", findings.quoted(top), standings.faults[top])
    if findings.best.caveat:
        warnings.warn(findings.best.caveat, ElicitWarning, stacklevel=2)
    return findings.best


def usage(client: "AnyClient | Experiment") -> pd.DataFrame:
    """Requests, tokens, cost in US dollars and rejected drafts, by round and step.

    Args:
        client: A `Client`, an `AxClient` or an `Experiment` that has been set up.

    Returns:
        A row for each round and step. Round 0 is the first batch. `requests` includes
        `failed_requests` and `bad_replies`. `cost` is NaN where the model has no known price.

    Raises:
        ElicitError: The experiment has not been set up.

    Example:
        >>> usage(client)["cost"].sum()
    """
    return spend_table(open_run(experiment_of(client)).journal.all(Spent))
