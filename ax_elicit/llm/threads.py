"""Background calls that never hold up Ctrl-C or the interpreter's exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Run `call` on a daemon thread. A `ThreadPoolExecutor` would be joined at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="ax-elicit", daemon=True).start()
    return future
