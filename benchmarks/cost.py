"""Simulated LLM, real CPU: what a round costs, and how time and memory grow with the trials."""

import argparse
import gc
import io
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.service.ax_client import AxClient, ObjectiveProperties

import ax_elicit
from ax_elicit import LLM, Text, cli
from ax_elicit.api.loop import quiet_ax
from ax_elicit.methods.elicit import thinking
from benchmarks.fields import fields_of
from benchmarks.search import new_client
from benchmarks.simulated import SEED, TRAITS, SimulatedLLM, long_prompt, score
from benchmarks.summary import show
from tests.server import Server

TASK = "Route a support ticket."


class Prolific(SimulatedLLM):
    """Keeps the default's space full, replaces three features each round, and reasons at length."""

    def write(self, text, properties, rng):
        reply = super().write(text, properties, rng)
        if "features" in properties:
            names = [
                f"idea {rng.randrange(9999)}" for _ in range(properties["features"]["maxItems"])
            ]
            reply["features"] += [{"name": n, "high": f"The text has {n} in it."} for n in names]
            idle = [name for name in fields_of(text)["table"] if name not in TRAITS]
            reply |= {"drop": idle[:3], "analysis": "The results show this. " * 25}
        return reply


class Slow(Prolific):
    """Knows the longest chain of requests of which each began after the one before had ended."""

    depth = 0

    def generate(self, messages, **arguments):
        before = self.depth
        time.sleep(0.2)
        self.depth = max(self.depth, before + 1)
        return super().generate(messages, **arguments)


def play(client, rounds: int, n: int = 5) -> None:
    for _ in range(rounds):
        trials = client.get_next_trials(n)
        for index, arm in (trials[0] if isinstance(client, AxClient) else trials).items():
            client.complete_trial(index, {"score": score(arm["prompt"])})


@contextmanager
def cpu(into: dict, name: str):
    gc.collect()  # or a full collection lands on whichever part comes next
    started = time.process_time()
    yield
    into[name] = time.process_time() - started


