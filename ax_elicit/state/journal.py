"""A run's records, in order.

Each record is filed once, in the candidate metadata of the next arm, which survives JSON, SQL and
`reduced_state`. Until then it is kept in the `Head`.
"""

import threading
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

from ax_elicit.errors import ElicitWarning
from ax_elicit.state.records import Entry, Filing, Head
from ax_elicit.state.versions import pack, unpack

E = TypeVar("E", bound=Entry)


class Journal:
    """All records of one experiment. Threads may append.

    Args:
        filings: The packed records that the experiment's trials hold.
    """

    def __init__(self, head: Head | None = None, filings: Iterable[Any] = ()) -> None:
        self._lock = threading.Lock()
        self._numbers: dict[str, set[int]] = {}  # of the records in each filing seen
        records = dict(head.records) if head else {}
        for stored in filings:
            filed = unpack(Filing, stored).records
            self._numbers[stored["xz"]] = set(filed)
            records |= filed
        self._records = dict(sorted(records.items()))
        self.count = max(head.count if head else 0, max(records, default=-1) + 1)
        if len(records) < self.count:
            warnings.warn(
                f"{self.count - len(records)} stored records are missing, as when trials were "
                "removed. Results are intact, but spend is undercounted and some texts will be "
                "rated again.",
                ElicitWarning,
                stacklevel=2,
            )

    def append(self, entry: Entry) -> None:
        with self._lock:
            self._records[self.count] = entry
            self.count += 1

    def all(self, kind: type[E]) -> list[E]:
        with self._lock:
            return [entry for entry in self._records.values() if type(entry) is kind]

    def unfiled(self, filings: Iterable[Any]) -> dict[int, Entry]:
        """The records that none of `filings` holds."""
        filed = set().union(*(self._numbers.get(stored["xz"], ()) for stored in filings))
        with self._lock:
            return {n: entry for n, entry in self._records.items() if n not in filed}

    def file(self, records: dict[int, Entry]) -> dict[str, Any]:
        """Pack `records` for a trial."""
        stored = pack(Filing(records=records))
        self._numbers[stored["xz"]] = set(records)
        return stored
