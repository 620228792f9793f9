"""The format's version, packing records for storage, and migrating those of earlier releases."""

import base64
import lzma
from collections.abc import Mapping
from typing import Any, TypeVar

from ax_elicit.errors import StorageError
from ax_elicit.state.records import Filing, Head, StoredSetup

#: The name under which our state stands in a file, in properties and in candidate metadata.
KEY = "ax_elicit"
VERSION = 2

F = TypeVar("F", bound=Filing)


def pack(filing: Filing) -> dict[str, Any]:
    """Compress records, since near-twin drafts of a long text would overflow MySQL's columns."""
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
    """Read what `pack` wrote, in this release or an earlier one."""
    check_version(stored)
    try:
        filing = kind.model_validate_json(lzma.decompress(base64.b64decode(stored["xz"])))
    except (KeyError, TypeError, ValueError, lzma.LZMAError) as error:
        raise StorageError(f"The stored state of ax-elicit is corrupt: {error!s:.200}") from error
    if isinstance(filing, Head) and stored["version"] == 1:
        _migrate_version_1(filing.setup)
    return filing


def _migrate_version_1(setup: StoredSetup) -> None:
    if setup.llm_settings.get("timeout") == 60:  # its default, which reasoning models outlast
        del setup.llm_settings["timeout"]
    gone = ["exact_fits", "rank_drafts", "max_features", "text_kernel"]
    if setup.method == "elicit":
        gone += ["feature_sets", "refinements", "tolerance"]
        gone += ["history"] * (setup.method_settings.get("history") == 8)  # its default too
    for name in gone:
        setup.method_settings.pop(name, None)
