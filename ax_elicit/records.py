"""What stored records have in common."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable piece of a run's stored state. Its fields are part of the file format."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )


def digest(*parts: object) -> str:
    """A short key for JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def as_seed(key: str) -> int:
    """A `digest` as a seed for torch or a sampler."""
    return int(key, 16) % 2**31
