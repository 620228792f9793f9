"""What the engine asks of a search method, and what a method may ask of the surrogate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from ax_elicit.core.goal import Weights
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.state.records import Candidate, Space

if TYPE_CHECKING:
    from ax_elicit.core.context import Context

#: Writers miss their targets by far more than a light search does.
_LIGHT_SEARCH = {"num_restarts": 2, "raw_samples": 64, "options": {"maxiter": 5}}


@dataclass(frozen=True)
class SurrogateSettings:
    """How a method's texts are modelled.

    Args:
        wording: Model the similarity of the texts' wording too. If false, use the paper's GP.
        search: BoTorch's options for maximizing the acquisition function over the features.
        rating_batch: How many texts are rated in one request.
    """

    wording: bool = True
    search: Mapping[str, Any] = field(default_factory=_LIGHT_SEARCH.copy)
    rating_batch: int = 40


class Surrogate(Protocol):
    """A model of the results. It knows of constraints, several objectives and mixed spaces."""

    def targets(self, n: int, pending: Sequence[Arm], fixed: Arm) -> list[Candidate]:
        """`n` points of high joint acquisition value, as candidates that have no drafts yet."""

    def suggest(self, pending: Sequence[Arm], fixed: Arm) -> list[Arm]:
        """The arm of highest acquisition value in a space without texts, if one is left."""

    def feature_effects(self, name: str, weights: Weights) -> list[tuple[float, float]]:
        """The mean and standard deviation of what each feature of a text adds to these metrics."""

    def acquisition_values(self, candidates: Sequence[Arm], pending: Sequence[Arm]) -> list[float]:
        """The value of evaluating each candidate in addition to the pending arms."""


class SearchMethod(Protocol):
    """A search method. `methods.Method` documents the steps, and has defaults for most."""

    name: ClassVar[str]

    @property
    def surrogate_settings(self) -> SurrogateSettings: ...

    def carries_over(self, context: "Context") -> bool: ...

    def stored_settings(self) -> dict[str, Any]: ...

    def plan_key(self, history: History, context: "Context") -> str: ...

    def open(self, history: History, context: "Context", n: int) -> list[Candidate]: ...

    def elicit(self, history: History, context: "Context", name: str) -> Space | None: ...

    def plan(self, history: History, context: "Context", n: int) -> list[Candidate]: ...

    def pick(self, history: History, context: "Context", arms: Sequence[Arm]) -> Arm | None: ...
