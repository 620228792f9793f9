"""Running a DSPy program on an example, and scoring it with a DSPy metric."""

import inspect
import logging
import math
import threading
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dspy

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.integrations.dspy.program import Case, with_instructions

logger = logging.getLogger("ax_elicit")

#: The most characters that feedback shows of one field's value.
VALUE_CHARS = 300
#: How many copies of the program are kept. Only a few arms are evaluated at a time.
KEPT_PROGRAMS = 16
#: GEPA's metrics take `(gold, pred, trace, pred_name, pred_trace)`.
GEPA_ARGUMENTS = 5
#: If this many replies cannot be parsed, and none can, new instructions are not going to help.
HOPELESS = 100

#: Each call of a predictor: the predictor, its inputs and its outputs.
Trace = list[tuple[Any, dict[str, Any], Any]]


class BadScore(ElicitError):
    """The metric returned something that is not a score."""


@dataclass(frozen=True)
class Metric:
    """A DSPy metric, with GEPA's settings for it.

    Args:
        perfect_score: The score that needs no feedback by predictor, or `None` for none.
    """

    function: Callable[..., Any]
    failure_score: float
    perfect_score: float | None

    def __post_init__(self) -> None:
        if not callable(self.function) or self._fewest_arguments() is None:
            raise ElicitError(
                "metric must be a function of (gold, pred), which may go on with trace, pred_name "
                f"and pred_trace, not {self.function!r:.80}."
            )

    @property
    def knows_predictors(self) -> bool:
        """Whether it takes `pred_name` and `pred_trace`."""
        return self._takes(GEPA_ARGUMENTS)

    def judge(self, gold: dspy.Example, prediction: Any, *more: Any) -> tuple[float, str]:
        """The score, and the feedback or an empty string."""
        arguments = [gold, prediction, *more]
        arguments += [None] * ((self._fewest_arguments() or 0) - len(arguments))
        verdict = self.function(*arguments)
        has_fields = isinstance(verdict, Mapping | dspy.Example) and "score" in verdict
        score = verdict["score"] if has_fields else verdict
        feedback = str(verdict.get("feedback") or "") if has_fields else ""
        if score is None:
            return self.failure_score, feedback
        with suppress(TypeError, ValueError):
            if not isinstance(score, str) and math.isfinite(float(score)):
                return float(score), feedback
        raise BadScore(
            "The metric must return a finite number or dspy.Prediction(score=, feedback=), "
            f"not {verdict!r:.80}."
        )

    def _fewest_arguments(self) -> int | None:
        # The one after GEPA's five is `program_trace`, which it gives only for a `dspy.Flex`.
        return next((n for n in range(2, GEPA_ARGUMENTS + 2) if self._takes(n)), None)

    def _takes(self, count: int) -> bool:
        # A module's `__call__` takes anything, and passes it on to `forward`.
        function = self.function
        target = type(function).forward if isinstance(function, dspy.Module) else function
        try:
            inspect.signature(target).bind(*[None] * (count + (target is not function)))
        except TypeError:
            return False
        return True


class Evaluator:
    """The `evaluate` of a DSPy program. Any thread may call it.

    It runs under the DSPy settings in force at its making.

    Args:
        held_out: The examples whose feedback nobody reads.

    Attributes:
        failures: How many runs raised, and so got the metric's `failure_score`.
    """

    def __init__(self, student: dspy.Module, metric: Metric, held_out: Collection[Case]) -> None:
        self.failures = 0
        self._metric = metric
        self._held_out = {id(case.gold) for case in held_out}
        self._context = copy_context()
        self._has_scored = False
        self._lock = threading.Lock()
        self._program = lru_cache(KEPT_PROGRAMS)(lambda arm: with_instructions(student, dict(arm)))

    def __call__(self, arm: Mapping[str, Any], case: Case) -> tuple[float, str]:
        """The score of the arm's instructions on an example, and what the LLM is told of it."""
        program = self._program(tuple(sorted(arm.items())))
        return self._context.copy().run(self._evaluate, program, case.gold)

    def _evaluate(self, program: dspy.Module, gold: dspy.Example) -> tuple[float, str]:
        names = {id(predictor): name for name, predictor in program.named_predictors()}
        trace: Trace = []
        lines = []
        try:
            with dspy.context(trace=trace):
                prediction = program(**gold.inputs())
            lines.append(f"Output: {_show(prediction)}")
            with dspy.context(trace=None):  # a metric may call predictors of its own
                # With a trace, DSPy's metrics give a stricter verdict, meant for bootstrapping.
                score, feedback = self._metric.judge(gold, prediction)
                notes = [feedback] if feedback else []
                if self._wants_notes(gold, score) and (len(names) > 1 or not feedback):
                    notes += self._notes(gold, prediction, trace, names, feedback)
            self._has_scored = True
        except Exception as error:
            if not self._blames_instructions(error):
                raise
            score, notes = self._metric.failure_score, [self._count_failure(error)]
        if len(names) > 1 or not lines:
            lines += [
                f"Step {names[id(predictor)]!r}: {_show(inputs)} -> {_show(outputs)}"
                for predictor, inputs, outputs in trace
                if id(predictor) in names
            ]
        return score, "\n".join([*notes, *lines])

    def _wants_notes(self, gold: dspy.Example, score: float) -> bool:
        metric = self._metric
        wanted = score != metric.perfect_score and id(gold) not in self._held_out
        return wanted and metric.knows_predictors

    def _notes(
        self, gold: dspy.Example, prediction: Any, trace: Trace, names: dict[int, str], said: str
    ) -> list[str]:
        """The metric's feedback on the last call of each predictor, where it is not yet `said`."""
        last = {names[id(step[0])]: step for step in trace if id(step[0]) in names}
        about: dict[str, list[str]] = {}
        for name, step in last.items():
            try:
                _, feedback = self._metric.judge(gold, prediction, trace, name, [step])
            except Exception as error:  # the score stands
                message = f"The metric raised {type(error).__name__} when asked about {name!r}."
                warnings.warn(f"{message} That feedback is left out.", ElicitWarning, stacklevel=1)
                continue
            if feedback not in ("", said):
                about.setdefault(feedback, []).append(repr(name))
        if len(names) == 1:
            return list(about)
        return [f"About {', '.join(steps)}: {feedback}" for feedback, steps in about.items()]

    def _blames_instructions(self, error: Exception) -> bool:
        """Whether an error counts as a failed example, rather than as a missing one."""
        if isinstance(error, dspy.AdapterParseError | dspy.ContextWindowExceededError):
            return self._has_scored or self.failures < HOPELESS
        # Until one example has been scored, the program or the metric may simply be broken.
        return self._has_scored and not isinstance(error, dspy.LMError | BadScore)

    def _count_failure(self, error: Exception) -> str:
        if isinstance(error, dspy.AdapterParseError):
            note = f"The reply did not have the required format: {_show(error.lm_response)}"
        else:
            note = f"The program or its metric raised {error!r:.{VALUE_CHARS}}"
        with self._lock:
            self.failures += 1
            if self.failures == 1:
                logger.warning("An example gets failure_score, as will any like it. %s", note)
        return note


def _show(value: object) -> str:
    """A value in one line, with each field clipped."""
    if isinstance(value, Mapping | dspy.Example):
        return ", ".join(f"{name}={_clip(repr(field))}" for name, field in value.items())
    return _clip(repr(value))


def _clip(text: str) -> str:
    return text if len(text) <= VALUE_CHARS else f"{text[:VALUE_CHARS]}…"
