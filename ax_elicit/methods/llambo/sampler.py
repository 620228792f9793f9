"""Asking the LLM for configurations: with no history, for the best score, or for a target."""

import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field, create_model

from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitWarning
from ax_elicit.llm import Caller, Reply, Request, TooLong, template
from ax_elicit.methods.llambo.problem import PROBLEM, Observation, Problem, rounded_results

PROPOSE = template(
    PROBLEM
    + """
{% if avoid %}

Already tried or under way, so do not repeat them:
{% for configuration in avoid %}
{{ configuration | quote }}
{% endfor %}
{% endif %}

{% if examples and target is none %}
Propose {{ count }} new configurations, each with a real chance of serving the goal best of all \
possible ones. Weigh the results against what you know of such problems: the optimum may lie far \
from those tested, or at the end of a range. They should differ from each other.
Stay within the ranges, and use precise values.
{% else %}
{% if not examples %}
From what you know of such problems, propose {{ count }} configurations to try first. Each should \
be a plausible optimum, and they should differ clearly from each other.
{% else %}
Propose {{ count }} new configurations that would each reach {{ target | quote }}.
{% endif %}
Stay within the ranges, avoid their very ends without a reason, and use precise values.
{% endif %}
{% set form = "[<value>, ...]" if problem.compact else "{<parameter name>: <value>, ...}" %}
Reply with JSON only: {"configurations": [{{ form }}, ...]}
{% if variation %}
(Independent attempt {{ variation }}.)
{% endif %}
"""
)

#: Turns a configuration within the ranges into a new, whole arm, or rejects it.
Admit = Callable[[Arm], Arm | None]


def target_score(history: Sequence[Observation], best: float, alpha: float) -> float:
    """The `best` score plus `alpha` times the observed range, or its size if there is none."""
    scores = [seen.score for seen in history]
    return best + alpha * (max(scores) - min(scores) or abs(best) or 1.0)


def propose(
    caller: Caller,
    problem: Problem,
    admit: Admit,
    count: int,
    rng: random.Random,
    history: Sequence[Observation] = (),
    target: dict[str, float] | None = None,
    avoid: Sequence[Arm] = (),
) -> list[Arm]:
    """Up to `count` valid new arms. With no `history`, this is the warm start."""
    method, found = problem.method, list[Arm]()
    requests = min(method.shuffles, count) if history else 1
    each = -(-count // requests)
    shape: dict[str, Any] = {"minItems": each, "maxItems": each, "items": problem.schema()}
    tokens = sum(12 + len(name) // 2 for name in problem.aliases.values())
    reply = create_model(
        "Configurations", __base__=Reply, configurations=(list[Any], Field(json_schema_extra=shape))
    )
    # The LLM sees rounded values, so its copy of a configuration differs in the last digits.
    known = [problem.shown(arm) for arm in [*(seen.configuration for seen in history), *avoid]]
    step = "sample" if history else "warm start"
    for attempt in range(1 + (method.retries if history else max(method.retries, 2))):
        fields = {
            "problem": problem,
            "count": each,
            "target": target and rounded_results(target, history),
            "avoid": [problem.shown(arm) for arm in [*avoid, *found][-method.history :]],
        }
        answers = caller.ask(
            [
                Request(
                    step,
                    PROPOSE,
                    reply,
                    fields | {"variation": attempt * requests + i},
                    examples=problem.examples(rng.sample(history, len(history))),
                    reply_tokens=16 + each * tokens,
                    tries=1,
                )
                for i in range(requests)
            ]
        )
        for answer in answers:
            if isinstance(answer, TooLong):
                raise answer.about("The task description")
            for proposed in getattr(answer, "configurations", ()):
                values = problem.read(proposed)
                if (arm := values and admit(values)) and problem.shown(arm) not in known:
                    found.append(arm)
                    known.append(problem.shown(arm))
                else:
                    caller.count(step, rejected_drafts=1)
        if len(found) >= (-(-count // 2) if history else count):
            break
    if not found:
        warnings.warn(
            "The LLM proposed no valid new configuration, so this step goes on without it.",
            ElicitWarning,
            stacklevel=2,
        )
    return found[:count]
