"""Propose the next texts from a spreadsheet of results.

It reads CSV, TSV, xlsx and JSON Lines with the columns prompt and score, and optionally sem, or
successes and trials. A row with no score is pending. The new texts go to stdout as CSV.

  ax-elicit suggest history.csv --task 'Get readers to open our newsletter.' --llm local -n 5
"""

import argparse
from pathlib import Path

from ax.api.client import Client

from ax_elicit.api.install import install
from ax_elicit.cli import options, table
from ax_elicit.errors import ElicitError
from ax_elicit.llm import LLM
from ax_elicit.plugin.clients import attach_history, attach_strategy, experiment_of

MAX_SUGGESTIONS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the results so far")
    parser.add_argument("-n", type=int, default=5, help="how many texts (default: 5)")
    parser.add_argument("--dry-run", action="store_true", help="only print the history as read")
    table.add_columns(parser)
    options.add_search(parser)
    options.add_llm(parser)


def client_of(
    history: list[table.Entry], arguments: argparse.Namespace, llm: LLM | None, n: int
) -> Client:
    """A client that holds the rows as its trials."""
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(objective="-score" if arguments.minimize else "score")
    install(experiment_of(client), llm=llm, batch_size=n, **options.search_of(arguments, []))
    attach_strategy(client)
    attach_history(client, "score", [({"prompt": e.text}, e.score, e.sem) for e in history])
    return client


def run(arguments: argparse.Namespace) -> None:
    history = table.read_history(arguments.file, arguments)
    if arguments.dry_run:
        table.write_csv(["prompt", "score", "sem"], history)
        return
    options.require(arguments, "task", "llm")
    if not 1 <= arguments.n <= MAX_SUGGESTIONS:
        raise ElicitError(f"-n must be from 1 to {MAX_SUGGESTIONS}, not {arguments.n}.")
    client = client_of(history, arguments, options.llm_of(arguments), arguments.n)
    arms = client.get_next_trials(arguments.n).values()
    table.write_csv(["prompt", "score"], [(arm["prompt"], None) for arm in arms])
