"""ReElicit as published (Lin, Letham, Dooley, Balandat and Bakshy, arXiv:2605.19093)."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from ax_elicit.core.context import Context
from ax_elicit.core.history import History
from ax_elicit.core.method import SurrogateSettings
from ax_elicit.llm import quote, template
from ax_elicit.methods import steps
from ax_elicit.methods.base import Method, register
from ax_elicit.methods.steps import Target
from ax_elicit.settings import Amount, Count, CountOrZero, Switch
from ax_elicit.space.features import define
from ax_elicit.state.records import Candidate, Draft, Feature, Space
from ax_elicit.writing.brief import BRIEF, RESULTS, Example, sample_history
from ax_elicit.writing.writer import Order

#: Up to this many texts, a set has 1 or 2 features. After that it has 2 or 3.
FEW_TEXTS = 10
SEARCH = {"num_restarts": 20, "raw_samples": 512, "sequential": False}

DEFINE = template(
    BRIEF
    + RESULTS
    + """
{% if current %}

Features in use, which yours must really differ from:
{% for feature in current %}
{{ {"name": feature.name, "high": feature.high} | quote }}
{% endfor %}
{% endif %}

Name {{ fewest }}{% if most > fewest %} to {{ most }}{% endif %} features of a text that explain \
why the top texts did better than the bottom ones.
- Each can be judged from the wording of any such text alone, without running it or seeing results.
- Each is one thing that a writer can turn up or down, independently of the others.
- "high" describes a text rated 1 and "low" a text rated 0. Each is one short sentence that starts \
with "The text" and says what the text does, not what it lacks.
- "why" says in a few words how the feature would cause a better result.

Reply with JSON only. This shows the form, for an unrelated task:
{"features": [{"name": "urgency", "high": "The text sets a deadline.", "low": "The text is \
relaxed about time.", "why": "Deadlines make readers act."}]}
{% if variation %}
(Independent proposal {{ variation }}.)
{% endif %}
"""
)

DRAFT = template("""
Write a text that should beat those tested, so that a reader would rate it as follows:
{% for feature, value in aims %}
- {{ feature.name | quote }} {{ "%.2f" | format(value) }}: \
{{ "halfway" if 0.4 < value < 0.6 else (feature.high if value > 0.5 else feature.low) | quote }}
{% endfor %}
Show these qualities in the text itself, without naming or describing them.{{ "\\n" }}
""")

REFINE = template("""
Its ratings miss their targets. Rewrite it to close these gaps, largest first, and keep the rest:
{% for feature, now, wanted in gaps %}
- {{ feature.name | quote }} is {{ "%.2f" | format(now) }} and should be \
{{ "%.2f" | format(wanted) }}\
{% if (wanted - now) | abs >= 0.05 %}, closer to \
{{ (feature.high if wanted > now else feature.low) | quote }}{% endif %}

{% endfor %}
Show these qualities in the text itself, without naming or describing them.
""")


@register
@dataclass(frozen=True, kw_only=True)
class Paper(Method):
    """ReElicit as published, with our own instructions.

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

    Example:
        >>> method = Paper(refinements=0)
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=method)
    """

    name = "paper"
    batched = True
    #: Whether cross-validation refits the GP for each fold.
    refits: ClassVar[bool] = True

    feature_sets: Count = 5
    rating_batch: Count = 10
    drafts: Count = 5
    refinements: CountOrZero = 5
    tolerance: Amount = 0.1
    bo: Switch = True
    static_features: Switch = False

    @property
    def surrogate_settings(self) -> SurrogateSettings:
        return SurrogateSettings(wording=False, search=SEARCH, rating_batch=self.rating_batch)

    def elicit(self, history: History, context: Context, name: str) -> Space:
        rng = context.rng("define", name)
        sets, defined_at = self._define_sets(context, name, rng)
        context.rate(name, sets, history.leaders(name), history.to_judge(name))
        return steps.best_set(context, name, sets or [[]], defined_at, rng, self.refits)

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        targets = steps.choose_targets(context, n, self.bo)
        return self.realize(context, targets)

    def realize(self, context: Context, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Give each candidate the draft that comes nearest to its target, if any is valid."""

        def write(name: str, targets: list[Target]) -> list[list[Draft]]:
            realizer = _Realizer(self, context, name)
            drafts = realizer.draft(targets)
            for _ in range(self.refinements):
                drafts = realizer.refine(targets, drafts)
            return list(map(partial(steps.nearest, context, name), targets, drafts))

        return steps.with_drafts(candidates, write)

    def _define_sets(
        self, context: Context, name: str, rng: random.Random
    ) -> tuple[list[list[Feature]], int]:
        """The competing sets, the one in use first, and at how many arms they were proposed."""
        run, examples = context.run, context.history.examples(name)
        current = run.features(name)
        if self.static_features and run.round and current:
            return [current], run.round.spaces[name].defined_at
        sizes = (1, 2) if len(examples) <= FEW_TEXTS else (2, 3)
        ask = partial(define, context.caller, DEFINE, context.brief(name), examples, current)
        if not (proposed := ask(sizes, self.history, rng, self.feature_sets)):
            steps.warn_of_no_features(name, current)
        afresh = [[f.anew(context.round) for f in own] for own in [current, *proposed] if own]
        return afresh, len(examples)


class _Realizer:
    """Writes toward the targets of one text. Each draft has its own request, and is rated alone."""

    def __init__(self, method: Paper, context: Context, name: str) -> None:
        self._method, self._context, self._name = method, context, name
        self._features = context.run.features(name)
        self._examples = steps.rated_examples(context, name)
        self._rng = context.rng("realize", name)
        rate = partial(context.embed, name, judge=True, batch=1)
        self._write = partial(context.writer(name).write, review=rate)

    def _sample(self) -> list[Example]:
        return sample_history(self._examples, self._method.history, self._rng)

    def draft(self, targets: Sequence[Target]) -> list[list[Draft]]:
        features, n = self._features, self._method.drafts
        orders = [
            steps.aimed(
                DRAFT.render(aims=[*zip(features, t, strict=True)]), features, t, self._sample()
            )
            for t in targets
            for _ in range(n)
        ]
        found = self._write("draft", orders)
        return [[d for one in found[i : i + n] for d in one] for i in range(0, len(found), n)]

    def refine(self, targets: Sequence[Target], drafts: list[list[Draft]]) -> list[list[Draft]]:
        """Add a rewrite of the nearest draft of each target that is not yet met."""
        context, name = self._context, self._name
        orders = {
            i: self._closer(target, draft.text)
            for i, (target, own) in enumerate(zip(targets, drafts, strict=True))
            for draft in steps.nearest(context, name, target, own)
            if steps.gap(context, name, target, draft) > self._method.tolerance
        }
        rewrites = self._write("refine", list(orders.values()), optional=True)
        added = dict(zip(orders, rewrites, strict=True))
        return [own + added.get(i, []) for i, own in enumerate(drafts)]

    def _closer(self, target: Target, text: str) -> Order:
        ratings = self._context.embed(self._name, [text])[0].tolist()
        gaps = sorted(
            zip(self._features, ratings, target, strict=True), key=lambda g: -abs(g[1] - g[2])
        )
        feature, now, wanted = gaps[0]
        order = steps.aimed(
            REFINE.render(gaps=gaps), self._features, target, self._sample(), 1, text
        )
        return replace(order, hints=[quote(feature.high if wanted > now else feature.low)])
