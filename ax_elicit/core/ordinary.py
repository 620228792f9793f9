"""The ordinary parameters beside the texts, as a method sees them."""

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
