"""What the writer is shown of the evaluator's feedback, and of the examples behind the scores."""

import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ax_elicit.core.evaluation import clip
from ax_elicit.core.results import Results
from ax_elicit.llm import quote
from ax_elicit.models.similarity import similarity

#: The most characters of evidence in a request.
EVIDENCE_CHARS = 16_000
#: How many of the best arms lend their examples, and how many of their worst and best are shown.
LEADERS, WORST, BEST = 3, 24, 8
#: A varied sample is drawn from this many times its size.
POOL = 4
#: How many of the latest arms have their changes shown, and how many examples of each kind.
CHANGES, CHANGED = 3, 3

Line = dict[str, Any]


@dataclass(frozen=True)
class Evidence:
    """Lines for a request. They refer to a text by its number.

    Attributes:
        feedback: On whole trials, of the best and the latest arms.
        worst, best: Examples on which the leaders do worst, and best.
        changes: What each of the latest arms fixed and broke, against the best one before it.
    """

    feedback: list[Line] = field(default_factory=list)
    worst: list[Line] = field(default_factory=list)
    best: list[Line] = field(default_factory=list)
    changes: list[Line] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.feedback or self.worst)

    @property
    def examples(self) -> list[object]:
        """The examples that are shown."""
        changed = (line for c in self.changes for line in (*c["fixed"], *c["broken"]))
        shown = [line["example"] for line in chain(self.worst, self.best, changed)]
        return list({quote(example): example for example in shown}.values())

    @property
    def faults(self) -> list[str]:
        """The feedback alone, for a small writer, which would copy an example."""
        return [line["feedback"] for line in (*self.feedback, *self.worst) if "feedback" in line]


def gather(
    results: Results, numbers: Mapping[str, int], inputs: Mapping[str, object], room: int
) -> Evidence:
    """The evidence on the arms that have `numbers`, in about `room` characters.

    Args:
        inputs: The examples by id, as far as they are known.
    """
    leaders = [arm for arm in reversed(results.ranked) if arm in numbers]
    told = dict.fromkeys(chain(*zip(leaders, reversed(list(numbers)), strict=True)))
    feedback = [
        {"text": numbers[arm], "feedback": clip(own["feedback"], room // 4)}
        for arm in told
        for own in reversed(results.details_of(arm))
        if "feedback" in own
    ]
    tables = (results.by_example(weights) for weights in results.goal.objectives)
    table = next((table for table in tables if not table.empty), pd.DataFrame())
    leaders = [arm for arm in leaders if arm in table.index]
    remarks = {
        a: {k: v for d in results.details_of(a) for k, v in d.get("remarks", {}).items()}
        for a in leaders
    }
    if not (leaders and (inputs or any(remarks.values()))):
        return Evidence(_within(room, feedback))

    def line(arm: str, column: tuple[str, str]) -> Line:
        _, example = column
        said = {"feedback": remarks[arm][example]} if example in remarks[arm] else {}
        scores = results.details_of(arm)[-1].get("scores", {})
        known = {m: float(f"{own[example]:.4g}") for m, own in scores.items() if example in own}
        return {"example": inputs.get(example, example), **known, **said}

    rng = random.Random(len(numbers))
    top = table.loc[leaders[:LEADERS]].dropna(axis=1, how="all")
    top = top.iloc[:, rng.sample(range(top.shape[1]), top.shape[1])]
    owners, scores = top.notna().idxmax(), top.bfill().iloc[0].sort_values(kind="stable")
    low = scores < scores.max() if scores.nunique() > 1 else scores.notna()
    worst, best = (
        _varied([{"text": numbers[owners[e]], **line(owners[e], e)} for e in part[: POOL * n]], n)
        for part, n in [(scores.index[low], WORST), (scores.index[~low], BEST)]
    )

    def changes() -> Iterator[Line]:
        for arm in sorted(leaders, key=numbers.__getitem__, reverse=True)[:CHANGES]:
            if before := next((other for other in leaders if numbers[other] < numbers[arm]), None):
                gains = (table.loc[arm] - table.loc[before]).dropna().sort_values(kind="stable")
                fixed, broken = gains.index[gains > 0][::-1], gains.index[gains < 0]
                yield {
                    "text": numbers[arm],
                    "against": numbers[before],
                    "summary": f"{len(fixed)} better and {len(broken)} worse of {len(gains)}",
                    "fixed": [line(arm, e) for e in fixed[: CHANGED - 1]],
                    "broken": [line(arm, e) for e in broken[:CHANGED]],
                }

    feedback = _within(room // 4, feedback)
    room -= len(quote(feedback))
    shares = [(room // 2, worst), (room // 6, best), (room // 3, changes())]
    return Evidence(feedback, *(_within(share, lines) for share, lines in shares))


def _varied(lines: list[Line], count: int) -> list[Line]:
    """The first line, and then each time the one least like those before it."""
    if not lines:
        return []
    alike = similarity([quote([line["example"], line.get("feedback")]) for line in lines])
    np.fill_diagonal(alike, np.inf)
    chosen = [0]
    while len(chosen) < min(count, len(lines)):
        chosen.append(int(alike[chosen].max(axis=0).argmin()))
    return [lines[i] for i in chosen]


def _within(room: int, lines: Iterable[Line]) -> list[Line]:
    """The lines that fit, in their order."""
    kept = []
    for line in lines:
        if (size := len(quote(line))) <= room:
            kept.append(line)
            room -= size
    return kept
