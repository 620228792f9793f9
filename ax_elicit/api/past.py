"""Reading related experiments as evidence for this one."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from ax.core.experiment import Experiment

from ax_elicit.api.storage import load
from ax_elicit.core.goal import combine
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.clients import AnyClient, experiment_of
from ax_elicit.plugin.parameter import TextParameter
from ax_elicit.plugin.reading import read_results
from ax_elicit.space.past import comparable
from ax_elicit.state.records import Past
from ax_elicit.tables import Table, read_table
from ax_elicit.tables.sheets import MAX_ROWS

Source: TypeAlias = "AnyClient | Experiment | str | os.PathLike[str]"
_COLUMNS = ["text", "group", "score", "sem"]


def read_past(sources: Iterable[Source], names: Collection[str], sign: float) -> Past | None:
    """What is kept of `sources` for the texts `names`, or `None` if there are no sources.

    Args:
        sign: Whether a higher score in a spreadsheet is better (1) or worse (-1).
    """
    if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable):
        raise ElicitError("past must be a list of clients, saved runs or spreadsheets.")
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
    for number, source in enumerate(sources := list(sources), 1):
        found = [
            (n, rows) for n, rows in _tables(source, names, sign) if rows["text"].nunique() > 1
        ]
        if not found:
            raise ElicitError(
                f"Entry {number} of past has no results for two values of {list(names)}. With "
                "several texts on either side, they are matched by name, and a spreadsheet's by "
                "the header of its column."
            )
        for name, rows in found:
            tables[name].append(rows)
    kept = [row for name, own in tables.items() for row in comparable(name, own)]
    return Past(results=kept) if sources else None


def _tables(
    source: Source, names: Collection[str], sign: float
) -> Iterator[tuple[str, pd.DataFrame]]:
    if not isinstance(source, str | os.PathLike):
        found = _of_experiment(experiment_of(source))
    elif Path(source).is_dir():
        found = _of_experiment(experiment_of(load(Path(source, "run.json"))))
    elif Path(source).suffix.lower() == ".json" or "://" in str(source):
        found = _of_experiment(experiment_of(load(source)))
    else:
        table = _read(Path(source))
        rows = [
            (row.text, str(row.period), sign * value.mean, value.sem or math.nan)
            for row in table.rows
            if (value := row.values.get(table.goal.name))
        ]
        found = {table.text_column: pd.DataFrame(rows, columns=_COLUMNS)}
    if len(names) == len(found) == 1:
        found = dict(zip(names, found.values(), strict=True))
    return ((name, found[name]) for name in names if name in found)


def _read(path: Path) -> Table:
    try:
        return read_table(path, most_texts=MAX_ROWS)  # only a sample is kept
    except OSError as error:
        raise ElicitError(f"Cannot read {path}: {error.strerror}.") from error


def _of_experiment(experiment: Experiment) -> dict[str, pd.DataFrame]:
    """The first objective by each text, or by each string parameter if there is no text."""
    results = read_results(experiment)
    objective = results.goal.objectives[0]
    if not results.complete(list(objective)):
        return {}
    rows = results.measurements(objective).rename(columns={"period": "group"})
    rows["score"] = rows["mean"] * (sum(objective.values()) if len(objective) == 1 else 1)
    if (paired := rows["examples"].notna()).any():  # each arm may have had other examples
        rows.loc[paired, "score"] = rows["arm"].map(combine(objective, results.means))
    parameters = experiment.parameters
    texts = [name for name, p in parameters.items() if isinstance(p, TextParameter)]
    texts = texts or [name for name, p in parameters.items() if p.python_type is str]
    return {
        n: rows.assign(text=rows["arm"].map(results.texts(n))).dropna(subset="text")[_COLUMNS]
        for n in texts
    }
