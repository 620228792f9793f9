"""Running evaluations, and keeping each result the moment that it exists."""

import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from types import TracebackType
from typing import Any, Self

from ax.api.client import Client
from ax.core.types import TParameterization

from ax_elicit.api.storage import RunFile
from ax_elicit.core.evaluation import Evaluation
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.clients import complete, experiment_of
from ax_elicit.plugin.reading import read_goal

logger = logging.getLogger("ax_elicit")


def _describe(error: BaseException) -> str:
    """An evaluation's error in one line."""
    return f"{error if isinstance(error, ElicitError) else repr(error)!s:.500}"


class Dispatcher:
    """Evaluates a client's running trials.

    A result reaches the file from the thread that receives it, even while the main thread waits
    for the LLM, and reaches the client when the main thread collects it.

    Attributes:
        error: What the latest failed evaluation raised.
        failed_since_success: The trials that have failed since one last succeeded.
    """

    def __init__(
        self,
        client: Client,
        evaluate: Callable[[TParameterization], Any],
        executor: Executor | None,
        file: RunFile | None,
    ) -> None:
        self.parallel = executor is not None
        self.error: BaseException | None = None
        self.failed_since_success: set[int] = set()
        self._client = client
        self._experiment = experiment_of(client)
        self._objectives = read_goal(self._experiment).metrics
        self._evaluate = evaluate
        self._executor = executor
        dask: Any = getattr(executor, "_client", executor)
        self._dask = dask if hasattr(dask, "nthreads") else None
        self._file = file
        self._futures: dict[int, Future[Any]] = {}
        self._unsaved: dict[int, Evaluation] = {}  # not in the file's snapshot
        self._finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._lock = threading.Lock()

    @property
    def running(self) -> int:
        return len(self._futures)

    @property
    def workers(self) -> int:
        """How many the executor has, or 0 if it is neither Python's own nor Dask's."""
        if self._dask is not None:
            return sum(self._dask.nthreads().values())
        return getattr(self._executor, "_max_workers", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            for future in self._futures.values():
                future.cancel()
            # What is under way has been paid for. Only Ctrl-C does not wait for it.
            while isinstance(error, Exception) and self.running:
                self.collect()
        finally:
            self._tell_finished()
            self._save(last=True)

    def start(self) -> None:
        """Save, then start every running trial that has not been started."""
        self._save()
        for index in sorted(self._experiment.running_trial_indices - self._futures.keys()):
            parameters = self._experiment.trials[index].arms[0].parameters
            self._futures[index] = future = self._submit(parameters)
            future.add_done_callback(partial(self._receive, index))

    def collect(self) -> None:
        """Wait for an evaluation to end, and tell the client of all that have."""
        self._tell(self._finished.get())
        self._tell_finished()

    def _submit(self, parameters: TParameterization) -> Future[Any]:
        if self._executor is not None:
            # Dask would answer a repeated evaluation with the result of the first.
            options = {} if self._dask is None else {"pure": False}
            submit: Callable[..., Future[Any]] = self._executor.submit
            try:
                return submit(self._evaluate, parameters, **options)
            except RuntimeError as error:
                raise ElicitError(f"The executor takes no more work: {error}") from error
        future: Future[Any] = Future()
        try:
            future.set_result(self._evaluate(parameters))
        except Exception as error:
            future.set_exception(error)
        return future

    def _receive(self, index: int, future: Future[Any]) -> None:
        try:
            if future.cancelled() or isinstance(future.exception(), KeyboardInterrupt):
                return  # it stays running, and is evaluated again
            try:
                evaluation = Evaluation.of(future.result(), self._objectives)
            except BaseException as error:
                self.error = error
                evaluation = Evaluation(error=_describe(error))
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
            if last:
                self._file = None
            if file:
                file.remember(self._client)
            self._unsaved = {i: e for i, e in self._unsaved.items() if i in running}
            if file:
                file.write(self._unsaved, last)
