"""Every private name of Ax and BoTorch that we use, and every patch that we apply to them.

Importing this module teaches Ax's stores about our classes. It imports little else of ours, so that
`import ax_elicit` stays light. tests/test_compat.py fails when a release changes one of the names.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
from ax.adapter.torch import TorchAdapter
from ax.api.client import Client
from ax.core.arm import Arm
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import Observation
from ax.core.parameter import Parameter
from ax.core.search_space import SearchSpace
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.service.utils import best_point
from ax.service.utils.best_point_mixin import BestPointMixin
from ax.storage.json_store import registry
from ax.storage.sqa_store.with_db_settings_base import Decoder, Encoder

from ax_elicit.plugin.parameter import TextParameter

#: Our key in an experiment's properties and in candidate metadata.
KEY = "ax_elicit"
#: The type of the experiment in the file of a run that is under way.
WITH_DELTAS = "ElicitExperimentWithDeltas"


def properties(experiment: Experiment) -> dict[str, Any]:
    return experiment._properties


def adopt(experiment: Experiment, name: str, value: str) -> None:
    """Add a `TextParameter`, or swap one in. This works on immutable experiments too."""
    parameter = TextParameter(name, value)
    if name in experiment.parameters:
        parameter._db_id = experiment.parameters[name].db_id
        experiment.search_space.update_parameter(parameter)
    else:
        experiment.search_space.add_parameter(parameter)


def extend_status_quo(experiment: Experiment, old: Arm, values: Mapping[str, Any]) -> None:
    """Give the status quo further parameters, under its old name."""
    del experiment._arms_by_signature[old.signature], experiment._arms_by_name[old.name]
    experiment.status_quo = Arm(old.parameters | dict(values), old.name)


def attached_arms(experiment: Experiment) -> Iterator[Arm]:
    """The arms that the user attached, as opposed to those that a node generated."""
    for trial in experiment.trials.values():
        for run in trial.generator_runs:
            if run._generation_node_name is None:
                yield from run.arms


class Internals:
    """One way to reach into a `Client` and an `AxClient`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._is_new = isinstance(client, Client)
        prefix = "_maybe" if self._is_new else ""
        self._names = f"{prefix}_experiment", f"{prefix}_generation_strategy"
        self.experiment, self.strategy = (getattr(client, name) for name in self._names)

    def save_experiment(self) -> None:
        self._client._save_experiment_to_db_if_possible(self.experiment)

    def save_trial(self, index: int) -> None:
        trial = self.experiment.trials[index]
        self._client._save_or_update_trial_in_db_if_possible(self.experiment, trial)

    def has_node(self, kind: type) -> bool:
        return bool(self.strategy) and any(isinstance(n, kind) for n in self.strategy._nodes)

    def replace_strategy(self, strategy: GenerationStrategy) -> None:
        if old := self.strategy:  # take its row, or the database would hold two strategies
            strategy._db_id, strategy._generator_runs = old._db_id, old._generator_runs
        if self._is_new:
            self._client.set_generation_strategy(strategy)
        else:
            self._client._generation_strategy = strategy
            self._client._save_generation_strategy_to_db_if_possible()

    def set_experiment(self, experiment: Experiment) -> None:
        setattr(self._client, self._names[0], experiment)

    def dataless_snapshot(self) -> dict[str, Any]:
        """Ax's JSON form without the results, and without the strategy's copy of the experiment."""
        shell, experiment, strategy = map(copy, (self._client, self.experiment, self.strategy))
        experiment.data = Data()
        if strategy:
            strategy._experiment = None
        vars(shell).update(zip(self._names, (experiment, strategy), strict=True))
        return shell._to_json_snapshot() if self._is_new else shell.to_json_snapshot()


def client_from_snapshot(snapshot: dict[str, Any]) -> Client:
    return Client._from_json_snapshot(snapshot)


class NodeBase(ExternalGenerationNode):
    """Turns a node's private hooks into `before_gen`, `after_gen` and `current_adapter`."""

    before_gen: Any
    after_gen: Any
    current_adapter: Any

    def __init__(self, name: str, transition_criteria: Any, pausing_criteria: Any) -> None:
        super().__init__(name, should_deduplicate=False, transition_criteria=transition_criteria)
        self._pausing_criteria = pausing_criteria or []

    @property
    def _fitted_adapter(self) -> Any:
        experiment = getattr(self._generation_strategy, "_experiment", None)
        return experiment and self.current_adapter(experiment)

    def _gen(  # type: ignore[override]
        self, experiment: Experiment, data: Data | None = None, n: int | None = None, **more: Any
    ) -> GeneratorRun:
        self.before_gen(experiment, data, n, more.get("fixed_features"))  # Ax would drop those
        generated = super()._gen(experiment, data, n, **more)
        # The base class resets this to the integer 0, which breaks the SQL store's copying of ids.
        generated._fit_time = float(generated._fit_time or 0)
        if filing := self.after_gen(experiment):
            metadata = {generated.arms[0].signature: {KEY: filing}}
            generated._candidate_metadata_by_arm_signature = metadata  # type: ignore[assignment]
        return generated


class AdapterBase(TorchAdapter):
    """Takes any measurement of the status quo. Ax wants one in the trial it deems the target."""

    def _set_status_quo(self, experiment: Experiment) -> None:
        self._status_quo_name = experiment.status_quo.name if experiment.status_quo else None
        self._status_quo = None
        if self._status_quo_name:
            measured = self._training_data.filter_by_arm_names([self._status_quo_name])
            seen: list[Observation] = measured.convert_to_list_of_observations()
            self._status_quo = max(seen[::-1], key=lambda o: len(o.data.means), default=None)

    def out_of_design(self) -> list[tuple[int, str]]:
        """The trials and arms that the model leaves out."""
        return self._training_data.arm_data.index[~np.array(self.training_in_design)].tolist()


