"""A request: one instruction template beside the model of its reply."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Self, TypeVar

import jinja2
from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
)

from ax_elicit.llm.backend import BadReply

THINKING = re.compile(r"\s*<(think|thinking|reasoning)>(?:.*?(?P<closed></\1>)\s*)?", re.S | re.I)


def quote(value: object) -> str:
    """Render data as one line of JSON, which no content can close or break out of."""
    line = json.dumps(value, ensure_ascii=False)
    return re.sub(
        "<(?=\\|)|[\x85\u2028\u2029\ud800-\udfff]",  # chat control tokens, line breaks, surrogates
        lambda match: f"\\u{ord(match[0]):04x}",
        line,
    )


_JINJA = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
_JINJA.filters["quote"] = quote


def template(source: str) -> jinja2.Template:
    """Compile an instruction. Whatever a user or an LLM wrote must pass through `| quote`."""
    return _JINJA.from_string(source.strip())


class Reply(BaseModel):
    """Base of reply models."""

    @classmethod
    def wire_schema(cls) -> dict[str, Any]:
        """The JSON schema in the strict, reference-free form that every decoder accepts."""
        schema = cls.model_json_schema()
        definitions = schema.pop("$defs", {})

        def strict(node: dict[str, Any]) -> dict[str, Any]:
            if "$ref" in node:
                return strict(definitions[node["$ref"].rpartition("/")[2]])
            node = {k: v for k, v in node.items() if k not in ("title", "description", "default")}
            if "items" in node:
                node["items"] = strict(node["items"])
            if "properties" in node:
                node["properties"] = {k: strict(v) for k, v in node["properties"].items()}
                node |= {"required": list(node["properties"]), "additionalProperties": False}
            return node

        return strict(schema)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Find the JSON object in a reply, past any thinking, preamble or code fence."""
        if thinking := THINKING.match(text):
            if not thinking["closed"]:
                raise BadReply("the reply never finished its thinking")
            text = text[thinking.end() :]
        elif not text.lstrip().startswith(("{", "```")):
            text = text.split("</think>", 1)[-1]  # some chat templates open the tag themselves
        first_key = "|".join(map(re.escape, cls.model_fields))
        start = re.search(rf'\{{\s*"({first_key})"', text) or re.search(r'\{\s*"', text)
        if start is None:
            raise BadReply(f"the reply held no JSON object: {quote(text[:120])}")
        try:
            return cls.model_validate(
                json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
            )
        except json.JSONDecodeError as error:
            raise BadReply(f"the reply was not valid JSON ({error.msg})") from None
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise BadReply(f"the reply did not fit its schema ({where}: {first['msg']})") from None


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


def numbered_reply(name: str, count: int, answers: Mapping[str, Any]) -> type[Reply]:
    """A reply with `count` numbered keys for each of `answers`, as `text_1`, `text_2`, ...

    The schema requires them all. One that is missing or invalid reads as `None`, so that the
    others are kept and only that text is asked about again.
    """
    entries: dict[str, Any] = {
        f"{key}_{i + 1}": (Annotated[answer, WrapValidator(_none_if_invalid)], Field(default=None))
        for i in range(count)
        for key, answer in answers.items()
    }
    return create_model(name, __base__=Reply, **entries)


R = TypeVar("R", bound=Reply, covariant=True)


@dataclass(frozen=True)
class Request(Generic[R]):
    """One question for the LLM.

    Args:
        step: The name under which its spend is counted.
        instruction: Rendered with `fields` and `examples`.
        reply: The model of a valid reply.
        examples: Context that may be thinned out to fit the context window.
        sample: Tells apart requests that read the same but want independent replies.
        reply_tokens: A generous estimate of the reply's length.
        creative: Whether to sample at the LLM's temperature, or at 0.
        tries: How often to ask before giving up on a valid reply.
        round, salt: The `Caller` fills these in.
    """

    step: str
    instruction: jinja2.Template
    reply: type[R]
    fields: Mapping[str, object] = field(default_factory=dict)
    examples: Sequence[object] = ()
    sample: object = 0
    reply_tokens: int = 512
    creative: bool = True
    tries: int = 3
    round: int = 0
    salt: str = ""

    def render(self, examples: int) -> str:
        """The instruction with that many examples, evenly spread and including the last."""
        n = len(self.examples)
        kept = [self.examples[n - 1 - i * (n - 1) // max(examples - 1, 1)] for i in range(examples)]
        return self.instruction.render(**self.fields, examples=kept[::-1])
