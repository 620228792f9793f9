"""Whole searches: from shared starts, and from each kind of warm start."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from ax.api.client import Client
from scipy.stats import qmc

import ax_elicit
from ax_elicit import LLM
from ax_elicit.methods import LLAMBO
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.state.records import Plan
from benchmarks.llambo import measures, optimizers
from benchmarks.llambo.optimizers import BASELINES, STARTS, Search, client_of
from benchmarks.llambo.recorded import ReplayedLLM, recorded_run
from benchmarks.llambo.relayed import sampled_at_once
from benchmarks.llambo.tasks import WORST_MSE, task_of
from benchmarks.simulated import SimulatedLLM
from benchmarks.summary import interval, plot, show

RECIPES = {
    "llambo": LLAMBO(),
    "llambo-light": LLAMBO(history=8, candidates=5, shuffles=1),
    "llambo-published": LLAMBO.published(),
    "llambo-published-warm": LLAMBO.published(),
    "llambo-monte-carlo": LLAMBO.published(surrogate="monte_carlo"),
    "llambo-generative": LLAMBO.published(surrogate="generative"),
}
#: These recipes choose their own starts. All other methods share theirs.
WARM = {"llambo-published-warm"}
DESIGNS = {"sobol": qmc.Sobol, "latin-hypercube": qmc.LatinHypercube}
CONTEXTS = ["none", "partial", "full"]


def llm_of(llm: str | LLM, seed: int, method: LLAMBO) -> LLM:
    return sampled_at_once(LLM.of(SimulatedLLM(seed) if llm == "random" else llm), method)


def search(
    task: str, seed: int, method: str, llm: str | LLM, trials: int, recorded: Path | None
) -> dict:
    """`method="recorded"` scores a recorded run again. `llm="recorded"` offers it to a recipe."""
    run = Search(task_of(task), seed, trials)
    record, scores = recorded_run(recorded, task, seed)
    if "recorded" in (method, llm) and (len(record) < trials or method in WARM):
        return {}
    if method not in WARM:
        run.evaluate_all(record[:STARTS] or run.task.random(STARTS, seed))
    started, result = time.monotonic(), {}
    if method == "recorded":
        run.evaluate_all(record[STARTS:trials])
        theirs = np.minimum(scores[:trials], WORST_MSE)
        result["differences"] = np.abs(np.abs(run.losses) - theirs).round(5).tolist()
    elif method in BASELINES:
        BASELINES[method](run)
    else:
        recipe = replace(RECIPES[method], data=run.task.data)
        if llm == "recorded":
            llm = LLM(ReplayedLLM(record, run.configurations))
        client = optimizers.ax(run, llm_of(llm, seed, recipe), recipe)
        result["requests"] = int(ax_elicit.usage(client)["requests"].sum())
        result["from the LLM"] = _from_llm(client, run.configurations)
    return result | _outcome(run) | {"seconds": round(time.monotonic() - started, 1)}


def warm_start(task: str, seed: int, method: str, llm: str | LLM, trials: int) -> dict:
    """Five starts, and then plain Ax."""
    run, supplied = Search(task_of(task), seed, trials), 0
    if method in CONTEXTS:
        recipe = LLAMBO(context=method, data=run.task.data)
        client = client_of(run, llm_of(llm, seed, recipe), recipe)
        starts = client.get_next_trials(STARTS).values()
        supplied = _from_llm(client, starts)
    elif method in DESIGNS:
        points = DESIGNS[method](len(run.names), rng=seed).random(
            8 if method == "sobol" else STARTS
        )
        starts = map(run.task.configuration, points[:STARTS])
    else:
        starts = run.task.random(STARTS, seed)
    points = run.evaluate_all(list(starts)).points
    optimizers.ax(run)
    return _outcome(run) | {
        "from the LLM": supplied,
        "correlation": measures.correlation(points),
        "generalized variance": measures.generalized_variance(points),
    }


def _from_llm(client: Client, configurations: Iterable[dict]) -> int:
    plans = open_run(experiment_of(client)).journal.all(Plan)
    proposed = [slot.parameters for plan in plans for slot in plan.slots]
    return sum(configuration in proposed for configuration in configurations)


def _outcome(run: Search) -> dict:
    return {"losses": [float(f"{loss:.7g}") for loss in run.losses]}


def _curves(runs: pd.DataFrame) -> pd.DataFrame:
    curves = measures.regrets(runs).map(np.minimum.accumulate).tolist()
    return pd.DataFrame(curves, pd.MultiIndex.from_frame(runs[["method", "task", "seed"]]))


def shortened(runs: list[tuple[dict, dict]], trials: int) -> list[tuple[dict, dict]]:
    """The searches of `trials`, and the first trials of longer ones that have no such twin."""
    found = {}
    for case, result in sorted(runs, key=lambda run: run[0]["trials"]):
        if case["trials"] >= trials:
            cut = result and case["trials"] > trials
            own = (
                case | {"trials": trials},
                {"losses": result["losses"][:trials]} if cut else result,
            )
            found.setdefault(tuple(own[0].values()), own)
    return list(found.values())


def report_searches(runs: pd.DataFrame) -> None:
    curves, rows = _curves(runs), {}
    marks = sorted({min(n, curves.shape[1]) for n in (STARTS, 10, curves.shape[1])})
    plain = curves[curves.index.get_level_values("method") == "ax"].droplevel("method")
    for method, own in runs.groupby("method", sort=False):
        ours = curves.loc[method]
        paired = ours.index.intersection(plain.index)
        rows[method] = {"runs": len(own)} | {f"at {n}": interval(ours[n - 1]) for n in marks}
        for n in marks if len(paired) and method != "ax" else ():
            pairs = (frame.loc[paired, n - 1].to_numpy() for frame in (ours, plain))
            rows[method][f"÷ ax at {n}"] = measures.ratio(*pairs)
        rows[method] |= (
            own.reindex(columns=["from the LLM", "requests", "seconds"]).mean().round().to_dict()
        )
    show("Regret; ratios are over paired runs", pd.DataFrame(rows).T.fillna(""))
    tasks = runs.groupby("method", sort=False)["task"].nunique()
    whole = {method: curves.loc[method] for method in tasks.index[tasks == tasks.max()]}
    shared = reduce(pd.MultiIndex.intersection, (own.index for own in whole.values()))
    if len(shared):
        plot("llambo-regret", {m: own.loc[shared].to_numpy() for m, own in whole.items()}, "regret")
    last = curves.iloc[:, -1].groupby(["method", "task"], sort=False).mean()
    show(f"Regret at {marks[-1]} by task", last.unstack("method", sort=False))
    if "differences" in runs:
        gaps = runs.dropna(subset="differences").explode("differences")
        by_task = gaps["differences"].astype(float).groupby(gaps["task"])
        table = by_task.agg(["count", "median", "max"])
        table["share within 0.0001"] = by_task.agg(lambda d: (d.dropna() < 1e-4).mean())
        show("How far our scores of the recorded configurations are from the recorded ones", table)


def report_warm_starts(runs: pd.DataFrame) -> None:
    curves = _curves(runs)
    marks = {f"regret at {n}": curves[n - 1].to_numpy() for n in (STARTS, curves.shape[1])}
    columns = [*marks, "correlation", "generalized variance", "from the LLM"]
    measures.compare("Warm starts, followed by plain Ax", runs.assign(**marks), columns)
    lines = {method: curves.loc[method].to_numpy() for method in runs["method"].unique()}
    plot("llambo-warm-start", lines, "regret")
