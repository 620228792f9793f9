"""What a text must obey, as far as that can be told without an LLM. `judge` has the rest."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

from ax_elicit.errors import ElicitError
from ax_elicit.llm import quote
from ax_elicit.writing import sections
from ax_elicit.writing.language import Language
from ax_elicit.writing.placeholders import Placeholders, without_placeholders
from ax_elicit.writing.structure import Structures
from ax_elicit.writing.text import MAX_CHARS, Text

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd\ud800-\udfff]")
#: The default length where the user has supplied no text to go by.
UNSEEDED_CHARS = 1000
#: A subject line or a headline may always grow to this, which is about what an inbox shows.
HEADLINE_CHARS = 80
#: Any other text may grow by half, and by a few sentences more, which a bland seed needs.
SENTENCES_CHARS = 400
#: The most parts of a text's structure that the writer is told to keep, by name.
PARTS_SHOWN = 20


class Rules:
    """The rules of one text parameter.

    Args:
        references: The user's own texts, which set the placeholders, structure and language.
        supplied: The other texts that the user supplied. They count for the length and the lines.
    """

    def __init__(
        self, text: Text, references: Sequence[str], task: str, supplied: Sequence[str] = ()
    ) -> None:
        self.text = text
        self.task = task
        self.supplied = supplied
        self.references = references
        self.original = references[0] if references else None
        self.language = Language(references, task)
        self._demands = "\n".join([text.description or "", *text.keep])
        self.placeholders = Placeholders(references, self._demands, task, text.template)
        own = [t.strip() for t in (*references, *supplied)]
        single = bool(own) and all(len(t.splitlines()) == 1 for t in own)
        headlines = single and 2 * sum(map(_is_headline, own)) > len(own)
        #: A sentence with placeholders is a prompt or a message, which may well grow more lines.
        #: So may a text that has been given room for paragraphs.
        self.one_line = headlines or (single and not self.placeholders.allowed)
        self.one_line &= (text.max_chars or 0) <= UNSEEDED_CHARS
        longest = max([sum(map(len, text.keep)), *map(len, (*references, *supplied))])
        if headlines:
            default = max(2 * longest, HEADLINE_CHARS)
        else:
            default = max(longest * 3 // 2 + SENTENCES_CHARS, 0 if own else UNSEEDED_CHARS)
        self.max_chars = text.max_chars or min(default, MAX_CHARS)
        self._check = cache(text.check or (lambda text: None))
        #: The user's own raters, by feature. Each sees a text once.
        self.raters = {f.record: cache(f.rate) for f in text.features if f.rate}
        self._faults: dict[str, str | None] = {}

    @cached_property
    def _structures(self) -> Structures:
        filled = [self.placeholders.filled(text) for text in self.references]
        return Structures(filled, "\n\n".join([self.task, self._demands, *self.text.rules]))

    def view(self, text: str) -> str:
        """What an LLM reads of `text`."""
        return sections.view(text, self.original)

    @property
    def edits(self) -> bool:
        """Whether texts are shown as changes to the original."""
        return len(self.original or "") > sections.LONG

    def requirements(self) -> list[str]:
        """What a text must say, as the writer is told it."""
        required = list(dict.fromkeys(p.tag for p in self.placeholders.required if p.tag))
        optional = list(dict.fromkeys(p.tag for p in self.placeholders.allowed if p.tag))
        optional = [tag for tag in optional if tag not in required]
        lines = [
            required and f"Include these placeholders, spelled exactly so: {quote(required)}",
            optional and f"You may use these placeholders: {quote(optional)}",
            *(f"Include this passage word for word: {quote(p)}" for p in self.text.keep),
            *(f"Obey this rule: {quote(rule)}" for rule in self.text.rules),
            self.language.requirement,
        ]
        return [line for line in lines if isinstance(line, str)]

    def form(self) -> list[str]:
        """What form a text must have, as the writer is told it."""
        placeholders = self.placeholders
        lines = [
            placeholders.dialect.advice and f"{placeholders.dialect.advice}.",
            any(p.place for p in placeholders.allowed)
            and "Keep each conditional or loop whole, with the same placeholders inside it.",
            *(f"Keep {part}." for part in self._structures.required[:PARTS_SHOWN]),
            self.one_line and "Write one line, with no line break.",
            f"Stay within {self.max_chars} characters.",
        ]
        return [line for line in lines if line and isinstance(line, str)]

    def declared_fault(self, text: str) -> str | None:
        """Which of `keep`, `max_chars`, `template` and `check` the text breaks, if any."""
        if self.text.max_chars and (fault := self._length_fault(text)):
            return fault
        for passage in self.text.keep:
            if passage not in text:
                return f"it lacks the passage to keep {quote(passage)}"
        return self.placeholders.syntax_fault(text) or self.check_fault(text)

    def check_fault(self, text: str) -> str | None:
        """What the user's `check` says against the text, if anything."""
        try:
            reason = self._check(text)
        except Exception as error:
            raise ElicitError(
                f"The check of {self.text.name!r} raised {error!r} on {text[:80]!r}. "
                "It should return a reason to reject a text, or None."
            ) from error
        if reason is not None and not isinstance(reason, str):
            raise ElicitError(
                f"The check of {self.text.name!r} returned {reason!r}. "
                "It should return a reason to reject a text, as a string, or None."
            )
        return f"the check says {quote(reason)}" if reason else None

    def shipping_fault(self, text: str) -> str | None:
        """Why a text cannot go live. The references are not held to what is inferred from them."""
        if text not in self._faults:
            fault = None
            if text not in self.references:
                fault = self.placeholders.fault(text)
                fault = fault or self._structures.fault(self.placeholders.filled(text))
            self._faults[text] = fault or self.declared_fault(text)
        return self._faults[text]

    def fault(self, text: str) -> str | None:
        """Why a draft cannot be proposed."""
        if not any(map(str.isalnum, text)) and (
            not text.strip(" .…\n") or all(any(map(str.isalnum, r)) for r in self.references)
        ):
            return "it is empty"
        for character in _UNPRINTABLE.findall(text):
            if not any(character in reference for reference in self.references):
                return f"it has the unprintable character U+{ord(character):04X}"
        if self.one_line and len(text.strip().splitlines()) > 1:
            return "it has more than one line"
        return self._length_fault(text) or self.shipping_fault(text)

    def _length_fault(self, text: str) -> str | None:
        if len(text) > self.max_chars:
            return f"it has {len(text)} characters, and the limit (max_chars) is {self.max_chars}"
        return None


def _is_headline(line: str) -> bool:
    """Whether a line ends as a subject line does: with no full stop, and no slot for an input."""
    words = without_placeholders(line)
    if ":  " in words:
        return False
    if words.endswith(" "):  # "Summarize {text}" is a prompt, but "Welcome, {name}" is not
        return words.rstrip().endswith(",")
    return not line.endswith((".", "。", ":", "：", ">", "]", "}"))
