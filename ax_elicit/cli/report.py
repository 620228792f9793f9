"""Write an HTML report on a saved run or a spreadsheet of results.

A saved run needs no LLM. For a spreadsheet, --llm and --task add features and their effects.

  ax-elicit report tuned/run.json --out report.html
"""

import argparse
from pathlib import Path

import ax_elicit
from ax_elicit.cli import options, spreadsheet
from ax_elicit.cli.suggest import client_of
from ax_elicit.errors import ElicitError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="a run's JSON file or folder, a database URL, or a file as for suggest")
    add("-o", "--out", type=Path, default=Path("report.html"), help="(default: report.html)")
    add("--name", help="the experiment, if a database holds several")
    spreadsheet.add_arguments(parser)
    options.add_search(parser)
    options.add_llm(parser)


def run(arguments: argparse.Namespace) -> None:
    from ax_elicit.api.setup import elicit_features
    from ax_elicit.plugin.clients import experiment_of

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
    ax_elicit.report(client, arguments.out)
    print(arguments.out)
