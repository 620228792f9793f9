"""How the run is going, and what it has cost."""

import re
from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import BLUE, GREY, ORANGE, RunAnalysis, label
from ax_elicit.analysis.findings import Findings
from ax_elicit.llm.spend import spend_table
from ax_elicit.state.records import Spent

#: The most points that are drawn by period, beside those of the winner and the baseline.
POINTS = 3000


class Progress(RunAnalysis):
    """Each trial's score, with the estimate of its arm's true score and a 95% interval.

    If the results state their periods, it shows the scores by period instead.

    Example:
        >>> cards = client.compute_analyses([Progress()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        if findings.has_results:
            stated = (
                findings.results.stated_periods
                and findings.standings.measurements["period"].nunique() > 1
            )
            yield self._by_period(findings) if stated else self._by_trial(findings)

    def _by_period(self, findings: Findings) -> AnalysisCard:
        standings, period = findings.standings, findings.words.period
        df = findings.observed(["period", "arm"]).rename("observed").reset_index()
        df = df.sort_values("period", key=lambda labels: labels.map(_natural), kind="stable")
        marked = {
            standings.baseline: (findings.baseline_name, BLUE),
            standings.winner: ("the winner", ORANGE),
        }
        others = df[~df["arm"].isin(marked)]
        traces = [
            (others.iloc[:: len(others) // POINTS + 1], f"other {findings.noun}s", GREY, "markers")
        ]
        traces += [(df[df["arm"] == arm], *look, "lines+markers") for arm, look in marked.items()]
        figure = go.Figure()
        for own, name, color, mode in traces:
            figure.add_scatter(
                x=[label(when or "none") for when in own["period"]],
                y=own["observed"],
                name=name,
                mode=mode,
                marker={"color": color, "size": 9},
                hovertext=[label(findings.describe(arm)) for arm in own["arm"]],
            )
        order = [label(when or "none") for when in df["period"].unique()]
        figure.update_xaxes(title=label(period), type="category", categoryarray=order)
        subtitle = "Scores as measured. They are compared within each period."
        return self._scores(findings, f"{findings.label} by {period}", subtitle, df, figure)

    def _by_trial(self, findings: Findings) -> AnalysisCard:
        table = findings.standings.table
        df = findings.trials.dropna(subset="observed").join(table[["modelled", "sd"]], on="arm")
        eligible = df["modelled"].where(df["arm"].isin(findings.standings.contenders.index))
        df = df.assign(
            modelled=findings.sign * df["modelled"], best=findings.sign * eligible.cummax().ffill()
        )
        hover = [label(findings.describe(arm)) for arm in df["arm"]]
        points = {"x": df["trial"], "mode": "markers", "hovertext": hover}
        errors = {"array": 1.96 * df["sd"], "thickness": 1, "width": 0, "color": "#9cc0e0"}
        figure = go.Figure()
        figure.add_scatter(
            y=df["modelled"], name="modelled", error_y=errors, marker_color=BLUE, **points
        )
        figure.add_scatter(
            y=df["observed"],
            name="observed",
            marker={"color": "#333", "symbol": "x-thin-open"},
            **points,
        )
        figure.add_scatter(
            x=df["trial"],
            y=df["best"],
            name="best so far",
            mode="lines",
            line={"color": ORANGE, "shape": "hv"},
        )
        figure.update_xaxes(title="number")
        subtitle = "Modelled scores use all results, and have 95% intervals."
        return self._scores(findings, f"Progress of {findings.label}", subtitle, df, figure)

    def _scores(
        self, findings: Findings, title: str, subtitle: str, df: pd.DataFrame, figure: go.Figure
    ) -> AnalysisCard:
        ticks = ".3~%" if findings.words.percent else None
        figure.update_yaxes(title=label(findings.label), tickformat=ticks)
        better = "Higher" if findings.sign > 0 else "Lower"
        return self._plot(title, f"{better} is better. {subtitle}", df, figure)


def _natural(period: str) -> str:
    """A key by which week 9 sorts before week 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), period)


class Spend(RunAnalysis):
    """Requests, tokens and cost by step. The card's data frame has them by round as well.

    Example:
        >>> cards = client.compute_analyses([Spend()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        df = spend_table(findings.run.journal.all(Spent))
        if df.empty:
            return
        steps = (
            df.drop(columns="round").groupby("step", sort=False, as_index=False).sum(skipna=False)
        )
        cost = df["cost"].sum(skipna=False)
        tokens = df["prompt_tokens"].sum() + df["completion_tokens"].sum()
        price = "The model has no known price." if pd.isna(cost) else f"They cost ${cost:,.4f}."
        subtitle = f"{df['requests'].sum():,} requests with {tokens:,} tokens. {price}"
        yield self._html("Spend", subtitle, df, "spend", steps=steps.to_dict("records"))
