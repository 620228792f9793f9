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


def paired_p(a: pd.Series, b: pd.Series) -> str:
    gains = (a - b).dropna()
    return f"{stats.ttest_1samp(gains, 0).pvalue:.2g}" if gains.round(9).nunique() > 1 else ""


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
        method: pd.DataFrame(
            [np.pad(c, (0, length - len(c)), "edge") for c in own[curve]], own["seed"]
        )
        for method, own in runs.groupby("method", sort=False)
    }
    if curve == "scores":
        best = {method: curves.cummax(axis=1) for method, curves in best.items()}
    verified = runs.pivot(index="seed", columns="method", values="verified")[list(best)]
    first, half, rows = next(iter(best)), length // 2, {}
    for method, own in runs.groupby("method", sort=False):
        curves = best[method]
        finals = [best[peer].iloc[:, -1].reindex(curves.index) for peer in PEERS if peer in best]
        goal = max((final.mean() for final in finals if final.notna().all()), default=np.nan)
        reached = [*np.flatnonzero(curves.mean() >= goal - 1e-9) + 1, "never"][0]
        rows[method] = {
            "seeds": len(own),
            f"at {half}": interval(curves[half - 1]),
            f"p at {half}": paired_p(best[first][half - 1], curves[half - 1]),
            f"at {length}": interval(curves[length - 1]),
            "to reach the best peer": "" if np.isnan(goal) else reached,
            "verified": interval(own["verified"]),
            "p, verified": paired_p(verified[first], verified[method]),
            **own[["requests", "tokens", "seconds"]].mean().round(),
            "stopped early": own["stopped"].count(),
        }
    show(f"{name}; p is of a paired t-test against the first row", pd.DataFrame(rows).T)
    wins = {
        b: {a: (verified[a] - verified[b]).dropna().ge(0).mean() for a in best if a != b}
        for b in best
    }
    show("How often the row wins or ties, verified", pd.DataFrame(wins).reindex(list(best)))
    show("Diagnostics", diagnostics.table(runs))
    label = "best score so far" if curve == "scores" else "true score of the best so far"
    plot(name, {method: curves.to_numpy() for method, curves in best.items()}, label)
