"""A DSPy program in the terms of `optimize`: texts, a task and examples."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import dspy
from pydantic.fields import FieldInfo

from ax_elicit.errors import ElicitError
from ax_elicit.writing.text import MAX_CHARS, Text

#: Instructions often start as one short sentence, which says nothing of the room that they need.
INSTRUCTION_CHARS = 4000
#: The most characters of a predictor's instructions that the task description quotes.
QUOTED_CHARS = 1000


class Case(dict[str, Any]):
    """An example as the LLM sees it, which also carries the `dspy.Example`."""

    def __init__(self, gold: dspy.Example) -> None:
        super().__init__(inputs=gold.inputs().toDict(), labels=gold.labels().toDict())
        self.gold = gold

    @property
    def key(self) -> str:
        """The same for examples with the same inputs."""
        try:
            return json.dumps(self["inputs"], sort_keys=True, default=repr)
        except (TypeError, ValueError):  # keys that JSON does not have, or a cycle
            return repr(self["inputs"])


def cases_of(name: str, examples: object) -> list[Case]:
    """The examples of the argument `name`, checked."""
    if not isinstance(examples, Iterable) or isinstance(examples, str | Mapping | dspy.Example):
        raise ElicitError(f"{name} must be a list of dspy.Example, not {examples!r:.80}.")
    cases = []
    for index, gold in enumerate(examples):
        if not isinstance(gold, dspy.Example):
            raise ElicitError(f"{name}[{index}] must be a dspy.Example, not {gold!r:.80}.")
        try:
            cases.append(Case(gold))
        except ValueError:
            raise ElicitError(
                f"{name}[{index}] does not say which fields are inputs. Call with_inputs on it."
            ) from None
    return cases


def texts_of(program: dspy.Module, given: Iterable[Text]) -> list[Text]:
    """A text for each predictor, whose first seed is the predictor's instructions."""
    predictors = dict(program.named_predictors())
    if not predictors:
        raise ElicitError(
            "The student has no predictor to optimize. Those of a compiled submodule are frozen."
        )
    copies = dict(program.deepcopy().named_predictors())  # which shares what it fails to copy
    if copies.keys() != predictors.keys() or any(p is copies[n] for n, p in predictors.items()):
        raise ElicitError(
            "The student cannot be copied, so all instructions would run on the same predictors. "
            "Keep connections, locks and clients outside its modules' attributes."
        )
    own = {text.name: text for text in given}
    if unknown := sorted(own.keys() - predictors.keys()):
        raise ElicitError(f"texts names {unknown}, but the predictors are {list(predictors)}.")
    texts = []
    for name, predictor in predictors.items():
        text, signature = own.get(name, Text(name)), predictor.signature
        seeds = [signature.instructions, *text.seeds]
        room = min(max(INSTRUCTION_CHARS, 2 * max(map(len, seeds))), MAX_CHARS)
        description = f"the instructions for a language model's step {signature.signature}"
        texts.append(
            replace(
                text,
                seeds=seeds,
                description=text.description or description,
                max_chars=text.max_chars or room,
                template=text.template or "none",  # DSPy fills nothing in
            )
        )
    return texts


def task_of(program: dspy.Module) -> str:
    """What the program does, as far as its signatures say."""
    lines = [
        "Write the instructions for each step of a program that calls a language model. The "
        "program adds the inputs and the format of the reply, so the instructions need neither."
    ]
    for name, predictor in program.named_predictors():
        signature = predictor.signature
        lines += ["", f"Step {name!r}: {signature.instructions[:QUOTED_CHARS]}"]
        lines += [f"- Input {_describe(*field)}" for field in signature.input_fields.items()]
        lines += [f"- Output {_describe(*field)}" for field in signature.output_fields.items()]
    return "\n".join(lines)[:MAX_CHARS]


def with_instructions(program: dspy.Module, instructions: Mapping[str, Any]) -> dspy.Module:
    """A copy of `program` with other instructions, by predictor."""
    copy = program.deepcopy()
    for name, predictor in copy.named_predictors():
        predictor.signature = predictor.signature.with_instructions(instructions[name])
    return copy


def _describe(name: str, field: FieldInfo) -> str:
    kind = field.annotation
    kind_name = kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
    extra = field.json_schema_extra
    note = str(extra.get("desc", "")) if isinstance(extra, dict) else ""
    described = note and not note.startswith("${")  # DSPy's stand-in for no description
    return f"{name} ({kind_name})" + (f": {note}" if described else "")
