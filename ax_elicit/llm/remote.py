"""Models behind somebody else's code: litellm, or an Ax `LLMProvider`."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import wait
from functools import cache
from typing import Any

from ax.core.llm_provider import LLMMessage, LLMProvider

from ax_elicit.errors import ElicitError, LLMError
from ax_elicit.llm.backend import Completion, Prompt, Transient, messages
from ax_elicit.llm.failures import Failure
from ax_elicit.llm.identity import endpoint_variables, object_identity
from ax_elicit.llm.prices import highest_price, unbounded_options
from ax_elicit.llm.settings import CAP_NAMES, EXAMPLE_MODEL, LLM
from ax_elicit.llm.threads import in_background

#: The highest cap for a model that litellm does not list. Few models can write more.
LONGEST_REPLY = 128_000
#: Ollama reloads a model whenever its context size changes, so this one fits most whole runs.
OLLAMA_CONTEXT = 16_384
#: The part of Ollama's context that is kept for a reply without a cap.
OLLAMA_REPLY = 4096
#: Arguments that a run can do without, and how providers name them when they refuse one.
_OPTIONAL = {
    "temperature": "temperature",
    "response_format": (
        r"response.format|output.(format|config)|schema|structured.output|tool|grammar"
    ),
}


class Remote(ABC):
    """Adds a deadline, sorts failures by what to do next, and learns what a model refuses.

    Attributes:
        options: The user's options without the reply's cap, which comes with each prompt.
        longest_reply: The most tokens that the model can write.
    """

    def __init__(self, llm: LLM) -> None:
        self.llm = llm
        self.price = llm.price
        self.options = {name: v for name, v in llm.options.items() if name not in CAP_NAMES}
        self.longest_reply = llm.reply_cap or LONGEST_REPLY
        self._cap_name = CAP_NAMES[CAP_NAMES[1] in llm.options]
        self._refused: set[str] = set()

    @abstractmethod
    def _send(self, text: str, arguments: dict[str, Any]) -> Completion: ...

    @abstractmethod
    def identity(self) -> object:
        """Differs between two models of the same name. It may hold secrets: store a digest."""

    def price_at(self, prompt_tokens: int) -> Sequence[float] | None:
        """The highest price that may apply to a request of this size."""
        return self.price

    def _enforces_schema(self, arguments: dict[str, Any]) -> bool:
        return "response_format" in arguments

    def _missing_keys(self) -> list[str]:
        return []

    def complete(self, prompt: Prompt) -> Completion:
        schema = {"name": prompt.schema_name, "schema": prompt.schema, "strict": True}
        wanted = {
            "temperature": prompt.temperature,
            self._cap_name: prompt.max_tokens,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        arguments = {k: v for k, v in wanted.items() if v is not None and k not in self._refused}
        text = prompt.text
        if not self._enforces_schema(arguments):
            text += f"\n\nThe reply must fit this JSON schema: {json.dumps(prompt.schema)}"
        # An HTTP client's own timeout restarts with every byte that trickles in.
        reply = in_background(lambda: self._send(text, {**arguments, **self.options}))
        if not wait([reply], self.llm.timeout).done:
            raise Transient(
                f"no reply within {self.llm.timeout:g} s; for a slow model, raise LLM(timeout=)",
                answered=False,
            )
        try:
            return reply.result()
        except Exception as error:
            failure = Failure.of(error, self._redact(f"{type(error).__name__}: {error}")[:600])
        if withheld := failure.withheld_reply():
            return withheld
        # Raised outside the handler, so that the traceback cannot show a key.
        raise self._classify(failure, arguments)

    def _classify(self, failure: Failure, arguments: dict[str, Any]) -> LLMError:
        name, message = self.llm.name, failure.message
        if failure.says("api.?key|authentication|credentials") and (keys := self._missing_keys()):
            return LLMError(
                f"No API key for {name!r}. Set {' or '.join(keys)}, "
                "or pass LLM(model, api_key=...)."
            )
        if error := failure.explained(name):
            return error
        if failure.status in (None, 400, 404, 422) and self._adapt(failure, arguments):
            return Transient(message)
        if failure.status == 404:
            return LLMError(f"The provider knows no model {name!r} at this endpoint. {message}")
        return LLMError(f"The request to {name!r} failed. {message}")

    def _adapt(self, failure: Failure, arguments: dict[str, Any]) -> bool:
        """Rename or leave out the argument that a request was rejected for, if there is one."""
        if "max_tokens" in arguments and failure.says("max_completion_tokens"):
            self._cap_name = "max_completion_tokens"
            return True
        suspects = [name for name, words in _OPTIONAL.items() if failure.says(words)]
        if failure.status == 400:  # Gemini rejects a schema without saying so
            suspects.append("response_format")
        refused = [name for name in suspects if name in arguments][:1]
        self._refused.update(refused)
        return bool(refused)

    def _redact(self, message: str) -> str:
        """Providers echo keys in their errors."""
        secrets = [
            value
            for name, value in [*os.environ.items(), *self.llm.options.items()]
            if re.search("key|token|secret|password", name, re.I) and len(str(value)) >= 8
        ]
        secrets += [self.llm.api_key, *self.llm.options.get("extra_headers", {}).values()]
        for secret in filter(None, secrets):
            message = message.replace(str(secret), "[redacted]")
        return re.sub(r"(?<=://)[^/@\s]+@", "[redacted]@", message)


@cache
def load_litellm() -> Any:
    """Import litellm so that it downloads nothing of its own and reads no `.env` file."""
    # It reads this at every use: before fetching prices, Anthropic's headers or a tokenizer.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "True")
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    unset = quiet.keys() - os.environ.keys()
    os.environ.update({name: quiet[name] for name in unset})
    try:
        import litellm
    finally:
        for name in unset:
            del os.environ[name]
    litellm.suppress_debug_info = True
    return litellm


class Hosted(Remote):
    """Any model that litellm can reach."""

    def __init__(self, llm: LLM) -> None:
        super().__init__(llm)
        litellm = load_litellm()
        try:
            _, self._provider, *_ = litellm.get_llm_provider(
                llm.name, llm.options.get("custom_llm_provider"), llm.api_base
            )
        except litellm.BadRequestError:
            raise LLMError(
                f"Unknown model {llm.name!r}. Name it as litellm does, with its provider first "
                f"({EXAMPLE_MODEL!r}, 'ollama_chat/<name>'), or use 'local'."
            ) from None
        if llm.max_cost is not None and (unbounded := unbounded_options(self.options)):
            raise ElicitError(
                f"max_cost cannot be enforced: with the option {unbounded[0]!r}, a request has no "
                "highest cost. Remove it, or use max_requests."
            )
        self._listed = litellm.model_cost.get(llm.name) or litellm.model_cost.get(
            llm.name.removeprefix(f"{self._provider}/"), {}
        )
        self.longest_reply = self._listed.get("max_output_tokens") or self.longest_reply
        self.price = self.price_at(0)
        self._context = OLLAMA_CONTEXT

    def price_at(self, prompt_tokens: int) -> Sequence[float] | None:
        return self.llm.price or highest_price(self._listed, self.options, prompt_tokens)

    def identity(self) -> object:
        endpoint = self.llm.api_base or [
            load_litellm().api_base,
            endpoint_variables(self._provider),
        ]
        return [endpoint, self.options]

    def _missing_keys(self) -> list[str]:
        if self.llm.api_key:
            return []
        missing = load_litellm().validate_environment(self.llm.name)["missing_keys"]
        return [name for name in missing if name.endswith("API_KEY")]

    def _send(self, text: str, arguments: dict[str, Any]) -> Completion:
        if self._provider in ("ollama", "ollama_chat"):
            arguments = self._for_ollama(text, arguments)
        # OpenAI's client insists on a key even for a server of your own that wants none.
        keyless = self.llm.api_base and self._provider == "openai" and self._missing_keys()
        response = load_litellm().completion(
            model=self.llm.name,
            messages=messages(text),
            api_key="no-key" if keyless else self.llm.api_key,
            api_base=self.llm.api_base,
            timeout=self.llm.timeout + 1,
            num_retries=0,  # its retries repeat 400 and 401 and ignore Retry-After
            max_retries=0,
            **arguments,
        )
        if not response.choices:
            return Completion("")
        choice, usage = response.choices[0], getattr(response, "usage", None)
        # On this route, litellm says "stop" whatever ended the reply.
        cut = self._provider == "ollama" and (
            response.usage.completion_tokens == arguments.get(self._cap_name)
        )
        return Completion(
            text=choice.message.content or "",
            finish_reason="length" if cut else choice.finish_reason,
            prompt_tokens=usage.prompt_tokens if usage else None,
            completion_tokens=usage.completion_tokens if usage else None,
            cost=None if self.llm.price else response._hidden_params.get("response_cost") or None,
            refusal=getattr(choice.message, "refusal", None),
        )

    def _for_ollama(self, text: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """By default, Ollama silently drops the part of a request that exceeds a small context."""
        # Three bytes a token is on the safe side for prose and code.
        needed = len(text.encode()) // 3 + arguments.get(self._cap_name, OLLAMA_REPLY)
        self._context = max(self._context, 2 ** needed.bit_length())
        body = {"truncate": False, "shift": False, **(arguments.get("extra_body") or {})}
        return {"num_ctx": self._context, **arguments, "extra_body": body}


class Provided(Remote):
    """An object of the user's own."""

    def __init__(self, llm: LLM, provider: LLMProvider) -> None:
        super().__init__(llm)
        self._provider = provider
        # Read before the first request, which may change the object.
        self._identity = None if llm.cache is None else object_identity(provider)

    def identity(self) -> object:
        return [self._identity, self.options]

    def _enforces_schema(self, arguments: dict[str, Any]) -> bool:
        return False  # a provider is free to ignore its keyword arguments

    def _send(self, text: str, arguments: dict[str, Any]) -> Completion:
        reply = self._provider.generate(
            [LLMMessage(**turn) for turn in messages(text)], **arguments
        )
        usage = dict(reply.metadata.get("usage") or {})
        return Completion(
            text=reply.content or "",
            finish_reason=reply.metadata.get("finish_reason"),
            prompt_tokens=usage.get("prompt_tokens", usage.get("input_tokens")),
            completion_tokens=usage.get("completion_tokens", usage.get("output_tokens")),
        )
