"""What programs depend on in a text: its JSON, front matter, fences, paired tags and links."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from html.parser import HTMLParser
from typing import Any

import yaml
from linkify_it import LinkifyIt

from ax_elicit.llm import quote
from ax_elicit.writing import markdown

_STRING = r'"((?:[^"\\\n]|\\.)*)"'
#: A link needs no "https://" in these domains. Others would make a link of "main.py".
_DOMAINS = ["app", "co", "com", "edu", "gov", "io", "ly", "net", "org"]


@dataclass(frozen=True)
class Structure:
    """What a text has, and what is wrong with it.

    Attributes:
        parts: What a draft must keep, each in words that follow "Keep" and "it lacks".
        flaws: What a draft may have only if a reference has it too, in words that follow "it has".
    """

    parts: list[str]
    flaws: list[str]

    @classmethod
    def of(cls, text: str) -> "Structure":
        """Read a text whose placeholders have been filled in."""
        prose = markdown.prose(text)
        found = cls([], [])
        if isinstance(_load(text), dict | list):
            found.parts.append("the form of one valid JSON document")
        if keys := _front_matter_keys(text):
            found.parts.append(f"valid YAML front matter with the keys {quote(keys)}")
        for fence in markdown.fences(text):
            if not fence.closed:
                found.flaws.append("a code fence that is not closed")
            elif fence.language == "json" and _load(fence.code) is None:
                found.flaws.append("a json block that is not valid JSON")
        for source in _objects(prose):
            if keys := _keys(source):
                found.parts.append(f"a JSON object with exactly the keys {quote(keys)}")
                if _load(source) is None:
                    found.flaws.append(f"invalid JSON with the keys {quote(keys)}")
        tags = _Tags(prose)
        found.parts.extend(f"the pair of tags <{name}> and </{name}>" for name in tags.paired)
        found.flaws.extend(f"a tag {tag} without its partner" for tag in tags.unpaired())
        found.parts.extend(f"the link {quote(link)}" for link in _links(text))
        found.flaws.extend(f"the unknown link {quote(link)}" for link in _links(prose))
        return found


class Structures:
    """What the reference texts imply: the parts that they share stay, and no flaw is new.

    Args:
        context: The user's other words, whose links a draft may use.
    """

    def __init__(self, references: Sequence[str], context: str) -> None:
        found = [Structure.of(text) for text in references]
        first = dict.fromkeys(found[0].parts if found else ())
        self.required = [part for part in first if all(part in own.parts for own in found[1:])]
        self._tolerated = {flaw for own in [*found, Structure.of(context)] for flaw in own.flaws}

    def fault(self, text: str) -> str | None:
        """Why a filled-in draft cannot stand in for the references, if it cannot."""
        found = Structure.of(text)
        faults = [f"it lacks {part}" for part in self.required if part not in found.parts]
        faults += [f"it has {flaw}" for flaw in found.flaws if flaw not in self._tolerated]
        return next(iter(faults), None)


def _load(source: str) -> Any:
    try:
        return json.loads(source)
    except (ValueError, RecursionError):
        return None


def _front_matter_keys(text: str) -> list[str]:
    try:
        matter = yaml.load(markdown.front_matter(text) or "", yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return []
    return sorted(matter) if isinstance(matter, dict) else []


def _objects(text: str) -> Iterator[str]:
    """The outermost JSON objects in prose, and sketches of them such as `{"score": <1 to 5>}`."""
    opening, tokens, end = re.compile(r'\{\s*"'), re.compile(rf"{_STRING}|[{{}}]|\Z"), 0
    while start := opening.search(text, end):
        depth = 0
        for token in tokens.finditer(text, start.start()):
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                break
        end = token.end()
        yield text[start.start() : end]


def _keys(source: str) -> list[str]:
    """The keys of an example, or the properties that a JSON Schema describes."""
    loaded = _load(source)
    if loaded and (loaded.get("type") == "object" or "$schema" in loaded):
        return sorted(set(_properties(loaded)))
    return sorted({key for key, colon in re.findall(rf"{_STRING}(\s*:)?", source) if colon})


def _properties(schema: Any) -> Iterator[str]:
    nodes = [schema]
    for node in nodes:
        if isinstance(node, dict) and isinstance(node.get("properties"), dict):
            yield from node["properties"]
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


class _Tags(HTMLParser):
    """Pairs up the XML or HTML tags of a text."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.paired: dict[str, None] = {}
        self._lines = text.split("\n")
        self._open: list[tuple[str, bool]] = []
        self._left_open: list[tuple[str, bool]] = []
        self._stray: list[str] = []
        self.feed(text.replace("<!", "  "))  # the parser raises on declarations that it lacks

    def handle_starttag(self, tag: str, attrs: object) -> None:
        row, start = self.getpos()
        line, end = self._lines[row - 1], start + len(self.get_starttag_text() or "")
        # In "the text between the <doc> tags", the tag is only mentioned.
        around = line[max(start - 1, 0) : start] + line[end : end + 1]
        self._open.append((tag, re.fullmatch(r"[ `(\"'][ `)\"'.,:;]", around) is not None))

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        pass

    def handle_endtag(self, tag: str) -> None:
        depth = next((i for i in reversed(range(len(self._open))) if self._open[i][0] == tag), None)
        if depth is None:
            self._stray.append(f"</{tag}>")
        else:
            self.paired[tag] = None
            self._left_open += self._open[depth + 1 :]
            del self._open[depth:]

    def unpaired(self) -> list[str]:
        """A tag that is never closed anywhere, such as `<br>` or `<your answer>`, needs no end."""
        unclosed = [tag for tag, mentioned in self._left_open + self._open if not mentioned]
        return [*self._stray, *(f"<{tag}>" for tag in unclosed if tag in self.paired)]


@cache
def _linkifier() -> Any:
    return LinkifyIt(options={"fuzzy_link": True}).tlds(_DOMAINS)


def _links(text: str) -> list[str]:
    # The linkifier is slow, so it only sees the words that have a dot or "//" inside them.
    words = [word for word in text.replace("\\n", " ").split() if re.search(r"\w\.\w|://", word)]
    return [link.raw.rstrip("*") for word in words for link in _linkifier().match(word) or ()]
