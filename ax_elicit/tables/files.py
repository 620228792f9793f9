"""Reading users' files."""

import json
from pathlib import Path

from ax_elicit.errors import ElicitError

MAX_BYTES = 50_000_000


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ElicitError(f"{path} is larger than {MAX_BYTES // 10**6} MB.")
    return data


def decode(data: bytes, path: Path, encoding: str | None) -> str:
    """Unicode identifies itself. A guess at any other encoding could garble a text unnoticed."""
    try:
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except (UnicodeDecodeError, LookupError) as error:
        raise ElicitError(
            f"Cannot read {path} as text ({error}). Save it as UTF-8, or name its encoding, such "
            "as --encoding cp1252 for Excel on Western Windows."
        ) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path), path, encoding)
