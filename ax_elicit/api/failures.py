"""Telling a broken evaluator from failed trials, and giving back what it used of the budget."""

from collections.abc import Iterable
from typing import Any

from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from ax_elicit.api.dispatch import Dispatcher
from ax_elicit.errors import ElicitError

#: Marks a failed trial that does not count towards the budget, in its `run_metadata`.
REFUNDED = "ax_elicit_refunded"
#: With smaller batches, a merely flaky evaluator would often fail two in a row.
SMALLEST_BATCH = 3
BASELINE_TRIES = 3


def is_refunded(trial: BaseTrial) -> bool:
    return REFUNDED in trial.run_metadata


def _refund(trials: Iterable[BaseTrial]) -> None:
    for trial in trials:
        trial.update_run_metadata({REFUNDED: True})


class Failures:
    """Watches the streak of failures that no success has followed.

    A long streak puts the evaluator in doubt, but the texts could be to blame. So an arm that has
    worked before is evaluated again, until it works or two batches have failed. If it never does,
    or no arm has ever worked, the evaluator is broken.

    Args:
        batch: How many evaluations are started at once.
    """

    def __init__(self, experiment: Experiment, dispatcher: Dispatcher, batch: int) -> None:
        self._experiment = experiment
        self._dispatcher = dispatcher
        self._batch = max(batch, SMALLEST_BATCH)
        self._baseline_failures = 0
        streak = self._streak()
        if len(streak) > 1 or not experiment.completed_trials:  # the last run never found out
            _refund(streak)

    def _streak(self) -> list[BaseTrial]:
        """The failures that were started after the latest success, or that ended after it."""
        latest = max((trial.index for trial in self._experiment.completed_trials), default=-1)
        return [
            trial
            for index, trial in self._experiment.trials.items()
            if trial.status.is_failed and not is_refunded(trial)
            if index > latest or index in self._dispatcher.failed_since_success
        ]

    def in_doubt(self, ending: bool) -> bool:
        """Whether nothing new should start, as a batch has failed, or two retests.

        If the run is `ending`, the smallest batch is enough.
        """
        streak = self._streak()
        worked = {trial.arms[0].name for trial in self._experiment.completed_trials}
        relapses = sum(trial.arms[0].name in worked for trial in streak)
        batch = SMALLEST_BATCH if ending else self._batch
        return len(streak) >= (batch if worked else 1) or relapses > 1

    def check(self, affordable: bool) -> dict[str, Any]:
        """The arm with which to check an evaluator that is in doubt.

        Args:
            affordable: Whether the budget has room for that.

        Raises:
            ElicitError: The evaluator is broken, or cannot be checked. The streak is then refunded.
        """
        streak, completed = self._streak(), self._experiment.completed_trials
        if completed and affordable:
            arm = max(completed, key=lambda trial: trial.index).arms[0]
            if len(streak) < 2 * self._batch or streak[-1].arms[0] != arm:
                return arm.parameters
        _refund(streak)
        what = f"The last {len(streak)} evaluations" if completed else "The whole first batch"
        raise ElicitError(f"{what} failed: {streak[-1].status_reason}") from self._dispatcher.error

    def retries(self) -> list[dict[str, Any]]:
        """The arms that have only failed so far, and whose latest failure was refunded.

        A failed status quo is refunded here, because relative constraints need its result.
        """
        trials = self._experiment.trials.values()
        alive = {trial.arms[0].name for trial in trials if not trial.status.is_failed}
        latest = {t.arms[0].name: t for t in trials if t.arms[0].name not in alive}
        control = self._experiment.status_quo
        if control and (trial := latest.get(control.name)) and not is_refunded(trial):
            _refund([trial])
            self._baseline_failures += 1
            if self._baseline_failures >= BASELINE_TRIES:
                raise ElicitError(
                    f"The baseline failed {BASELINE_TRIES} times, and the relative constraints "
                    f"need its result: {trial.status_reason}"
                ) from self._dispatcher.error
        return [trial.arms[0].parameters for trial in latest.values() if is_refunded(trial)]
