"""Tells models apart for the reply cache. Only digests of these values are ever written."""

import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
import warnings
from types import SimpleNamespace

from ax_elicit.errors import ElicitWarning

#: The digest of each provider object when first seen. The object is kept so that its id stays its.
_FIRST_SEEN: dict[int, tuple[object, str]] = {}


def endpoint_variables(provider: str = "") -> dict[str, str]:
    """The environment variables that may decide where a litellm provider's requests go."""
    family = re.escape(provider.partition("_")[0] or "LLM")
    named = re.compile(rf"API_BASE|BASE_URL|{family}.*(URL|ENDPOINT|HOST)", re.I)
    return {name: value for name, value in os.environ.items() if named.search(name)}


def object_identity(provider: object) -> list[object]:
    """Equal for the same object, and for objects with the same code and state.

    State is read only once, as it often holds counters. Strings, such as a model's name, are
    compared every time.
    """
    if id(provider) not in _FIRST_SEEN:
        _FIRST_SEEN[id(provider)] = provider, _fingerprint(provider)
    names = {k: v for k, v in getattr(provider, "__dict__", {}).items() if isinstance(v, str)}
    return [_FIRST_SEEN[id(provider)][1], names, endpoint_variables()]


def _fingerprint(provider: object) -> str:
    try:
        state = hashlib.sha256(inspect.getsource(sys.modules[type(provider).__module__]).encode())
        pickle.dump(provider, SimpleNamespace(write=state.update))
    except Exception as error:  # pickling runs the object's own code, which may raise anything
        warnings.warn(
            f"The cache cannot tell which model a {type(provider).__name__} calls, so its replies "
            "are reused only for this very object. To reuse them later, define its class at the "
            f"top of a file and make it picklable ({type(error).__name__}).",
            ElicitWarning,
            stacklevel=2,
        )
        return uuid.uuid4().hex
    return state.hexdigest()
