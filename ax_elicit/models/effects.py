"""The true score of each evaluated arm, from noisy measurements in drifting periods.

measurement = mean + arm + period + noise, where `arm` is a sum of Gaussian processes. The scale of
every term is unknown and is integrated out, because a few dozen measurements cannot fix it: an
interval from fitted scales is too narrow. Scales have chi priors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

Array = NDArray[np.float64]
Labels = NDArray[np.int64]
BURN_IN, SAMPLES = 60, 100
_SMALLEST_LOG_SCALE = -9.0


@dataclass(frozen=True)
class Normals:
    """An equal mixture of `s` normal distributions for each of `a` quantities; both `s x a`."""

    means: Array
    variances: Array

    @property
    def mean(self) -> Array:
        return self.means.mean(axis=0)

    def below(self, bound: float) -> Array:
        """The probability that each quantity is at most `bound`."""
        return special.ndtr((bound - self.means) / np.sqrt(self.variances + 1e-300)).mean(axis=0)

    def interval(self, index: int, level: float = 0.95) -> tuple[float, float]:
        """The central interval of one quantity."""
        one = Normals(self.means[:, [index]], self.variances[:, [index]])
        reach = 10 * np.sqrt(one.variances.max())
        low, high = one.means.min() - reach, one.means.max() + reach
        if not (reach and low < high):
            return float(low), float(high)
        lower, upper = (
            optimize.brentq(lambda x, p=p: one.below(x)[0] - p, low, high, xtol=reach * 1e-7)
            for p in ((1 - level) / 2, (1 + level) / 2)
        )
        return lower, upper


@dataclass(frozen=True)
class Effects:
    """Posteriors of the arms' scores in an average period and of their lifts over the control.

    `drift` holds, for each measurement, what its period added to it.
    """

    scores: Normals
    lifts: Normals
    drift: Array


def estimate(
    y: Array, sem: Array, arm: Labels, period: Labels, kernels: Sequence[Array], control: int
) -> Effects:
    """Fit the model.

    Args:
        y: `n` measurements.
        sem: Their `n` standard errors, NaN where unknown.
        arm: The `n` indices of the arms measured. Each of the `a` arms occurs.
        period: The `n` indices of the periods.
        kernels: `a x a` correlations along which arms may resemble each other.
        control: The arm that lifts are relative to. It may be unlike all the others.
    """
    known = np.isfinite(sem)
    centre = y.mean()
    unit = float(np.sqrt(y.var() + np.mean(np.where(known, sem, 0) ** 2))) or abs(centre) or 1.0
    z = (y - centre) / unit
    arms = np.eye(arm.max() + 1)
    priors = [*kernels, arms, np.outer(arms[control], arms[control])]
    same_period = (period[:, None] == period).astype(float)
    # Centred, so that "no period effect" means the average period of this experiment.
    periods = same_period - 1 / len(np.unique(period))
    terms: Array = np.stack(
        [*(K[np.ix_(arm, arm)] for K in priors), periods, np.diag(~known * 1.0)]
    )
    fixed = np.diag(np.where(known, sem / unit, 0) ** 2 + 1e-9) + 10

    # One degree of freedom lets a resemblance vanish. More keep the other terms from doing so
    # without evidence: with no repeats, luck would otherwise pass for a quality of the winner.
    freedom = np.array([*[1] * len(kernels), 2, 2, 2, 3])

    def factor(logs: Array) -> Array:
        covariance = fixed + np.tensordot(np.exp(2 * logs), terms, 1)
        return linalg.cholesky(covariance, lower=True, check_finite=False)

    def log_density(logs: Array) -> float:
        if logs.min() < _SMALLEST_LOG_SCALE:
            return -np.inf
        L = factor(logs)
        white = linalg.solve_triangular(L, z, lower=True, check_finite=False)
        return (
            -white @ white / 2
            - np.log(np.diag(L)).sum()
            + np.sum(freedom * logs - np.exp(2 * logs) / 2)
        )

    rng = np.random.default_rng(0)
    logs: Array = np.full(len(terms), -1.0)
    density = log_density(logs)
    active = [i for i, term in enumerate(terms) if term.any()]
    draws = []
    for sweep in range(BURN_IN + SAMPLES):  # Metropolis, one scale at a time
        for i in active:
            proposal = logs.copy()
            proposal[i] += rng.normal() * rng.choice([0.4, 1.5])
            if (proposed := log_density(proposal)) - density > np.log(rng.random()):
                logs, density = proposal, proposed
        if sweep >= BURN_IN and sweep % 2:
            variances = np.exp(2 * logs)
            prior = np.tensordot(variances[: len(priors)], priors, 1) + 10
            L = factor(logs)
            weights = linalg.cho_solve((L, True), z)
            explained = linalg.solve_triangular(L, prior[arm], lower=True)
            covariance = prior - explained.T @ explained
            own = np.diag(covariance)
            draws.append(
                (
                    prior[:, arm] @ weights,
                    own,
                    own + own[control] - 2 * covariance[control],
                    variances[-2] * periods @ weights,
                )
            )
    means, own, of_lift, drift = (np.array(part) for part in zip(*draws, strict=True))
    return Effects(
        scores=Normals(centre + unit * means, unit**2 * own.clip(0)),
        lifts=Normals(unit * (means - means[:, [control]]), unit**2 * of_lift.clip(0)),
        drift=unit * drift.mean(axis=0),
    )
