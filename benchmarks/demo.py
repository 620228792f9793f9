"""Real: the demo over several seeds, beside the best text of its first batch."""

import argparse
import time

import pandas as pd

import ax_elicit
from ax_elicit import cli
from ax_elicit.api.loop import BATCH_SIZE
from ax_elicit.demo import INSTRUCTION, LAYOUT, TICKETS
from ax_elicit.demo.classifier import Classifier
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_calls, read_results
from benchmarks.runner import folder, run_all
from benchmarks.summary import interval, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=5)


def run(seed: int) -> dict:
    path, started = folder() / "demo" / f"{seed}.json", time.process_time()
    if cli.main(["demo", "--random-seed", str(seed), "--save", str(path)]):
        raise RuntimeError("The demo failed.")
    seconds = time.process_time() - started
    best = ax_elicit.best(client := ax_elicit.load(path))
    trials, results = experiment_of(client).trials, read_results(experiment_of(client))
    opening = {trials[index].arms[0].name for index in range(BATCH_SIZE)}
    first = next(arm for arm in reversed(results.ranked) if arm in opening)
    text = results.parameters(first)[INSTRUCTION.name]
    path.unlink()  # or the next run of this seed would resume it
    return {
        "start": best.held_out.baseline,
        "first batch": Classifier(TICKETS, LAYOUT).accuracy(text, "held-out"),
        "winner": best.held_out.winner,
        "search calls": sum(read_calls(trial).calls for trial in trials.values()),
        "CPU seconds": round(seconds),
        "text": best.parameters[INSTRUCTION.name],
    }


def main(options: argparse.Namespace) -> None:
    rows = run_all("demo", run, [{"seed": seed} for seed in range(options.seeds)])
    show("Held-out accuracy", table := pd.DataFrame(rows).set_index("seed"))
    print("\nWinner less first batch:", interval(table["winner"] - table["first batch"]))
