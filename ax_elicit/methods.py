"""The settings behind `method=`."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from ax_elicit.errors import ElicitError, require_count

_MAY_BE_ZERO = ("refinements", "max_features", "retries")


@dataclass(frozen=True, kw_only=True)
class Method:
    """Base of all methods.

    Args:
        history: The most evaluated texts that one request shows.
        warm_start: Have the LLM choose the first batch's ordinary parameters, in place of Sobol.
    """

    name: ClassVar[str]

    history: int = 12
    warm_start: bool = False

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.type is int:
                require_count(setting.name, value, 0 if setting.name in _MAY_BE_ZERO else 1)
            elif setting.type is bool and not isinstance(value, bool):
                raise ElicitError(f"{setting.name} must be True or False, not {value!r}.")
            elif setting.type is float or (setting.type == float | None and value is not None):
                if not (isinstance(value, int | float) and value >= 0):
                    raise ElicitError(f"{setting.name} must be at least 0, not {value!r}.")
            elif get_origin(setting.type) is Literal and value not in get_args(setting.type):
                choices = get_args(setting.type)
                raise ElicitError(f"{setting.name} must be one of {choices}, not {value!r}.")
            elif get_origin(setting.type) is dict and not (
                isinstance(value, dict) and all(isinstance(v, str) for v in value.values())
            ):
                raise ElicitError(f"{setting.name} must be a dict of strings, not {value!r:.80}.")


@dataclass(frozen=True, kw_only=True)
class Paper(Method):
    """ReElicit as published (Lin, Letham, Dooley, Balandat and Bakshy, arXiv:2605.19093).

    The paper's ablations are `refinements=0`, `bo=False`, `static_features=True` and
    `rating_batch=1`.

    Args:
        feature_sets: Feature sets proposed each round, one request each.
        rating_batch: Texts rated in one request.
        drafts: Drafts written for each target.
        refinements: Rewrites that may follow, each told the gap to the target.
        tolerance: The distance to its target at which a draft is left alone.
        bo: Choose targets by acquisition value. If false, they are uniform.
        static_features: Keep the first selected features for good.
        max_features: Keep the features that predict best among the old and the new ones, up to
            this many, with their ratings. At 0, whole sets compete and all are rated afresh.
        exact_fits: Refit the GP for each fold and search hard for targets. If false, use
            closed-form leave-one-out and a light search.
        text_kernel: Also model the similarity of the texts' wording.
        rank_drafts: Write a target's drafts in one request, as variations of a leading text, and
            pick among all drafts by acquisition value. If false, write each in a request of its
            own and keep the one nearest to its target.
    """

    name: ClassVar[str] = "paper"

    feature_sets: int = 5
    rating_batch: int = 10
    drafts: int = 5
    refinements: int = 5
    tolerance: float = 0.1
    bo: bool = True
    static_features: bool = False
    max_features: int = 0
    exact_fits: bool = True
    text_kernel: bool = False
    rank_drafts: bool = False


@dataclass(frozen=True, kw_only=True)
class Elicit(Paper):
    """The default: the same pipeline and settings as `Paper`, set to need less of everything."""

    name: ClassVar[str] = "elicit"

    history: int = 8
    feature_sets: int = 1
    rating_batch: int = 40
    drafts: int = 3
    refinements: int = 0
    max_features: int = 4
    exact_fits: bool = False
    text_kernel: bool = True
    rank_drafts: bool = True


@dataclass(frozen=True, kw_only=True)
class APE(Method):
    """Diverse texts from the task description alone."""

    name: ClassVar[str] = "ape"


@dataclass(frozen=True, kw_only=True)
class OPRO(Method):
    """Show the history from worst to best, and ask for better texts."""

    name: ClassVar[str] = "opro"


@dataclass(frozen=True, kw_only=True)
class PromptBreeder(Method):
    """Mutate and cross texts drawn from the best `population`."""

    name: ClassVar[str] = "promptbreeder"

    population: int = 20


@dataclass(frozen=True, kw_only=True)
class TextGrad(Method):
    """Analyze the history, critique the best text and write variants of it, in one request."""

    name: ClassVar[str] = "textgrad"


@dataclass(frozen=True, kw_only=True)
class LLAMBO(Method):
    """An LLM's priors for experiments with no text. `LLAMBO.published()` is the original recipe.

    Args:
        context: What the LLM is told beside the parameters' names and ranges: nothing, or the task
            with the `"partial"` or the `"full"` description of the data.
        data: Those descriptions, from `describe_data`.
        descriptions: What parameters mean, by name.
        anonymous: Hide the parameters' names, and all context.
        sampler: Ask the LLM for candidates. If false, an LLM surrogate ranks quasi-random ones.
        candidates: How many to ask for.
        shuffles: Over how many requests, each with the history in another order.
        retries: How often to ask again while fewer than half are valid and new.
        alpha: Ask for a score this share of the observed range beyond the best. With `None`, or
            several objectives, ask for the best possible: a target holds a capable model back.
        surrogate: What picks among the candidates. With `"gp"`, BoTorch's own candidate competes.
        trust: With `"gp"`, the LLM's candidates get up to `trust / results` added to their log
            acquisition value, and less if its earlier ones did badly.
        predictions: Samples that an LLM surrogate draws, one request each.
    """

    name: ClassVar[str] = "llambo"

    history: int = 30
    warm_start: bool = True
    context: Literal["none", "partial", "full"] = "full"
    data: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    anonymous: bool = False
    sampler: bool = True
    candidates: int = 10
    shuffles: int = 2
    retries: int = 0
    alpha: float | None = None
    surrogate: Literal["gp", "discriminative", "monte_carlo", "generative"] = "gp"
    trust: float = 20.0
    predictions: int = 20

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """LLAMBO as in Liu et al. (ICLR 2024)."""
        recipe: dict[str, Any] = {"surrogate": "discriminative", "alpha": 0.1, "retries": 4}
        return cls(**recipe | changes)


METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Elicit, Paper, APE, OPRO, PromptBreeder, TextGrad, LLAMBO)
}


def method_of(method: str | Method) -> Method:
    """Any form of the `method=` argument as its settings."""
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    if isinstance(method, Method) and type(method) is not Method:
        return method
    raise ElicitError(
        f"method must be one of {', '.join(map(repr, METHODS))} or its settings, not {method!r}."
    )
