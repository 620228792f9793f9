"""Choosing among feature sets by cross-validation."""

import warnings

import numpy as np
import torch
from botorch.exceptions import BotorchWarning
from botorch.fit import fit_gpytorch_mll
from gpytorch.mlls import ExactMarginalLogLikelihood
from numpy.typing import NDArray

from ax_elicit.models import gp
from ax_elicit.models.kernel import typical_covariance

Array = NDArray[np.float64]
FOLDS = 10
#: The prior variance of the mean of standardized scores, which is wide enough to say nothing.
UNKNOWN_MEAN = 10


def relative_error(X: Array, Y: Array, wording: Array | None, refit: bool) -> float:
    """Cross-validated MSE over the mean predictor's, averaged over metrics.

    Args:
        X: `n x d` in the unit cube.
        Y: `n x m` scores, NaN where missing.
        wording: `n x n` similarities of the texts, if the model uses them.
        refit: Refit the paper's GP for each fold: leave-one-out below 10 texts, else 10-fold.
            If false, use closed-form leave-one-out at the typical hyperparameters.
    """
    ratios = []
    for column in Y.T:
        rows = np.flatnonzero(np.isfinite(column))
        if len(rows) < 3 or not np.ptp(column[rows]):
            continue
        y = (column[rows] - column[rows].mean()) / column[rows].std()
        refits = refit and X.shape[1] > 0
        folds = np.arange(len(y)) % (FOLDS if refits else len(y))
        if refits:
            residuals = _refit_residuals(X[rows], y, folds)
        else:
            # Rasmussen and Williams (2006), eq. 5.12.
            own = np.eye(len(y)) if wording is None else wording[np.ix_(rows, rows)]
            K = typical_covariance(X[rows], own) + gp.NOISE * np.eye(len(y)) + UNKNOWN_MEAN
            inverse = np.linalg.inv(K)
            residuals = inverse @ y / np.diag(inverse)
        of_the_mean = y - [y[folds != fold].mean() for fold in folds]
        ratios.append(np.sum(residuals**2) / np.sum(of_the_mean**2))
    return float(np.mean(ratios)) if ratios else 1.0


def _refit_residuals(X: Array, y: Array, folds: NDArray[np.int64]) -> Array:
    residuals = np.empty_like(y)
    for fold in np.unique(folds):
        train = folds != fold
        mean, std = y[train].mean(), y[train].std(ddof=1) or 1.0
        with warnings.catch_warnings(action="ignore", category=BotorchWarning):
            model = gp.TextGP(torch.tensor(X[train]), torch.tensor((y[train, None] - mean) / std))
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            predicted = model.posterior(torch.tensor(X[~train])).mean.numpy()[:, 0]
        residuals[~train] = y[~train] - (mean + std * predicted)
    return residuals
