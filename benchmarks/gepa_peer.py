"""GEPA, the real package, with the same LLM and the same budget of evaluations."""

from collections.abc import Callable
from typing import Any

from gepa.optimize_anything import (
    EngineConfig,
    GEPAConfig,
    ReflectionConfig,
    TrackingConfig,
    optimize_anything,
)


class Silent:
    def log(self, message: str) -> None:
        pass


def run_gepa(
    start: str,
    evaluate: Callable[[str], tuple[float, dict[str, Any]]],
    ask: Callable[[str], str],
    *,
    objective: str,
    background: str,
    is_done: Callable[[], bool],
    proposals: int,
    seed: int,
) -> None:
    """Improve one text until `is_done`, or for that many `proposals`.

    Args:
        evaluate: Gives a text's score, and what else the LLM is to see of the result.
        ask: Gives the LLM's reply to a prompt.
    """
    asked, failures = [], []

    def reflect(prompt: str) -> str:
        asked.append(prompt)
        try:
            return ask(prompt)
        except Exception as error:  # GEPA would swallow it
            failures.append(error)
            raise

    def evaluator(text: str) -> tuple[float, dict[str, Any]]:
        score, notes = evaluate(text)
        return score, {"scores": {"score": score}, **notes}  # its LLM sees no score otherwise

    optimize_anything(
        start,
        evaluator=evaluator,
        objective=objective,
        background=background,
        config=GEPAConfig(
            engine=EngineConfig(
                seed=seed, max_candidate_proposals=proposals, cache_evaluation=True, parallel=False
            ),
            reflection=ReflectionConfig(reflection_lm=reflect),
            tracking=TrackingConfig(logger=Silent()),
            stop_callbacks=lambda state: is_done() or bool(failures),
        ),
    )
    if failures or not (asked or is_done()):
        raise RuntimeError("GEPA did not run.") from next(iter(failures), None)
