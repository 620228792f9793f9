"""A text as the columns that the Gaussian process reads."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ax_elicit.models.similarity import similarity
from ax_elicit.state.records import Feature

#: The n-th text has the id n / ID_STEPS. Any other value stands for a text not yet written, so an
#: optimizer that starts at random and sees no gradient along the ids asks about new texts.
ID_STEPS = 2**20


class Embedding:
    """One text parameter as columns: its ratings, then an id.

    Args:
        view: Gives what the rater reads of a text.
        known: The texts with results, which set the weights of the wording's n-grams.
    """

    def __init__(
        self,
        name: str,
        features: Sequence[Feature],
        view: Callable[[str], str],
        known: Sequence[str],
        rate: Callable[[Sequence[Feature], Sequence[str]], NDArray[np.float64]],
    ) -> None:
        self.name = name
        self.features = features
        self.columns = [f"{name}: {feature.name}" for feature in self.features]
        self.id_column = f"{name} (wording)"
        self._view, self._rate = view, rate
        self._texts = list(dict.fromkeys(known))
        self._ids = {text: i for i, text in enumerate(self._texts, 1)}
        self._known = len(self._texts)
        self._gram = torch.empty(0)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Ax copies the configs of transforms and models

    def ratings(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """`len(texts) x len(features)`. The LLM rates the texts that it has not seen."""
        return self._rate(self.features, texts)

    def encode(self, texts: Sequence[str]) -> dict[str, list[float]]:
        """The values of each column."""
        values = dict(zip(self.columns, self.ratings(texts).T.tolist(), strict=True))
        for text in texts:
            if text not in self._ids:
                self._texts.append(text)
                self._ids[text] = len(self._texts)
        return values | {self.id_column: [self._ids[text] / ID_STEPS for text in texts]}

    def decode(self, id_: float) -> str | None:
        """The text with that id, if there is one."""
        number = id_ * ID_STEPS
        known = number.is_integer() and 1 <= number <= len(self._texts)
        return self._texts[int(number) - 1] if known else None

    def similarity(self, ids1: Tensor, ids2: Tensor) -> Tensor:
        """See `kernel.Similarity`. A text not yet written is the average of those with results."""
        n = len(self._texts)
        if len(self._gram) != n + 1:
            gram = similarity([self._view(text) for text in self._texts], self._known)
            mixture = np.vstack([(np.arange(n) < self._known) / self._known, np.eye(n)])
            self._gram = torch.from_numpy(mixture @ gram @ mixture.T)

        def rows(ids: Tensor) -> Tensor:
            numbers = ids * ID_STEPS
            known = (numbers == numbers.round()) & (numbers >= 1) & (numbers <= n)
            return torch.where(known, numbers, 0).long() if known.any() else torch.tensor([0])

        return self._gram[rows(ids1).unsqueeze(-1), rows(ids2).unsqueeze(-2)]
