"""GEPA on a problem. It knows one text and one score, so the variants are put into those."""

import json
import re
from pathlib import Path
from typing import Any

import diskcache
from ax.core.llm_provider import LLMMessage

import ax_elicit
from benchmarks.gepa_peer import run_gepa
from benchmarks.yardstick.problems import GUARDRAIL, SCORE, TEXT, Arm, Problem
from benchmarks.yardstick.runs import Run

#: The standard errors that a broken guardrail or an invalid text costs. It outweighs any gain.
PENALTY = 20
#: Repeats and invalid texts use no evaluation, so GEPA may propose this many times its budget.
PROPOSALS = 3
RETRIES = 5


def continue_with_gepa(run: Run, llm: ax_elicit.LLM, trials: int) -> None:
    """Start from the best of the first batch, as GEPA takes one seed. It is shown the others."""
    problem, brief = run.problem, run.problem.brief
    seen = {candidate_of(row["arm"], problem): feedback(run, row) for row in run.rows}
    lowest = min(score for score, _ in seen.values()) - PENALTY * problem.sem
    asked: list[str] = []

    def evaluate(candidate: str) -> tuple[float, dict[str, Any]]:
        if candidate not in seen:
            try:
                arm = arm_of(candidate, problem)
            except ValueError as error:
                return lowest, {"error": str(error)}
            seen[candidate] = feedback(run, run.evaluate(run.client.attach_trial(arm), arm))
        return seen[candidate]

    def ask(prompt: str) -> str:
        asked.append(prompt)
        if isinstance(llm.model, str):
            return _ask_hosted(llm, prompt, len(asked), run.spent)
        reply = llm.model.generate([LLMMessage("user", prompt)])
        run.spent["requests"] += 1
        run.spent["tokens"] += sum(reply.metadata["usage"].values())
        return reply.content

    facts = [
        f"The text has at most {brief.max_chars} characters.",
        f"Scores are noisy, with a standard error of {problem.sem:g}.",
    ]
    if problem.setting:
        facts.append(f"After it comes a last line that sets {problem.setting}, from 0 to 1.")
    if problem.limit is not None:
        facts.append(f"Keep {GUARDRAIL} at or below {problem.limit}, or the score is penalized.")
    if run.controls:
        facts.append(
            "Results drift by the week, so the score is the gain over that week's control."
        )
    facts.append("The first tests:")
    facts += [json.dumps({TEXT: text, SCORE: y, **notes}) for text, (y, notes) in seen.items()]
    run_gepa(
        max(seen, key=lambda candidate: seen[candidate][0]),
        evaluate,
        ask,
        objective=f"{brief.task} Write {brief.role}.",
        background="\n".join(facts),
        is_done=lambda: len(run.rows) >= trials,
        proposals=PROPOSALS * trials,
        seed=problem.random_seed,
    )


def feedback(run: Run, row: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """The one number that GEPA maximizes, and the rest of the result."""
    score, limit = run.adjusted(row), run.problem.limit
    if limit is not None and row[GUARDRAIL] > limit:
        score -= PENALTY * run.problem.sem
    notes = {name: row[name] for name in (GUARDRAIL, "week") if name in row}
    return round(score, 5), notes | ({"raw_score": row[SCORE]} if notes else {})


def candidate_of(arm: Arm, problem: Problem) -> str:
    setting = problem.setting
    return arm[TEXT] + (f"\n{setting} = {arm[setting]:.2f}" if setting else "")


def arm_of(candidate: str, problem: Problem) -> dict[str, Any]:
    """Read a candidate, or raise a `ValueError` that tells GEPA's LLM what is wrong with it."""
    arm: dict[str, Any] = {TEXT: candidate.strip()}
    if setting := problem.setting:
        found = re.fullmatch(rf"(.*?)\s*{setting}\s*[=:]\s*(\d*\.?\d+)", arm[TEXT], re.S)
        if not found or float(found[2]) > 1:
            raise ValueError(f"The last line must be '{setting} = <a number from 0 to 1>'.")
        arm = {TEXT: found[1], setting: float(found[2])}
    if not 0 < len(arm[TEXT]) <= problem.brief.max_chars:
        raise ValueError(f"{len(arm[TEXT])} characters; the limit is {problem.brief.max_chars}.")
    return arm


def _ask_hosted(llm: ax_elicit.LLM, prompt: str, number: int, spent: dict[str, int]) -> str:
    """Replies are kept, so that a run which starts again does not pay for them twice."""
    import litellm

    with diskcache.Cache(Path(llm.cache, "gepa")) as kept:
        if (key := (llm.model, number, prompt)) not in kept:
            messages = [{"role": "user", "content": prompt}]
            reply = litellm.completion(llm.model, messages, num_retries=RETRIES)
            spent["requests"] += 1
            spent["tokens"] += reply.usage.total_tokens
            kept[key] = reply.choices[0].message.content or ""
        return kept[key]
