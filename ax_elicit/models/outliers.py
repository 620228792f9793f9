"""Finding the results and the arms that are too far from the rest for a normal model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

#: How often normal data may be found to hold an outlier.
FALSE_ALARMS = 0.002
#: A result is an outlier only beyond this many of its own standard errors.
STANDARD_ERRORS = 4.5
#: Outliers that recur in over this share of an arm's results are how that arm behaves.
HABIT = 0.2
#: The standard error of a lone extreme result, as a share of its distance from the rest. It may be
#: a glitch, so its 95% interval must reach the rest.
DOUBT = 0.7


@dataclass(frozen=True)
class Screening:
    """What a first look at the results shows, by medians alone.

    Attributes:
        spread: The typical distance of a result from the middle of its period.
        drift: The typical distance of a period from the others.
        glitches: By result, whether its arm's other results contradict it.
        doubt: By result, the variance to add to its noise.
        apart: By arm, its squared distance from the others if that is extreme, and otherwise 0.
    """

    spread: float
    drift: float
    glitches: pd.Series
    doubt: pd.Series
    apart: pd.Series


def screen(y: pd.Series, variance: pd.Series, arm: pd.Series, period: pd.Series) -> Screening:
    """Look at results `y`, whose `variance` is NaN where unknown."""
    middles = _middles(y, period, y.median())
    shared = arm.groupby(period).transform("nunique") > 1
    # Where every period has one arm, there is only the whole to compare a result with.
    within = y - (middles if shared.any() else y.median())
    stated = STANDARD_ERRORS**2 * variance.fillna(0)

    # A period's middle may be off because of the texts in it, so a glitch must show both ways.
    residual = within - _middles(within, arm, 0.0)
    as_measured = y - _middles(y, arm, y.median())
    far = (residual**2 > min(_reach(residual), _reach(within)) ** 2 + stated) & (
        as_measured**2 > min(_reach(as_measured), _reach(y - y.median())) ** 2 + stated
    )
    alike = far.groupby([arm, residual > 0]).transform("sum")
    repeats = y.groupby(arm).transform("size")
    habit = far & (alike > 1) & (alike > HABIT * repeats)
    glitches = far & ~habit
    erratic = (residual**2).where(habit, 0.0).groupby(arm).transform("mean")

    level = within.mask(glitches).groupby(arm).transform("mean").fillna(0.0)
    extreme = level**2 > _reach(within) ** 2 + stated.groupby(arm).transform("min")
    lone = extreme & variance.isna() & ((~glitches).groupby(arm).transform("sum") == 1)
    return Screening(
        spread=_typical(within),
        drift=float(middles.groupby(period).first().std(ddof=0)),
        glitches=glitches,
        doubt=erratic + (DOUBT * level.where(lone, 0.0)) ** 2,
        apart=(level**2).where(extreme, 0.0).groupby(arm).first(),
    )


def _middles(values: pd.Series, groups: pd.Series, toward: float) -> pd.Series:
    """For each value, the median of its group. Of two middle values, it is the nearer `toward`."""
    ordered = values.to_numpy()[np.lexsort((values, groups))]
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    middles = np.clip(toward, ordered[starts + (sizes - 1) // 2], ordered[starts + sizes // 2])
    return pd.Series(middles[groups], index=values.index)


def _distances(deviations: pd.Series) -> np.typing.NDArray[np.float64]:
    """Without the zeros, which are the medians themselves or ties among whole numbers."""
    distances = np.abs(deviations.to_numpy())
    return np.sort(distances[distances > 1e-14 * distances.max()])


def _typical(deviations: pd.Series) -> float:
    """The standard deviation that the median distance implies."""
    distances = _distances(deviations)
    return (
        float(distances[(len(distances) - 1) // 2] / special.ndtri(0.75)) if len(distances) else 0
    )


def _reach(deviations: pd.Series) -> float:
    """The distance beyond which a deviation is extreme. Few deviations fix it only loosely."""
    count = len(_distances(deviations))
    if count < 2:
        return np.inf
    # A median distance is about as precise as a standard deviation from half as many values.
    return float(-special.stdtrit(count / 2 + 0.5, FALSE_ALARMS / count) * _typical(deviations))
