"""What an evaluation came to."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.state.records import Record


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
