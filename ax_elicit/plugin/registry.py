"""Teaches Ax's JSON and SQL stores about our classes, on import."""

from functools import wraps
from typing import Any

from ax.core.experiment import Experiment
from ax.core.parameter import Parameter
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY
from ax.storage.sqa_store.with_db_settings_base import Decoder, Encoder

from ax_elicit.plugin.install import adopt
from ax_elicit.plugin.journal import KEY, Head, unpack
from ax_elicit.plugin.llambo import LLAMBONode, WarmStartNode
from ax_elicit.plugin.node import ElicitNode
from ax_elicit.plugin.parameter import TextParameter

CORE_ENCODER_REGISTRY[TextParameter] = lambda parameter: {
    "__type": "TextParameter",
    "name": parameter.name,
    "value": parameter.value,
}
CORE_DECODER_REGISTRY["TextParameter"] = TextParameter
for _node in (ElicitNode, LLAMBONode, WarmStartNode):
    CORE_DECODER_REGISTRY[_node.__name__] = _node
    CORE_ENCODER_REGISTRY[_node] = lambda node: {
        "__type": type(node).__name__,
        **node.serialize_init_args(node),
    }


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
    def experiment_from_sqa(self: Any, *args: Any, **kwargs: Any) -> Experiment:
        experiment = decode(self, *args, **kwargs)
        if KEY in experiment._properties:
            for name, value in unpack(Head, experiment._properties[KEY]).values.items():
                adopt(experiment, name, value)
        return experiment

    Encoder.parameter_to_sqa = parameter_to_sqa  # type: ignore[method-assign]
    Decoder.experiment_from_sqa = experiment_from_sqa  # type: ignore[method-assign]


if Decoder is not None:  # Ax's SQL store is optional
    _extend_sql()
