"""The options for a spreadsheet of results, and printing rows for one."""

import argparse
import csv
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ax_elicit.cli.options import say
from ax_elicit.errors import ElicitError
from ax_elicit.tables import Columns, Table, read_table
from ax_elicit.tables.sheets import FORMULA

_COLUMNS = {
    "prompt": "the texts",
    "score": "the goal, as a number or a rate",
    "sem": "the score's standard error",
    "successes": "the goal, as a count such as opens",
    "trials": "what that is counted out of, such as recipients",
    "period": "the date, week or test within which results are compared, or none",
}


class Constraint(NamedTuple):
    """A bound on a column. A bound that was written as a percentage is a fraction here."""

    column: str
    operator: str
    bound: float
    percent: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the spreadsheet (usual columns are found)").add_argument
    for kind, meaning in _COLUMNS.items():
        add(f"--{kind}-column", metavar="NAME", help=meaning)
    add("--control", metavar="TEXT", help="the text to beat (default: the one that recurs most)")
    add(
        "--constraint",
        type=_constraint,
        action="append",
        default=[],
        help="a bound on another column, such as 'Unsubscribes <= 0.5%%'; repeatable",
    )


def _constraint(value: str) -> Constraint:
    found = re.fullmatch(r"\s*(\S.*?)\s*([<>]=)\s*(-?\d*\.?\d+(?:e-?\d\d?)?)\s*(%?)\s*", value)
    if not found:
        raise argparse.ArgumentTypeError(
            f"must be a column, <= or >=, and a number, as in 'Clicks >= 2.5%', not {value!r}"
        )
    column, operator, number, sign = found.groups()
    return Constraint(column, operator, float(number) / (100 if sign else 1), bool(sign))


def columns_of(arguments: argparse.Namespace) -> Columns:
    """The columns that the options name, but for those of constraints."""
    return Columns(
        text=arguments.prompt_column,
        score=arguments.score_column,
        sem=arguments.sem_column,
        successes=arguments.successes_column,
        trials=arguments.trials_column,
        period=arguments.period_column,
    )


def read(path: Path, arguments: argparse.Namespace) -> Table:
    """The table that the options describe. What was skipped or inferred goes to stderr."""
    guardrails = [constraint.column for constraint in arguments.constraint]
    columns = replace(columns_of(arguments), guardrails=guardrails)
    table = read_table(path, columns, control=arguments.control, encoding=arguments.encoding)
    _check_constraints(table, arguments.constraint)
    if total := sum(table.skipped.values()):
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in table.skipped.items())
        say(f"skipped {total:,} {'row' if total == 1 else 'rows'}: {reasons}.")
    if table.period_column:
        control = f" The control is {table.control!r:.80}." if table.control else ""
        say(f"the periods are in {table.period_column!r}.{control}")
    return table


def _check_constraints(table: Table, constraints: Sequence[Constraint]) -> None:
    """Raise if a bound is in another unit than its column."""
    for metric, constraint in zip(table.metrics[1:], constraints, strict=True):
        means = [row.values[metric.name].mean for row in table.rows if metric.name in row.values]
        are_fractions = max(means, default=0) <= 1
        if metric == table.goal:
            raise ElicitError(f"{metric.name!r} is the goal, so --constraint cannot bound it.")
        if metric.percent and are_fractions and constraint.bound >= 1 and not constraint.percent:
            raise ElicitError(f"{metric.name!r} is a rate. Write its bound as 2% or as 0.02.")
        if constraint.percent and not metric.percent and not are_fractions:
            raise ElicitError(f"{metric.name!r} holds plain numbers. Write its bound without %.")


def print_history(table: Table) -> None:
    """Print each row as it was understood, with rates as fractions."""
    guardrails = list(dict.fromkeys(metric.name for metric in table.metrics[1:]))

    def rows() -> Iterable[Sequence[object]]:
        for row in table.rows:
            goal = row.values.get(table.goal.name)
            others = [value and value.mean for value in map(row.values.get, guardrails)]
            period = [row.period] if table.period_column else []
            yield [row.text, goal and goal.mean, goal and goal.sem, *period, *others]

    period = ["period"] if table.period_column else []
    _print(["prompt", "score", "sem", *period, *guardrails], rows(), ",")


def print_texts(table: Table, texts: Iterable[str]) -> None:
    """Print new rows in the file's own columns."""
    rows = ([text if name == table.text_column else "" for name in table.header] for text in texts)
    _print(table.header, rows, table.separator)


def _print(header: Sequence[str], rows: Iterable[Sequence[object]], separator: str) -> None:
    """Print CSV in which no text is a formula to a spreadsheet."""
    writer = csv.writer(sys.stdout, delimiter=separator, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row)
