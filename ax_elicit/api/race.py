"""The loop of `optimize` with examples: rounds of racing, a runoff and the held-out check.

Each step is decided from the experiment alone, so a resumed run goes on where it stopped.
"""

import math
import warnings
from collections.abc import Collection
from functools import cached_property

import pandas as pd
from ax.api.client import Client
from ax.core.base_trial import BaseTrial

from ax_elicit.api.calls import Calls
from ax_elicit.api.evalset import EvalSet
from ax_elicit.api.trials import generate
from ax_elicit.api.watch import Limits, Watch
from ax_elicit.core.racing import chances, telling
from ax_elicit.errors import ElicitError, ElicitWarning, SpendLimitError
from ax_elicit.models.standings import Standings
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_calls, read_goal, read_history
from ax_elicit.state.records import Examples

#: The examples that a new arm starts on. Each further step doubles them, by at most `STEP`.
FIRST, STEP = 8, 512
#: A round's depth is the most examples that an arm gets in it. It is `START`, and `GROWTH` more in
#: each round: early gains are large and show on few examples, and the LLM needs fresh failures. It
#: stays below `max_calls` over `SHARES`, so that the budget is not spent on a few arms.
START, GROWTH, SHARES = 24, 16, 4
#: With this chance of being the best, an arm needs no more pairing, and gets fresh examples.
DECIDED = 0.9
#: The chance of being the best that an arm needs to go on, from its start to the full depth.
BARS = (0.15, 0.45)
#: An arm that has scored exactly as the leader on this many examples is taken to be its twin.
TWIN = 32
#: How many of the best arms meet in the runoff, and the chance that keeps one in it.
FINALISTS, FINAL_BAR = 3, 0.2
#: Unless the user chose it, the held-out check takes at most this share of `max_calls` and of
#: `timeout`. For any check, the search gives up at most twice that of its time.
CHECK_SHARE = 0.25


class _Field:
    """The arms at one moment."""

    def __init__(self, client: Client) -> None:
        experiment = experiment_of(client)
        self._run = open_run(experiment)
        self._history = read_history(experiment, self._run)
        self.results = self._history.results
        self.trials = {t.arms[0].name: t for t in experiment.trials.values()}
        self.called = {arm: read_calls(trial).called for arm, trial in self.trials.items()}
        self.running = [arm for arm, trial in self.trials.items() if trial.status.is_running]

    @cached_property
    def standings(self) -> list[Standings]:
        """For each objective that has a result."""
        objectives = [w for w in self.results.goal.objectives if self.results.complete(list(w))]
        return [Standings(self._run, self._history, weights) for weights in objectives]

    @property
    def winners(self) -> list[str]:
        return list(dict.fromkeys(own.winner for own in self.standings))

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        tables = map(self.results.by_example, self.results.goal.objectives)
        return [table.droplevel("period", axis=1) for table in tables if not table.empty]

    def chances(self, entrants: Collection[str]) -> dict[str, float]:
        """Of the entrants that have a score, obey the rules, and are no twins of a winner."""
        if not self.standings:
            return {}
        first = self.standings[0]
        arms = [arm for arm in entrants if arm in first.arms and arm not in first.faults]
        arms = [arm for arm in arms if arm in self.winners or not self._is_twin(arm)]
        return chances(self.tables, first.table["feasible"], arms) if arms else {}

    def _is_twin(self, arm: str) -> bool:
        pairs = (table.reindex([arm, self.winners[0]]).dropna(axis=1) for table in self.tables)
        return all(own.shape[1] >= TWIN and own.iloc[0].equals(own.iloc[1]) for own in pairs)

    def next_examples(self, arm: str, pool: list[str], size: int, fresh: bool) -> list[str]:
        """The examples that bring an arm up to `size`: first other arms', or else `fresh` ones."""
        options = [key for key in pool if key not in self.called[arm]]
        count, chosen = size - len(self.called[arm]), list[str]()
        used = set[str]().union(*self.called.values())
        unused = [key for key in options if key not in used]
        if self.tables:
            table, leader = self.tables[0], self.winners[0]
            known = [key for key in options if key in table.columns]
            shared = [key for key in known if key in self.called[leader]]
            chosen = [*telling(table, leader, shared, count), *known]
        first, second = (unused, chosen) if fresh else (chosen, unused)
        return list(dict.fromkeys([*first, *second, *options]))[:count]


class Race:
    """Spends a run's budget. See `optimize` for the arguments."""

    def __init__(
        self,
        client: Client,
        examples: EvalSet,
        calls: Calls,
        limits: Limits,
        watch: Watch,
    ) -> None:
        self._client, self._examples, self._calls = client, examples, calls
        self._limits, self._watch = limits, watch
        self._experiment = experiment = experiment_of(client)
        self._run = run = open_run(experiment)
        examples.split(run.setup.random_seed, run.examples(False), run.examples(True))
        self._checked, self._max_calls = examples.check, calls.most
        # The check is of the baseline, and of a winner for each objective.
        self._finals = 1 + len(read_goal(experiment).objectives)
        if calls.most < math.inf and not examples.is_chosen:
            self._checked = self._checked[: int(CHECK_SHARE * calls.most / self._finals)]
        if self._finals * len(self._checked) >= self._max_calls:
            raise ElicitError(
                f"The held-out check alone takes {self._finals * len(self._checked):,} calls, and "
                f"max_calls is {calls.most:,}. Allow more calls, or hold out fewer examples."
            )
        paid = (read_calls(t, held_out=True).called & {*self._checked} for t in self._trials)
        self._reserve = self._finals * len(self._checked) - max(map(len, paid), default=0)
        self._check_seconds = CHECK_SHARE * (1 + examples.is_chosen) * limits.seconds_left
        known = run.examples(held_out=True)
        if withheld := [key for key in examples.held_out if key not in known]:
            run.journal.append(Examples(held_out=True, views=dict.fromkeys(withheld)))

    @property
    def _trials(self) -> Collection[BaseTrial]:
        return self._experiment.trials.values()

    @property
    def _calls_left(self) -> float:
        """For the search."""
        return self._max_calls - self._reserve - self._calls.spent

    def _is_late(self) -> bool:
        """Whether only the time for the held-out check is left."""
        needed = self._reserve * self._calls.seconds_each
        return self._limits.seconds_left <= min(needed, self._check_seconds)

    @property
    def _depth(self) -> int:
        """It goes by the trials that have ended, and so holds for a whole round."""
        ended = sum(trial.status.is_terminal for trial in self._trials)
        rounds = math.ceil(ended / self._run.setup.batch_size)
        most = max((self._max_calls - self._reserve) / SHARES, FIRST)
        return int(min(START + GROWTH * rounds, most, len(self._examples.search)))

    def run(self, max_trials: int, batch_size: int) -> None:
        try:
            self._search(max_trials, batch_size)
        except SpendLimitError:  # which is one more way to set a budget
            self._check()
            raise
        self._check()

    def _search(self, max_trials: int, batch_size: int) -> None:
        self._round()
        while not (self._is_on_target() or self._is_late()):
            new = self._plan(max_trials, batch_size)
            if self._trials and (new <= 0 or self._limits.is_stuck(self._client)):
                if len(self._trials) < max_trials and new <= 0 and not self._has_written:
                    warnings.warn(
                        f"max_calls={self._max_calls:,} leaves no room for a new text, after the "
                        f"seeds and {self._reserve:,} calls for the held-out check.",
                        ElicitWarning,
                        stacklevel=1,
                    )
                self._runoff()
                break
            if not generate(self._client, max(new, 1)):
                max_trials = len(self._trials) + new - 1
            self._round()

    @property
    def _has_written(self) -> bool:
        """Whether some arm is not one of the seeds'."""
        seeds = [len(text.seeds) for text in self._run.setup.texts.values()]
        return len(self._trials) > max(seeds, default=0)

    def _plan(self, max_trials: int, batch_size: int) -> int:
        """Set the next round's size, and tell the method how many arms the budget has room for.

        The seeds go alone, so that the LLM can see their failures.
        """
        setup, tried = self._run.setup, len(self._trials)
        # A new arm should be able to get at least halfway.
        left = int(min(max_trials - tried, max(self._calls_left, 0) / max(self._depth // 2, 1)))
        seeds = [len(text.seeds) for text in setup.texts.values()]
        size = max(seeds) if seeds and all(seeds) and not tried else batch_size
        self._run.pace(size, max(tried + left, 1))
        return min(size - tried if tried < size else size, left)

    def _round(self) -> None:
        """Race the running trials against the winners so far, and end them."""
        self._watch.update()
        field, depth = _Field(self._client), self._depth
        if not field.running:
            return
        ended = (s.contenders.drop(field.running, errors="ignore") for s in field.standings)
        entrants = [*field.running, *(own["modelled"].idxmax() for own in ended if len(own))]
        while True:
            entrants = list(dict.fromkeys([*entrants, *field.winners]))
            chance, sizes = field.chances(entrants), {a: len(field.called[a]) for a in entrants}
            alive = [
                arm
                for arm, size in sizes.items()
                if size < min(FIRST, depth)
                or arm in field.winners
                or chance.get(arm, 0) >= BARS[0] + (BARS[1] - BARS[0]) * min(size / depth, 1)
            ]
            decided = len(alive) == 1 and chance.get(alive[0], 0) >= DECIDED
            if not self._advance(field, alive, depth, fresh=decided):
                break
            field = _Field(self._client)
        for arm in field.running:
            index, calls = field.trials[arm].index, read_calls(field.trials[arm])
            if calls.metrics:
                self._client.complete_trial(index)
            elif calls.missing:
                self._client.mark_trial_failed(index, next(iter(calls.missing.values())))
        self._calls.save()
        self._watch.update()

    def _advance(self, field: _Field, arms: list[str], depth: int, fresh: bool = False) -> bool:
        """Give more examples to those of the arms that have the fewest, if they may have more."""
        pool = self._examples.search
        behind = {a: len(field.called[a]) for a in arms if not field.called[a].issuperset(pool)}
        fewest = min(behind.values(), default=depth)
        if fewest >= depth or self._calls_left <= 0 or self._is_late():
            return False
        size = min(max(2 * fewest, FIRST), fewest + STEP, depth)
        wanted = {
            field.trials[arm].index: field.next_examples(arm, pool, size, fresh)
            for arm in behind
            if behind[arm] < size
        }
        self._calls.make(wanted, reserve=self._reserve, is_late=self._is_late)
        return True

    def _is_on_target(self) -> bool:
        """A winner that reaches the target on some examples must hold it on all."""
        while arms := self._limits.on_target(self._client, modelled=False):
            field = _Field(self._client)
            if not (winners := [arm for arm in field.winners if arm in arms]):
                break
            if not self._advance(field, winners, len(self._examples.search)):
                return True
        return False

    def _runoff(self) -> None:
        """Give the best arms further examples, for as long as more than one could win."""
        field, depth = _Field(self._client), 2 * self._depth
        leaders = (own.contenders["modelled"].nlargest(FINALISTS) for own in field.standings)
        entrants = [arm for own in leaders for arm in own.index]
        while True:
            chance = field.chances(dict.fromkeys([*entrants, *field.winners]))
            alive = [arm for arm in chance if chance[arm] >= FINAL_BAR or arm in field.winners]
            if len(alive) < 2 or not self._advance(field, alive, depth):
                return
            field = _Field(self._client)

    def _check(self) -> None:
        """Score the baseline and the winners on the held-out examples that they lack."""
        field, wanted = _Field(self._client), {}
        for arm in (arm for own in field.standings for arm in (own.baseline, own.winner)):
            called = read_calls(trial := field.trials[arm], held_out=True).called
            wanted[trial.index] = [key for key in self._checked if key not in called]
        least = self._calls.spent + START * len(wanted)

        def is_late() -> bool:
            may_end = not self._examples.is_chosen and self._calls.spent >= least
            return may_end and self._limits.seconds_left <= 0

        for start in range(0, len(self._checked), STEP):  # a step's calls are saved as one list
            part = {index: keys[start : start + STEP] for index, keys in wanted.items()}
            self._calls.make(part, held_out=True, is_late=is_late)
