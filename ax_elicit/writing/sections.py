"""Long texts: editing them by section, and reading only where they differ."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

#: A text with more characters than this is edited, not rewritten.
EDITED = 1500
#: Past this, texts are so alike that the rater and the judge read only their changes.
LONG = 4000
SECTION_CHARS = 500
#: A line or a sentence with the space after it; failing that, a run of words or characters.
_PIECE = re.compile(r".{0,400}?(?:\n\s*|[.!?](?=\s)\s*|[。！？]\s*|\Z)|.{1,400}\s+|.{1,400}", re.S)


def _pieces(text: str) -> list[str]:
    return [piece for piece in _PIECE.findall(text) if piece]


def split(text: str) -> list[str]:
    """Paragraphs, with long ones broken up. Joined, they are the text byte for byte."""
    sections: list[str] = []
    for piece in _pieces(text):
        if (
            sections
            and len(sections[-1]) + len(piece) <= SECTION_CHARS
            and not re.search(r"\S[^\S\n]*\n\s*\n\s*\Z", sections[-1])
        ):
            sections[-1] += piece
        else:
            sections.append(piece)
    return sections


def spaced_like(model: str, text: str) -> str:
    """`text` with the leading and trailing white space of `model`."""
    start = len(model) - len(model.lstrip())
    return model[:start] + text.strip() + model[start + len(model.strip()) :]


def edit(sections: list[str], changes: Mapping[int, str]) -> str:
    """Replace sections by their number, from 1. An empty replacement deletes one."""
    return "".join(
        section if new is None else new.strip() and spaced_like(section, new)
        for number, section in enumerate(sections, 1)
        for new in [changes.get(number)]
    )


def changes(original: str, text: str) -> Iterator[tuple[str, str]]:
    """The passages that differ, as (before, after)."""
    from rapidfuzz.distance import Indel

    old, new = _pieces(original), _pieces(text)
    matched = Indel.opcodes([p.strip() for p in old], [p.strip() for p in new])
    i = j = 0
    for block in matched.as_matching_blocks():
        if (i, j) != (block.a, block.b):
            yield "".join(old[i : block.a]).strip(), "".join(new[j : block.b]).strip()
        i, j = block.a + block.size, block.b + block.size


@lru_cache(maxsize=1024)
def view(text: str, original: str | None, long: int = LONG) -> str:
    """What an LLM reads of a text: its changes to a long original, if that is shorter."""
    if original is None or len(original) <= long:
        return text
    lines = [
        f"Replaced: {before}\nWith: {after}"
        if before and after
        else f"Added: {after}"
        if after
        else f"Removed: {before}"
        for before, after in changes(original, text)
    ]
    summary = "\n".join(["[The long original, with these changes]", *lines])
    return min(text, summary if lines else "[The long original, unchanged]", key=len)


def excerpt(text: str, others: Iterable[str], length: int) -> str:
    """Up to `length` characters of a text, from just before it parts with the most alike other."""
    from rapidfuzz.distance import Prefix

    shared = max((Prefix.similarity(text, other) for other in others if other != text), default=0)
    start = max(min(shared - length // 4, len(text) - length), 0)
    return "…" * (start > 0) + text[start : start + length] + "…" * (start + length < len(text))
