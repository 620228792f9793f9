"""A linear mixed model: value = mean + arm + period + noise.

The values are those of cells. A cell pools the results of one arm in one period.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from scipy.linalg import lapack

from ax_elicit.models.scales import Array, log_normal_density, sample

Labels = NDArray[np.intp]

#: The most cells that the variances are learned from. The time for that grows with their cube.
LEARNED_FROM = 160
#: The least variance, as a share of the typical one. It keeps exact results invertible.
FLOOR = 1e-8
#: The prior variance of an extreme arm, in squares of its distance, so that it is not pulled in.
UNPOOLED = 1e3
#: Prior medians: of the arms' scale, and of a cell's excess in its standard errors. The first is
#: over 1 because a few results often understate their spread. Chosen on benchmarks/ab_test.py.
TYPICAL_ARM, TYPICAL_EXCESS = 1.5, 0.2
#: The least scale of the arms, and the range of any parameter. They keep the matrices invertible.
LEAST_ARM, LOWEST, HIGHEST = 1e-3, -18, 7


@dataclass(frozen=True)
class Variances:
    """`s` draws of the model's variances.

    Attributes:
        arms: `s x k`, of each kind of resemblance between arms.
        period: Of a period.
        noise: Of one result that has no standard error.
        excess: Of what a cell varies by beyond its arm, its period and its noise.
    """

    arms: Array
    period: Array
    noise: Array
    excess: Array


@dataclass(frozen=True)
class Posterior:
    """The normal posterior for one draw of the variances.

    Attributes:
        arms: The mean of each arm in an average period.
        periods: What each period adds to that.
    """

    arms: Array
    periods: Array
    _factor: Array
    _loadings: Array
    _shared: float

    def deviations(self, count: int, rng: np.random.Generator) -> Array:
        """`count x a` draws of the arms' distances from their means."""
        white = rng.standard_normal((count, len(self.arms)))
        draws = lapack.dtrtrs(self._factor, white.T, lower=True, trans=1)[0].T
        shift = self._shared * rng.standard_normal(count) - draws @ self._loadings
        return draws + shift[:, None]


