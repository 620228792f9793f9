"""The elicited space: what its features do, where the texts lie, and how it has changed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import BLUE, GREY, ORANGE, StoryAnalysis, label
from ax_elicit.plugin.story import Story

#: Features were chosen for fitting these very scores, so on pure noise too they cut the error by
#: a few parts in the number of arms. Up to this many parts count as nothing.
CHANCE = 5


class FeatureEffects(StoryAnalysis):
    """Today's features in words, each with its modelled effect and a 95% interval."""

    def cards(self, story: Story) -> Iterator[AnalysisCard]:
        for name in filter(story.run.features, story.texts):
            df = story.effects(name)
            df = df.assign(
                lower=df["effect"] - 1.96 * df["sd"], upper=df["effect"] + 1.96 * df["sd"]
            )
            error = story.feature_error(name)
            subtitle = (
                "These features predict nothing so far: they do no better than chance would."
                if 1 - error < min(CHANCE / max(len(story.rated), 1), 0.7)
                else f"These features cut the cross-validated error by {1 - error:.0%}."
            ) + (
                f" An effect is the modelled change in {story.label} from a feature's lowest "
                "rating to its highest. It shows an association, not a proven cause."
            )
            if unrated := len(story.results.complete(list(story.objective))) - len(story.rated):
                subtitle += f" Arms left out until the next round rates them: {unrated}."
            df = df.sort_values("effect", key=abs, ascending=False)
            yield self._html(f"What matters in {name}", subtitle, df, "effects")


class FeatureMap(StoryAnalysis):
    """Texts, and the latest round's targets and drafts, on the two features that matter most."""

    def cards(self, story: Story) -> Iterator[AnalysisCard]:
        for name in filter(story.run.features, story.texts):
            effects = story.effects(name)
            axes = list(np.argsort(-effects["effect"].abs().fillna(0).to_numpy())[:2])
            df = _points(story, name, axes)
            tested = df[df["kind"] == "tested"]
            scale = {"colorscale": "Viridis", "reversescale": story.sign < 0, "size": 11}
            scale["colorbar"] = {"title": {"text": label(story.label, 20)}, "thickness": 12}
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
            yield self._plot(f"Map of {name}", subtitle, df, figure)


def _points(story: Story, name: str, axes: list[int]) -> pd.DataFrame:
    view = story.run.rules(name).view
    scores = story.trials.groupby("arm")["observed"].mean()
    texts = [("tested", story.text(arm, name), scores[arm]) for arm in story.rated]
    tested = {text for _, text, _ in texts}
    slots = [slot for index, slot in story.slots(name) if index == story.rounds[-1].index]
    drafts = dict.fromkeys(draft.text for slot in slots for draft in slot.drafts[name])
    texts += [("draft", text, np.nan) for text in drafts if text not in tested]
    ratings = story.ratings(name, [text for _, text, _ in texts])
    points = [
        (k, view(text), score, row) for (k, text, score), row in zip(texts, ratings, strict=True)
    ]
    points += [("target", "", np.nan, np.array(s.targets[name])) for s in slots if s.targets]
    rows = [(kind, text, score, *[*row[axes], 0.0][:2]) for kind, text, score, row in points]
    return pd.DataFrame(rows, columns=["kind", "text", "score", "x", "y"]).dropna(subset="x")


class FeatureHistory(StoryAnalysis):
    """How features came and went, and each round's error against the mean predictor."""

    def cards(self, story: Story) -> Iterator[AnalysisCard]:
        from plotly.subplots import make_subplots

        for name in story.texts:
            rows = [
                (r.index, feature.name, r.spaces[name].error)
                for r in story.rounds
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
            yield self._plot(f"How the space of {name} has changed", subtitle, df, figure)