def one_round(method: str, texts: int, n: int, write_noise: float = 0.6) -> dict:
    """Five trials after `texts` results. To save time, OPRO makes the paper's early history."""
    text = Text("prompt", seeds=[SEED])
    client = new_client(TASK, text, LLM(Prolific()), 0, "opro" if method == "paper" else method)
    play(client, texts // 5 - 1)
    ax_elicit.configure(client, task=TASK, llm=Prolific(), method=method)
    play(client, 5 // n, n)
    llm = Slow(write_noise=write_noise)
    ax_elicit.configure(client, task=TASK, llm=LLM(llm, concurrency=32), method=method)
    before, result = ax_elicit.usage(client).sum(numeric_only=True), {}
    with (
        cpu(result, "CPU seconds"),
        patch.object(thinking, "GROWTH", 1),
    ):  # the dearest kind of round
        play(client, 5 // n, n)
    spent = ax_elicit.usage(client).sum(numeric_only=True) - before
    tokens = spent["prompt_tokens"] + spent["completion_tokens"]
    return {"requests": spent["requests"], "tokens": tokens, "in a row": llm.depth} | result


def suggest(client: Client, path: Path) -> None:
    """The command, with litellm's import and an HTTP server on loopback in this process."""
    client.summarize().to_csv(path, index=False)
    with Server() as server, redirect_stdout(io.StringIO()):
        llm = ["--llm", "openai/simulated", "--api-base", server.url]
        if cli.main(["suggest", str(path), "--task", TASK, *llm]):
            raise RuntimeError("suggest failed.")


def scale(interface: str, trials: int, size: str) -> dict:
    """Runs in a process of its own, for its peak memory."""
    result, text = {}, Text("prompt", seeds=[long_prompt() if size == "20kB" else SEED])
    settings = {"task": TASK, "llm": SimulatedLLM(), "texts": [text], "random_seed": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        quiet_ax(),
        warnings.catch_warnings(action="ignore"),
    ):
        path = Path(folder, "run.json")
        if interface == "AxClient":
            client = AxClient(verbose_logging=False)
            client.create_experiment([], objectives={"score": ObjectiveProperties(minimize=False)})
            ax_elicit.configure(client, **settings)
        else:
            client = new_client(TASK, text, SimulatedLLM(), 0)
        play(client, 2)
        writer, rng = SimulatedLLM(), random.Random(0)
        for _ in range(trials - 10):  # attached, so the round below must rate them all
            words = writer.draft("", rng)
            arm = {
                "prompt": text.seeds[0].replace("You route tickets.", words)
                if size == "20kB"
                else words
            }
            index = client.attach_trial(arm)
            client.complete_trial(
                index if interface != "AxClient" else index[1], {"score": score(words)}
            )
        with cpu(result, "save"):
            ax_elicit.save(client, path)
        result["file MB"] = path.stat().st_size / 1e6
        with cpu(result, "load"):
            client = ax_elicit.load(path, llm=SimulatedLLM())
        with cpu(result, "round"):
            if interface == "optimize":
                budget = {"max_trials": trials + 5, "confirm": 0, "path": path}
                ax_elicit.optimize(lambda arm: score(arm["prompt"]), **settings, **budget)
            elif interface == "suggest":
                suggest(client, Path(folder, "history.csv"))
            else:
                play(client, 1)
        with cpu(result, "best"):
            ax_elicit.best(client)
        if interface == "Client":
            with cpu(result, "report"):
                ax_elicit.report(client, Path(folder, "report.html"))
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return result | {"peak GB": int(peak) / 1e6}


def race(examples: int) -> dict:
    """30 arms on an eval set, with each call saved."""

    def evaluate(arm: dict, example: dict) -> tuple[bool, str]:
        calls.append(luck := random.Random(f"{arm} {example}").gauss(0, 0.1))
        return score(arm["prompt"]) + luck > example["bar"], "It went to the wrong team. " * 8

    rng, calls, result = random.Random(0), [], {}
    cases = [{"text": f"Ticket {n}. " * 30, "bar": rng.uniform(0, 1.2)} for n in range(examples)]
    settings = {"task": TASK, "llm": SimulatedLLM(), "texts": [Text("prompt", seeds=[SEED])]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        with cpu(result, "run"):
            client = ax_elicit.optimize(
                evaluate, **settings, examples=cases, path=path, random_seed=0
            )
        with cpu(result, "report"):
            ax_elicit.report(client, Path(folder, "report.html"))
        checks = 2 * ax_elicit.best(client).held_out.examples
        sizes = {"search calls": len(calls) - checks, "held-out calls": checks}
        return result | sizes | {"file MB": path.stat().st_size / 1e6}


def analyses() -> dict:
    """`compute_analyses` at 20 trials, against a stock model on as many numbers as features."""
    ours, stock, result = new_client(TASK, Text("prompt"), SimulatedLLM(), 0), Client(), {}
    play(ours, 4)
    stock.configure_experiment([RangeParameterConfig(f"x{i}", (0, 1), "float") for i in range(4)])
    stock.configure_optimization(objective="score")
    for _ in range(20):
        for index, arm in stock.get_next_trials(1).items():
            stock.complete_trial(index, {"score": -sum((x - 0.3) ** 2 for x in arm.values())})
    for name, client in [("stock", stock), ("stock", stock), ("elicit", ours)]:  # once to warm up
        with cpu(result, name):
            client.compute_analyses(display=False)
    return result


def imports() -> dict:
    code = (
        "import time; a = time.time(); import ax; b = time.time(); import ax_elicit; "
        "c = time.time(); ax_elicit.configure; print(b - a, c - b, time.time() - c)"
    )
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True) for _ in range(3)]
    seconds = pd.DataFrame([map(float, run.stdout.split()) for run in runs]).median()
    return {"ax": seconds[0], "ax_elicit, on top": seconds[1], "first use": seconds[2]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = ["round", "scale", "race", "rest"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)


def main(arguments: argparse.Namespace) -> None:
    if "round" in arguments.parts:
        cases = {
            "paper": ("paper", 25, 5),
            "paper, flawless writer": ("paper", 25, 5, 0.0),
            "elicit": ("elicit", 25, 5),
            "elicit, 250 texts": ("elicit", 250, 5),
            "elicit, one at a time": ("elicit", 25, 1),
        }
        table = pd.DataFrame({name: one_round(*case) for name, case in cases.items()}).T
        for name in ("paper", "paper, flawless writer"):
            table.loc[f"elicit ÷ {name}"] = table.loc["elicit"] / table.loc[name]
        show("Five trials at 25 texts", table)
    if "scale" in arguments.parts:
        cases = [
            (i, n, "short")
            for i in ("Client", "AxClient", "optimize", "suggest")
            for n in (30, 300)
        ]
        cases += [("Client", n, "20kB") for n in (30, 300)]
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            rows = {", ".join(map(str, c)): pool.submit(scale, *c).result() for c in cases}
        show("CPU seconds and size, by interface, trials and text", pd.DataFrame(rows).T)
    if "race" in arguments.parts:
        show(
            "CPU seconds of 30 arms, by examples",
            pd.DataFrame({n: race(n) for n in (200, 20_000)}).T,
        )
    if "rest" in arguments.parts:
        show("CPU seconds of compute_analyses", pd.DataFrame([analyses()]))
        show("Seconds to import", pd.DataFrame([imports()]))
