"""What we do to a `Client` or an `AxClient`."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from ax.api.client import Client
from ax.core.data import Data, DataRow
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from ax_elicit.core.evaluation import Call, Evaluation
from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.compat import Internals
from ax_elicit.plugin.nodes import ElicitNode, LLAMBONode
from ax_elicit.plugin.reading import DETAILS, HELD_OUT, read_calls

if TYPE_CHECKING:
    from ax.service.ax_client import AxClient

AnyClient: TypeAlias = "Client | AxClient"


def kind_of(client: object) -> Literal["Client", "AxClient"]:
    # AxClient is on its way out of Ax, so it is never imported for a user who has not done so.
    service = sys.modules.get("ax.service.ax_client")
    if isinstance(client, Client):
        return "Client"
    if service and isinstance(client, service.AxClient):
        return "AxClient"
    raise ElicitError(f"Expected an Ax Client or AxClient, not {type(client).__name__}.")


def experiment_of(client: "AnyClient | Experiment") -> Experiment:
    if isinstance(client, Experiment):
        return client
    kind_of(client)
    experiment = Internals(client).experiment
    if experiment is None:
        raise ElicitError(
            "The client has no experiment yet. Call configure_experiment (on an AxClient, "
            "create_experiment) first; its list of parameters may be empty."
        )
    return experiment


def _node_class(experiment: Experiment) -> type[ElicitNode | LLAMBONode]:
    return ElicitNode if open_run(experiment).setup.texts else LLAMBONode


def new_strategy(experiment: Experiment) -> GenerationStrategy:
    strategy = GenerationStrategy(nodes=[_node_class(experiment)()])
    strategy.experiment = experiment
    return strategy


def attach_strategy(client: AnyClient) -> None:
    """Give the client a node of ours, unless its strategy has one, and save it all."""
    inside = Internals(client)
    inside.save_experiment()
    if not inside.has_node(_node_class(inside.experiment)):
        inside.replace_strategy(new_strategy(inside.experiment))


def complete(client: AnyClient, index: int, evaluation: Evaluation) -> None:
    """Complete a trial. A `Client` marks it failed if the evaluation did."""
    if evaluation.error is not None and isinstance(client, Client):
        client.mark_trial_failed(index, evaluation.error)
        return
    experiment = experiment_of(client)
    trial, new = experiment.trials[index], evaluation.metrics.keys() - experiment.metrics.keys()
    if new and not isinstance(client, Client):  # which tracks them by itself
        client.add_tracking_metrics(sorted(new))
        Internals(client).save_experiment()
    if not evaluation.is_plain:  # Ax stores this with the trial
        trial.update_run_metadata({DETAILS: _dumped([evaluation])})
    try:
        client.complete_trial(index, _data(evaluation))
    finally:
        if not trial.status.is_terminal:
            trial.run_metadata.pop(DETAILS, None)


def add_calls(client: Client, calls: Iterable[Call]) -> None:
    """Add calls on examples to their trials' results. No trial's status changes."""
    groups = defaultdict(list)
    for call in calls:
        groups[call.trial, call.held_out].append(call.evaluation)
    for (index, held_out), parts in groups.items():
        trial = experiment_of(client).trials[index]
        merged = Evaluation.merge([read_calls(trial, held_out), *parts])
        trial.update_run_metadata({HELD_OUT if held_out else DETAILS: _dumped([merged])})
        if merged.metrics and not held_out:
            client.attach_data(index, _data(merged))


def forget_calls(client: Client, calls: Iterable[Call]) -> None:
    """Let failed calls be made again. They still count."""
    for call in calls:
        trial = experiment_of(client).trials[call.trial]
        old = read_calls(trial, call.held_out)
        missing = {k: why for k, why in old.missing.items() if k not in call.evaluation.missing}
        new = old.model_copy(update={"missing": missing})
        trial.update_run_metadata({HELD_OUT if call.held_out else DETAILS: _dumped([new])})


def _data(evaluation: Evaluation) -> dict[str, Any]:
    return {k: m if sem is None else (m, sem) for k, (m, sem) in evaluation.metrics.items()}


def _dumped(evaluations: Iterable[Evaluation]) -> list[dict[str, Any]]:
    return [evaluation.model_dump(mode="json", exclude_defaults=True) for evaluation in evaluations]


def abandon(client: AnyClient, trial_index: int, reason: str | None) -> None:
    experiment = experiment_of(client)
    trial = experiment.trials.get(trial_index)
    if trial is None or trial.status.is_terminal:
        raise ElicitError(f"There is no open trial {trial_index!r} to reject.")
    trial.mark_abandoned(reason=reason)
    Internals(client).save_trial(trial_index)


def attach_history(client: Client, history: Iterable[tuple[Arm, Sequence[Evaluation]]]) -> None:
    """Attach one trial for each arm, which holds all its evaluations. With none, it stays running.

    A trial for each evaluation would take Ax a time that grows with their square. Ax's own data
    gets each metric's plain mean.
    """
    experiment, rows = experiment_of(client), []
    for parameters, evaluations in history:
        trial = experiment.trials[client.attach_trial(parameters)]
        if evaluations:
            trial.update_run_metadata({DETAILS: _dumped(evaluations)})
            trial.mark_completed()
        for metric in {metric for evaluation in evaluations for metric in evaluation.metrics}:
            values = [e.metrics[metric] for e in evaluations if metric in e.metrics]
            means, sems = np.array(values, dtype=float).T
            mean, sem = float(means.mean()), float(np.linalg.norm(sems)) / len(values)
            rows.append(DataRow(trial.index, trial.arms[0].name, metric, metric, mean, sem))
    if rows:
        experiment.attach_data(Data(rows))
