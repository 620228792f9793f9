"""The model of results: each arm's true score, from noisy results in drifting periods.

result = mean + arm + period + noise. Counts are binomial, with that sum as their log odds. Arms
are pooled toward each other, and toward those that they resemble, as far as the data supports.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ax_elicit.models.cells import Cells
from ax_elicit.models.mixed import FLOOR
from ax_elicit.models.scales import Array

#: Draws of the true scores. They give a probability near 95% to within half a point.
DRAWS = 2048
#: The most draws of the variances. Each costs the cube of the arms, so many arms get fewer.
MIXTURE, MIXTURE_WORK = 32, 4e9
#: The standard errors that a difference must span for a test at 5% to have a power of 80%.
DETECTABLE = 2.8
#: A perfect rate of unknown size is taken to be no more of a surprise than this.
SURPRISE = 1e-3
#: By how much an arm's interval widens if it never shared a period. It then rests on periods being
#: independent, which the data cannot check. Chosen for coverage in benchmarks/ab_test.py.
UNCHECKED = 1.5

#: Gives `a x a` correlations along which the `a` named arms may resemble each other.
Kernels = Callable[[list[str]], Sequence[Array]]


@dataclass(frozen=True)
class Estimates:
    """The posterior of the arms' true scores in an average period.

    Attributes:
        modelled: The estimate by arm.
        draws: Joint draws of the true scores, with a column for each arm.
        pooled: By arm, the `mean` of its own results less what their periods added, and the
            standard `error` of that, which is NaN if unknown.
        glitches: By arm, how many of its results were set aside as outliers.
        groups: By arm, a number that it shares with the arms that it is linked to.
        noise: The variance of one more sample: one of a count's trials, or else one result.
        blur: The most that the model moves an exact score by.
        slight: The arms whose counts are too small to be compared with the others.
        alone: The arms that never shared a period with another.
    """

    modelled: pd.Series
    draws: pd.DataFrame
    pooled: pd.DataFrame
    glitches: pd.Series
    groups: pd.Series
    noise: float
    blur: float
    slight: list[str]
    alone: list[str]

    def times(self, weight: float) -> "Estimates":
        """The estimates of a multiple of the score."""
        if weight == 1:
            return self
        return replace(
            self,
            modelled=weight * self.modelled,
            draws=weight * self.draws,
            pooled=self.pooled * [weight, abs(weight)],
            noise=weight**2 * self.noise,
            blur=abs(weight) * self.blur,
        )

    def lift(self, arm: Hashable, baseline: Hashable) -> Array:
        """Draws of the difference between two arms."""
        return (self.draws[arm] - self.draws[baseline]).to_numpy()

    def are_linked(self, arm: Hashable, other: Hashable) -> bool:
        """Whether two arms ran in one period, or are joined by a chain of arms that did."""
        return bool(self.groups[arm] == self.groups[other])

    def samples_needed(self, arm: Hashable, other: Hashable) -> float:
        """About how many more samples of each would tell two arms apart, if the gap is real."""
        gap, variance = self.modelled[arm] - self.modelled[other], self.lift(arm, other).var()
        if not (gap and variance):
            return math.inf
        return float(max(2 * self.noise * ((DETECTABLE / gap) ** 2 - 1 / variance), 1))


def estimate(
    results: pd.DataFrame,
    control: Hashable | None = None,
    kernels: Kernels | None = None,
    maximize: bool = True,
) -> Estimates:
    """Fit the model. The order of the results has no effect on it.

    Args:
        results: The `arm`, `period`, `mean`, `sem` and `size` of each. `size` is the number of
            trials behind a rate. It and `sem` are NaN where unknown.
        control: An arm that may be unlike all the others.
        maximize: Whether higher is better.
    """
    rows = results.sort_values(["arm", "period", "mean", "sem", "size"], ignore_index=True)
    arm, labels = pd.factorize(rows["arm"])
    arms = pd.Index(list(labels))
    rows = rows.assign(arm=arm, period=pd.factorize(rows["period"], sort=True)[0])
    rows["sem"] = _standard_errors(rows, maximize)
    cells = Cells(rows)
    resemblances = []
    if cells.alone.mean() <= 0.5:  # or a season's words would be credited with its results
        resemblances = [*(kernels(list(arms)) if kernels else ()), *cells.cohorts(arms == control)]
    model = cells.model(resemblances)

    rng = np.random.default_rng(0)
    logits = cells.mode(model, np.zeros(model.dimensions))
    particles = model.learn(*cells.linearized(logits), rng)
    typical = np.median(particles, axis=0)
    values = cells.linearized(cells.mode(model, typical, logits))
    mixture = _spread_out(particles, int(min(MIXTURE, MIXTURE_WORK / len(arms) ** 3)), typical)
    fits, draws = [], []
    for x in mixture:
        fit = model.solve(*values, x)
        deviations = fit.deviations(DRAWS // 2 // len(mixture), rng)
        deviations[:, cells.alone] *= UNCHECKED
        fits.append((fit.arms, fit.periods))
        draws += [fit.arms + deviations, fit.arms - deviations]
    level, periods = (np.mean(part, axis=0) for part in zip(*fits, strict=True))

    modelled = cells.score(level)
    drift = cells.score(level[arm] + periods[rows["period"]]) - modelled[arm]
    noise = rows["sem"].pow(2).fillna(cells.unit**2 * model.variances(typical[None]).noise[0])
    adjusted = rows.assign(mean=rows["mean"] - drift, noise=noise)[~cells.seen.glitches]
    pooled, slight = _pooled(adjusted, cells.counted), np.unique(arm[cells.slight])
    pooled.loc[slight, "mean"] = modelled[slight]  # their own would mislead the search
    rate = float(np.median(modelled))
    return Estimates(
        modelled=pd.Series(modelled, index=arms),
        draws=pd.DataFrame(cells.score(np.vstack(draws)), columns=arms),
        pooled=pooled.set_axis(arms),
        glitches=pd.Series(np.bincount(arm, cells.seen.glitches), index=arms),
        groups=pd.Series(cells.groups(), index=arms),
        noise=rate * (1 - rate) if cells.counted else float(noise.median()),
        blur=cells.blur,
        slight=list(arms[slight]),
        alone=list(arms[cells.alone]),
    )


def _standard_errors(rows: pd.DataFrame, maximize: bool) -> pd.Series:
    """The results' standard errors. That of a rate of 0 or 1 is never 0."""
    mean, sem, size = rows["mean"], rows["sem"], rows["size"]
    doubtful = size.isna() & (sem == 0) & mean.isin([0, 1])
    others = ~doubtful
    exact = others.any() and (sem[others] == 0).all() and size.isna().all()
    if doubtful.any() and mean.between(0, 1).all() and not exact:
        # Its size is taken from the other rates. Good news must also be believable beside them.
        sizes = size.fillna(mean * (1 - mean) / sem.where(sem > 0) ** 2)[others]
        guess = pd.Series(sizes[sizes > 0].median(), index=rows.index)
        runner_up = (mean if maximize else 1 - mean)[others].max()
        if 0 < runner_up < 1:
            believable = math.log(SURPRISE) / math.log(runner_up)
            guess = guess.mask(mean == int(maximize), guess.clip(upper=believable))
        sem, size = sem.mask(doubtful), size.mask(doubtful, guess)
    rate = (mean * size + 1) / (size + 2)  # Laplace's rule of succession
    return np.sqrt(rate * (1 - rate) / size).fillna(sem)


def _pooled(rows: pd.DataFrame, counted: bool) -> pd.DataFrame:
    """Each arm's `mean` and its `error`, with repeats weighed by their size or their precision."""
    noise, arm = rows["noise"], rows["arm"]
    weight = rows["size"] if counted else 1 / (noise / (noise.max() or 1) + FLOOR)
    share = weight / weight.groupby(arm).transform("sum")
    mean = (share * rows["mean"]).groupby(arm).sum()
    # Only repeats tell noise of unknown size from the differences between arms.
    known = noise.where(rows["sem"].notna() | arm.duplicated().any())
    error = (share**2 * known).groupby(arm).sum(min_count=1) ** 0.5
    return pd.DataFrame({"mean": mean.clip(0, 1) if counted else mean, "error": error})


def _spread_out(particles: Array, count: int, typical: Array) -> Array:
    """`count` of the particles, at even quantiles of the arms' scale."""
    if count <= 1:
        return typical[None]
    places = ((np.arange(count) + 0.5) * len(particles) / count).astype(int)
    return particles[np.argsort(particles[:, 0], kind="stable")[places]]
