"""Reading related experiments as evidence for this one."""

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from ax.core.experiment import Experiment

from ax_elicit.api.storage import load
from ax_elicit.core.goal import Weights, combine
from ax_elicit.errors import ElicitError
from ax_elicit.plugin.clients import AnyClient, experiment_of
from ax_elicit.plugin.parameter import TextParameter
from ax_elicit.plugin.reading import read_results
from ax_elicit.space.past import MOST_CHARS, comparable
from ax_elicit.state.records import Past
from ax_elicit.tables import Columns, read_table
from ax_elicit.tables.columns import is_count
from ax_elicit.tables.sheets import MAX_ROWS, NoHeader, UnclearColumns

Source: TypeAlias = "AnyClient | Experiment | str | os.PathLike[str]"
_COLUMNS = ["text", "group", "score", "sem"]


@dataclass(frozen=True)
class Export(os.PathLike[str]):
    """A path, with what a command's options say about spreadsheets."""

    path: Path
    columns: Columns = field(default_factory=Columns)
    encoding: str | None = None

    def __fspath__(self) -> str:
        return str(self.path)


def read_past(sources: Iterable[Source], names: Collection[str], goal: Weights) -> Past | None:
    """What is kept of `sources` for the texts `names`, or `None` if there are no sources."""
    if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable):
        raise ElicitError("past must be a list of clients, saved runs or spreadsheets.")
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
    for number, source in enumerate(sources := list(sources), 1):
        found = _tables(source, names, goal)
        if not (varied := [name for name in found if found[name]["text"].nunique() > 1]):
            raise ElicitError(
                f"Entry {number} of past has no results for two values of {list(names)}. With "
                "several texts on either side, they are matched by name."
            )
        for name in varied:
            tables[name].append(found[name])
    kept = [row for name, own in tables.items() for row in comparable(name, own)]
    if sources and len(kept) < 2:
        raise ElicitError(
            "Nothing can be learned from past: its scores are all equal, or no two of its texts "
            f"fit in {MOST_CHARS:,} characters."
        )
    return Past(results=kept) if sources else None


def _tables(source: Source, names: Collection[str], goal: Weights) -> dict[str, pd.DataFrame]:
    if not isinstance(source, str | os.PathLike):
        found = _of_experiment(experiment_of(source), goal)
    elif Path(source).is_dir():
        found = _of_experiment(experiment_of(load(Path(source, "run.json"))), goal)
    elif Path(source).suffix.lower() == ".json" or "://" in os.fspath(source):
        found = _of_experiment(experiment_of(load(os.fspath(source))), goal)
    else:
        found = _of_export(
            source if isinstance(source, Export) else Export(Path(source)), names, goal
        )
    if len(names) == len(found) == 1:
        return dict(zip(names, found.values(), strict=True))
    return {name: found[name] for name in names if name in found}


def _of_export(export: Export, names: Collection[str], goal: Weights) -> dict[str, pd.DataFrame]:
    """The scores by each text. Columns go by the options, our own names, or else usual ones."""
    given, metric, faults = export.columns, max(goal, key=goal.__getitem__), list[ElicitError]()
    named = Columns(successes=metric) if is_count(metric) else Columns(score=metric)
    goals = [named, Columns()] if given == Columns() else [given, named, Columns()]
    sign, found = -1 if goal[metric] < 0 else 1, {}
    for name in names:
        texts = [given.text or name, *([None] if len(names) == 1 else [])]
        for columns in dict.fromkeys(replace(own, text=text) for text in texts for own in goals):
            try:  # only a sample is kept, so there may be many texts
                table = read_table(export, columns, encoding=export.encoding, most_texts=MAX_ROWS)
            except OSError as error:
                raise ElicitError(f"Cannot read {export.path}: {error.strerror}.") from error
            except UnclearColumns as error:
                faults.append(error)
                continue
            rows = [
                (row.text, str(row.period), sign * value.mean, value.sem or math.nan)
                for row in table.rows
                if (value := row.values.get(table.goal.name))
            ]
            found[name] = pd.DataFrame(rows, columns=_COLUMNS)
            break
    if not found:
        fault = min(reversed(faults), key=lambda error: isinstance(error, NoHeader), default="")
        raise ElicitError(
            f"{fault} In place of any option, a spreadsheet in past can name its columns "
            f"{list(names)} and {metric!r}."
        )
    return found


def _of_experiment(experiment: Experiment, goal: Weights) -> dict[str, pd.DataFrame]:
    """The scores by each text, or by each string parameter if there is no text.

    They are of its objective on our metrics, or else of our goal, or else of its first objective.
    """
    results = read_results(experiment)
    own = results.goal.objectives
    options = [*(weights for weights in own if weights.keys() == goal.keys()), goal, own[0]]
    if not (objective := next((w for w in options if results.complete(list(w))), None)):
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
