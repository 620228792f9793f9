"""What ReElicit asks the writer for: a first batch, drafts toward a target, and refinements."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ax_elicit.history import Example
from ax_elicit.llm import quote, template
from ax_elicit.space.features import Feature
from ax_elicit.writing.writer import Order

OPENING = template("""
{% if existing %}
Texts that we already have:
{% for view in existing %}
{{ view | quote }}
{% endfor %}
{% endif %}
Write texts for this role that could each turn out to be the best, and that take clearly different \
approaches: vary what they say, how much detail they give, their structure and their tone.
""")

APPROACHES = [
    '"The text explains how to decide, case by case."',
    '"The text asks a direct question."',
    '"The text gives concrete details from the task."',
    '"The text tells the reader who they are and what to do."',
    '"The text is short and blunt."',
    '"The text gives an example."',
    '"The text is warm and friendly."',
]

FEATURES = template("""
Features, each rated from 0 to 1:
{% for feature in features %}
- {{ feature.name | quote }}: 0 means {{ feature.low | quote }}, 1 means {{ feature.high | quote }}
{% endfor %}
""")

TARGET = template("""
{% if parent %}
Improve on it. Keep what made the best texts work, and change it \
{% else %}
Write a text that should beat those tested, \
{% endif %}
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


def opening(count: int, existing: Sequence[str], reason: str = "first batch") -> Order:
    """Diverse texts from the task description, unlike the `existing` ones."""
    return Order(OPENING.render(existing=existing), reason, count, count, cues=APPROACHES)


def toward(
    features: Sequence[Feature],
    target: Sequence[float],
    examples: Sequence[Example],
    count: int,
    parent: str | None,
) -> Order:
    """Drafts that should be rated as `target`."""
    aims = list(zip(features, target, strict=True))
    ends = [quote(f.high if value > 0.5 else f.low) for f, value in aims if abs(value - 0.5) > 0.1]
    return Order(
        TARGET.render(aims=aims, parent=parent, count=count),
        "aim for " + (", ".join(f"{f.name} {value:.2f}" for f, value in aims) or "a better score"),
        count=count,
        parent=parent,
        examples=examples,
        # The local writer manages about two aims at a time.
        cues=[" ".join(pair) for pair in combinations(ends, min(2, len(ends)))],
        context=FEATURES.render(features=features).strip() if features else "",
    )


def closer(
    features: Sequence[Feature],
    target: Sequence[float],
    examples: Sequence[Example],
    text: str,
    ratings: Sequence[float],
) -> Order:
    """A rewrite of `text` that closes its gaps to `target`."""
    gaps = sorted(zip(features, ratings, target, strict=True), key=lambda g: -abs(g[1] - g[2]))
    feature, now, wanted = gaps[0]
    return replace(
        toward(features, target, examples, 1, text),
        wish=REFINE.render(gaps=gaps),
        cues=[quote(feature.high if wanted > now else feature.low)],
    )
