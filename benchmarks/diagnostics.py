"""The paper's diagnostics, read from a finished run."""

from itertools import pairwise

import numpy as np
import pandas as pd
from ax.api.client import Client

from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.text_adapter import context_of
from ax_elicit.space.selection import relative_error
from ax_elicit.state.records import Plan, Round

STABILITY_TEXTS = 5


def cka(X: np.ndarray, Y: np.ndarray) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019) of two embeddings."""
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    scale = np.linalg.norm(X.T @ X) * np.linalg.norm(Y.T @ Y)
    return float(np.linalg.norm(X.T @ Y) ** 2 / scale) if scale else float("nan")


def of_run(client: Client, texts: list[str], scores: list[float]) -> dict:
    """Call this after reading the spend: it asks for further ratings."""
    context = context_of(experiment_of(client))
    run = context.run
    (name,) = run.setup.texts
    spaces = {r.index: r.spaces[name] for r in run.journal.all(Round) if r.spaces}
    spaces = {index: space.features for index, space in spaces.items() if space.features}
    if not spaces:
        return {}

    def embed(features, some):
        views = [context.history.rules[name].view(text) for text in some]
        run.replies.clear()  # or a repeated request would get its first reply
        context.rate(name, [features], some)
        return run.ratings.lookup(features, views)

    def gain(start):
        return max(scores[start : start + 5], default=np.nan) - max(scores[:start])

    first, last = spaces[min(spaces)], spaces[max(spaces)]
    repeats = [embed([f.anew(-i) for f in last], texts[:STABILITY_TEXTS]) for i in (1, 2, 3)]
    Y = np.array(scores)[:, None]
    return {
        "unstable": float(np.mean(np.std(repeats, axis=0) > 0.05)),
        "dynamic": relative_error(embed(last, texts), Y, None, refit=False),
        "static": relative_error(embed(first, texts), Y, None, refit=False),
        "drift": [
            [cka(embed(old, texts[: 5 * i]), embed(new, texts[: 5 * i])), gain(5 * j)]
            for (i, old), (j, new) in pairwise(spaces.items())
        ],
        "gaps": [
            [
                float(np.linalg.norm(embed(spaces[plan.round], [draft.text])[0] - target)),
                scores[texts.index(draft.text)] > max(scores[: 5 * plan.round]),
            ]
            for plan in run.journal.all(Plan)
            for slot in plan.slots
            if (target := slot.targets.get(name))
            for draft in slot.drafts[name]
            if draft.text in texts
        ],
    }


def table(runs: pd.DataFrame) -> pd.DataFrame:
    """By method, over all its runs."""
    rows = {}
    for method, found in runs.groupby("method", sort=False)["diagnostics"]:
        if found := [one for one in found if one]:
            drift, gaps = (
                pd.DataFrame(
                    [pair for one in found for pair in one[key]], columns=[0, 1], dtype=float
                )
                for key in ("drift", "gaps")
            )
            means = pd.DataFrame(found)[["unstable", "dynamic", "static"]].mean()
            rows[method] = {
                "ratings with sd > .05": means["unstable"],
                "error, last features": means["dynamic"],
                "error, first features": means["static"],
                "CKA": drift[0].mean(),
                "Spearman: CKA, next gain": drift.corr("spearman")[0][1],
                "gap": gaps[0].mean(),
                "Spearman: gap, improving": gaps.corr("spearman")[0][1],
            }
    return pd.DataFrame(rows).T
