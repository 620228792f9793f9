"""Simulated: `best` against the raw maximum in a weekly A/B test with noise and drift."""

import argparse
import zlib

import numpy as np
import pandas as pd
from ax.api.client import Client

import ax_elicit
from ax_elicit.api.loop import quiet_ax
from benchmarks.runner import SEED, run_all
from benchmarks.simulated import SimulatedLLM, score

NOISE, DRIFT = 0.15, 0.3


def simulate(seed: int, weeks: int = 4, world: str = "traits", sem: bool = True) -> dict:
    """In the world `"opaque"`, a text's score has nothing to do with its features."""

    def true(parameters):
        text = parameters["prompt"]
        if world == "traits":
            return score(text)
        return np.random.default_rng([seed, zlib.crc32(text.encode())]).normal(0, NOISE)

    rng = np.random.default_rng(seed)
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(objective="score")
    texts = [ax_elicit.Text("prompt")]
    ax_elicit.configure(
        client, task="Route.", llm=SimulatedLLM(seed), texts=texts, random_seed=seed
    )
    control, measured = {"prompt": SEED}, []
    with quiet_ax():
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    cases = [
        {"world": world, "sem": sem, "seed": seed}
        for seed in range(parser.parse_args().seeds)
        for world in ("traits", "opaque")
        for sem in (True, False)
    ]
    runs = pd.DataFrame(run_all("ab_test", simulate, cases))
    groups = runs.assign(gain=runs["ours"] - runs["raw maximum"]).groupby(["world", "sem"])
    table = groups.mean().drop(columns="seed").assign(gain_95=1.96 * groups["gain"].sem())
    print(table.round(3).to_markdown())


if __name__ == "__main__":
    main()
