"""The yardstick's jobs, and what each does in its process."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ax_elicit
from benchmarks.runner import folder
from benchmarks.yardstick.answer import write
from benchmarks.yardstick.past import KINDS, write_past
from benchmarks.yardstick.problems import BATCH, Problem
from benchmarks.yardstick.runs import Contender, Run, configure, first_batch, new_client
from benchmarks.yardstick.scheduler import Scheduler
from benchmarks.yardstick.with_gepa import continue_with_gepa

#: Stands in for a method in the jobs that write the peers' first batches.
OPENING = Contender("first")


@dataclass(frozen=True)
class Job:
    contender: Contender
    problem: Problem

    @property
    def name(self) -> str:
        return f"{self.contender.name}/{self.problem.instance}.{self.problem.variant}"

    @property
    def method(self) -> str:
        return self.contender.name

    @property
    def instance(self) -> str:
        return self.problem.instance

    @property
    def opening(self) -> "Job | None":
        """The job that writes this one's first batch. All variants of an instance share it."""
        if self.contender == OPENING or not self.contender.is_peer:
            return None
        return Job(OPENING, Problem(self.problem.instance, "plain", self.problem.brief))


class Driver:
    """Carries out the jobs that have no finished file in `results`.

    Args:
        llm: A model's name, or `relay:FOLDER`.
    """

    def __init__(self, llm: str, results: Path, trials: int) -> None:
        self._llm, self._results, self._trials = llm, results, trials
        self._scheduler = Scheduler(llm, folder() / "yardstick" / "replies")

    def run_all(self, jobs: Sequence[Job], workers: int) -> list[str]:
        """Run at most `workers` jobs at once. Return the jobs that failed."""
        self._check(jobs)
        openings = {job.opening.name: job.opening for job in jobs if job.opening}
        self._scheduler.run_all(
            [*openings.values(), *jobs],
            self._work,
            workers=workers,
            is_done=self._is_done,
            is_ready=lambda job: not job.opening or self._is_done(job.opening),
        )
        return [job.name for job in jobs if not self._is_done(job)]

    def _check(self, jobs: Sequence[Job]) -> None:
        """Refuse bad names before any request. This also loads what the forks will share."""
        for job in {job.contender: job for job in jobs}.values():
            if job.contender.base == "gepa" and self._llm.partition(":")[0] == "local":
                raise ValueError("gepa needs a hosted model or a relay, not the embedded one.")
            problem, llm = job.problem, self._scheduler.llm_of(job, "")
            method = job.contender.method
            configure(new_client(problem), problem, [problem.brief.seed], llm=llm, method=method)
        for job in jobs:
            job.problem.brief.measure(job.problem.brief.seed)

    def _path(self, job: Job) -> Path:
        return self._results / f"{job.name}.json"

    def _record(self, job: Job) -> dict:
        path = self._path(job)
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    def _is_done(self, job: Job) -> bool:
        record = self._record(job)
        return record.get("done", False) and record.get("trials", self._trials) >= self._trials

    def _work(self, job: Job, llm: ax_elicit.LLM) -> None:
        problem, is_relay = job.problem, bool(self._scheduler.relay)
        header = {"llm": "relay" if is_relay else self._llm, "instance": problem.instance}
        if job.contender == OPENING:
            record = header | {"done": True, "texts": first_batch(problem, llm)}
            write(self._path(job), json.dumps(record) + "\n")
            return
        header |= {"variant": problem.variant, "method": job.contender.name, "trials": self._trials}
        # Replies from the package's cache are not counted again, while relayed ones are.
        earlier = {} if is_relay else self._record(job)
        spent = {name: earlier.get(name, 0) for name in ("requests", "tokens")}
        run = Run(problem, self._path(job), header, spent)
        seeds = [problem.brief.seed, *(self._record(job.opening)["texts"] if job.opening else ())]
        try:
            if job.contender.base == "gepa":
                run.search(job.contender, llm, seeds, BATCH)
                continue_with_gepa(run, llm, self._trials)
            else:
                export = folder() / "yardstick" / "past" / f"{job.name}.csv"
                sign = KINDS.get(job.contender.base)
                past = [write_past(problem, self._results, sign, export)] if sign else []
                run.search(job.contender, llm, seeds, self._trials, past)
        except ax_elicit.NoValidTextError as error:
            if not run.rows:
                raise
            run.save(done=True, stopped=str(error))  # the method keeps what it has found
        else:
            run.save(done=True)
