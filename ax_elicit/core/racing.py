"""The rules of a race: which arms could still be the best, and which examples tell them apart."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ax_elicit.models.paired import estimate_paired

#: How many arms' worth of the usual disagreement an example is credited with, before its own.
CREDIT = 2


def chances(
    tables: Sequence[pd.DataFrame], feasible: Mapping[str, float], arms: Sequence[str]
) -> dict[str, float]:
    """The probability that each arm is feasible and not beaten on all objectives by its top rival.

    No arm is pulled toward the others here: a new text is usually better than those before it.

    Args:
        tables: Each objective by arm and example. Higher is better.
    """
    draws = [estimate_paired(table, pooling=False).draws.reindex(columns=arms) for table in tables]
    scores = np.stack([own.to_numpy() for own in draws])
    valid = np.array([feasible[arm] for arm in arms])
    beaten = (scores[..., None, :] > scores[..., :, None]).all(axis=0).mean(axis=0)
    return dict(zip(arms, valid * (1 - (beaten * valid).max(axis=1)), strict=True))


def telling(table: pd.DataFrame, leader: str, options: Sequence[str], count: int) -> list[str]:
    """`count` of the examples `options`, which arms in the `table` have been scored on.

    Those on which all arms agree are chosen less often. The rest are spread evenly over the
    leader's scores, so that its failures and its successes both have their share.
    """
    if len(options) <= count:
        return list(options)
    scores = table[list(options)]
    arms, spread = scores.count(), scores.var().fillna(0)
    usual = np.average(spread, weights=arms - 1) if spread.any() else 1
    weights = np.sqrt(((arms - 1) * spread + CREDIT * usual) / (arms - 1 + CREDIT))
    keys = pd.DataFrame({"own": scores.reindex([leader]).iloc[0], "all": scores.mean()})
    order = keys.sort_values(["own", "all"], kind="stable").index
    totals = weights[order].cumsum().to_numpy()
    places = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
    return list(dict.fromkeys([*order[places], *options]))[:count]
