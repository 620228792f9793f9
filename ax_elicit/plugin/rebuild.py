"""Rebuilding a text's space from the results: define, rate, select."""

import random
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from ax.core.parameter import RangeParameter
from ax.core.types import TParameterization
from botorch.utils.sampling import manual_seed
from numpy.typing import NDArray

from ax_elicit.errors import ElicitWarning
from ax_elicit.methods import Paper
from ax_elicit.plugin.briefing import Briefing
from ax_elicit.plugin.journal import Round, Space
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.records import as_seed, digest
from ax_elicit.space.features import define
from ax_elicit.space.ratings import Job
from ax_elicit.space.selection import competitors, relative_error, to_rate
from ax_elicit.space.similarity import similarity

#: A new feature has to be rated on every text. Past `SETTLED` arms, kept features are therefore
#: challenged only once the history has grown by `GROWTH`, which keeps ratings linear in arms.
SETTLED, GROWTH = 40, 1.25


def start_round(
    results: Results, waiting: Callable[[], Sequence[TParameterization]] = list
) -> None:
    """Rebuild each text's space, if the results have changed since it was last built.

    Args:
        waiting: Gives the arms without results that the round will want rated too.
    """
    run = Run.of(results.experiment)
    method = run.setup.method
    key = digest(results.key, run.setup.task, method.name)
    if run.round and run.round.key == key:
        return
    run.ledger.round = run.round.index + 1 if run.round else 1
    spaces = {}
    if isinstance(method, Paper):
        arms = waiting()
        with manual_seed(as_seed(run.seed("rebuild"))):
            for name in run.setup.texts:
                spaces[name] = _rebuild(results, name, method, [str(arm[name]) for arm in arms])
    run.journal.append(Round(index=run.ledger.round, key=key, spaces=spaces))


def _rebuild(results: Results, name: str, method: Paper, drafts: Sequence[str]) -> Space:
    run = Run.of(results.experiment)
    briefing = Briefing(results, name)
    rng = random.Random(run.seed("define", name))
    last = run.round and run.round.spaces.get(name)
    current, arms = run.features(name), len(briefing.history)
    if last and current and _stays(method, last, arms):
        groups, defined_at = [current], last.defined_at
    else:
        proposed = define(run.caller, method, briefing.brief, briefing.history, current, rng)
        if not proposed:
            warnings.warn(
                f"The LLM proposed no valid features for {name!r}, so this round goes on with "
                f"{'the last ones' if current else 'the wording alone'}.",
                ElicitWarning,
                stacklevel=2,
            )
        groups, defined_at = to_rate(method, current, proposed, run.ledger.round), arms

    texts = results.texts(name)
    order = rng.sample(list(texts), len(texts))  # folds are by position
    views = [briefing.rules.view(texts[arm]) for arm in order]
    extra = [briefing.rules.view(text) for text in drafts] if method.max_features else []
    run.rate(name, [Job(group, [*views, *extra]) for group in groups], run.to_judge(name))

    Y = results.means.loc[order, results.goal.metrics].to_numpy()
    settings = unit_settings(results, order)
    wording = similarity(views) if method.text_kernel else None
    sets = competitors(method, groups)
    errors = [
        relative_error(
            np.hstack([run.ratings.lookup(features, views), settings]),
            Y,
            wording,
            method.exact_fits,
        )
        for features in sets
    ]
    best = int(np.argmin(errors))
    return Space(features=sets[best], error=errors[best], defined_at=defined_at)


def _stays(method: Paper, last: Space, arms: int) -> bool:
    settled = method.max_features > 0 and SETTLED < arms < GROWTH * last.defined_at
    return method.static_features or settled


def unit_settings(results: Results, arms: Sequence[str]) -> NDArray[np.float64]:
    """The arms' ordinary parameters as `len(arms) x d` points of the unit cube."""
    columns = [np.empty((len(arms), 0))]
    for name, parameter in results.experiment.search_space.tunable_parameters.items():
        values = pd.Series([results.parameters(arm).get(name) for arm in arms])
        if isinstance(parameter, RangeParameter):
            ends = [parameter.lower, parameter.upper]
            scale = np.log if parameter.log_scale else np.asarray
            known = values.astype(float).fillna(np.mean(ends)).clip(*ends)
            columns.append(np.interp(scale(known), scale(ends), [0, 1])[:, None])
        else:
            columns.append(pd.get_dummies(values).to_numpy(dtype=float))
    return np.hstack(columns)
