"""The strongest baseline: show the LLM everything, and let it decide alone."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from ax_elicit.core.context import Context, pair_up
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.llm import template
from ax_elicit.methods.base import Method, register
from ax_elicit.settings import Count
from ax_elicit.state.records import Candidate
from ax_elicit.writing.brief import BRIEF, TIMELINE
from ax_elicit.writing.instructions import WRITING
from ax_elicit.writing.writer import Extra, Order

CHAT = template(
    BRIEF
    + TIMELINE
    + """
{% if dimensions %}
Each text is tested with settings. Under "settings", choose them for each new text, in order:
{% for dimension in dimensions %}
{{ dict(dimension.schema(), name=dimension.name) | quote }}
{% endfor %}
{% endif %}
"""
    + WRITING
)
NEXT = (
    'Under "analysis", say what the results show, allowing for their noise, and what is still '
    "unknown. Then write what should be tested next, so that we end with the best possible text."
)


@register
@dataclass(frozen=True, kw_only=True)
class Chat(Method):
    """All results in order, with their noise and the budget. It sets ordinary parameters too.

    Example:
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=Chat())
    """

    name = "chat"

    history: Count = 100

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        drafts, chosen = {}, dict[str, object]()
        for name in history.texts:
            dimensions = context.ordinary.free if name == history.texts[0] else ()
            item: Any = {"type": "object", "properties": {d.name: d.schema() for d in dimensions}}
            settings = Extra(
                list[Any], Field([], json_schema_extra={"items": item}), "[{...}, ...]"
            )
            order = Order(
                NEXT,
                "the next to test",
                n,
                n,
                examples=history.timeline(name, self.history),
                notes=("analysis",),
                extras={"settings": settings} if dimensions else {},
                copyable=history.evidence.examples,
                template=CHAT,
                fields={"dimensions": dimensions, **history.outlook(name)},
            )
            writer = context.writer(name)
            (drafts[name],) = writer.write("draft", [order])
            for reply, texts in writer.replies:
                chosen |= zip(texts, getattr(reply, "settings", ()), strict=False)
        firsts = [draft.text for draft in next(iter(drafts.values()), ())]
        settings_of = [_admit(context, chosen.get(text)) for text in firsts] or [None] * n
        spare = context.quasi_random(n)
        return pair_up(
            drafts, [own or other for own, other in zip(settings_of, spare, strict=False)]
        )


def _admit(context: Context, proposed: object) -> Arm | None:
    """The ordinary parameters for the LLM's choice, if that is valid."""
    given = proposed if isinstance(proposed, dict) else {}
    values = {d.name: d.read(given.get(d.name)) for d in context.ordinary.free}
    return None if None in values.values() else context.ordinary.admit(values)
