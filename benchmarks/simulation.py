"""Simulated: hidden traits, an imperfect writer and rater, and noisy scores, over many seeds."""

import argparse
import random

import numpy as np

from ax_elicit import LLM, Text
from benchmarks.runner import run_all
from benchmarks.search import ABLATIONS, NAMES, Problem, first_batch, search
from benchmarks.simulated import SEED, TRAITS, SimulatedLLM, long_prompt, score
from benchmarks.summary import compare

NOISE = 0.05


def run(size: str, method: str, seed: int) -> dict:
    rng = random.Random(seed)
    ideal = {trait: rng.random() for trait in rng.sample(TRAITS, 3)}
    problem = Problem(
        "Route a support ticket.",
        Text("prompt", seeds=[long_prompt() if size == "20kB" else SEED]),
        lambda text: score(text, ideal) + rng.gauss(0, NOISE),
        lambda text: score(text, ideal),
    )
    llm = LLM(SimulatedLLM(seed))
    result = search(problem, method, llm, first_batch(problem, llm, seed), seed, trials=30)
    texts, scores = result.pop("texts"), result["scores"]
    picks = [texts[int(np.argmax(scores[: i + 1]))] for i in range(len(texts))]
    return result | {"true": [problem.verify(text) for text in picks]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ours = ["elicit", "paper", *(name for name in ABLATIONS if name.startswith("elicit"))]
    parser.add_argument("--methods", nargs="+", choices=NAMES, default=ours)
    parser.add_argument("--sizes", nargs="+", choices=["short", "20kB"], default=["short", "20kB"])
    parser.add_argument("--seeds", type=int, default=100)


def main(arguments: argparse.Namespace) -> None:
    for size in arguments.sizes:
        cases = [
            {"size": size, "method": method, "seed": seed}
            for seed in range(arguments.seeds)
            for method in arguments.methods
        ]
        compare(f"simulated-{size}", run_all("simulation", run, cases), curve="true")
