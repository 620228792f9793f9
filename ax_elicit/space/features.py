"""Features, and asking the LLM to define them."""

import random
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, Field, create_model

from ax_elicit.history import BRIEF, RESULTS, Brief, Example, sample_history
from ax_elicit.llm import Caller, Reply, Request, TooLong, template
from ax_elicit.methods import Paper
from ax_elicit.records import Record, digest


class Feature(Record):
    """A property of a text, from 0 (`low` describes it) to 1 (`high` does).

    Ratings are shared between features with the same wording and `edition`.
    """

    name: str
    low: str
    high: str
    why: str
    edition: int = 0

    def anew(self, edition: int) -> "Feature":
        """The same feature, without its ratings."""
        return Feature(name=self.name, low=self.low, high=self.high, why=self.why, edition=edition)

    @cached_property
    def key(self) -> str:
        return digest(self.name, self.low, self.high, self.edition)


Words = Annotated[str, Field(min_length=1)]


class Definition(BaseModel, str_strip_whitespace=True):
    name: Words
    high: Words
    low: Words
    why: str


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
{% if explore %}
- One may be a promising quality that none of these texts has yet.
{% endif %}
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

DEFINE_LOCALLY = template("""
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
    method: Paper,
    brief: Brief,
    history: Sequence[Example],
    current: Sequence[Feature],
    rng: random.Random,
) -> list[list[Feature]]:
    """Ask for `method.feature_sets` independent sets. Those with no valid reply are left out."""
    if method.max_features:
        fewest = most = min(2 if current else 3, method.max_features)
    else:
        fewest, most = (1, 2) if len(history) <= 10 else (2, 3)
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
                DEFINE_LOCALLY if caller.local else DEFINE,
                reply,
                fields={
                    "brief": brief,
                    "current": rng.sample(current, len(current)),
                    "fewest": fewest,
                    "most": most,
                    "explore": bool(method.max_features),
                    "variation": i + 1 if method.feature_sets > 1 else 0,
                },
                examples=sample_history(marked, method.history, rng),
                sample=i,
                reply_tokens=120 * most,
            )
            for i in range(method.feature_sets)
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
    """The first feature of each name and of each meaning."""
    kept: list[Feature] = []
    for feature in features:
        if not any(
            feature.name.casefold() == other.name.casefold()
            or (feature.low, feature.high) == (other.low, other.high)
            for other in kept
        ):
            kept.append(feature)
    return kept
