"""Reads a provider's error and says what to do about it.

Providers agree on neither status codes nor fields, so the words of an error count as well.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from ax_elicit.errors import LLMError
from ax_elicit.llm.backend import Completion, Refused, Throttled, TooLong, Transient

#: Gemini's per-minute limit also says "quota" and "billing", so those words prove nothing.
_NO_CREDIT = r"insufficient_quota|credit balance is too low|reached your specified .*usage limits"
_DAILY_QUOTA = r"PerDayPer|-per-day"
_BAD_KEY = r"API_KEY_INVALID|API key (not valid|expired)"
_MODERATED = r"moderation|flagged|guardrail"
_TOO_LONG = (
    r"ContextWindowExceeded|context.(length|window|size|limit)|(prompt|input) (is )?too long"
    r"|too many (input )?tokens|maximum (model|prompt) length|input token count.*exceeds"
    r"|max_\w*tokens\b.{0,40}(too large|must be (less|at most|<=)|cannot be greater|maximum allow)"
)
_UNANSWERED = (
    r"^\w*(Timeout|Connection)|Server disconnected|Connection (error|reset)"
    r"|Error converting to valid response"  # a reply came, but litellm could not read it
)
_UNREACHED = ("ConnectError", "ConnectTimeout", "ConnectionRefusedError", "gaierror")
#: A client or gateway gave up waiting, while the model may have gone on.
_TIMEOUTS = (408, 504, 524)


@dataclass(frozen=True)
class Failure:
    """A failed request.

    Args:
        message: What users may be shown.
        body: The provider's whole answer, which is searched but never shown.
        unbilled: Whether the request is known to have failed, or never reached the provider.
    """

    message: str
    body: str
    status: int | None
    headers: Mapping[str, str]
    unbilled: bool

    @classmethod
    def of(cls, error: Exception, message: str) -> "Failure":
        """Read the innermost HTTP response: litellm's wrappers change statuses and drop codes."""
        status = getattr(error, "status_code", None)
        body, headers = "", {}
        for cause in _causes(error):
            response = getattr(cause, "response", None)
            with suppress(AttributeError, RuntimeError):  # it is no response, or was never read
                # litellm attaches made-up responses, without headers, to errors of its own.
                if response is not None and response.status_code >= 400 and response.headers:
                    headers = {name.lower(): value for name, value in response.headers.items()}
                    status, body = response.status_code, response.text
        status = status if isinstance(status, int) else None
        if isinstance(error, TimeoutError | ConnectionError):
            status = 408
        # litellm also gives a status to a dropped connection, and to a reply that it cannot read.
        made_up = type(error).__module__.startswith("litellm") and not headers
        failed = not made_up and status not in (None, *_TIMEOUTS)
        unreached = any(type(cause).__name__ in _UNREACHED for cause in _causes(error))
        return cls(message, body, status, headers, unbilled=failed or unreached)

    def says(self, pattern: str) -> bool:
        return re.search(pattern, f"{self.message}\n{self.body}", re.I) is not None

    def withheld_reply(self) -> Completion | None:
        """Groq sends an error in place of a reply that is cut off or does not fit the schema."""
        if not self.says("json_validate_failed|tool_use_failed"):
            return None
        return Completion("", "length" if self.says("max completion tokens reached") else "error")

    def explained(self, model: str) -> LLMError | None:
        """The error for a failure whose cause is known, or `None` for any other."""
        status, message, provider = self.status, self.message, f"The provider of {model!r}"
        if status == 403 and self.says(_MODERATED):
            return LLMError(f"{provider} blocked the request in moderation. {message}")
        if status == 402 or self.says(_NO_CREDIT):
            return LLMError(f"{provider} says that the credit or quota is used up. {message}")
        if status == 429 and self.says(_DAILY_QUOTA):
            return LLMError(f"{provider} says that the daily quota is used up. {message}")
        if status == 401 or self.says(_BAD_KEY):
            return LLMError(f"{provider} refused the API key. {message}")
        if status == 403:
            return LLMError(f"{provider} denies access to this model. {message}")
        if status == 413 or self.says("request too large" if status == 429 else _TOO_LONG):
            return TooLong(message)
        if self.says("ContentPolicyViolation"):
            return Refused(f"the provider's content filter refused the request ({message})")
        if status == 429:
            return Throttled(message, wait=self._asked_wait())
        if status in (408, 409) or (status or 0) >= 500 or self.says(_UNANSWERED):
            return Transient(message, wait=self._asked_wait(), answered=self.unbilled)
        return None

    def _asked_wait(self) -> float | None:
        with suppress(ValueError):
            return float(self.headers.get("retry-after-ms", "")) / 1000
        value = self.headers.get("retry-after", "")
        with suppress(ValueError):
            return float(value)
        with suppress(ValueError):
            return parsedate_to_datetime(value).timestamp() - time.time()
        delay = re.search(r"retryDelay\W+(\d+(\.\d+)?)s", f"{self.body} {self.message}")
        return float(delay[1]) if delay else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__
