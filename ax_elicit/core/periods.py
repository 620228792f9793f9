"""Finding the periods of an experiment that states none, from when its trials ran."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import pandas as pd

#: When each trial started and ended, by its index.
Times = Mapping[int, tuple[datetime, datetime]]

#: Trials with less time than this between them were entered at one sitting.
SITTING = timedelta(hours=1)
#: The share of the batches that need a run of the control, before batches are taken for periods.
CONTROLLED = 0.75
#: How many times less variance one pairing of batches and controls must leave than the other, and
#: over how many batches, to be beyond doubt.
DECISIVE, BATCHES = 25, 3


def infer_periods(times: Times, control: str, scores: pd.Series) -> dict[int, str]:
    """The period of each trial, or nothing unless the control was run again with each batch.

    A period is a set of trials that ran at the same time, or else that were entered at one sitting.
    The order of results that were entered one by one says nothing.

    Args:
        scores: One metric by `(trial_index, arm_name)`.
    """
    rows = scores.rename("score").reset_index()
    is_control = rows["arm_name"] == control
    if is_control.sum() < 2 or is_control.all():
        return {}
    for gap in (timedelta(0), SITTING):
        group = rows["trial_index"].map(_groups({i: times[i] for i in rows["trial_index"]}, gap))
        together = (group.map(group.value_counts()) > 1)[~is_control]
        needed = max(2, CONTROLLED * group[~is_control].nunique())
        if together.mean() > 0.5 and group[is_control].nunique() >= needed:
            group = group.replace(_partners(rows["score"], group, is_control))
            labels = (group.rank(method="dense").astype(int)).map("batch {}".format)
            return dict(zip(rows["trial_index"], labels, strict=True))
    return {}


def _groups(times: Times, gap: timedelta) -> dict[int, int]:
    """Number the runs of trials in which each starts before `gap` has passed since the others."""
    groups, number, end = {}, 0, datetime.min
    for index in sorted(times, key=times.__getitem__):
        number += times[index][0] - gap >= end
        groups[index], end = number, max(end, times[index][1])
    return groups


def _partners(scores: pd.Series, group: pd.Series, is_control: pd.Series) -> dict[int, int]:
    """The batch of each control that ran alone, if those all plainly follow or precede theirs."""
    batches, controls = (scores[own].groupby(group).mean() for own in (~is_control, is_control))
    batches, alone = (
        a.drop(b.index, errors="ignore") for a, b in [(batches, controls), (controls, batches)]
    )
    lifts = pd.DataFrame({step: batches - alone.set_axis(alone.index + step) for step in (1, -1)})
    misfit = lifts.dropna().var()
    if len(lifts.dropna()) < BATCHES or misfit.max() <= DECISIVE * misfit.min():
        return {}
    step = misfit.idxmin()
    return {batch - step: batch for batch in lifts[step].dropna().index}
