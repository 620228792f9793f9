"""The optimizer, and what it adds to a compiled program."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import dspy
from ax.api.client import Client
from ax.core.llm_provider import LLMProvider
from dspy.teleprompt import Teleprompter

from ax_elicit.api.loop import optimize
from ax_elicit.api.outcome import best
from ax_elicit.errors import ElicitError, ElicitWarning, require_count
from ax_elicit.integrations.dspy.evaluator import Evaluator, Metric
from ax_elicit.integrations.dspy.program import (
    Case,
    cases_of,
    task_of,
    texts_of,
    with_instructions,
)
from ax_elicit.integrations.dspy.reflection import as_llm
from ax_elicit.integrations.dspy.settings import OPEN_ARGUMENTS, Budget, refuse_foreign
from ax_elicit.integrations.mlflow import MLflowCallback
from ax_elicit.llm import LLM
from ax_elicit.models.standings import Best
from ax_elicit.writing.text import Text

#: The file in `log_dir` that holds the run.
RUN_FILE = "ax_elicit.json"
#: By default, a budget allows one arm for this many calls, which is less than most arms take. So
#: it is the calls that end a search, as in GEPA.
CALLS_PER_ARM = 12


@dataclass(frozen=True)
class Details:
    """The `detailed_results` of a compiled program.

    It is not saved with the program, which therefore loads without ax-elicit.

    Attributes:
        client: The run, for `ax_elicit.report`, `ax_elicit.usage` and `ax_elicit.save`.
        best: The program's instructions by predictor, their lift, and the held-out check.
    """

    client: Client
    best: Best

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Elicit(Teleprompter):
    """Optimizes the instructions of a DSPy program. It takes the place of `dspy.GEPA`.

    Set exactly one of `auto`, `max_full_evals` and `max_metric_calls`. Each allows as many runs of
    the program as it does in GEPA, and is a hard limit that includes the held-out check.

    Args:
        metric: Takes `(gold, pred)`, and may take `trace`, `pred_name` and `pred_trace`. Returns a
            number, where higher is better, or `dspy.Prediction(score=, feedback=)`.
        reflection_lm: Writes the instructions: a `dspy.LM`, or what `optimize` takes as `llm`.
        auto: A budget by the size of the program and of `valset`.
        max_full_evals: A budget in passes over `trainset` and `valset`.
        max_metric_calls: A budget in runs of the program on one example.
        num_threads: Runs at once. By default, DSPy's setting of that name.
        failure_score: The score of a run that raises, or whose reply cannot be parsed.
        perfect_score, skip_perfect_score: The metric is not asked for feedback by predictor on a
            run with the perfect score, unless `skip_perfect_score` is false.
        log_dir: A folder that gets every result as it arrives. A run found there resumes.
        use_mlflow: Whether to log with an `MLflowCallback`.
        seed: Fixes every choice but those of the LMs.
        task: What the program is for. By default it is described by its signatures.
        texts: Rules, features or more seeds, as a `Text` with the name of a predictor.
        optimize_kwargs: For `optimize`: `batch_size`, `callbacks`, `holdout`, `max_trials`,
            `method`, `past`, `patience`, `target` or `timeout`.
        **gepa_only: GEPA's other arguments, which are accepted if they ask for nothing.

    Raises:
        ElicitError: An argument is not valid, or has no meaning here.

    Example:
        >>> optimizer = Elicit(metric, auto="light", reflection_lm=dspy.LM("openai/gpt-5.4-mini"))
        >>> program = optimizer.compile(student, trainset=trainset, valset=valset)
        >>> program.detailed_results.best.held_out
    """

    def __init__(
        self,
        metric: Callable[..., Any],
        *,
        reflection_lm: dspy.BaseLM | LLM | str | LLMProvider | None = None,
        auto: Literal["light", "medium", "heavy"] | None = None,
        max_full_evals: int | None = None,
        max_metric_calls: int | None = None,
        num_threads: int | None = None,
        failure_score: float = 0.0,
        perfect_score: float = 1.0,
        skip_perfect_score: bool = True,
        log_dir: str | os.PathLike[str] | None = None,
        use_mlflow: bool = False,
        seed: int | None = 0,
        task: str | None = None,
        texts: Sequence[Text] = (),
        optimize_kwargs: Mapping[str, Any] | None = None,
        **gepa_only: Any,
    ) -> None:
        super().__init__()
        refuse_foreign(gepa_only)
        if not isinstance(reflection_lm, dspy.BaseLM | LLM | str | LLMProvider):
            raise ElicitError(
                "reflection_lm must be a dspy.LM, a model name, an ax_elicit.LLM or an Ax "
                f"LLMProvider, not {reflection_lm!r:.80}."
            )
        if not (isinstance(failure_score, int | float) and math.isfinite(failure_score)):
            raise ElicitError(f"failure_score must be a finite number, not {failure_score!r}.")
        if num_threads is not None:
            require_count("num_threads", num_threads)
        if not (isinstance(texts, Sequence) and all(isinstance(text, Text) for text in texts)):
            raise ElicitError(f"texts must be a list of Text, not {texts!r:.80}.")
        self.optimize_kwargs = dict(optimize_kwargs or {})
        if closed := [name for name in self.optimize_kwargs if name not in OPEN_ARGUMENTS]:
            raise ElicitError(f"optimize_kwargs can hold {list(OPEN_ARGUMENTS)}, not {closed}.")
        if use_mlflow:
            callbacks = self.optimize_kwargs.get("callbacks", ())
            self.optimize_kwargs["callbacks"] = [*callbacks, MLflowCallback()]
        self.metric = Metric(metric, failure_score, perfect_score if skip_perfect_score else None)
        self.budget = Budget(auto, max_full_evals, max_metric_calls)
        self.reflection_lm = reflection_lm
        self.num_threads = num_threads
        self.log_dir = log_dir
        self.seed = seed
        self.task = task
        self.texts = texts

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[dspy.Example],
        teacher: None = None,
        valset: Iterable[dspy.Example] | None = None,
    ) -> dspy.Module:
        """Search for better instructions for every predictor.

        Args:
            student: The program. It is not changed.
            trainset: The examples that instructions are written from and chosen on.
            teacher: Must be `None`, as in GEPA.
            valset: Held-out examples, on which the student and the winner are scored at the end.
                Unlike in GEPA, they take no part in the choice. By default a quarter of `trainset`
                is held out. With `valset=trainset`, nothing is.

        Returns:
            A copy of `student` with the best instructions, and `Details` as `detailed_results`.

        Raises:
            ElicitError: The program or the metric is broken, the LLM fails, or the budget is too
                small.
            StorageError: `log_dir` holds another run, or cannot be written.
        """
        if not isinstance(student, dspy.Module):
            raise ElicitError(f"student must be a dspy.Module, not {student!r:.80}.")
        if teacher is not None:
            raise ElicitError("A teacher has no meaning here: only instructions are optimized.")
        texts = texts_of(student, self.texts)
        if any(isinstance(part, dspy.Flex) for _, part in student.named_parameters()):
            _warn("The code of a dspy.Flex is not optimized. It stays as it is.")
        train = cases_of("trainset", trainset)
        validation = [] if valset is None else cases_of("valset", valset)
        if not train:
            raise ElicitError("trainset has no examples.")
        options = dict(self.optimize_kwargs)
        if validation and "holdout" in options:
            raise ElicitError("Give either valset or a holdout in optimize_kwargs, not both.")
        if not isinstance(options.get("holdout", 0), int | float):
            raise ElicitError("holdout must be a share of trainset. Pass examples as valset.")
        held_out = _unseen(validation, train)
        if validation:
            options["holdout"] = held_out or 0
        calls = self.budget.calls(len(texts), len(train), len(validation))
        if 2 * len(held_out) >= calls:
            raise ElicitError(
                f"The budget is {calls:,} runs, and scoring the student and the winner on valset "
                f"takes {2 * len(held_out):,}. Raise it, or move examples to trainset."
            )
        options.setdefault("max_trials", max(calls // min(CALLS_PER_ARM, len(train)), 2))
        evaluator = Evaluator(student, self.metric, held_out)
        with _threads(self.num_threads or dspy.settings.num_threads) as executor:
            client = optimize(
                evaluator,
                task=task_of(student) if self.task is None else self.task,
                llm=as_llm(self.reflection_lm),
                texts=texts,
                examples=train,
                max_calls=calls,
                executor=executor,
                path=None if self.log_dir is None else Path(self.log_dir, RUN_FILE),
                random_seed=self.seed,
                **options,
            )
        if evaluator.failures:
            _warn(f"{evaluator.failures} runs of the program failed, and got failure_score.")
        winner = best(client)
        program = with_instructions(student, winner.parameters)
        program.detailed_results = Details(client, winner)
        return program


def _unseen(validation: list[Case], train: list[Case]) -> list[Case]:
    """The examples of `validation` that are not in `train`."""
    seen = {case.key for case in train}
    unseen = [case for case in validation if case.key not in seen]
    if 0 < len(unseen) < len(validation):
        shared = len(validation) - len(unseen)
        _warn(f"{shared} examples of valset are in trainset too, so they are not held out.")
    return unseen


@contextmanager
def _threads(count: int) -> Iterator[Executor | None]:
    executor = ThreadPoolExecutor(count) if count > 1 else None
    try:
        yield executor
    finally:
        if executor:
            executor.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for an LM


def _warn(message: str) -> None:
    warnings.warn(message, ElicitWarning, stacklevel=2)
