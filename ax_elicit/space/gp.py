"""The Gaussian process over features, ordinary parameters and wording."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import InputTransform
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from botorch.utils.datasets import SupervisedDataset
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.priors import LogNormalPrior, NormalPrior
from torch import Tensor

#: Typical variances, in units of the scores' own: of what the features explain, what the wording
#: explains, what is peculiar to one text, and noise. Chosen on recorded runs (docs/benchmarks.md).
FEATURES, WORDING, PECULIAR, NOISE = 1.0, 0.3, 0.05, 0.15

#: Maps the `... x n` and `... x m` ids of texts to similarities that broadcast to `... x n x m`.
Similarity = Callable[[Tensor, Tensor], Tensor]


def lengthscale(dimensions: int) -> float:
    """The typical lengthscale in a unit cube."""
    return 0.5 * math.sqrt(max(dimensions, 1))


class TextKernel(Kernel):
    """k = a RBF(x, x') + sum over texts of (b similarity(t, t') + c [t = t']).

    Args:
        d: The number of columns.
        similarities: For each column that holds text ids, their similarity. All other columns
            make up `x`: features before the last id, and ordinary parameters after it.
    """

    def __init__(self, d: int, similarities: Mapping[int, Similarity]) -> None:
        super().__init__()
        self.similarities = similarities
        self.columns = [i for i in range(d) if i not in similarities]
        texts = len(similarities)
        typical = [FEATURES, *[WORDING / texts, PECULIAR / texts] * texts]
        spread = [0.75] * len(typical)
        typical += [lengthscale(len(self.columns))] * len(self.columns)
        # Features are all rated on one scale, but an ordinary parameter may do anything.
        spread += [0.5 if column < max(similarities) else 1.2 for column in self.columns]
        centre = torch.tensor(typical, dtype=torch.double).log()
        self.register_parameter("logs", torch.nn.Parameter(centre.clone()))
        self.register_prior("logs_prior", NormalPrior(centre, torch.tensor(spread)), "logs")

    @property
    def lengthscale(self) -> Tensor:
        """`1 x d`, infinite for ids. Ax reads feature importances from this."""
        scales = self.logs.new_full((1, len(self.columns) + len(self.similarities)), math.inf)
        scales[0, self.columns] = self.logs[1 + 2 * len(self.similarities) :].exp()
        return scales

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """The `... x n x m` covariance of `... x n x d` and `... x m x d`, or its diagonal."""
        if diag:
            return self.forward(x1.unsqueeze(-2), x2.unsqueeze(-2))[..., 0, 0]
        values = self.logs.exp()
        scales = values[1 + 2 * len(self.similarities) :]
        a, b = x1[..., self.columns] / scales, x2[..., self.columns] / scales
        # Ax's sensitivity analysis asks for millions of entries, so pass over them few times:
        # one product gives log a - |x - x'|^2 / 2.
        half_a, half_b = ((self.logs[0] - x.square().sum(-1, keepdim=True)) / 2 for x in (a, b))
        a = torch.cat([a, half_a, torch.ones_like(half_a)], dim=-1)
        b = torch.cat([b, torch.ones_like(half_b), half_b], dim=-1)
        covariance = (a @ b.mT).exp_()
        for t, (column, similarity) in enumerate(self.similarities.items()):
            ids1, ids2 = x1[..., column].detach(), x2[..., column].detach()
            same = ids1.unsqueeze(-1) == ids2.unsqueeze(-2)
            wording, peculiar = values[1 + 2 * t], values[2 + 2 * t]
            own = torch.where(same, wording + peculiar, wording * similarity(ids1, ids2))
            covariance = own.add_(covariance)
        return covariance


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
