"""How much texts, periods and noise vary: draws from the posterior of those variances.

A few dozen results cannot fix them, and intervals from fitted variances are too narrow.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

PARTICLES = 128
#: Metropolis steps after each resampling, and the most resamplings.
MOVES, STAGES = 2, 12


def log_normal_density(y: Array, covariances: Array) -> Array:
    """Up to a constant, the log density of `n` values under each of `s x n x n` covariances."""
    n = len(y)
    # The last row of the bordered matrix's factor is the whitened `y`. NumPy has no batched
    # triangular solve.
    bordered = np.empty((len(covariances), n + 1, n + 1))
    bordered[:, :n, :n], bordered[:, n, :n], bordered[:, :n, n] = covariances, y, y
    bordered[:, n, n] = np.finfo(float).max
    factor = np.linalg.cholesky(bordered)
    pivots = np.diagonal(factor, axis1=1, axis2=2)[:, :n]
    return -np.square(factor[:, n, :n]).sum(axis=1) / 2 - np.log(pivots).sum(axis=1)


def sample(log_likelihood: Callable[[Array], Array], d: int, rng: np.random.Generator) -> Array:
    """`PARTICLES x d` draws from the posterior of parameters with standard logistic priors.

    This is sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra, 2006).
    """

    def log_prior(x: Array) -> Array:
        return (special.log_expit(x) + special.log_expit(-x)).sum(axis=1)

    strata = np.tile((np.arange(PARTICLES) + 0.5) / PARTICLES, (d, 1))
    x = special.logit(rng.permuted(strata, axis=1).T)
    fit, power = log_likelihood(x), 0.0
    for stage in range(STAGES):
        # Take the longest step that leaves half of the particles effective.
        steps = (1 - power) * 0.6 ** np.arange(60 if stage < STAGES - 1 else 1)
        weights = special.softmax(steps[:, None] * fit, axis=1)
        longest = np.argmax(np.square(weights).sum(axis=1) <= 2 / PARTICLES)
        power += steps[longest]
        kept = np.searchsorted(np.cumsum(weights[longest]), strata[0])
        x, fit = x[kept], fit[kept]
        for _ in range(MOVES):  # differential evolution (ter Braak, 2006)
            jumps = x[rng.permutation(PARTICLES)] - x[rng.permutation(PARTICLES)]
            proposed = x + jumps / np.sqrt(d) + rng.normal(0, 0.02, x.shape)
            new = log_likelihood(proposed)
            gain = power * (new - fit) + log_prior(proposed) - log_prior(x)
            accepted = gain > -rng.exponential(size=PARTICLES)
            x[accepted], fit[accepted] = proposed[accepted], new[accepted]
        if longest == 0:
            break
    return x
