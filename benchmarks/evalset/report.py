"""Tables of the stored runs."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.summary import interval, show

#: The row for whichever GEPA method has the best last mean, chosen for each kind.
GEPA = "GEPA"


def read_runs(results: Path, instances: Sequence[str], methods: Sequence[str]) -> pd.DataFrame:
    """The finished runs on these instances, of these methods or else of all."""
    records = [json.loads(path.read_text("utf-8")) for path in sorted(results.glob("*/*.json"))]
    records = [r for r in records if r["done"] and r["instance"] in instances]
    return pd.DataFrame([r for r in records if not methods or r["method"] in methods])


def curves_of(runs: pd.DataFrame) -> pd.DataFrame:
    """Test scores by method and instance, with a column for each checkpoint."""
    index = pd.MultiIndex.from_frame(runs[["method", "instance"]])
    return pd.DataFrame(list(runs["test"]), index).rename(columns=int)


def best_gepa(runs: pd.DataFrame) -> pd.DataFrame:
    """For each kind, the runs of the GEPA method with the best last mean on shared instances."""
    peers, chosen = runs[runs["method"].str.startswith("gepa")], []
    for _, own in peers.groupby("kind"):
        last = curves_of(own).iloc[:, -1].unstack("method")
        shared = last.dropna()
        best = (shared if len(shared) else last).mean().idxmax()
        chosen += list(own.index[own["method"] == best])
    return peers.loc[chosen]


def against(own: pd.DataFrame, peer: pd.DataFrame, budget: int) -> dict[str, object]:
    """One method's curves against GEPA's last scores, on the instances that both have."""
    own, goal = own.align(peer[budget], join="inner", axis=0)
    if own.empty:
        return {"instances": 0}
    reached = own.columns[own.mean() >= goal.mean() - 1e-9]
    return {
        "instances": len(own),
        **{f"at {n}": interval(own[n] - goal) for n in (budget // 3, budget)},
        "calls to reach it": next(iter(reached), f">{budget}"),
    }


def print_report(runs: pd.DataFrame) -> None:
    """Print each kind's tables, then those of both together. The runs share one budget."""
    budget, peers = int(runs["budget"].iloc[0]), best_gepa(runs)
    runs = pd.concat([runs, peers.assign(method=GEPA)])
    groups = dict(list(runs.groupby("kind")))
    if len(groups) > 1:
        groups["together"] = runs
    for title, part in groups.items():
        curves, by_method = curves_of(part), part.groupby("method")
        means = curves.groupby("method").mean().rename(columns=lambda n: f"at {n}" if n else "seed")
        costs = by_method[["calls", "requests", "tokens"]].mean().round()
        table = pd.concat([by_method.size().rename("runs"), means, costs], axis=1)
        show(f"{title}: the test score of what is shipped, by evaluator calls", table)
        if GEPA in table.index:
            ours = [method for method in table.index if method.startswith("elicit")]
            gains = {m: against(curves.loc[m], curves.loc[GEPA], budget) for m in ours}
            heading = f"{title}: minus {GEPA} at {budget}, with 95% intervals"
            show(heading, pd.DataFrame(gains).T)
    for (kind, method), _ in peers.groupby(["kind", "method"]):
        print(f"\nFor {kind}, {GEPA} is {method}.")
