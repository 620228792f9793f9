"""The Gaussian process over features, ordinary parameters and wording."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import InputTransform
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from botorch.utils.datasets import SupervisedDataset
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.means import Mean
from gpytorch.priors import LogNormalPrior, NormalPrior
from gpytorch.settings import min_fixed_noise
from torch import Tensor

from ax_elicit.models.kernel import Similarity, TextKernel

#: The typical variance of the noise, in units of the scores' own.
NOISE = 0.15
#: The prior mean and standard deviation of the share of earlier effects that holds here.
CARRY_OVER, CARRY_OVER_SPREAD = 0.6, 0.6


class PastMean(Mean):
    """m(x) = c + b w.x, where `w` holds the effects that were seen in earlier experiments.

    The prior of `b` expects most of them to carry over. The data can bring it to 0, or past it.
    """

    def __init__(self, effects: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("effects", torch.tensor(effects, dtype=torch.double))
        share, spread = torch.tensor([CARRY_OVER, CARRY_OVER_SPREAD], dtype=torch.double)
        self.register_parameter("constant", torch.nn.Parameter(torch.zeros_like(share)))
        self.register_parameter("share", torch.nn.Parameter(share.clone()))
        self.register_prior("share_prior", NormalPrior(share, spread), "share")

    def forward(self, x: Tensor) -> Tensor:
        """The `... x n` means of `... x n x d` points."""
        return self.constant + self.share * (x[..., : len(self.effects)] - 0.5) @ self.effects


class TextGP(SingleTaskGP):
    """A single-output GP whose inputs include a column of ids for each text.

    Args:
        train_X: `n x d`, with every column but the ids in the unit interval after
            `input_transform`.
        train_Y: `n x 1`, standardized.
        train_Yvar: `n x 1`, if the noise is known.
        similarities: See `TextKernel`.
        text_kernel: If false, ignore the ids and use the paper's Matérn-5/2 with ARD.
        prior: What earlier experiments say each leading column adds. See `PastMean`.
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
        prior: Sequence[float] = (),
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
        if train_Yvar is not None:  # GPyTorch would do the same to exact results, with a warning
            train_Yvar = train_Yvar.clamp_min(min_fixed_noise.value(train_Yvar.dtype))
        mean = PastMean(prior) if prior else None
        super().__init__(
            train_X,
            train_Y,
            train_Yvar,
            likelihood=likelihood,
            covar_module=kernel,
            mean_module=mean,
            outcome_transform=None,
            input_transform=input_transform,
        )

    @classmethod
    def construct_inputs(cls, training_data: SupervisedDataset, **options: Any) -> dict[str, Any]:
        prior = options.pop("priors", {}).get(training_data.outcome_names[0], ())
        return {**super().construct_inputs(training_data), **options, "prior": prior}
