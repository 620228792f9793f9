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
        running: dict[Future[Any], tuple[int, str]] = {}
        ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        made: list[Call] = []

        def receive() -> None:
            started, future = time.monotonic(), ended.get()
            self._seconds += time.monotonic() - started
            made.append(self._read(future, *running.pop(future), held_out))
            if self._file:
                self._file.add(made[-1])

        try:
            while jobs and self.spent + reserve < self.most and not is_late():
                if len(self._streak) >= BROKEN:
                    break
                (index, key), started = jobs.popleft(), time.monotonic()
                parameters = self._experiment.trials[index].arms[0].parameters
                self.spent += 1
                try:
                    future = self._workers.submit(parameters, self._examples[key])
                except (KeyboardInterrupt, SystemExit):  # within the call, which has been paid for
                    made.append(_attempt(index, held_out))
                    raise
                self._seconds += time.monotonic() - started
                running[future] = index, key
                future.add_done_callback(ended.put)
                while len(running) >= at_once or not ended.empty():
                    receive()
            while running:
                receive()
        finally:
            while not ended.empty():
                receive()
            made += [_attempt(i, held_out) for f, (i, _) in running.items() if not f.cancel()]
            add_calls(self._client, made)
        self._check()

    def _introduce(self, keys: Sequence[str], held_out: bool) -> None:
        """Store the examples that are new to the run, and with them all that has happened."""
        run = open_run(self._experiment)
        known = run.examples(held_out)
        if views := {key: self._examples.view(key) for key in keys if key not in known}:
            run.journal.append(Examples(held_out=held_out, views=views))
        self.save()

    def save(self, last: bool = False) -> None:
        if self._file:
            self._file.remember(self._client)
            self._file.write({}, last)

    def _read(self, future: Future[Any], index: int, key: str, held_out: bool) -> Call:
        self._timed += 1
        self._bar.update()
        try:
            evaluation = Evaluation.of(future.result(), self._objectives).on(key)
        except Exception as error:
            failure = Evaluation(missing={key: describe(error)}, calls=1)
            call = Call(trial=index, held_out=held_out, evaluation=failure)
            logger.warning("Trial %d failed on an example: %s", index, describe(error))
            self._streak.append((call, error))
            return call
        self._streak.clear()
        return Call(trial=index, held_out=held_out, evaluation=evaluation)

    def _check(self) -> None:
        """Raise if the evaluator is broken. A resumed run then makes those calls again."""
        trials = self._experiment.trials
        if len(self._streak) >= BROKEN or (self._streak and self._experiment.data.empty):
            calls = [call for call, _ in self._streak if not trials[call.trial].status.is_failed]
            forget_calls(self._client, calls)
            error = self._streak[-1][1]
            raise ElicitError(
                f"The last {len(self._streak)} calls of evaluate(arm, example) failed: "
                f"{describe(error)}"
            ) from error


def _attempt(index: int, held_out: bool) -> Call:
    """A call that was cut short. It counts, and may be made again."""
    return Call(trial=index, held_out=held_out, evaluation=Evaluation(calls=1))
