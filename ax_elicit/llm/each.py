"""Asking one question about each of many texts, in batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from ax_elicit.llm.backend import TooLong
from ax_elicit.llm.caller import Caller
from ax_elicit.llm.request import Reply, Request, numbered_reply

TRIES = 6
#: Past this many characters of text in a request, answers get careless.
BATCH_CHARS = 24_000


@dataclass(frozen=True)
class Question:
    """What to ask about each of `texts`.

    Args:
        instruction: Rendered with `fields` and a batch of `texts`.
        answers: The type of each thing that is asked about a text, by its key in the reply.
    """

    instruction: jinja2.Template
    fields: Mapping[str, object]
    answers: Mapping[str, Any]
    texts: Sequence[str]
    answer_tokens: int


def ask_each(
    caller: Caller, step: str, questions: Sequence[Question], batch: int
) -> Iterator[tuple[int, dict[str, dict[str, Any]]]]:
    """Yield a question's index with valid answers by text, as they come.

    Only texts that lack a valid answer are asked about again. A batch is halved when it is too
    long, or when it keeps failing. Texts still without an answer after `TRIES` are left out.
    """
    todo = [(i, texts, 0) for i, q in enumerate(questions) for texts in _batches(q.texts, batch)]
    while todo:
        asked, todo = todo, []
        replies = caller.ask(
            [
                Request(
                    step,
                    questions[i].instruction,
                    numbered_reply(step.capitalize(), len(texts), questions[i].answers),
                    fields={**questions[i].fields, "texts": texts},
                    sample=tried,
                    reply_tokens=32 + questions[i].answer_tokens * len(texts),
                    creative=tried > 0,  # at temperature 0, the same fault would come back
                    tries=1 if tried % 2 == 0 else 2,
                )
                for i, texts, tried in asked
            ]
        )
        for (i, texts, tried), reply in zip(asked, replies, strict=True):
            if isinstance(reply, TooLong):
                if len(texts) == 1:
                    raise reply.about(f"The text {texts[0][:40]!r}…")
                todo += [(i, half, tried) for half in _halves(texts)]
                continue
            given = {
                text: {key: getattr(reply, f"{key}_{n}", None) for key in questions[i].answers}
                for n, text in enumerate(texts, 1)
            }
            answers = {text: own for text, own in given.items() if None not in own.values()}
            if answers:
                yield i, answers
            if left := [text for text in texts if text not in answers]:
                if isinstance(reply, Reply):
                    caller.count(step, bad_replies=1)
                if tried + 1 < TRIES:
                    parts = _halves(left) if tried in (1, 3) and not answers else [left]
                    todo += [(i, part, tried + 1) for part in parts]


def _halves(texts: list[str]) -> list[list[str]]:
    return [half for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]) if half]


def _batches(texts: Sequence[str], size: int) -> Iterator[list[str]]:
    batch: list[str] = []
    for text in texts:
        if batch and (len(batch) == size or sum(map(len, batch)) + len(text) > BATCH_CHARS):
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch
