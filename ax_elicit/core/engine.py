"""Serving arms from a method's plans.

Ax asks for one arm at a time and never says how many will follow. So a batch is planned together
and stored in the journal, and arms are served from that plan until it is used up or out of date.
"""

import math
import random
from dataclasses import replace
from itertools import product

from ax_elicit.core.context import Context
from ax_elicit.core.ordinary import Arm
from ax_elicit.errors import ElicitError, NoValidTextError
from ax_elicit.state.records import Candidate, Plan, Round, digest

#: With several texts, the most combinations of one candidate's drafts that are offered.
COMBINATIONS = 64


class Engine:
    """Runs the configured method for one arm."""

    def __init__(self, context: Context) -> None:
        self._run, self._history = run, history = context.run, context.history
        self._method, self._batch = run.setup.method, run.setup.batch_size
        self._seeds = {name: run.setup.untried_seeds(name, history) for name in history.texts}
        opening = (
            context.opening
            or any(self._seeds.values())
            or len(history.tried) < self._batch
            or not history.results.can_model
        )
        given = [f.key for name in history.rules for f in context.known_features(name)]
        given += [digest(run.past(name)) for name in history.rules if run.past(name)]
        self._round_key = digest(history.results.key, run.setup.task, self._method.name, *given)
        self._stale = not (run.round and run.round.key == self._round_key)
        index = context.round + (self._stale and not opening)
        self._context = replace(context, opening=opening, round=index)
        self._key = self._method.plan_key(history, self._context)

    def next_arm(self) -> Arm:
        if lost := sorted(self._run.setup.lost_checks):
            raise ElicitError(
                f"The check function of {lost[0]!r}, or the rate function of one of its features, "
                "cannot be stored. Before generating, call "
                f"ax_elicit.configure again with texts=[Text({lost[0]!r}, check=..., ...)], "
                "and with your method and batch size, which are reset if they are left out."
            )
        if not self._context.opening:
            self.start_round()
        arm = self._pick() if self._plan_holds() else None
        if arm is None:
            self._plan()
            arm = self._pick()
        if arm is None:
            raise NoValidTextError("Every arm that could be made has been tried already.")
        return arm

    def start_round(self) -> None:
        """Rebuild each text's space, if the results have changed since it was last built."""
        if not self._stale:
            return
        context = self._planning_context()
        with context.seed_torch("rebuild"):
            found = {n: self._method.elicit(self._history, context, n) for n in self._history.rules}
        completed = {name: context.with_known(name, space) for name, space in found.items()}
        spaces = {name: space for name, space in completed.items() if space}
        self._run.journal.append(Round(index=context.round, key=self._round_key, spaces=spaces))

    def _plan(self) -> None:
        history, context = self._history, self._planning_context()
        step = self._method.open if context.opening else self._method.plan
        slots = step(history, context, self._size())
        for name in history.texts:
            context.judge(name).faults(history.to_judge(name))
        self._run.keep(
            Plan(round=context.round, key=self._key, arms=len(history.tried), slots=slots)
        )

    def _pick(self) -> Arm | None:
        slots = self._latest(self._batch) if self._carries_over else self._plans()[-1].slots
        return self._method.pick(self._history, self._context, self._arms(slots))

    @property
    def _carries_over(self) -> bool:
        return self._method.carries_over(self._context) and not self._context.opening

    def _planning_context(self) -> Context:
        """The context, with the unused arms that the next plan leaves room for."""
        room = self._batch - self._size() if self._carries_over else 0
        return replace(self._context, carried=self._arms(self._latest(room)))

    def _plans(self) -> list[Plan]:
        return [plan for plan in self._run.journal.all(Plan) if plan.key == self._key]

    def _latest(self, count: int) -> list[Candidate]:
        return [slot for plan in self._plans() for slot in plan.slots][::-1][:count]

    def _plan_holds(self) -> bool:
        """A plan serves a batch, or all its candidates if it has more, within its own round."""
        if not (plans := self._plans()):
            return False
        plan, served = plans[-1], len(self._history.tried) - plans[-1].arms
        current = plan.round == self._context.round and served < max(self._batch, len(plan.slots))
        return self._context.opening or current

    def _size(self) -> int:
        """How many candidates to plan: a batch, or as many as the user took in the last round."""
        batch, tried = self._batch, len(self._history.tried)
        if self._context.opening:
            seeds = max(map(len, self._seeds.values()), default=0)
            return max(seeds, batch - tried, 0) or batch
        plans = self._plans()
        if not plans or plans[-1].round == self._context.round:
            return batch
        first = next(plan for plan in plans if plan.round == plans[-1].round)
        return min(max(tried - first.arms, 1), batch)

    def _arms(self, candidates: list[Candidate]) -> list[Arm]:
        """The new, valid arms that these candidates make."""
        history, names, arms = self._history, self._history.texts, []
        for candidate in candidates:
            drafts = candidate.drafts
            options = [
                [
                    d.text
                    for d in drafts[n]
                    if d.reason == "seed" or not history.rules[n].fault(d.text)
                ]
                for n in names
            ]
            seeded = any(d.text in self._seeds[n] for n in names for d in drafts[n])
            for texts in _combinations(options):
                arm = candidate.parameters | dict(zip(names, texts, strict=True))
                if seeded or history.is_new(arm):
                    arms.append(arm)
        return arms


def _combinations(options: list[list[str]]) -> list[tuple[str, ...]]:
    """Each way to take one draft of each text. If too many, a sample with every draft."""
    if math.prod(map(len, options)) <= COMBINATIONS:
        return list(product(*options))
    ranked = [tuple(own[i % len(own)] for own in options) for i in range(max(map(len, options)))]
    rng = random.Random(0)
    drawn = [tuple(map(rng.choice, options)) for _ in range(COMBINATIONS - len(ranked))]
    return list(dict.fromkeys([*ranked, *drawn]))
