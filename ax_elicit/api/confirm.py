"""Splitting a budget between new arms and measuring the leaders again."""

from typing import Any

from ax.api.client import Client

from ax_elicit.api.failures import is_refunded
from ax_elicit.core.results import Results
from ax_elicit.models.standings import Standings
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_history, read_results

#: Below this budget, no evaluation is spent on finding out whether scores are noisy.
PROBE_FROM = 20


class Confirmation:
    """The budget of `optimize`. See there for the arguments."""

    def __init__(
        self, client: Client, max_trials: int, max_calls: int | None, confirm: int | None
    ) -> None:
        self._max_trials, self._max_calls, self._confirm = max_trials, max_calls, confirm
        self._experiment = experiment_of(client)

    @property
    def max_trials(self) -> int:
        """A refunded trial has been a call all the same."""
        refunded = sum(map(is_refunded, self._experiment.trials.values()))
        return min(
            self._max_trials, self._max_calls - refunded if self._max_calls else self._max_trials
        )

    def end_after(self, count: int) -> None:
        """Allow only `count` more trials."""
        self._max_trials = self.spent() + count

    def spent(self) -> int:
        """The trials so far, less those that were rejected or refunded."""
        trials = self._experiment.trials.values()
        return sum(not (trial.status.is_abandoned or is_refunded(trial)) for trial in trials)

    def new_arms_left(self) -> int:
        results = read_results(self._experiment)
        reserve = 0
        if results.can_model:
            reserve = self._confirm or 0
            if self._confirm is None and self._may_be_noisy(results):
                reserve = self.max_trials // 5
        return self.max_trials - reserve - self.spent()

    def _may_be_noisy(self, results: Results) -> bool:
        """Repeats settle it. Before there are any, go by the standard errors."""
        scores = results.observed[results.goal.metrics].groupby("arm_name")
        if (scores.count() > 1).any(axis=None):
            return bool((scores.max() > scores.min()).any(axis=None))
        sems = results.sems[results.goal.metrics]
        if sems.isna().all(axis=None):
            return self.max_trials >= PROBE_FROM
        return bool((sems > 0).any(axis=None))

    def leaders(self, count: int) -> list[dict[str, Any]]:
        """Up to `count` arms that are not running and whose true score may well be the best."""
        run = open_run(self._experiment)
        history = read_history(self._experiment, run)
        results = history.results
        objectives = results.goal.objectives
        table = Standings(run, history, objectives[self.spent() % len(objectives)]).contenders
        running = [
            self._experiment.trials[i].arms[0].name for i in self._experiment.running_trial_indices
        ]
        hopes = (table["modelled"] + table["sd"]).drop(running, errors="ignore")
        return [results.parameters(arm) for arm in hopes.nlargest(count).index]
