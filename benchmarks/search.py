"""One run of one method, from a first batch that all methods share."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from ax.api.client import Client

import ax_elicit
from ax_elicit import LLM, Text
from ax_elicit.llm import Reply, Request, template
from ax_elicit.methods import Paper
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.text_adapter import context_of
from benchmarks import diagnostics
from benchmarks.gepa_peer import run_gepa

BATCH = 5
PEERS = ["ape", "opro", "promptbreeder", "textgrad", "gepa", "paper"]
ABLATIONS = {
    "paper-no-refinement": Paper(refinements=0),
    "paper-no-bo": Paper(bo=False),
    "paper-static": Paper(static_features=True),
    "paper-independent": Paper(rating_batch=1),
}
NAMES = ["elicit", *PEERS, *ABLATIONS]
REFLECT = template('{{ prompt }}\n\nReply with JSON only: {"improved_version": "..."}')


class Version(Reply):
    improved_version: str


@dataclass(frozen=True)
class Problem:
    """`evaluate` is what a method sees. `verify` scores its winner afresh."""

    task: str
    text: Text
    evaluate: Callable[[str], float]
    verify: Callable[[str], float]


def new_client(task: str, text: Text, llm: LLM, seed: int, method="elicit") -> Client:
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(objective="score")
    ax_elicit.configure(client, task=task, llm=llm, texts=[text], method=method, random_seed=seed)
    return client


def first_batch(problem: Problem, llm: LLM, seed: int) -> list[str]:
    trials = new_client(problem.task, problem.text, llm, seed).get_next_trials(BATCH)
    return [parameters[problem.text.name] for parameters in trials.values()]


def continue_with_gepa(
    client: Client,
    scores: dict[str, float],
    evaluate: Callable[[str], float],
    trials: int,
    seed: int,
) -> None:
    """Start from the best of the first batch, as GEPA takes one seed. Repeats cost it nothing.

    Its requests go through the client's own connection, so that the embedded writer can serve it.
    """
    context = context_of(experiment_of(client))
    run = context.run
    (name,) = run.setup.texts
    limit, samples = context.history.rules[name].max_chars, count(1)

    def ask(prompt: str) -> str:
        settings = {"sample": next(samples), "reply_tokens": limit // 2, "tries": 1}
        request = Request("reflect", REFLECT, Version, {"prompt": prompt}, **settings)
        (reply,) = context.caller.ask([request])
        if isinstance(reply, Exception):
            return f"```\n{max(scores, key=scores.get)}\n```"  # a repeat, which GEPA discards
        return f"```\n{reply.improved_version}\n```"

    def score(text: str) -> tuple[float, dict]:
        if text not in scores:
            scores[text] = evaluate(text)
        return scores[text], {}

    run_gepa(
        max(scores, key=scores.get),
        score,
        ask,
        objective=f"{run.setup.task} Write {run.setup.texts[name].description or name}.",
        background=f"Stay within {limit} characters.",
        is_done=lambda: len(scores) >= trials,
        proposals=2 * trials,
        seed=seed,
    )


def search(
    problem: Problem, method: str, llm: LLM, first: list[str], seed: int, trials: int
) -> dict:
    """The texts and scores in order, the verified score of the best observed, and the spend."""
    texts, scores, evaluating = [], [], []

    def evaluate(text: str) -> float:
        started = time.monotonic()
        texts.append(text)
        scores.append(problem.evaluate(text))
        evaluating.append(time.monotonic() - started)
        return scores[-1]

    started = time.monotonic()
    text = replace(problem.text, seeds=first)
    client = new_client(
        problem.task, text, llm, seed, ABLATIONS.get(method, method.replace("gepa", "ape"))
    )
    stopped = None
    try:
        for done in range(0, BATCH if method == "gepa" else trials, BATCH):
            for index, parameters in client.get_next_trials(min(BATCH, trials - done)).items():
                client.complete_trial(index, {"score": evaluate(parameters[text.name])})
    except ax_elicit.NoValidTextError as error:  # the method keeps what it has found
        stopped = str(error)
    if method == "gepa":
        continue_with_gepa(client, dict(zip(texts, scores, strict=True)), evaluate, trials, seed)
    seconds = time.monotonic() - started - sum(evaluating)
    usage, found = ax_elicit.usage(client), {}
    with suppress(ax_elicit.LLMError):  # the run is paid for, and counts without them
        found = diagnostics.of_run(client, texts, scores)
    return {
        "texts": texts,
        "scores": scores,
        "verified": problem.verify(texts[int(np.argmax(scores))]),
        "requests": int(usage["requests"].sum()),
        "tokens": int(usage[["prompt_tokens", "completion_tokens"]].sum(axis=None)),
        "seconds": round(seconds, 1),
        "stopped": stopped,
        "diagnostics": found,
    }
