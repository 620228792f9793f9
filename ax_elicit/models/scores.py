"""The model of results: each arm's true score, from noisy results in drifting periods.

result = mean + arm + period + noise. Counts are binomial, with that sum as their log odds. Arms
are pooled toward each other, and toward those that they resemble, as far as the data supports.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from ax_elicit.models.mixed import FLOOR, Labels, Model
from ax_elicit.models.outliers import Screening, screen
from ax_elicit.models.scales import Array

#: Draws of the true scores. They give a probability near 95% to within half a point.
DRAWS = 2048
#: The most draws of the variances. Each costs the cube of the arms, so many arms get fewer.
MIXTURE, MIXTURE_WORK = 32, 4e9
#: Newton steps toward the mode of the binomial likelihood, and the longest of them in log odds.
NEWTON_STEPS, LONGEST_STEP = 3, 2.0
#: The standard errors that a difference must span for a test at 5% to have a power of 80%.
DETECTABLE = 2.8
#: A perfect rate of unknown size is taken to be no more of a surprise than this.
SURPRISE = 1e-3
#: A count of fewer trials than this, beside others that are this many times as large, is a trial
#: run rather than a sample. It is often sent to other people, so even its surprises say nothing.
FEW = 10
#: Scores that are all equal are taken to differ by about this share of their size.
EQUAL = 1e-11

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
        noise: The variance of one more sample: one of a count's trials, or else one result.
        blur: The most that the model moves an exact score by.
        slight: The arms whose counts are too small to be compared with the others.
    """

    modelled: pd.Series
    draws: pd.DataFrame
    pooled: pd.DataFrame
    glitches: pd.Series
    noise: float
    blur: float
    slight: list[str]
    _cells: pd.DataFrame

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
        return bool(self._groups[arm] == self._groups[other])

    @cached_property
    def _groups(self) -> pd.Series:
        a, cells = len(self.modelled), self._cells
        size = a + cells["period"].max() + 1
        edges = (np.ones(len(cells)), (cells["arm"], a + cells["period"]))
        groups = sparse.csgraph.connected_components(sparse.csr_array(edges, (size, size)))[1]
        return pd.Series(groups[:a], index=self.modelled.index)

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
    rows = results.sort_values(["arm", "period", "mean", "sem", "size"])
    arm, arms = pd.factorize(rows["arm"])
    arms, rows = pd.Index(list(arms)), rows.reset_index(drop=True)
    rows = rows.assign(arm=arm, period=pd.factorize(rows["period"], sort=True)[0])
    rows["sem"] = _standard_errors(rows, maximize)
    counted = bool(rows["size"].notna().all())
    y, variance = _log_odds(rows) if counted else (rows["mean"], rows["sem"] ** 2)
    seen = screen(y, variance, rows["arm"], rows["period"])
    sizes = rows.groupby("arm")["size"].transform("sum")
    slight = counted & (sizes < min(FEW, sizes.quantile(0.5, interpolation="higher") / FEW))
    centre, error = float(y[~slight].median()), math.sqrt(variance[~slight].fillna(0).median())
    # Differences below a thousandth of the drift would be lost to rounding.
    unit = max(seen.spread, error, seen.drift / 1e3) or EQUAL * abs(centre) or EQUAL**3
    doubt = seen.doubt / unit**2 + slight / FLOOR
    scaled = rows.assign(y=(y - centre) / unit, known=variance / unit**2, doubt=doubt)
    cells = _cells(scaled[~seen.glitches], counted)
    if counted:  # Jeffreys' half an event, for all arms together and for each that stands apart
        added = cells["size"] / cells["size"].sum() + (seen.apart.to_numpy() > 0)[cells["arm"]]
        cells["mean"] += (0.5 - cells["mean"]) * added / (cells["size"] + added)
    resemblances = [*(kernels(list(arms)) if kernels else ()), *_cohorts(cells, arms == control)]
    model = _model(cells, resemblances, seen, unit)

    def linearized(logits: Array) -> tuple[Array, Array]:
        """The normal values and variances that match the likelihood of counts at `logits`."""
        if not counted:
            return cells["y"].to_numpy(), (cells["known"] + cells["doubt"]).to_numpy()
        rate = special.expit(logits)
        slope = rate * special.expit(-logits)
        working = logits + (cells["mean"].to_numpy() - rate) / slope
        known = cells["dispersion"].to_numpy() / (cells["size"].to_numpy() * slope)
        return (working - centre) / unit, known / unit**2 + cells["doubt"].to_numpy()

    def mode(logits: Array, x: Array) -> Array:
        for _ in range(NEWTON_STEPS * counted):
            fit = model.solve(*linearized(logits), x)
            step = centre + unit * (fit.arms[model.arm] + fit.periods[model.period]) - logits
            logits = logits + step.clip(-LONGEST_STEP, LONGEST_STEP)
            if np.abs(step).max() < 0.1:
                break
        return logits

    rng = np.random.default_rng(0)
    logits = _log_odds(cells)[0].to_numpy() if counted else np.empty(0)
    logits = mode(logits, np.zeros(model.dimensions))
    particles = model.learn(*linearized(logits), rng)
    typical = np.median(particles, axis=0)
    values = linearized(mode(logits, typical))
    mixture = _spread_out(particles, int(min(MIXTURE, MIXTURE_WORK / len(arms) ** 3)), typical)
    means, periods, draws = [], [], []
    for x in mixture:
        fit = model.solve(*values, x)
        deviations = fit.deviations(DRAWS // 2 // len(mixture), rng)
        means.append(fit.arms)
        periods.append(fit.periods)
        draws += [fit.arms + deviations, fit.arms - deviations]

    def score(value: Array) -> Array:
        return special.expit(centre + unit * value) if counted else centre + unit * value

    level = np.mean(means, axis=0)
    drift = score(level[arm] + np.mean(periods, axis=0)[rows["period"]]) - score(level[arm])
    noise = rows["sem"].pow(2).fillna(unit**2 * model.variances(typical[None]).noise[0])
    rate = float(special.expit(centre))
    adjusted = rows.assign(mean=rows["mean"] - drift, noise=noise)[~seen.glitches]
    pooled = _pooled(adjusted, counted)
    # What a trial run showed would mislead whatever is fitted to the pooled means.
    pooled.loc[np.unique(arm[slight]), "mean"] = score(level)[np.unique(arm[slight])]
    return Estimates(
        modelled=pd.Series(score(level), index=arms),
        draws=pd.DataFrame(score(np.vstack(draws)), columns=arms),
        pooled=pooled.set_axis(arms),
        glitches=pd.Series(np.bincount(arm, seen.glitches), index=arms),
        noise=rate * (1 - rate) if counted else float(noise.median()),
        blur=0 if counted else 10 * math.sqrt(FLOOR) * unit + 100 * EQUAL * abs(centre),
        slight=list(arms[np.unique(arm[slight])]),
        _cells=cells,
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


def _log_odds(counts: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The log odds of counts, and their variances, with half an event added at the pooled rate."""
    size = counts["size"]
    hits = counts["mean"] * size
    pooled = (hits.sum() + 0.5) / (size.sum() + 1)
    added = 0.5 / min(pooled, 1 - pooled)
    log_odds = np.log((hits + added * pooled) / (size - hits + added * (1 - pooled)))
    return log_odds, 1 / (hits + 0.5) + 1 / (size - hits + 0.5)


def _cells(rows: pd.DataFrame, counted: bool) -> pd.DataFrame:
    """Pool the repeats of an arm in a period, each by its size or its precision."""
    unknown = rows["known"].isna().to_numpy()
    key = (rows["arm"] * (rows["period"].max() + 1) + rows["period"]).to_numpy() * 2 + unknown
    _, first, cell, repeats = np.unique(
        key, return_index=True, return_inverse=True, return_counts=True
    )
    known = rows["known"].fillna(1.0).to_numpy() + 1e-12
    weight = rows["size"].to_numpy() if counted else 1 / known
    value, total = rows["mean" if counted else "y"].to_numpy(), np.bincount(cell, weight)
    mean = np.bincount(cell, weight * value) / total
    squares, share = weight * (value - mean[cell]) ** 2, weight / total[cell]
    if counted:
        squares /= np.maximum(mean * (1 - mean), 1e-300)[cell]
    # Repeats that differ by more than their standard errors allow count for less. This is the
    # sandwich estimate of the mean's variance, over the stated one.
    dispersion = np.maximum(np.bincount(cell, share * (squares + share)), 1)
    unknown, doubt = unknown[first], np.bincount(cell, rows["doubt"]) / repeats**2
    return pd.DataFrame(
        {
            "arm": rows["arm"].to_numpy()[first],
            "period": rows["period"].to_numpy()[first],
            "mean" if counted else "y": mean,
            "size": total,
            "known": dispersion / np.bincount(cell, 1 / known) * ~unknown,
            "dispersion": dispersion,
            "doubt": doubt,
            "unknown": unknown / repeats,
            "scatter": np.bincount(cell, squares) * (unknown & (doubt == 0)),
            "freedom": (repeats - 1) * (unknown & (doubt == 0)),
        }
    )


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


def _cohorts(cells: pd.DataFrame, is_control: Labels) -> list[Array]:
    """Arms that ran in the same periods may be better together, and the control may stand alone."""
    ran = cells.groupby("arm")["period"].agg(["min", "max"]).to_numpy()
    cohort = ran[:, 0] * (ran.max() + 1) + ran[:, 1]
    # Unless an arm recurs, nothing could tell a good cohort from a good period.
    cohort = np.where(is_control, -1, cohort * np.ptp(ran, axis=1).any())
    return [(cohort[:, None] == cohort) * 1.0] if np.ptp(cohort) else []


def _model(cells: pd.DataFrame, kernels: list[Array], seen: Screening, unit: float) -> Model:
    return Model(
        arm=cells["arm"].to_numpy(),
        period=cells["period"].to_numpy(),
        unknown=cells["unknown"].to_numpy(),
        scatter=cells["scatter"].sum(),
        freedom=cells["freedom"].sum(),
        kernels=kernels,
        apart=seen.apart.to_numpy() / unit**2,
        drift=max(seen.drift / unit, 1.0),
        precision=math.sqrt(cells["known"].median()) or 0.5,
    )


def _spread_out(particles: Array, count: int, typical: Array) -> Array:
    """`count` of the particles, at even quantiles of the arms' scale."""
    if count <= 1:
        return typical[None]
    places = ((np.arange(count) + 0.5) * len(particles) / count).astype(int)
    return particles[np.argsort(particles[:, 0], kind="stable")[places]]
