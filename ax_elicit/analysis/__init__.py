"""Ax analyses of a run, for `client.compute_analyses`. None of them calls the LLM."""

from ax_elicit.analysis.base import RunAnalysis
from ax_elicit.analysis.examples import FixedAndBroken
from ax_elicit.analysis.features import FeatureEffects, FeatureHistory, FeatureMap
from ax_elicit.analysis.progress import Progress, Spend
from ax_elicit.analysis.texts import BestDiff, Lineage
from ax_elicit.analysis.verdict import Verdict

__all__ = [
    "BestDiff",
    "FeatureEffects",
    "FeatureHistory",
    "FeatureMap",
    "FixedAndBroken",
    "Lineage",
    "Progress",
    "Spend",
    "Verdict",
    "overview",
]


def overview(metric: str | None = None) -> list[RunAnalysis]:
    """Every analysis, in reading order.

    Args:
        metric: With several objectives, the one to look at. The default is the first.

    Returns:
        A list for `client.compute_analyses`.

    Example:
        >>> cards = client.compute_analyses(overview(), display=False)
    """
    kinds = (
        Verdict,
        BestDiff,
        FixedAndBroken,
        Progress,
        FeatureEffects,
        FeatureMap,
        FeatureHistory,
        Lineage,
        Spend,
    )
    return [kind(metric) for kind in kinds]
