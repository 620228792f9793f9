"""Reading a text as Markdown: its front matter, its code, and the prose around that."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.front_matter import front_matter_plugin

#: A fence in one of these languages holds data or text, where a field is meant to be filled in.
_DATA = {"", "csv", "html", "json", "markdown", "md", "plaintext", "text", "txt", "xml", "yaml"}
#: Code that is only a field, such as a fence around `{code}`, is where the user's input goes.
_ONLY_A_FIELD = re.compile(r"\s*(\$?\{+[^{}]*\}+|\{%.*%\}|\$\w+|%(\(\w+\))?s)\s*")
_ARGUMENT = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LATEX = re.compile(rf"(?:\\[A-Za-z]{{2,}}|\b\w(?=[_^])|\)(?=\^))(?:[_^]?{_ARGUMENT})+")


@dataclass(frozen=True)
class Fence:
    """A fenced code block."""

    language: str
    code: str
    closed: bool


@cache
def _parser() -> MarkdownIt:
    rules = ["backticks", "blockquote", "fence", "list"]
    return MarkdownIt("zero").enable(rules).use(front_matter_plugin)


def _blocks(text: str) -> list[Token]:
    if not any(mark in text for mark in ("`", "~~~", "---")):
        return []
    return _parser().parse(text.replace("\r", " ") + "\n")


def _language(fence: Token) -> str:
    return fence.info.strip().partition(" ")[0].lower()


def front_matter(text: str) -> str | None:
    """What stands between the `---` lines at the top of a text."""
    blocks = _blocks(text.lstrip())
    return blocks[0].content if blocks and blocks[0].type == "front_matter" else None


def fences(text: str) -> list[Fence]:
    """The fenced code blocks. One that lacks its end runs into the next, or to the text's end."""
    found = []
    for block in _blocks(text):
        if block.type == "fence" and block.map:
            lines = block.content.split("\n")[:-1]
            has_end = block.map[1] - block.map[0] == len(lines) + 2
            runs_on = any(line.lstrip().startswith(block.markup) for line in lines)
            found.append(Fence(_language(block), block.content, has_end and not runs_on))
    return found


def prose(text: str) -> str:
    """The text with its code samples and LaTeX blanked out, so that positions stay the same."""
    lines = text.split("\n")
    for block in _blocks(text):
        rows = slice(*block.map or (0, 0))
        if block.type == "fence" and _language(block) not in _DATA:
            lines[rows] = [s if _ONLY_A_FIELD.fullmatch(s) else " " * len(s) for s in lines[rows]]
        elif block.children:
            lines[rows] = _without_code("\n".join(lines[rows]), block.children).split("\n")
    return _LATEX.sub(lambda formula: " " * len(formula[0]), "\n".join(lines))


def _without_code(paragraph: str, spans: list[Token]) -> str:
    characters, position = list(paragraph), 0
    for span in spans:
        if span.type == "code_inline" and not _ONLY_A_FIELD.fullmatch(span.content):
            code = f"{span.markup}{span.content}{span.markup}"
            if (start := paragraph.find(code, position)) >= 0:  # unless it runs over a line's end
                position = start + len(code)
                characters[start:position] = " " * len(code)
    return "".join(characters)
