"""Taking a chat model's wrapping off a draft, while leaving what the seeds have too."""

import re
from collections.abc import Sequence

from ax_elicit.llm.request import THINKING

_NEW = r"(?:new|improved|revised|rewritten|updated|refined|optimi[sz]ed|better)"
# A prompt may well say "Here is the text to summarize:", so ask for a sign that it is about itself.
_PREAMBLE = re.compile(
    r"\A(?:(?:sure|certainly|of course|okay|ok|absolutely)\b[^\n:]{0,20}?[.!,]\s*)?"
    r"(?:(?:here(?: is|'s|’s)|below is) (?:the|an?|your|my) "
    rf"(?:(?:\w+ ){{0,2}}(?:prompt|version|draft|rewrite|variant|subject line)\b[^\n:]{{0,60}}"
    r"|(?:improved|revised|rewritten|refined|optimi[sz]ed) [^\n:]{1,60}"
    rf"|(?:{_NEW} )?(?:text|instruction))|{_NEW} (?:prompt|text|version)):(?!\s*[\"']?[{{$%])\s*",
    re.I,
)
_SIGN_OFF = re.compile(
    r"\n\s*\n(?:(?:let me know if|i hope)[^\n]*\b(?:prompt|version|tweak|rewrite|adjustment)"
    rf"|this (?:{_NEW} prompt|(?:{_NEW} )?version) )[^\n]*\Z",
    re.I,
)
_FENCED = re.compile(r"\A(?P<fence>`{3,}|~{3,})[\w-]*[ \t]*\r?\n(?P<text>.*?)\s*(?P=fence)\Z", re.S)
_OPEN_FENCE = re.compile(r"\A(?:```|~~~)")
_QUOTED = re.compile(r'\A(?P<quote>"""|")(?P<text>[^"]+)(?P=quote)\Z')
_REFUSAL = re.compile(
    r"\A(?:(?:i['’]?m|i am) (?:sorry|afraid)|i apologi[sz]e|sorry|unfortunately|as an ai[^,.]*)?"
    r"[,.\s]*(?:but )?i"
    r"(?: can ?not| can['’]t| won['’]t| will not|(?: am|['’]m) (?:unable|not able) to)"
    r" (?:help|assist|comply|fulfil|provide|write|create|generate|do th(?:at|is))",
    re.I,
)


def clean(draft: str, references: Sequence[str]) -> str:
    """The text itself, without the thinking, preamble, sign-off, fence or quotes around it."""
    text = draft.strip()
    thinking = _foreign(THINKING, text, references)
    if thinking and thinking["closed"]:
        text = text[thinking.end() :]
    for pattern in (_PREAMBLE, _SIGN_OFF):
        if match := _foreign(pattern, text, references):
            text = text[: match.start()] + text[match.end() :]
    for pattern in (_FENCED, _QUOTED):
        match = _foreign(pattern, text, references)
        if match and not _closes_early(match["text"]):
            text = match["text"]
    return text.strip()


def is_no_text(text: str, references: Sequence[str]) -> str | None:
    """Why a cleaned draft is not an attempt at the text at all, if it is not."""
    if not any(character.isalnum() for character in text) and (
        not text.strip(" .…\n") or all(any(map(str.isalnum, r)) for r in references)
    ):
        return "it is empty"
    if _foreign(THINKING, text, references):
        return "it is unfinished thinking"
    if _foreign(_OPEN_FENCE, text, references):
        return "it starts with a code fence"
    if _foreign(_REFUSAL, text, references):
        return "it is a refusal"
    return None


def _foreign(
    pattern: re.Pattern[str], text: str, references: Sequence[str]
) -> re.Match[str] | None:
    """The pattern's match, unless a reference text has the same form."""
    find = pattern.match if pattern is THINKING else pattern.search
    match = find(text.strip())
    return None if match and any(find(r.strip()) for r in references) else match


def _closes_early(inner: str) -> bool:
    """Whether the outer fences belong to two code blocks, one at each end of the text."""
    fences = re.findall(r"^[ \t]*(?:`{3,}|~{3,})([\w-]*)", inner, re.M)
    return len(fences) >= 2 and not fences[0] and bool(fences[-1])
