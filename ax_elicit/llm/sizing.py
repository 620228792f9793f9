"""Finds how many examples a request can hold, and how much room its reply needs."""

import math
from collections.abc import Callable
from dataclasses import replace

from ax_elicit.llm.backend import Backend, Completion, Prompt, TooLong
from ax_elicit.llm.prices import thinking_budget
from ax_elicit.llm.remote import Remote
from ax_elicit.llm.request import Reply, Request
from ax_elicit.llm.settings import LLM

#: Room for hidden reasoning at first, when a cost limit makes it necessary to bound replies.
REASONING_TOKENS = 4096
#: litellm turns these efforts into thinking budgets, and Anthropic rejects a cap that is no higher.
EFFORT_TOKENS = {"xhigh": 8192, "max": 16_384}
#: `reply_tokens` is generous. Once no example is left to drop, this share of it is worth a try.
TIGHTEST_REPLY = 0.25

#: Takes a prompt and the lowest cap worth paying for. Returns the reply and the cap that it had.
Send = Callable[[Prompt, int], tuple[Completion, int]]


class Sizer:
    """Learns from one model's errors and cut replies which sizes it takes."""

    def __init__(self, llm: LLM, backend: Backend) -> None:
        self._llm = llm
        self._remote = backend if isinstance(backend, Remote) else None
        room = EFFORT_TOKENS.get(str(llm.options.get("reasoning_effort")), REASONING_TOKENS)
        self._first_reasoning = room + thinking_budget(llm.options)
        self._reasoning = self._first_reasoning
        self._rejected: list[tuple[int, int, str]] = []  # characters, cap and the error's words

    def fit(self, request: Request[Reply], prompt: Prompt, suffix: str, send: Send) -> Completion:
        """Send the request, followed by `suffix`, in the largest size that the model takes.

        One that is too long gets a lower cap, then fewer examples. A reply that is cut by a cap of
        our own choosing is asked for again with twice the room.
        """
        examples = len(request.examples)
        wanted = cap = self._cap(request)
        least = self._llm.reply_cap or request.reply_tokens + self._first_reasoning
        while True:
            text = request.render(examples) + suffix
            try:
                self._check(len(text), cap)
                done, had = send(replace(prompt, text=text, max_tokens=cap or None), least)
            except TooLong as error:
                if not self._rejection(len(text), cap):
                    self._rejected.append((len(text), cap, str(error)))
                lowest = math.ceil(request.reply_tokens * (1 if examples else TIGHTEST_REPLY))
                if self._remote and cap > lowest:
                    # Powers of two let requests of different sizes share what was learned.
                    cap = max(lowest, 2 ** ((cap - 1).bit_length() - 1))
                    continue
                if not examples:
                    raise
            else:
                if not done.is_cut or (cap < wanted and not examples):
                    return done
                if cap == wanted:
                    self._reasoning = max(self._reasoning, 2 * had)
                    if self._cap(request) <= had:
                        return done
                    wanted = cap = self._cap(request)
                    least = had + 1
                    continue
            examples, cap = examples // 2, wanted

    def _cap(self, request: Request[Reply]) -> int:
        """The limit on the reply's tokens, or 0 for none."""
        if self._remote is None:
            return self._llm.reply_cap or request.reply_tokens
        own = 0 if self._llm.max_cost is None else request.reply_tokens + self._reasoning
        return min(self._llm.reply_cap or own, self._remote.longest_reply)

    def _rejection(self, chars: int, cap: int) -> str | None:
        """The error that a request of no greater length and no higher cap has met, if any."""
        return next((why for c, t, why in self._rejected if chars >= c and cap >= t), None)

    def _check(self, chars: int, cap: int) -> None:
        if chars > (self._llm.max_prompt_chars or math.inf):
            raise TooLong(f"a request of {chars:,} characters is more than max_prompt_chars")
        if why := self._rejection(chars, cap):
            raise TooLong(why)
