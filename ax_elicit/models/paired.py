"""The model of results for scores by example: score = arm + example + noise.

Arms are compared on the examples that they share. How sure a comparison is follows from how the
two arms differed on those, so near twins are told apart by the few examples that changed.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, special

from ax_elicit.models.mixed import FLOOR
from ax_elicit.models.scales import Array
from ax_elicit.models.scores import DRAWS, Estimates

#: How far, in results, an example is taken to be of average difficulty. It is just enough to
#: compare arms that share no example by their plain means.
SLACK = 0.02
#: The share of the arms' differences that is expected to follow their resemblance.
RESEMBLING = 0.4
#: The arms' scale, in their observed spread: even quantiles of a log-logistic prior.
SCALES = np.exp(special.logit((np.arange(64) + 0.5) / 64))
#: A scale at which no arm is pulled toward another.
UNPOOLED = np.array([1e4])


def estimate_paired(
    table: pd.DataFrame,
    others: pd.DataFrame | None = None,
    kernels: Sequence[Array] = (),
    pooling: bool = True,
) -> Estimates:
    """Fit the model.

    Args:
        table: Scores of `a` arms by example, NaN where there is none. An arm with none at all
            needs a row in `others`.
        others: The `arm`, `mean` and `sem` of results that came without their examples.
        kernels: `a x a` correlations along which the arms may resemble each other.
        pooling: Pull the arms toward each other as far as their differences may be luck.
    """
    arms, counts = table.index, table.count(axis=1).to_numpy()
    means, covariance = _compare(table[counts > 0].to_numpy())
    if others is not None and len(others):
        means, covariance = _add(means, covariance, counts > 0, others, arms)
    # What all arms share, the luck of the examples, is no part of an arm's own error.
    share = (counts + 1) / (counts + 1).sum()
    own = covariance.diagonal() - 2 * covariance @ share + share @ covariance @ share
    own = own.clip(0) / (1 - share) if len(arms) > 1 else covariance.diagonal()
    alike = np.eye(len(arms))
    if kernels:
        alike += RESEMBLING * (np.mean(kernels, axis=0) - alike)
    scales = max(means.std(), np.median(own) ** 0.5) * (SCALES if pooling else UNPOOLED)
    modelled, draws = _posterior(means, covariance, alike, scales)
    bounds = (0, 1) if table.min(axis=None) >= 0 and table.max(axis=None) <= 1 else (None, None)
    return Estimates(
        modelled=pd.Series(modelled, arms).clip(*bounds),
        draws=pd.DataFrame(draws, columns=arms),
        pooled=pd.DataFrame({"mean": pd.Series(means, arms).clip(*bounds), "error": own**0.5}),
        glitches=pd.Series(0, arms),
        groups=pd.Series(0, arms),
        noise=float(np.median((own * counts)[counts > 0])),
        blur=0.0,
        slight=[],
        alone=[],
    )


def _compare(scores: Array) -> tuple[Array, Array]:
    """The least-squares mean of each arm over all examples, and their sandwich covariance.

    The covariance is clustered by example (Liang and Zeger, 1986).
    """
    seen, y = np.isfinite(scores) * 1.0, np.nan_to_num(scores)
    counts, company = seen.sum(axis=1), seen.sum(axis=0)

    def within(values: Array) -> Array:
        return seen * (values - values.sum(axis=0) / (company + SLACK))

    information = np.diag(counts) - (seen / (company + SLACK)) @ seen.T
    means = np.linalg.solve(information, within(y).sum(axis=1))
    influence = np.linalg.solve(information, within(seen * (y - means[:, None])))
    influence *= np.sqrt(counts / np.maximum(counts - 1, 1))[:, None]
    # Half a typical disagreement is added for each arm (Agresti and Min, 2005), or a few examples
    # on which two arms agree would prove them equal.
    gaps = (seen * (company * y - y.sum(axis=0)) / np.maximum(company - 1, 1)) ** 2
    gaps[gaps < FLOOR**3 * y**2] = 0  # rounding
    typical = (gaps**2).sum() / gaps.sum() if gaps.any() else np.ptp(y[seen > 0]) ** 2 or 1.0
    covariance = influence @ influence.T + np.diag(typical / 2 / counts**2)
    return means, covariance + FLOOR * np.diag(covariance.diagonal())


def _add(
    means: Array, covariance: Array, scored: NDArray[np.bool_], others: pd.DataFrame, arms: pd.Index
) -> tuple[Array, Array]:
    """Combine the arms that are `scored` by example with further, independent results."""
    typical = np.median(covariance.diagonal())
    weights = 1 / (others["sem"] ** 2).fillna(typical).clip(FLOOR * typical)
    place = arms.get_indexer(others["arm"])
    precision = np.zeros((len(arms), len(arms)))
    precision[np.ix_(scored, scored)] = np.linalg.inv(covariance)
    pull = precision[:, scored] @ means + np.bincount(place, weights * others["mean"], len(arms))
    combined = linalg.inv(precision + np.diag(np.bincount(place, weights, len(arms))))
    return combined @ pull, combined


def _posterior(means: Array, covariance: Array, alike: Array, scales: Array) -> tuple[Array, Array]:
    """The mean and `DRAWS x a` draws of true scores whose prior is `N(level, scale² alike)`."""
    noise, basis = linalg.eigh(covariance, alike)  # in which both matrices are diagonal
    centre = means.mean()
    z, one, back = (means - centre) @ basis, basis.sum(axis=0), (alike @ basis).T
    noise = noise.clip(0)
    total = scales[:, None] ** 2 + noise
    precision = (one**2 / total).sum(axis=1, keepdims=True)
    level = (one * z / total).sum(axis=1, keepdims=True) / precision
    misfit = (np.log(total) + (z - level * one) ** 2 / total).sum(axis=1) + np.log(precision[:, 0])
    weights, pulled = special.softmax(-misfit / 2), noise / total
    expected = z - pulled * (z - level * one)

    rng, half = np.random.default_rng(0), DRAWS // 2
    i = np.searchsorted(np.cumsum(weights), (np.arange(half) + 0.5) / half)
    deviations = np.sqrt(noise * (1 - pulled[i])) * rng.standard_normal((half, len(z)))
    deviations += pulled[i] * one * rng.standard_normal((half, 1)) / np.sqrt(precision[i])
    draws = np.vstack([expected[i] + deviations, expected[i] - deviations])
    return centre + weights @ expected @ back, centre + draws @ back
