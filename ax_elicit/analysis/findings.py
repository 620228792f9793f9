"""What a run has learned, gathered once for all analyses. No LLM is needed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from ax.adapter.transforms.bilog_y import BilogY
from ax.adapter.transforms.winsorize import Winsorize
from ax.core.data import Data
from ax.core.experiment import Experiment
from numpy.typing import NDArray
from scipy.stats import fisher_exact

from ax_elicit.analysis.vocabulary import Vocabulary
from ax_elicit.core.evaluation import Evaluation
from ax_elicit.core.goal import combine
from ax_elicit.core.results import Results
from ax_elicit.errors import ElicitError
from ax_elicit.models.standings import Best, Standings
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.reading import HELD_OUT, read_calls, read_history, read_results
from ax_elicit.plugin.text_adapter import TextArmAdapter
from ax_elicit.space.selection import relative_error
from ax_elicit.state.records import Candidate, Plan, Round

#: The most characters of a text that a sentence quotes.
QUOTED = 60
#: The p-value below which the winner is taken to make the evaluator fail more than the baseline.
FRAGILE = 0.05


class _Unclipped(TextArmAdapter):
    """The search clips very bad scores, but they are what shows a feature's effect."""

    def _model(self, experiment: Experiment, results: Results) -> dict[str, Any]:
        model = super()._model(experiment, results)
        return model | {
            "transforms": [t for t in model["transforms"] if t not in (Winsorize, BilogY)]
        }


