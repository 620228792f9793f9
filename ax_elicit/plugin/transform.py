"""The transform that shows Ax's models a text as its ratings."""

from typing import Any

from ax.adapter.transforms.base import Transform
from ax.core.data_utils import ExperimentData
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ParameterType, RangeParameter
from ax.core.search_space import SearchSpace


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
