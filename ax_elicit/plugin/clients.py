"""What we do to a `Client` or an `AxClient`."""

import sys
from typing import TYPE_CHECKING, Literal, TypeAlias

from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from ax_elicit.core.evaluation import Evaluation
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.compat import Internals
from ax_elicit.plugin.nodes import ElicitNode, LLAMBONode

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


def complete(client: Client, index: int, evaluation: Evaluation) -> None:
    """Complete a trial, or mark it failed."""
    if evaluation.error is not None:
        client.mark_trial_failed(index, evaluation.error)
    else:
        data = {k: m if sem is None else (m, sem) for k, (m, sem) in evaluation.metrics.items()}
        client.complete_trial(index, data)


def abandon(client: AnyClient, trial_index: int, reason: str | None) -> None:
    experiment = experiment_of(client)
    trial = experiment.trials.get(trial_index)
    if trial is None or trial.status.is_terminal:
        raise ElicitError(f"There is no open trial {trial_index!r} to reject.")
    trial.mark_abandoned(reason=reason)
    Internals(client).save_trial(trial_index)
