"""A natural-language-inference model, which rates far better than a small writer does."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ax_elicit.llm.local.hub import load_pretrained

#: Tokens of text in one pass. With a claim, this stays well inside the model's window.
WINDOW = 384


class Entailment:
    """Scores claims about a text."""

    def __init__(self, name: str) -> None:
        self._tokenizer = load_pretrained(name, AutoTokenizer)
        self._model = load_pretrained(name, AutoModelForSequenceClassification)
        labels = self._model.config.label2id
        self._order = [labels[name] for name in ("contradiction", "neutral", "entailment")]

    def probabilities(self, text: str, claims: Sequence[str]) -> NDArray[np.float64]:
        """`windows x claims x 3` probabilities of contradiction, neutrality and entailment.

        A long text is read whole, window by window.
        """
        tokens = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        windows = []
        for start in range(0, max(len(tokens), 1), WINDOW):
            passage = self._tokenizer.decode(tokens[start : start + WINDOW])
            pairs = self._tokenizer(
                [passage] * len(claims),
                list(claims),
                padding=True,
                truncation="only_second",
                split_special_tokens=True,
                return_tensors="pt",
            )
            with torch.inference_mode():
                logits = self._model(**pairs, use_cache=False).logits[:, self._order]
            windows.append(logits.double().softmax(dim=-1).numpy())
        return np.stack(windows)


@lru_cache(maxsize=1)
def load_entailment(name: str) -> Entailment:
    """The entailment model of that name, downloaded if need be."""
    return Entailment(name)
