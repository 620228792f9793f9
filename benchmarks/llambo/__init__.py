"""The LLAMBO study: whole searches, and the four experiments on the method's parts."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks.llambo import parts, regret
from benchmarks.llambo.optimizers import BASELINES
from benchmarks.llambo.relayed import PREFIX, RELAYED, run_relayed
from benchmarks.llambo.tasks import GROUPS
from benchmarks.runner import finished, run_all
from benchmarks.summary import show
from benchmarks.yardstick.scheduler import QUEUE_SIZE

RECORDED = Path("../shared/data/llambo/bayesmark_gpt35_runs.jsonl")


@dataclass(frozen=True)
class Experiment:
    """`run` takes a task, a seed, a method, an LLM and the `options`. Results go to `file`."""

    file: str
    run: Callable[..., dict]
    report: Callable[[pd.DataFrame], None]
    options: list[str]
    without_llm: list[str]
    with_llm: list[str]


_PREDICTIONS = ("surrogate", parts.predict, parts.report_predictions, ["observed", "samples"])
EXPERIMENTS = {
    "regret": Experiment(
        "regret",
        regret.search,
        regret.report_searches,
        ["trials", "recorded"],
        [*BASELINES, "recorded"],
        list(regret.RECIPES),
    ),
    "warm-start": Experiment(
        "warm_start",
        regret.warm_start,
        regret.report_warm_starts,
        ["trials"],
        ["random", *regret.DESIGNS],
        regret.CONTEXTS,
    ),
    "surrogate": Experiment(*_PREDICTIONS, ["gp", "smac"], ["llambo", "llambo-monte-carlo"]),
    "context": Experiment(*_PREDICTIONS, [], ["llambo", "llambo-no-context"]),
    "sampler": Experiment(
        "sampler",
        parts.sample,
        parts.report_samples,
        ["observed"],
        ["random", "tpe-independent", "tpe-multivariate"],
        ["llambo"],
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("experiment", choices=EXPERIMENTS)
    add(
        "--llm",
        default="local",
        help="a model, relay:FOLDER, `random`, or for `regret` also `recorded`",
    )
    add("--workers", type=int, default=QUEUE_SIZE, help="relayed runs at once")
    add(
        "--tasks",
        nargs="+",
        default=["bayesmark"],
        help=f"{', '.join(GROUPS)}, one such as wine/SVM or branin, or an HPOBench table's path",
    )
    add("--methods", nargs="+", help="by default, all of the experiment's")
    add("--seeds", type=int, default=5, help="0 only reports what has been run")
    add("--trials", type=int, default=30)
    add("--observed", type=int, nargs="+", default=[5, 10, 20, 30])
    add("--samples", type=int, default=20, help="that an LLM surrogate draws")
    add("--recorded", type=Path, default=RECORDED, help="GPT-3.5's runs, if you have them")


def main(arguments: argparse.Namespace) -> None:
    experiment = EXPERIMENTS[arguments.experiment]
    known = experiment.without_llm + experiment.with_llm
    if unknown := set(arguments.methods or ()) - set(known):
        raise SystemExit(f"{sorted(unknown)} are not among the methods {known}.")
    if arguments.recorded != RECORDED and not arguments.recorded.is_file():
        raise SystemExit(f"There is no file {arguments.recorded}.")
    if arguments.workers < 1:
        raise SystemExit(f"--workers must be at least 1, not {arguments.workers}.")
    tasks = list(dict.fromkeys(t for name in arguments.tasks for t in GROUPS.get(name, [name])))
    llm = RELAYED if arguments.llm.startswith(PREFIX) else arguments.llm
    values = {
        "trials": [arguments.trials],
        "observed": arguments.observed,
        "samples": [arguments.samples],
        "recorded": [arguments.recorded.is_file()],  # it decides the starts
    }
    settings = {name: values[name] for name in experiment.options}
    cases = [
        {"task": task, "seed": seed, "method": method}
        | {"llm": llm if method in experiment.with_llm else ""}
        | dict(zip(settings, chosen, strict=True))
        for seed, task in product(range(arguments.seeds), tasks)
        for chosen in product(*settings.values())
        for method in arguments.methods or known
    ]
    name, run = f"llambo_{experiment.file}", partial(_run, experiment, arguments.recorded)
    relayed = [case for case in cases if case["llm"] and arguments.llm.startswith(PREFIX)]
    run_all(name, run, [case for case in cases if case not in relayed])
    if relayed:
        run_relayed(name, run, relayed, arguments.llm, arguments.workers)
    stored = finished(name)
    if arguments.experiment == "regret":
        stored = regret.shortened(stored, arguments.trials)
        if not arguments.seeds:  # stored runs can be read without the file
            settings["recorded"] = [any(case["recorded"] for case, _ in stored)]
    done = [
        (case | {"method": f"{case['method']} ({case['llm']})".removesuffix(" ()")}, result)
        for case, result in sorted(stored, key=lambda entry: entry[0]["llm"])
        if case["task"] in tasks
        and case["method"] in known
        and all(case[option] in allowed for option, allowed in settings.items())
    ]
    if empty := [case["method"] for case, result in done if not result]:
        show("Cases with no result", pd.Series(empty).value_counts().to_frame())
    if runs := [case | result for case, result in done if result]:
        experiment.report(pd.DataFrame(runs))


def _run(experiment: Experiment, path: Path, **case) -> dict:
    if "recorded" in case:
        case["recorded"] = path if case["recorded"] else None
    return experiment.run(**case)
