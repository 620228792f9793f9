"""The Ax adapter over text arms."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from ax.adapter.registry import MBM_X_trans
from ax.adapter.transforms.derelativize import Derelativize
from ax.adapter.transforms.standardize_y import StandardizeY
from ax.adapter.transforms.winsorize import Winsorize
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.types import TModelPredict
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec
from ax.generators.torch.botorch_modular.utils import ModelConfig
from ax.utils.common.constants import Keys
from numpy.typing import NDArray

from ax_elicit.core.context import Context
from ax_elicit.core.goal import Weights
from ax_elicit.core.history import History
from ax_elicit.core.method import Surrogate
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.results import Results
from ax_elicit.methods import Paper
from ax_elicit.methods.elicit.directed import Directed
from ax_elicit.models.embedding import Embedding
from ax_elicit.models.gp import TextGP
from ax_elicit.models.standings import Standings
from ax_elicit.plugin.adapter import ResultsAdapter
from ax_elicit.plugin.attachment import open_run, working
from ax_elicit.plugin.ordinary import AxOrdinary
from ax_elicit.plugin.parameter import fixed_values
from ax_elicit.plugin.reading import read_history
from ax_elicit.plugin.transform import TextToFeatures
from ax_elicit.space.ratings import Job
from ax_elicit.state.records import Candidate, Feature

#: The most arms that a feature's effect is averaged over.
EFFECT_ARMS = 100
#: Ordinary parameters are used as found, so they get a harder search than targets do.
MIXED_SEARCH = {"num_restarts": 8, "raw_samples": 256}


def context_of(
    experiment: Experiment,
    history: History | None = None,
    fit: Callable[[], Surrogate] | None = None,
) -> Context:
    """The context of the latest round. By default, it fits a new adapter whenever it is asked."""
    run = open_run(experiment)
    history = history or read_history(experiment, run)
    ordinary = AxOrdinary(experiment.search_space, run.setup, history.fixed)
    fit = fit or partial(TextArmAdapter, experiment, history.results)
    return Context(run, history, ordinary, fit, run.round.index if run.round else 0)


class TextArmAdapter(ResultsAdapter):
    """A BoTorch model of the experiment's results in the space of its latest round.

    It predicts, cross-validates and feeds analyses like any `TorchAdapter`, with texts as
    parameter values. It also embeds texts, and turns feature vectors into new ones. See
    `ResultsAdapter` for its arguments.

    Example:
        >>> ratings = TextArmAdapter(experiment).embed("prompt", ["Pick a team for {ticket}"])
    """

    generator: BoTorchGenerator

    def _model(self, experiment: Experiment, results: Results) -> dict[str, Any]:
        self._own_experiment, self._results = experiment, results
        self._run = run = open_run(experiment)
        self._settings = run.setup.method.surrogate_settings
        context = self._context()
        self._rules = context.history.rules
        fitted = set(results.representatives)
        self.embeddings = {
            name: Embedding(
                name,
                run.features(name),
                rules.view,
                [text for arm, text in results.texts(name).items() if arm in fitted],
                partial(self._rate, name),
            )
            for name, rules in self._rules.items()
        }
        ends = np.cumsum([len(e.columns) + 1 for e in self.embeddings.values()])
        text_kernel = self._settings.wording or not all(
            embedding.features for embedding in self.embeddings.values()
        )
        similarities = {
            int(end) - 1: e.similarity
            for end, e in zip(ends, self.embeddings.values(), strict=True)
        }
        prior = [w for name in self.embeddings for w in (*context.past_effects(name)[:, 0], 0.0)]
        signs = {metric: np.sign(w) for metric, w in results.goal.objectives[0].items()}
        priors = {metric: [sign * w for w in prior] for metric, sign in signs.items() if any(prior)}
        options = {"similarities": similarities, "text_kernel": text_kernel, "priors": priors}
        model = ModelConfig(TextGP, options, name="TextGP")
        # Ax would also bend constrained metrics, whose effects would then lose their units.
        y_transforms = [Derelativize, *[Winsorize] * text_kernel, StandardizeY]
        return {
            "generator": BoTorchGenerator(surrogate_spec=SurrogateSpec(model_configs=[model])),
            "transforms": [TextToFeatures, *MBM_X_trans, *y_transforms],
            "transform_configs": super()._model(experiment, results)["transform_configs"]
            | {"TextToFeatures": {"embeddings": list(self.embeddings.values())}},
        }

    def predict(
        self,
        observation_features: list[ObservationFeatures],
        use_posterior_predictive: bool = False,
    ) -> TModelPredict:
        """The GP's prediction, or for an arm with results the estimate that `best` goes by."""
        means, covariances = super().predict(observation_features, use_posterior_predictive)
        if self._searching:  # Ax predicts its best point after each search, which nobody reads
            return means, covariances
        measured = {frozenset(self._results.arms[a].items()): a for a in self._results.means.index}
        for i, point in enumerate(observation_features):
            arm = measured.get(frozenset(point.parameters.items()))
            for metric in means if arm and not use_posterior_predictive else ():
                if found := self._standings.prediction(str(arm), metric):
                    means[metric][i], covariances[metric][metric][i] = found
        return means, covariances

    @cached_property
    def _standings(self) -> Standings:
        history = read_history(self._own_experiment, self._run, self._results)
        return Standings(self._run, history, history.goal.objectives[0])

    def embed(self, name: str, texts: Sequence[str]) -> NDArray[np.float64]:
        """The ratings of `texts` on `embeddings[name].features`. New texts cost a request."""
        return self.embeddings[name].ratings(texts)

    def targets(self, n: int, pending: Sequence[Arm], fixed: Arm) -> list[Candidate]:
        """`n` points of high joint acquisition value, as candidates that have no drafts yet."""
        space = self._own_experiment.search_space
        written = {name: e for name, e in self.embeddings.items() if name not in fixed}
        tunable = space.tunable_parameters.keys() - fixed.keys()
        search = MIXED_SEARCH if tunable else self._settings.search
        if not tunable and not any(embedding.features for embedding in written.values()):
            points: list[dict[str, Any]] = [fixed_values(space) | fixed] * n
        else:
            generated = self._generate(n, pending, fixed, **search)
            points = [arm.parameters | fixed for arm in generated.arms]
            if space.is_hierarchical:  # Ax has moved our columns to the metadata
                metadata: Any = generated.candidate_metadata_by_arm_signature
                for point, arm in zip(points, generated.arms, strict=True):
                    full = metadata[arm.signature][Keys.FULL_PARAMETERIZATION]
                    point |= {c: full[c] for e in written.values() for c in e.columns if c in full}
        ordinary = space.parameters.keys() - written.keys()
        return [
            Candidate(
                parameters={name: value for name, value in point.items() if name in ordinary},
                targets={
                    name: self.embed(name, [point[name]])[0].tolist()
                    if name in point
                    else [point[column] for column in embedding.columns]
                    for name, embedding in written.items()
                },
            )
            for point in points
        ]

    def realize(self, slots: Sequence[Candidate], pending: Sequence[Arm] = ()) -> list[Candidate]:
        """Have the LLM write new texts to meet the candidates' targets."""
        method = self._run.setup.method
        with working(self._own_experiment, self._run):
            writer = method if isinstance(method, Paper) else Directed()
            return writer.realize(self._context(pending), slots)

    def _context(self, pending: Sequence[Arm] = ()) -> Context:
        history = read_history(self._own_experiment, self._run, self._results, pending)
        return context_of(self._own_experiment, history, lambda: self)

    def _rate(
        self, name: str, features: Sequence[Feature], texts: Sequence[str]
    ) -> NDArray[np.float64]:
        rules, ratings = self._rules[name], self._run.ratings
        job = Job(features, list(map(rules.view, texts)))
        ratings.measure(rules, texts)
        if any(ratings.missing([job])):
            with working(self._own_experiment, self._run):
                self._context().rate(name, [features], texts)
        return ratings.lookup(features, job.views)

    def acquisition_values(self, candidates: Sequence[Arm], pending: Sequence[Arm]) -> list[float]:
        """The value of evaluating each candidate in addition to the pending arms."""
        for name, embedding in self.embeddings.items():  # in one batch
            embedding.encode([str(arm[name]) for arm in (*candidates, *pending)])
        return super().acquisition_values(candidates, pending)

    def feature_importances(self, metric_signature: str) -> dict[str, float]:
        """Inverse lengthscales that sum to 1. The wording has none, and is left out."""
        model = self._metric_model(metric_signature)
        ids = {embedding.id_column for embedding in self.embeddings.values()}
        inverse = 1 / model.covar_module.lengthscale.detach().flatten()
        shares = inverse[inverse > 0] / inverse.sum()
        return dict(zip((p for p in self.parameters if p not in ids), shares.tolist(), strict=True))

    def feature_effects(self, name: str, weights: Weights) -> list[tuple[float, float]]:
        """For each feature of a text, what raising it does to a weighted sum of metrics.

        That is the mean and the standard deviation of the change from the feature's lowest rating
        so far to its highest, averaged over the arms.
        """
        surrogate = self.generator.surrogate
        scales = cast(StandardizeY, self.transforms["StandardizeY"]).Ystd
        X = surrogate.Xs[0][-EFFECT_ARMS:].clone()
        for embedding in self.embeddings.values():  # the same unwritten text on both sides
            X[:, self.parameters.index(embedding.id_column)] = 0
        contrast = torch.tensor([-1.0, 1.0]).double().repeat_interleave(len(X)) / len(X)
        effects = []
        for column in map(self.parameters.index, self.embeddings[name].columns):
            pairs, seen = X.repeat(2, 1), surrogate.Xs[0][:, column]
            pairs[: len(X), column], pairs[len(X) :, column] = seen.min(), seen.max()
            mean = variance = 0.0
            for metric, weight in weights.items():
                with torch.no_grad():
                    joint = self._metric_model(metric).posterior(pairs).distribution
                    mean += weight * scales[metric] * float(contrast @ joint.mean)
                    spread = float(contrast @ joint.covariance_matrix @ contrast)
                variance += (weight * scales[metric]) ** 2 * max(spread, 0.0)
            effects.append((mean, variance**0.5))
        return effects

    def _metric_model(self, metric: str) -> Any:
        model = self.generator.surrogate.model
        return getattr(model, "models", [model])[self.outcomes.index(metric)]
