"""The small language model that an instruction steers, and a disk cache that all runs share."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import diskcache
import torch

from benchmarks.runner import folder

#: flan-t5-small stays near chance, whatever the instruction.
MODEL = "google/flan-t5-base"
LABELS = ("A", "B", "C")
LAYOUT = "Request: {request}\n\n{instruction}"
#: Requests in one forward pass. They are sorted by length, so little of it is padding.
CHUNK = 10


@cache
def load() -> tuple[Any, Any]:
    """The model, which gives logits only for the labels' first tokens, and its tokenizer."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval().to(torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rows = model.lm_head.weight[[tokenizer.encode(label)[0] for label in LABELS]]
    model.lm_head.weight = torch.nn.Parameter(rows.detach())
    return model, tokenizer


@torch.inference_mode()
def label(instruction: str, requests: Sequence[str]) -> list[str]:
    """For each request, the label whose first token is the most probable."""
    model, tokenizer = load()
    keys = {r: (MODEL, LAYOUT.format(instruction=instruction, request=r)) for r in requests}
    with diskcache.Cache(folder() / "evalset" / "labels") as kept:
        new = sorted((key for key in keys.values() if key not in kept), key=lambda k: len(k[1]))
        for start in range(0, len(new), CHUNK):
            chunk = new[start : start + CHUNK]
            logits = model(
                **tokenizer([text for _, text in chunk], padding=True, return_tensors="pt"),
                decoder_input_ids=torch.zeros(len(chunk), 1, dtype=torch.long),
                use_cache=False,
            ).logits
            for key, index in zip(chunk, logits[:, 0].argmax(dim=1).tolist(), strict=True):
                kept.add(key, LABELS[index])  # rounding depends on the chunk, so the first stands
        return [kept[keys[request]] for request in requests]
