"""How the run is going, and what it has cost."""

from collections.abc import Iterator
from dataclasses import asdict

import pandas as pd
import plotly.graph_objects as go
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import BLUE, ORANGE, RunAnalysis, label, number
from ax_elicit.analysis.findings import Findings
from ax_elicit.llm.spend import spend_table
from ax_elicit.state.records import Spent


def verdict(findings: Findings) -> str:
    """What the data says about the winner, in words."""
    best = findings.best
    low, high = (number(end, signed=True) for end in best.lift_interval)
    is_status_quo = findings.standings.baseline == findings.results.status_quo
    baseline = (
        "the status quo"
        if is_status_quo
        else "the first seed"
        if findings.texts
        else "the first arm"
    )
    lift = f"{number(best.lift, signed=True)} (95% interval {low} to {high})"
    if best.arm_name == findings.standings.baseline:
        words = f"Nothing has beaten {baseline} yet."
    elif best.lift_interval[0] > 0:
        words = f"The winner beats {baseline}, with a lift of {lift}."
    elif best.lift_interval[1] < 0:
        words = f"The winner scores worse than {baseline}, which is ruled out: {lift}."
    else:
        words = (
            f"The data cannot yet tell the winner from {baseline}: its lift is {lift}. "
            "Measuring both again would narrow the interval."
        )
    if best.feasible < 0.9:
        words += f" It meets the constraints with a probability of only {best.feasible:.0%}."
    modelled, faults = findings.standings.table["modelled"], findings.standings.faults
    if (top := modelled.idxmax()) in faults and best.arm_name not in faults:
        words += f" The highest score is that of arm {top}, whose {faults[top]}."
    return f"{words} {best.caveat}" if best.caveat else words


class Verdict(RunAnalysis):
    """The arm to ship, and whether the data can tell it from the baseline."""

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        if not findings.has_results:
            return
        title = f"The best arm for {findings.label}"
        yield self._html(title, verdict(findings), pd.DataFrame([asdict(findings.best)]), "verdict")


class Progress(RunAnalysis):
    """Each trial's score, with the estimate of its arm's true score and a 95% interval."""

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        if not findings.has_results:
            return
        table = findings.standings.table
        df = findings.trials.dropna(subset="observed").join(table[["modelled", "sd"]], on="arm")
        eligible = df["modelled"].where(df["arm"].isin(findings.standings.contenders.index))
        df = df.assign(
            modelled=findings.sign * df["modelled"], best=findings.sign * eligible.cummax().ffill()
        )
        hover = [
            "<br>".join(label(f"{k}: {v}") for k, v in findings.results.parameters(arm).items())
            for arm in df["arm"]
        ]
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
        figure.update_layout(xaxis_title="trial", yaxis_title=label(findings.label))
        better = "Higher" if findings.sign > 0 else "Lower"
        subtitle = f"{better} is better. Modelled scores use all results, and have 95% intervals."
        yield self._plot(f"Progress of {findings.label}", subtitle, df, figure)


class Spend(RunAnalysis):
    """Requests, tokens and cost by step. The card's data frame has them by round as well."""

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
