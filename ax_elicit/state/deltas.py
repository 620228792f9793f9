"""A snapshot that is kept up to date in place, and is valid JSON at every moment.

The snapshot's experiment is wrapped in an object whose last member is a long string of blanks.
Each delta overwrites the next blanks. It lists changes to the whole snapshot as `[path, value]`,
and is compressed, put in base64 and ended with a comma. A write that is cut short leaves a blank
before that comma, and readers stop at the first blank.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any

from ax_elicit.errors import StorageError
from ax_elicit.state.versions import VERSION, check_version

#: The blanks as a share of the snapshot. A fixed share is used up at ever longer intervals, so
#: that the bytes written grow linearly with the run. Deltas are compressed, and need little.
PADDING = 0.25
_CLOSING = b'"}}'


def delta(old: dict[str, Any], new: dict[str, Any]) -> bytes:
    """What turns one parsed snapshot into the other. It is empty if they are equal."""
    changes = list(_changes(old, new, []))
    return base64.b64encode(zlib.compress(json.dumps(changes).encode())) + b"," if changes else b""


def _changes(old: Any, new: Any, path: list[str | int]) -> Iterator[tuple[list[str | int], Any]]:
    if old is new or old == new:  # every parsed NaN is the same object, though unequal to itself
        return
    if isinstance(old, list) and isinstance(new, list):
        before, after = dict(enumerate(old)), dict(enumerate(new))
    else:
        before, after = old, new
    if type(old) is type(new) and isinstance(before, dict) and before.keys() <= after.keys():
        for key, value in after.items():
            if key in before:
                yield from _changes(before[key], value, [*path, key])
            else:
                yield [*path, key], value
    else:
        yield path, new


def padded(snapshot: dict[str, Any], kind: str, first: bytes) -> tuple[bytes, range]:
    """A file's content with the `first` delta in place, and the positions of its blanks.

    Args:
        kind: The wrapper's `__type`, under which Ax finds its decoder.
    """
    rest = {key: value for key, value in snapshot.items() if key != "experiment"}
    wrapped = {"__type": kind, "version": VERSION, "experiment": snapshot["experiment"]}
    empty = json.dumps(rest | {"experiment": wrapped | {"deltas": ""}}).encode()
    opening = empty.removesuffix(_CLOSING) + first
    blanks = range(len(opening), len(opening) + int(PADDING * len(empty)))
    return opening + b" " * len(blanks) + _CLOSING, blanks


def apply_deltas(snapshot: dict[str, Any]) -> None:
    """Make a parsed file a plain snapshot. Changes to parts that it lacks are passed over."""
    wrapped = snapshot["experiment"]
    if "deltas" not in wrapped:
        return
    check_version(wrapped)
    snapshot["experiment"] = wrapped["experiment"]
    for stored in wrapped["deltas"].partition(" ")[0].split(",")[:-1]:
        try:
            changes = json.loads(zlib.decompress(base64.b64decode(stored, validate=True)))
        except (ValueError, zlib.error) as error:  # zlib has a checksum
            raise StorageError(f"The run's latest changes are corrupt: {error}") from error
        for path, value in changes:
            if path[0] in snapshot:
                _put(snapshot, path, value)


def _put(parent: Any, path: list[Any], value: Any) -> None:
    for key in path[:-1]:
        parent = parent[key]
    if isinstance(parent, list) and path[-1] == len(parent):
        parent.append(value)
    else:
        parent[path[-1]] = value
