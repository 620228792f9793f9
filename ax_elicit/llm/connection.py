"""Sends requests concurrently and returns validated replies."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path

from tqdm.auto import tqdm

from ax_elicit.errors import ElicitError, LLMError
from ax_elicit.llm.backend import Backend, BadReply, Completion, Prompt, Refused, TooLong
from ax_elicit.llm.local import Local, is_local
from ax_elicit.llm.meter import Meter
from ax_elicit.llm.remote import Hosted, Provided, Remote
from ax_elicit.llm.request import R, Request, quote
from ax_elicit.llm.retries import Retrier
from ax_elicit.llm.settings import LLM
from ax_elicit.llm.sizing import Sizer
from ax_elicit.llm.spend import Ledger
from ax_elicit.llm.threads import in_background
from ax_elicit.state.records import as_seed, digest

#: One refusal may be chance. After this many in a row, asking again is not worth paying for.
REFUSALS = 3


def backend_of(llm: LLM) -> Backend:
    """Refuses an unknown model or a missing extra, with no request and no download."""
    if not isinstance(llm.model, str):
        return Provided(llm, llm.model)
    return Local(llm.model) if is_local(llm.model) else Hosted(llm)


class Connection:
    """One experiment's connection to its LLM.

    Args:
        replies: Valid replies by request, which are not paid for again. The owner keeps these
            through a failure and clears them when the work they belong to is done.
    """

    def __init__(self, llm: LLM, ledger: Ledger, replies: dict[str, str]) -> None:
        self.llm = llm
        self.ledger = ledger
        self.backend = backend_of(llm)
        self._meter = Meter(llm, self.backend, ledger)
        self._sizer = Sizer(llm, self.backend)
        self._retrier = Retrier(llm)
        self._replies = replies
        self._has_answered = False
        self._refusals = 0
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
            if not isinstance(self.backend, Remote):  # Ctrl-C must reach it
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
        key = digest(self.llm.name, request.salt, request.sample, text, schema, temperature)
        cache_key = digest(key, self._identity())
        kept = self._replies.get(key) or (self._cache is not None and self._cache.get(cache_key))
        if kept:
            return request.reply.from_text(kept)

        def send(sized: Prompt, least: int) -> tuple[Completion, int]:
            return self._retrier.run(lambda: self._meter.send(request, sized, least), stop)

        prompt = Prompt(text, request.reply.__name__, schema, temperature, max_tokens=None, seed=0)
        correction = ""
        for attempt in range(request.tries):
            seeded = replace(prompt, seed=as_seed(digest(key, attempt)))
            try:
                content = self._finished(self._sizer.fit(request, seeded, correction, send))
                reply = request.reply.from_text(content)
            except BadReply as error:
                self.ledger.add(request.round, request.step, bad_replies=1)
                self._refusals = self._refusals + 1 if isinstance(error, Refused) else 0
                if self._refusals >= REFUSALS:
                    raise LLMError(
                        f"{self.llm.name!r} will not work on this task: {error}. Reword the task "
                        "or the texts, or use another model."
                    ) from None
                fault = error
                correction = (
                    f"\n\nAn earlier attempt failed: {error}. Reply with the JSON object alone."
                )
                if isinstance(self.backend, Remote):  # some servers ignore response_format
                    correction += f" Its schema: {json.dumps(schema)}"
            else:
                self._has_answered, self._refusals = True, 0
                self._replies[key] = content
                if self._cache is not None:
                    self._cache[cache_key] = content
                return reply
        raise fault

    def _identity(self) -> object:
        """What decides a reply besides the request and the model's name."""
        cached = self._cache is not None
        return self.backend.identity() if cached and isinstance(self.backend, Remote) else None

    def _finished(self, completion: Completion) -> str:
        """The text of a reply that was neither refused nor cut off."""
        if completion.refusal:
            if not self._has_answered:  # it objects to the task, and not to one request
                self._refusals = REFUSALS
            raise Refused(f"the model refused, saying {quote(completion.refusal[:300])}")
        if completion.finish_reason in ("content_filter", "refusal"):
            raise Refused("the model refused")
        if completion.is_cut:
            raise BadReply("the reply was cut off by the token limit")
        if completion.finish_reason == "error":
            raise BadReply("the provider could not generate a valid reply")
        return completion.text
