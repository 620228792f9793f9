"""Write an HTML report on a saved run or a spreadsheet of results.

A saved run needs no LLM. For a spreadsheet, --llm and --task add features and their effects.

  ax-elicit report tuned/run.json --out report.html
"""

import argparse
from pathlib import Path

import ax_elicit
from ax_elicit.cli import options, spreadsheet
from ax_elicit.cli.suggest import client_of, metric_names
from ax_elicit.errors import ElicitError
from ax_elicit.tables import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="a run's JSON file or folder, a database URL, or a file as for suggest")
    add("-o", "--out", type=Path, default=Path("report.html"), help="(default: report.html)")
    add("--name", help="the experiment, if a database holds several")
    spreadsheet.add_arguments(parser)
    options.add_search(parser)
    options.add_llm(parser)


def run(arguments: argparse.Namespace) -> None:
    from ax_elicit.analysis.report import write_report
    from ax_elicit.analysis.vocabulary import Vocabulary
    from ax_elicit.api.setup import elicit_features
    from ax_elicit.plugin.clients import experiment_of

    words = None
    path = Path(arguments.source)
    path = path / "run.json" if path.is_dir() else path
    if path.resolve() == arguments.out.resolve():
        raise ElicitError("--out would overwrite the file that the report is about.")
    if "://" in arguments.source:
        client = ax_elicit.load(arguments.source, name=arguments.name)
    elif path.suffix.lower() == ".json":
        client = ax_elicit.load(path)
    else:
        table = spreadsheet.read(path, arguments)
        llm = options.llm_of(arguments) if arguments.llm else None
        if llm:
            options.require(arguments, "task")
        arguments.task = arguments.task or path.name
        client = client_of(table, arguments, llm, 1)
        if llm:
            elicit_features(experiment_of(client))
        words = Vocabulary(
            names={own: column for column, own in metric_names(table).items()}
            | {"prompt": table.text_column},
            goal=_goal(table, arguments),
            percent=table.goal.percent,
            samples=table.goal.trials_column or "samples",
            period=table.period_column or "period",
        )
    write_report(experiment_of(client), arguments.out, words)
    print(arguments.out)


def _goal(table: Table, arguments: argparse.Namespace) -> str:
    """The goal and the guardrails, under the names of their columns."""
    goal = table.goal
    aim = f"{'minimize' if arguments.minimize else 'maximize'} {goal.name}"
    bounds = " and ".join(
        f"{metric.name} {c.operator} "
        + (f"{100 * c.bound:g}%" if metric.percent else f"{c.bound:g}")
        for metric, c in zip(table.metrics[1:], arguments.constraint, strict=True)
    )
    out_of = f" out of {goal.trials_column}" if goal.trials_column else ""
    return aim + out_of + (f", subject to {bounds}" if bounds else "")
