"""A user's examples: their ids, what is shown of them, and which are held out."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, is_dataclass
from enum import Enum
from inspect import isroutine
from itertools import islice
from numbers import Real
from typing import Any

import pandas as pd

from ax_elicit.core.evaluation import clip
from ax_elicit.errors import ElicitError, StorageError
from ax_elicit.state.records import digest

#: The most examples. Every call is stored with the run, and is read again in each step of a race.
MAX_EXAMPLES = 100_000
#: The share that is held out by default, of at least `FEWEST` examples. More than `MOST` would
#: cost more calls than the search, for an interval that is already within about four points.
SHARE, FEWEST, MOST = 0.25, 8, 400
#: The most characters that are shown of one string in an example, and of the whole.
FIELD_CHARS, VIEW_CHARS = 800, 2400

Holdout = Iterable[Any] | float | None


class EvalSet:
    """Examples by id. An id follows from the content, so their order does not matter.

    Attributes:
        search, held_out: The ids of each part, in a random order that a resume repeats.
        check: Those of `held_out` that `holdout` asks for. The rest were held out before a resume.
    """

    def __init__(self, examples: Iterable[Any], holdout: Holdout) -> None:
        self._examples = _by_id(examples, "examples")
        count, self._named = len(self._examples), dict[str, Any]()
        self._share = min(SHARE, MOST / count) if count >= FEWEST else 0.0
        if isinstance(holdout, Real):
            if (isinstance(holdout, bool) and holdout) or not 0 <= float(holdout) < 1:
                raise ElicitError(f"holdout must be a list or a share below 1, not {holdout!r}.")
            self._share = float(holdout)
        elif holdout is not None:
            self._share, self._named = 0, _by_id(holdout, "holdout")
        if not self._examples.keys() - self._named.keys():
            raise ElicitError("examples must hold at least one example that is not held out.")
        self.is_chosen = holdout is not None
        self.search: list[str] = []
        self.held_out: list[str] = []
        self.check: list[str] = []

    def __getitem__(self, key: str) -> Any:
        example = self._examples[key] if key in self._examples else self._named[key]
        try:
            return _copied(example)
        except RecursionError:  # a cycle
            return example

    def view(self, key: str) -> object:
        """An example as JSON, shortened."""
        view = _shortened(json.loads(_dumped(self[key])))
        text = json.dumps(view, ensure_ascii=False)
        return view if len(text) <= VIEW_CHARS else clip(text, VIEW_CHARS)

    def split(self, seed: int, searched: Collection[str], withheld: Collection[str]) -> None:
        """Set the parts. Examples that an earlier run has `searched` or `withheld` stay there."""
        order = sorted(self._examples | self._named, key=lambda key: digest(seed, key))
        if searched and not any(key in searched for key in order):
            raise StorageError(
                "The file holds a run on other examples. Use a new path. If they are the same, "
                "pass them as plain data such as dicts, since an example is known by its content."
            )
        if used := sum(key in searched for key in self._named):
            raise ElicitError(f"{used} of the holdout's examples have been used by the search.")
        held = {key for key in order if key in withheld or key in self._named}
        wanted = min(round(self._share * len(order)) or (self._share > 0), len(order) - 1)
        free = (key for key in reversed(order) if key not in held and key not in searched)
        if self._examples.keys() >= set(searched):  # or a new one could be a searched one, edited
            held.update(list(islice(free, max(wanted - len(held), 0))))
        self.search = [key for key in order if key not in held]
        self.held_out = [key for key in reversed(order) if key in held]
        self.check = [key for key in self.held_out if key in self._named] or self.held_out[:wanted]
        if not self.search:
            raise ElicitError("All of these examples were held out before. Add others.")


def _by_id(examples: Any, name: str) -> dict[str, Any]:
    """Equal examples count once, or one could be held out while its twin is shown."""
    if isinstance(examples, pd.DataFrame):
        if examples.index.names == [None] and pd.api.types.is_string_dtype(examples.index):
            examples = examples.rename_axis("index")
        levels = [own for own in examples.index.names if own is not None and own not in examples]
        examples = examples.reset_index(levels).to_dict("records")
    if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
        raise ElicitError(f"{name} must be a list or a data frame, not {examples!r:.80}.")
    listed = list(islice(examples, MAX_EXAMPLES + 1))
    if len(listed) > MAX_EXAMPLES:
        raise ElicitError(f"{name} has more than {MAX_EXAMPLES:,} examples. Pass a sample.")
    return {digest(json.loads(_dumped(own), parse_float=_number)): own for own in listed}


def _number(digits: str) -> float:
    """One blank cell turns a column's 1 into 1.0, which must not make other examples of them."""
    return int(value) if (value := float(digits)).is_integer() else value


def _copied(value: Any) -> Any:
    """Plain data afresh, so that an evaluator that writes to an example does not change its id."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _dumped(example: object) -> str:
    try:
        return json.dumps(example, default=_plain)
    except (TypeError, ValueError, RecursionError):  # other keys than JSON has, or a cycle
        return json.dumps(repr(example))


def _plain(value: Any) -> object:
    if isinstance(value, Mapping | pd.Series):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Enum):
        return value.name
    if isroutine(value) or isinstance(value, type):
        return value.__qualname__
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__repr__ is object.__repr__ and isinstance(state := value.__getstate__(), tuple):
        return state  # it has slots, and its repr is only an address
    return getattr(value, "__dict__", None) or repr(value)


def _shortened(value: object) -> object:
    if isinstance(value, dict):
        return {clip(key, FIELD_CHARS): _shortened(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return clip(value, FIELD_CHARS) if isinstance(value, str) else value
