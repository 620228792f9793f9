"""Runs many runs at once, each in a fork of one process that has loaded Ax and the models.

A fork has its own random state, so a run that was killed repeats itself from the stored replies.
"""

import gc
import json
import multiprocessing
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

import ax_elicit
from benchmarks.runner import folder
from benchmarks.yardstick import relay
from benchmarks.yardstick.answer import write
from benchmarks.yardstick.past import KINDS, write_past
from benchmarks.yardstick.problems import BATCH, Problem
from benchmarks.yardstick.runs import Contender, Run, configure, first_batch, new_client
from benchmarks.yardstick.with_gepa import continue_with_gepa

#: The most runs that one answering model serves. They are all on different instances.
QUEUE_SIZE = 12
#: Stands in for a method in the jobs that write the peers' first batches.
OPENING = Contender("first")
#: Seconds that a relayed request may wait. It is never worth sending twice.
RELAY_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True)
class Job:
    contender: Contender
    problem: Problem

    @property
    def name(self) -> str:
        return f"{self.contender.name}/{self.problem.instance}.{self.problem.variant}"

    @property
    def opening(self) -> "Job | None":
        """The job that writes this one's first batch. All variants of an instance share it."""
        if self.contender == OPENING or not self.contender.is_peer:
            return None
        return Job(OPENING, Problem(self.problem.instance, "plain", self.problem.brief))


def queues_of(jobs: Sequence[Job], size: int) -> dict[str, list[Job]]:
    """Jobs by queue. A queue has one method and no instance twice, so that little can leak."""
    queues: list[list[Job]] = []
    for job in jobs:
        for queue in queues:
            instances = {other.problem.instance for other in queue}
            has_room = len(queue) < size and job.problem.instance not in instances
            if has_room and queue[0].contender == job.contender:
                queue.append(job)
                break
        else:
            queues.append([job])
    return {queue[0].name.replace("/", "."): queue for queue in queues}


class Driver:
    """Carries out the jobs that have no finished file in `results`.

    Args:
        llm: A model's name, or `relay:FOLDER`.
    """

    def __init__(self, llm: str, results: Path, trials: int) -> None:
        self._llm, self._results, self._trials = llm, results, trials
        is_relay = llm.startswith("relay:")
        self._relay = Path(llm.removeprefix("relay:")).resolve() if is_relay else None

    def run_all(self, jobs: Sequence[Job], workers: int) -> list[str]:
        """Start whole queues while they fit within `workers`. Return the jobs that failed."""
        self._check(jobs)
        openings = {job.opening.name: job.opening for job in jobs if job.opening}
        queues = queues_of([*openings.values(), *jobs], min(QUEUE_SIZE, workers))
        left = {name: [j for j in own if not self._is_done(j)] for name, own in queues.items()}
        for name, own in left.items():
            if self._relay:
                relay.open_queue(self._relay / name, [job.name for job in own])
            if own:
                print(f"queue {(self._relay or Path()) / name}: {len(own)} runs", flush=True)
        waiting = [name for name in left if left[name]]
        running: dict[int, tuple[BaseProcess, str, Job]] = {}
        torch.set_num_threads(1)
        gc.freeze()  # a collection in a fork would copy the memory that the forks share
        while True:
            for name in list(waiting):
                is_ready = all(self._is_done(job.opening) for job in left[name] if job.opening)
                if is_ready and len(running) + len(left[name]) <= workers:
                    waiting.remove(name)
                    print(f"started {name}", flush=True)
                    for job in left[name]:
                        process = multiprocessing.get_context("fork").Process(
                            target=self._work, args=(job, name), name=job.name, daemon=True
                        )
                        process.start()
                        running[process.sentinel] = process, name, job
            if not running:
                break
            for sentinel in wait(list(running)):
                process, name, job = running.pop(sentinel)
                process.join()
                print("FAILED" if process.exitcode else "finished", job.name, flush=True)
                left[name].remove(job)
                if self._relay:
                    relay.announce(self._relay / name, [job.name for job in left[name]])
        gc.unfreeze()
        return [job.name for job in jobs if not self._is_done(job)]

    def _check(self, jobs: Sequence[Job]) -> None:
        """Refuse bad names before any request. This also loads what the forks will share."""
        for job in {job.contender: job for job in jobs}.values():
            if job.contender.base == "gepa" and self._llm.partition(":")[0] == "local":
                raise ValueError("gepa needs a hosted model or a relay, not the embedded one.")
            problem, llm = job.problem, self._llm_of(job, "")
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

    def _llm_of(self, job: Job, queue: str) -> ax_elicit.LLM:
        if self._relay:
            return ax_elicit.LLM(relay.Relay(self._relay / queue, job.name), timeout=RELAY_TIMEOUT)
        return ax_elicit.LLM(self._llm, cache=folder() / "yardstick" / "replies" / job.name)

    def _work(self, job: Job, queue: str) -> None:
        threading.Thread(target=_end_with_parent, daemon=True).start()
        problem, llm = job.problem, self._llm_of(job, queue)
        header = {"llm": "relay" if self._relay else self._llm, "instance": problem.instance}
        if job.contender == OPENING:
            record = header | {"done": True, "texts": first_batch(problem, llm)}
            write(self._path(job), json.dumps(record) + "\n")
            return
        header |= {"variant": problem.variant, "method": job.contender.name, "trials": self._trials}
        # Replies from the package's cache are not counted again, while relayed ones are.
        earlier = {} if self._relay else self._record(job)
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


def _end_with_parent() -> None:
    """A killed driver must leave no run behind, or the next driver would run it a second time."""
    multiprocessing.parent_process().join()
    os._exit(1)
