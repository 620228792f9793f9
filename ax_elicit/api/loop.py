"""The whole loop in one call."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any

from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig
from ax.core.llm_provider import LLMProvider
from ax.core.types import TParameterization
from ax.exceptions.core import AxError, SearchSpaceExhausted
from tqdm.auto import tqdm

from ax_elicit.api.confirm import Confirmation
from ax_elicit.api.dispatch import Dispatcher
from ax_elicit.api.failures import Failures
from ax_elicit.api.past import Source
from ax_elicit.api.setup import configure
from ax_elicit.api.storage import RunFile, load
from ax_elicit.core.setup import Setup
from ax_elicit.errors import ElicitError, StorageError, require_count
from ax_elicit.llm import LLM
from ax_elicit.methods import Method
from ax_elicit.methods.base import method_of
from ax_elicit.plugin.attachment import has_run, open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.parameter import TextParameter
from ax_elicit.plugin.reading import read_goal
from ax_elicit.writing.text import Text

BATCH_SIZE = 5


def optimize(
    evaluate: Callable[[TParameterization], Any],
    *,
    task: str,
    llm: LLM | str | LLMProvider,
    texts: Iterable[Text] = (),
    parameters: Sequence[
        RangeParameterConfig | ChoiceParameterConfig | DerivedParameterConfig
    ] = (),
    parameter_constraints: Sequence[str] = (),
    objective: str = "score",
    outcome_constraints: Sequence[str] = (),
    max_trials: int = 30,
    executor: Executor | None = None,
    path: str | os.PathLike[str] | None = None,
    confirm: int | None = None,
    method: str | Method = "elicit",
    batch_size: int | None = None,
    random_seed: int | None = None,
    past: Iterable[Source] = (),
) -> Client:
    """Optimize texts against `evaluate`.

    An evaluation that raises, or returns no finite objective, fails its trial and the run goes on.
    If the evaluator is broken, so that it also fails on an arm that has worked before or none has,
    the run stops with its error within two batches. A resumed run gets that budget back and
    retries those arms. An exception that ends the run has the client as its `client` attribute.
    Arguments not listed here are those of `configure`.

    Args:
        evaluate: Takes the parameters and returns a `Result`, or what its `metrics` takes.
        parameters, parameter_constraints: Ordinary parameters, as for `configure_experiment`.
        objective, outcome_constraints: As for `configure_optimization`: `"-cost"` minimizes, and
            `"a, b"` has two objectives. The first arm is the `baseline` of relative constraints.
        max_trials: Evaluations in all, including failed ones and those before a resume.
        executor: Runs evaluations side by side. Each that ends is replaced at once.
        path: A JSON file that gets every result as it arrives. If it exists, the run resumes.
        confirm: How many of the last evaluations measure the leaders again. By default a fifth,
            if the scores are noisy.
        batch_size: How many arms are planned together. By default that is five with an executor,
            `"paper"` or a small writer. Otherwise each arm after a first few is planned alone,
            from all results so far.

    Returns:
        The `Client`. Pass it to `best`.

    Raises:
        ElicitError: The evaluator is broken, the LLM fails, or a spend limit is reached.
        StorageError: `path` holds another experiment, or cannot be written.

    Example:
        >>> client = optimize(evaluate, task="Route a ticket.", llm="local", texts=[Text("prompt")])
    """
    if not callable(evaluate):
        raise ElicitError(f"evaluate must be a function, not {evaluate!r:.80}.")
    require_count("max_trials", max_trials)
    if confirm is not None:
        require_count("confirm", confirm, 0)
    with ExitStack() as stack:
        stack.enter_context(quiet_ax())
        client = Client()
        try:
            client.configure_experiment(parameters, parameter_constraints, name="ax-elicit")
            client.configure_optimization(objective, outcome_constraints)
        except (AxError, ValueError) as error:
            raise ElicitError(f"Ax refuses the parameters or the objective: {error}") from error
        file = None if path is None else stack.enter_context(RunFile.locked(path))
        resumed = _resume(file) if file and file.path.exists() else None
        texts = list(texts) if isinstance(texts, Iterable) else texts
        fresh, client = client, resumed or client
        experiment = experiment_of(client)
        old = open_run(experiment).setup if has_run(experiment) else None
        method = method_of(method)
        alone = not (executor or batch_size is not None or method.batched or LLM.of(llm).short)
        if batch_size is None:
            batch_size = method.openers if alone else BATCH_SIZE
        configure(
            client,
            task=task,
            llm=llm,
            texts=texts,
            method=method,
            batch_size=batch_size,
            max_trials=max_trials,
            past=past,
            random_seed=random_seed,
        )
        if resumed:
            _require_same(fresh, resumed, old)
        budget = Confirmation(client, max_trials, confirm)
        try:
            with Dispatcher(client, evaluate, executor, file) as dispatcher:
                _run(client, dispatcher, budget, batch_size, alone)
        except BaseException as error:
            error.client = client  # type: ignore[attr-defined]
            raise
    return client


def _run(
    client: Client, dispatcher: Dispatcher, budget: Confirmation, batch_size: int, alone: bool
) -> None:
    experiment = experiment_of(client)
    at_once = max(batch_size, min(dispatcher.workers, budget.max_trials // 2))
    failures = Failures(experiment, dispatcher, at_once)
    with tqdm(desc="trials", total=budget.max_trials, disable=None) as bar:
        while True:
            dispatcher.start()
            bar.update(budget.spent() - dispatcher.running - bar.n)
            if dispatcher.running:
                dispatcher.collect()
            left = budget.max_trials - budget.spent()
            if failures.in_doubt(ending=left <= 0):
                if not dispatcher.running:
                    client.attach_trial(failures.check(affordable=left > 0))
                continue
            room = min(at_once - dispatcher.running, left)
            if room <= 0 and not dispatcher.running:
                return
            if room > 0 and (retries := failures.retries()):
                for parameters in retries[:room]:
                    client.attach_trial(parameters)
            elif (new := min(room, budget.new_arms_left())) > 0:
                if alone:
                    new = min(new, max(batch_size - len(experiment.trials), 1))
                try:
                    client.get_next_trials(new)
                except SearchSpaceExhausted:  # ask for fewer, and end with the last that is left
                    budget.max_trials = budget.spent() + new - 1
                _set_baseline(client)
            elif room > 0:
                for parameters in budget.leaders(room if dispatcher.parallel else 1):
                    client.attach_trial(parameters)


def _set_baseline(client: Client) -> None:
    experiment = experiment_of(client)
    constraints = (
        experiment.optimization_config.all_constraints if experiment.optimization_config else []
    )
    if experiment.status_quo is None and any(c.relative for c in constraints):
        experiment.status_quo = experiment.trials[0].arms[0]


def _resume(file: RunFile) -> Client:
    client = load(file.path)
    if not isinstance(client, Client):
        raise StorageError(f"{file.path} holds an AxClient. Go on with ax_elicit.load.")
    return client


def _require_same(fresh: Client, resumed: Client, old: Setup | None) -> None:
    wanted, stored = experiment_of(fresh), experiment_of(resumed)
    new = open_run(stored).setup
    if old and old.task != new.task:
        before, after = ({s for text in x.texts.values() for s in text.seeds} for x in (old, new))
        if not before & after:
            raise StorageError(
                f"The file holds a run of another task: {old.task[:80]!r}. Use a new path, or "
                "reword its task with ax_elicit.load and ax_elicit.configure."
            )
    texts = {name for name, p in stored.parameters.items() if isinstance(p, TextParameter)}
    now, then = (
        [
            str(read_goal(e)),
            *sorted(str(p) for name, p in e.parameters.items() if name not in texts),
            *sorted(map(str, e.search_space.parameter_constraints)),
        ]
        for e in (wanted, stored)
    )
    if now != then:
        raise StorageError(
            f"The file holds another experiment: {then}, not {now}. Use a new path for this one."
        )


@contextmanager
def quiet_ax() -> Iterator[None]:
    """Hold back Ax's log line for every trial, which prints each text in full."""
    logger = logging.getLogger("ax.api.client")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
