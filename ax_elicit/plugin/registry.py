"""Teaches Ax's stores about our classes, and its best point about NaN results, on import."""

from copy import copy
from functools import partial, wraps
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.parameter import Parameter
from ax.core.search_space import SearchSpace
from ax.service.utils import best_point
from ax.storage.json_store.registry import (
    CORE_CLASS_DECODER_REGISTRY,
    CORE_DECODER_REGISTRY,
    CORE_ENCODER_REGISTRY,
)
from ax.storage.sqa_store.with_db_settings_base import Decoder, Encoder

from ax_elicit.plugin.parameter import TextParameter, adopt

N = TypeVar("N", bound=type)

CORE_ENCODER_REGISTRY[TextParameter] = lambda parameter: {
    "__type": "TextParameter",
    "name": parameter.name,
    "value": parameter.value,
}
CORE_DECODER_REGISTRY["TextParameter"] = TextParameter

#: The type of the experiment in the file of a run that is under way.
WITH_DELTAS = "ElicitExperimentWithDeltas"
# Only this registry hands a decoder its JSON as it is.
CORE_CLASS_DECODER_REGISTRY[WITH_DELTAS] = lambda wrapped: import_module(
    "ax_elicit.plugin.deltas"
).decode_experiment(wrapped)


def _decode_node(kind: str, **arguments: Any) -> Any:
    return getattr(import_module("ax_elicit"), kind)(**arguments)


for _kind in ("ElicitNode", "LLAMBONode", "WarmStartNode"):
    CORE_DECODER_REGISTRY[_kind] = partial(_decode_node, _kind)


def register_node(kind: N) -> N:
    """Let Ax encode a class of node. Decoding goes by name, so that nodes are imported late."""
    CORE_ENCODER_REGISTRY[kind] = lambda node: {
        "__type": kind.__name__,
        "name": node.name,
        "transition_criteria": list(node.transition_criteria),
        "pausing_criteria": list(node.pausing_criteria),
    }
    return kind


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
    def experiment_from_sqa(
        self: Any, experiment_sqa: Any, *args: Any, **kwargs: Any
    ) -> Experiment:
        from ax_elicit.plugin.journal import KEY, Head, unpack

        if not experiment_sqa.parameters:  # Ax refuses this, but `configure` is about to add one
            self = copy(self)
            self.search_space_from_sqa = lambda *_, **__: SearchSpace([])
        experiment = decode(self, experiment_sqa, *args, **kwargs)
        if KEY in experiment._properties:
            for name, value in unpack(Head, experiment._properties[KEY]).values.items():
                adopt(experiment, name, value)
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
        from ax_elicit.plugin.journal import KEY

        if KEY in experiment._properties:
            rows, experiment = experiment.lookup_data().df, copy(experiment)
            experiment.data = Data(df=rows[np.isfinite(rows["mean"])])
        return find(experiment, *args, **kwargs)

    best_point.get_best_raw_objective_point_with_trial_index = find_among_finite


_skip_nans_in_best_point()
if Decoder is not None:  # Ax's SQL store is optional
    _extend_sql()
    _allow_postgresql()
