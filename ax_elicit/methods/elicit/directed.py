"""The default method for a small writer, which copies the history unless it is given orders."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, cycle

from ax_elicit.core.context import Context
from ax_elicit.core.evaluation import clip
from ax_elicit.core.history import History
from ax_elicit.llm import template
from ax_elicit.methods import steps
from ax_elicit.methods.base import Method
from ax_elicit.methods.elicit.picking import with_leaders
from ax_elicit.methods.steps import Target
from ax_elicit.settings import Count, Switch
from ax_elicit.space.features import define, distinct
from ax_elicit.state.records import Candidate, Draft, Feature, Space
from ax_elicit.writing.brief import BRIEF, RESULTS, sample_history

#: How many features are kept, among the old and the new ones.
FEATURES = 4
#: A new feature has to be rated on every text. Past `SETTLED` arms, kept features are therefore
#: challenged only once the history has grown by `GROWTH`, which keeps ratings linear in arms.
SETTLED, GROWTH = 40, 1.25
#: Variations start from this many of the best texts, in turn.
PARENTS = 3
#: How much of the evaluator's feedback an order holds.
FAULT_CHARS = 200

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

Name {{ most }} features of a text that explain \
why the top texts did better than the bottom ones.
- Each can be judged from the wording of any such text alone, without running it or seeing results.
- Each is one thing that a writer can turn up or down, independently of the others.
- One may be a promising quality that none of these texts has yet.
- "high" describes a text rated 1 and "low" a text rated 0. Each is one short sentence that starts \
with "The text" and says what the text does, not what it lacks.
- "why" says in a few words how the feature would cause a better result.

Reply with JSON only. This shows the form, for an unrelated task:
{"features": [{"name": "urgency", "high": "The text sets a deadline.", "low": "The text is \
relaxed about time.", "why": "Deadlines make readers act."}]}{{ "\\n" }}
"""
)

VARY = template("""
Improve on it. Keep what made the best texts work, and change it \
so that a reader would rate it as follows:
{% for feature, value in aims %}
- {{ feature.name | quote }} {{ "%.2f" | format(value) }}: \
{{ "halfway" if 0.4 < value < 0.6 else (feature.high if value > 0.5 else feature.low) | quote }}
{% endfor %}
Show these qualities in the text itself, without naming or describing them.
{% if count > 1 %}
Let the first text stay close to the starting text, and each further one depart more boldly.
{% endif %}
""")


@dataclass(frozen=True, kw_only=True)
class Directed(Method):
    """Keep the features that predict best, vary the leading texts, and let the model pick.

    See `Elicit` for the settings.
    """

    history: Count = 8
    drafts: Count = 3
    bo: Switch = True
    static_features: Switch = False

    def elicit(self, history: History, context: Context, name: str) -> Space:
        rng = context.rng("define", name)
        pool, defined_at = self._define(context, name, rng)
        waiting = [arm[name] for arm in (*context.carried, *history.pending)]
        context.rate(name, [pool], [*history.leaders(name), *waiting], history.to_judge(name))
        sets = list(combinations(pool, min(FEATURES, len(pool))))
        return steps.best_set(context, name, sets, defined_at, rng, refit=False)

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        targets = steps.choose_targets(context, n, self.bo)
        candidates = self.realize(context, targets)
        return with_leaders(context, candidates) if self.bo else candidates

    def realize(self, context: Context, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Give each candidate variations of a leading text, from one request for each target."""

        def write(name: str, targets: list[Target]) -> list[list[Draft]]:
            rng, features = context.rng("realize", name), context.run.features(name)
            examples = sample_history(steps.rated_examples(context, name), self.history, rng)
            parents = context.history.leaders(name)[:PARENTS]
            first = rng.randrange(len(parents)) if len(targets) < len(parents) else 0
            orders = [
                steps.aimed(
                    VARY.render(aims=[*zip(features, target, strict=True)], count=self.drafts),
                    features,
                    target,
                    examples,
                    self.drafts,
                    parents[i % len(parents)],
                )
                for i, target in enumerate(targets, first)
            ]
            if faults := context.history.evidence.faults:
                orders = [
                    replace(order, feedback=clip(fault, FAULT_CHARS))
                    for order, fault in zip(orders, cycle(faults))
                ]
            drafts = context.writer(name).write(
                "draft", orders, partial(context.embed, name, judge=True)
            )
            return (
                drafts
                if self.bo
                else [*map(partial(steps.nearest, context, name), targets, drafts)]
            )

        return steps.with_drafts(candidates, write)

    def _define(self, context: Context, name: str, rng: random.Random) -> tuple[list[Feature], int]:
        """The features in use and their challengers, and at how many arms those were proposed."""
        run, examples = context.run, context.history.examples(name)
        if (current := run.features(name)) and run.round:
            defined_at = run.round.spaces[name].defined_at
            if self.static_features or SETTLED < len(examples) < GROWTH * defined_at:
                return current, defined_at
        size, brief = 2 if current else 3, context.brief(name)
        proposed = define(
            context.caller, DEFINE, brief, examples, current, (size, size), self.history, rng
        )
        if not proposed:
            steps.warn_of_no_features(name, current)
        return distinct([*current, *(f for own in proposed for f in own)]), len(examples)
