"""Describing a data set to the LLM by its statistics."""

from typing import Any

import numpy as np
import pandas as pd

from ax_elicit.errors import ElicitError

#: The most features that are described one by one.
DESCRIBED = 12
#: Below this many rows, a column's statistics would give its values away.
FEWEST_ROWS = 10


def describe_data(X: Any, y: Any, *, classification: bool | None = None) -> dict[str, str]:
    """The `"partial"` and `"full"` descriptions, for `LLAMBO(data=...)`.

    They hold counts, moments and correlations, and never a row, a category or a label.

    Args:
        X: `n x d`, as an array or a data frame.
        y: `n` targets.
        classification: By default, true unless `y` holds fractions or more than 20 values.

    Returns:
        Both descriptions, by those names.

    Example:
        >>> method = LLAMBO(data=describe_data([[1, 5], [2, 3], [4, 4]], [0, 1, 1]))
    """
    features, target = pd.DataFrame(X).reset_index(drop=True), pd.Series(np.ravel(y))
    if len(features) != len(target) or features.empty:
        raise ElicitError(f"X has {len(features)} rows and y has {len(target)} values.")
    numeric = features.select_dtypes("number")
    if classification is None:
        is_number = pd.api.types.is_any_real_numeric_dtype(target)
        classification = not is_number or (target.nunique() <= 20 and (target % 1 == 0).all())
    kind = f"classification into {target.nunique()} classes" if classification else "regression"
    partial = (
        f"Tabular {kind}, with {len(features)} samples and {features.shape[1]} features "
        f"({numeric.shape[1]} numerical, {features.shape[1] - numeric.shape[1]} categorical)."
    )
    full = [partial]
    if classification:
        shares = target.value_counts(normalize=True).head(20).round(2).tolist()
        full.append(f"Class shares: {shares}.")
        target = pd.Series(pd.factorize(target, sort=True)[0])
    elif target.count() >= FEWEST_ROWS:  # it gives an error its scale
        full.append(f"The target's standard deviation is {target.std():.2g}.")
    varying = numeric.loc[:, (numeric.count() >= FEWEST_ROWS) & (numeric.std() > 0)]
    if not varying.empty and target.nunique() > 1:
        link = varying.corrwith(target)
        shown = varying[link.abs().nlargest(DESCRIBED).index]
        pairs = varying.iloc[:, :500].corr().abs().to_numpy()
        strong = int((np.triu(pairs, 1) > 0.5).sum())
        full += [
            f"Of the {shown.shape[1]} features most correlated with the target, the correlations "
            f"are {link[shown.columns].round(2).tolist()}, the skewnesses "
            f"{shown.skew().round(1).tolist()} and the standard deviations "
            f"{[float(f'{value:.2g}') for value in shown.std()]}.",
            f"{strong} of {len(pairs) * (len(pairs) - 1) // 2} pairs of features correlate by more "
            "than 0.5.",
        ]
    return {"partial": partial, "full": " ".join(full)}
