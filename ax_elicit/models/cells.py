"""Results in the form that the mixed model takes: screened, scaled, and pooled into cells."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from ax_elicit.models.mixed import FLOOR, Labels, Model
from ax_elicit.models.outliers import screen
from ax_elicit.models.scales import Array

#: Newton steps toward the mode of the binomial likelihood, and their range in log odds.
NEWTON_STEPS, LAST_STEP, LONGEST_STEP = 3, 0.1, 2.0
#: A count of fewer trials than this, beside others that are this many times as large, is a trial
#: run rather than a sample. It is often sent to other people, so even its surprises say nothing.
FEW = 10
#: Scores that are all equal are taken to differ by about this share of their size.
EQUAL = 1e-11
#: The least unit, as a share of the drift. Smaller differences would be lost to rounding.
RESOLUTION = 1e-3


class Cells:
    """The results of each arm in each period, in a unit in which arms differ by about 1.

    Args:
        rows: As `scores.estimate` takes them, but with arms and periods numbered from 0.

    Attributes:
        counted: Whether all results are counts. The unit is then one of log odds.
        slight: By result, whether its arm has too few trials to count.
        alone: By arm, whether there are others but it never shared a period with one.
    """

    def __init__(self, rows: pd.DataFrame) -> None:
        self.counted = bool(rows["size"].notna().all())
        y, variance = _log_odds(rows) if self.counted else (rows["mean"], rows["sem"] ** 2)
        self.seen = seen = screen(y, variance, rows["arm"], rows["period"])
        sizes = rows.groupby("arm")["size"].transform("sum")
        usual = sizes.quantile(0.5, interpolation="higher")
        self.slight = slight = self.counted & (sizes < min(FEW, usual / FEW))
        self.centre = float(y[~slight].median())
        error = math.sqrt(variance[~slight].fillna(0).median())
        self.unit = max(seen.spread, error, RESOLUTION * seen.drift)
        self.unit = self.unit or EQUAL * abs(self.centre) or EQUAL**3
        scaled = rows.assign(
            y=(y - self.centre) / self.unit,
            known=variance / self.unit**2,
            doubt=seen.doubt / self.unit**2 + slight / FLOOR,
        )
        self._table = table = _pool(scaled[~seen.glitches], self.counted)
        if self.counted:  # Jeffreys' half an event: for all arms together, and for each extreme one
            added = table["size"] / table["size"].sum() + (seen.apart.to_numpy() > 0)[table["arm"]]
            table["mean"] += (0.5 - table["mean"]) * added / (table["size"] + added)
        company = rows.groupby("period")["arm"].transform("nunique").groupby(rows["arm"]).max()
        self.alone = (company == 1).to_numpy() & (len(company) > 1)

    def score(self, values: Array) -> Array:
        """Values of the model as the scores that they stand for."""
        scores = self.centre + self.unit * values
        return special.expit(scores) if self.counted else scores

    @property
    def blur(self) -> float:
        """Ten times the noise that the model adds to an exact score."""
        return (
            0
            if self.counted
            else 10 * max(math.sqrt(FLOOR) * self.unit, 10 * EQUAL * abs(self.centre))
        )

    def cohorts(self, is_control: NDArray[np.bool_]) -> list[Array]:
        """A kernel by which arms that ran together may be better together, unlike the control."""
        ran = self._table.groupby("arm")["period"].agg(["min", "max"]).to_numpy()
        cohort = ran[:, 0] * (ran.max() + 1) + ran[:, 1]
        # Unless an arm recurs, nothing could tell a good cohort from a good period.
        cohort = np.where(is_control, -1, cohort * np.ptp(ran, axis=1).any())
        return [(cohort[:, None] == cohort) * 1.0] if np.ptp(cohort) else []

    def groups(self) -> Labels:
        """Numbers that arms share if they ran in one period, or a chain of such arms joins them."""
        a, table = len(self.seen.apart), self._table
        size = a + table["period"].max() + 1
        edges = (np.ones(len(table)), (table["arm"], a + table["period"]))
        return sparse.csgraph.connected_components(sparse.csr_array(edges, (size, size)))[1][:a]

    def model(self, kernels: list[Array]) -> Model:
        table = self._table
        return Model(
            arm=table["arm"].to_numpy(),
            period=table["period"].to_numpy(),
            unknown=table["unknown"].to_numpy(),
            scatter=table["scatter"].sum(),
            freedom=table["freedom"].sum(),
            kernels=kernels,
            apart=self.seen.apart.to_numpy() / self.unit**2,
            drift=max(self.seen.drift / self.unit, 1.0),
            precision=math.sqrt(table["known"].median()) or 0.5,
        )

    def linearized(self, logits: Array) -> tuple[Array, Array]:
        """The cells' values and known variances. For counts, they hold near `logits`."""
        table = self._table
        if not self.counted:
            return table["y"].to_numpy(), (table["known"] + table["doubt"]).to_numpy()
        rate = special.expit(logits)
        slope = rate * special.expit(-logits)
        working = (logits + (table["mean"] - rate) / slope - self.centre) / self.unit
        known = table["dispersion"] / (table["size"] * slope * self.unit**2) + table["doubt"]
        return working.to_numpy(), known.to_numpy()

    def mode(self, model: Model, x: Array, start: Array | None = None) -> Array:
        """The most probable log odds of cells of counts, given the model's parameters `x`."""
        if not self.counted:
            return np.empty(0)
        logits = _log_odds(self._table)[0].to_numpy() if start is None else start
        for _ in range(NEWTON_STEPS):
            fit = model.solve(*self.linearized(logits), x)
            step = (
                self.centre + self.unit * (fit.arms[model.arm] + fit.periods[model.period]) - logits
            )
            logits = logits + step.clip(-LONGEST_STEP, LONGEST_STEP)
            if np.abs(step).max() < LAST_STEP:
                break
        return logits


def _log_odds(counts: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The log odds of counts, and their variances, with half an event added at the pooled rate."""
    size = counts["size"]
    hits = counts["mean"] * size
    pooled = (hits.sum() + 0.5) / (size.sum() + 1)
    added = 0.5 / min(pooled, 1 - pooled)
    log_odds = np.log((hits + added * pooled) / (size - hits + added * (1 - pooled)))
    return log_odds, 1 / (hits + 0.5) + 1 / (size - hits + 0.5)


def _pool(rows: pd.DataFrame, counted: bool) -> pd.DataFrame:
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
