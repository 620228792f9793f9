"""Features, and asking the LLM to define them."""

import random
from collections.abc import Sequence
from typing import Annotated

import jinja2
from pydantic import BaseModel, Field, create_model

from ax_elicit.llm import Caller, Reply, Request, TooLong, template
from ax_elicit.state.records import Feature
from ax_elicit.writing.brief import Brief, Example, sample_history
from ax_elicit.writing.text import NAMED_BY_USER

Words = Annotated[str, Field(min_length=1)]


class Definition(BaseModel, str_strip_whitespace=True):
    name: Words
    high: Words
    low: Words
    why: str


DEFINE_SHORT = template("""
Bad texts:
"Our autumn newsletter"
Good texts:
"These boots are waiting for you, Anna"
Name 2 ways in which the good texts are written differently.
---
{"features": [{"name": "concrete", "high": "The text names concrete things.", "low": "The text \
stays general.", "why": "Vivid."}, {"name": "personal", "high": "The text speaks to the reader.", \
"low": "The text is impersonal.", "why": "Engaging."}]}
---
Bad texts:
"Could you maybe look at the report?"
Good texts:
"Summarize the report in three bullet points. For example: Sales rose."
Name 2 ways in which the good texts are written differently.
---
{"features": [{"name": "example", "high": "The text gives an example.", "low": "The text stays \
abstract.", "why": "Clear."}, {"name": "direct", "high": "The text gives a direct order.", "low": \
"The text is hesitant.", "why": "Firm."}]}
---
{% for rank, title in [("bottom", "Bad"), ("top", "Good")] %}
{{ title }} texts:
{% for example in examples if example.notes.rank == rank %}
{{ example.view | quote }}
{% endfor %}
{% endfor %}
Name {{ most }} ways in which the good texts are written differently.
""")


def define(
    caller: Caller,
    instruction: jinja2.Template,
    brief: Brief,
    history: Sequence[Example],
    current: Sequence[Feature],
    sizes: tuple[int, int],
    shown: int,
    rng: random.Random,
    sets: int = 1,
) -> list[list[Feature]]:
    """Ask for independent `sets` of features. Those with no valid reply are left out.

    Args:
        history: From worst to best. Each request sees a sample of `shown` examples.
        sizes: The fewest and the most features in a set.
    """
    fewest, most = sizes
    counts = Field(min_length=1, json_schema_extra={"minItems": fewest, "maxItems": most})
    reply = create_model("Features", __base__=Reply, features=(list[Definition], counts))
    marked = [
        example.noting(rank="top" if 2 * i >= len(history) else "bottom")
        for i, example in enumerate(history)
    ]
    answers = caller.ask(
        [
            Request(
                "define",
                DEFINE_SHORT if caller.short else instruction,
                reply,
                fields={
                    "brief": brief,
                    "current": rng.sample(current, len(current)),
                    "fewest": fewest,
                    "most": most,
                    "variation": i + 1 if sets > 1 else 0,
                },
                examples=sample_history(marked, shown, rng),
                sample=i,
                reply_tokens=120 * most,
            )
            for i in range(sets)
        ]
    )
    for answer in answers:
        if isinstance(answer, TooLong):
            raise answer.about("The task description")
    return [
        distinct([Feature(**found) for found in answer.model_dump()["features"]])[:most]
        for answer in answers
        if isinstance(answer, Reply)
    ]


def distinct(features: Sequence[Feature]) -> list[Feature]:
    """The first feature of each name and, but for the user's own, of each meaning."""
    kept: list[Feature] = []
    for feature in features:
        if not any(
            feature.name.casefold() == other.name.casefold()
            or (
                feature.why != NAMED_BY_USER
                and (feature.low, feature.high) == (other.low, other.high)
            )
            for other in kept
        ):
            kept.append(feature)
    return kept
