"""The Gaussian process over features, ordinary parameters and wording."""

import math
from collections.abc import Mapping
from typing import Any

from botorch.models import SingleTaskGP
from botorch.models.transforms.input import InputTransform
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from botorch.utils.datasets import SupervisedDataset
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.priors import LogNormalPrior
from torch import Tensor

from ax_elicit.models.kernel import Similarity, TextKernel

#: The typical variance of the noise, in units of the scores' own.
NOISE = 0.15


class TextGP(SingleTaskGP):
    """A single-output GP whose inputs include a column of ids for each text.

    Args:
        train_X: `n x d`, with every column but the ids in the unit interval after
            `input_transform`.
        train_Y: `n x 1`, standardized.
        train_Yvar: `n x 1`, if the noise is known.
        similarities: See `TextKernel`.
        text_kernel: If false, ignore the ids and use the paper's Matérn-5/2 with ARD.
    """

    _supports_batched_models = False

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None = None,
        input_transform: InputTransform | None = None,
        similarities: Mapping[int, Similarity] | None = None,
        text_kernel: bool = False,
    ) -> None:
        d, similarities = train_X.shape[-1], similarities or {}
        likelihood = None
        if text_kernel:
            kernel: Kernel = TextKernel(d, similarities)
            if train_Yvar is None:
                likelihood = GaussianLikelihood(
                    noise_prior=LogNormalPrior(math.log(NOISE) + 1.0, 1.0),  # its mode is NOISE
                    noise_constraint=GreaterThan(1e-4, transform=None, initial_value=NOISE),
                )
        else:
            columns = [i for i in range(d) if i not in similarities]
            kernel = get_covar_module_with_dim_scaled_prior(
                len(columns), use_rbf_kernel=False, active_dims=columns
            )
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            likelihood=likelihood,
            covar_module=kernel,
            outcome_transform=None,
            input_transform=input_transform,
        )

    @classmethod
    def construct_inputs(cls, training_data: SupervisedDataset, **options: Any) -> dict[str, Any]:
        return {**super().construct_inputs(training_data), **options}
