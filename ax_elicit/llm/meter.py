"""Sends one prompt within the limits, and accounts for it."""

import json
import threading
import time
from dataclasses import replace
from pathlib import Path

from ax_elicit.errors import ElicitError, LLMError
from ax_elicit.llm.backend import Backend, Completion, Prompt, Transient
from ax_elicit.llm.prices import most_reply_tokens
from ax_elicit.llm.remote import Remote
from ax_elicit.llm.request import Reply, Request
from ax_elicit.llm.settings import LLM
from ax_elicit.llm.spend import Ledger

#: For estimates, where a provider reports no counts.
CHARS_PER_TOKEN = 4
#: More than any chat template adds to a prompt.
TEMPLATE_TOKENS = 512


class Meter:
    """Holds a request's worst cost before it is sent, and replaces that by its bill."""

    def __init__(self, llm: LLM, backend: Backend, ledger: Ledger) -> None:
        if llm.max_cost is not None and backend.price is None:
            raise ElicitError(
                f"max_cost cannot be enforced: the price of {llm.name!r} is unknown. Pass "
                "LLM(price=(input, output)) in dollars per million tokens, or use max_requests."
            )
        self._llm = llm
        self._backend = backend
        self._ledger = ledger
        self._surcharge = 1.0  # the highest ratio so far of a bill to its expected worst
        self._log_lock = threading.Lock()

    def send(self, request: Request[Reply], prompt: Prompt, least: int) -> tuple[Completion, int]:
        """Send once, and return the reply with the cap that it had, or 0 for none.

        If the rest of `max_cost` does not cover the prompt's cap, the cap is lowered, but not
        below `least`.
        """
        cap = prompt.max_tokens or 0
        least = min(least, cap)
        wanted, needed = self._worst(prompt, cap), self._worst(prompt, least)
        with self._ledger.admit(self._llm, request.round, request.step, wanted, needed) as held:
            if held < wanted:
                cap = least + int((cap - least) * (held - needed) / (wanted - needed))
                prompt = replace(prompt, max_tokens=cap)
            started = time.monotonic()
            try:
                done = self._backend.complete(prompt)
            except LLMError as error:
                bill: dict[str, float | None] = {"held": -held}
                if isinstance(error, Transient) and not error.answered:
                    guess = min(request.reply_tokens, cap or request.reply_tokens)
                    bill = self._bill(prompt, Completion("", completion_tokens=guess), held)
                seconds = time.monotonic() - started
                self._ledger.add(
                    request.round, request.step, failed_requests=1, seconds=seconds, **bill
                )
                self._log(request, prompt, error=str(error))
                raise
            seconds = time.monotonic() - started
            self._ledger.add(
                request.round, request.step, seconds=seconds, **self._bill(prompt, done, held)
            )
        finish_reason = done.finish_reason
        self._log(request, prompt, reply=done.refusal or done.text, finish_reason=finish_reason)
        return done, cap

    def _bill(self, prompt: Prompt, done: Completion, held: float) -> dict[str, float | None]:
        """The fields of `Spent` for a request that the provider worked on."""
        tokens_in = done.prompt_tokens or len(prompt.text) // CHARS_PER_TOKEN
        tokens_out = done.completion_tokens or len(done.text) // CHARS_PER_TOKEN
        if done.prompt_tokens and done.completion_tokens:
            cost, kept = done.cost or self._cost(tokens_in, tokens_out), 0.0
            allowed = self._most_out(prompt.max_tokens) if prompt.max_tokens else tokens_out
            if cost and (expected := self._cost(tokens_in, min(tokens_out, allowed))):
                self._surcharge = max(self._surcharge, cost / expected)
        else:  # the reply's length says nothing of hidden reasoning, so the worst stays held
            cost = self._cost(tokens_in, tokens_out)
            kept = max(held - (cost or 0.0), 0.0)
        return {
            "prompt_tokens": tokens_in,
            "completion_tokens": tokens_out,
            "cost": cost,
            "held": kept - held,
        }

    def _worst(self, prompt: Prompt, cap: int) -> float:
        # A token is at least one byte. The schema may be sent twice, and both are billed.
        tokens_in = len(prompt.text.encode()) + 2 * len(json.dumps(prompt.schema)) + TEMPLATE_TOKENS
        return self._surcharge * (self._cost(tokens_in, self._most_out(cap)) or 0.0)

    def _most_out(self, cap: int) -> int:
        backend = self._backend
        return most_reply_tokens(cap, backend.options) if isinstance(backend, Remote) else cap

    def _cost(self, tokens_in: int, tokens_out: int) -> float | None:
        backend = self._backend
        price = backend.price_at(tokens_in) if isinstance(backend, Remote) else backend.price
        return None if price is None else (tokens_in * price[0] + tokens_out * price[1]) / 1e6

    def _log(self, request: Request[Reply], prompt: Prompt, **outcome: str | None) -> None:
        if self._llm.log is not None:
            entry = {
                "round": request.round,
                "step": request.step,
                "request": prompt.text,
                **outcome,
            }
            with self._log_lock, Path(self._llm.log).open("a", encoding="utf-8") as log:
                print(json.dumps(entry), file=log)
