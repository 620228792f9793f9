"""GEPA, the real package, with the same LLM and the same budget of evaluations."""

from collections.abc import Callable

from ax.api.client import Client
from gepa.optimize_anything import (
    EngineConfig,
    GEPAConfig,
    ReflectionConfig,
    TrackingConfig,
    optimize_anything,
)

from ax_elicit.llm import Reply, Request, template
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.text_adapter import context_of

RELAY = template('{{ prompt }}\n\nReply with JSON only: {"improved_version": "..."}')


class Version(Reply):
    improved_version: str


class Silent:
    def log(self, message: str) -> None:
        pass


def continue_with_gepa(
    client: Client,
    scores: dict[str, float],
    evaluate: Callable[[str], float],
    trials: int,
    seed: int,
) -> None:
    """Start from the best of the first batch, as GEPA takes one seed. Repeats cost it nothing."""
    context = context_of(experiment_of(client))
    run = context.run
    (name,) = run.setup.texts
    limit, asked, failures = context.history.rules[name].max_chars, [], []

    def reflect(prompt: str) -> str:
        asked.append(prompt)
        request = Request(
            "reflect",
            RELAY,
            Version,
            {"prompt": prompt},
            sample=len(asked),
            reply_tokens=limit // 2,
            tries=1,
        )
        try:
            (reply,) = context.caller.ask([request])
        except Exception as error:  # GEPA would swallow it
            failures.append(error)
            raise
        if isinstance(reply, Exception):
            raise reply
        return f"```\n{reply.improved_version}\n```"

    def evaluator(text: str):
        if text not in scores:
            scores[text] = evaluate(text)
        return scores[text], {"scores": {"score": scores[text]}}

    optimize_anything(
        max(scores, key=scores.get),
        evaluator=evaluator,
        objective=f"{run.setup.task} Write {run.setup.texts[name].description or name}.",
        background=f"Stay within {limit} characters.",
        config=GEPAConfig(
            engine=EngineConfig(
                seed=seed, max_candidate_proposals=2 * trials, cache_evaluation=True, parallel=False
            ),
            reflection=ReflectionConfig(reflection_lm=reflect),
            tracking=TrackingConfig(logger=Silent()),
            stop_callbacks=lambda state: len(scores) >= trials or bool(failures),
        ),
    )
    if failures or not asked:
        raise RuntimeError("GEPA did not run.") from next(iter(failures), None)
