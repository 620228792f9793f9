"""One run of one method on one problem, saved after every evaluation."""

import json
import re
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import ax_elicit
from ax_elicit.methods import Elicit
from benchmarks.yardstick.answer import write
from benchmarks.yardstick.past import KINDS
from benchmarks.yardstick.problems import BATCH, GUARDRAIL, SCORE, TEXT, Arm, Problem

#: Further methods: a name, and the settings to pass as `method=`.
ABLATIONS: dict[str, ax_elicit.methods.Method] = {
    "elicit-no-gp": Elicit(bo=False),
    "elicit-no-space": Elicit(features=0),
    **dict.fromkeys(KINDS, Elicit()),
}


@dataclass(frozen=True)
class Contender:
    """A method's name, then `@1` if it learns after each evaluation, then any `+label`."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+(@1)?(\+[\w-]+)?", self.name):
            raise ValueError(f"{self.name!r} is not of the form opro, opro@1 or opro@1+label.")

    @property
    def base(self) -> str:
        return re.split("[@+]", self.name)[0]

    @property
    def step(self) -> int:
        return 1 if "@" in self.name else BATCH

    @property
    def is_peer(self) -> bool:
        """Peers share a first batch. A method whose name starts with `elicit` writes its own."""
        return not self.base.startswith("elicit")

    @property
    def method(self) -> str | ax_elicit.methods.Method:
        """GEPA's client only serves the first batch and chooses what to ship."""
        return "opro" if self.base == "gepa" else ABLATIONS.get(self.base, self.base)


def new_client(problem: Problem) -> Client:
    client = Client()
    setting = [RangeParameterConfig(problem.setting, (0, 1), "float")] if problem.setting else []
    client.configure_experiment(parameters=setting)
    constraints = [] if problem.limit is None else [f"{GUARDRAIL} <= {problem.limit}"]
    client.configure_optimization(objective=SCORE, outcome_constraints=constraints)
    return client


def configure(client: Client, problem: Problem, seeds: Sequence[str], **settings: Any) -> None:
    brief = problem.brief
    text = ax_elicit.Text(
        TEXT, description=brief.role, seeds=seeds, max_chars=brief.max_chars, template="none"
    )
    ax_elicit.configure(
        client, task=brief.task, texts=[text], random_seed=problem.random_seed, **settings
    )


def first_batch(problem: Problem, llm: ax_elicit.LLM) -> list[str]:
    """Four texts to go with the seed, from the opening that the package gives its baselines."""
    client = new_client(problem)
    configure(client, problem, [problem.brief.seed], llm=llm, method="opro")
    return [str(arm[TEXT]) for arm in client.get_next_trials(BATCH).values()][1:]


class Run:
    """Evaluates arms, tells the client, and records what each way of choosing would ship.

    Args:
        path: The run's file.
        header: What the file says beside the results.
        spent: Requests and tokens that the client does not count.
    """

    def __init__(
        self, problem: Problem, path: Path, header: dict[str, Any], spent: dict[str, int]
    ) -> None:
        self.problem, self.client, self.spent = problem, new_client(problem), spent
        self.rows: list[dict[str, Any]] = []
        self.controls: dict[int, float] = {}
        self._path, self._header = path, header
        self._started = time.process_time()

    def search(
        self,
        contender: Contender,
        llm: ax_elicit.LLM,
        seeds: Sequence[str],
        trials: int,
        past: Sequence[Path] = (),
    ) -> None:
        """Evaluate a first batch, then batches of the contender's size, up to `trials` in all."""
        first = BATCH if contender.is_peer or contender.step == BATCH else Elicit.openers
        controls = (self.problem.week(trials - 1) or 1) - 1
        settings = {"llm": llm, "method": contender.method, "max_trials": trials + controls}
        configure(self.client, self.problem, seeds, batch_size=first, past=past, **settings)
        self._evaluate_next(first)
        if contender.step != BATCH:
            configure(self.client, self.problem, seeds, batch_size=contender.step, **settings)
        while len(self.rows) < trials:
            self._evaluate_next(min(contender.step, trials - len(self.rows)))

    def _evaluate_next(self, count: int) -> None:
        arms = self.client.get_next_trials(count)
        if not arms:
            raise RuntimeError("Ax generated no trial.")
        for index, arm in arms.items():
            self.evaluate(index, arm)

    def evaluate(self, index: int, arm: Arm) -> dict[str, Any]:
        """Complete a trial, and return its row. Each week's first one brings a free control."""
        problem, number = self.problem, len(self.rows)
        metrics, week = problem.observe(arm, number), problem.week(number)
        if week == 1 and arm[TEXT] == problem.brief.seed:
            self.controls[week] = metrics[SCORE][0]
        elif week and week > 1 and week not in self.controls:
            seed = {TEXT: problem.brief.seed}
            control = problem.observe(seed, number, control=True)
            self._tell(self.client.attach_trial(seed), control, week)
            self.controls[week] = control[SCORE][0]
        self._tell(index, metrics, week)
        row = {"arm": dict(arm), **{name: value for name, (value, _) in metrics.items()}}
        self.rows.append(row)
        row |= {"week": week} if week else {}
        row["true"] = round(problem.worth(arm), 5)
        with warnings.catch_warnings(action="ignore", category=ax_elicit.ElicitWarning):
            row["by_model"] = round(problem.worth(ax_elicit.best(self.client).parameters), 5)
        row["by_mean"] = self._worth_of_highest_mean()
        self.save(done=False)
        return row

    def _tell(self, index: int, metrics: dict[str, tuple[float, float]], week: int | None) -> None:
        if week is None:
            self.client.complete_trial(index, metrics)
        else:
            ax_elicit.tell(self.client, index, ax_elicit.Result(metrics, period=f"week {week}"))

    def adjusted(self, row: dict[str, Any]) -> float:
        """A row's score, less that of its week's control."""
        return row[SCORE] - self.controls.get(row.get("week", 0), 0)

    def _worth_of_highest_mean(self) -> float:
        """Arms that were seen to keep the guardrail come first."""
        rows = pd.DataFrame(self.rows).assign(lift=list(map(self.adjusted, self.rows)))
        arms = rows.groupby(rows["arm"].map(json.dumps)).mean(numeric_only=True)
        arms["safe"] = self.problem.limit is None or arms[GUARDRAIL] <= self.problem.limit
        return round(float(arms.sort_values(["safe", "lift"])["true"].iloc[-1]), 5)

    def _without_seed(self, row: dict[str, Any]) -> dict[str, Any]:
        """A seed may come from the data, which stored runs do not redistribute."""
        is_seed = row["arm"][TEXT] == self.problem.brief.seed
        return row | {"arm": row["arm"] | {TEXT: None}} if is_seed else row

    def save(self, done: bool, stopped: str | None = None) -> None:
        usage = ax_elicit.usage(self.client)
        tokens = usage["prompt_tokens"].sum() + usage["completion_tokens"].sum()
        record = self._header | {
            "done": done,
            "stopped": stopped,
            "sem": self.problem.sem,
            "limit": self.problem.limit,
            "requests": self.spent["requests"] + int(usage["requests"].sum()),
            "tokens": self.spent["tokens"] + int(tokens),
            "cpu_seconds": round(time.process_time() - self._started, 1),
            "controls": self.controls,
            "evaluations": [self._without_seed(row) for row in self.rows],
        }
        write(self._path, json.dumps(record, ensure_ascii=False) + "\n")
