"""A BoTorch model of an experiment's results."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd
from ax.adapter.registry import MBM_X_trans, Y_trans
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.core.optimization_config import MultiObjectiveOptimizationConfig, OptimizationConfig
from ax.exceptions.core import SearchSpaceExhausted
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from botorch.utils.sampling import manual_seed

from ax_elicit.core.ordinary import Arm
from ax_elicit.core.results import Results
from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.models.hypervolume import load_hypervolume_code
from ax_elicit.plugin import compat
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.reading import read_results


class ResultsAdapter(compat.AdapterBase):
    """Ax's default model, on the usable results less their drift and their outliers.

    Args:
        experiment: An experiment that `configure` or `strategy` has set up.
        data: Defaults to the experiment's.

    Raises:
        ElicitError: Fewer than two arms have results.
    """

    _searching = False

    def __init__(self, experiment: Experiment, data: Data | Results | None = None) -> None:
        results = data if isinstance(data, Results) else read_results(experiment, data)
        if not results.can_model:
            raise ElicitError("A model needs results for at least two arms.")
        if len(results.goal.objectives) > 1:
            load_hypervolume_code(compat.compile_hypervolume_code)
        model = self._model(experiment, results)
        with manual_seed(open_run(experiment).setup.random_seed):
            super().__init__(
                experiment=experiment,
                data=_data(experiment, results),
                optimization_config=_measurable(experiment, results),
                **model,
            )
        if left_out := self.out_of_design():
            warnings.warn(
                f"The model leaves out these (trial, arm) pairs, whose ordinary parameters are "
                f"outside the search space: {left_out}",
                ElicitWarning,
                stacklevel=2,
            )

    def _model(self, experiment: Experiment, results: Results) -> dict[str, Any]:
        """The generator and the transforms, as arguments of `TorchAdapter`."""
        return {
            "generator": BoTorchGenerator(),
            "transforms": [*MBM_X_trans, *Y_trans],
            "transform_configs": {"Winsorize": {"derelativize_with_raw_status_quo": True}},
        }

    def suggest(self, pending: Sequence[Arm], fixed: Arm) -> list[Arm]:
        """The point of highest acquisition value, unless BoTorch finds none left."""
        try:
            return [arm.parameters for arm in self._generate(1, pending, fixed).arms]
        except SearchSpaceExhausted:
            return []

    def _generate(self, n: int, pending: Sequence[Arm], fixed: Arm, **search: Any) -> GeneratorRun:
        self._searching = True
        try:
            return self.gen(
                n,
                pending_observations=self._pending(pending),
                fixed_features=ObservationFeatures(dict(fixed)) if fixed else None,
                model_gen_options={"optimizer_kwargs": search},
            )
        finally:
            self._searching = False

    def acquisition_values(self, candidates: Sequence[Arm], pending: Sequence[Arm]) -> list[float]:
        """The value of evaluating each candidate in addition to the pending arms."""
        return self.evaluate_acquisition_function(
            [ObservationFeatures(dict(candidate)) for candidate in candidates],
            pending_observations=self._pending(pending),
        )

    def _pending(self, arms: Sequence[Arm]) -> dict[str, list[ObservationFeatures]]:
        return {m: [ObservationFeatures(dict(arm)) for arm in arms] for m in self.outcomes if arms}


def _data(experiment: Experiment, results: Results) -> Data:
    """One result for each arm, filed under its last trial. Noise must be known for all or none."""
    means, errors = (
        table.loc[results.representatives, results.modelled]
        for table in (results.means, results.errors)
    )
    parts = {"mean": means.stack(), "sem": errors.fillna((errors**2).mean() ** 0.5).stack()}
    rows = pd.DataFrame(parts).dropna(subset="mean").reset_index()
    last = {arm: trial for trial, arm in results.observed.index}
    rows["trial_index"] = rows["arm_name"].map(last)
    names = {metric.signature: name for name, metric in experiment.metrics.items()}
    return Data(df=rows.assign(metric_name=rows["metric_signature"].map(names)))


def _measurable(experiment: Experiment, results: Results) -> OptimizationConfig:
    """The optimization config, less the constraints for which data is still to come."""
    config: Any = experiment.optimization_config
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
    return config.clone_with_args(**kept)
