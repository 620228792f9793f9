"""How few evaluations a method needs, on problems that real small models score."""

import argparse
import re
from pathlib import Path

from benchmarks.yardstick.driver import Driver, Job
from benchmarks.yardstick.families import CYCLE, brief_of, family_of
from benchmarks.yardstick.problems import BATCH, VARIANTS, Problem
from benchmarks.yardstick.report import print_report, read_runs
from benchmarks.yardstick.runs import Contender

RESULTS = Path(__file__).parents[1] / "results" / "yardstick"
#: Relayed runs mostly wait, but take 200 MB each. Other runs meet rate limits or share cores.
RELAY_WORKERS, WORKERS = 48, 2


def instances(span: str) -> list[str]:
    """The names in a span such as `tune:0-11`, which includes its ends."""
    if not (found := re.fullmatch(r"(tune|report):(\d+)(?:-(\d+))?", span)):
        raise argparse.ArgumentTypeError(f"{span!r} is not like tune:0-11 or report:0-23.")
    return [f"{found[1]}-{n}" for n in range(int(found[2]), int(found[3] or found[2]) + 1)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["run", "report"])
    add("instances", nargs="+", type=instances, help="such as tune:0-11 or report:0-23")
    add("--methods", nargs="+", type=Contender, default=[], help="such as gepa, opro@1, elicit+v2")
    add("--family", choices=sorted({f.__name__ for f in CYCLE}), help="only its instances")
    add("--results", type=Path, default=RESULTS, help="use one folder for each LLM")
    add = parser.add_argument_group("run").add_argument
    add("--llm", default="local", help="a model's name, or relay:FOLDER")
    add("--variants", nargs="+", choices=VARIANTS, default=["plain"])
    add("--spread", action="store_true", help="give each six instances one variant, in turn")
    add("--trials", type=int, default=30)
    add("--workers", type=int, help=f"runs at once: {WORKERS}, or {RELAY_WORKERS} with a relay")
    add("--data", type=Path, default=Path("../shared/data"), help="holds clinc/ and upworthy/")
    add = parser.add_argument_group("report").add_argument
    add("--against", default="chat", help="the method that paired differences subtract")
    add("--reach", nargs="+", default=["gepa", "opro"], help="peers whose last score is a goal")


def main(options: argparse.Namespace) -> None:
    names = list(dict.fromkeys(name for span in options.instances for name in span))
    names = [name for name in names if options.family in (None, family_of(name).__name__)]
    if options.action == "report":
        runs = read_runs(options.results, names)
        if runs.empty:
            raise SystemExit(f"{options.results} holds no finished run on these instances.")
        methods = [method.name for method in options.methods]
        print_report(runs, methods, options.against, options.reach)
        return
    if not options.methods or options.trials < BATCH:
        raise SystemExit(f"A run needs --methods, and --trials of at least {BATCH}.")
    if not options.data.is_dir():
        raise SystemExit(f"There is no folder {options.data}. Name the data's folder with --data.")
    problems = [
        Problem(name, variant, brief_of(name, options.data))
        for turn, variant in enumerate(options.variants)
        for name in names
        if not options.spread or _lap(name) % len(options.variants) == turn
    ]
    jobs = [Job(method, problem) for method in options.methods for problem in problems]
    workers = options.workers or (RELAY_WORKERS if options.llm.startswith("relay:") else WORKERS)
    if failed := Driver(options.llm, options.results, options.trials).run_all(jobs, workers):
        raise SystemExit(f"Not finished: {', '.join(failed)}. The same command resumes them.")


def _lap(instance: str) -> int:
    return int(instance.rpartition("-")[2]) // len(CYCLE)
