"""Tables and plots that compare methods over paired seeds."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks import diagnostics
from benchmarks.runner import folder
from benchmarks.search import PEERS


def half_width(values) -> np.ndarray:
    """Of the 95% interval of the mean over the first axis. NaN for a single value."""
    values = np.asarray(values, dtype=float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values, axis=0)


def interval(values) -> str:
    width = half_width(values)
    return f"{np.mean(values):.3f}" + ("" if np.isnan(width) else f" ± {width:.3f}")


def show(title: str, table: pd.DataFrame) -> None:
    if not table.empty:
        print(f"\n### {title}\n\n{table.round(3).to_markdown()}", flush=True)


def plot(name: str, curves: dict[str, np.ndarray], label: str) -> None:
    """Each method's mean curve over its `seeds x evaluations`, with a 95% band."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for method, runs in curves.items():
        x, mean, width = np.arange(1, runs.shape[1] + 1), runs.mean(axis=0), half_width(runs)
        axes.plot(x[4:], mean[4:], label=f"{method} ({len(runs)} runs)")
        axes.fill_between(x[4:], (mean - width)[4:], (mean + width)[4:], alpha=0.12)
    axes.set(title=name, xlabel="evaluations", ylabel=label)
    axes.legend(fontsize="small")
    figure.savefig(folder() / f"{name}.png", dpi=90)


def compare(name: str, results: list[dict], curve: str = "scores") -> None:
    """Print the tables of one target and plot its curves."""
    runs = pd.DataFrame(results)
    length = runs[curve].map(len).max()
    best = {
        method: np.array([np.pad(c, (0, length - len(c)), "edge") for c in own[curve]])
        for method, own in runs.groupby("method", sort=False)
    }
    if curve == "scores":
        best = {method: np.maximum.accumulate(c, axis=1) for method, c in best.items()}
    verified = runs.pivot(index="seed", columns="method", values="verified")[list(best)]
    goal = max((best[peer][:, -1].mean() for peer in PEERS if peer in best), default=np.nan)
    rows = {}
    for method, own in runs.groupby("method", sort=False):
        reached = np.flatnonzero(best[method].mean(axis=0) >= goal - 1e-9)
        gains = (verified[next(iter(best))] - verified[method]).dropna()
        rows[method] = {
            "seeds": len(own),
            f"at {length // 2}": interval(best[method][:, length // 2 - 1]),
            f"at {length}": interval(best[method][:, -1]),
            "to reach the best peer": reached[0] + 1 if len(reached) else "never",
            "verified": interval(own["verified"]),
            "p": f"{stats.ttest_1samp(gains, 0).pvalue:.2g}" if gains.nunique() > 1 else "",
            **own[["requests", "tokens", "seconds"]].mean().round(),
        }
    show(f"{name}; p is of a paired t-test against the first row", pd.DataFrame(rows).T)
    wins = {
        b: {a: (verified[a] - verified[b]).dropna().ge(0).mean() for a in best if a != b}
        for b in best
    }
    show("How often the row wins or ties, verified", pd.DataFrame(wins).reindex(list(best)))
    show("Diagnostics", diagnostics.table(runs))
    plot(name, best, "best score so far" if curve == "scores" else "true score of the best so far")
