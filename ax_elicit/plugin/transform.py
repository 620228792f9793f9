"""The transform that shows Ax's models a text as its ratings."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from ax.adapter.transforms.base import Transform
from ax.core.data_utils import ExperimentData
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from numpy.typing import NDArray
from torch import Tensor

from ax_elicit.plugin.run import Run
from ax_elicit.space.ratings import Job
from ax_elicit.space.similarity import similarity

#: The n-th text has the id n / ID_STEPS. Any other value stands for a text not yet written, so an
#: optimizer that starts at random and sees no gradient along the ids asks about new texts.
ID_STEPS = 2**20


class Embedding:
    """One text parameter as columns: its ratings, then an id.

    Args:
        known: The texts with results, which set the weights of the wording's n-grams.
    """

    def __init__(self, run: Run, name: str, known: Sequence[str]) -> None:
        self.name = name
        self.features = run.features(name)
        self.columns = [f"{name}: {feature.name}" for feature in self.features]
        self.id_column = f"{name} (wording)"
        self._run = run
        self._view = run.rules(name).view
        self._texts = list(dict.fromkeys(known))
        self._ids = {text: i for i, text in enumerate(self._texts, 1)}
        self._known = len(self._texts)
        self._gram = torch.empty(0)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Ax copies the configs of transforms and models

    def ratings(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """`len(texts) x len(features)`. The LLM rates the texts that it has not seen."""
        views = [self._view(text) for text in texts]
        ratings = self._run.ratings.lookup(self.features, views)
        if np.isnan(ratings).any():
            with self._run.working():
                self._run.rate(self.name, [Job(self.features, views)], ())
            ratings = self._run.ratings.lookup(self.features, views)
        return ratings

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
        """See `gp.Similarity`. A text not yet written is the average of those with results."""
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


class TextToFeatures(Transform):
    """Replaces each text with the columns of its `Embedding`, given as `config["embeddings"]`.

    Untransforming only looks texts up, as Ax does it many times for each candidate. A point that
    is no known text is a target, and keeps its columns.
    """

    config: Any

    def transform_search_space(self, search_space: SearchSpace) -> SearchSpace:
        embeddings = self.config["embeddings"]
        # Text columns go first: later transforms append theirs, so only leading indices are known.
        columns = [
            RangeParameter(column, ParameterType.FLOAT, 0.0, 1.0)
            for embedding in embeddings
            for column in (*embedding.columns, embedding.id_column)
        ]
        texts = {embedding.name for embedding in embeddings}
        others = [p for name, p in search_space.parameters.items() if name not in texts]
        return SearchSpace(
            columns + others, [c.clone() for c in search_space.parameter_constraints]
        )

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        arms = experiment_data.arm_data
        for embedding in self.config["embeddings"]:
            columns = embedding.encode(list(arms[embedding.name]))
            arms = arms.drop(columns=embedding.name).assign(**columns)
        return ExperimentData(arm_data=arms, observation_data=experiment_data.observation_data)

    def transform_observation_features(
        self, observation_features: list[ObservationFeatures]
    ) -> list[ObservationFeatures]:
        for embedding in self.config["embeddings"]:
            points = [o.parameters for o in observation_features if embedding.name in o.parameters]
            columns = embedding.encode([point[embedding.name] for point in points])
            for i, point in enumerate(points):
                del point[embedding.name]
                point.update({column: values[i] for column, values in columns.items()})
        return observation_features

    def untransform_observation_features(
        self, observation_features: list[ObservationFeatures]
    ) -> list[ObservationFeatures]:
        for embedding in self.config["embeddings"]:
            for point in (o.parameters for o in observation_features):
                text = embedding.decode(float(point.get(embedding.id_column) or 0))
                if text is not None:
                    for column in (*embedding.columns, embedding.id_column):
                        point.pop(column, None)
                    point[embedding.name] = text
        return observation_features
