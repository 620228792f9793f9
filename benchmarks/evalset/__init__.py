"""Held-out score against evaluator calls, beside GEPA, where texts are scored on examples."""

import argparse
from pathlib import Path

from benchmarks.evalset.driver import METHOD, Driver, Job
from benchmarks.evalset.problems import KINDS, kind_of
from benchmarks.evalset.report import print_report, read_runs
from benchmarks.yardstick import RELAY_WORKERS, WORKERS, instances
from benchmarks.yardstick.scheduler import QUEUE_SIZE

RESULTS = Path(__file__).parents[1] / "results" / "evalset"


def method(name: str) -> str:
    if not METHOD.fullmatch(name):
        forms = "elicit, gepa-30, gepa-60, gepa-30-robin or gepa-60-robin, with any +label"
        raise argparse.ArgumentTypeError(f"{name!r} is not {forms}.")
    return name


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1.")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["run", "report"])
    add("instances", nargs="+", type=instances, help="such as tune:0-11 or report:0-23")
    add("--methods", nargs="+", type=method, default=[], help="such as gepa-30, elicit+v2")
    add("--kind", choices=[kind.__name__ for kind in KINDS], help="only its instances")
    add("--results", type=Path, default=RESULTS, help="use one folder for each LLM and budget")
    add = parser.add_argument_group("run").add_argument
    add("--llm", default="local", help="a model's name, or relay:FOLDER")
    add("--budget", type=count, default=600, help="evaluator calls in a run")
    add("--workers", type=count, help=f"runs at once: {WORKERS}, or {RELAY_WORKERS} with a relay")
    add("--queue-size", type=count, default=QUEUE_SIZE, help="the most runs in one queue")
    add("--data", type=Path, default=Path("../shared/data"), help="holds clinc/")


def main(options: argparse.Namespace) -> None:
    names = list(dict.fromkeys(name for span in options.instances for name in span))
    names = [name for name in names if options.kind in (None, kind_of(name).__name__)]
    methods = list(dict.fromkeys(options.methods))
    if options.action == "report":
        runs = read_runs(options.results, names, methods)
        if runs.empty:
            raise SystemExit(f"{options.results} holds no finished run on these instances.")
        if runs["budget"].nunique() > 1:
            raise SystemExit("These runs differ in their budgets. Choose some with --methods.")
        print_report(runs)
        return
    if not methods:
        raise SystemExit("A run needs --methods.")
    if options.llm.partition(":")[0] == "local" and any(m.startswith("gepa") for m in methods):
        raise SystemExit("GEPA needs a hosted model or a relay, not the embedded one.")
    data = options.data.parent if options.data.name == "clinc" else options.data
    if not (data / "clinc").is_dir():
        raise SystemExit(f"There is no folder {data / 'clinc'}. Name its parent with --data.")
    problems = [kind_of(name)(name, data) for name in names]  # loads the models that forks share
    jobs = [Job(method, problem) for method in methods for problem in problems]
    workers = options.workers or (RELAY_WORKERS if options.llm.startswith("relay:") else WORKERS)
    driver = Driver(options.llm, options.results, options.budget)
    if failed := driver.run_all(jobs, workers, options.queue_size):
        raise SystemExit(f"Not finished: {', '.join(failed)}. The same command resumes them.")
