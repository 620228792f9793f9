"""Real: the local optimizer on small real targets. Tune on `tickets`, and report on the others."""

import argparse
from dataclasses import replace
from pathlib import Path

import diskcache
import torch

from ax_elicit import LLM, demo
from ax_elicit.demo.classifier import Classifier
from ax_elicit.llm.local import RATER
from ax_elicit.llm.local.entailment import load_entailment
from benchmarks.runner import finished, folder, run_all
from benchmarks.search import NAMES, PEERS, Problem, first_batch, search
from benchmarks.summary import compare

TARGETS = {
    "tickets": (demo.TICKETS, demo.LAYOUT, demo.TASK, demo.INSTRUCTION),
    "bare-tickets": (demo.TICKETS, "{instruction}\n\n{text}", demo.TASK, demo.INSTRUCTION),
    "reviews": (
        Path(__file__).with_name("examples") / "reviews.csv",
        "Review: {text}\n\n{instruction}",
        "A small language model reads a review with both praise and complaints, and then an "
        "instruction, and must answer with the reviewer's overall verdict: positive or negative.",
        replace(
            demo.INSTRUCTION,
            description="the instruction that tells the model how to judge the review",
            seeds=["Classify this review."],
        ),
    ),
}


def problem_of(target: str, bfloat16: bool) -> Problem:
    examples, layout, task, text = TARGETS[target]
    classifier = Classifier(examples, layout)
    if bfloat16:
        classifier._model.to(torch.bfloat16)
    cache = diskcache.Cache(folder() / "evaluations")

    def accuracy(instruction: str, split: str = "search") -> float:
        if (key := (target, bfloat16, split, instruction)) not in cache:
            cache[key] = classifier.accuracy(instruction, split)
        return cache[key]

    return Problem(task, text, accuracy, lambda instruction: accuracy(instruction, "held-out"))


def begin(target: str, llm: str, bfloat16: bool, seed: int) -> dict:
    return {"first": first_batch(problem_of(target, bfloat16), LLM(llm), seed)}


def run(method: str, trials: int, **start) -> dict:
    if start["bfloat16"] and start["llm"].startswith("local") and method not in PEERS[:-1]:
        load_entailment(RATER)._model.to(torch.bfloat16)
    (first,) = run_all("first_batches", begin, [start])
    problem = problem_of(start["target"], start["bfloat16"])
    return search(problem, method, LLM(start["llm"]), first["first"], start["seed"], trials)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--methods", nargs="+", choices=NAMES, default=["elicit", *PEERS])
    parser.add_argument("--seeds", type=int, default=5, help="0 only reports what has been run")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--llm", default="local")
    parser.add_argument(
        "--bfloat16", action="store_true", help="for target and rater; fast on CPUs that have it"
    )


def main(arguments: argparse.Namespace) -> None:
    shared = {"llm": arguments.llm, "bfloat16": arguments.bfloat16, "trials": arguments.trials}
    cases = [
        {"target": target, "llm": arguments.llm, "bfloat16": arguments.bfloat16, "seed": seed}
        | {"method": method, "trials": arguments.trials}
        for seed in range(arguments.seeds)
        for target in arguments.targets
        for method in arguments.methods
    ]
    run_all("real", run, cases)
    done = [case | result for case, result in finished("real") if shared.items() <= case.items()]
    for target in arguments.targets:
        if runs := [r for r in done if r["target"] == target]:
            compare(f"real-{target}", sorted(runs, key=lambda r: NAMES.index(r["method"])))
