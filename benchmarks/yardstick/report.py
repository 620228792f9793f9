"""Tables and a plot of the stored runs."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.runner import folder
from benchmarks.summary import interval, plot, show
from benchmarks.yardstick.problems import BATCH, VARIANTS
from benchmarks.yardstick.runs import Contender

CHECKPOINTS = (10, 15, 20, 30)
RESAMPLES = 2000
#: These variants change only what is observed, so their runs share one scale.
SAME_TRUTH = {"noise": "plain", "drift": "plain"}
KEYS = ["method", "variant", "instance"]


def read_runs(results: Path, instances: Sequence[str]) -> pd.DataFrame:
    """The finished runs on these instances."""
    records = [json.loads(path.read_text("utf-8")) for path in sorted(results.glob("*/*.json"))]
    return pd.DataFrame(
        [r for r in records if "method" in r and r["done"] and r["instance"] in instances]
    )


def normalized(runs: pd.DataFrame, chooser: str) -> pd.DataFrame:
    """By run and evaluation, the worth of what would be shipped.

    0 is the mean of the shared first batch, or of all first batches where no peer has run, and 1
    is the best text of any run. A run that stopped early keeps its last choice, up to its
    own number of trials.
    """
    curves, length = {}, runs["trials"].max()
    for _, rivals in runs.groupby(["instance", runs["variant"].replace(SAME_TRUTH)]):
        peers = rivals[[Contender(name).is_peer for name in rivals["method"]]]
        firsts = (peers if len(peers) else rivals)["evaluations"]
        zero = np.mean([row["true"] for rows in firsts for row in rows[:BATCH]])
        one = max(row["true"] for rows in rivals["evaluations"] for row in rows)
        for run in rivals.itertuples():
            worth = np.array([row[chooser] for row in run.evaluations[:length]], dtype=float)
            worth = np.pad(worth, (0, max(run.trials - len(worth), 0)), "edge")
            worth = np.pad(worth, (0, length - len(worth)), constant_values=np.nan)
            curves[run.method, run.variant, run.instance] = (worth - zero) / (one - zero or 1)
    table = pd.DataFrame(curves, index=range(1, length + 1)).T
    return table.rename_axis(KEYS).sort_index()


def shipped(runs: pd.DataFrame) -> tuple[pd.DataFrame, set[tuple[str, str]]]:
    """The curves, and the peers and variants for which the highest mean is the better chooser."""
    curves, by_mean = normalized(runs, "by_model"), normalized(runs, "by_mean")
    gains = (by_mean - curves).loc[:, BATCH:].mean(axis=1).groupby(KEYS[:2]).mean()
    naive = {key for key, gain in gains.items() if gain > 0 and Contender(key[0]).is_peer}
    rows = curves.index.droplevel("instance").isin(list(naive))
    curves.loc[rows] = by_mean.loc[rows]
    return curves, naive


def paired(curves: pd.DataFrame, a: str, b: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both methods on the problems that they share. An instance is one unit, however many runs."""
    both = curves.loc[a].align(curves.loc[b], join="inner", axis=0)
    return both[0].groupby("instance").mean(), both[1].groupby("instance").mean()


def to_reach(own: pd.DataFrame, peer: pd.DataFrame) -> str:
    """When the mean curve first reaches the peer's last mean, with a 95% bootstrap interval."""
    own = own.dropna(axis=1)
    curves, goals, length = own.to_numpy(), peer.to_numpy()[:, -1], own.shape[1]

    def first(rows: np.ndarray) -> int:
        reached = curves[rows].mean(axis=0) >= goals[rows].mean() - 1e-9
        return int(np.argmax([*reached, True])) + 1

    draws = np.random.default_rng(0).integers(len(own), size=(RESAMPLES, len(own)))
    bounds = np.quantile(list(map(first, draws)), [0.025, 0.975], method="nearest")
    counts = [n if n <= length else f">{length}" for n in (first(np.arange(len(own))), *bounds)]
    return "{} ({} to {})".format(*counts)


def print_report(
    runs: pd.DataFrame, methods: Sequence[str], against: str, reach: Sequence[str]
) -> None:
    """Print each variant's tables, then those of the hard variants together, and plot."""
    curves, naive = shipped(runs)
    runs = runs.set_index(KEYS).sort_index()
    variants = curves.index.get_level_values("variant")
    groups = {variant: [variant] for variant in VARIANTS if variant in variants}
    if len(hard := [variant for variant in groups if variant != "plain"]) > 1:
        groups[" + ".join(hard)] = hard
    points = [n for n in CHECKPOINTS if n < curves.shape[1]] + [curves.shape[1]]
    for title, members in groups.items():
        part = curves[variants.isin(members)]
        present = part.index.unique("method")
        scores, gains, speeds = {}, {}, {}
        for method in [name for name in methods or present if name in present]:
            own = runs.loc[method].loc[part.loc[method].index]
            choosers = {"mean" if (method, v) in naive else "model" for v, _ in own.index}
            scores[method] = {
                "runs": len(own),
                **{f"at {n}": f"{part.loc[method][n].mean():.2f}" for n in points},
                "chooser": ", ".join(sorted(choosers)),
                **own[["requests", "tokens", "cpu_seconds"]].mean().round(1),
                "stopped early": (own["evaluations"].map(len) < own["trials"]).sum(),
            }
            for other in present.intersection([against, *reach]).difference([method]):
                a, b = paired(part, method, other)
                if len(a) and other == against:
                    differences = {f"at {n}": interval(a[n] - b[n]) for n in points}
                    gains[method] = {"instances": len(a), **differences}
                if len(a) and other in reach:
                    speeds.setdefault(method, {})[other] = to_reach(a, b)
        show(f"{title}: the true score of what is shipped", pd.DataFrame(scores).T)
        show(f"{title}: minus {against}, with 95% intervals", pd.DataFrame(gains).T)
        reached = pd.DataFrame(speeds).T.fillna("")
        show(f"{title}: evaluations to reach the column's score at {points[-1]}", reached)
    lines = {
        method: own.to_numpy()
        for method, own in curves[variants == next(iter(groups))].groupby("method")
        if not methods or method in methods
    }
    plot("yardstick", lines, f"true score of what is shipped, {next(iter(groups))}")
    print(f"\nThe plot is {folder() / 'yardstick.png'}")
