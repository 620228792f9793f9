"""Calling the user's evaluator: in turn, on an executor, or as coroutines."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from anyio.from_thread import start_blocking_portal

from ax_elicit.errors import ElicitError

#: How many calls of an `async def` evaluator run at once, unless a thread pool says otherwise.
COROUTINES = 8


def describe(error: BaseException) -> str:
    """An evaluation's error in one line."""
    return f"{error if isinstance(error, ElicitError) else repr(error)!s:.500}"


class Workers:
    """An evaluator, and the executor that runs it if there is one."""

    def __init__(self, evaluate: Callable[..., Any], executor: Executor | None) -> None:
        self.parallel = executor is not None
        self._evaluate, self._executor = evaluate, executor
        dask: Any = getattr(executor, "_client", executor)
        self._dask = dask if hasattr(dask, "nthreads") else None

    @property
    def count(self) -> int:
        """How many the executor has, or 0 if it is neither Python's own nor Dask's."""
        if self._dask is not None:
            return sum(self._dask.nthreads().values())
        return getattr(self._executor, "_max_workers", 0)

    def submit(self, *arguments: object) -> Future[Any]:
        """Start a call. Without an executor, it has ended when this returns."""
        if self._executor is not None:
            # Dask would answer a repeated evaluation with the result of the first.
            options = {} if self._dask is None else {"pure": False}
            submit: Callable[..., Future[Any]] = self._executor.submit
            try:
                return submit(self._evaluate, *arguments, **options)
            except RuntimeError as error:
                raise ElicitError(f"The executor takes no more work: {error}") from error
        future: Future[Any] = Future()
        try:
            future.set_result(self._evaluate(*arguments))
        except BaseException as error:  # as a pool would. `result` raises it
            future.set_exception(error)
        return future


@contextmanager
def workers_for(evaluate: Callable[..., Any], executor: Executor | None) -> Iterator[Workers]:
    """Coroutines share one event loop in a thread of its own, which works inside Jupyter too."""
    with ExitStack() as stack:
        if any(map(inspect.iscoroutinefunction, (evaluate, type(evaluate).__call__))):
            executor = executor or stack.enter_context(ThreadPoolExecutor(COROUTINES))
            if isinstance(executor, ThreadPoolExecutor):
                evaluate = partial(stack.enter_context(start_blocking_portal()).call, evaluate)
            else:
                evaluate = partial(_run_alone, evaluate)
        yield Workers(evaluate, executor)


def _run_alone(evaluate: Callable[..., Any], *arguments: object) -> Any:
    return asyncio.run(evaluate(*arguments))