class Findings:
    """A run, seen through one of its objectives.

    Args:
        metric: Chooses among several objectives. The default is the first.
        words: By default, things go by their names in Ax, and counts are shown as percentages.
    """

    def __init__(
        self, experiment: Experiment, metric: str | None = None, words: Vocabulary | None = None
    ) -> None:
        self.experiment = experiment
        self.run = open_run(experiment)
        self.history = read_history(experiment, self.run)
        self.results = results = self.history.results
        self.objective = results.goal.objective(metric or results.goal.metrics[0])
        self.has_results = bool(results.complete(list(self.objective)))
        self.texts = list(self.run.setup.texts)
        self.rounds = list({r.index: r for r in self.run.journal.all(Round)}.values())
        #: Turns the objective, where higher is better, into the score that users know.
        self.sign = -1 if list(self.objective.values()) == [-1] else 1
        plain = list(self.objective.values()) in ([1], [-1])
        counted = (
            plain
            and self.has_results
            and results.measurements(self.objective)["size"].notna().all()
        )
        self.words = words or Vocabulary(percent=bool(counted))
        name = next(iter(self.objective))
        self.label = self.words.name(name) if plain else results.goal.expression
        self.noun = "text" if self.texts else "setting"

    @cached_property
    def standings(self) -> Standings:
        if not self.has_results:
            raise ElicitError(f"No trial has a result for {self.label} yet.")
        return Standings(self.run, self.history, self.objective)

    @cached_property
    def best(self) -> Best:
        best = self.standings.best(self.sign, self._held_out)
        if not self.standings.paired:
            return best
        (failed, scored), other = map(self.outcomes, (best.arm_name, self.standings.baseline))
        if fisher_exact([[failed, scored], other], alternative="greater").pvalue > FRAGILE:
            return best
        caveat = (
            f"The evaluator fails on {failed / (failed + scored):.0%} of the winner's examples, "
            f"and on {other[0] / sum(other):.0%} for {self.baseline_name}."
        )
        return replace(best, caveat=best.caveat or caveat, decision="go on", samples_needed=None)

    def outcomes(self, arm: str) -> tuple[int, int]:
        """On how many examples an arm's call failed, and on how many it did not."""
        calls = Evaluation.merge(self.calls(arm, held_out) for held_out in (False, True))
        return len(calls.missing), len(calls.called) - len(calls.missing)

    @property
    def _held_out(self) -> pd.DataFrame | None:
        """The objective by arm and held-out example."""
        scores = {
            trial.arms[0].name: combine(self.objective, pd.DataFrame(own))
            for trial in self.experiment.trials.values()
            if HELD_OUT in trial.run_metadata and (own := read_calls(trial, held_out=True).scores)
        }
        return pd.DataFrame(scores).T if scores else None

    def calls(self, arm: str, held_out: bool) -> Evaluation:
        """An arm's scores, feedback and failures by example."""
        trials = self.trials["trial"][self.trials["arm"] == arm]
        return Evaluation.merge(read_calls(self.experiment.trials[i], held_out) for i in trials)

    @property
    def baseline_name(self) -> str:
        if self.standings.baseline == self.results.status_quo:
            return "the control"
        if self.standings.predecessors:
            return f"the best {self.noun} from before"
        return f"the original {self.noun}"

    def describe(self, arm: str) -> str:
        """An arm's text, or all its parameters if it has several."""
        parameters = self.results.parameters(arm)
        if len(parameters) == 1 and self.texts:
            return self.text(arm, self.texts[0])
        return "\n".join(f"{name}: {value}" for name, value in parameters.items())

    def quoted(self, arm: str) -> str:
        """Enough of an arm to know it by, within a sentence."""
        text = " ".join(self.describe(arm).split())
        if len(text) <= QUOTED:
            return f"“{text}”"
        trial = self.trials["trial"][self.trials["arm"] == arm].min()
        return f"“{text[:QUOTED]}…” (number {trial})"

    def samples(self, count: float, adjective: str = "") -> str:
        single = count == 1 and not self.standings.counted
        return f"{count:,.0f} {adjective}{self.sample_noun.removesuffix('s' * int(single))}"

    @property
    def sample_noun(self) -> str:
        if self.standings.counted:
            return self.words.samples
        return "examples" if self.standings.paired else "results"

    def observed(self, by: list[str]) -> pd.Series:
        """The mean score as measured, by `trial`, `arm` or `period`."""
        return self.sign * self.standings.observed(by) if self.has_results else pd.Series()

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each arm of each trial, with its `status` and its `observed` score."""
        observed = self.observed(["trial", "arm"]).to_dict()
        rows = [
            (index, arm.name, trial.status.name.lower(), observed.get((index, arm.name), np.nan))
            for index, trial in self.experiment.trials.items()
            for arm in trial.arms
        ]
        return pd.DataFrame(rows, columns=["trial", "arm", "status", "observed"])

    def text(self, arm: str, name: str) -> str:
        return str(self.results.parameters(arm)[name])

    def candidates(self, name: str) -> Iterator[tuple[int, Candidate]]:
        """The candidates that hold drafts of a text, with their rounds."""
        for plan in self.run.journal.all(Plan):
            yield from ((plan.round, slot) for slot in plan.slots if name in slot.drafts)

    def ratings(self, name: str, texts: list[str]) -> NDArray[np.float64]:
        """On the features in use, NaN where a text has not been rated."""
        view = self.history.rules[name].view
        return self.run.ratings.lookup(self.run.features(name), [view(text) for text in texts])

    @cached_property
    def rated(self) -> list[str]:
        """The arms with a result whose texts all have ratings."""
        arms = self.results.complete(list(self.objective))
        known = np.ones(len(arms), dtype=bool)
        for name in self.texts:
            known &= np.isfinite(self.ratings(name, [self.text(a, name) for a in arms])).all(axis=1)
        return [arm for arm, is_known in zip(arms, known, strict=True) if is_known]

    @cached_property
    def _adapter(self) -> TextArmAdapter | None:
        experiment = self.experiment
        rows = experiment.lookup_data().full_df
        rated = read_results(experiment, Data(df=rows[rows["arm_name"].isin(self.rated)]))
        rated = self.results if rated.key == self.results.key else rated
        return _Unclipped(experiment, rated) if rated.can_model else None

    def feature_table(self, name: str) -> pd.DataFrame:
        """The features in use, with the `effect` on the score of raising each, and its `sd`."""
        features = self.run.features(name)
        table = pd.DataFrame(
            [(f.name, f.low, f.high, f.why) for f in features],
            columns=["feature", "low", "high", "why"],
        )
        adapter = self._adapter if features else None
        found = np.array(adapter.feature_effects(name, self.objective)) if adapter else None
        if found is None:
            return table.assign(effect=np.nan, sd=np.nan)
        return table.assign(effect=self.sign * found[:, 0], sd=found[:, 1])

    def feature_error(self, name: str) -> float:
        """Leave-one-out MSE of a text's features over that of a model without them."""
        arms = [arm for arm in self.results.representatives if arm in self.rated]
        ratings = self.ratings(name, [self.text(arm, name) for arm in arms])
        settings = self.history.unit_settings(arms)
        Y = combine(self.objective, self.results.means)[arms].to_numpy()[:, None]
        with_them, without = (
            relative_error(X, Y, None, refit=False)
            for X in (np.hstack([ratings, settings]), settings)
        )
        return with_them / without
