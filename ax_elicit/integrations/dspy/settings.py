"""GEPA's budgets, and its arguments that mean nothing here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dspy

from ax_elicit.errors import ElicitError, require_count

_OWN_SEARCH = "It sets GEPA's own search."
_NO_WANDB = "Use use_mlflow=True, or optimize_kwargs={'callbacks': [...]}."
#: By argument of GEPA: the values that ask for nothing, and what to say to any other.
_FOREIGN: dict[str, tuple[tuple[object, ...], str]] = {
    "reflection_minibatch_size": ((3, None), "Instructions are raced on growing subsets."),
    "candidate_selection_strategy": (("pareto",), _OWN_SEARCH),
    "component_selector": (("round_robin", "all"), "All predictors are optimized together."),
    "use_merge": ((True, False), _OWN_SEARCH),
    "max_merge_invocations": ((5, None), _OWN_SEARCH),
    "add_format_failure_as_feedback": ((True, False), "Such failures are always feedback."),
    "warn_on_score_mismatch": ((True, False), "Scores by predictor are never read."),
    "track_stats": ((True, False), "detailed_results is always set."),
    "track_best_outputs": ((False,), "Outputs are not kept."),
    "instruction_proposer": ((None,), "Guide the writer with task= and texts=."),
    "code_proposer": ((None,), "Only instructions are optimized."),
    "use_wandb": ((False,), _NO_WANDB),
    "wandb_api_key": ((None,), _NO_WANDB),
    "wandb_init_kwargs": ((None, {}), _NO_WANDB),
    "gepa_kwargs": ((None, {}), "optimize_kwargs goes to ax_elicit.optimize."),
}
#: The arguments of `optimize` that a DSPy program leaves open.
OPEN_ARGUMENTS = (
    "batch_size",
    "callbacks",
    "holdout",
    "max_trials",
    "method",
    "past",
    "patience",
    "target",
    "timeout",
)


def refuse_foreign(arguments: Mapping[str, Any]) -> None:
    """Raise unless each argument is one of GEPA's, with a value that asks for nothing."""
    faults = []
    for name, value in arguments.items():
        if name not in _FOREIGN:
            faults.append(f"Neither Elicit nor GEPA has an argument {name!r}.")
        elif value not in _FOREIGN[name][0]:
            faults.append(f"Remove {name}, which has no meaning here. {_FOREIGN[name][1]}")
    if faults:
        raise ElicitError(" ".join(faults))


@dataclass(frozen=True)
class Budget:
    """One of GEPA's three ways to limit the runs of a program."""

    auto: str | None
    max_full_evals: int | None
    max_metric_calls: int | None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) != 1:
            raise ElicitError(
                f"Set exactly one of auto, max_full_evals and max_metric_calls, not {given}."
            )
        if self.auto is None:
            require_count(*given.popitem())
        elif self.auto not in ("light", "medium", "heavy"):
            raise ElicitError(f"auto must be 'light', 'medium' or 'heavy', not {self.auto!r}.")

    def calls(self, predictors: int, train: int, validation: int) -> int:
        """The number of runs that GEPA would allow itself, given the sizes of the two sets."""
        if self.max_metric_calls is not None:
            return self.max_metric_calls
        if self.max_full_evals is not None:
            return self.max_full_evals * (train + validation)
        from dspy.teleprompt.gepa.gepa import AUTO_RUN_SETTINGS

        candidates = AUTO_RUN_SETTINGS[self.auto]["n"]
        # The method reads nothing from its instance.
        return int(dspy.GEPA.auto_budget(None, predictors, candidates, validation or train))
