"""Runs many jobs at once, each in a fork of one process that has loaded Ax and the models.

A fork has its own random state, so a run that was killed repeats itself from the stored replies.
"""

import gc
import multiprocessing
import os
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Protocol, TypeVar

import torch

import ax_elicit
from benchmarks.yardstick import relay

#: The most runs that one answering model serves. They are all on different instances.
QUEUE_SIZE = 12
#: Seconds that a relayed request may wait. It is never worth sending twice.
RELAY_TIMEOUT = 7 * 24 * 3600


class Queued(Protocol):
    """One method's run on one instance. Its name is unique, and may hold a slash."""

    name: str
    method: str
    instance: str


J = TypeVar("J", bound=Queued)


def queues_of(jobs: Sequence[J], size: int) -> dict[str, list[J]]:
    """Jobs by queue. A queue has one method and no instance twice, so that little can leak."""
    queues: list[list[J]] = []
    for job in jobs:
        for queue in queues:
            has_room = len(queue) < size and all(job.instance != j.instance for j in queue)
            if has_room and queue[0].method == job.method:
                queue.append(job)
                break
        else:
            queues.append([job])
    return {queue[0].name.replace("/", "."): queue for queue in queues}


class Scheduler:
    """Sorts jobs into queues, and gives each job its process and its LLM.

    Args:
        llm: A model's name, or `relay:FOLDER`.
        cache: The folder for a named model's replies.
    """

    def __init__(self, llm: str, cache: Path) -> None:
        self._llm, self._cache = llm, cache
        is_relay = llm.startswith("relay:")
        self.relay = Path(llm.removeprefix("relay:")).resolve() if is_relay else None

    def llm_of(self, job: Queued, queue: str) -> ax_elicit.LLM:
        if self.relay:
            return ax_elicit.LLM(relay.Relay(self.relay / queue, job.name), timeout=RELAY_TIMEOUT)
        return ax_elicit.LLM(self._llm, cache=self._cache / job.name)

    def run_all(
        self,
        jobs: Sequence[J],
        work: Callable[[J, ax_elicit.LLM], None],
        *,
        workers: int,
        is_done: Callable[[J], bool],
        is_ready: Callable[[J], bool] = lambda job: True,
        queue_size: int = QUEUE_SIZE,
    ) -> None:
        """Start whole queues while they fit within `workers`, each once its jobs are ready."""
        queues = queues_of(jobs, min(queue_size, workers))
        left = {name: [job for job in own if not is_done(job)] for name, own in queues.items()}
        for name, own in left.items():
            if self.relay:
                relay.open_queue(self.relay / name, [job.name for job in own])
            if own:
                print(f"queue {(self.relay or Path()) / name}: {len(own)} runs", flush=True)

        def in_fork(job: J, queue: str) -> None:
            threading.Thread(target=_end_with_parent, daemon=True).start()
            work(job, self.llm_of(job, queue))

        waiting = [name for name in left if left[name]]
        running: dict[int, tuple[BaseProcess, str, J]] = {}
        torch.set_num_threads(1)
        gc.freeze()  # a collection in a fork would copy the memory that the forks share
        while True:
            for name in list(waiting):
                if all(map(is_ready, left[name])) and len(running) + len(left[name]) <= workers:
                    waiting.remove(name)
                    print(f"started {name}", flush=True)
                    for job in left[name]:
                        process = multiprocessing.get_context("fork").Process(
                            target=in_fork, args=(job, name), name=job.name, daemon=True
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
                if self.relay:
                    relay.announce(self.relay / name, [job.name for job in left[name]])
        gc.unfreeze()


def _end_with_parent() -> None:
    """A killed driver must leave no run behind, or the next driver would run it a second time."""
    multiprocessing.parent_process().join()
    os._exit(1)
