"""One way to reach into a `Client` and an `AxClient`."""

import sys
from typing import TYPE_CHECKING, Literal, TypeAlias

from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from ax_elicit.errors import ElicitError
from ax_elicit.plugin.llambo import LLAMBONode
from ax_elicit.plugin.node import ElicitNode, LLMNode
from ax_elicit.plugin.run import Run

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
    experiment = getattr(
        client, "_maybe_experiment" if kind_of(client) == "Client" else "_experiment"
    )
    if experiment is None:
        raise ElicitError(
            "The client has no experiment yet. Call configure_experiment (on an AxClient, "
            "create_experiment) first; its list of parameters may be empty."
        )
    return experiment


def strategy_of(client: AnyClient) -> GenerationStrategy | None:
    if isinstance(client, Client):
        return client._maybe_generation_strategy
    return client._generation_strategy


def new_strategy(experiment: Experiment) -> GenerationStrategy:
    strategy = GenerationStrategy(
        nodes=[ElicitNode() if Run.of(experiment).setup.texts else LLAMBONode()]
    )
    strategy.experiment = experiment
    return strategy


def attach_strategy(client: AnyClient) -> None:
    """Give the client a node of ours, unless its strategy has one, and save it all."""
    experiment, old = experiment_of(client), strategy_of(client)
    client._save_experiment_to_db_if_possible(experiment)
    if old and any(
        isinstance(node, LLMNode if not Run.of(experiment).setup.texts else ElicitNode)
        for node in old._nodes
    ):
        return
    strategy = new_strategy(experiment)
    if old:  # take its row, or the database would hold two strategies
        strategy._db_id, strategy._generator_runs = old._db_id, old._generator_runs
    if isinstance(client, Client):
        client.set_generation_strategy(strategy)
    else:
        client._generation_strategy = strategy
        client._save_generation_strategy_to_db_if_possible()


def abandon(client: AnyClient, trial_index: int, reason: str | None) -> None:
    experiment = experiment_of(client)
    trial = experiment.trials.get(trial_index)
    if trial is None or trial.status.is_terminal:
        raise ElicitError(f"There is no open trial {trial_index!r} to reject.")
    trial.mark_abandoned(reason=reason)
    client._save_or_update_trial_in_db_if_possible(experiment, trial)
