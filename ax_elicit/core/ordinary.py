"""The ordinary parameters beside the texts, as a method sees them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

#: The values of an arm's parameters, by name.
Arm = dict[str, Any]


@dataclass(frozen=True)
class Dimension:
    """A tunable parameter: one of `values`, or else a number within `bounds`."""

    name: str
    values: Sequence[Any] = ()
    bounds: tuple[float, float] = (0.0, 1.0)
    integer: bool = False
    scale: str = ""

    def schema(self) -> dict[str, Any]:
        if self.values:
            kinds = {bool: "boolean", int: "integer", float: "number", str: "string"}
            return {"type": kinds[type(self.values[0])], "enum": list(self.values)}
        kind = "integer" if self.integer else "number"
        return {"type": kind, "minimum": self.bounds[0], "maximum": self.bounds[1]}

    def read(self, value: object) -> Any:
        """The LLM's value in the parameter's own type, or `None` if it is not valid."""
        if self.values:
            return next((own for own in self.values if _is_same(own, value)), None)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        if not self.bounds[0] <= value <= self.bounds[1] or (self.integer and value % 1):
            return None
        return int(value) if self.integer else float(value)


def _is_same(own: object, value: object) -> bool:
    """True is not 1, but 0.3 is the 0.30000000000000004 that a step size of 0.1 gives."""
    if isinstance(own, bool) != isinstance(value, bool):
        return False
    if isinstance(own, float) and isinstance(value, float):
        return math.isclose(own, value, rel_tol=1e-12)
    return own == value


class Ordinary(Protocol):
    """The search space without its texts, under the values that the user holds fixed.

    Attributes:
        free: The parameters that are left to choose.
        held: The fixed values of the others.
        constraints: The parameter constraints, as expressions.
    """

    free: Sequence[Dimension]
    held: Arm
    constraints: Sequence[str]

    def admit(self, chosen: Arm) -> Arm | None:
        """All ordinary parameters, given the free ones, unless they break a constraint."""

    def quasi_random(self, skip: int) -> Iterator[Arm]:
        """The Sobol sequence from its point `skip` on. It may repeat itself."""

    def untried(self, count: int, skip: int, is_new: Callable[[Arm], bool]) -> list[Arm]:
        """Up to `count` new quasi-random points. If none is left, it ends the optimization."""
