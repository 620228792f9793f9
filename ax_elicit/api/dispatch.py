"""Running evaluations, and keeping each result the moment that it exists."""

import logging
import queue
import threading
from concurrent.futures import Future
from functools import partial
from types import TracebackType
from typing import Any, Self

from ax.api.client import Client

from ax_elicit.api.storage import RunFile
from ax_elicit.api.workers import Workers, describe
from ax_elicit.core.evaluation import Evaluation
from ax_elicit.plugin.clients import complete, experiment_of
from ax_elicit.plugin.reading import read_goal

logger = logging.getLogger("ax_elicit")


class Dispatcher:
    """Evaluates a client's running trials.

    A result reaches the file from the thread that receives it, even while the main thread waits
    for the LLM, and reaches the client when the main thread collects it.

    Attributes:
        error: What the latest failed evaluation raised.
        failed_since_success: The trials that have failed since one last succeeded.
    """

    def __init__(self, client: Client, workers: Workers, file: RunFile | None) -> None:
        self.workers = workers
        self.error: BaseException | None = None
        self.failed_since_success: set[int] = set()
        self._client = client
        self._experiment = experiment_of(client)
        self._objectives = read_goal(self._experiment).metrics
        self._file = file
        self._futures: dict[int, Future[Any]] = {}
        self._unsaved: dict[int, Evaluation] = {}  # not in the file's snapshot
        self._finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._saved: int | None = None  # how many trials the snapshot has

    @property
    def running(self) -> int:
        return len(self._futures)

    @property
    def waiting(self) -> list[int]:
        """The running trials that have not been started."""
        return sorted(self._experiment.running_trial_indices - self._futures.keys())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.cancel()
            # What is under way has been paid for. Only Ctrl-C does not wait for it.
            while isinstance(error, Exception) and self.running:
                self.collect()
        finally:
            self._tell_finished()
            self._save(last=True)

    def start(self) -> None:
        """Save any new trials, and start those waiting: all, or without an executor the first."""
        if self._saved != len(self._experiment.trials):
            self._save()
        for index in self.waiting[: None if self.workers.parallel else 1]:
            parameters = self._experiment.trials[index].arms[0].parameters
            self._futures[index] = future = self.workers.submit(parameters)
            if not self.workers.parallel and not isinstance(future.exception(), Exception | None):
                del self._futures[index]
                future.result()  # Ctrl-C, or an exit
            future.add_done_callback(partial(self._receive, index))

    def cancel(self) -> None:
        """Withdraw what the executor has not begun. Those trials stay running, for a resume."""
        for future in self._futures.values():
            future.cancel()

    def collect(self) -> None:
        """Wait for an evaluation to end, and tell the client of all that have."""
        self._tell(self._finished.get())
        self._tell_finished()

    def _receive(self, index: int, future: Future[Any]) -> None:
        try:
            if future.cancelled() or isinstance(future.exception(), KeyboardInterrupt):
                return  # it stays running, and is evaluated again
            try:
                evaluation = Evaluation.of(future.result(), self._objectives)
            except BaseException as error:
                self.error = error
                evaluation = Evaluation(error=describe(error))
                logger.warning("Trial %d failed: %s", index, evaluation.error)
            with self._lock:
                self._unsaved[index] = evaluation
                if self._file:
                    self._file.write(self._unsaved)
        finally:
            self._finished.put(index)

    def _tell(self, index: int) -> None:
        del self._futures[index]
        if evaluation := self._unsaved.get(index):
            complete(self._client, index, evaluation)
            if evaluation.error is None:
                self.failed_since_success.clear()
            else:
                self.failed_since_success.add(index)

    def _tell_finished(self) -> None:
        while not self._finished.empty():
            self._tell(self._finished.get())

    def _save(self, last: bool = False) -> None:
        with self._lock:
            file, running = self._file, self._experiment.running_trial_indices
            self._saved = len(self._experiment.trials)
            if last:
                self._file = None
            if file:
                file.remember(self._client)
            self._unsaved = {i: e for i, e in self._unsaved.items() if i in running}
            if file:
                file.write(self._unsaved, last)
