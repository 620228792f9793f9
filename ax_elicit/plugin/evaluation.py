"""What an evaluation came to."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ax.api.client import Client
from pydantic import Field

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.records import Record


class Evaluation(Record):
    """Each metric's mean and standard error, or the reason why there are none."""

    metrics: dict[str, tuple[float, float | None]] = Field(default_factory=dict)
    error: str | None = None

    @classmethod
    def of(cls, returned: object, objectives: Sequence[str]) -> "Evaluation":
        """Read the return value of the user's `evaluate`, or raise if it holds no result."""
        if not isinstance(returned, Mapping):
            if len(objectives) > 1:
                raise ElicitError(f"evaluate must return a dict with the metrics {objectives}.")
            returned = {objectives[0]: returned}
        read = {}
        for name, value in returned.items():
            try:
                read[str(name)] = _measurement(name, value)
            except ElicitError as error:
                if name in objectives:
                    raise
                warnings.warn(f"{error} It is left out.", ElicitWarning, stacklevel=1)
        metrics = {name: value for name, value in read.items() if math.isfinite(value[0])}
        if not metrics.keys() & objectives:
            raise ElicitError(
                f"evaluate returned no finite {' or '.join(objectives)}: {returned!r:.200}"
            )
        return cls(metrics=metrics)

    def tell(self, client: Client, index: int) -> None:
        """Complete the trial, or mark it failed."""
        if self.error is not None:
            client.mark_trial_failed(index, self.error)
        else:
            data = {
                k: mean if sem is None else (mean, sem) for k, (mean, sem) in self.metrics.items()
            }
            client.complete_trial(index, data)


def tell_all(client: Client, stored: Mapping[str, Any]) -> None:
    """Tell the client of stored evaluations, by trial index."""
    for index, evaluation in stored.items():
        Evaluation(**evaluation).tell(client, int(index))


def _measurement(name: object, value: Any) -> tuple[float, float | None]:
    try:
        mean, sem = value if isinstance(value, tuple | list) else (value, None)
        return (
            math.nan if mean is None else float(mean),
            float(sem) if sem is not None and 0 <= float(sem) < math.inf else None,
        )
    except (TypeError, ValueError):
        raise ElicitError(
            f"evaluate must give {name!r} as a number or as (mean, sem), not {value!r:.100}."
        ) from None
