"""Having the LLM write texts that are new and within the rules."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import jinja2
from pydantic import BeforeValidator, Field, create_model

from ax_elicit.errors import NoValidTextError
from ax_elicit.llm import BadReply, Caller, Reply, Request, TooLong
from ax_elicit.state.records import Draft
from ax_elicit.writing import sections
from ax_elicit.writing.brief import Brief, Example
from ax_elicit.writing.instructions import WRITE, WRITE_SHORT
from ax_elicit.writing.judge import Judge
from ax_elicit.writing.pasting import pastes, telltales
from ax_elicit.writing.text import canonical

TRIES = 5
#: Room for what a reply holds besides its texts, such as an analysis.
NOTE_TOKENS = 600
#: The most rejections that a request lists, from the user and from the rules each.
REJECTIONS_SHOWN = 4


@dataclass(frozen=True)
class Extra:
    """A further part of a reply: its type, its pydantic `Field`, and its form as shown."""

    kind: Any
    field: Any
    form: str


@dataclass(frozen=True)
class Order:
    """What one request is to write.

    Args:
        instruction: What kind of texts to write.
        reason: The same in a few words, for people.
        count: How many texts to ask for.
        enough: How many will do, if some are rejected.
        parent: The text to start from.
        context: Further instruction that orders have in common.
        hints: The instruction in a sentence or two, for a small writer. Drafts take turns.
        notes: Names of things to write down before the texts, such as a critique.
        extras: What else the reply holds, by key. See `Writer.replies`.
        feedback: One thing that the evaluator said, for a request that shows no other evidence.
        copyable: The eval examples that the request shows. A draft may not paste one in.
        template: The whole request, if it is not the usual one. It ends with `WRITING`.
        fields: What that template needs besides.

    Example:
        >>> order = Order("Make it warmer.", "warmth", count=3, parent="Our autumn newsletter")
    """

    instruction: str
    reason: str
    count: int = 1
    enough: int = 1
    parent: str | None = None
    examples: Sequence[Example] = ()
    context: str = ""
    hints: Sequence[str] = ()
    notes: Sequence[str] = ()
    extras: Mapping[str, Extra] = field(default_factory=dict)
    feedback: str = ""
    copyable: Sequence[object] = ()
    template: jinja2.Template = WRITE
    fields: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Rejection:
    """A text as the LLM reads it, and why it was turned down."""

    view: str
    reason: str


@dataclass
class _Progress:
    order: Order
    drafts: list[Draft] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)


class Writer:
    """Writes for one text parameter.

    Args:
        taken: Texts that must not be written again.
        vetoed: Proposals that the user abandoned.
        leader: The text to edit when texts are long and an order names no parent.

    Attributes:
        replies: Each valid reply so far, with its texts in their order, valid or not.
    """

    def __init__(
        self,
        caller: Caller,
        judge: Judge,
        brief: Brief,
        taken: Iterable[str],
        vetoed: Sequence[Rejection],
        leader: str | None,
    ) -> None:
        self.rules = judge.rules
        self._judge = judge
        self._caller = caller
        self._brief = brief
        self._taken = set(map(canonical, taken))
        self._vetoed = list(vetoed[-REJECTIONS_SHOWN:])
        self._leader = leader
        self._faults: Counter[str] = Counter()
        self.replies: list[tuple[Reply, list[str]]] = []

    def write(
        self,
        step: str,
        orders: Sequence[Order],
        review: Callable[[list[str]], object] = lambda texts: None,
        optional: bool = False,
    ) -> list[list[Draft]]:
        """The valid drafts of each order. Some orders may end up with too few, or none.

        Args:
            review: Gets the drafts before the judge does. If it asks the LLM about them anyway, it
                can get their verdicts in the same request.
            optional: Try once, and accept that nothing may come of it. Otherwise that is an error.
        """
        work = [_Progress(order) for order in orders]
        for attempt in range(1 if optional else TRIES):
            asked = [
                (progress, request)
                for i, progress in enumerate(work)
                if len(progress.drafts) < progress.order.enough
                for request in self._requests(step, progress, attempt * len(work) + i)
            ]
            replies = self._caller.ask([request for _, request in asked])
            passed: list[tuple[_Progress, str]] = []
            for (progress, _), reply in zip(asked, replies, strict=True):
                if isinstance(reply, TooLong):
                    raise reply.about(f"The text {self.rules.text.name!r} with its task")
                if isinstance(reply, BadReply):
                    self._faults[str(reply)] += 1
                    continue
                self.replies.append((reply, written := self._texts(progress.order, reply)))
                for text in written:
                    if fault := self._fault(progress.order, text):
                        self._reject(step, progress, text, fault)
                    else:
                        self._taken.add(canonical(text))
                        passed.append((progress, text))
            texts = [text for _, text in passed]
            review(texts)
            verdicts = self._judge.faults(texts)
            for (progress, text), fault in zip(passed, verdicts, strict=True):
                order = progress.order
                if fault:
                    self._taken.remove(canonical(text))
                    self._reject(step, progress, text, fault)
                elif len(progress.drafts) < order.count:
                    parent = self._edited(order) or order.parent
                    progress.drafts.append(Draft(text=text, parent=parent, reason=order.reason))
        if not optional and not any(progress.drafts for progress in work):
            raise self._failure()
        return [progress.drafts for progress in work]

    def _fault(self, order: Order, text: str) -> str | None:
        if canonical(text) in self._taken:
            return "it is not new"
        own = [self._brief.task, self._brief.role, self._leader or "", *self.rules.references]
        if order.copyable and pastes(text, telltales(order.copyable, own)):
            return "it pastes in an example"
        return self.rules.fault(text)

    def _failure(self) -> NoValidTextError:
        faults = "; ".join(f"{fault} ({n}×)" for fault, n in self._faults.most_common(3))
        return NoValidTextError(
            f"The LLM wrote no valid new text for {self.rules.text.name!r}. Drafts were rejected "
            f"because: {faults}. Ask again, loosen the rule, or use a stronger model."
        )

    def _reject(self, step: str, progress: _Progress, text: str, fault: str) -> None:
        self._caller.count(step, rejected_drafts=1)
        self._faults[fault] += 1
        view = self.rules.view(text)
        progress.rejected.append(Rejection(view if len(view) <= 600 else f"{view[:600]}…", fault))

    def _edited(self, order: Order) -> str | None:
        """The long text that this order edits, if it does not write from scratch."""
        parent = order.parent or self._leader
        return parent if parent and len(parent) > sections.EDITED else None

    def _requests(self, step: str, progress: _Progress, variation: int) -> list[Request[Reply]]:
        """One request for all the drafts that an order lacks; for a small writer, one each."""
        lacking = progress.order.count - len(progress.drafts)
        if not self._caller.short or self._edited(progress.order):
            return [self._request(step, progress, lacking, variation)]
        request = self._request(step, progress, 1, variation)
        first = variation * progress.order.count
        return [
            replace(
                request,
                instruction=WRITE_SHORT,
                fields={**request.fields, "turn": turn},
                sample=turn,
                tries=1,
            )
            for turn in range(first, first + lacking)
        ]

    def _request(
        self, step: str, progress: _Progress, count: int, variation: int
    ) -> Request[Reply]:
        order = progress.order
        edited = self._edited(order)
        parts = sections.split(edited) if edited else []
        item: Any = Annotated[str, Field(json_schema_extra={"minLength": 1})]
        if parts:
            number = Annotated[int, Field(ge=1, le=len(parts))]
            change: Any = create_model("Edit", section=(number, ...), text=(str, ...))
            item = create_model("Edits", edits=(list[change], Field(min_length=1)))
        counts = Field(min_length=1, json_schema_extra={"minItems": count, "maxItems": count})
        brevity: Any = {"maxLength": 120} if self._caller.short else None  # or it rambles on
        note = (
            Annotated[str, BeforeValidator(_as_text)],
            Field(default="", json_schema_extra=brevity),
        )
        notes: dict[str, Any] = dict.fromkeys(order.notes, note)
        if not self._caller.short:
            notes |= {key: (extra.kind, extra.field) for key, extra in order.extras.items()}
        length = 4 * sections.SECTION_CHARS if parts else min(self.rules.max_chars, sections.LONG)
        return Request(
            step,
            order.template,
            create_model("Texts", __base__=Reply, **notes, texts=(list[item], counts)),
            fields={
                **order.fields,
                "brief": self._brief,
                "order": order,
                "count": count,
                "sections": parts,
                "rules": self.rules,
                "vetoed": self._vetoed,
                "rejected": progress.rejected[-REJECTIONS_SHOWN:],
                "variation": variation,
            },
            examples=order.examples,
            reply_tokens=NOTE_TOKENS * len(notes) + count * (16 + length // 3),
            tries=2,
        )

    def _texts(self, order: Order, reply: Reply) -> list[str]:
        written = reply.model_dump()["texts"]
        edited = self._edited(order)
        if edited is None:
            model = order.parent or self.rules.original or ""
            return [sections.spaced_like(model, text) for text in written]
        parts = sections.split(edited)
        return [
            sections.edit(parts, {edit["section"]: edit["text"] for edit in draft["edits"]})
            for draft in written
        ]


def _as_text(note: object) -> str:
    """A note that comes as a list or an object is no reason to lose the texts."""
    return note if isinstance(note, str) else json.dumps(note or "", ensure_ascii=False).strip('"')
