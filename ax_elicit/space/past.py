"""What earlier experiments say about features."""

import random
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ax_elicit.llm import template
from ax_elicit.state.records import PastResult
from ax_elicit.writing.brief import BRIEF

#: The most past texts that are kept, and their characters in all. This bounds the requests.
MOST_TEXTS, MOST_CHARS = 600, 60_000
#: The most of them that are kept of one comparison, as long as there are others.
GROUP_TEXTS = 100
#: The prior standard deviation of a feature's effect, in standard deviations of the scores.
EFFECT_SCALE = 0.7

DEFINE_FROM_PAST = template(
    BRIEF
    + """
The goal: {{ brief.goal | quote }}

Earlier experiments tested texts on other content. A score says how far a text beat the others in \
its own test, in standard deviations. From worst to best:
{% for example in examples %}
{{ example.shown() | quote }}
{% endfor %}

Name {{ most }} features that explain why the top texts did better than the bottom ones, and that \
a text for our task could have too.
- Each is one concrete thing that a text says or does, which a reader can tell from that text alone.
- Include what seems to hurt, as well as what seems to help.
- "high" describes a text rated 1 and "low" a text rated 0, each in one short sentence.
- "why" says in a few words how the feature would change the result.

Reply with JSON only: {"features": [{"name": "...", "high": "The text ...", "low": "The text ...", \
"why": "..."}, ...]}
"""
)


def comparable(name: str, sources: Iterable[pd.DataFrame]) -> list[PastResult]:
    """A bounded sample of past results, each relative to those that it was tested beside.

    Args:
        name: The text that they bear on.
        sources: A table for each experiment, with the columns `text`, `group`, `score` (higher is
            better) and `sem`. A text that is alone in its group is compared with the others alone.
    """
    by_source, rng = [], random.Random(0)
    for source in sources:
        rows = source.groupby(["group", "text"], as_index=False, dropna=False).mean()
        rows["group"] = rows["group"].where(rows.duplicated("group", keep=False), "")
        rows = rows[rows.duplicated("group", keep=False)]
        # A small sample's score is mostly luck, and must not pass for an effect.
        weight = 1 / (1 + (rows["sem"] / rows["sem"].median()).fillna(1) ** 2).clip(2, 1e9)
        by_group = rows.assign(w=weight, s=weight * rows["score"]).groupby("group")
        lift = weight * (
            rows["score"] - by_group["s"].transform("sum") / by_group["w"].transform("sum")
        )
        if spread := float(np.sqrt((lift**2).sum() / max(len(rows), 1))):
            groups = [own for _, own in rows.assign(score=lift / spread).groupby("group")]
            by_source.append(rng.sample(groups, len(groups)))
    # The experiments take turns, or a large one would leave nothing of a small one.
    groups = [own for turn in zip_longest(*by_source) for own in turn if own is not None]
    kept, room = list[PastResult](), MOST_CHARS
    share = max(GROUP_TEXTS, MOST_TEXTS // max(len(groups), 1))
    for number, own in enumerate(groups):
        for row in own.sample(min(len(own), share), random_state=0).itertuples():
            if len(kept) < MOST_TEXTS and len(row.text) <= room:
                room -= len(row.text)
                kept.append(PastResult(name=name, text=row.text, group=number, score=row.score))
    return kept


def past_effects(past: Sequence[PastResult], ratings: NDArray[np.float64]) -> NDArray[np.float64]:
    """The `d x 2` means and standard deviations of the features' effects, within groups.

    This is a Bayesian linear regression. A feature that was not rated on the past gets zeros.

    Args:
        ratings: `len(past) x d`.
    """
    effects = np.zeros((ratings.shape[1], 2))
    rated = np.isfinite(ratings).all(axis=0)
    if len(past) and rated.any():
        table = pd.DataFrame(np.column_stack([ratings[:, rated], [row.score for row in past]]))
        groups = table.groupby(np.array([row.group for row in past]))
        centred = (table - groups.transform("mean")).to_numpy()
        X, y = centred[:, :-1], centred[:, -1]
        noise = y @ y / max(len(y) - groups.ngroups, 1) or 1.0
        covariance = np.linalg.inv(X.T @ X / noise + np.eye(X.shape[1]) / EFFECT_SCALE**2)
        effects[rated] = np.column_stack([covariance @ X.T @ y / noise, np.diag(covariance) ** 0.5])
    return effects