def compile_hypervolume_code() -> None:
    from botorch.acquisition.multi_objective.logei import _try_load_fused_kernel

    _try_load_fused_kernel()


def _late(module: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(import_module(module), name)(*args, **kwargs)


def _extend_json() -> None:
    """Register our parameter, our nodes and the file of a run under way, and save without a fit."""
    registry.CORE_ENCODER_REGISTRY[TextParameter] = lambda parameter: {
        "__type": "TextParameter",
        "name": parameter.name,
        "value": parameter.value,
    }
    registry.CORE_DECODER_REGISTRY["TextParameter"] = TextParameter
    for kind in ("ElicitNode", "LLAMBONode", "WarmStartNode"):
        registry.CORE_DECODER_REGISTRY[kind] = partial(_late, "ax_elicit", kind)
    # Only this registry hands a decoder its JSON as it is.
    decode = partial(_late, "ax_elicit.plugin.storage", "decode_experiment")
    registry.CORE_CLASS_DECODER_REGISTRY[WITH_DELTAS] = decode
    encode = registry.CORE_ENCODER_REGISTRY[GenerationStrategy]

    def encode_strategy(strategy: Any) -> Any:
        # Ax empties the file and then reads the adapter, whose fit could fail or call the LLM.
        if isinstance(strategy._curr, NodeBase):
            strategy = copy(strategy)
            strategy._curr = SimpleNamespace(name=strategy._curr.name, _fitted_adapter=None)
        return encode(strategy)

    registry.CORE_ENCODER_REGISTRY[GenerationStrategy] = encode_strategy


def _extend_sql() -> None:
    """The SQL store has no registry for parameters, so wrap its two methods.

    It sees a `TextParameter` as a fixed one. On the way in, its value is left out, as the column
    holds only 4,096 characters. On the way out, it is swapped back before any node can see it.
    """
    encode, decode = Encoder.parameter_to_sqa, Decoder.experiment_from_sqa

    @wraps(encode)
    def parameter_to_sqa(self: Any, parameter: Parameter) -> Any:
        if isinstance(parameter, TextParameter):
            db_id, parameter = parameter.db_id, TextParameter(parameter.name)
            parameter._db_id = db_id
        return encode(self, parameter)

    @wraps(decode)
    def experiment_from_sqa(self: Any, experiment_sqa: Any, *args: Any, **kwargs: Any) -> Any:
        if not experiment_sqa.parameters:  # Ax refuses this, but `configure` is about to add one
            self = copy(self)
            self.search_space_from_sqa = lambda *_, **__: SearchSpace([])
        experiment = decode(self, experiment_sqa, *args, **kwargs)
        if KEY in experiment._properties:
            _late("ax_elicit.plugin.attachment", "restore_texts", experiment)
            experiment._trials = dict(sorted(experiment.trials.items()))  # rows come in any order
        return experiment

    Encoder.parameter_to_sqa = parameter_to_sqa  # type: ignore[method-assign]
    Decoder.experiment_from_sqa = experiment_from_sqa  # type: ignore[method-assign]


def _allow_postgresql() -> None:
    """Make Ax's string columns TEXT in PostgreSQL.

    It refuses the sizes of the long ones, and Ax's default strategy overflows a short one.
    """
    from ax.storage.sqa_store.db import Base
    from sqlalchemy import VARCHAR, String, Text
    from sqlalchemy.ext.compiler import compiles

    @compiles(Text, "postgresql")
    @compiles(VARCHAR, "postgresql")
    @compiles(String, "postgresql")
    def column_type(kind: Any, compiler: Any, **options: Any) -> str:
        table = getattr(options.get("type_expression"), "table", None)
        if getattr(table, "metadata", None) is Base.metadata:
            return "TEXT"
        return getattr(compiler, f"visit_{kind.__visit_name__}")(kind, **options)


def _skip_nans_in_best_point() -> None:
    """Ax finds no best raw score once any result is NaN. Show it our experiments without those."""
    find = best_point.get_best_raw_objective_point_with_trial_index

    @wraps(find)
    def find_among_finite(experiment: Experiment, *args: Any, **kwargs: Any) -> Any:
        if KEY in experiment._properties:
            rows, experiment = experiment.lookup_data().df, copy(experiment)
            experiment.data = Data(df=rows[np.isfinite(rows["mean"])])
        return find(experiment, *args, **kwargs)

    best_point.get_best_raw_objective_point_with_trial_index = find_among_finite


def _recommend_by_our_model() -> None:
    """Ax falls back to the luckiest arm when its test of fit fails. Give it the pick of `best`."""
    find = BestPointMixin._get_best_trial

    @wraps(find)
    def find_ours(
        experiment: Experiment,
        generation_strategy: GenerationStrategy,
        optimization_config: Any = None,
        trial_indices: Any = None,
        use_model_predictions: bool = True,
    ) -> Any:
        plain = use_model_predictions and optimization_config is None and trial_indices is None
        ours = plain and KEY in experiment._properties
        return (ours and _late("ax_elicit.plugin.nodes", "best_trial", experiment)) or find(
            experiment,
            generation_strategy,
            optimization_config,
            trial_indices,
            use_model_predictions,
        )

    BestPointMixin._get_best_trial = staticmethod(find_ours)  # type: ignore[method-assign]


_extend_json()
_recommend_by_our_model()
_skip_nans_in_best_point()
if Decoder is not None:  # Ax's SQL store is optional
    _extend_sql()
    _allow_postgresql()
