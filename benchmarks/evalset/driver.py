"""The benchmark's jobs, and what each does in its process."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ax_elicit
from benchmarks.evalset.problems import Problem, kind_of
from benchmarks.evalset.runs import Run, run_elicit
from benchmarks.evalset.with_gepa import run_gepa
from benchmarks.runner import folder
from benchmarks.yardstick.scheduler import Scheduler

#: GEPA's number is its validation size. It rewrites every text in each iteration, as its FAQ
#: advises for saving calls, or with `-robin` one text in turn, which is its default.
METHOD = re.compile(r"(?:elicit|gepa-(?P<validation>30|60)(?P<robin>-robin)?)(?:\+[\w-]+)?")


@dataclass(frozen=True)
class Job:
    method: str
    problem: Problem

    @property
    def instance(self) -> str:
        return self.problem.instance

    @property
    def name(self) -> str:
        return f"{self.method}/{self.instance}"


class Driver:
    """Carries out the jobs that have no finished file in `results`.

    Args:
        llm: A model's name, or `relay:FOLDER`.
    """

    def __init__(self, llm: str, results: Path, budget: int) -> None:
        self._llm, self._results, self._budget = llm, results, budget
        self._scheduler = Scheduler(llm, folder() / "evalset" / "replies")

    def run_all(self, jobs: Sequence[Job], workers: int, queue_size: int) -> list[str]:
        """Run at most `workers` jobs at once. Return the jobs that failed."""
        self._scheduler.run_all(
            jobs, self._work, workers=workers, is_done=self._is_done, queue_size=queue_size
        )
        return [job.name for job in jobs if not self._is_done(job)]

    def _path(self, job: Job) -> Path:
        return self._results / f"{job.name}.json"

    def _record(self, job: Job) -> dict:
        path = self._path(job)
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    def _is_done(self, job: Job) -> bool:
        record = self._record(job)
        return record.get("done", False) and record["budget"] >= self._budget

    def _work(self, job: Job, llm: ax_elicit.LLM) -> None:
        is_relay, method = bool(self._scheduler.relay), METHOD.fullmatch(job.method)
        header = {
            "llm": "relay" if is_relay else self._llm,
            "method": job.method,
            "instance": job.instance,
            "kind": kind_of(job.instance).__name__,
        }
        # Replies from a named model's cache are not counted again, while relayed ones are.
        earlier = {} if is_relay else self._record(job)
        spent = {name: earlier.get(name, 0) for name in ("requests", "tokens")}
        run = Run(job.problem, self._budget, self._path(job), header, spent)
        try:
            if size := method["validation"]:
                run_gepa(run, llm, int(size), "round_robin" if method["robin"] else "all")
            else:
                run_elicit(run, llm)
        except ax_elicit.NoValidTextError as error:
            if not run.calls:
                raise
            run.finish(stopped=str(error))  # the method keeps what it has found
        else:
            run.finish()
