"""The default method. The LLM reasons and writes freely, and the model advises and selects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ax_elicit.core.context import Context
from ax_elicit.core.history import History
from ax_elicit.core.method import SurrogateSettings
from ax_elicit.core.ordinary import Arm
from ax_elicit.methods import steps
from ax_elicit.methods.base import Method, register
from ax_elicit.methods.elicit import picking
from ax_elicit.methods.elicit.directed import Directed
from ax_elicit.methods.elicit.thinking import ADDED, Thinker
from ax_elicit.methods.opening import first_batch
from ax_elicit.settings import Amount, Count, CountOrZero, Switch
from ax_elicit.state.records import Candidate, Draft, Space

#: How many of BoTorch's targets the LLM is shown.
TARGETS = 2
#: For one objective and texts alone, a capable LLM ranks its drafts better than the model does. Its
#: order is then trusted this many times as much, so that the model only vetoes.
VETO = 3


@register
@dataclass(frozen=True, kw_only=True)
class Elicit(Method):
    """Show the LLM every result with the model's advice, rate its drafts blind, and pick.

    A writer with the short instructions cannot do this. It gets directed orders instead: to vary a
    leading text toward each of BoTorch's targets.

    Args:
        features: The most features that the LLM keeps for a text.
        rating_batch: Texts rated in one request.
        drafts: Drafts written beyond those needed, by default 2. With directed orders, 3 for each
            target.
        trust: Each step up the LLM's own order adds up to `trust / results` to a draft's log
            acquisition value, and less if its earlier first choices did badly. With one objective
            and neither constraints nor ordinary parameters, it is three times that.
        bo: Let the model advise and pick. If false, the LLM's order alone decides.
        static_features: Keep the first features for good.

    Example:
        >>> method = Elicit(features=8)
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=method)
    """

    name = "elicit"
    openers = 3

    history: Count = 100
    features: CountOrZero = 12
    rating_batch: Count = 40
    drafts: Count | None = None
    trust: Amount = 20.0
    bo: Switch = True
    static_features: Switch = False

    def open(self, history: History, context: Context, n: int) -> list[Candidate]:
        if context.run.setup.short:
            return self.directed.open(history, context, n)
        return first_batch(history, context, n, self.warm_start, partial(self._screen, context))

    def elicit(self, history: History, context: Context, name: str) -> Space | None:
        if context.run.setup.short:
            return self.directed.elicit(history, context, name)
        self._learn_from_past(context, name)
        return context.run.space(name)  # the LLM revises it as it writes

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        if context.run.setup.short:
            return self.directed.plan(history, context, n)
        steering = self.bo and not _is_simple(history)
        targets = steps.choose_targets(context, TARGETS, bo=True) if steering else []
        thinkers = [Thinker(self, context, name, targets) for name in history.texts]
        drafts = {thinker.name: thinker.draft(n) for thinker in thinkers}
        settings = [t.parameters for t in targets] or context.quasi_random(n)
        return picking.candidates(context, drafts, settings, together=self.bo)

    def pick(self, history: History, context: Context, arms: Sequence[Arm]) -> Arm | None:
        if context.opening or not self.bo or not arms:
            return super().pick(history, context, arms)
        trust = self.trust * (VETO if _is_simple(history) else 1)
        return picking.pick(context, arms, 0.0 if context.run.setup.short else trust)

    def carries_over(self, context: Context) -> bool:
        return self.bo and context.run.setup.short

    @property
    def surrogate_settings(self) -> SurrogateSettings:
        return SurrogateSettings(rating_batch=self.rating_batch)

    @property
    def directed(self) -> Directed:
        """The steps for a small writer, under these settings."""
        return Directed(
            history=min(self.history, Directed.history),
            warm_start=self.warm_start,
            drafts=self.drafts or Directed.drafts,
            bo=self.bo,
            static_features=self.static_features,
        )

    def _learn_from_past(self, context: Context, name: str) -> None:
        """It leaves room for a round's new features, but takes at least half."""
        steps.learn_from_past(context, name, max(self.features - ADDED, (self.features + 1) // 2))

    def _screen(
        self, context: Context, name: str, sizes: Sequence[int], existing: Sequence[str]
    ) -> list[Draft]:
        self._learn_from_past(context, name)
        return Thinker(self, context, name).screen(sizes, existing)


def _is_simple(history: History) -> bool:
    """Whether there is nothing to trade off or to tune, which is BoTorch's job."""
    return len(history.goal.objectives) == 1 and not (history.goal.limits or history.dimensions)
