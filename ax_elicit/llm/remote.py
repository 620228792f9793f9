"""Models behind somebody else's code: litellm, or an Ax `LLMProvider`."""

import json
import math
import os
import re
import time
from abc import ABC, abstractmethod
from concurrent.futures import wait
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

from ax.core.llm_provider import LLMMessage, LLMProvider

from ax_elicit.errors import LLMError
from ax_elicit.llm.backend import BadReply, Completion, Prompt, TooLong, Transient
from ax_elicit.llm.settings import LLM
from ax_elicit.llm.threads import in_background

_TOO_LONG = re.compile(
    r"ContextWindowExceeded|context.(length|window|size|limit)|(prompt|input) is too long"
    r"|too many (input )?tokens|maximum (model|prompt) length",
    re.I,
)
_UNANSWERED = re.compile(r"^\w*(Timeout|Connection)|Server disconnected|Connection (error|reset)")
#: Arguments that a run can do without, and how providers name them when they refuse one.
_OPTIONAL = {
    "temperature": re.compile("temperature", re.I),
    "response_format": re.compile(
        r"response.format|output.(format|config)|schema|structured.output|tool|grammar", re.I
    ),
}


class Remote(ABC):
    """Adds a deadline, sorts failures by what to do next, and learns what a model refuses."""

    def __init__(self, llm: LLM) -> None:
        self.llm = llm
        self.price = llm.price
        self._longest_reply = math.inf
        self._refused: set[str] = set()

    @abstractmethod
    def _send(self, text: str, arguments: dict[str, Any]) -> Completion: ...

    def _enforces_schema(self, arguments: dict[str, Any]) -> bool:
        return "response_format" in arguments

    def _fatal(self, error: Exception) -> str | None:
        """Advice for an error that looks transient but is not."""
        return None

    def complete(self, prompt: Prompt) -> Completion:
        schema = {"name": prompt.schema_name, "schema": prompt.schema, "strict": True}
        wanted = {
            "temperature": prompt.temperature,
            "max_tokens": prompt.max_tokens and min(prompt.max_tokens, self._longest_reply),
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        arguments = {k: v for k, v in wanted.items() if v is not None and k not in self._refused}
        text = prompt.text
        if not self._enforces_schema(arguments):
            text += f"\n\nThe reply must fit this JSON schema: {json.dumps(prompt.schema)}"
        # An HTTP client's own timeout restarts with every byte that trickles in.
        reply = in_background(lambda: self._send(text, {**arguments, **self.llm.options}))
        if not wait([reply], self.llm.timeout).done:
            raise Transient(
                f"no reply within {self.llm.timeout:g} s; for a slow model, raise LLM(timeout=)",
                answered=False,
            )
        try:
            return reply.result()
        except Exception as error:
            failure = self._classify(error, arguments)
        raise failure  # outside the handler, so that the traceback cannot show a key

    def _classify(self, error: Exception, arguments: dict[str, Any]) -> LLMError:
        message = self._redact(f"{type(error).__name__}: {error}")[:600]
        status = getattr(error, "status_code", None)
        name = repr(self.llm.name)
        if advice := self._fatal(error):
            return LLMError(advice)
        if status in (401, 403):
            return LLMError(f"The provider of {name} refused the API key. {message}")
        if status == 413 or (status != 429 and _TOO_LONG.search(message)):
            return TooLong(message)
        if "ContentPolicyViolation" in message:
            return BadReply(f"the provider's content filter refused the request ({message})")
        for argument, named in _OPTIONAL.items():
            if argument in arguments and status in (None, 400, 404, 422) and named.search(message):
                self._refused.add(argument)
                return Transient(message, wait=0)
        if status == 404:
            return LLMError(f"The provider knows no model {name} at this endpoint. {message}")
        if isinstance(error, TimeoutError | ConnectionError) or _UNANSWERED.search(message):
            return Transient(message, answered=_never_connected(error))
        if status in (408, 409, 429) or (isinstance(status, int) and status >= 500):
            return Transient(message, wait=_retry_after(error))
        return LLMError(f"The request to {name} failed. {message}")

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


def _never_connected(error: BaseException | None) -> bool:
    """Whether the request cannot have reached the provider, and so cannot be billed."""
    while error is not None:
        if re.fullmatch(
            "Connect(Error|Timeout)|ConnectionRefusedError|gaierror", type(error).__name__
        ):
            return True
        error = error.__cause__ or error.__context__
    return False


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


@cache
def load_litellm() -> Any:
    """Import litellm without its download of prices and its search for a `.env` file."""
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
                "('openai/gpt-4o-mini', 'ollama_chat/llama3.3'), or use 'local'."
            ) from None
        known = litellm.model_cost.get(llm.name) or litellm.model_cost.get(
            llm.name.removeprefix(f"{self._provider}/"), {}
        )
        self._longest_reply = known.get("max_output_tokens") or math.inf
        if self.price is None and "input_cost_per_token" in known:
            self.price = (
                known["input_cost_per_token"] * 1e6,
                known.get("output_cost_per_token", 0) * 1e6,
            )

    def _missing_keys(self) -> list[str]:
        if self.llm.api_key:
            return []
        missing = load_litellm().validate_environment(self.llm.name)["missing_keys"]
        return [name for name in missing if name.endswith("API_KEY")]

    def _send(self, text: str, arguments: dict[str, Any]) -> Completion:
        # OpenAI's client insists on a key even for a server of your own that wants none.
        keyless = self.llm.api_base and self._provider == "openai" and self._missing_keys()
        response = load_litellm().completion(
            model=self.llm.name,
            messages=[{"role": "user", "content": text}],
            api_key="no-key" if keyless else self.llm.api_key,
            api_base=self.llm.api_base,
            timeout=self.llm.timeout + 1,
            num_retries=0,  # its retries repeat 400 and 401 and ignore Retry-After
            max_retries=0,
            **arguments,
        )
        if not response.choices:
            return Completion("")
        choice, usage = response.choices[0], response.usage
        return Completion(
            text=choice.message.content or "",
            finish_reason=choice.finish_reason,
            prompt_tokens=usage.prompt_tokens or None,
            completion_tokens=usage.completion_tokens or None,
            cost=None if self.llm.price else response._hidden_params.get("response_cost") or None,
        )

    def _fatal(self, error: Exception) -> str | None:
        if re.search(r"api.?key|authentication|credentials", str(error), re.I) and (
            missing := self._missing_keys()
        ):
            return (
                f"No API key for {self.llm.name!r}. Set {' or '.join(missing)}, "
                "or pass LLM(model, api_key=...)."
            )
        return None


class Provided(Remote):
    """An object of the user's own."""

    def __init__(self, llm: LLM, provider: LLMProvider) -> None:
        super().__init__(llm)
        self._provider = provider

    def _enforces_schema(self, arguments: dict[str, Any]) -> bool:
        return False  # a provider is free to ignore its keyword arguments

    def _send(self, text: str, arguments: dict[str, Any]) -> Completion:
        reply = self._provider.generate([LLMMessage(role="user", content=text)], **arguments)
        usage = dict(reply.metadata.get("usage") or {})
        return Completion(
            text=reply.content or "",
            finish_reason=reply.metadata.get("finish_reason"),
            prompt_tokens=usage.get("prompt_tokens", usage.get("input_tokens")),
            completion_tokens=usage.get("completion_tokens", usage.get("output_tokens")),
        )
