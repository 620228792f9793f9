"""Replayed: the surrogate and the picking of drafts, on recorded runs.

A folder has a JSON Lines file a task, with `method`, `prompt`, `score` and `features` (or null).
The features are recorded, so this tests the model and not the elicitation.
"""

import argparse
import random
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from gpytorch.mlls import ExactMarginalLogLikelihood

from ax_elicit import LLM, Text, TextArmAdapter
from ax_elicit.models.gp import TextGP
from ax_elicit.models.similarity import similarity
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.state.records import digest
from benchmarks.runner import run_all
from benchmarks.search import new_client
from benchmarks.simulated import SimulatedLLM
from benchmarks.summary import interval, show

OFFERED, PICKED = 25, 5
FEWEST = 30 - PICKED + OFFERED


@cache
def rows_of(path: str) -> pd.DataFrame:
    return pd.read_json(path, lines=True)


def leave_one_out(X: np.ndarray, texts: list[str], y: np.ndarray, text_kernel: bool) -> float:
    """MSE over the mean predictor's, with the package's GP refitted for each text left out."""
    errors = []
    for i in range(len(y)):
        order = [*np.delete(np.arange(len(y)), i), i]
        gram = torch.tensor(similarity([texts[j] for j in order], known=len(y) - 1))
        points = torch.tensor(np.column_stack([X[order], np.arange(len(y)) / len(y)]))
        train = y[order[:-1]]
        mean, std = train.mean(), train.std(ddof=1) or 1.0

        def lookup(a, b, gram=gram):
            a, b = ((ids * len(gram)).round().long() for ids in (a, b))
            return gram[a.unsqueeze(-1), b.unsqueeze(-2)]

        Y = torch.tensor((train[:, None] - mean) / std)
        model = TextGP(points[:-1], Y, similarities={X.shape[1]: lookup}, text_kernel=text_kernel)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        predicted = mean + std * model.posterior(points[-1:]).mean.item()
        errors.append([(y[i] - predicted) ** 2, (y[i] - mean) ** 2])
    return float(np.divide(*np.sum(errors, axis=0)))


def surrogate(path: str, content: str, method: str) -> dict:
    rows = rows_of(path).query("method == @method").dropna(subset="features")
    rows = rows.drop_duplicates("prompt")
    X = pd.DataFrame(list(rows["features"])).to_numpy(dtype=float)
    texts, y = list(rows["prompt"]), rows["score"].to_numpy()
    if len(y) < 4 or not np.ptp(y):
        return {}
    return {name: leave_one_out(X, texts, y, name == "elicit") for name in ("paper", "elicit")}


def picking(path: str, content: str, seed: int) -> dict:
    """Regret over the task's range of scores, when 5 of 25 offered texts are picked each round."""
    scores = rows_of(path).groupby("prompt")["score"].mean()
    pool = random.Random(seed).sample(list(scores.index), len(scores))
    client = new_client("Replay.", Text("prompt"), LLM(SimulatedLLM()), seed)
    picks = {"elicit": pool[:PICKED], "random": pool[:PICKED]}
    for done in range(PICKED, 30, PICKED):
        for text in picks["elicit"][-PICKED:]:
            index = client.attach_trial({"prompt": text})
            client.complete_trial(index, {"score": float(scores[text])})
        offers = {
            name: random.Random(f"{seed} {done}").sample([t for t in pool if t not in own], OFFERED)
            for name, own in picks.items()
        }
        picks["random"] += offers["random"][:PICKED]
        adapter, pending = TextArmAdapter(experiment_of(client)), []
        arms = [{"prompt": text} for text in offers["elicit"]]
        for _ in range(PICKED):
            pending.append(arms.pop(int(np.argmax(adapter.acquisition_values(arms, pending)))))
        picks["elicit"] += [arm["prompt"] for arm in pending]
    return {
        f"{name} at {n}": (scores.max() - scores[own[:n]].max()) / np.ptp(scores)
        for name, own in picks.items()
        for n in (15, 30)
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--histories", type=Path, default=Path("../shared/data/histories"))
    parser.add_argument("--seeds", type=int, default=20)


def main(arguments: argparse.Namespace) -> None:
    files = [
        {"path": str(path), "content": digest(path.read_text())}
        for path in sorted(arguments.histories.glob("*.jsonl"))
    ]
    if not files:
        raise SystemExit(f"There are no .jsonl files in {arguments.histories}.")
    runs = [
        file | {"method": method}
        for file in files
        for method in rows_of(file["path"]).dropna(subset="features")["method"].unique()
        if "static" not in method
    ]
    large = [file for file in files if rows_of(file["path"])["prompt"].nunique() >= FEWEST]
    seeds = [file | {"seed": seed} for seed in range(arguments.seeds) for file in large]
    for title, run, cases, need in [
        ("Leave-one-out MSE over the mean predictor's", surrogate, runs, "features"),
        ("Regret over the range of scores", picking, seeds, f"{FEWEST} distinct texts"),
    ]:
        if not cases:
            print(f"No file has {need}, so this is left out: {title}.")
            continue
        results = pd.DataFrame(run_all(f"replay_{run.__name__}", run, cases))
        results = results.drop(columns=list(cases[0])).dropna()
        for ours in [column for column in results if column.startswith("elicit")]:
            other = ours.replace("elicit", "paper" if run is surrogate else "random")
            results[f"{ours} less {other}"] = results[ours] - results[other]
        show(f"{title} ({len(results)} runs)", results.apply(interval).to_frame("mean"))
