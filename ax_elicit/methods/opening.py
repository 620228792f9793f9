"""The first batch that methods share: seeds, then diverse texts, at quasi-random settings."""

from collections.abc import Callable, Sequence
from itertools import chain

from ax_elicit.core.context import Context, pair_up
from ax_elicit.core.history import History
from ax_elicit.llm import template
from ax_elicit.state.records import Candidate, Draft
from ax_elicit.writing.writer import Order

#: The most texts that one request is asked to write.
AT_ONCE = 8
#: How many of the existing texts it is shown.
EXISTING_SHOWN = 12
#: Writes new texts, given their name, how many to ask for in each request, and the views to show.
Write = Callable[[str, Sequence[int], Sequence[str]], list[Draft]]

EXISTING = """
{% if existing %}
Texts that we already have:
{% for view in existing %}
{{ view | quote }}
{% endfor %}
{% endif %}
"""

OPENING = template(
    EXISTING
    + """\
Write texts for this role that could each turn out to be the best, and that take clearly different \
approaches: vary what they say, how much detail they give, their structure and their tone.
"""
)

APPROACHES = [
    '"The text explains how to decide, case by case."',
    '"The text asks a direct question."',
    '"The text gives concrete details from the task."',
    '"The text tells the reader who they are and what to do."',
    '"The text is short and blunt."',
    '"The text gives an example."',
    '"The text is warm and friendly."',
]


def diverse(count: int, existing: Sequence[str], reason: str = "first batch") -> Order:
    """An order for diverse texts from the task description, unlike the `existing` ones."""
    return Order(OPENING.render(existing=existing), reason, count, count, hints=APPROACHES)


def first_batch(
    history: History, context: Context, n: int, warm_start: bool, write: Write
) -> list[Candidate]:
    """`n` candidates, with the untried seeds at their head.

    Args:
        warm_start: Have the LLM choose the ordinary parameters.
    """
    seeds = {name: context.run.setup.untried_seeds(name, history) for name in history.texts}
    drafts = {}
    for name, own in seeds.items():
        original = history.rules[name].original
        # The seeds of other texts need a partner.
        partners = [original] * (max(map(len, seeds.values())) - len(own)) if original else []
        drafts[name] = [Draft(text=text, reason="seed") for text in (*own, *partners)]
        if wanted := n - len(drafts[name]):
            known = dict.fromkeys([*(arm[name] for arm in history.tried if arm[name]), *own])
            views = [history.rules[name].view(text) for text in list(known)[-EXISTING_SHOWN:]]
            sizes = [min(AT_ONCE, wanted - i) for i in range(0, wanted, AT_ONCE)]
            drafts[name] += write(name, sizes, views)
    chosen = []
    if warm_start:
        from ax_elicit.methods.llambo import LLAMBO  # which is a `Method` in turn

        chosen = LLAMBO().starts(history, context, n)
    return pair_up(drafts, [*chosen, *context.quasi_random(n - len(chosen))])


def write_diverse(
    context: Context, name: str, sizes: Sequence[int], existing: Sequence[str]
) -> list[Draft]:
    """A `Write` for texts that take different approaches."""
    orders = [diverse(size, existing) for size in sizes]

    def judge_with_seeds(texts: list[str]) -> object:
        return context.judge(name).faults([*texts, *context.history.to_judge(name)])

    return list(chain(*context.writer(name).write("seed", orders, judge_with_seeds)))
