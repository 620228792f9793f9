"""The parameter type for free text."""

import math

import numpy as np
from ax.core.parameter import FixedParameter, ParameterType
from ax.core.search_space import SearchSpace
from ax.core.types import TParameterization, TParamValue
from numpy.typing import NDArray

from ax_elicit.errors import ElicitError

NO_TEXT = "<ax-elicit: no text yet>"


class TextParameter(FixedParameter):
    """A string parameter for which any text is in design.

    Nodes and analyses that know nothing of text see a fixed parameter, and hold it at `value`:
    the first seed, or the best text once an `ElicitNode` has handed over.

    Example:
        >>> assert isinstance(experiment.parameters["prompt"], TextParameter)
    """

    def __init__(self, name: str, value: str = NO_TEXT) -> None:
        super().__init__(name, ParameterType.STRING, value)

    def validate(self, value: TParamValue, raises: bool = False) -> bool:
        if raises and not isinstance(value, str):
            raise ElicitError(f"{self.name!r} must be a string, not {value!r}.")
        return isinstance(value, str)

    def validate_array(self, values: NDArray[np.object_]) -> NDArray[np.bool_]:
        return np.array([isinstance(value, str) for value in values], dtype=bool)

    def is_valid_type(self, value: TParamValue) -> bool:
        if value == NO_TEXT:  # Ax asks this of every arm that enters a trial
            raise ElicitError(
                f"A node that cannot write text ran before {self.name!r} had any. "
                "Give the Text a seed, or put the ElicitNode first."
            )
        return isinstance(value, str)

    def cardinality(self) -> float:
        return math.inf

    def clone(self) -> "TextParameter":
        return TextParameter(self.name, str(self.value))

    @property
    def domain_repr(self) -> str:
        return "any text"


def fixed_values(space: SearchSpace) -> TParameterization:
    """The values of the fixed parameters and of the texts."""
    return {name: p.value for name, p in space.parameters.items() if isinstance(p, FixedParameter)}
