"""What our analyses and their cards have in common. Users' text is escaped here."""

import textwrap
from abc import abstractmethod
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from ax.adapter.base import Adapter
from ax.analysis.analysis import Analysis
from ax.analysis.plotly.plotly_analysis import create_plotly_analysis_card
from ax.core.analysis_card import AnalysisCard, AnalysisCardBase
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from ax_elicit.analysis.findings import Findings
from ax_elicit.analysis.vocabulary import number
from ax_elicit.plugin.attachment import has_run

BLUE, ORANGE, GREY = "#1f6fb5", "#d9730d", "#8a8f98"


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("ax_elicit.analysis")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = number
    return environment


def label(text: str, limit: int = 240) -> str:
    """A text for plotly, which reads tags and `%{fields}` in its labels."""
    lines = textwrap.wrap(text if len(text) <= limit else text[:limit] + "…", 60)
    safe = (escape(line, quote=False).replace("%{", "%&#123;") for line in lines)
    return "<br>".join(safe).replace("$", "&#36;")


class HTMLCard(AnalysisCard):
    """A card whose `blob` is HTML."""

    def _body_html(self, depth: int) -> str:
        return self.blob


class RunAnalysis(Analysis):
    """Base of our analyses. Each gives a group of cards, with one for each text where that applies.

    Args:
        metric: With several objectives, the one to look at. The default is the first.
    """

    def __init__(self, metric: str | None = None) -> None:
        self.metric = metric

    @abstractmethod
    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        """The cards, or none if there is nothing to show yet."""

    def validate_applicable_state(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> str | None:
        if experiment is None or not has_run(experiment):
            return "This needs an experiment that ax_elicit.configure has set up."
        return None

    def compute(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> AnalysisCardBase:
        assert experiment is not None  # Ax has called validate_applicable_state
        cards = list(self.cards(Findings(experiment, self.metric)))
        name = type(self).__name__
        if len(cards) > 1:
            return self._create_analysis_card_group(name, None, cards)
        empty = self._create_analysis_card(name, "There is nothing to show yet.", pd.DataFrame())
        return cards[0] if cards else empty

    def _html(
        self, title: str, subtitle: str, df: pd.DataFrame, macro: str, **fields: Any
    ) -> HTMLCard:
        module: Any = templates().get_template("cards.html").module
        body = module.style() + getattr(module, macro)(df.to_dict("records"), **fields)
        return HTMLCard(
            type(self).__name__,
            escape(title, quote=False),
            escape(subtitle, quote=False),
            df,
            str(body),
        )

    def _plot(self, title: str, subtitle: str, df: pd.DataFrame, figure: go.Figure) -> AnalysisCard:
        figure.update_layout(
            template="plotly_white",
            height=figure.layout.height or 400,
            margin={"l": 60, "r": 20, "t": 30, "b": 50},
            legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        )
        return create_plotly_analysis_card(
            type(self).__name__,
            escape(title, quote=False),
            escape(subtitle, quote=False),
            df,
            figure,
        )
