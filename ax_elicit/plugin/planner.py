"""Deciding the next arm.

Ax asks for one arm at a time and never says how many will follow. So a batch's drafts are planned
together and stored, and arms are served from the plan while it holds.
"""

import random
from collections.abc import Callable, Sequence
from itertools import islice, product

from ax.core.types import TParameterization
from botorch.utils.sampling import manual_seed

from ax_elicit import baselines
from ax_elicit.errors import ElicitError, NoValidTextError
from ax_elicit.methods import Paper
from ax_elicit.plugin.arms import Arms
from ax_elicit.plugin.briefing import Briefing
from ax_elicit.plugin.journal import Plan, Slot
from ax_elicit.plugin.opening import opening_slots, slots_of, untried_seeds
from ax_elicit.plugin.ordinary import Ordinary
from ax_elicit.plugin.rebuild import start_round
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.plugin.text_adapter import TextArmAdapter
from ax_elicit.records import as_seed, digest
from ax_elicit.writing.writer import Draft

#: With several texts, the most combinations of one slot's drafts that are ranked.
COMBINATIONS = 64


class Planner:
    """Proposes one arm.

    Args:
        adapter: Gives the adapter for the latest round.
        fixed: Values that the arm must have.
    """

    def __init__(
        self,
        results: Results,
        arms: Arms,
        adapter: Callable[[], TextArmAdapter],
        fixed: TParameterization,
    ) -> None:
        self._run = run = Run.of(results.experiment)
        self._results = results
        self._arms = arms
        self._adapter = adapter
        self._fixed = fixed
        self._method = method = run.setup.method
        self._names = [name for name in run.setup.texts if name not in fixed]
        self._seeds = {name: untried_seeds(run, name, arms.tried) for name in self._names}
        self._opening = (
            any(self._seeds.values())
            or len(arms.tried) < run.setup.batch_size
            or not results.can_model
        )
        self._ranks = (
            not self._opening and isinstance(method, Paper) and method.rank_drafts and method.bo
        )
        self._key = digest(run.setup.key, self._opening, arms.abandoned, fixed, arms.space_key)

    def propose(self) -> TParameterization:
        run = self._run
        if lost := sorted(run.setup.lost_checks):
            raise ElicitError(
                f"The check function of {lost[0]!r} cannot be stored. Before generating, call "
                f"ax_elicit.configure again with texts=[Text({lost[0]!r}, check=..., ...)], "
                "and with your method and batch size, which are reset if they are left out."
            )
        if not self._opening:
            start_round(self._results, lambda: [*self._candidates(True), *self._arms.pending])
        candidates = self._candidates() if self._plan_holds() else []
        if not candidates:
            self._plan()
            candidates = self._candidates()
        if not candidates:
            raise NoValidTextError("Every arm that could be made has been tried already.")
        if not self._ranks or len(candidates) == 1:
            return candidates[0]
        with manual_seed(self._seed("rank", len(self._arms.tried))):
            values = self._adapter().acquisition_values(candidates, self._arms.pending)
        return candidates[values.index(max(values))]

    def _seed(self, *purpose: object) -> int:
        return as_seed(self._run.seed(*purpose))

    def _settings(self, count: int) -> list[TParameterization]:
        points = Ordinary(self._run, self._fixed).quasi_random(len(self._arms.tried))
        return list(islice(points, count))

    def _plans(self) -> list[Plan]:
        return [plan for plan in self._run.journal.all(Plan) if plan.key == self._key]

    def _plan_holds(self) -> bool:
        if not (plans := self._plans()):
            return False
        served = len(self._arms.tried) - plans[-1].arms
        current = plans[-1].round == self._run.ledger.round
        return self._opening or (current and served < self._run.setup.batch_size)

    def _size(self) -> int:
        """How many slots to plan: a batch, or as many as the user took in the last round."""
        batch, tried = self._run.setup.batch_size, len(self._arms.tried)
        if self._opening:
            seeds = max(map(len, self._seeds.values()), default=0)
            return max(seeds, batch - tried, 0) or batch
        plans = self._plans()
        if not plans or plans[-1].round == self._run.ledger.round:
            return batch
        first = next(plan for plan in plans if plan.round == plans[-1].round)
        return min(max(tried - first.arms, 1), batch)

    def _plan(self) -> None:
        run, count, tried = self._run, self._size(), self._arms.tried
        if self._opening:
            slots = opening_slots(self._results, self._seeds, count, tried, self._fixed)
        elif isinstance(self._method, Paper):
            slots = self._adapter().realize(self._targets(self._method, count), self._waiting())
            slots = self._with_leaders(slots) if self._ranks else slots
        else:
            slots = self._baseline_slots(count)
        for name in self._names:
            run.judge(name).faults(run.to_judge(name))
        run.keep(Plan(round=run.ledger.round, key=self._key, arms=len(tried), slots=slots))

    def _waiting(self) -> list[TParameterization]:
        """The arms and the kept drafts that a new draft must differ from."""
        return [*self._arms.tried, *self._candidates(keep_room=True)]

    def _targets(self, method: Paper, count: int) -> list[Slot]:
        if method.bo:
            with manual_seed(self._seed("targets")):
                return self._adapter().targets(count, self._arms.pending, self._fixed)
        rng = random.Random(self._seed("targets"))
        return [
            Slot(
                parameters=parameters,
                targets={n: [rng.random() for _ in self._run.features(n)] for n in self._names},
                drafts={},
            )
            for parameters in self._settings(count)
        ]

    def _with_leaders(self, slots: Sequence[Slot]) -> list[Slot]:
        """Let each text's best value return, where something else can make the arm new."""
        tunable = self._results.experiment.search_space.tunable_parameters
        extra: dict[str, list[Draft]] = {name: [] for name in self._names}
        for name in self._names if tunable or len(self._run.setup.texts) > 1 else ():
            briefing = Briefing(self._results, name)
            leader = briefing.leaders[0]
            if not self._run.fault(name, leader):
                extra[name].append(Draft(text=leader, reason="the best text so far"))
        return [
            slot.model_copy(update={"drafts": {n: [*extra[n], *slot.drafts[n]] for n in extra}})
            for slot in slots
        ]

    def _baseline_slots(self, count: int) -> list[Slot]:
        texts = {}
        for name in self._names:
            briefing = Briefing(self._results, name)
            writer = briefing.writer(self._arms.tried)
            rng = random.Random(self._seed("orders", name))
            written = writer.write(
                "draft", baselines.orders(self._method, briefing.history, count, rng)
            )
            texts[name] = [draft for part in written for draft in part]
        return slots_of(texts, self._settings(count))

    def _candidates(self, keep_room: bool = False) -> list[TParameterization]:
        """The new, valid arms that the stored slots make.

        Ranking draws on a batch's worth of the latest slots, even from earlier rounds.

        Args:
            keep_room: Leave out the slots that the next plan will displace.
        """
        plans = self._plans()
        if self._ranks:
            room = self._run.setup.batch_size - (self._size() if keep_room else 0)
            slots = [slot for plan in plans for slot in plan.slots][::-1][:room]
        else:
            slots = plans[-1].slots if plans and not keep_room else []
        rules = {name: self._run.rules(name) for name in self._names}
        candidates = []
        for slot in slots:
            options = [
                [d.text for d in slot.drafts[n] if d.reason == "seed" or not rules[n].fault(d.text)]
                for n in self._names
            ]
            seeded = any(d.text in self._seeds[n] for n in self._names for d in slot.drafts[n])
            for texts in islice(product(*options), COMBINATIONS):
                arm = slot.parameters | dict(zip(self._names, texts, strict=True))
                if seeded or self._arms.is_new(arm):
                    candidates.append(arm)
        return candidates
