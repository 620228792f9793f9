"""Setting an experiment up for free text."""

import secrets
from collections.abc import Iterable
from typing import Literal

from ax.core.experiment import Experiment
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType

from ax_elicit.api.past import Source, read_past
from ax_elicit.core.run import Run
from ax_elicit.core.setup import Setup, settings_of
from ax_elicit.errors import ElicitError, require_count
from ax_elicit.llm import LLM
from ax_elicit.methods import Elicit
from ax_elicit.methods.base import Method, method_of
from ax_elicit.plugin import compat
from ax_elicit.plugin.attachment import attach, has_run, open_run, store
from ax_elicit.plugin.parameter import NO_TEXT, TextParameter, fixed_values
from ax_elicit.plugin.reading import read_goal, supplied_texts
from ax_elicit.state.journal import Journal
from ax_elicit.state.records import Past
from ax_elicit.writing.rules import Rules
from ax_elicit.writing.text import Text, require_text


def install(
    experiment: Experiment,
    *,
    task: str,
    llm: LLM | None,
    texts: Iterable[Text],
    method: str | Method,
    batch_size: int,
    random_seed: int | None,
    max_trials: int | None = None,
    past: Iterable[Source] = (),
    client: Literal["Client", "AxClient"] = "Client",
) -> None:
    """Check everything, and only then change the experiment. See `ax_elicit.configure`."""
    require_text("task", task)
    require_count("batch_size", batch_size)
    if random_seed is not None:
        require_count("random_seed", random_seed, 0)
    if max_trials is not None:
        require_count("max_trials", max_trials)
    goal = read_goal(experiment)
    run = open_run(experiment) if has_run(experiment) else None
    earlier = run.setup if run else None
    llm = earlier.limited(llm) if earlier and llm else llm
    given = _by_name(texts)
    all_texts = {**(earlier.texts if earlier else {}), **given}
    method = method_of(method)
    space = experiment.search_space
    method.check(goal, all_texts, {n: n in space.tunable_parameters for n in space.parameters})
    inherited = {
        name: _inherit(experiment, text, earlier) if not text.seeds else ()
        for name, text in all_texts.items()
    }
    for text in given.values():
        _check_parameter(experiment, text)
        _check_seeds(text, task)
    if random_seed is None:
        random_seed = earlier.random_seed if earlier else secrets.randbits(31)
    setup = Setup(
        task=task,
        texts=all_texts,
        inherited=inherited,
        method=method,
        batch_size=batch_size,
        max_trials=max_trials,
        random_seed=random_seed,
        client=client,
        llm=llm,
        llm_settings=settings_of(llm) if llm else {},
        lost_checks=earlier.lost_checks - given.keys() if earlier else frozenset(),
        taken_over=earlier.taken_over if earlier else len(experiment.trials),
    )
    evidence = read_past(past, all_texts, goal.objectives[0])
    if evidence and (setup.short or not isinstance(method, Elicit)):
        raise ElicitError(
            "Only method='elicit' can use past, and only with an LLM that takes the full "
            "instructions, which the local one does not."
        )
    run = run or Run(setup, Journal())
    run.change(setup)
    if evidence and [evidence] != run.journal.all(Past)[-1:]:
        run.journal.append(evidence)
    attach(experiment, run)
    for name, text in all_texts.items():
        old = experiment.parameters.get(name)
        if not isinstance(old, TextParameter) or old.value == NO_TEXT:
            known = [*text.seeds, *inherited[name], *supplied_texts(experiment, name), NO_TEXT]
            compat.adopt(experiment, name, known[0])
    _complete_status_quo(experiment, all_texts)
    store(experiment, run)


def _by_name(texts: Iterable[Text]) -> dict[str, Text]:
    listed = list(texts) if isinstance(texts, Iterable) else [None]
    found: dict[str, Text] = {}
    for text in listed:
        if not isinstance(text, Text):
            raise ElicitError(f"texts must be a list of ax_elicit.Text, not {texts!r:.100}.")
        if text.name in found:
            raise ElicitError(f"Two texts are named {text.name!r}.")
        found[text.name] = text
    return found


def _check_parameter(experiment: Experiment, text: Text) -> None:
    old = experiment.parameters.get(text.name)
    if text.name == "metadata":
        raise ElicitError("Ax reserves the parameter name 'metadata'. Choose another.")
    if old is None:
        if experiment.trials:
            raise ElicitError(
                f"The experiment has trials but no parameter {text.name!r}, so their results "
                f"belong to no text. Its parameters are {list(experiment.parameters)}. Take over "
                "one of those, or attach the trials with their texts to a new experiment."
            )
        if experiment.status_quo is not None and not text.seeds:
            raise ElicitError(f"The status quo needs a text for {text.name!r}. Give it as a seed.")
    elif old.parameter_type != ParameterType.STRING:
        raise ElicitError(
            f"The parameter {text.name!r} is of type {old.parameter_type.name.lower()}, and only a "
            "string parameter can become a Text."
        )
    elif old.is_hierarchical:
        raise ElicitError(f"Other parameters depend on {text.name!r}, so it cannot be a Text.")


def _check_seeds(text: Text, task: str) -> None:
    rules = Rules(text, text.seeds, task)
    if max(map(len, text.keep), default=0) > rules.max_chars:
        raise ElicitError(f"A passage to keep in {text.name!r} is longer than max_chars.")
    for seed in text.seeds:
        if fault := rules.declared_fault(seed):
            raise ElicitError(
                f"The seed {seed[:60]!r} of {text.name!r} breaks its own rules: {fault}."
            )


def _inherit(experiment: Experiment, text: Text, earlier: Setup | None) -> tuple[str, ...]:
    if earlier and text.name in earlier.texts:
        return (*earlier.texts[text.name].seeds, *earlier.inherited[text.name])
    old = experiment.parameters.get(text.name)
    values = old.values if isinstance(old, ChoiceParameter) else []
    values = [old.value] if isinstance(old, FixedParameter) else values
    texts = tuple(v for v in values if isinstance(v, str) and v.strip() and v != NO_TEXT)
    for value in texts:
        require_text(f"Each value of {text.name!r}", value)
    return texts


def _complete_status_quo(experiment: Experiment, names: Iterable[str]) -> None:
    """A status quo from before a text existed gets its first seed."""
    old = experiment.status_quo
    if old is not None and (lacking := [name for name in names if name not in old.parameters]):
        seeds = fixed_values(experiment.search_space)
        compat.extend_status_quo(experiment, old, {name: seeds[name] for name in lacking})
