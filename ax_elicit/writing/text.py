"""The user's description of a free-text parameter."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from ax_elicit.errors import ElicitError, require_count
from ax_elicit.state import records
from ax_elicit.writing.dialects import DIALECTS, DialectName

#: The most characters in a text or a task description.
MAX_CHARS = 100_000
#: The stored reason for a feature that the user has named.
NAMED_BY_USER = "You named it."


@dataclass(frozen=True)
class Feature:
    """A feature that you know to matter. It is always modelled and reported.

    Args:
        low, high: What a text is like at 0 and at 1.
        rate: Gives a text's value from 0 to 1, in place of the LLM.

    Example:
        >>> Feature("length", low="Short", high="Long", rate=lambda text: min(len(text) / 80, 1))
    """

    name: str
    _: KW_ONLY
    low: str
    high: str
    rate: Callable[[str], float] | None = None

    def __post_init__(self) -> None:
        for part in ("name", "low", "high"):
            require_text(f"A Feature's {part}", getattr(self, part))
        if self.rate is not None and not callable(self.rate):
            raise ElicitError(f"rate of {self.name!r} must be a function, not {self.rate!r}.")

    @property
    def record(self) -> records.Feature:
        return records.Feature(name=self.name, low=self.low, high=self.high, why=NAMED_BY_USER)


@dataclass(frozen=True)
class Text:
    """A free-text parameter.

    Args:
        name: The parameter's name in Ax.
        description: What kind of text this is, such as "an email subject line".
        seeds: Texts to evaluate first, unchanged. New texts keep their placeholders, structure,
            links and language.
        keep: Passages that every text contains word for word.
        rules: Policies in words, such as "Never promise a refund". The LLM judges every text
            against them.
        check: Returns a reason to reject a text, or `None`.
        max_chars: The longest text allowed. By default it follows the seeds: twice the longest
            headline, or else 1.5 times the longest seed and 400 characters more.
        template: How placeholders are filled in: `"format"`, `"dollar"`, `"percent"`, `"jinja"`,
            `"liquid"`, `"handlebars"` or `"none"`. By default it is inferred from the seeds.
        features: Features that you know to matter.

    Raises:
        ElicitError: A setting is not valid.

    Example:
        >>> Text("prompt", seeds=["Route this ticket: {ticket}"], rules=["Never promise a refund"])
    """

    name: str
    _: KW_ONLY
    description: str | None = None
    seeds: Sequence[str] = ()
    keep: Sequence[str] = ()
    rules: Sequence[str] = ()
    check: Callable[[str], str | None] | None = None
    max_chars: int | None = None
    template: DialectName | None = None
    features: Sequence[Feature] = ()

    def __post_init__(self) -> None:
        require_text("A Text's name", self.name)
        if self.description is not None:
            require_text(f"The description of {self.name!r}", self.description)
        for name in ("seeds", "keep", "rules"):
            values = getattr(self, name)
            if isinstance(values, str | bytes) or not isinstance(values, Iterable):
                raise ElicitError(
                    f"{name} of {self.name!r} must be a list of strings, as in {name}=['...']."
                )
            values = tuple(values)
            for value in values:
                require_text(f"Each entry in {name} of {self.name!r}", value)
            object.__setattr__(self, name, tuple(dict.fromkeys(map(str, values))))
        if self.check is not None and not callable(self.check):
            raise ElicitError(f"check of {self.name!r} must be a function, not {self.check!r}.")
        features = tuple(self.features) if isinstance(self.features, Iterable) else (None,)
        names = {f.name.casefold() for f in features if isinstance(f, Feature)}
        if len(names) < len(features):
            raise ElicitError(
                f"features of {self.name!r} must be a list of Features with distinct names."
            )
        object.__setattr__(self, "features", features)
        if self.template not in (None, *DIALECTS):
            raise ElicitError(f"template must be one of {list(DIALECTS)}, not {self.template!r}.")
        if self.max_chars is not None:
            require_count("max_chars", self.max_chars)
            if self.max_chars > MAX_CHARS:
                raise ElicitError(f"max_chars can be at most {MAX_CHARS:,}.")

    @property
    def has_functions(self) -> bool:
        """Whether it holds a function of the user's, which cannot be stored."""
        return any([self.check, *(feature.rate for feature in self.features)])


def require_text(what: str, value: object) -> None:
    """Raise unless `value` is a string with content, within the size limit."""
    if not isinstance(value, str) or not value.strip():
        raise ElicitError(f"{what} must be a string that is not empty, not {value!r:.80}.")
    if len(value) > MAX_CHARS:
        raise ElicitError(f"{what} can have at most {MAX_CHARS:,} characters, not {len(value):,}.")
    if value != value.encode(errors="replace").decode():
        raise ElicitError(f"{what} must be valid Unicode. Was it read with the wrong encoding?")


def canonical(text: str) -> str:
    """The form in which texts that differ only in case and spacing are equal."""
    return "".join(unicodedata.normalize("NFC", text).casefold().split())
