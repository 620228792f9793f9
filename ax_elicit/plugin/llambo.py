"""Generation nodes for LLAMBO."""

import random
import warnings
from collections.abc import Callable
from functools import cached_property
from itertools import islice

import numpy as np
from ax.core.types import TParameterization
from ax.exceptions.core import SearchSpaceExhausted
from botorch.utils.sampling import manual_seed

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.llambo import sampler, surrogate
from ax_elicit.llambo.problem import Configuration, Observation
from ax_elicit.llm import BadReply
from ax_elicit.methods import LLAMBO
from ax_elicit.plugin.adapter import ResultsAdapter
from ax_elicit.plugin.arms import Arms
from ax_elicit.plugin.goal import combine
from ax_elicit.plugin.journal import Plan, Slot
from ax_elicit.plugin.node import LLMNode
from ax_elicit.plugin.ordinary import Ordinary
from ax_elicit.plugin.rebuild import start_round
from ax_elicit.plugin.registry import register_node
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.records import as_seed, digest

#: Quasi-random points looked at before a space counts as exhausted.
DRAWS = 1024


class Exhausted(ElicitError, SearchSpaceExhausted):
    """Every configuration has been tried. Ax takes this as the end of the optimization."""


@register_node
class LLAMBONode(LLMNode):
    """A warm start until a batch of arms exists, and then the sampler and the surrogate.

    Its settings are those of `configure(..., method=LLAMBO(...))`. See `LLMNode` for its arguments.
    """

    default_name = "LLAMBO"
    adapter_class = ResultsAdapter

    def propose(
        self,
        results: Results,
        arms: Arms,
        adapter: Callable[[], ResultsAdapter],
        fixed: TParameterization,
    ) -> TParameterization:
        chooser = _Chooser(results, arms, fixed)
        if results.can_model and len(arms.tried) >= Run.of(results.experiment).setup.batch_size:
            return chooser.modelled(adapter)
        return chooser.first()


@register_node
class WarmStartNode(LLAMBONode):
    """The warm start alone: a drop-in for Sobol, also ahead of stock BoTorch."""

    default_name = "WarmStart"

    def propose(
        self,
        results: Results,
        arms: Arms,
        adapter: Callable[[], ResultsAdapter],
        fixed: TParameterization,
    ) -> TParameterization:
        return _Chooser(results, arms, fixed).first()


