"""Sends requests concurrently and returns validated replies."""

import json
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path

import tenacity
from tqdm.auto import tqdm

from ax_elicit.errors import ElicitError, LLMError
from ax_elicit.llm.backend import Backend, BadReply, Completion, Prompt, TooLong, Transient
from ax_elicit.llm.local import Local, is_local
from ax_elicit.llm.remote import Hosted, Provided
from ax_elicit.llm.request import R, Request
from ax_elicit.llm.settings import LLM
from ax_elicit.llm.spend import Ledger
from ax_elicit.llm.threads import in_background
from ax_elicit.records import as_seed, digest

SEND_ATTEMPTS = 6
LONGEST_WAIT = 120.0
#: Room for hidden reasoning, when a cost limit makes it necessary to bound replies.
REASONING_TOKENS = 4096
_BACKOFF = tenacity.wait_exponential_jitter(initial=0.25, max=8, jitter=0.25)


class Caller:
    """One experiment's connection to its LLM.

    Args:
        replies: Valid replies by request, which are not paid for again. The owner keeps these
            through a failure and clears them when the work they belong to is done.

    Attributes:
        salt: Part of every request's identity. Change it to get fresh replies.
    """

    def __init__(self, llm: LLM, ledger: Ledger, replies: dict[str, str]) -> None:
        self.llm = llm
        self.ledger = ledger
        self.salt = ""
        self.backend: Backend
        if not isinstance(llm.model, str):
            self.backend = Provided(llm, llm.model)
        else:
            self.backend = Local(llm.model) if is_local(llm.model) else Hosted(llm)
        if llm.max_cost is not None and self.backend.price is None:
            raise ElicitError(
                f"max_cost cannot be enforced: the price of {llm.name!r} is unknown. Pass "
                "LLM(price=(input, output)) in dollars per million tokens, or use max_requests."
            )
        self._replies = replies
        self._longest = llm.max_prompt_chars or math.inf
        self._log_lock = threading.Lock()
        self._cache = None
        try:
            if llm.log is not None:
                Path(llm.log).parent.mkdir(parents=True, exist_ok=True)
                Path(llm.log).touch()
            if llm.cache is not None:
                import diskcache

                self._cache = diskcache.Cache(Path(llm.cache), disk=diskcache.JSONDisk)
        except OSError as error:
            raise ElicitError(f"Cannot write the LLM's log or cache: {error}") from error

    @property
    def local(self) -> Local | None:
        """The embedded models, if they are the LLM. They need instructions of their own."""
        return self.backend if isinstance(self.backend, Local) else None

    def ask(self, requests: Sequence[Request[R]]) -> list[R | BadReply | TooLong]:
        """Answer independent requests, in order.

        A request that got no valid reply, or cannot fit even without its examples, yields the
        error in place of a reply. Any other failure is raised, once the requests in flight have
        been answered and kept.
        """
        if not requests:
            return []
        answers: dict[int, R | BadReply | TooLong] = {}
        queue = iter(list(enumerate(requests)))
        stop = threading.Event()
        failures: list[Exception] = []
        bar = tqdm(desc=requests[0].step, total=len(requests), leave=False, disable=None)

        def work() -> None:
            for index, request in queue:
                if stop.is_set():
                    return
                try:
                    answers[index] = self._answer(request, stop)
                except (BadReply, TooLong) as error:
                    answers[index] = error
                except Exception as error:
                    failures.append(error)
                    stop.set()
                bar.update()

        try:
            if self.local:
                work()
            else:
                wait([in_background(work) for _ in range(min(self.llm.concurrency, len(requests)))])
        finally:
            stop.set()
            bar.close()
        if failures:
            raise failures[0]
        return [answers[index] for index in range(len(requests))]

    def _answer(self, request: Request[R], stop: threading.Event) -> R:
        """Reuse a kept reply, or ask until one is valid."""
        text = request.render(len(request.examples))
        schema = request.reply.wire_schema()
        temperature = self.llm.temperature and (self.llm.temperature if request.creative else 0.0)
        key = digest(self.llm.name, self.salt, request.sample, text, schema, temperature)
        kept = self._replies.get(key) or (self._cache is not None and self._cache.get(key))
        if kept:
            return request.reply.from_text(kept)
        max_tokens = self.llm.max_tokens
        if max_tokens is None and self.local:
            max_tokens = request.reply_tokens
        elif max_tokens is None and self.llm.max_cost is not None:
            max_tokens = request.reply_tokens + REASONING_TOKENS
        prompt = Prompt(text, request.reply.__name__, schema, temperature, max_tokens, seed=0)
        correction = ""
        for attempt in range(request.tries):
            seeded = replace(prompt, seed=as_seed(digest(key, attempt)))
            try:
                content = _finished(self._fit(request, seeded, correction, stop))
                reply = request.reply.from_text(content)
            except BadReply as error:
                self.ledger.add(request.step, bad_replies=1)
                fault = error
                correction = (
                    f"\n\nAn earlier attempt failed: {error}. Reply with the JSON object alone."
                )
                if not self.local:  # some servers ignore response_format
                    correction += f" Its schema: {json.dumps(schema)}"
            else:
                self._replies[key] = content
                if self._cache is not None:
                    self._cache[key] = content
                return reply
        raise fault

    def _fit(
        self, request: Request[R], prompt: Prompt, correction: str, stop: threading.Event
    ) -> Completion:
        """Send the prompt with as many examples as the context window takes."""
        examples = len(request.examples)
        while True:
            text = request.render(examples) + correction
            try:
                if len(text) > self._longest:
                    raise TooLong(f"a request of {len(text):,} characters is too long for it")
                return self._retry(request.step, replace(prompt, text=text), stop)
            except TooLong:
                self._longest = min(self._longest, len(text) - 1)
                if not examples:
                    raise
                examples //= 2

    def _retry(self, step: str, prompt: Prompt, stop: threading.Event) -> Completion:
        def pause(state: tenacity.RetryCallState) -> float:
            asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
            return _BACKOFF(state) if asked is None else asked

        def sleep(seconds: float) -> None:
            if stop.wait(seconds):
                raise LLMError("The round was stopped.")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=pause,
            stop=tenacity.stop_after_attempt(SEND_ATTEMPTS)
            | tenacity.stop_before_delay(max(LONGEST_WAIT, 2 * self.llm.timeout)),
            sleep=sleep,
            reraise=True,
        )
        try:
            sleep(0)
            return retrying(self._send, step, prompt)
        except Transient as error:
            asked = f" It asks for a pause of {error.wait:.0f} s." if error.wait else ""
            raise LLMError(
                f"{self.llm.name!r} is not answering ({error}).{asked} Nothing is lost: ask again "
                "later, and the replies that did arrive are reused."
            ) from None

    def _send(self, step: str, prompt: Prompt) -> Completion:
        """Send once, within the limits, and account for it."""
        # A token is at least one byte. The schema and the chat template are billed as well.
        most_tokens = len(prompt.text.encode()) + 2 * len(json.dumps(prompt.schema)) + 512
        worst = self._cost(most_tokens, prompt.max_tokens or 0) or 0.0
        with self.ledger.admit(self.llm, step, worst):
            started = time.monotonic()
            try:
                done = self.backend.complete(prompt)
            except LLMError as error:
                released = -worst if getattr(error, "answered", True) else 0.0
                self.ledger.add(
                    step, failed_requests=1, held=released, seconds=time.monotonic() - started
                )
                self._log(step, prompt, error=str(error))
                raise
            # Without counts from the provider, estimate them, and keep holding the rest.
            counted = done.prompt_tokens is not None and done.completion_tokens is not None
            tokens_in = done.prompt_tokens or len(prompt.text) // 4
            tokens_out = done.completion_tokens or len(done.text) // 4
            cost = done.cost or self._cost(tokens_in, tokens_out)
            bound = 0.0 if counted else self._cost(most_tokens, len(done.text.encode())) or 0.0
            self.ledger.add(
                step,
                prompt_tokens=tokens_in,
                completion_tokens=tokens_out,
                cost=cost,
                held=max(bound - (cost or 0.0), 0.0) - worst,
                seconds=time.monotonic() - started,
            )
        self._log(step, prompt, reply=done.text, finish_reason=done.finish_reason)
        return done

    def _cost(self, tokens_in: int, tokens_out: int) -> float | None:
        price = self.backend.price
        return None if price is None else (tokens_in * price[0] + tokens_out * price[1]) / 1e6

    def _log(self, step: str, prompt: Prompt, **outcome: str | None) -> None:
        if self.llm.log is not None:
            entry = {"round": self.ledger.round, "step": step, "request": prompt.text, **outcome}
            with self._log_lock, Path(self.llm.log).open("a", encoding="utf-8") as log:
                print(json.dumps(entry), file=log)


def _finished(completion: Completion) -> str:
    if completion.finish_reason in ("length", "max_tokens"):
        raise BadReply("the reply was cut off by the token limit")
    if completion.finish_reason in ("content_filter", "refusal"):
        raise BadReply("the model refused")
    return completion.text
