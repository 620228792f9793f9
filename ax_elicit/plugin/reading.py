"""Reading an Ax experiment as a `Goal`, `Results` and a `History`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
import pandas as pd
from ax.core.arm import Arm as AxArm
from ax.core.base_trial import BaseTrial
from ax.core.data import MAP_KEY, Data
from ax.core.experiment import Experiment
from ax.core.trial_status import STATUSES_EXPECTING_DATA
from ax.core.types import ComparisonOp

from ax_elicit.core.evaluation import Evaluation
from ax_elicit.core.evidence import EVIDENCE_CHARS
from ax_elicit.core.goal import Goal, Limit
from ax_elicit.core.history import History, Rejected
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.results import MAX_TRIALS, Results
from ax_elicit.core.run import Run
from ax_elicit.errors import ElicitError
from ax_elicit.plugin import compat
from ax_elicit.plugin.ordinary import dimension_of

_INDEX = ["trial_index", "arm_name"]
#: Where a trial's `run_metadata` holds its `Results.details`, and its held-out scores.
DETAILS, HELD_OUT = "ax_elicit_results", "ax_elicit_held_out"


def read_goal(experiment: Experiment) -> Goal:
    if (config := experiment.optimization_config) is None:
        raise ElicitError(
            "The experiment has no objective. Set one first, as in "
            "client.configure_optimization(objective='accuracy')."
        )
    weights = dict(config.objective.metric_weights)
    limits = [
        Limit({m: sign * weight for m, weight in c.metric_weights}, sign * c.bound, c.relative)
        for c in config.outcome_constraints
        for sign in [1 if c.op == ComparisonOp.LEQ else -1]
    ]
    objectives = [{m: w} for m, w in weights.items()] if config.is_moo_problem else [weights]
    conditions = [constraint.expression for constraint in config.all_constraints]
    return Goal(objectives, limits, config.objective.expression, conditions)


def read_results(experiment: Experiment, data: Data | None = None) -> Results:
    """The latest finite value of each metric, for every arm of a trial that did not fail."""
    rows = _usable(experiment, (experiment.lookup_data() if data is None else data).df)
    measured = sorted(set(rows["trial_index"]))
    if len(measured) > MAX_TRIALS:
        raise ElicitError(
            f"The experiment has results for {len(measured):,} trials, and the limit is "
            f"{MAX_TRIALS:,}. Attach the ones that matter to a new experiment."
        )
    table = rows.pivot(index=_INDEX, columns="metric_signature")
    observed, sems = (
        table[part].sort_index().sort_index(axis=1) if len(rows) else table
        for part in ("mean", "sem")
    )
    trials = experiment.trials
    return Results(
        goal=read_goal(experiment),
        observed=observed,
        sems=sems,
        arms={name: arm.parameters for name, arm in experiment.arms_by_name.items()},
        status_quo=experiment.status_quo.name if experiment.status_quo else None,
        times={
            index: (t.time_run_started or t.time_created, t.time_completed or datetime.max)
            for index, t in trials.items()
        },
        stopped={index for index, trial in trials.items() if trial.status.is_early_stopped},
        details={int(i): own for i in measured if (own := trials[i].run_metadata.get(DETAILS))},
    )


def _usable(experiment: Experiment, df: pd.DataFrame) -> pd.DataFrame:
    rows = df[[*_INDEX, "metric_signature", "mean", "sem"]].astype({"mean": float, "sem": float})
    counted, finished = set(), set()
    for index, trial in experiment.trials.items():
        if trial.status in STATUSES_EXPECTING_DATA:
            abandoned = {arm.name for arm in trial.abandoned_arms}
            counted |= {(index, arm.name) for arm in trial.arms if arm.name not in abandoned}
        if trial.status.is_terminal:
            finished.add(index)
    keep = np.isfinite(rows["mean"]) & pd.MultiIndex.from_frame(rows[_INDEX]).isin(counted)
    keep &= rows["metric_signature"].isin([m.signature for m in experiment.metrics.values()])
    if MAP_KEY in df:  # a point on a running trial's curve is not its result
        keep &= df[MAP_KEY].isna() | rows["trial_index"].isin(finished)
    return rows[keep].assign(sem=lambda kept: kept["sem"].abs().replace(np.inf, np.nan))


def read_history(
    experiment: Experiment,
    run: Run,
    results: Results | None = None,
    generated: Sequence[Arm] = (),
    fixed: Arm | None = None,
) -> History:
    """`generated` holds arms whose trials are about to be made. They count as pending."""
    results, space = results or read_results(experiment), experiment.search_space
    scored = {experiment.arms_by_name[a].signature for a in results.complete(results.goal.metrics)}
    tried, pending = dict[str, Arm](), dict[str, Arm]()
    for trial in experiment.trials.values():
        tried |= {arm.signature: arm.parameters for arm in trial.arms}
        if not trial.status.is_terminal:
            pending |= {arm.signature: arm.parameters for arm in trial.active_arms}
    for parameters in generated:
        if (signature := AxArm.md5hash(parameters)) not in tried:
            tried[signature] = pending[signature] = parameters

    def awaiting(arms: dict[str, Arm]) -> list[Arm]:
        return [arm for s, arm in arms.items() if s not in scored and space.check_membership(arm)]

    texts, limit = run.setup.texts, run.setup.llm_settings.get("max_prompt_chars")
    spent = sum(
        not (t.status.is_abandoned or t.status.is_failed) for t in experiment.trials.values()
    )
    return History(
        results=results,
        rules={name: run.rules(name, supplied_texts(experiment, name)) for name in texts},
        dimensions=list(map(dimension_of, space.tunable_parameters.values())),
        space_key=(
            sorted(str(p) for name, p in space.parameters.items() if name not in texts),
            sorted(map(str, space.parameter_constraints)),
        ),
        tried=list(tried.values()),
        pending=awaiting(pending),
        unscored=awaiting(tried),
        rejected=list(_rejected(experiment)),
        fixed=fixed or {},
        budget=max((run.setup.max_trials or 0) - spent, 0) or None,
        inputs=run.examples(held_out=False),
        room=min(EVIDENCE_CHARS, limit // 3) if limit else EVIDENCE_CHARS,
    )


def read_calls(trial: BaseTrial, held_out: bool = False) -> Evaluation:
    """A trial's calls on the examples of the search, or on those `held_out`."""
    return Evaluation(**trial.run_metadata.get(HELD_OUT if held_out else DETAILS, [{}])[-1])


def _rejected(experiment: Experiment) -> Iterator[Rejected]:
    for trial in experiment.trials.values():
        if trial.status.is_abandoned:
            yield from (Rejected(a.name, a.parameters, trial.status_reason) for a in trial.arms)
        else:
            for entry in getattr(trial, "abandoned_arms_metadata", ()):
                yield Rejected(entry.name, trial.arms_by_name[entry.name].parameters, entry.reason)


def supplied_texts(experiment: Experiment, name: str) -> tuple[str, ...]:
    """The texts of the status quo and of the trials that the user attached."""
    arms = filter(None, [experiment.status_quo, *compat.attached_arms(experiment)])
    texts = (arm.parameters.get(name) for arm in arms)
    return tuple(dict.fromkeys(text for text in texts if isinstance(text, str) and text.strip()))
