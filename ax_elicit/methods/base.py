"""The base of all methods, and their register."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from pydantic import TypeAdapter

from ax_elicit.core.context import Context
from ax_elicit.core.goal import Goal
from ax_elicit.core.history import History
from ax_elicit.core.method import SurrogateSettings
from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitError
from ax_elicit.methods.opening import first_batch, write_diverse
from ax_elicit.settings import Count, Switch, validate
from ax_elicit.state.records import Candidate, Space, digest


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A search method, whose fields are its settings. They are stored with the run as JSON.

    A subclass needs a `name`, a `plan` and the decorator `register`. It keeps no state: all that it
    knows is in the `History`. `open` makes the first batch. After that, new results start a round,
    which calls `elicit` for each text, `plan` for a batch, and `pick` for each arm.

    Args:
        history: The most evaluated texts that one request shows.
        warm_start: Have the LLM choose the first batch's ordinary parameters, in place of Sobol.

    Raises:
        ElicitError: A setting is not valid.

    Example:
        >>> @register
        ... class Brief(Method):
        ...     name = "brief"
        ...     def plan(self, history, context, n):
        ...         order = Order("Be brief.", "shorten", count=n, enough=n)
        ...         return context.write(lambda name: [order], n)
    """

    name: ClassVar[str]
    #: Whether `optimize` works in batches even where it could learn after each evaluation.
    batched: ClassVar[bool] = False
    #: The size of the first batch, where `optimize` learns after each evaluation that follows it.
    openers: ClassVar[int] = 5

    history: Count = 12
    warm_start: Switch = False

    def __post_init__(self) -> None:
        validate(self)

    def open(self, history: History, context: Context, n: int) -> list[Candidate]:
        """Make `n` candidates that need no results: the seeds first, then diverse texts."""
        return first_batch(history, context, n, self.warm_start, partial(write_diverse, context))

    def elicit(self, history: History, context: Context, name: str) -> Space | None:
        """Choose the features of the text `name` for this round. By default it has none."""
        return None

    @abstractmethod
    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        """Make candidates for the next `n` arms. At least two arms have results by now."""

    def pick(self, history: History, context: Context, arms: Sequence[Arm]) -> Arm | None:
        """Choose the next arm, given the plan's unused `arms`. `None` asks for a new plan."""
        return next(iter(arms), None)

    def carries_over(self, context: Context) -> bool:
        """Whether `pick` is also offered the unused arms of earlier rounds."""
        return False

    @property
    def surrogate_settings(self) -> SurrogateSettings:
        """The settings of the model behind `context.fit` and Ax's `predict`."""
        return SurrogateSettings()

    def plan_key(self, history: History, context: Context) -> str:
        """A digest of what a plan depends on. Stored plans with another key are not served."""
        rejected = [arm.name for arm in history.rejected]
        setup = context.run.setup
        return digest(setup.key, context.opening, rejected, history.fixed, history.space_key)

    def check(self, goal: Goal, texts: Collection[str], ordinary: Mapping[str, bool]) -> None:
        """Raise if the method cannot work here. `ordinary` says which parameters are tunable."""
        if not texts:
            raise ElicitError(
                "There is no text to optimize. Pass texts=[ax_elicit.Text('prompt')], or for "
                "ordinary parameters alone, method='llambo'."
            )

    def stored_settings(self) -> dict[str, Any]:
        return TypeAdapter(type(self)).dump_python(self, mode="json")


METHODS: dict[str, type[Method]] = {}
M = TypeVar("M", bound=type[Method])


def register(method: M) -> M:
    """Make a subclass of `Method` known by its `name`, to `method=` and to stored runs.

    Args:
        method: The class.

    Returns:
        The same class, so that this can decorate it.

    Raises:
        ElicitError: It has no name of its own, or that of a built-in method.

    Example:
        >>> @register
        ... class Wider(OPRO):
        ...     name = "wider"
    """
    name = vars(method).get("name")
    if not isinstance(name, str):
        raise ElicitError(f"{method.__name__} needs a name of its own, as in name = 'mine'.")
    if name in METHODS and METHODS[name].__module__.startswith(__package__):
        raise ElicitError(f"{name!r} is the name of a built-in method. Choose another.")
    METHODS[name] = method
    return method


def method_of(method: str | Method) -> Method:
    """Any form of the `method=` argument as a registered method."""
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    if not isinstance(method, Method):
        names = ", ".join(map(repr, METHODS))
        raise ElicitError(f"method must be one of {names} or its settings, not {method!r}.")
    if METHODS.get(getattr(method, "name", "")) is not type(method):
        raise ElicitError(
            f"{type(method).__name__} is not registered, so its runs could not be loaded. Give it "
            "a name of its own, and decorate it with ax_elicit.methods.register."
        )
    return method


def restore(name: str, settings: dict[str, Any]) -> Method:
    """A stored method. Without its class, the run can be read and saved, but not continued."""
    if name in METHODS:
        return TypeAdapter(METHODS[name]).validate_python(settings)

    class Missing(Method):
        def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
            raise ElicitError(f"To go on, register the method {name!r} before loading this run.")

        open = plan

        def stored_settings(self) -> dict[str, Any]:
            return settings

    Missing.name = name
    return Missing()
