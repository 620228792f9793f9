"""Simulated: `best` against the raw maximum in a weekly A/B test with noise and drift."""

import argparse
import zlib

import numpy as np
import pandas as pd

import ax_elicit
from ax_elicit import LLM, Text
from benchmarks.runner import run_all
from benchmarks.search import new_client
from benchmarks.simulated import SEED, SimulatedLLM, score
from benchmarks.summary import interval, show

NOISE, DRIFT = 0.15, 0.3


def simulate(seed: int, weeks: int = 4, world: str = "traits", sem: bool = True) -> dict:
    """In the world `"opaque"`, a text's score has nothing to do with its features."""

    def true(parameters):
        text = parameters["prompt"]
        if world == "traits":
            return score(text)
        return np.random.default_rng([seed, zlib.crc32(text.encode())]).normal(0, NOISE)

    rng = np.random.default_rng(seed)
    client = new_client("Route.", Text("prompt"), LLM(SimulatedLLM(seed)), seed)
    control, measured = {"prompt": SEED}, []
    for week in range(weeks):
        attach = client.attach_trial if week else client.attach_baseline
        drift = rng.normal(0, DRIFT)
        for index, arm in ({attach(control): control} | client.get_next_trials(5)).items():
            value = true(arm) + drift + rng.normal(0, NOISE)
            client.complete_trial(index, {"score": (value, NOISE) if sem else value})
            measured.append((value, true(arm)))
    winner = ax_elicit.best(client)
    low, high = winner.lift_interval
    return {
        "ours": true(winner.parameters),
        "raw maximum": max(measured)[1],
        "best tried": max(truth for _, truth in measured),
        "covered": bool(low <= true(winner.parameters) - true(control) <= high),
        "width": high - low,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=100)


def main(arguments: argparse.Namespace) -> None:
    cases = [
        {"world": world, "sem": sem, "seed": seed}
        for seed in range(arguments.seeds)
        for world in ("traits", "opaque")
        for sem in (True, False)
    ]
    runs = pd.DataFrame(run_all("ab_test", simulate, cases))
    groups = runs.assign(gain=runs["ours"] - runs["raw maximum"]).groupby(["world", "sem"])
    table = groups.mean().drop(columns="seed").assign(gain=groups["gain"].agg(interval))
    show("True score of the pick, and the 95% interval of its lift", table)
