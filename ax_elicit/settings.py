"""Validating settings. Each type carries the words that an error uses for it."""

from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from ax_elicit.errors import ElicitError

Count = Annotated[int, Field(ge=1), "a whole number of at least 1"]
CountOrZero = Annotated[int, Field(ge=0), "a whole number of at least 0"]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), "a number of at least 0"]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), "a positive number"]
Switch = Annotated[bool, "True or False"]
Strings = Annotated[dict[str, str], "a dict of strings"]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def require(name: str, value: object, kind: Any) -> None:
    """Raise an `ElicitError` that names the setting, unless `value` is of the type `kind`."""
    try:
        _adapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        notes = [
            note for own in (kind, *get_args(kind)) for note in getattr(own, "__metadata__", ())
        ]
        words = next((note for note in notes if isinstance(note, str)), None)
        words = words or error.errors()[0]["msg"].removeprefix("Input should be ")
        raise ElicitError(f"{name} must be {words}, not {value!r:.80}.") from None


def validate(settings: Any, *skipped: str) -> None:
    """Check a dataclass's fields against their annotations, but for those `skipped`."""
    kinds = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        if field.name not in skipped:
            require(field.name, getattr(settings, field.name), kinds[field.name])
