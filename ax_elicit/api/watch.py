"""Telling callbacks how a run of `optimize` is going, and deciding when it has gone far enough."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from ax.api.client import Client
from ax.core.base_trial import BaseTrial

from ax_elicit.api.failures import is_refunded
from ax_elicit.core.goal import Goal, combine
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.results import ROUNDING, Results
from ax_elicit.errors import ElicitError, require_count
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_calls, read_results


@dataclass(frozen=True)
class Event:
    """What a callback of `optimize` is called with, in the thread that called `optimize`.

    Attributes:
        kind: `"result"` when a trial has ended, `"round"` when all that were started together
            have, and `"end"` when the run has, for whatever reason.
        client: The run so far. Pass it to `best`, `usage` or `report`.
        calls: How often the evaluator has been called, also before a resume.
        trial_index, parameters, metrics: For a result, its trial and each metric's mean. A failed
            trial has no metrics.
        error: For the end, the exception that caused it, if any.

    Example:
        >>> def show(event: Event) -> None:  # for optimize(callbacks=[show])
        ...     print(event.kind, event.calls, event.metrics)
    """

    kind: Literal["result", "round", "end"]
    client: Client = field(repr=False)
    calls: int
    trial_index: int | None = None
    parameters: Arm | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    error: BaseException | None = None


Callback = Callable[[Event], object]


def means_of(trial: BaseTrial) -> dict[str, float]:
    data = trial.lookup_data().df
    return dict(zip(data["metric_name"], data["mean"].tolist(), strict=True))


class Watch:
    """Follows a client's trials for the callbacks."""

    def __init__(self, client: Client, callbacks: Iterable[Callback]) -> None:
        self._client, self._trials = client, experiment_of(client).trials
        self._callbacks = list(callbacks)
        self._seen = {index for index, trial in self._trials.items() if trial.status.is_terminal}
        self._rounds: list[set[int]] = []  # the trials of each that have not ended

    def update(self) -> None:
        """Take the new trials for a round, and announce what has ended."""
        if not self._callbacks:
            return
        if new := self._trials.keys() - self._seen:
            self._rounds.append(new)
            self._seen |= new
        for waiting in list(self._rounds):
            for index in sorted(i for i in waiting if self._trials[i].status.is_terminal):
                waiting.remove(index)
                trial = self._trials[index]
                parameters, metrics = trial.arms[0].parameters, means_of(trial)
                self.emit("result", trial_index=index, parameters=parameters, metrics=metrics)
            if not waiting:
                self._rounds.remove(waiting)
                self.emit("round")

    def emit(self, kind: Literal["result", "round", "end"], **fields: Any) -> None:
        for callback in self._callbacks:
            calls = sum(
                read_calls(trial).calls + read_calls(trial, held_out=True).calls
                or trial.status.is_terminal
                for trial in self._trials.values()
            )
            callback(Event(kind, self._client, calls, **fields))


class Limits:
    """The `target`, `patience` and `timeout` of `optimize`."""

    def __init__(
        self, goal: Goal, target: float | None, patience: int | None, timeout: float | None
    ) -> None:
        if target is not None and not (isinstance(target, Real) and math.isfinite(target)):
            raise ElicitError(f"target must be a number, not {target!r:.80}.")
        if target is not None and len(goal.objectives) > 1:
            raise ElicitError(f"A target needs a single objective, not {goal.expression!r}.")
        if patience is not None:
            require_count("patience", patience)
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise ElicitError(f"timeout must be a positive number of seconds, not {timeout!r:.80}.")
        self._target, self._patience = target, patience
        self._deadline = time.monotonic() + (math.inf if timeout is None else float(timeout))

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def are_reached(self, client: Client) -> bool:
        """Whether a run without examples should stop."""
        return self.seconds_left <= 0 or bool(self.on_target(client)) or self.is_stuck(client)

    def on_target(self, client: Client, modelled: bool = True) -> list[str]:
        """The arms that reach the target and break no constraint."""
        if self._target is None or not (results := read_results(experiment_of(client))).ranked:
            return []
        (weights,) = results.goal.objectives
        target = -self._target if list(weights.values()) == [-1] else self._target
        scores = combine(weights, results.scores if modelled else results.means)[_sound(results)]
        return list(scores.index[scores >= target - ROUNDING])

    def is_stuck(self, client: Client) -> bool:
        """Whether `patience` new arms have ended since the latest that leads on an objective."""
        experiment = experiment_of(client)
        if self._patience is None or not (results := read_results(experiment)).ranked:
            return False
        ended = [t for t in experiment.trials.values() if t.status.is_terminal]
        arms = list(dict.fromkeys(t.arms[0].name for t in ended if not is_refunded(t)))
        scores = results.means[_sound(results)].reindex(arms)
        columns = (combine(weights, scores).dropna() for weights in results.goal.objectives)
        firsts = ((own >= own.max() - ROUNDING).idxmax() for own in columns if len(own))
        latest = max(map(arms.index, firsts), default=0)
        return len(arms) - 1 - latest >= self._patience


def _sound(results: Results) -> Any:
    """By arm, whether it is not known to break a constraint."""
    return results.goal.broken(results.means, results.status_quo) == 0
