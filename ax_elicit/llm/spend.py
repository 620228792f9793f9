"""What a run has spent, and the limits on it."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from ax_elicit.errors import SpendLimitError
from ax_elicit.llm.settings import LLM
from ax_elicit.state.records import Spent


def spend_table(entries: Iterable[Spent]) -> pd.DataFrame:
    """Totals by round and step."""
    columns = [name for name in Spent.model_fields if name not in ("kind", "held")]
    table = pd.DataFrame([dict(entry) for entry in entries], columns=columns)
    groups = table.astype({"cost": float}).groupby(["round", "step"], sort=False, as_index=False)
    return groups.sum(skipna=False)


class Ledger:
    """Counts spend across threads and admits only the requests that fit the limits."""

    def __init__(self, past: Iterable[Spent], keep: Callable[[Spent], None]) -> None:
        self._keep = keep
        self._requests = 0
        self._cost = 0.0
        self._in_flight = 0
        self._changed = threading.Condition()
        for entry in past:
            self._count(entry)

    def _count(self, entry: Spent) -> None:
        self._requests += entry.requests
        self._cost += (entry.cost or 0.0) + entry.held

    def add(self, round: int, step: str, **amounts: Any) -> None:
        """Add `amounts`, which are fields of `Spent`, to a step of a round."""
        entry = Spent(round=round, step=step, **amounts)
        with self._changed:
            self._count(entry)
            self._keep(entry)

    @contextmanager
    def admit(
        self, llm: LLM, round: int, step: str, wanted: float, needed: float
    ) -> Iterator[float]:
        """Count a request before it is sent, and hold dollars for it until it is billed.

        Yields the amount held. That is `wanted`, or else all that is left once the other requests
        are billed, provided that it covers `needed`.
        """
        limit = math.inf if llm.max_cost is None else llm.max_cost
        with self._changed:
            self._changed.wait_for(lambda: wanted <= limit - self._cost or not self._in_flight)
            held = min(wanted, limit - self._cost)
            if held < needed:
                raise SpendLimitError(
                    f"The next request could cost ${needed:.4f}, and ${self._cost:.4f} of "
                    f"max_cost=${limit:g} is spent, counting requests with no known bill at their "
                    "worst. Configure a higher limit to go on."
                )
            if llm.max_requests is not None and self._requests >= llm.max_requests:
                raise SpendLimitError(
                    f"All of max_requests={llm.max_requests} are spent. "
                    "Configure a higher limit to go on."
                )
            self._in_flight += 1
            self.add(round, step, requests=1, held=held)
        try:
            yield held
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