class _Chooser:
    def __init__(self, results: Results, arms: Arms, fixed: TParameterization) -> None:
        self._run = run = Run.of(results.experiment)
        if run.setup.texts or not isinstance(run.setup.method, LLAMBO):
            raise ElicitError("LLAMBO's nodes need an experiment set up with method='llambo'.")
        self._method = run.setup.method
        self._results = results
        self._arms = arms
        self._fixed = fixed
        self._ordinary = Ordinary(run, fixed)
        self._problem = self._ordinary.problem(self._method)

    def first(self) -> TParameterization:
        """From the warm start. Whatever the LLM fails to supply is quasi-random."""
        size, tried = self._run.setup.batch_size, self._arms.tried

        def ask() -> list[TParameterization]:
            return self._ordinary.warm_start(self._method, size, tried)

        kept = (
            self._kept(("warm start", len(tried) // size), ask) if self._method.warm_start else []
        )
        return (kept or self._quasi_random(1))[0]

    def modelled(self, adapter: Callable[[], ResultsAdapter]) -> TParameterization:
        run, method = self._run, self._method
        start_round(self._results)
        if method.surrogate != "gp":
            return self._kept(run.ledger.round, self._ranked_by_llm, renew=True)[0]
        proposed = self._kept(run.ledger.round, self._sample)
        pending = self._arms.unscored  # or a failed arm would come back with other last digits
        with manual_seed(as_seed(run.seed("acquire", len(self._arms.tried)))):
            own = [arm for arm in adapter().suggest(pending, self._fixed) if self._arms.is_new(arm)]
            candidates = [*proposed, *(own or self._quasi_random(method.candidates))]
            values = np.array(adapter().acquisition_values(candidates, pending))
        # BoTorch's own candidate maximizes the acquisition function, so on equal terms it would
        # always win. The LLM gets a head start in log value that fades as results accumulate, like
        # the prior of piBO (Hvarfner et al. 2022). Its typical candidate has to make up the rest,
        # since the best of ten wild guesses often could.
        theirs = values[: len(proposed)]
        head_start = self._credit() * method.trust / len(self._results.means)
        trusted = proposed and np.median(theirs) + head_start >= values.max()
        return candidates[int((theirs if trusted else values).argmax())]

    def _credit(self) -> float:
        """From 1 down to 0, as the sampler's arms do no better than chance among the others."""
        plans = [plan for plan in self._run.journal.all(Plan) if plan.round]
        sampled = {self._arms.key(slot.parameters) for plan in plans for slot in plan.slots}
        ranked = map(self._results.parameters, self._results.ranked)
        own = np.array([self._arms.key(arm) in sampled for arm in ranked])
        beaten = (np.cumsum(~own)[own] + 0.5) / (np.sum(~own) + 1)
        # The likelihood ratio of "as good as the best of four" against "uniform".
        return float(np.exp(min(np.log(4 * beaten**3).sum(), 0)))

    def _kept(
        self, purpose: object, ask: Callable[[], list[TParameterization]], renew: bool = False
    ) -> list[TParameterization]:
        """The untried configurations stored for `purpose`, which are asked for once.

        Args:
            renew: Ask again when all have been tried.
        """
        run = self._run
        key = digest(purpose, run.setup.key, self._fixed, self._arms.space_key)
        plans = [plan for plan in run.journal.all(Plan) if plan.key == key]
        kept = [s.parameters for p in plans for s in p.slots if self._arms.is_new(s.parameters)]
        if not plans or (renew and not kept):
            kept = ask()
            slots = [Slot(parameters=arm, drafts={}) for arm in kept]
            run.keep(Plan(round=run.ledger.round, key=key, arms=len(self._arms.tried), slots=slots))
        return kept

    def _quasi_random(self, count: int) -> list[TParameterization]:
        points = islice(self._ordinary.quasi_random(len(self._arms.tried)), DRAWS)
        if found := list(islice(filter(self._arms.is_new, points), count)):
            return found
        raise Exhausted("Every configuration of the search space has been tried.")

    @cached_property
    def _history(self) -> list[Observation]:
        """As many arms with results as a request shows: the best first, and then the latest."""
        results, size = self._results, self._method.history
        scores = combine(results.goal.objectives[0], results.means).dropna()
        ranked = [arm for arm in results.ranked if arm in scores]
        arms = list(dict.fromkeys([*ranked[::-1][: size // 2 + 1], *scores.index[::-1]]))[:size]
        return [
            Observation(results.parameters(arm), results.summary(arm), float(scores[arm]))
            for arm in arms
        ]

    def _admit(self, chosen: Configuration) -> TParameterization | None:
        arm = self._ordinary.admit(chosen)
        return arm if arm and self._arms.is_new(arm) else None

    def _sample(self) -> list[TParameterization]:
        method, objectives = self._method, self._results.goal.objectives
        if not method.sampler:
            return []
        target = None
        if method.alpha is not None and len(objectives) == 1 and len(objectives[0]) == 1:
            ((metric, weight),) = objectives[0].items()
            best = self._history[0].score  # outcome constraints may rule out higher ones
            target = {metric: sampler.target_score(self._history, best, method.alpha) / weight}
        return sampler.propose(
            self._run.caller,
            self._problem,
            self._admit,
            method.candidates,
            random.Random(self._run.seed("sample")),
            self._history,
            target,
            avoid=self._arms.unscored,
        )

    def _ranked_by_llm(self) -> list[TParameterization]:
        candidates = self._sample() or self._quasi_random(self._method.candidates)
        rng = random.Random(self._run.seed("predict"))
        try:
            predictions = surrogate.sample_predictions(
                self._run.caller, self._problem, self._history, candidates, rng
            )
        except BadReply as error:
            warnings.warn(f"{error} Its candidates go unranked.", ElicitWarning, stacklevel=2)
            return candidates
        return [candidates[i] for i in surrogate.ranking(self._problem, self._history, predictions)]
