"""The Ax adapter over text arms."""

import warnings
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from ax.adapter.registry import MBM_X_trans, Y_trans
from ax.adapter.torch import TorchAdapter
from ax.adapter.transforms.derelativize import Derelativize
from ax.adapter.transforms.standardize_y import StandardizeY
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.optimization_config import OptimizationConfig
from ax.core.types import TParameterization
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec
from ax.generators.torch.botorch_modular.utils import ModelConfig
from ax.utils.common.constants import Keys
from botorch.utils.sampling import manual_seed
from numpy.typing import NDArray

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.methods import Elicit, Paper
from ax_elicit.plugin.journal import Slot
from ax_elicit.plugin.realize import realize
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.plugin.transform import Embedding, TextToFeatures
from ax_elicit.space.gp import TextGP

_PUBLISHED_SEARCH = {"num_restarts": 20, "raw_samples": 512, "sequential": False}
#: Writers miss their targets by far more than a light search does.
_LIGHT_SEARCH = {"num_restarts": 2, "raw_samples": 64, "options": {"maxiter": 5}}


class TextArmAdapter(TorchAdapter):
    """A BoTorch model of the experiment's results in the space of its latest round.

    It predicts, cross-validates and feeds analyses like any `TorchAdapter`, with texts as
    parameter values. It fits on first use: Ax asks for the adapter in the middle of saving, when a
    fit would be wasted and a request to the LLM could fail.

    Args:
        experiment: An experiment that `configure` or `strategy` has set up.
        data: Defaults to the experiment's.
    """

    def __init__(self, experiment: Experiment, data: Data | Results | None = None) -> None:
        self._results = data if isinstance(data, Results) else Results(experiment, data)
        self._unfitted = True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not self.__dict__.get("_unfitted"):
            raise AttributeError(name)
        before = dict(self.__dict__)
        self._unfitted = False
        try:
            self._build()
        except BaseException:
            self.__dict__ = before
            raise
        return getattr(self, name)

    def _build(self) -> None:
        results = self._results
        if not results.can_model:
            raise ElicitError("A model needs results for at least two arms.")
        run = Run.of(results.experiment)
        self._method = run.setup.method if isinstance(run.setup.method, Paper) else Elicit()
        arms = [results.parameters(arm) for arm in results.means.index]
        self.embeddings = {
            name: Embedding(run, name, [str(arm[name]) for arm in arms]) for name in run.setup.texts
        }
        ends = np.cumsum([len(e.columns) + 1 for e in self.embeddings.values()])
        text_kernel = self._method.text_kernel or not all(
            embedding.features for embedding in self.embeddings.values()
        )
        similarities = {
            int(end) - 1: e.similarity
            for end, e in zip(ends, self.embeddings.values(), strict=True)
        }
        model = ModelConfig(
            TextGP, {"similarities": similarities, "text_kernel": text_kernel}, name="TextGP"
        )
        y_transforms = Y_trans if text_kernel else [Derelativize, StandardizeY]
        with manual_seed(run.setup.random_seed):
            super().__init__(
                experiment=results.experiment,
                data=results.data(),
                generator=BoTorchGenerator(surrogate_spec=SurrogateSpec(model_configs=[model])),
                transforms=[TextToFeatures, *MBM_X_trans, *y_transforms],
                transform_configs={
                    "TextToFeatures": {"embeddings": list(self.embeddings.values())}
                },
                optimization_config=_measurable(results),
            )
        if left_out := self._training_data.arm_data.index[
            ~np.array(self.training_in_design)
        ].tolist():
            warnings.warn(
                f"The model leaves out these (trial, arm) pairs, whose ordinary parameters are "
                f"outside the search space: {left_out}",
                ElicitWarning,
                stacklevel=2,
            )

    def _set_status_quo(self, experiment: Experiment) -> None:
        """Use any measurement of the status quo. Ax wants one in the trial it deems the target."""
        self._status_quo_name = self._results.status_quo
        self._status_quo = None
        if self._status_quo_name in self._results.means.index:
            measured = self._training_data.filter_by_arm_names([self._status_quo_name])
            self._status_quo = max(
                reversed(measured.convert_to_list_of_observations()),
                key=lambda observation: len(observation.data.means),
            )

    def embed(self, name: str, texts: Sequence[str]) -> NDArray[np.float64]:
        """The ratings of `texts` on `embeddings[name].features`. New texts cost a request."""
        return self.embeddings[name].ratings(texts)

    def targets(
        self, n: int, pending: Sequence[TParameterization], fixed: TParameterization
    ) -> list[Slot]:
        """`n` points of high joint acquisition value, as slots that have no drafts yet."""
        written = {name: e for name, e in self.embeddings.items() if name not in fixed}
        tunable = self._search_space.tunable_parameters.keys() - fixed.keys()
        search = _PUBLISHED_SEARCH if self._method.exact_fits else _LIGHT_SEARCH
        if tunable:  # these are used as found, and mixed optimizers take other options
            search = {"num_restarts": 8, "raw_samples": 256}
        if not tunable and not any(embedding.features for embedding in written.values()):
            others = {k: p.value for k, p in self._search_space.parameters.items()}
            points = [others | fixed] * n
        else:
            generated = self.gen(
                n,
                pending_observations=self._pending(pending),
                fixed_features=ObservationFeatures(dict(fixed)) if fixed else None,
                model_gen_options={"optimizer_kwargs": dict(search)},
            )
            points = [arm.parameters | fixed for arm in generated.arms]
            if self._search_space.is_hierarchical:  # Ax has moved our columns to the metadata
                metadata = generated.candidate_metadata_by_arm_signature
                for point, arm in zip(points, generated.arms, strict=True):
                    full = metadata[arm.signature][Keys.FULL_PARAMETERIZATION]
                    point |= {c: full[c] for e in written.values() for c in e.columns if c in full}
                points = list(islice(cycle(points), n))
        ordinary = self._search_space.parameters.keys() - written.keys()
        return [
            Slot(
                parameters={name: value for name, value in point.items() if name in ordinary},
                targets={
                    name: self.embed(name, [point[name]])[0].tolist()
                    if name in point
                    else [point[column] for column in embedding.columns]
                    for name, embedding in written.items()
                },
                drafts={},
            )
            for point in points
        ]

    def realize(
        self, slots: Sequence[Slot], pending: Sequence[TParameterization] = ()
    ) -> list[Slot]:
        """Have the LLM write new texts to meet the slots' targets."""
        return realize(self._results, self.embeddings, self._method, slots, pending)

    def acquisition_values(
        self, candidates: Sequence[TParameterization], pending: Sequence[TParameterization]
    ) -> list[float]:
        """The value of evaluating each candidate in addition to the pending arms."""
        for name, embedding in self.embeddings.items():  # in one batch
            embedding.encode([str(arm[name]) for arm in (*candidates, *pending)])
        return self.evaluate_acquisition_function(
            [ObservationFeatures(dict(candidate)) for candidate in candidates],
            pending_observations=self._pending(pending),
        )

    def feature_importances(self, metric_signature: str) -> dict[str, float]:
        """Inverse lengthscales that sum to 1. The wording has none, and is left out."""
        model = self.generator.surrogate.model
        model = getattr(model, "models", [model])[self.outcomes.index(metric_signature)]
        ids = {embedding.id_column for embedding in self.embeddings.values()}
        inverse = 1 / model.covar_module.lengthscale.detach().flatten()
        shares = inverse[inverse > 0] / inverse.sum()
        return dict(zip((p for p in self.parameters if p not in ids), shares.tolist(), strict=True))

    def _pending(self, arms: Sequence[TParameterization]) -> dict[str, list[ObservationFeatures]]:
        return {m: [ObservationFeatures(dict(arm)) for arm in arms] for m in self.outcomes if arms}


def _measurable(results: Results) -> OptimizationConfig:
    """The optimization config, less the constraints for which data is still to come."""
    config = results.goal.config.clone()
    metrics = list(results.goal.metrics)

    def has_data(constraint: Any) -> bool:
        arms = results.complete([*dict.fromkeys([*metrics, *constraint.metric_signatures])])
        if results.status_quo in arms if constraint.relative else arms:
            metrics.extend(constraint.metric_signatures)
            return True
        return False

    config.outcome_constraints = list(filter(has_data, config.outcome_constraints))
    if config.is_moo_problem:
        config.objective_thresholds = list(filter(has_data, config.objective_thresholds))
    return config
