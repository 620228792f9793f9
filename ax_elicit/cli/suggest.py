"""Propose the next texts from a spreadsheet of results.

It reads CSV, TSV, xlsx and JSON Lines with the columns prompt and score, or usual ones such as
Subject, Opens and Recipients. A row with no result is pending. The new texts go to stdout as rows
in the file's own columns.

  ax-elicit suggest history.csv --task 'Get readers to open our newsletter.' --llm local -n 5
"""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ax_elicit.cli import options, spreadsheet
from ax_elicit.errors import ElicitError
from ax_elicit.tables import Counts, Table

if TYPE_CHECKING:
    from ax.api.client import Client

    from ax_elicit.llm import LLM

MAX_SUGGESTIONS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the results so far")
    parser.add_argument("-n", type=int, default=5, help="how many texts (default: 5)")
    parser.add_argument("--dry-run", action="store_true", help="only print the history as read")
    spreadsheet.add_arguments(parser)
    options.add_search(parser)
    options.add_llm(parser)


def metric_names(table: Table) -> dict[str, str]:
    """Ax's name for each measured column. It parses goals as formulas, which few headers fit."""
    guardrails = {m.name: re.sub(r"\W", "_", f"guardrail {m.name}") for m in table.metrics[1:]}
    return guardrails | {table.goal.name: "score"}


def client_of(table: Table, arguments: argparse.Namespace, llm: "LLM | None", n: int) -> "Client":
    """A client with a trial for each text, which holds the text's rows."""
    from ax.api.client import Client

    from ax_elicit.api.install import install
    from ax_elicit.core.evaluation import Evaluation
    from ax_elicit.plugin.clients import attach_history, attach_strategy, experiment_of

    names = metric_names(table)
    bounds = zip(table.metrics[1:], arguments.constraint, strict=True)
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(
        objective="-score" if arguments.minimize else "score",
        outcome_constraints=[f"{names[m.name]} {c.operator} {c.bound}" for m, c in bounds],
    )
    experiment = experiment_of(client)
    search = options.search_of(arguments, [], spreadsheet.columns_of(arguments))
    install(experiment, llm=llm, batch_size=n, **search)
    attach_strategy(client)
    history: dict[str, list[Evaluation]] = {}
    # Without a control, lifts are over the first text. Where there are periods, they say which.
    by_time = (
        sorted(table.rows, key=lambda row: (row.period is None, row.period or 0, row.text))
        if table.period_column
        else table.rows
    )
    for row in by_time:
        values = {names[column]: value for column, value in row.values.items()}
        evaluation = Evaluation(
            metrics={name: (value.mean, value.sem) for name, value in values.items()},
            sizes={name: v.trials for name, v in values.items() if isinstance(v, Counts)},
            period=None if row.period is None else str(row.period),
        )
        history.setdefault(row.text, []).extend([] if row.pending else [evaluation])
    attach_history(client, (({"prompt": text}, own) for text, own in history.items()))
    if table.control in history:
        experiment.status_quo = experiment.trials[list(history).index(table.control)].arms[0]
    return client


def run(arguments: argparse.Namespace) -> None:
    table = spreadsheet.read(arguments.file, arguments)
    if arguments.dry_run:
        spreadsheet.print_history(table)
        return
    options.require(arguments, "task", "llm")
    if not 1 <= arguments.n <= MAX_SUGGESTIONS:
        raise ElicitError(f"-n must be from 1 to {MAX_SUGGESTIONS}, not {arguments.n}.")
    client = client_of(table, arguments, options.llm_of(arguments), arguments.n)
    arms = client.get_next_trials(arguments.n).values()
    spreadsheet.print_texts(table, [str(arm["prompt"]) for arm in arms])
