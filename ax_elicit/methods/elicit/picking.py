"""Choosing among the LLM's drafts: by acquisition value, with a head start for its own order."""

from collections.abc import Mapping, Sequence

import numpy as np

from ax_elicit.core.context import Context, pair_up
from ax_elicit.core.ordinary import Arm
from ax_elicit.methods.steps import credit
from ax_elicit.state.records import Candidate, Draft, Plan

#: A capable LLM's first choice is taken to rank like the better of two other arms.
BEST_OF = 2


def candidates(
    context: Context, drafts: dict[str, list[Draft]], settings: Sequence[Arm], together: bool
) -> list[Candidate]:
    """The drafts at these settings: any draft at any setting if `together`, or else in pairs."""
    if not together:
        return pair_up(drafts, settings)
    results = context.history.results
    leading = results.parameters(results.ranked[-1])
    free = {d.name: leading[d.name] for d in context.ordinary.free if d.name in leading}
    best = context.ordinary.admit(free) if len(free) == len(context.ordinary.free) else None
    options = [*settings, *filter(None, [best])]
    unique = [arm for i, arm in enumerate(options) if arm not in options[:i]]
    return with_leaders(context, [Candidate(parameters=arm, drafts=drafts) for arm in unique])


def with_leaders(context: Context, candidates: list[Candidate]) -> list[Candidate]:
    """Let each text's best value return, where something else can make the arm new."""
    history, leaders = context.history, {}
    for name in history.texts if history.dimensions or len(history.rules) > 1 else ():
        if not context.run.fault(history.rules[name], leader := history.leaders(name)[0]):
            leaders[name] = [Draft(text=leader, reason="the best text so far")]
    return [
        c.model_copy(update={"drafts": {n: [*d, *leaders.get(n, ())] for n, d in c.drafts.items()}})
        for c in candidates
    ]


def pick(context: Context, arms: Sequence[Arm], trust: float) -> Arm:
    """The most promising arm. BoTorch then tunes the ordinary parameters to its texts."""
    history, surrogate = context.history, context.fit()
    with context.seed_torch("rank", len(history.tried)):
        values = np.array(surrogate.acquisition_values(arms, history.pending))
        if not trust:
            return arms[int(values.argmax())]
        plans = [plan for plan in context.run.journal.all(Plan) if plan.round and plan.slots]
        step = _credit(context, plans) * trust / len(history.results.means)
        tried = {name: {arm[name] for arm in history.tried} for name in history.texts}
        order = {name: _order(plans[-1], name, tried[name]) for name in history.texts}
        ranks = np.array([_rank(arm, order) for arm in arms])
        arm = arms[int((values - step * ranks).argmax())]
        if not context.ordinary.free:
            return arm
        texts = {name: arm[name] for name in history.texts}
        (tuned,) = surrogate.targets(1, history.pending, history.fixed | texts)
    return tuned.parameters if history.is_new(tuned.parameters) else arm


def _order(plan: Plan, name: str, tried: set[str]) -> list[str]:
    """A text's unused drafts, as the LLM ranked them."""
    return [draft.text for draft in plan.slots[0].drafts[name] if draft.text not in tried]


def _rank(arm: Arm, order: Mapping[str, list[str]]) -> float:
    """The mean place of an arm's texts. One that has been tested stands just behind the first."""
    places = [own.index(arm[name]) if arm[name] in own else 1 for name, own in order.items()]
    return float(np.mean(places or [0]))


def _credit(context: Context, plans: Sequence[Plan]) -> float:
    """How far the LLM's earlier first choices have done better than the other arms."""
    firsts = {
        (name, drafts[0].text)
        for plan in plans
        for name, drafts in plan.slots[0].drafts.items()
        if drafts
    }
    return credit(context.history, lambda arm: not firsts.isdisjoint(arm.items()), BEST_OF)
