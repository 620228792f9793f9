"""Keeping a run with its experiment, in the experiment's properties."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ax.core.experiment import Experiment
from ax.storage.json_store.registry import CORE_ENCODER_REGISTRY

from ax_elicit.core.run import Run
from ax_elicit.core.setup import Setup
from ax_elicit.errors import ElicitError, StorageError
from ax_elicit.methods.base import restore
from ax_elicit.plugin import compat
from ax_elicit.plugin.parameter import fixed_values
from ax_elicit.plugin.reading import supplied_texts
from ax_elicit.state.journal import Journal
from ax_elicit.state.records import Head
from ax_elicit.state.versions import KEY, pack, unpack


class _Attached(dict[str, Any]):
    """The packed `Head`, which also carries the live run. A copy, or a stored form, does not."""

    run: Run
    owner: weakref.ref[Experiment]
    state: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


CORE_ENCODER_REGISTRY[_Attached] = dict


def attach(experiment: Experiment, run: Run) -> None:
    """Make `run` the experiment's."""
    properties = compat.properties(experiment)
    properties[KEY] = attached = _Attached(properties.get(KEY, {}))
    attached.run, attached.owner = run, weakref.ref(experiment)


def has_run(experiment: Experiment) -> bool:
    return KEY in compat.properties(experiment)


def open_run(experiment: Experiment) -> Run:
    """The experiment's run. After a load, this reads it from the stored state and attaches it."""
    if not has_run(experiment):
        raise ElicitError(
            "This experiment has no ax-elicit setup. "
            "Call ax_elicit.configure or ax_elicit.strategy on it first."
        )
    stored = compat.properties(experiment)[KEY]
    if isinstance(stored, _Attached) and stored.owner() is experiment:
        return stored.run
    head = unpack(Head, stored)
    try:
        setup = Setup.restore(head.setup, restore(head.setup.method, head.setup.method_settings))
    except (ElicitError, TypeError, ValueError) as error:
        raise StorageError(f"The stored setup is not valid: {error!r}") from error
    attach(experiment, run := Run(setup, Journal(head, filings(experiment)), head))
    return run


def restore_texts(experiment: Experiment) -> None:
    """Swap the text parameters back in, which SQL loads as plain fixed ones."""
    for name, value in unpack(Head, compat.properties(experiment)[KEY]).values.items():
        compat.adopt(experiment, name, value)


def filings(experiment: Experiment) -> Iterator[Any]:
    """The packed records that the trials hold."""
    for trial in experiment.trials.values():
        for run in trial.generator_runs:
            for metadata in (run.candidate_metadata_by_arm_signature or {}).values():
                if metadata and KEY in metadata:
                    yield metadata[KEY]


@contextmanager
def working(experiment: Experiment, run: Run) -> Iterator[None]:
    """Store what the enclosed work spends and learns, whether or not it succeeds."""
    try:
        with run.attempt():
            yield
    finally:
        store(experiment, run)


def store(experiment: Experiment, run: Run) -> None:
    """Bring the experiment's properties up to date, also in its database."""
    arms = [arm.parameters for arm in experiment.arms_by_name.values()]
    for name in (name for name, text in run.setup.texts.items() if text.check):
        rules = run.rules(name, supplied_texts(experiment, name))
        with suppress(ElicitError):  # a check that raises must not keep a run from being saved
            run.verdicts.add_checks(rules, [str(arm[name]) for arm in arms if arm.get(name)])
    values = {name: str(fixed_values(experiment.search_space)[name]) for name in run.setup.texts}
    attached = compat.properties(experiment)[KEY]
    state = (run.journal.count, run.setup.stored, values, len(run.replies), run.setbacks)
    if state == attached.state:
        return
    head = Head(
        count=run.journal.count,
        records=run.journal.unfiled(filings(experiment)),
        setup=run.setup.stored,
        values=values,
        replies=dict(run.replies),
        setbacks=run.setbacks,
    )
    attached.update(pack(head))
    if experiment.db_id is not None:  # generating saves trials, but not properties
        from ax.storage.sqa_store.save import update_properties_on_experiment

        update_properties_on_experiment(experiment)
    attached.state = state
