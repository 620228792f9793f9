"""The embedded models: a small writer, and an entailment model that rates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ax_elicit.errors import LLMError, require_extra
from ax_elicit.llm.backend import Completion, Prompt

WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RATER = "facebook/bart-large-mnli"
CONTRADICTED, NEUTRAL, ENTAILED = range(3)


def is_local(model: object) -> bool:
    """Whether this is a name that asks for the embedded models."""
    return isinstance(model, str) and model.partition(":")[0] == "local"


class Local:
    """Loads each model on first use, and once in a process."""

    price: Sequence[float] | None = (0.0, 0.0)

    def __init__(self, model: str) -> None:
        require_extra(
            "local", f"llm={model!r}", "onnxruntime_genai", "onnx", "onnx_ir", "transformers"
        )
        self._writer = model.partition(":")[2] or WRITER

    def complete(self, prompt: Prompt) -> Completion:
        from ax_elicit.llm.local.writer import load_writer

        try:
            return load_writer(self._writer).complete(prompt)
        except RuntimeError as error:
            raise LLMError(f"The local writer {self._writer!r} failed: {error}") from error

    def entail(self, text: str, claims: Sequence[str]) -> NDArray[np.float64]:
        """See `Entailment.probabilities`."""
        from ax_elicit.llm.local.entailment import load_entailment

        return load_entailment(RATER).probabilities(text, claims)
