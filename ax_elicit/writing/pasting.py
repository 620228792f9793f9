"""Finding drafts that paste in an example, where they should state the rule behind it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ax_elicit.writing.text import canonical

#: A passage of this many characters is a copy. So is a shorter field of at least `WORDS` words.
PASSAGE, WORDS = 40, 6


def telltales(examples: Iterable[object], own: Iterable[str]) -> set[str]:
    """The passages that belong to one example alone, and not to the user's `own` texts.

    What several examples have, such as a label or a preamble, a text may well repeat.
    """
    counts = Counter(passage for example in examples for passage in set(_passages(example)))
    known = "\n".join(map(canonical, own))
    return {passage for passage, count in counts.items() if count == 1 and passage not in known}


def pastes(text: str, passages: set[str]) -> bool:
    """Whether a text has any of these `telltales`."""
    plain = canonical(text)
    return any(passage in plain for passage in passages)


def _passages(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _passages(part)
    elif isinstance(value, str):
        if len(plain := canonical(value)) < PASSAGE and len(value.split()) < WORDS:
            return
        # Every tenth start is enough, as a copy goes on for longer.
        yield from (plain[i : i + PASSAGE] for i in range(0, max(len(plain) - PASSAGE, 0) + 1, 10))
