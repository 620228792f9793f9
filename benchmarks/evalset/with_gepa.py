"""`gepa.optimize` on a problem, charged only for pairs of candidate and example that are new."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gepa
from ax.core.llm_provider import LLMMessage
from gepa.core.adapter import EvaluationBatch
from gepa.optimize_anything import _build_reflection_prompt_template
from gepa.strategies.instruction_proposal import InstructionProposalSignature

import ax_elicit
from benchmarks.evalset.problems import Arm, Example, Problem
from benchmarks.evalset.runs import Run
from benchmarks.gepa_peer import Silent
from benchmarks.yardstick.with_gepa import _ask_hosted

MINIBATCH = 5


class OutOfCallsError(Exception):
    """Ends a run at its budget. GEPA itself stops only between iterations."""


class Examples:
    """A GEPA `DataLoader` whose ids are the requests.

    GEPA numbers two lists from 0 and caches by id, so with lists a candidate's scores on training
    examples would stand in for those on validation examples.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = {example["request"]: example for example in examples}

    def all_ids(self) -> list[str]:
        return list(self._examples)

    def fetch(self, ids: Sequence[str]) -> list[Example]:
        return [self._examples[request] for request in ids]

    def __len__(self) -> int:
        return len(self._examples)


class Adapter:
    """GEPA's adapter for a run, and the callback that notes its best candidate."""

    propose_new_texts = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen: dict[tuple, tuple[str, float, str]] = {}

    def evaluate(
        self, batch: list[Example], candidate: Arm, capture_traces: bool = False
    ) -> EvaluationBatch:
        outputs, scores, notes = zip(*(self._call(candidate, e) for e in batch), strict=True)
        traces = [
            {"Inputs": example["request"], "Generated Outputs": output, "Feedback": note}
            | {"Score": score}
            for example, output, note, score in zip(batch, outputs, notes, scores, strict=True)
        ]
        return EvaluationBatch(list(outputs), list(scores), traces if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: Arm, eval_batch: EvaluationBatch, components_to_update: list[str]
    ) -> dict[str, list[Mapping[str, Any]]]:
        """GEPA shows its LLM one text, so the first record also holds the candidate's others."""
        first, *rest = eval_batch.trajectories
        dataset = {}
        for name in components_to_update:
            others = {other: text for other, text in candidate.items() if other != name}
            context = {"The other texts, in all examples": others} if others else {}
            dataset[name] = [context | first, *rest]
        return dataset

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        if event["is_best_program"]:
            self._run.choose(event["candidate"])

    def _call(self, candidate: Arm, example: Example) -> tuple[str, float, str]:
        if (key := (*sorted(candidate.items()), example["request"])) not in self._seen:
            if self._run.calls >= self._run.budget:
                raise OutOfCallsError
            self._seen[key] = self._run.problem.evaluate(candidate, example)
            self._run.calls += 1
        return self._seen[key]


def templates(problem: Problem) -> dict[str, str]:
    """Each text's reflection prompt: the one that GEPA builds from a goal and its background."""
    limit = f"It has at most {problem.max_chars} characters. Anything beyond that is cut off."
    return {
        name: _build_reflection_prompt_template(problem.task, f"The component is {role}. {limit}")
        for name, role in problem.roles.items()
    }


def run_gepa(run: Run, llm: ax_elicit.LLM, validation: int, module_selector: str) -> None:
    """Validate on the first `validation` search examples, and train on the rest."""
    problem, adapter = run.problem, Adapter(run)
    asked: list[str] = []
    failures: list[Exception] = []

    def reflect(prompt: str) -> str:
        asked.append(prompt)
        try:
            reply = _ask(llm, prompt, len(asked), run.spent)
        except Exception as error:  # GEPA would swallow it
            failures.append(error)
            raise
        run.save()
        text = InstructionProposalSignature.output_extractor(reply)["new_instruction"]
        return f"```\n{text[: problem.max_chars]}\n```"

    with suppress(OutOfCallsError):
        gepa.optimize(
            dict(problem.seed),
            trainset=Examples(problem.search[validation:]),
            valset=Examples(problem.search[:validation]),
            adapter=adapter,
            reflection_lm=reflect,
            reflection_minibatch_size=MINIBATCH,
            reflection_prompt_template=templates(problem),
            module_selector=module_selector,
            cache_evaluation=True,
            # An iteration may cost no call, so their number has a limit too.
            stop_callbacks=lambda state: bool(failures) or max(run.calls, state.i) >= run.budget,
            callbacks=[adapter],
            logger=Silent(),
            seed=problem.random_seed,
        )
    if failures:
        raise RuntimeError("GEPA's LLM failed.") from failures[0]


def _ask(llm: ax_elicit.LLM, prompt: str, number: int, spent: dict[str, int]) -> str:
    if isinstance(llm.model, str):
        return _ask_hosted(llm, prompt, number, spent)
    reply = llm.model.generate([LLMMessage("user", prompt)])
    spent["requests"] += 1
    spent["tokens"] += sum(reply.metadata["usage"].values())
    return reply.content
