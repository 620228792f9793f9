"""LLAMBO (Liu et al., ICLR 2024): an LLM as warm start, sampler and surrogate."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from ax_elicit.core.context import Context
from ax_elicit.core.goal import Goal, combine
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.llm import BadReply
from ax_elicit.methods.base import Method, register
from ax_elicit.methods.llambo import sampler, surrogate
from ax_elicit.methods.llambo.problem import Observation, Problem
from ax_elicit.methods.steps import credit
from ax_elicit.settings import Amount, Count, CountOrZero, Strings, Switch
from ax_elicit.state.records import Candidate, Plan, digest

#: A capable LLM's arm is taken to rank like the best of this many arms drawn at random.
BEST_OF = 4
#: Below this credit, the LLM's head start decides nothing, so it is no longer asked.
LEAST_CREDIT = 0.01
#: Nor is it once all its candidates of this many rounds in a row have been passed over.
PASSED_OVER = 8


@register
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

    Example:
        >>> method = LLAMBO(descriptions={"max_depth": "The depth of each tree"})
    """

    name = "llambo"

    history: Count = 30
    warm_start: Switch = True
    context: Literal["none", "partial", "full"] = "full"
    data: Strings = field(default_factory=dict)
    descriptions: Strings = field(default_factory=dict)
    anonymous: Switch = False
    sampler: Switch = True
    candidates: Count = 10
    shuffles: Count = 2
    retries: CountOrZero = 0
    alpha: Amount | None = None
    surrogate: Literal["gp", "discriminative", "monte_carlo", "generative"] = "gp"
    trust: Amount = 20.0
    predictions: Count = 20

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """LLAMBO as in Liu et al. (ICLR 2024)."""
        recipe: dict[str, Any] = {"surrogate": "discriminative", "alpha": 0.1, "retries": 4}
        return cls(**recipe | changes)

    def open(self, history: History, context: Context, n: int) -> list[Candidate]:
        size = context.run.setup.batch_size
        arms = self.starts(history, context, size) if self.warm_start else []
        return [Candidate(parameters=arm) for arm in arms]

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        if self.surrogate == "gp" and _is_of_no_use(history, context):
            return []
        observed = self._observations(history)
        arms = self._sample(history, context, observed) if self.sampler else []
        if self.surrogate != "gp":
            arms = self._rank(context, observed, arms or _untried(context, self.candidates))
        return [Candidate(parameters=arm) for arm in arms]

    def pick(self, history: History, context: Context, arms: Sequence[Arm]) -> Arm | None:
        if context.opening:  # whatever the LLM fails to supply is quasi-random
            return (arms or _untried(context, 1))[0]
        if self.surrogate != "gp":
            return super().pick(history, context, arms)
        pending = history.unscored  # or a failed arm would come back with other last digits
        with context.seed_torch("acquire", len(history.tried)):
            own = list(filter(history.is_new, context.fit().suggest(pending, history.fixed)))
            rivals = [*arms, *(own or _untried(context, self.candidates))]
            values = np.array(context.fit().acquisition_values(rivals, pending))
        # BoTorch's own candidate maximizes the acquisition function, so on equal terms it would
        # always win. The LLM gets a head start in log value that fades as results accumulate, like
        # the prior of piBO (Hvarfner et al. 2022). Its typical candidate has to make up the rest,
        # since the best of ten wild guesses often could.
        theirs = values[: len(arms)]
        head_start = _credit(history, context) * self.trust / len(history.results.means)
        trusted = arms and np.median(theirs) + head_start >= values.max()
        return rivals[int((theirs if trusted else values).argmax())]

    def plan_key(self, history: History, context: Context) -> str:
        setup = context.run.setup
        batch = ("warm start", len(history.tried) // setup.batch_size)
        purpose = batch if context.opening else context.round
        return digest(purpose, setup.key, history.fixed, history.space_key)

    def check(self, goal: Goal, texts: Collection[str], ordinary: Mapping[str, bool]) -> None:
        if texts:
            raise ElicitError(
                "method='llambo' is for experiments without text. For its warm start beside a "
                "text, pass method=ax_elicit.methods.Elicit(warm_start=True)."
            )
        if not any(ordinary.values()):
            raise ElicitError("method='llambo' needs a range or choice parameter to tune.")
        if unknown := sorted(self.descriptions.keys() - ordinary.keys()):
            raise ElicitError(f"descriptions names parameters that do not exist: {unknown}.")
        if self.surrogate != "gp" and (len(goal.objectives) > 1 or goal.limits):
            raise ElicitError(
                "An LLM surrogate handles one objective and no outcome constraints. "
                "Use surrogate='gp'."
            )

    def problem(self, context: Context) -> Problem:
        """The experiment as every request describes it."""
        task, goal, space = context.run.setup.task, str(context.history.goal), context.ordinary
        short = context.caller.short
        return Problem(self, task, goal, space.free, space.constraints, space.held, short)

    def starts(self, history: History, context: Context, count: int) -> list[Arm]:
        """The warm start: up to `count` distinct values, none of which is a whole arm already."""
        if not context.ordinary.free:
            return []

        def admit(chosen: Arm) -> Arm | None:
            return arm if (arm := context.ordinary.admit(chosen)) not in history.tried else None

        problem, rng = self.problem(context), context.rng("warm start")
        return sampler.propose(context.caller, problem, admit, count, rng, avoid=history.tried)

    def _observations(self, history: History) -> list[Observation]:
        """As many arms with results as a request shows: the best first, and then the latest."""
        results, size = history.results, self.history
        scores = combine(history.goal.objectives[0], results.means).dropna()
        ranked = [arm for arm in results.ranked if arm in scores]
        arms = list(dict.fromkeys([*ranked[::-1][: size // 2 + 1], *scores.index[::-1]]))[:size]
        return [
            Observation(results.parameters(a), results.summary(a), float(scores[a])) for a in arms
        ]

    def _sample(self, history: History, context: Context, observed: list[Observation]) -> list[Arm]:
        def admit(chosen: Arm) -> Arm | None:
            arm = context.ordinary.admit(chosen)
            return arm if arm and history.is_new(arm) else None

        target = None
        if self.alpha is not None and len(history.goal.metrics) == 1:
            ((metric, weight),) = history.goal.objectives[0].items()
            best = observed[0].score  # outcome constraints may rule out higher ones
            target = {metric: sampler.target_score(observed, best, self.alpha) / weight}
        problem, rng = self.problem(context), context.rng("sample")
        return sampler.propose(
            context.caller, problem, admit, self.candidates, rng, observed, target, history.unscored
        )

    def _rank(self, context: Context, observed: list[Observation], arms: list[Arm]) -> list[Arm]:
        problem, rng = self.problem(context), context.rng("predict")
        try:
            predictions = surrogate.sample_predictions(context.caller, problem, observed, arms, rng)
        except BadReply as error:
            warnings.warn(f"{error} Its candidates go unranked.", ElicitWarning, stacklevel=2)
            return arms
        return [arms[i] for i in surrogate.ranking(problem, observed, predictions)]


def _untried(context: Context, count: int) -> list[Arm]:
    return context.ordinary.untried(count, len(context.history.tried), context.history.is_new)


def _offers(history: History, context: Context) -> list[set[frozenset[object]]]:
    """The LLM's candidates in each round after the warm start."""
    plans = (plan for plan in context.run.journal.all(Plan) if plan.round and plan.slots)
    return [{history.key(slot.parameters) for slot in plan.slots} for plan in plans]


def _credit(history: History, context: Context) -> float:
    sampled = set().union(*_offers(history, context))
    return credit(history, lambda arm: history.key(arm) in sampled, BEST_OF)


def _is_of_no_use(history: History, context: Context) -> bool:
    latest = _offers(history, context)[-PASSED_OVER:]
    unpicked = set().union(*latest).isdisjoint(map(history.key, history.tried))
    return (len(latest) == PASSED_OVER and unpicked) or _credit(history, context) < LEAST_CREDIT
