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
from ax.exceptions.core import AxError

from ax_elicit.api.calls import Calls
from ax_elicit.api.confirm import Confirmation
from ax_elicit.api.dispatch import Dispatcher
from ax_elicit.api.evalset import EvalSet, Holdout
from ax_elicit.api.past import Source
from ax_elicit.api.race import Race
from ax_elicit.api.setup import configure
from ax_elicit.api.storage import RunFile, load
from ax_elicit.api.trials import run_trials
from ax_elicit.api.watch import Callback, Limits, Watch
from ax_elicit.api.workers import workers_for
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
_QUIET = {"ax.api.client": logging.WARNING, "ax.adapter.transforms.standardize_y": logging.ERROR}


def optimize(
    evaluate: Callable[..., Any],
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
    examples: Iterable[Any] | None = None,
    holdout: Holdout = None,
    max_calls: int | None = None,
    target: float | None = None,
    patience: int | None = None,
    timeout: float | None = None,
    callbacks: Iterable[Callback] = (),
) -> Client:
    """Optimize texts against `evaluate`.

    An evaluation that raises, or returns no finite objective, fails its trial and the run goes on.
    If the evaluator is broken, so that it also fails on an arm that has worked before or none has,
    the run stops with its error within two batches. A resumed run gets that budget back and
    retries those arms. An exception that ends the run has the client as its `client` attribute.
    Arguments not listed here are those of `configure`.

    Args:
        evaluate: Takes the parameters and returns a `Result`, what its `metrics` takes, or
            `(score, feedback)`. With `examples`, it takes the parameters and one example. If it is
            an `async def`, eight calls run at once.
        parameters, parameter_constraints: Ordinary parameters, as for `configure_experiment`.
        objective, outcome_constraints: As for `configure_optimization`: `"-cost"` minimizes, and
            `"a, b"` has two objectives. The first arm is the `baseline` of relative constraints.
        max_trials: Evaluations in all, including failed ones and those before a resume. With
            `examples`, it counts the arms.
        executor: Runs evaluations side by side. Each that ends is replaced at once.
        path: A JSON file that gets every result as it arrives. If it exists, the run resumes.
        confirm: How many of the last evaluations measure the leaders again. By default a fifth,
            if the scores are noisy.
        batch_size: How many arms are planned together. By default that is five with an executor,
            `"paper"` or a small writer. Otherwise each arm after a first few is planned alone,
            from all results so far. With `examples`, that holds with an executor too.
        examples: An eval set, as a list or a data frame. A new arm starts on a few examples, and
            gets more only while it could be the best. The LLM is shown a sample of them, with
            their feedback. A call that raises leaves its example missing for that arm.
        holdout: Examples, or a share of `examples`, that the search never uses. The seed and the
            winner are scored on them at the end, for the lift. The default is a quarter, up to 400.
        max_calls: The most calls of `evaluate`, with the held-out ones and those before a resume.
        target: Stop once an arm that breaks no constraint scores this well.
        patience: Stop after this many new arms in a row that do not take the lead.
        timeout: Start no evaluation after this many seconds, but for the held-out check.
        callbacks: Functions that are called with an `Event` for each result and round.

    Returns:
        The `Client`. Pass it to `best`.

    Raises:
        ElicitError: The evaluator is broken, the LLM fails, or a spend limit is reached.
        StorageError: `path` holds another experiment, or cannot be written.

    Example:
        >>> settings = {"task": "Route a ticket.", "llm": "openai/gpt-5.4-mini", "max_trials": 4}
        >>> client = optimize(evaluate, texts=[Text("prompt")], **settings)
    """
    if not callable(evaluate):
        raise ElicitError(f"evaluate must be a function, not {evaluate!r:.80}.")
    require_count("max_trials", max_trials)
    if confirm is not None:
        require_count("confirm", confirm, 0)
    if max_calls is not None:
        require_count("max_calls", max_calls)
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(callable(own) and not isinstance(own, type) for own in callbacks):
        raise ElicitError(f"callbacks must be functions or instances, not {callbacks!r:.80}.")
    if examples is None and holdout is not None:
        raise ElicitError("holdout needs examples.")
    if examples is not None and confirm:
        raise ElicitError("With examples, no arm is measured twice on one. Leave out confirm.")
    evalset = None if examples is None else EvalSet(examples, holdout)
    if evalset is None:
        max_trials = min(max_trials, max_calls or max_trials)
    with ExitStack() as stack:
        stack.enter_context(quiet_ax())
        client = Client()
        try:
            client.configure_experiment(parameters, parameter_constraints, name="ax-elicit")
            client.configure_optimization(objective, outcome_constraints)
        except (AxError, ValueError) as error:
            raise ElicitError(f"Ax refuses the parameters or the objective: {error}") from error
        limits = Limits(read_goal(experiment_of(client)), target, patience, timeout)
        workers = stack.enter_context(workers_for(evaluate, executor))
        file = None if path is None else stack.enter_context(RunFile.locked(path))
        resumed = _resume(file) if file and file.path.exists() else None
        texts = list(texts) if isinstance(texts, Iterable) else texts
        fresh, client = client, resumed or client
        experiment = experiment_of(client)
        old = open_run(experiment).setup if has_run(experiment) else None
        method = method_of(method)
        eager = not (batch_size is not None or method.batched or LLM.of(llm).short)
        alone = eager and not workers.parallel
        if batch_size is None:
            batch_size = 1 if eager and evalset else method.openers if alone else BATCH_SIZE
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
            _require_same_kind(resumed, evalset is not None)
        watch = Watch(client, callbacks)
        try:
            if evalset is None:
                budget = Confirmation(client, max_trials, max_calls, confirm)
                with Dispatcher(client, workers, file) as dispatcher:
                    run_trials(client, dispatcher, budget, limits, watch, batch_size, alone)
            else:
                with Calls(client, workers, evalset, file, max_calls) as calls:
                    Race(client, evalset, calls, limits, watch).run(max_trials, batch_size)
        except BaseException as error:
            error.client = client  # type: ignore[attr-defined]
            watch.emit("end", error=error)
            raise
        watch.emit("end")
    return client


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


def _require_same_kind(resumed: Client, has_examples: bool) -> None:
    experiment = experiment_of(resumed)
    had_examples = bool(open_run(experiment).examples(held_out=False))
    if had_examples != has_examples and (had_examples or experiment.completed_trials):
        kind = "with" if had_examples else "without"
        raise StorageError(f"The file holds a run {kind} examples. Use a new path for this one.")


@contextmanager
def quiet_ax() -> Iterator[None]:
    """Hold back Ax's log line for every trial, with each text in full, and for tied scores."""
    with ExitStack() as stack:
        for name, level in _QUIET.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(max(logger.level, level))
        yield
