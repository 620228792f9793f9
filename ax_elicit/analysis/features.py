"""The elicited space: what its features do, where the texts lie, and how it has changed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import BLUE, GREY, ORANGE, RunAnalysis, label
from ax_elicit.analysis.findings import Findings

#: Features were chosen for fitting these very scores, so on pure noise too they cut the error by
#: a few parts in the number of arms. Up to this many parts count as nothing.
CHANCE = 5


class FeatureEffects(RunAnalysis):
    """Today's features in words, each with its modelled effect and a 95% interval.

    Example:
        >>> cards = client.compute_analyses([FeatureEffects()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        for name in filter(findings.run.features, findings.texts):
            df = findings.feature_table(name)
            df = df.assign(
                lower=df["effect"] - 1.96 * df["sd"], upper=df["effect"] + 1.96 * df["sd"]
            )
            error = findings.feature_error(name)
            subtitle = (
                "These features predict nothing so far: they do no better than chance would."
                if 1 - error < min(CHANCE / max(len(findings.rated), 1), 0.7)
                else f"These features cut the cross-validated error by {1 - error:.0%}."
            ) + (
                f" An effect is the modelled change in {findings.label} from a feature's lowest "
                "rating to its highest. It shows an association, not a proven cause."
            )
            if unrated := len(findings.results.complete(list(findings.objective))) - len(
                findings.rated
            ):
                subtitle += f" Texts left out until the next round rates them: {unrated}."
            df = df.sort_values("effect", key=abs, ascending=False)
            yield self._html(
                f"What matters in {findings.words.name(name)}",
                subtitle,
                df,
                "effects",
                lift=findings.words.lift,
            )


class FeatureMap(RunAnalysis):
    """Texts, and the latest round's targets and drafts, on the two features that matter most.

    Example:
        >>> cards = client.compute_analyses([FeatureMap()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        for name in filter(findings.run.features, findings.texts):
            effects = findings.feature_table(name)
            axes = list(np.argsort(-effects["effect"].abs().fillna(0).to_numpy())[:2])
            df = _points(findings, name, axes)
            tested = df[df["kind"] == "tested"]
            scale = {"colorscale": "Viridis", "reversescale": findings.sign < 0, "size": 11}
            scale["colorbar"] = {"title": {"text": label(findings.label, 20)}, "thickness": 12}
            markers = {
                "tested": scale | {"color": tested["score"]},
                "draft": {"color": GREY, "symbol": "circle-open", "size": 8},
                "target": {"color": ORANGE, "symbol": "x", "size": 10},
            }
            figure = go.Figure()
            for kind, own in df.groupby("kind", sort=False):
                hover = [label(text) for text in own["text"]]
                figure.add_scatter(
                    x=own["x"],
                    y=own["y"],
                    name=kind,
                    mode="markers",
                    marker=markers[kind],
                    hovertext=hover,
                )
            for update, axis in zip((figure.update_xaxes, figure.update_yaxes), axes, strict=False):
                update(title=label(effects["feature"][axis], 60), range=[-0.05, 1.05])
            figure.update_yaxes(visible=len(axes) > 1)
            subtitle = (
                "On the features with the largest effects, with the latest targets and drafts."
            )
            yield self._plot(f"Map of {findings.words.name(name)}", subtitle, df, figure)


def _points(findings: Findings, name: str, axes: list[int]) -> pd.DataFrame:
    view = findings.history.rules[name].view
    scores = findings.trials.groupby("arm")["observed"].mean()
    texts = [("tested", findings.text(arm, name), scores[arm]) for arm in findings.rated]
    tested = {text for _, text, _ in texts}
    slots = [
        slot for index, slot in findings.candidates(name) if index == findings.rounds[-1].index
    ]
    drafts = dict.fromkeys(draft.text for slot in slots for draft in slot.drafts[name])
    texts += [("draft", text, np.nan) for text in drafts if text not in tested]
    ratings = findings.ratings(name, [text for _, text, _ in texts])
    points = [
        (k, view(text), score, row) for (k, text, score), row in zip(texts, ratings, strict=True)
    ]
    points += [("target", "", np.nan, np.array(s.targets[name])) for s in slots if s.targets]
    rows = [(kind, text, score, *[*row[axes], 0.0][:2]) for kind, text, score, row in points]
    return pd.DataFrame(rows, columns=["kind", "text", "score", "x", "y"]).dropna(subset="x")


class FeatureHistory(RunAnalysis):
    """How features came and went, and each round's error against the mean predictor.

    Example:
        >>> cards = client.compute_analyses([FeatureHistory()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        from plotly.subplots import make_subplots

        for name in findings.texts:
            rows = [
                (r.index, feature.name, r.spaces[name].error)
                for r in findings.rounds
                if name in r.spaces
                for feature in r.spaces[name].features
            ]
            if not rows:
                continue
            df = pd.DataFrame(rows, columns=["round", "feature", "error"])
            rounds, height = df.drop_duplicates("round"), 22 * df["feature"].nunique() + 20
            figure = make_subplots(
                rows=2, shared_xaxes=True, row_heights=[height, 140], vertical_spacing=0.06
            )
            figure.add_scatter(
                x=df["round"],
                y=[label(feature, 50) for feature in df["feature"]],
                mode="markers",
                marker={"color": BLUE, "symbol": "square", "size": 12},
                name="in use",
            )
            figure.add_scatter(
                x=rounds["round"], y=rounds["error"], line_color=ORANGE, name="error", row=2, col=1
            )
            figure.add_hline(1, line={"color": GREY, "dash": "dot"}, row=2, col=1)
            figure.update_layout(height=height + 240, showlegend=False)
            figure.update_yaxes(type="category", autorange="reversed", automargin=True, row=1)
            figure.update_yaxes(title="relative error", rangemode="tozero", row=2)
            figure.update_xaxes(title="round", dtick=len(rounds) // 15 + 1, row=2)
            subtitle = (
                "The features in use each round, and the model's cross-validated error over that "
                "of always guessing the mean. At the dotted line, it has learned nothing."
            )
            yield self._plot(
                f"How the space of {findings.words.name(name)} has changed", subtitle, df, figure
            )
