"""Telling which measurement of the status quo each trial ran beside."""

from bisect import bisect
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import pandas as pd

#: When each trial started and ended, by its index.
Times = Mapping[int, tuple[datetime, datetime]]


def periods(times: Times, name: str, scores: pd.Series) -> dict[int, int]:
    """A period for each trial, or nothing unless the status quo was measured more than once.

    Every trial of the status quo opens a period. Another trial joins the one that ran at the same
    time. If there is none or several, it joins the one before it or after it, whichever explains
    the scores better over the whole experiment.

    Args:
        name: The status quo.
        scores: One metric by `(trial_index, arm_name)`.
    """
    control = scores[scores.index.get_level_values("arm_name") == name].droplevel("arm_name")
    if len(control) < 2:
        return {}
    anchors = sorted(control.index)
    sides = [
        {index: _beside(times, index, anchors, after) for index in times} for after in (False, True)
    ]

    def misfit(side: dict[int, int]) -> float:
        others = scores[scores.index.get_level_values("arm_name") != name]
        beside = others.index.get_level_values("trial_index").map(side).map(control)
        return float((others - beside.fillna(control.mean()).to_numpy()).var(ddof=0))

    return min(sides, key=misfit)


def _beside(times: Times, index: int, anchors: Sequence[int], after: bool) -> int:
    position = bisect(anchors, index)
    if position and anchors[position - 1] == index:
        return index
    neighbours: Collection[int] = anchors[max(position - 1, 0) : position + 1]
    concurrent = [
        i for i in neighbours if times[i][0] < times[index][1] and times[index][0] < times[i][1]
    ]
    if len(concurrent) == 1:
        return concurrent[0]
    position -= not after
    return anchors[position] if 0 <= position < len(anchors) else -1
