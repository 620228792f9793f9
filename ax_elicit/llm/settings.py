"""The user's choice of optimizer LLM."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

from ax.core.llm_provider import LLMProvider
from pydantic import Field

from ax_elicit.errors import ElicitError, require_count
from ax_elicit.llm.local import is_local
from ax_elicit.settings import Amount, Count, CountOrZero, Seconds, validate

#: The hosted model that messages and docs give as an example. It has no shutdown date.
EXAMPLE_MODEL = "openai/gpt-5.4-mini"
#: The two names under which litellm takes the limit on a reply's tokens.
CAP_NAMES = ("max_tokens", "max_completion_tokens")
Price = Annotated[
    Sequence[Amount],
    Field(min_length=2, max_length=2),
    "(input, output) dollars per million tokens",
]


@dataclass(frozen=True)
class LLM:
    """The LLM that names features, rates texts and writes new ones.

    Args:
        model: A litellm model name, `"local"`, `"local:<hub name or folder>"`, or an Ax
            `LLMProvider`.
        api_key: Defaults to the provider's environment variable. Never stored or logged.
        api_base: An endpoint of your own. Never stored.
        max_cost: Hard limit in US dollars over the experiment's whole life.
        max_requests: Hard limit on requests, retries included, over the same span.
        price: US dollars per million `(input, output)` tokens, if litellm does not know them.
        temperature: For defining features and writing. `None` sends no temperature at all.
        max_tokens: Limit on one reply. By default there is one only under `max_cost`, and it
            rises when the model needs more room to reason.
        max_prompt_chars: Keep requests below this size. Needed only for servers that cut a
            long request short without an error.
        timeout: Seconds before a request is given up and sent again. Both may be billed, so the
            default leaves a reasoning model ample time.
        concurrency: Requests in flight at once.
        instructions: `"short"` suits a model of a few billion parameters: it writes one draft a
            request, after worked examples. By default, only the local writer gets those.
        cache: A folder of replies. With a `random_seed`, a run then repeats exactly.
        log: A JSON Lines file that gets every request and reply.
        options: Further arguments for `litellm.completion` or `LLMProvider.generate`.

    Raises:
        ElicitError: A setting is not valid.

    Example:
        >>> llm = LLM("openai/gpt-5.4-mini", max_cost=0.50, cache="replies")
    """

    model: str | LLMProvider
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    api_base: str | None = field(default=None, repr=False)
    max_cost: Amount | None = None
    max_requests: CountOrZero | None = None
    price: Price | None = None
    temperature: Amount | None = 0.7
    max_tokens: Count | None = None
    max_prompt_chars: Count | None = None
    timeout: Seconds = 600.0
    concurrency: Count = 8
    instructions: Literal["full", "short"] | None = None
    cache: str | os.PathLike[str] | None = None
    log: str | os.PathLike[str] | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not (
            self.model.strip()
            if isinstance(self.model, str)
            else isinstance(self.model, LLMProvider)
        ):
            raise ElicitError(
                "llm must be a model name, 'local', an ax_elicit.LLM or an Ax LLMProvider, "
                f"not {self.model!r}."
            )
        validate(self, "model", "api_key", "api_base", "cache", "log", "options")
        if not isinstance(self.options, Mapping):
            raise ElicitError(f"options must be a dict, not a {type(self.options).__name__}.")
        for name in CAP_NAMES:
            if self.options.get(name) is not None:
                require_count(f"options[{name!r}]", self.options[name])

    @classmethod
    def of(cls, llm: "LLM | str | LLMProvider") -> "LLM":
        """Any form of the `llm=` argument as an `LLM`."""
        return llm if isinstance(llm, LLM) else cls(llm)

    @property
    def name(self) -> str:
        """What to call the model in messages."""
        return self.model if isinstance(self.model, str) else type(self.model).__name__

    @property
    def short(self) -> bool:
        """Whether the model gets the short instructions."""
        return self.instructions == "short" if self.instructions else is_local(self.model)

    @property
    def source(self) -> tuple[object, ...]:
        """The settings that decide which model answers."""
        return self.model, self.api_base, self.options

    @property
    def reply_cap(self) -> int | None:
        """The user's limit on a reply's tokens: the lowest of `max_tokens` and its `options`."""
        return min(filter(None, [self.max_tokens, *map(self.options.get, CAP_NAMES)]), default=None)
