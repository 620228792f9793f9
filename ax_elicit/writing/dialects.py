"""Template dialects. Each finds a text's placeholders with its own parser, or refuses the text."""

import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import jinja2

DialectName = Literal["format", "dollar", "percent", "jinja", "liquid", "handlebars", "none"]
#: Where a placeholder starts and ends in its text.
Span = tuple[int, int]


@dataclass(frozen=True)
class Dialect:
    """A template language.

    Args:
        parse: Yields the placeholders, and raises `ValueError` if the text cannot be filled in.
        advice: What a writer must know in order to keep a text valid.
        doubled: The characters that are written twice to stand for themselves.
    """

    parse: Callable[[str], Iterator[Span]]
    advice: str
    doubled: str = ""


def _format(text: str) -> Iterator[Span]:
    start = 0
    for literal, field, spec, conversion in string.Formatter().parse(text):
        start += len(literal) + literal.count("{") + literal.count("}")
        if field is not None:
            if not re.fullmatch(r"[\w.\[\]-]*", field):
                raise ValueError(f"{field[:40]!r} is not the name of a field")
            inside = len(field) + len(spec or "") + bool(spec) + 2 * bool(conversion)
            end = text.index("}", start + 1 + inside) + 1
            yield start, end
            start = end


def _dollar(text: str) -> Iterator[Span]:
    for match in string.Template.pattern.finditer(text):
        if match["invalid"] is not None:
            raise ValueError("it has a lone $")
        if match["escaped"] is None:
            yield match.span()


def _percent(text: str) -> Iterator[Span]:
    # Python exposes no parser for this. Its operator would also read the "% o" of "20% off".
    for match in re.finditer(r"%(%|(\(\w+\))?[-#0+]*\d{0,3}(\.\d+)?[adefgirsx])?", text):
        if match[1] is None:
            raise ValueError("it has a lone %")
        if match[1] != "%":
            yield match.span()


def _jinja(text: str) -> Iterator[Span]:
    environment = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
    text = text.replace("\r", " ")  # the lexer would drop it, and positions would shift
    try:
        environment.parse(text)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(error.message) from None
    start = end = 0
    for _, kind, value in environment.lex(text):
        position = text.index(value.strip(), end)
        end = position + len(value.strip())
        if kind.endswith("_begin") or kind == "raw_end":
            start = position
        if kind in ("variable_end", "block_end", "raw_begin", "raw_end"):
            yield start, end


@cache
def _liquid_environment() -> Any:
    import liquid

    return liquid.Environment(extra=True)


def _liquid(text: str) -> Iterator[Span]:
    from liquid.exceptions import LiquidError

    if text.rfind("{{") > text.rfind("}}") or text.rfind("{%") > text.rfind("%}"):
        raise ValueError("a tag is not closed")  # the lexer needs quadratic time to find that out
    environment = _liquid_environment()
    known = {*environment.tags, "else", "elsif", "when"}
    standard = list(text)  # without the tags of a mail tool's own, such as {% unsubscribe %}
    try:
        for token in environment.tokenizer()(text):
            at = token.start_index
            if token.kind == "output":
                yield at, at + len(token.value)
            elif token.kind == "tag":
                start, end = text.rindex("{%", 0, at), text.index("%}", at) + 2
                yield start, end
                if token.value.removeprefix("end") not in known:
                    standard[start:end] = " " * (end - start)
        environment.parse("".join(standard))
    except LiquidError as error:
        raise ValueError(error.message) from None


def _handlebars(text: str) -> Iterator[Span]:
    import pydantic_handlebars

    try:
        pydantic_handlebars.compile(text.replace("{{>", "{{"))  # it knows no partials
    except pydantic_handlebars.HandlebarsError as error:
        raise ValueError(error) from None
    # The parser gives no positions. In a valid template, every unescaped "{{" opens a tag.
    for tag in re.finditer(r"(?<!\\)(\{\{\{.*?\}\}\}|\{\{.*?\}\})", text, re.S):
        yield tag.span()


def _keep_braces_single(language: str) -> str:
    return f"It must be a valid {language} template, where literal braces are not doubled"


#: Where several dialects explain the seeds equally well, the first is taken.
DIALECTS: dict[DialectName, Dialect] = {
    "dollar": Dialect(_dollar, "It must work with string.Template, so double any other $", "$"),
    "format": Dialect(_format, "It must work with str.format, so double any other brace", "{}"),
    "percent": Dialect(_percent, "It must work with Python's %, so double any other %", "%"),
    "jinja": Dialect(_jinja, _keep_braces_single("Jinja")),
    "liquid": Dialect(_liquid, _keep_braces_single("Liquid")),
    "handlebars": Dialect(_handlebars, _keep_braces_single("Handlebars")),
    "none": Dialect(lambda text: iter(()), ""),
}
