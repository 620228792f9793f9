"""Calling the user's evaluator: in turn, on an executor, or as coroutines."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any

from ax_elicit.errors import ElicitError

#: How many calls of an `async def` evaluator run at once, unless a thread pool says otherwise.
COROUTINES = 8
_STARTING = threading.Lock()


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
    """Workers that await whatever the evaluator returns, if it needs that."""
    is_async = any(map(inspect.iscoroutinefunction, (evaluate, type(evaluate).__call__)))
    with ExitStack() as stack:
        if is_async and executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(COROUTINES))
        if isinstance(executor, ThreadPoolExecutor | None):
            evaluate = stack.enter_context(closing(_Awaiting(evaluate)))
        elif is_async:
            evaluate = partial(_in_worker, evaluate)
        yield Workers(evaluate, executor)


class _Awaiting:
    """An evaluator whose coroutines run on `_loop`, with the context variables of its making."""

    def __init__(self, evaluate: Callable[..., Any]) -> None:
        self._evaluate, self._context = evaluate, copy_context()
        self._closed: Future[None] = Future()

    def __call__(self, *arguments: object) -> Any:
        if not inspect.isawaitable(result := self._evaluate(*arguments)):
            return result
        outcome: Future[Any] = Future()
        with _STARTING:
            loop, waiting = _loop(os.getpid()), _settle(outcome, result)
        task = self._context.copy().run(asyncio.run_coroutine_threadsafe, waiting, loop)
        try:
            wait([outcome, self._closed], return_when=FIRST_COMPLETED)
            if not outcome.done():
                raise KeyboardInterrupt  # which leaves its trial open
            return outcome.result()
        finally:
            task.cancel()

    def close(self) -> None:
        """Cancel the coroutines under way."""
        self._closed.set_result(None)


async def _settle(outcome: Future[Any], awaitable: Awaitable[Any]) -> None:
    try:
        outcome.set_result(await awaitable)
    except BaseException as error:  # an exit would end the loop
        outcome.set_exception(error)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """It has its own thread, for Jupyter's sake, and lasts, as users' clients are bound to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _in_worker(evaluate: Callable[..., Any], *arguments: object) -> Any:
    return _Awaiting(evaluate)(*arguments)
