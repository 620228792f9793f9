"""A small model that labels texts as an instruction tells it to."""

import csv
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from ax_elicit.llm.local.hub import load_pretrained

TARGET = "google/flan-t5-base"
BATCH = 20

Row = Mapping[str, str]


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

    def split(self, name: str) -> list[Row]:
        """The `text` and `label` of each example in `"search"` or `"held-out"`."""
        return [
            {"text": r["text"], "label": r["label"]} for r in self.examples if r["split"] == name
        ]

    def check(self, instruction: str, example: Row) -> tuple[float, str]:
        """Whether an example gets its own label, and feedback on that."""
        answer, right = (
            self._labels[self._scores(instruction, [example]).argmax()],
            example["label"],
        )
        return float(answer == right), f"The model took {right} for {answer}." * (answer != right)

    def accuracy(self, instruction: str, split: str = "search", temperature: float = 0) -> float:
        """The share of a split's examples that get their own label.

        At a `temperature` above 0, it is the share to be expected if labels were sampled.
        """
        rows = self.split(split)
        scores = torch.cat(
            [self._scores(instruction, rows[i : i + BATCH]) for i in range(0, len(rows), BATCH)]
        )
        labels = torch.tensor([self._labels.index(row["label"]) for row in rows])
        if temperature:
            return float((scores / temperature).softmax(dim=-1)[range(len(rows)), labels].mean())
        return int((scores.argmax(dim=-1) == labels).sum()) / len(rows)

    def _scores(self, instruction: str, rows: Sequence[Row]) -> torch.Tensor:
        """The `len(rows) x labels` logits."""
        inputs = [self._layout.format(instruction=instruction, text=row["text"]) for row in rows]
        with torch.inference_mode():
            logits = self._model(
                **self._tokenizer(inputs, padding=True, return_tensors="pt"),
                decoder_input_ids=torch.zeros(len(rows), 1, dtype=torch.long),
                use_cache=False,
            ).logits
        return logits[:, 0, self._tokens].double()
