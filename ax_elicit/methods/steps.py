"""Steps for the methods that elicit a space. Each method brings its own instructions."""

import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, combinations

import numpy as np

from ax_elicit.core.context import Context
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitWarning
from ax_elicit.llm import quote, template
from ax_elicit.models.similarity import similarity
from ax_elicit.space.features import define, distinct
from ax_elicit.space.past import DEFINE_FROM_PAST
from ax_elicit.space.selection import relative_error
from ax_elicit.state.records import Candidate, Draft, Feature, Space, as_seed
from ax_elicit.writing.brief import Example
from ax_elicit.writing.sections import excerpt
from ax_elicit.writing.writer import Order

Target = Sequence[float]
#: A target this near to the middle says too little to be worth a small writer's attention.
NEUTRAL = 0.1
#: How many past texts features are named from, and how much of the past each round sees again.
PAST_SHOWN, PAST_PAIRS, PAST_CHARS = 80, 4, 400

SCALES = template("""
Features, each rated from 0 to 1:
{% for feature in features %}
- {{ feature.name | quote }}: 0 means {{ feature.low | quote }}, 1 means {{ feature.high | quote }}
{% endfor %}
""")


def warn_of_no_features(name: str, current: Sequence[Feature]) -> None:
    warnings.warn(
        f"The LLM proposed no valid features for {name!r}, so this round goes on with "
        f"{'the last ones' if current else 'the wording alone'}.",
        ElicitWarning,
        stacklevel=2,
    )


def best_set(
    context: Context,
    name: str,
    sets: Sequence[Sequence[Feature]],
    defined_at: int,
    rng: random.Random,
    refit: bool,
) -> Space:
    """The rated set of features with the lowest cross-validated error. Ties go to the first."""
    history, run = context.history, context.run
    texts = history.results.texts(name)
    arms = [arm for arm in history.results.representatives if arm in texts]
    order = rng.sample(arms, len(arms))  # folds are by position
    views = [history.rules[name].view(texts[arm]) for arm in order]
    Y = history.results.means.loc[order, history.goal.metrics].to_numpy()
    settings = history.unit_settings(order)
    wording = similarity(views) if run.setup.method.surrogate_settings.wording else None
    errors = [
        relative_error(np.hstack([run.ratings.lookup(own, views), settings]), Y, wording, refit)
        for own in sets
    ]
    best = int(np.argmin(errors))
    return Space(features=list(sets[best]), error=errors[best], defined_at=defined_at)


def choose_targets(context: Context, n: int, bo: bool) -> list[Candidate]:
    """`n` candidates without drafts: of high acquisition value, or if not `bo`, uniform."""
    history = context.history
    if bo:
        with context.seed_torch("targets"):
            return context.fit().targets(n, history.pending, history.fixed)
    rng = random.Random(as_seed(context.seed("targets")))
    return [
        Candidate(
            parameters=parameters,
            targets={t: [rng.random() for _ in context.run.features(t)] for t in history.texts},
        )
        for parameters in context.quasi_random(n)
    ]


def with_drafts(
    candidates: Sequence[Candidate], write: Callable[[str, list[Target]], list[list[Draft]]]
) -> list[Candidate]:
    """The candidates, with the drafts that `write` makes for each text's targets."""
    drafts = {n: write(n, [c.targets[n] for c in candidates]) for n in candidates[0].targets}
    return [
        candidate.model_copy(update={"drafts": {name: own[i] for name, own in drafts.items()}})
        for i, candidate in enumerate(candidates)
    ]


def rated_examples(context: Context, name: str) -> list[Example]:
    """The history from worst to best, with each text's ratings."""
    examples = context.history.examples(name)
    ratings = context.embed(name, [example.text for example in examples]).round(2).tolist()
    return [e.noting(ratings=row) if row else e for e, row in zip(examples, ratings, strict=True)]


def aimed(
    instruction: str,
    features: Sequence[Feature],
    target: Target,
    examples: Sequence[Example],
    count: int = 1,
    parent: str | None = None,
) -> Order:
    """An order for drafts that should be rated as `target`."""
    aims = list(zip(features, target, strict=True))
    ends = [quote(f.high if v > 0.5 else f.low) for f, v in aims if abs(v - 0.5) > NEUTRAL]
    return Order(
        instruction,
        "aim for " + (", ".join(f"{f.name} {value:.2f}" for f, value in aims) or "a better score"),
        count=count,
        parent=parent,
        examples=examples,
        # A small writer manages about two aims at a time.
        hints=[" ".join(pair) for pair in combinations(ends, min(2, len(ends)))],
        context=SCALES.render(features=features).strip() if features else "",
    )


def gap(context: Context, name: str, target: Target, draft: Draft) -> float:
    """The distance of a rated draft from its target."""
    return float(np.linalg.norm(context.embed(name, [draft.text])[0] - target))


def nearest(context: Context, name: str, target: Target, drafts: Sequence[Draft]) -> list[Draft]:
    """The draft that is nearest to the target, if there is any."""
    return sorted(drafts, key=lambda draft: gap(context, name, target, draft))[:1]


def credit(history: History, is_own: Callable[[Arm], bool], best_of: int) -> float:
    """From 1 down to 0, as the LLM's own choices do no better than chance among the other arms.

    It is the likelihood ratio of "each is as good as the `best_of` so many" against chance.
    """
    own = np.array([is_own(history.results.parameters(arm)) for arm in history.results.ranked])
    beaten = (np.cumsum(~own)[own] + 0.5) / (np.sum(~own) + 1)
    return float(np.exp(min(np.log(best_of * beaten ** (best_of - 1)).sum(), 0)))


def learn_from_past(context: Context, name: str, most: int) -> None:
    """Elicit features from earlier experiments, once. Rate their texts on those and the user's."""
    past, run, known = context.run.past(name), context.run, context.known_features(name)
    view, learned = context.history.rules[name].view, list[Feature]()
    if most and not run.ratings.has_seen(view(row.text) for row in past):
        shown = [
            Example(row.text, row.text, {"score": round(row.score, 1)})
            for row in sorted(past, key=lambda row: row.score)
        ]
        ask = partial(define, context.caller, DEFINE_FROM_PAST, context.brief(name), shown, [])
        learned = [*chain(*ask((most, most), PAST_SHOWN, context.rng("past", name)))]
    context.rate(name, [distinct([*known, *learned])], [row.text for row in past])
    if learned or (past and known and run.space(name) is None):
        features = distinct([*known, *learned, *run.features(name)])
        context.keep_space(name, Space(features=features, error=1.0, defined_at=0))


def past_examples(context: Context, name: str) -> list[dict[str, str]]:
    """The best and the worst text of the earlier comparisons in which they differed most."""
    groups = defaultdict(list)
    for row in sorted(context.run.past(name), key=lambda row: row.score):
        groups[row.group].append(row)
    clearest = sorted(groups.values(), key=lambda rows: rows[0].score - rows[-1].score)
    pairs = [(rows[-1].text, rows[0].text) for rows in clearest[:PAST_PAIRS] if len(rows) > 1]
    return [
        {"best": excerpt(best, [worst], PAST_CHARS), "worst": excerpt(worst, [best], PAST_CHARS)}
        for best, worst in pairs
    ]
