"""A BoTorch model of an experiment's results."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ax.adapter.registry import MBM_X_trans, Y_trans
from ax.adapter.torch import TorchAdapter
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.core.optimization_config import MultiObjectiveOptimizationConfig, OptimizationConfig
from ax.core.types import TParameterization
from ax.exceptions.core import SearchSpaceExhausted
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from botorch.utils.sampling import manual_seed

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.plugin.hypervolume import load_hypervolume_code
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run


class ResultsAdapter(TorchAdapter):
    """Ax's default model, on the usable results less their drift.

    It fits on first use: Ax asks for the adapter in the middle of saving, when a fit would be
    wasted and a failure would leave an empty file.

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

    def _model(self) -> dict[str, Any]:
        """The generator and the transforms, as arguments of `TorchAdapter`."""
        return {
            "generator": BoTorchGenerator(),
            "transforms": [*MBM_X_trans, *Y_trans],
            "transform_configs": {"Winsorize": {"derelativize_with_raw_status_quo": True}},
        }

    def _build(self) -> None:
        results = self._results
        if not results.can_model:
            raise ElicitError("A model needs results for at least two arms.")
        if results.goal.config.is_moo_problem:
            load_hypervolume_code()
        with manual_seed(Run.of(results.experiment).setup.random_seed):
            super().__init__(
                experiment=results.experiment,
                data=results.data(),
                optimization_config=_measurable(results),
                **self._model(),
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
        if self._status_quo_name and self._status_quo_name in self._results.means.index:
            measured = self._training_data.filter_by_arm_names([self._status_quo_name])
            self._status_quo = max(
                reversed(measured.convert_to_list_of_observations()),
                key=lambda observation: len(observation.data.means),
            )

    def suggest(
        self, pending: Sequence[TParameterization], fixed: TParameterization
    ) -> list[TParameterization]:
        """The point of highest acquisition value, unless BoTorch finds none left."""
        try:
            return [arm.parameters for arm in self._generate(1, pending, fixed).arms]
        except SearchSpaceExhausted:
            return []

    def _generate(
        self, n: int, pending: Sequence[TParameterization], fixed: TParameterization, **search: Any
    ) -> GeneratorRun:
        return self.gen(
            n,
            pending_observations=self._pending(pending),
            fixed_features=ObservationFeatures(dict(fixed)) if fixed else None,
            model_gen_options={"optimizer_kwargs": search},
        )

    def acquisition_values(
        self, candidates: Sequence[TParameterization], pending: Sequence[TParameterization]
    ) -> list[float]:
        """The value of evaluating each candidate in addition to the pending arms."""
        return self.evaluate_acquisition_function(
            [ObservationFeatures(dict(candidate)) for candidate in candidates],
            pending_observations=self._pending(pending),
        )

    def _pending(self, arms: Sequence[TParameterization]) -> dict[str, list[ObservationFeatures]]:
        return {m: [ObservationFeatures(dict(arm)) for arm in arms] for m in self.outcomes if arms}


def _measurable(results: Results) -> OptimizationConfig:
    """The optimization config, less the constraints for which data is still to come."""
    config = results.goal.config
    metrics = list(results.goal.metrics)

    def has_data(constraint: Any) -> bool:
        if not set(constraint.metric_signatures) <= set(results.modelled):
            return False
        arms = results.complete([*dict.fromkeys([*metrics, *constraint.metric_signatures])])
        if results.status_quo in arms if constraint.relative else arms:
            metrics.extend(constraint.metric_signatures)
            return True
        return False

    kept = {"outcome_constraints": list(filter(has_data, config.outcome_constraints))}
    if isinstance(config, MultiObjectiveOptimizationConfig):
        kept["objective_thresholds"] = list(filter(has_data, config.objective_thresholds))
    return config.clone_with_args(**kept)  # type: ignore[arg-type]
