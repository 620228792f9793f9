"""The LLM as a surrogate model, from sampled predictions."""

import random
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, create_model
from scipy.special import ndtr

from ax_elicit.core.ordinary import Arm
from ax_elicit.llm import BadReply, Caller, Reply, Request, TooLong, template
from ax_elicit.methods.llambo.problem import PROBLEM, Observation, Problem, rounded

Array = NDArray[np.float64]
SMALLEST_STD = 1e-5
TOP_SHARE = 0.25

PREDICT = template(
    PROBLEM
    + """

New configurations:
{% for candidate in candidates %}
{{ loop.index }}. {{ candidate | quote }}
{% endfor %}

{% if generative %}
For each new configuration, give the probability from 0 to 1 that it does as well as the best 25% \
of those tested.
{% else %}
For each new configuration, predict its score, on the scale of those above, where higher is better.
{% endif %}
Reply with JSON only, with {{ candidates | length }} numbers in their order: {"predictions": [...]}
"""
)


def sample_predictions(
    caller: Caller,
    problem: Problem,
    history: Sequence[Observation],
    candidates: Sequence[Arm],
    rng: random.Random,
) -> Array:
    """`samples x len(candidates)` predictions, each row from a request of its own.

    They are scores, or for the generative surrogate probabilities of being in the top quarter.
    """
    method, n = problem.method, len(candidates)
    generative = method.surrogate == "generative"
    scores = [seen.score for seen in history]
    cut = np.quantile(scores, 1 - TOP_SHARE)
    examples = [
        {"configuration": problem.shown(seen.configuration)}
        | (
            {"among_best": bool(seen.score >= cut)}
            if generative
            else {"score": rounded(seen.score, scores)}
        )
        for seen in rng.sample(history, len(history))
    ]
    number = Field(ge=0, le=1) if generative else Field(allow_inf_nan=False)
    row = (list[Annotated[float, number]], Field(min_length=n, max_length=n))
    reply = create_model("Predictions", __base__=Reply, predictions=row)
    fields = {
        "problem": problem,
        "candidates": [problem.shown(candidate) for candidate in candidates],
        "generative": generative,
    }
    answers = caller.ask(
        [
            Request(
                "predict",
                PREDICT,
                reply,
                fields,
                rng.sample(examples, len(examples))
                if method.surrogate == "monte_carlo"
                else examples,
                sample=i,
                reply_tokens=16 + 16 * n,
                tries=1,
            )
            for i in range(method.predictions)
        ]
    )
    if isinstance(answers[0], TooLong):
        raise answers[0].about("The task description")
    rows = [answer.model_dump()["predictions"] for answer in answers if isinstance(answer, Reply)]
    if not rows:
        raise BadReply(f"The LLM gave no valid predictions: {answers[0]}.")
    return np.array(rows)


def ranking(problem: Problem, history: Sequence[Observation], predictions: Array) -> list[int]:
    """Candidates from best to worst, by their chance of the top quarter or their improvement."""
    mean = predictions.mean(axis=0)
    if problem.method.surrogate == "generative":
        return np.argsort(-mean, kind="stable").tolist()
    scores = [seen.score for seen in history]
    unit = np.ptp(scores) or abs(scores[0]) or 1.0  # the floor must suit scores of any size
    return by_expected_improvement((mean - max(scores)) / unit, predictions.std(axis=0) / unit)


def by_expected_improvement(gain: Array, std: Array) -> list[int]:
    """Gaussian gains from best to worst. Where the improvement underflows, the mean decides."""
    std = np.maximum(std, SMALLEST_STD)
    z = gain / std
    improvement = std * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    return np.lexsort((-gain, -improvement)).tolist()
