"""All analyses in one HTML file."""

import os
from pathlib import Path

from ax.analysis.plotly.plotly_analysis import PlotlyAnalysisCard
from ax.core.analysis_card import AnalysisCard
from ax.core.experiment import Experiment
from plotly.offline import get_plotlyjs

from ax_elicit.analysis import Lineage, Spend, overview
from ax_elicit.analysis.base import templates
from ax_elicit.analysis.features import FeatureHistory
from ax_elicit.analysis.findings import Findings
from ax_elicit.analysis.vocabulary import Vocabulary
from ax_elicit.errors import StorageError
from ax_elicit.plugin.clients import AnyClient, experiment_of


def report(client: "AnyClient | Experiment", path: str | os.PathLike[str]) -> None:
    """Write every analysis to one HTML file that opens offline. It never calls the LLM.

    Args:
        client: A `Client`, an `AxClient` or an `Experiment` that has been set up.
        path: The file. Its folder is created.

    Raises:
        StorageError: The file cannot be written.

    Example:
        >>> report(client, "report.html")
    """
    write_report(experiment_of(client), path)


def write_report(
    experiment: Experiment, path: str | os.PathLike[str], words: Vocabulary | None = None
) -> None:
    """`report`, in the `words` of a spreadsheet."""
    first = Findings(experiment, words=words)
    others = [next(iter(weights)) for weights in first.results.goal.objectives[1:]]
    views = [first, *(Findings(experiment, metric) for metric in others)]
    cards = [
        (card, _body(card))
        for analysis in overview()
        for findings in (
            views[:1] if isinstance(analysis, FeatureHistory | Lineage | Spend) else views
        )
        for card in analysis.cards(findings)
    ]
    page = templates().get_template("report.html")
    html = page.render(findings=first, cards=cards, plotly=get_plotlyjs())
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error


def _body(card: AnalysisCard) -> str:
    if isinstance(card, PlotlyAnalysisCard):
        config = {"displayModeBar": False, "responsive": True}
        return card.get_figure().to_html(full_html=False, include_plotlyjs=False, config=config)
    return card.blob
