"""The stored form of a run: numbered records, filed with the trials as they are made.

Each record is filed once, in the candidate metadata of the next arm, which survives JSON, SQL and
`reduced_state`. The experiment's properties hold the setup and the records not yet filed.
"""

import base64
import lzma
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

from ax.core.experiment import Experiment
from pydantic import Field

from ax_elicit.errors import ElicitWarning, StorageError
from ax_elicit.llm import Spent
from ax_elicit.plugin.setup import StoredSetup
from ax_elicit.records import Record
from ax_elicit.space.features import Feature
from ax_elicit.space.ratings import Rated
from ax_elicit.writing.judge import Judged
from ax_elicit.writing.writer import Draft

KEY = "ax_elicit"
#: Version 2 adds the record `Judged` and the `template` of a text.
VERSION = 2


class Space(Record):
    """One text's features in a round.

    Args:
        error: Cross-validated MSE over the mean predictor's.
        defined_at: How many arms had results when features were last proposed.
    """

    features: list[Feature]
    error: float
    defined_at: int


class Round(Record):
    """The space as rebuilt for the results and setup that `key` stands for."""

    kind: Literal["round"] = "round"
    index: int
    key: str
    spaces: dict[str, Space]


class Slot(Record):
    """The makings of an arm: ordinary parameters, and each text's target and drafts."""

    parameters: dict[str, Any]
    targets: dict[str, list[float]] = Field(default_factory=dict)
    drafts: dict[str, list[Draft]]


class Plan(Record):
    """Slots written together, when `arms` arms existed. They hold while `key` does."""

    kind: Literal["plan"] = "plan"
    round: int
    key: str
    arms: int
    slots: list[Slot]


Entry = Spent | Rated | Judged | Round | Plan


class Filing(Record):
    """Records by their number."""

    records: dict[int, Annotated[Entry, Field(discriminator="kind")]]


class Head(Filing):
    """What the experiment's properties hold.

    Args:
        count: How many records there are in all.
        values: Each `TextParameter`'s value, which SQL has no room for.
        replies: Replies that unfinished work has paid for.
        setbacks: How often the replies were of no use, so that they are not replayed.
    """

    count: int
    setup: StoredSetup
    values: dict[str, str]
    replies: dict[str, str]
    setbacks: int


F = TypeVar("F", bound=Filing)
E = TypeVar("E", bound=Entry)


def pack(filing: Filing) -> dict[str, Any]:
    """Compressed, as near-twin drafts of a long text would overflow MySQL's 64 kB columns."""
    data = lzma.compress(filing.model_dump_json().encode(), preset=1)
    return {"version": VERSION, "xz": base64.b64encode(data).decode()}


def check_version(stored: Any) -> None:
    """Raise unless `stored` is in a format that this release reads."""
    version = stored.get("version") if isinstance(stored, Mapping) else None
    if not isinstance(version, int) or version < 1:
        raise StorageError("The stored state of ax-elicit is corrupt: it has no format version.")
    if version > VERSION:
        raise StorageError(
            f"The run was stored in format version {version} by a later ax-elicit; this one reads "
            f"up to version {VERSION}. Upgrade ax-elicit."
        )


def unpack(kind: type[F], stored: Any) -> F:
    check_version(stored)
    try:
        filing = kind.model_validate_json(lzma.decompress(base64.b64decode(stored["xz"])))
    except (KeyError, TypeError, ValueError, lzma.LZMAError) as error:
        raise StorageError(f"The stored state of ax-elicit is corrupt: {error!s:.200}") from error
    if isinstance(filing, Head) and stored["version"] == 1:
        settings = filing.setup.llm_settings
        if settings.get("timeout") == 60:  # the default then, which reasoning models outlast
            del settings["timeout"]
    return filing


def _filings(experiment: Experiment) -> Iterator[Any]:
    for trial in experiment.trials.values():
        for run in trial.generator_runs:
            for metadata in (run.candidate_metadata_by_arm_signature or {}).values():
                if metadata and KEY in metadata:
                    yield metadata[KEY]


class Journal:
    """All records of one experiment, in order. Threads may append."""

    def __init__(self, experiment: Experiment, head: Head | None) -> None:
        self.count = head.count if head else 0
        self._lock = threading.Lock()
        self._numbers: dict[str, set[int]] = {}  # of the records in each filing seen
        records = dict(head.records) if head else {}
        for stored in _filings(experiment):
            filed = unpack(Filing, stored).records
            self._numbers[stored["xz"]] = set(filed)
            records |= filed
        self._records = dict(sorted(records.items()))
        self.count = max(self.count, max(records, default=-1) + 1)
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

    def unfiled(self, experiment: Experiment) -> dict[int, Entry]:
        """The records that no trial of the experiment holds."""
        filed = set().union(*(self._numbers.get(f["xz"], ()) for f in _filings(experiment)))
        with self._lock:
            return {n: entry for n, entry in self._records.items() if n not in filed}

    def file(self, records: dict[int, Entry]) -> dict[str, Any]:
        """Candidate metadata that holds `records`."""
        stored = pack(Filing(records=records))
        self._numbers[stored["xz"]] = set(records)
        return {KEY: stored}
