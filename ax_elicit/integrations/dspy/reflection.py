"""A DSPy LM as the LLM that writes the instructions."""

from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import dspy
from ax.core.llm_provider import LLMMessage
from dspy.adapters import Prompt
from dspy.clients.requests import build_request
from dspy.lm15 import Message

from ax_elicit.llm import LLM


def as_llm(model: Any) -> LLM:
    """A DSPy LM, or any form of the `llm=` argument, as an `LLM`."""
    if not isinstance(model, dspy.BaseLM):
        return LLM.of(model)
    # The LM keeps its own temperature. Its key is named only so that errors do not show it.
    key = model.kwargs.get("api_key")
    return LLM(ReflectionLM(model), temperature=None, api_key=key if isinstance(key, str) else None)


class ReflectionLM:
    """An Ax `LLMProvider` that calls a DSPy LM, under the DSPy settings in force at its making."""

    def __init__(self, lm: dspy.BaseLM) -> None:
        self._lm = lm
        self._context = copy_context()

    def generate(self, messages: Sequence[LLMMessage], **arguments: Any) -> LLMMessage:
        """The LM's reply to a chat."""
        try:
            return self._context.copy().run(self._generate, messages, arguments)
        except dspy.LMError as error:
            error.status_code = error.status  # the name by which failures are sorted
            raise

    def _generate(self, messages: Sequence[LLMMessage], arguments: dict[str, Any]) -> LLMMessage:
        if not self._lm.supports_response_schema:
            arguments.pop("response_format", None)
        turns = [
            Message.assistant(turn.content)
            if turn.role == "assistant"
            else Message.user(turn.content)
            for turn in messages
        ]
        request = build_request(self._lm, Prompt(system=None, messages=tuple(turns)), arguments)
        # DSPy's cache would answer a request for another draft with the same draft.
        response = self._lm(request, cache=False)
        usage = {
            "prompt_tokens": response.usage.input_tokens,
            "completion_tokens": response.usage.output_tokens,
        }
        metadata = {"finish_reason": response.finish_reason, "usage": usage}
        return LLMMessage("assistant", response.text or "", metadata=metadata)
