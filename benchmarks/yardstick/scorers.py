"""The small models behind the true scores, and a disk cache that all processes share."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import diskcache
import numpy as np
import torch

from benchmarks.runner import folder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENTAILER = "cross-encoder/nli-MiniLM2-L6-H768"
#: Texts in one forward pass. They are sorted by length, so little of it is padding.
CHUNK = 64


def store() -> diskcache.Cache:
    """Embeddings, entailments and the fitted click model, by their inputs."""
    return diskcache.Cache(folder() / "yardstick" / "scores")


@cache
def load(name: str) -> tuple[Any, Any]:
    """A model and its tokenizer."""
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    kind = AutoModel if name == ENCODER else AutoModelForSequenceClassification
    return kind.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def embed(texts: Sequence[str]) -> np.ndarray:
    """The `n x d` unit embeddings of the texts."""
    model, tokenizer = load(ENCODER)
    with store() as kept:
        if (key := (ENCODER, *texts)) not in kept:
            order, rows = np.argsort([len(text) for text in texts], kind="stable"), []
            for start in range(0, len(texts), CHUNK):
                chunk = [texts[i] for i in order[start : start + CHUNK]]
                tokens = tokenizer(chunk, padding=True, truncation=True, return_tensors="pt")
                states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
                rows.append(torch.nn.functional.normalize(states.sum(dim=1)))
            kept[key] = torch.cat(rows).numpy()[np.argsort(order)]
        return kept[key]


@torch.no_grad()
def entail(text: str, claims: Sequence[str]) -> np.ndarray:
    """For each claim, the probability that the text entails it."""
    model, tokenizer = load(ENTAILER)
    with store() as kept:
        if (key := (ENTAILER, text, *claims)) not in kept:
            tokens = tokenizer([text] * len(claims), claims, padding=True, return_tensors="pt")
            chances = model(**tokens).logits.double().softmax(dim=1)
            kept[key] = chances[:, model.config.label2id["entailment"]].numpy()
        return kept[key]
