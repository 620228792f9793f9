"""What the caller needs from a model, and the ways in which a request can fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Protocol

from ax_elicit.errors import LLMError

#: In a short instruction, this line separates the user's turns from the model's.
TURN = "\n---\n"


def messages(text: str) -> list[dict[str, Any]]:
    """An instruction as the turns of a chat."""
    turns = zip(cycle(["user", "assistant"]), text.split(TURN))
    return [{"role": role, "content": content} for role, content in turns]


@dataclass(frozen=True)
class Prompt:
    """One request as it is sent."""

    text: str
    schema_name: str
    schema: dict[str, Any]
    temperature: float | None
    max_tokens: int | None
    seed: int


@dataclass(frozen=True)
class Completion:
    """A reply as it came. `finish_reason` is in OpenAI's words; unknown counts are `None`.

    `refusal` holds the model's own words, if it declined to answer.
    """

    text: str
    finish_reason: str | None = "stop"
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost: float | None = None
    refusal: str | None = None

    @property
    def is_cut(self) -> bool:
        """Whether the reply ended at a token limit."""
        return self.finish_reason in ("length", "max_tokens")


class Backend(Protocol):
    """Sends one prompt once. Retries, limits and validation belong to the caller."""

    #: US dollars per million input and output tokens, if known.
    price: Sequence[float] | None

    def complete(self, prompt: Prompt) -> Completion:
        """Return the reply, or raise an `LLMError`."""


class BadReply(LLMError):
    """A reply arrived but cannot be used."""


class Refused(BadReply):
    """The model or a content filter declined the request."""


class TooLong(LLMError):
    """The request, with the room asked for its reply, is more than the model takes."""

    def about(self, what: str) -> LLMError:
        """The error for users, once it is known that `what` cannot be made to fit."""
        return LLMError(
            f"{what} is too long for the LLM's context window, even with no examples beside it "
            f"({self}). Shorten it, or use a model with a larger window."
        )


class Transient(LLMError):
    """A failure that may pass.

    Args:
        wait: Seconds that the provider asked us to wait.
        answered: Whether the request is known to have failed. If not, it may still be billed.
    """

    def __init__(self, message: str, *, wait: float | None = None, answered: bool = True) -> None:
        super().__init__(message)
        self.wait = wait
        self.answered = answered


class Throttled(Transient):
    """A rate limit, which passes with time."""
