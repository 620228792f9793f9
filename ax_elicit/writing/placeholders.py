"""Finding a template's placeholders without being told its syntax."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jinja2

_NAME = r"[^\W\d][\w-]*"
_FIELD = rf"(?:{_NAME}|\d+)(?:\.{_NAME}|\[\w+\])*"
_SPEC = r"(?:![rsa])?(?::(?:[^\s{}]?[<>^=])?[-+#,_.\d]*[a-zA-Z%]?|:%[^{}]+)?"
_BLANK = r"(?:(?:first|last|user)?name|company|product|date|link|url|insert)"
_PLACEHOLDER = re.compile(
    "|".join(
        [
            rf"\{{\{{\{{\s*{_FIELD}\s*\}}\}}\}}",  # {{{raw}}}
            # {{name}}, {{ name | filter }}, {{#if x}}, but not {{"escaped": "JSON"}}
            rf"\{{\{{-?\s*[#/^>&.$@]?\s*(?:{_NAME}|\d+)(?![\w-]*\s*:)[^{{}}\n]{{0,200}}\}}\}}",
            r"\{%[^{}\n]{1,200}%\}",  # {% if x %}
            r"\$\{[^\W\d][^{}\n]{0,200}\}",  # ${name}
            r'(?<![\w$])\$[A-Za-z_][A-Za-z0-9_]+(?![A-Za-z0-9_$]|"\s*:)',  # $name, but no JSON key
            rf"\{{{_NAME}(?: {_NAME}){{1,3}}\}}",  # {first name}
            r"\*\|\w+\|\*|%%\w+%%",  # *|FNAME|* and %%name%%, of mail merges
            rf"(?i:\[(?:\w+[ _]){{0,3}}{_BLANK}(?:[ _]\w+){{0,3}}\])(?!\()",  # [Your Name]
            rf"\{{{_FIELD}{_SPEC}\}}",  # {name}, {0}, {price:.2f}
            r"%\(\w+\)[-#0+.\d]*[a-z]",  # %(name)s
        ]
    )
)


def find(text: str) -> list[str]:
    """The distinct placeholders of a text, as they are spelled there."""
    return list(dict.fromkeys(_PLACEHOLDER.findall(text)))


def without_placeholders(text: str) -> str:
    """The prose of a text."""
    return _PLACEHOLDER.sub(" ", text)


def _format(text: str) -> object:
    parts = [part for part in string.Formatter().parse(text) if part[1] is not None]
    fields = {field for _, field, _, _ in parts}
    if fields != {""} and not all(re.fullmatch(_FIELD, field or "") for field in fields):
        raise ValueError
    # Unnamed fields go by their count.
    return (
        {(f, spec, how) for _, f, spec, how in parts if spec or how},
        fields,
        (len(parts) if "" in fields else 0),
    )


def _dollar(text: str) -> object:
    if not string.Template(text).is_valid():
        raise ValueError
    return set(string.Template(text).get_identifiers())


def _percent(text: str) -> object:
    conversions = re.findall(r"%(?:%|(\(\w+\))?[-#0+.\d]{0,6}([sdfr]))|(%)", text)
    if any(stray for _, _, stray in conversions):
        raise ValueError
    return [kind for name, kind, _ in conversions if kind and not name]


def _jinja(text: str) -> object:
    jinja2.Environment().parse(text)
    return True


@dataclass(frozen=True)
class _Engine:
    """`needs` says what a text needs in order to be filled in, and raises if it cannot be."""

    sign: str
    needs: Callable[[str], object]
    advice: str

    def needs_of(self, text: str) -> object:
        try:
            return self.needs(text)
        except (ValueError, jinja2.TemplateSyntaxError):
            return None


_ENGINES = [
    _Engine(r"[{}]", _format, "it must work with str.format, so double any other brace"),
    _Engine(r"\$[{A-Za-z_]", _dollar, "it must work with string.Template, so double any other $"),
    _Engine(r"%(\(\w+\)|[sd]\b)", _percent, "it must keep its %-fields, so double any other %"),
    _Engine(r"\{\{\s*\w|\{%", _jinja, "it must stay a valid Jinja template"),
]


class Placeholders:
    """What the reference texts imply: all that they share is required, and nothing is added.

    Without references, the placeholders in `demands` are required and those in `task` allowed.
    """

    def __init__(self, references: Sequence[str], demands: str, task: str) -> None:
        templates = [text for text in references if find(text)]
        if 2 * len(templates) >= len(references):  # a stray plain text makes nothing optional
            references = templates
        found = [find(text) for text in references or [demands]]
        self.allowed = find("\n".join(references or [demands, task]))
        self.required = [p for p in self.allowed if all(p in ps for ps in found)]
        self._engines: list[tuple[_Engine, list[object]]] = []
        for engine in _ENGINES:
            needs = [engine.needs_of(text) for text in references]
            if None not in needs and any(re.search(engine.sign, text) for text in references):
                self._engines.append((engine, needs))

    def fault(self, text: str) -> str | None:
        """Why `text` cannot stand in for the references, if it cannot."""
        present = find(text)
        if lost := [p for p in self.required if p not in present]:
            return f"it lacks the placeholder {lost[0]}"
        if invented := [p for p in present if p not in self.allowed]:
            return f"it adds the placeholder {invented[0]}, which nothing will fill in"
        for engine, needs in self._engines:
            if engine.needs_of(text) not in needs:
                return engine.advice
        return None
