"""One run's record: what its method would ship after how many calls, and how that scores."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import ax_elicit
from benchmarks.evalset.problems import Arm, Example, Problem
from benchmarks.yardstick.answer import write

CHECKPOINTS = (100, 200, 300, 400, 600)
#: High enough that the calls run out first.
MAX_TRIALS = 200


def checkpoints(budget: int) -> list[int]:
    """The calls after which a run's choice is tested. At 0 it is the seed."""
    return sorted({0, budget // 3, budget, *(n for n in CHECKPOINTS if n < budget)})


class Run:
    """Keeps a run's file up to date.

    Args:
        header: The first fields of the file.
        spent: The requests and tokens so far. The method keeps them current.
    """

    def __init__(
        self, problem: Problem, budget: int, path: Path, header: dict[str, Any], spent: dict
    ) -> None:
        self.problem, self.budget, self.spent, self.calls = problem, budget, spent, 0
        self.choices: list[dict[str, Any]] = [{"calls": 0, "arm": problem.seed}]
        self._path, self._header = path, header

    def choose(self, arm: Arm) -> None:
        """Note what the method would ship now."""
        if arm != self.choices[-1]["arm"]:
            self.choices.append({"calls": self.calls, "arm": dict(arm)})
        self.save()

    def finish(self, **notes: str) -> None:
        """Test the latest choice within each checkpoint, and mark the run as done."""
        score = cache(lambda index: self.problem.test_score(self.choices[index]["arm"]))
        test = {}
        for calls in checkpoints(self.budget):
            latest = max(i for i, choice in enumerate(self.choices) if choice["calls"] <= calls)
            test[calls] = round(score(latest), 4)
        self.save(done=True, test=test, **notes)

    def save(self, done: bool = False, **more: Any) -> None:
        state = {"budget": self.budget, "done": done, "calls": self.calls, **self.spent, **more}
        write(self._path, json.dumps(self._header | state | {"choices": self.choices}) + "\n")


def run_elicit(run: Run, llm: ax_elicit.LLM) -> None:
    problem, earlier = run.problem, dict(run.spent)

    def evaluate(arm: Arm, example: Example) -> tuple[float, str]:
        _, score, feedback = problem.evaluate(arm, example)
        return score, feedback

    def record(event: "ax_elicit.Event") -> None:
        run.calls = event.calls
        if event.kind in ("round", "end"):
            usage = ax_elicit.usage(event.client)
            tokens = usage["prompt_tokens"].sum() + usage["completion_tokens"].sum()
            run.spent["requests"] = earlier["requests"] + int(usage["requests"].sum())
            run.spent["tokens"] = earlier["tokens"] + int(tokens)
            run.choose(ax_elicit.best(event.client).parameters)

    texts = [
        ax_elicit.Text(
            name,
            description=role,
            seeds=[problem.seed[name]],
            max_chars=problem.max_chars,
            template="none",
        )
        for name, role in problem.roles.items()
    ]
    ax_elicit.optimize(
        evaluate,
        task=problem.task,
        llm=llm,
        texts=texts,
        examples=problem.search,
        holdout=0,
        max_calls=run.budget,
        max_trials=MAX_TRIALS,
        random_seed=problem.random_seed,
        callbacks=[record],
    )
