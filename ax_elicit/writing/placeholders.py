"""The placeholders that a draft must keep: those of its template dialect, and merge tags."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ax_elicit.writing import markdown
from ax_elicit.writing.dialects import DIALECTS, Dialect, DialectName, Span

_BLANK = r"(?:(?:first|last|user)?name|company|product|date|link|url|insert)"
#: The tags of mail and ad tools, which publish no parser.
_MERGE_TAGS = [
    r"\*\|[^|\n]{1,200}\|\*",  # Mailchimp
    r"%%(?:\w+|=.{1,200}?=|\[(?s:.{1,500}?)\])%%|%[A-Z][A-Z_-]{2,}%",  # Salesforce, ActiveCampaign
    r"\{(?:[!=]|(?i:keyword|customizer|location|countdown)[:.(])[^{}\n]{1,200}\}",  # Google Ads
    rf"(?i:\[(?:\w+[ _]){{0,3}}{_BLANK}(?:[ _]\w+){{0,3}}(?:,fallback=[^]]*)?\])(?!\()",  # by hand
]
#: What looks like a field, whatever fills it in. It tells which dialects are worth trying, and
#: covers those that have no parser here, such as Go's templates or a plain `str.replace`.
_FIELDS = [
    r"\{\{\{[^{}]{1,200}\}\}\}|\{\{(?:\$\{\w+\}|[^{}]){1,500}\}\}|\{%.{1,500}?%\}",
    r"\$?\{[^\W\d][\w.\[\]-]*(?: \w+){0,3}(?:![rsa])?(?::[^\s{}]+|:%[^{}]+)?\}",
    r'(?<![\w$/])\$[a-z_]\w+(?![\w$]|"\s*:)',  # not $HOME, $TSLA, $x$ or a JSON key
    r"%\(\w+\)[-#0+.\d]*[a-z]",
]
_MERGE_TAG = re.compile("|".join(_MERGE_TAGS))
_ANY_TAG = re.compile("|".join([*_MERGE_TAGS, *_FIELDS]))
#: Fields without a name are too common in plain text to count, unless their dialect can parse it.
_UNNAMED = re.compile(r"(?<![\w\])])\{\d*(?::[^\s{}]+)?\}|%(?:\.\d)?[sdf]\b")

_BLOCKS = "if|unless|for|case|capture|with|block|macro|filter|call|raw|comment|set|assign"
_OPENS = re.compile(
    rf"\{{%\W*({_BLOCKS})\b|\{{\{{[-~]?\s*([#^]\s*\w[^#]*$|(if|range|with) )"
    r"|\*\|(IF|IFNOT|INTERESTED):"
)
_BRANCHES = re.compile(r"(\{%\W*|\{\{[-~]?\s*|\*\|)(?i:else|elif|elsif|elseif|when)\b")
_CLOSES = re.compile(r"\{%\W*end|\{\{[-~]?\s*(/|end\W*$)|\*\|END:")


#: How many of the enclosing blocks tell where a tag stands. This bounds the work on deep nesting.
_DEEPEST = 8


class Placeholder(NamedTuple):
    """A tag as it is spelled, and where it must stand. An empty tag marks a block left open."""

    tag: str
    place: str = ""

    def __str__(self) -> str:
        return f"{self.tag} ({self.place})" if self.place else self.tag


def without_placeholders(text: str) -> str:
    """The words of a text."""
    return _ANY_TAG.sub(" ", text)


def _parse(dialect: Dialect, text: str) -> list[Span]:
    try:
        return list(dialect.parse(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _infer(texts: Sequence[str]) -> Dialect:
    """The dialect that parses all the texts and accounts for most of what looks like a field."""
    signs = [
        {match.start() for pattern in (_ANY_TAG, _UNNAMED) for match in pattern.finditer(prose)}
        for prose in map(markdown.prose, texts)
    ]
    best, most = DIALECTS["none"], 0
    for dialect in DIALECTS.values():
        if most == sum(map(len, signs)):
            break
        with suppress(ValueError):
            found = sum(
                start in own or (start - 1 in own and text[start - 1] == "$")  # as in ${price}
                for text, own in zip(texts, signs, strict=True)
                for start, _ in _parse(dialect, text)
            )
            if found > most:
                best, most = dialect, found
    return best


class Placeholders:
    """What the reference texts imply: all that they share is required, and nothing is added.

    Without references, the placeholders in `demands` are required and those in `task` allowed.

    Args:
        template: The dialect, if the user names it. Nothing else then counts but merge tags.
    """

    def __init__(
        self, references: Sequence[str], demands: str, task: str, template: DialectName | None
    ) -> None:
        texts = references or [demands]
        self.dialect = DIALECTS[template] if template else _infer(texts)
        self._others = _MERGE_TAG if template else _ANY_TAG
        found = [self.find(text) for text in texts]
        if 2 * sum(map(bool, found)) >= len(found):  # a stray plain text makes nothing optional
            found = list(filter(None, found))
        mentioned = [] if references else self.find(task)
        self.allowed = list(dict.fromkeys(p for own in [*found, mentioned] for p in own))
        self.required = [p for p in found[0] if all(p in own for own in found[1:])]

    def _spans(self, text: str) -> list[Span]:
        spans: list[Span] = []
        with suppress(ValueError):
            spans = _parse(self.dialect, text)
        rest = list(markdown.prose(text))
        for start, end in spans:
            rest[start:end] = "\0" * (end - start)
        for match in self._others.finditer("".join(rest)):
            is_escaped_json = "{" in self.dialect.doubled and re.match(r'\{\{[^}]*[":,]', match[0])
            if not is_escaped_json and "\0" not in match[0]:
                spans.append(match.span())
        return sorted(spans)

    def find(self, text: str) -> list[Placeholder]:
        """The distinct placeholders of a text, each with the blocks that enclose it."""
        found, blocks, unnamed = [], list[str](), 0
        for start, end in self._spans(text):
            tag = text[start:end]
            place = f"after {' '.join(blocks[-_DEEPEST:])}" if blocks else ""
            if re.match(r"\{[}:!]|%[^(]", tag) and not _MERGE_TAG.match(tag):
                place = f"number {(unnamed := unnamed + 1)}"
            found.append(Placeholder(tag, place))
            if _OPENS.match(tag):
                blocks.append(tag)
            elif blocks and _BRANCHES.match(tag):
                blocks[-1] += f" {tag}"
            elif blocks and _CLOSES.match(tag):
                blocks.pop()
        return list(dict.fromkeys([*found, *(Placeholder("", tag) for tag in blocks)]))

    def filled(self, text: str) -> str:
        """The text as its reader gets it. Each value is 0, which is valid in JSON and YAML."""
        parts, position = [], 0
        for start, end in [*self._spans(text), (len(text), len(text))]:
            literal, tag = text[position:start], text[start:end]
            for character in self.dialect.doubled:
                literal = literal.replace(2 * character, character)
            is_value = tag and not any(p.match(tag) for p in (_OPENS, _BRANCHES, _CLOSES))
            parts += [literal, "0" if is_value else ""]
            position = end
        return "".join(parts)

    def syntax_fault(self, text: str) -> str | None:
        """Why the dialect's parser refuses `text`, if it does."""
        try:
            _parse(self.dialect, text)
        except ValueError as error:
            return f"it is not a valid template ({error!s:.100}). {self.dialect.advice}"
        return None

    def fault(self, text: str) -> str | None:
        """Why `text` cannot be filled in as the references are, if it cannot."""
        if fault := self.syntax_fault(text):
            return fault
        present = self.find(text)
        if lost := [p for p in self.required if p.tag and p not in present]:
            return f"it lacks the placeholder {lost[0]}"
        for added in (p for p in present if p not in self.allowed):
            if not added.tag:
                return f"it leaves {added.place} open"
            return f"it adds the placeholder {added}, which nothing will fill in"
        return None
