"""Every stored record. Their fields, kinds and digests are the file format."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


def digest(*parts: object) -> str:
    """A short key for JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def as_seed(key: str) -> int:
    """A `digest` as a seed for torch or a sampler."""
    return int(key, 16) % 2**31


class Record(BaseModel):
    """An immutable piece of a run's stored state."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )


class Spent(Record):
    """An addition to one step's totals.

    `cost` is `None` when the model has no known price. `held` is the most that a request without
    a known bill may have cost: it counts against the limit, and is released by a negative entry.
    """

    kind: Literal["spent"] = "spent"
    round: int
    step: str
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0
    held: float = 0.0
    seconds: float = 0.0
    failed_requests: int = 0
    bad_replies: int = 0
    rejected_drafts: int = 0


class Feature(Record):
    """A property of a text, from 0 (`low` describes it) to 1 (`high` does).

    Ratings are shared between features with the same wording and `edition`.
    """

    name: str
    low: str
    high: str
    why: str
    edition: int = 0

    def anew(self, edition: int) -> "Feature":
        """The same feature, without its ratings."""
        return Feature(name=self.name, low=self.low, high=self.high, why=self.why, edition=edition)

    @cached_property
    def key(self) -> str:
        return digest(self.name, self.low, self.high, self.edition)


class Rated(Record):
    """Ratings by text digest, in the order of `features`, which are keys."""

    kind: Literal["rated"] = "rated"
    features: list[str]
    values: dict[str, list[float]]


class Judged(Record):
    """By text digest, the number of the first rule broken, or 0. `rules` is the rules' digest."""

    kind: Literal["judged"] = "judged"
    rules: str
    numbers: dict[str, int]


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
    """Each text's space, as rebuilt for the results and the setup whose digest is `key`."""

    kind: Literal["round"] = "round"
    index: int
    key: str
    spaces: dict[str, Space]


class Draft(Record):
    """A valid new text, the text it was made from, and why it was written."""

    text: str
    parent: str | None = None
    reason: str


class Candidate(Record):
    """Values for the ordinary parameters, with a target and drafts for each text.

    Every choice of one draft for each text makes an arm.

    Example:
        >>> def plan(self, history, context, n):  # for an experiment without text
        ...     return [Candidate(parameters=arm) for arm in context.quasi_random(n)]
    """

    parameters: dict[str, Any]
    targets: dict[str, list[float]] = Field(default_factory=dict)
    drafts: dict[str, list[Draft]] = Field(default_factory=dict)


class Plan(Record):
    """Candidates that were made together, when `arms` arms existed.

    A plan is reused until what `key` digests changes: the setup, the search space, the fixed
    values or the rejected arms.
    """

    kind: Literal["plan"] = "plan"
    round: int
    key: str
    arms: int
    slots: list[Candidate]


class PastResult(Record):
    """A text of an earlier experiment, as evidence for the text `name`.

    Its `score` is relative to the others of its `group`, in standard deviations.
    """

    name: str
    text: str
    group: int
    score: float


class Past(Record):
    """What is kept of the earlier experiments. The latest such record replaces the others."""

    kind: Literal["past"] = "past"
    results: list[PastResult]


class Examples(Record):
    """Further examples of an eval set by their ids, shortened. Those `held_out` are for reports.

    A held-out example is `None` until the check uses it.
    """

    kind: Literal["examples"] = "examples"
    held_out: bool
    views: dict[str, Any]


class StoredText(Record):
    name: str
    description: str | None
    seeds: list[str]
    keep: list[str]
    rules: list[str]
    max_chars: int | None
    template: str | None = None
    features: list[Feature] = Field(default_factory=list)
    has_check: bool
    inherited: list[str]


class StoredSetup(Record):
    """`model` is `None` if the name alone does not say how to reach it."""

    task: str
    texts: list[StoredText]
    method: str
    method_settings: dict[str, Any]
    batch_size: int
    max_trials: int | None = None
    random_seed: int
    client: Literal["Client", "AxClient"]
    model: str | None
    llm_settings: dict[str, Any]
    taken_over: int = 0


Entry = Spent | Rated | Judged | Past | Examples | Round | Plan


class Filing(Record):
    """Records by their number, as they are filed with a trial."""

    records: dict[int, Annotated[Entry, Field(discriminator="kind")]]


class Head(Filing):
    """What the experiment's properties hold: the setup, and the records not yet filed.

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
