"""The one kernel over features, ordinary parameters and wording."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from gpytorch.priors import NormalPrior
from numpy.typing import NDArray
from torch import Tensor

#: Typical variances, in units of the scores' own: of what the features explain, what the wording
#: explains, and what is peculiar to one text. Chosen on recorded runs (docs/benchmarks.md).
FEATURES, WORDING, PECULIAR = 1.0, 0.3, 0.05
#: The priors' standard deviations in log space: of a variance, of a feature's lengthscale, and of
#: an ordinary parameter's. Features are all rated on one scale, but a parameter may do anything.
VARIANCE_SPREAD, FEATURE_SPREAD, PARAMETER_SPREAD = 0.75, 0.5, 1.2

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
        typical = [FEATURES, *(v / texts for _ in similarities for v in (WORDING, PECULIAR))]
        spread = [VARIANCE_SPREAD] * len(typical)
        typical += [lengthscale(len(self.columns))] * len(self.columns)
        last = max(similarities, default=0)
        spread += [FEATURE_SPREAD if i < last else PARAMETER_SPREAD for i in self.columns]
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


def typical_covariance(
    X: NDArray[np.float64], wording: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """The `n x n` covariance under `TextKernel` before any fit.

    Args:
        X: `n x d` in the unit cube.
        wording: The `n x n` similarities of the texts. Without them, only `X` counts.
    """
    n, d = X.shape
    points = torch.tensor(np.column_stack([X, np.arange(n)]))
    if wording is None:
        kernel, points = TextKernel(d, {}), points[:, :d]
    else:
        kernel = TextKernel(d + 1, {d: lambda *ids: torch.tensor(wording)})
    with torch.no_grad():
        return kernel.forward(points, points).numpy()