@dataclass(frozen=True)
class Model:
    """The design of `c` cells of `a` arms, in a unit in which arms differ by about 1.

    Attributes:
        arm, period: The `c` indices.
        unknown: For each cell, its share of the unknown noise: 1 over its results, or else 0.
        scatter, freedom: The sum of squares of unknown noise within cells, and its degrees of
            freedom.
        kernels: `a x a` correlations along which arms may resemble each other.
        apart: For each arm, its squared distance from the others if that is extreme.
        drift: About how much periods differ.
        precision: About how large a cell's standard error is.
    """

    arm: Labels
    period: Labels
    unknown: Array
    scatter: float
    freedom: int
    kernels: list[Array]
    apart: Array
    drift: float
    precision: float

    @property
    def dimensions(self) -> int:
        """The number of parameters behind `variances`."""
        return len(self.kernels) + 4

    @cached_property
    def _periods(self) -> int:
        return int(self.period.max()) + 1

    def variances(self, x: Array) -> Variances:
        """The variances for `s x dimensions` parameters, whose priors are standard logistic.

        The prior of the arms' scale has density at 0, as the texts may all be equally good. That
        is what allows for the pick of the best (Gelman, Hill and Yajima, 2012). The priors of
        drift and noise have none, or luck would pass for a quality of the winner.
        """
        arms, period, noise, excess = np.exp(x[:, :4].clip(LOWEST, HIGHEST)).T
        # The last share is what is peculiar to an arm, which is expected to be the largest.
        peculiar = np.full((len(x), 1), np.log(2 + len(self.kernels)))
        shares = special.softmax(np.hstack([x[:, 4:].clip(-HIGHEST, HIGHEST), peculiar]), axis=1)
        repeated = len(self.arm) >= len(self.apart) + self._periods
        return Variances(
            arms=np.maximum(TYPICAL_ARM * arms[:, None], LEAST_ARM) ** 2 * shares,
            period=(self._periods > 1) * self.drift**2 * period + FLOOR,
            noise=noise,
            excess=repeated * (TYPICAL_EXCESS * self.precision * excess) ** 2 + FLOOR,
        )

    def learn(self, y: Array, known: Array, rng: np.random.Generator) -> Array:
        """Draws of the parameters, given the cells' values and their `known` variances."""
        cells = self._sample_of_cells()
        arm, period, n = self.arm[cells], self.period[cells], len(cells)
        terms = [K[np.ix_(arm, arm)] for K in self.kernels]
        terms += [arm[:, None] == arm, period[:, None] == period, np.diag(self.unknown[cells])]
        flat = np.array([*terms, np.eye(n)], dtype=float).reshape(-1, n * n)
        fixed = np.diag(known[cells]) + (arm[:, None] == arm) * UNPOOLED * self.apart[arm]
        fixed += 10 * (1 + self.drift**2)  # stands for the unknown mean

        def log_likelihood(x: Array) -> Array:
            v = self.variances(x)
            weights = np.column_stack([v.arms, v.period, v.noise, v.excess])
            covariances = (weights @ flat).reshape(-1, n, n)
            covariances += fixed
            covariances[:, range(n), range(n)] *= 1 + 1e-12
            within = -(self.freedom * np.log(v.noise) + self.scatter / v.noise) / 2
            return log_normal_density(y[cells], covariances) + within

        return sample(log_likelihood, self.dimensions, rng)

    def _sample_of_cells(self) -> Labels:
        """Some cells of some periods, favouring the arms that link periods."""
        order = np.lexsort((-np.bincount(self.arm)[self.arm], self.period))
        if len(order) <= LEARNED_FROM:
            return order
        period = self.period[order]
        place = np.arange(len(order)) - np.searchsorted(period, period)
        # Fill a square of periods and places first, so that both kinds of contrast are seen.
        size_rank = np.argsort(np.argsort(-np.bincount(period), kind="stable"))[period]
        return order[np.argsort(np.maximum(place, size_rank), kind="stable")[:LEARNED_FROM]]

    def solve(self, y: Array, known: Array, x: Array) -> Posterior:
        """The posterior given one draw `x` of the parameters, by Henderson's equations."""
        v, a = self.variances(x[None]), len(self.apart)
        prior = np.diag(v.arms[0, -1] + UNPOOLED * self.apart)
        for variance, kernel in zip(v.arms[0], self.kernels, strict=False):
            prior += variance * kernel
        # Only lower triangles are used from here on.
        precision = lapack.dpotri(_cholesky(prior), lower=True, overwrite_c=True)[0]
        totals = precision.sum(axis=0) + precision.sum(axis=1) - precision.diagonal()
        precision -= np.outer(totals, totals / totals.sum())  # the mean has a flat prior

        # The periods are independent given the arms, so they are eliminated at little cost.
        weights = 1 / (known + v.noise * self.unknown + v.excess)
        of_periods = np.bincount(self.period, weights) + 1 / v.period
        links = self._links(weights / np.sqrt(of_periods[self.period]))
        precision -= links @ links.T
        precision[range(a), range(a)] += np.bincount(self.arm, weights)
        factor = _cholesky(precision)

        def period_means(values: Array) -> Array:
            return np.bincount(self.period, weights * values) / of_periods

        pull = np.bincount(self.arm, weights * (y - period_means(y)[self.period]))
        arms = lapack.dpotrs(factor, pull, lower=True)[0]
        periods = period_means(y - arms[self.arm])
        return Posterior(
            arms + periods.mean(),
            periods - periods.mean(),
            factor,
            np.bincount(self.arm, weights / of_periods[self.period]) / self._periods,
            float(np.sqrt(np.sum(1 / of_periods))) / self._periods,
        )

    def _links(self, values: Array) -> Any:
        """The cells' values as an `a x p` matrix, which is sparse if that saves memory."""
        shape = (len(self.apart), self._periods)
        if self._periods > 2 * len(self.apart) + 1000:
            return sparse.csr_array((values, (self.arm, self.period)), shape)
        cells = self.arm * self._periods + self.period
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)


def _cholesky(matrix: Array) -> Array:
    """The lower factor. The diagonal is raised by what rounding may have taken from it."""
    matrix[np.diag_indices_from(matrix)] *= 1 + 1e-13
    factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The model of results has a singular matrix.")
    return factor
