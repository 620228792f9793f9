"""Calling the evaluator on examples: no pair twice, within `max_calls`, and nothing lost."""

import logging
import math
import queue
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import zip_longest
from typing import Any, Self

from ax.api.client import Client
from tqdm.auto import tqdm

from ax_elicit.api.evalset import EvalSet
from ax_elicit.api.storage import RunFile
from ax_elicit.api.workers import Workers, describe
from ax_elicit.core.evaluation import Call, Evaluation
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import add_calls, experiment_of, forget_calls
from ax_elicit.plugin.reading import read_calls, read_goal
from ax_elicit.state.records import Examples

logger = logging.getLogger("ax_elicit")

#: After this many failed calls in a row, the evaluator is taken to be broken.
BROKEN = 24
#: Calls at once on an executor that does not say how many workers it has.
AT_ONCE = 32


class Calls:
    """The calls of one run.

    Attributes:
        spent: How many there have been, also before a resume.
        most: How many there may be.
    """

    def __init__(
        self,
        client: Client,
        workers: Workers,
        examples: EvalSet,
        file: RunFile | None,
        max_calls: int | None,
    ) -> None:
        self._client, self._workers, self._examples, self._file = client, workers, examples, file
        self._experiment = experiment = experiment_of(client)
        self._objectives = read_goal(experiment).metrics
        trials = experiment.trials.values()
        self.spent = sum(read_calls(t, part).calls for t in trials for part in (False, True))
        self.most = max_calls or math.inf
        self._timed, self._seconds = 0, 0.0
        self._streak: list[tuple[Call, BaseException]] = []
        self._bar = tqdm(desc="calls", total=max_calls, initial=self.spent, disable=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self.save(last=True)

    @property
    def seconds_each(self) -> float:
        """The mean time from one call's end to the next."""
        return self._seconds / max(self._timed, 1)

    def make(
        self,
        wanted: Mapping[int, Sequence[str]],
        held_out: bool = False,
        reserve: int = 0,
        is_late: Callable[[], bool] = lambda: False,
    ) -> None:
        """Call each trial on its examples, and add the results to it.

        The trials take turns, so that they stay paired if this ends early.

        Args:
            reserve: How many of the `most` calls must be left over.
            is_late: Says when to start no more.
        """
        turns = zip_longest(*([(i, key) for key in keys] for i, keys in wanted.items()))
        jobs = deque(job for turn in turns for job in turn if job)
        self._introduce([key for _, key in jobs], held_out)
        at_once = (self._workers.count or AT_ONCE) if self._workers.parallel else 1
        known = [read_calls(trial, held_out) for trial in self._experiment.trials.values()]
        scored = {key for own in known for scores in own.scores.values() for key in scores}
        hopeless = {key for own in known for key in own.missing} - scored
        running: dict[Future[Any], tuple[int, str]] = {}
        ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        made: list[Call] = []

        def store(index: int, evaluation: Evaluation) -> None:
            if self._file:
                self._file.add(Call(trial=index, held_out=held_out, evaluation=evaluation))

        def receive(future: Future[Any]) -> None:
            index, key = running[future]
            evaluation, error = self._read(future, key)
            made.append(Call(trial=index, held_out=held_out, evaluation=evaluation))
            del running[future]
            if error is None:
                self._streak.clear()
            elif key not in hopeless:  # which would say nothing about the evaluator
                self._streak.append((made[-1], error))
            store(index, evaluation.model_copy(update={"calls": 0}))

        started, before = time.monotonic(), (self._seconds, self._timed)
        try:
            while jobs and self.spent + reserve < self.most and not is_late():
                if len(self._streak) >= BROKEN:
                    break
                index, key = jobs.popleft()
                parameters = self._experiment.trials[index].arms[0].parameters
                store(index, Evaluation(calls=1))  # it counts, even if the run is killed during it
                future = self._workers.submit(parameters, self._examples[key])
                self.spent += 1
                running[future] = index, key
                future.add_done_callback(ended.put)
                while len(running) >= at_once or not ended.empty():
                    receive(ended.get())
                self._seconds = before[0] + time.monotonic() - started
                self._timed = before[1] + len(made)
            while running:
                receive(ended.get())
        finally:
            for future, (index, key) in running.items():
                if not future.cancel():  # it counts, and is made again unless it has a result
                    ended_well = future.done() and not future.exception()
                    evaluation = self._read(future, key)[0] if ended_well else Evaluation(calls=1)
                    made.append(Call(trial=index, held_out=held_out, evaluation=evaluation))
            add_calls(self._client, made)
        self._check(fruitless=bool(made) and not scored and all(c.evaluation.missing for c in made))

    def _introduce(self, keys: Sequence[str], held_out: bool) -> None:
        """Store the examples that are new to the run, and with them all that has happened."""
        run = open_run(self._experiment)
        known = run.examples(held_out)
        if views := {key: self._examples.view(key) for key in keys if known.get(key) is None}:
            run.journal.append(Examples(held_out=held_out, views=views))
        self.save()

    def save(self, last: bool = False) -> None:
        if self._file:
            self._file.remember(self._client)
            self._file.write({}, last)

    def _read(self, future: Future[Any], key: str) -> tuple[Evaluation, Exception | None]:
        self._bar.update()
        try:
            return Evaluation.of(future.result(), self._objectives).on(key), None
        except Exception as error:
            logger.warning("A call on an example failed: %s", describe(error))
            return Evaluation(missing={key: describe(error)}, calls=1), error

    def _check(self, fruitless: bool) -> None:
        """Raise if the evaluator is broken. A resumed run then makes those calls again.

        Args:
            fruitless: No call of the search has had a score, or none of the held-out check.
        """
        trials = self._experiment.trials
        if len(self._streak) >= BROKEN or (self._streak and fruitless):
            calls = [call for call, _ in self._streak if not trials[call.trial].status.is_failed]
            forget_calls(self._client, calls)
            error = self._streak[-1][1]
            raise ElicitError(
                f"The last {len(self._streak)} calls of evaluate(arm, example) failed: "
                f"{describe(error)}"
            ) from error
