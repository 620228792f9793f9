"""One request in which the LLM reasons, revises a text's features and writes drafts."""

from collections.abc import Sequence
from itertools import chain
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, OnErrorOmit

from ax_elicit.core.context import Context
from ax_elicit.methods import steps
from ax_elicit.methods.elicit import instructions
from ax_elicit.methods.elicit.directed import GROWTH, SETTLED
from ax_elicit.space.features import Words, distinct
from ax_elicit.state.records import Candidate, Draft, Feature, Space
from ax_elicit.writing.writer import Extra, Order

if TYPE_CHECKING:
    from ax_elicit.methods.elicit import Elicit

#: The most features that one round adds to those in use, since each is rated on every text.
ADDED = 3
#: The low end of every feature. Naming only the high end halves what the LLM writes and reads.
ABSENT = "The text does not."
#: A text has a feature from this rating up, and lacks it up to `LACKS`.
HAS, LACKS = 0.6, 0.4
#: The drafts that are written beyond those needed, unless the settings say otherwise.
SPARE = 2
#: How much of the LLM's analysis is kept, as the reason for its drafts.
REASON_CHARS = 400


class Hypothesis(BaseModel, str_strip_whitespace=True):
    name: Words
    high: Words


def _lenient(kind: Any) -> Any:
    """A list whose faults do not cost the reply its drafts: bad items go, and null is empty."""
    return Annotated[list[OnErrorOmit[kind]], BeforeValidator(lambda items: items or [])]


class Thinker:
    """Works on the text `name`. The model's advice is taken at once, before any space changes.

    Args:
        targets: What BoTorch would test next.
    """

    def __init__(
        self, method: "Elicit", context: Context, name: str, targets: Sequence[Candidate] = ()
    ) -> None:
        self.name = name
        self._method, self._context = method, context
        self._features = context.run.features(name)
        results = context.history.results
        texts = results.texts(name)
        self._scored = [texts[a] for a in results.representatives if a in texts] if texts else []
        self._tested = len(texts)
        self._writer = context.writer(name)
        self._wishes = [self._wish(t.targets[name]) for t in targets if self._features]
        modelled = method.bo and not context.opening
        self._fields = context.history.outlook(name) | {
            "past": steps.past_examples(context, name),
            "table": self._table(modelled),
            "modelled": modelled,
            "targets": self._wishes,
        }

    def screen(self, sizes: Sequence[int], existing: Sequence[str]) -> list[Draft]:
        """Texts that bet on different hypotheses, unlike the `existing` ones. See `Write`."""
        if self._context.history.evidence:  # which says more than a screen would
            return self.draft(sum(sizes))
        order = instructions.CARRY_OVER_ORDER if self._fields["past"] else instructions.SCREEN_ORDER
        instruction = order.render(existing=existing, room=self._room)
        return self._write("seed", [self._order(instruction, "first batch", s, s) for s in sizes])

    def draft(self, n: int) -> list[Draft]:
        """Drafts for the next `n` arms, and some to spare, best first."""
        instruction = instructions.ROUND_ORDER.render(
            n=n,
            room=self._room,
            following=bool(self._features) and not self._context.opening,
            wishes=bool(self._wishes),
            evidence=bool(self._context.history.evidence),
        )
        spare = (
            (self._method.drafts or SPARE) if self._method.bo and not self._context.opening else 0
        )
        drafts = self._write("draft", [self._order(instruction, "the next to test", n + spare, n)])
        reason = shorten(getattr(self._writer.replies[0][0], "analysis", ""), REASON_CHARS)
        return [draft.model_copy(update={"reason": reason or draft.reason}) for draft in drafts]

    @property
    def _room(self) -> int:
        """How many features the LLM may add."""
        method, space = self._method, self._context.run.space(self.name)
        if space is None or not self._features:
            return method.features
        if method.static_features or SETTLED < self._tested < GROWTH * space.defined_at:
            return 0
        if self._context.opening:
            return max(method.features - len(self._features), 0)
        return min(max(ADDED, method.features // 2 - len(self._features)), method.features)

    def _table(self, modelled: bool) -> list[dict[str, object]]:
        """Each feature, with what the results here and in earlier experiments say of it."""
        context, name = self._context, self.name
        rows: list[dict[str, Any]] = [{"name": f.name, "high": f.high} for f in self._features]
        for row, (mean, sd) in zip(rows, context.past_effects(name), strict=False):
            row |= {"earlier": f"{mean:+.2f} ± {sd:.2f}"} if sd else {}
        if modelled and rows:
            having = (context.embed(name, self._scored) >= HAS).sum(axis=0)
            for row, count in zip(rows, having, strict=True):
                row["tested_in"] = int(count)
            for metric in context.history.results.summary(context.history.results.ranked[-1]):
                if metric in context.history.results.modelled:
                    effects = context.fit().feature_effects(name, {metric: 1.0})
                    for row, (mean, sd) in zip(rows, effects, strict=True):
                        if 0 < row["tested_in"] < len(self._scored):
                            row.setdefault("effect", {})[metric] = f"{mean:+.2g} ± {sd:.2g}"
        return rows

    def _wish(self, target: Sequence[float]) -> dict[str, list[str]]:
        aims = list(zip(self._features, target, strict=True))
        return {
            "with": [feature.name for feature, value in aims if value >= HAS],
            "without": [feature.name for feature, value in aims if value <= LACKS],
        }

    def _order(self, instruction: str, reason: str, count: int, enough: int) -> Order:
        extras = {}
        if room := self._room:
            limit: Any = Field([], json_schema_extra={"maxItems": room})
            extras["features"] = Extra(_lenient(Hypothesis), limit, instructions.FEATURE_FORM)
            if self._features and not self._context.opening:
                extras["drop"] = Extra(_lenient(str), Field([]), '["<name>", ...]')
        return Order(
            instruction,
            reason,
            count,
            enough,
            examples=self._context.history.timeline(self.name, self._method.history),
            notes=("analysis",),
            extras=extras,
            copyable=self._context.history.evidence.examples,
            template=instructions.REQUEST,
            fields=self._fields,
        )

    def _write(self, step: str, orders: Sequence[Order]) -> list[Draft]:
        """Write, have the drafts rated and judged on the revised features, and keep those."""
        context, name, history = self._context, self.name, self._context.history
        others = [*self._scored, *(arm[name] for arm in history.pending)]
        if context.opening:
            others += context.run.setup.untried_seeds(name, history)

        def review(texts: list[str]) -> None:
            judged = [*texts, *history.to_judge(name)]
            context.rate(name, [self._revised()], [*others, *texts], judged)
            context.judge(name).faults(judged)

        drafts = list(chain(*self._writer.write(step, orders, review)))
        features, space = self._revised(), context.run.space(name)
        asked_at = self._tested if self._room or space is None else space.defined_at
        if context.opening:
            space = Space(features=features, error=1.0, defined_at=asked_at)
        else:
            space = steps.best_set(context, name, [features], asked_at, context.rng(), refit=False)
        context.keep_space(name, space)
        return drafts

    def _revised(self) -> list[Feature]:
        """The features after the first reply's changes, with the user's own in front."""
        reply = self._writer.replies[0][0] if self._writer.replies else None
        known = self._context.known_features(self.name)
        added = [
            Feature(name=new.name, low=ABSENT, high=new.high, why="")
            for new in getattr(reply, "features", [])[: self._room]
        ]
        dropped = {name.casefold() for name in getattr(reply, "drop", ())}
        kept = [feature for feature in self._features if feature.name.casefold() not in dropped]
        return distinct([*known, *kept, *added])[: len(known) + self._method.features]
