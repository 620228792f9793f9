"""The examples on which the winner differs from the baseline."""

from collections.abc import Iterator

import pandas as pd
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import RunAnalysis
from ax_elicit.analysis.findings import Findings
from ax_elicit.core.goal import combine

#: The most examples of each kind that the card shows. Its data frame has them all.
SHOWN = 50


class FixedAndBroken(RunAnalysis):
    """The examples that the winner fixed and broke: the held-out ones, if there was a check.

    Example:
        >>> cards = client.compute_analyses([FixedAndBroken()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        if not (findings.has_results and findings.standings.paired):
            return
        held_out = findings.best.held_out is not None
        arms = {"before": findings.standings.baseline, "after": findings.standings.winner}
        calls = {when: findings.calls(arm, held_out) for when, arm in arms.items()}
        scores = {w: combine(findings.objective, pd.DataFrame(c.scores)) for w, c in calls.items()}
        both, views = pd.DataFrame(scores).dropna(), findings.run.examples(held_out)
        gains = both["after"] - both["before"]
        rows = [
            {
                "change": "fixed" if gains[key] > 0 else "broken",
                "id": key,
                "example": _plain(views.get(key, key)),
                **findings.sign * both.loc[key],
                "feedback": calls["before" if gains[key] > 0 else "after"].remarks.get(key, ""),
            }
            for key in gains[gains != 0].abs().sort_values(ascending=False, kind="stable").index
        ]
        if rows:
            subtitle = (
                f"Against {findings.baseline_name}, the winner does better on {sum(gains > 0):,} "
                f"and worse on {sum(gains < 0):,} of "
                f"{findings.samples(len(both), 'held-out ' if held_out else 'shared ')}."
            )
            title = "What was fixed and broken"
            yield self._html(title, subtitle, pd.DataFrame(rows), "examples", most=SHOWN)


def _plain(view: object) -> str:
    return "\n".join(f"{k}: {v}" for k, v in view.items()) if isinstance(view, dict) else str(view)
