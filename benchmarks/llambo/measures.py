"""The study's measures."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.neighbors import KernelDensity

from ax_elicit.methods.llambo.surrogate import SMALLEST_STD, by_expected_improvement
from benchmarks.summary import interval, show


def regrets(runs: pd.DataFrame) -> pd.Series:
    """Each run's `losses`, from 0 at the lowest of all runs on its task to 1 at the highest."""
    ends = runs["losses"].explode().astype(float).groupby(runs["task"]).agg(["min", "max"])
    ends["range"] = (ends["max"] - ends["min"]).replace(0, 1)
    return pd.Series(
        [
            (np.array(losses) - ends.at[task, "min"]) / ends.at[task, "range"]
            for task, losses in zip(runs["task"], runs["losses"], strict=True)
        ],
        index=runs.index,
    )


def _resamples(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(size, size=(5000, size))


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Of the means of paired values, with a 95% bootstrap interval."""
    picks = _resamples(len(ours))
    with np.errstate(all="ignore"):
        ratios = ours[picks].mean(1) / theirs[picks].mean(1)
        low, high = np.nanquantile(ratios, [0.025, 0.975], method="nearest")  # they may be infinite
        return f"{ours.mean() / theirs.mean():.2f} ({low:.2f}–{high:.2f})"


def median(values: pd.Series) -> str:
    """With a 95% bootstrap interval."""
    medians = np.median(values.to_numpy()[_resamples(len(values))], axis=1)
    return "{:.2f} ({:.2f} to {:.2f})".format(
        values.median(), *np.quantile(medians, [0.025, 0.975])
    )


def compare(
    title: str, runs: pd.DataFrame, columns: Sequence[str], floorless: Collection[str] = ()
) -> None:
    """Print each method's means, and each LLM method's paired differences from the others.

    Args:
        floorless: Columns that get medians, as one bad run would decide their mean.
    """

    def row(values: pd.DataFrame) -> dict:
        known = {name: values[name].dropna() for name in columns}
        return {"runs": len(values)} | {
            name: (median if name in floorless else interval)(own) if len(own) else ""
            for name, own in known.items()
        }

    methods = {
        method: own.set_index(["task", "seed"])[list(columns)]
        for method, own in runs.groupby("method", sort=False)
    }
    show(title, pd.DataFrame({method: row(own) for method, own in methods.items()}).T)
    for method in runs.loc[runs["llm"] != "", "method"].unique():
        gaps = {other: (methods[method] - own).dropna(how="all") for other, own in methods.items()}
        rows = {other: row(gap) for other, gap in gaps.items() if other != method and len(gap)}
        show(f"{method} less each other method, in paired runs", pd.DataFrame(rows).T)


def generalized_variance(points: np.ndarray) -> float:
    """The determinant of the covariance, as the geometric mean of its eigenvalues.

    Five points span only four dimensions, so it leaves out those that must be zero.
    """
    spanned = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T)))[::-1][: len(points) - 1]
    return float(stats.gmean(spanned.clip(1e-12)))


def correlation(points: np.ndarray) -> float:
    """The mean absolute correlation between two parameters that vary."""
    pairs = pd.DataFrame(points).corr().abs().to_numpy()[np.triu_indices(points.shape[1], 1)]
    return float(pd.Series(pairs).mean())


def log_likelihood(points: np.ndarray, observed: np.ndarray) -> float:
    """Of `points`, under a kernel density of the `observed` ones in their standard units."""
    unit = np.where(observed.std(axis=0) > 0, observed.std(axis=0), 1)
    return KernelDensity(bandwidth="scott").fit(observed / unit).score(points / unit) / len(points)


def of_predictions(mean: np.ndarray, std: np.ndarray, truth: np.ndarray, best: float) -> dict:
    """All are scores, of which `best` is the highest observed. The unit is the range of `truth`."""
    unit = np.ptp(truth)
    error, std = (mean - truth) / unit, np.maximum(std / unit, SMALLEST_STD)
    pick = by_expected_improvement((mean - best) / unit, std)[0]
    return {
        "RMSE": np.sqrt(np.mean(error**2)),
        "R²": 1 - np.mean(error**2) / np.var(truth / unit),
        "regret": (truth.max() - truth[pick]) / unit,
        "log density": stats.norm.logpdf(error, scale=std).mean(),
        "coverage": np.mean(np.abs(error) <= std),
        "sharpness": std.mean(),
    }
