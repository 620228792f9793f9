"""The LLAMBO authors' GPT-3.5 runs on Bayesmark, whose first five trials are the shared starts."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.llambo.tasks import task_of
from benchmarks.simulated import SimulatedLLM


@cache
def _rows(path: Path) -> pd.DataFrame:
    rows = pd.read_json(path, lines=True, precise_float=True).sort_values("trial")
    return rows.assign(task=rows["dataset"] + "/" + rows["model"])


def recorded_run(path: Path | None, task: str, seed: int) -> tuple[list[dict], list[float]]:
    """A run's configurations, moved inside their ranges, and its scores. Empty if there is none."""
    if path is None:
        return [], []
    rows = _rows(path).query("task == @task and seed == @seed")
    parameters = task_of(task).parameters
    configurations = [
        {p.name: p.cast(np.clip(values[p.name], p.lower, p.upper)) for p in parameters}
        for values in rows["parameters"]
    ]
    return configurations, rows["cv_score"].tolist()


class ReplayedLLM(SimulatedLLM):
    """Offers a recorded run's proposals in their own order, and none before its trial is due.

    Each was made in view of the scores of all before it. So it is offered only once the search has
    paid for those too.

    Args:
        tried: The running search's configurations.
    """

    def __init__(self, record: list[dict], tried: list[dict]) -> None:
        super().__init__()
        self._record, self._tried = record, tried

    def sample(self, text, properties, rng) -> dict:
        due = self._record[: len(self._tried) + 1]
        return {"configurations": [values for values in due if values not in self._tried][:1]}
