"""Optimize a text against an evaluation command.

The command gets each text on stdin, and in the file named by $AX_ELICIT_TEXT_FILE. Its output ends
with a number, [mean, sem], or a JSON object of metrics and, if you like, "feedback". With
--examples it runs once for each example, which is JSON in the file $AX_ELICIT_EXAMPLE_FILE.

Run it again to resume. The best text goes to stdout, and the folder gets run.json, best.txt and
report.html.

  ax-elicit run --task 'Route support tickets.' --llm MODEL \\
      --seed-file prompt.txt --evaluate 'python eval.py' --out tuned
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import ax_elicit
from ax_elicit.cli import options
from ax_elicit.cli.command import Command
from ax_elicit.errors import ElicitError, require_count
from ax_elicit.tables import Columns
from ax_elicit.tables.examples import read_examples
from ax_elicit.tables.files import read_text

if TYPE_CHECKING:
    from ax.api.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="a TOML file of these options, as task = '...'")
    add("--evaluate", metavar="COMMAND", help="a shell command that scores one text")
    add("--out", type=Path, metavar="DIR", help="where the run is kept")
    add(
        "--seed-file",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a text to start from; repeatable",
    )
    add("--trials", type=int, default=30, metavar="N", help="texts to evaluate (default: 30)")
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="texts planned together (default: one at a time)",
    )
    add("--parallel", type=int, default=1, metavar="N", help="evaluations at once (default: 1)")
    add(
        "--timeout",
        type=float,
        default=3600,
        metavar="SECONDS",
        help="for one evaluation (default: 3600)",
    )
    add(
        "--objective",
        default="score",
        metavar="METRIC",
        help="the metric to optimize (default: score)",
    )
    add("--constraint", action="append", default=[], help="such as 'cost <= 2'; repeatable")
    add("--target", type=float, metavar="SCORE", help="stop at this score")
    add("--patience", type=int, metavar="N", help="stop after N texts that do not take the lead")
    add("--time-limit", type=float, metavar="SECONDS", help="for the whole run")
    group = parser.add_argument_group("an eval set")
    group.add_argument("--examples", type=Path, metavar="FILE", help="CSV, xlsx, JSON or JSONL")
    group.add_argument("--max-calls", type=int, metavar="N", help="a hard limit on the command")
    add = group.add_mutually_exclusive_group().add_argument
    add("--holdout", type=float, metavar="SHARE", help="for the final check (default: 0.25)")
    add("--holdout-file", type=Path, metavar="FILE", help="examples for it")
    options.add_search(parser)
    options.add_llm(parser)


def run(arguments: argparse.Namespace) -> None:
    options.require(arguments, "task", "llm", "evaluate", "out")
    require_count("--parallel", arguments.parallel)
    require_count("--trials", arguments.trials)
    if not arguments.timeout > 0:
        raise ElicitError("--timeout must be a positive number of seconds.")
    search = options.search_of(
        arguments, [read_text(path, arguments.encoding) for path in arguments.seed_file], Columns()
    )
    examples, holdout = (
        path and read_examples(path, arguments.encoding)
        for path in (arguments.examples, arguments.holdout_file)
    )
    command = Command(arguments.evaluate, arguments.timeout)
    try:
        with ExitStack() as stack:
            executor = None
            if arguments.parallel > 1:
                executor = stack.enter_context(ThreadPoolExecutor(arguments.parallel))
            stack.callback(command.stop)
            client = ax_elicit.optimize(
                command,
                llm=options.llm_of(arguments),
                objective=f"-{arguments.objective}" if arguments.minimize else arguments.objective,
                outcome_constraints=arguments.constraint,
                max_trials=arguments.trials,
                batch_size=arguments.batch_size
                or (max(arguments.parallel, 5) if executor and examples is None else None),
                examples=examples,
                holdout=arguments.holdout if holdout is None else holdout,
                max_calls=arguments.max_calls,
                target=arguments.target,
                patience=arguments.patience,
                timeout=arguments.time_limit,
                executor=executor,
                path=arguments.out / "run.json",
                **search,
            )
    except ElicitError as error:
        if hasattr(error, "client"):  # as at a spend limit: what was found still counts
            _finish(error.client, arguments.out)
        raise
    _finish(client, arguments.out)


def _finish(client: "Client", folder: Path) -> None:
    from ax_elicit.analysis.findings import Findings
    from ax_elicit.analysis.verdict import verdict
    from ax_elicit.plugin.clients import experiment_of

    findings = Findings(experiment_of(client))
    if findings.has_results:
        text = str(findings.best.parameters["prompt"])
        (folder / "best.txt").write_bytes(text.encode())
        ax_elicit.report(client, folder / "report.html")
        print(verdict(findings), f"See {folder / 'report.html'}", file=sys.stderr)
        print(text, end="" if text.endswith("\n") else "\n")
