"""Waits out failures that pass."""

import threading
from collections.abc import Callable
from typing import TypeVar

import tenacity

from ax_elicit.errors import LLMError
from ax_elicit.llm.backend import Throttled, Transient
from ax_elicit.llm.settings import LLM

T = TypeVar("T")

#: Attempts at one request, not counting those that met a rate limit.
SEND_ATTEMPTS = 6
#: Seconds of pauses while no request gets through. It outlasts a per-minute limit twice over.
PATIENCE = 180.0
_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=30) + tenacity.wait_random(0, 0.25)
#: For a rate limit that names no pause. Rejected requests often count against it, so they are few.
_SLOW_BACKOFF = tenacity.wait_exponential(multiplier=2, max=30) + tenacity.wait_random(0, 2)


class Retrier:
    """Retries the requests of one model, from any number of threads."""

    def __init__(self, llm: LLM) -> None:
        self._llm = llm
        self._answered = 0

    def run(self, send: Callable[[], T], stop: threading.Event) -> T:
        """Return the first result of `send`. Setting `stop` ends any pause with an error."""
        failures, paused, answered = 0, 0.0, self._answered

        def gives_up(state: tenacity.RetryCallState) -> bool:
            nonlocal failures, paused, answered
            if answered != self._answered:  # others get through, so this request's turn will come
                paused, answered = 0.0, self._answered
            paused += state.upcoming_sleep
            if isinstance(_error_of(state), Throttled):
                return paused > PATIENCE
            failures += 1
            overdue = (state.seconds_since_start or 0) > max(PATIENCE, 2 * self._llm.timeout)
            return paused > PATIENCE or failures == SEND_ATTEMPTS or overdue

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=_pause_after,
            stop=gives_up,
            sleep=lambda seconds: sleep(seconds, stop),
            reraise=True,
        )
        try:
            sleep(0, stop)
            result = retrying(send)
        except Transient as error:
            trouble = "rate-limited" if isinstance(error, Throttled) else "not answering"
            asked = f" It asks for a pause of {error.wait:.0f} s." if error.wait else ""
            raise LLMError(
                f"{self._llm.name!r} is {trouble} ({error}).{asked} Nothing is lost: ask again "
                "later, and the replies that did arrive are reused."
            ) from None
        self._answered += 1
        return result


def sleep(seconds: float, stop: threading.Event) -> None:
    if stop.wait(seconds):
        raise LLMError("The round was stopped.")


def _error_of(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Transient)
    return error


def _pause_after(state: tenacity.RetryCallState) -> float:
    error = _error_of(state)
    if isinstance(error, Throttled) and error.wait is None:
        return _SLOW_BACKOFF(state)
    return max(error.wait or 0.0, _BACKOFF(state))
