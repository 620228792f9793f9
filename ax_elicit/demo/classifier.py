"""A small model that labels texts as an instruction tells it to."""

import csv
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from ax_elicit.llm.local.hub import load_pretrained

TARGET = "google/flan-t5-base"
BATCH = 20


@lru_cache(maxsize=1)
def _load(name: str) -> tuple[Any, Any]:
    return load_pretrained(name, AutoTokenizer), load_pretrained(name, AutoModelForSeq2SeqLM)


class Classifier:
    """Answers with the label whose first token is the most probable.

    Args:
        examples: A CSV file with the columns `split`, `label` and `text`.
        layout: The model's input, with the fields `instruction` and `text`.
    """

    def __init__(self, examples: Path, layout: str, model: str = TARGET) -> None:
        with examples.open(encoding="utf-8", newline="") as file:
            self.examples = sorted(csv.DictReader(file), key=lambda row: len(row["text"]))
        self._layout = layout
        self._tokenizer, self._model = _load(model)
        self._labels = sorted({row["label"] for row in self.examples})
        self._tokens = [self._tokenizer.encode(label)[0] for label in self._labels]

    def accuracy(self, instruction: str, split: str = "search", temperature: float = 0) -> float:
        """The share of a split's examples that get their own label.

        At a `temperature` above 0, it is the share to be expected if labels were sampled.
        """
        rows = [row for row in self.examples if row["split"] == split]
        correct = 0.0
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            inputs = [self._layout.format(instruction=instruction, text=r["text"]) for r in batch]
            with torch.inference_mode():
                logits = self._model(
                    **self._tokenizer(inputs, padding=True, return_tensors="pt"),
                    decoder_input_ids=torch.zeros(len(batch), 1, dtype=torch.long),
                    use_cache=False,
                ).logits
            scores = logits[:, 0, self._tokens].double()
            labels = torch.tensor([self._labels.index(row["label"]) for row in batch])
            if temperature:
                chances = (scores / temperature).softmax(dim=-1)
                correct += float(chances[torch.arange(len(batch)), labels].sum())
            else:
                correct += int((scores.argmax(dim=-1) == labels).sum())
        return correct / len(rows)
