"""The language of the seeds: what the writer is told of it, and a check for the local judge."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from ax_elicit.writing.placeholders import without_placeholders

#: Rare neighbours of these (Occitan, Scots, Wu) would win on short texts and cause false alarms.
_COMMON = (
    "ar bg bn ca cs da de el en es fa fi fr he hi hr hu id it ja ko nl no pl pt ro ru sk sv sw ta "
    "te th tl tr uk ur vi zh"
)
#: A language stays plausible while its log-likelihood is within this of the best.
MARGIN = 6.0
#: Names, loan words and jargon put a text's own language up to about this far behind.
CLEAR_MARGIN = 20.0


@cache
def _identifier() -> Any:
    from py3langid import langid

    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
    identifier.set_languages(_COMMON.split())
    return identifier


def _plausible(text: str, margin: float = MARGIN) -> list[str]:
    ranked = _identifier().rank(without_placeholders(text[:4000]))
    return [code for code, score in ranked if score >= ranked[0][1] - margin]


class Language:
    """The language of the reference texts. Only clear departures count."""

    def __init__(self, references: Sequence[str], task: str) -> None:
        self._references = references
        self._task = task

    @cached_property
    def _codes(self) -> list[str]:
        return list(dict.fromkeys(code for text in self._references for code in _plausible(text)))

    @property
    def requirement(self) -> str | None:
        """What to tell the writer, unless the references and the task are all English."""
        if not self._references or (self._codes[0] == "en" and "en" in _plausible(self._task)):
            return None
        code = f" ({self._codes[0]})" if len(self._codes) == 1 else ""
        return f"Write in the language of the existing text{code}."

    def departs(self, text: str) -> bool:
        """Whether `text` is clearly in another language."""
        return bool(self._references) and not {*_plausible(text, CLEAR_MARGIN)} & {*self._codes}
