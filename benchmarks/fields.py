"""Lets a fake LLM see the fields that a request was rendered from, and so ignore its wording."""

import json
from collections import OrderedDict

import jinja2

from ax_elicit.llm import request
from ax_elicit.writing.rules import Rules

KEPT = 5000
TRAILER = "\n\n#fields "
_rendered: OrderedDict[str, dict] = OrderedDict()
_render = jinja2.Template.render


def fields_of(text: str) -> dict:
    """The fields of a request, which a correction or a schema may follow."""
    if TRAILER in text:
        return json.JSONDecoder().raw_decode(text.rpartition(TRAILER)[2])[0]
    while text and text not in _rendered:
        text = text.rpartition("\n\n")[0]
    return _rendered.get(text, {})


def _plain(fields: dict) -> dict:
    plain = {key: fields[key] for key in ("texts", "sections") if key in fields}
    plain |= {
        key: [f.name for f in fields[key]] for key in ("features", "current") if key in fields
    }
    aims = fields.get("aims") or fields.get("gaps") or ()
    plain["aims"] = {aim[0].name: round(aim[-1], 2) for aim in aims}
    if isinstance(rules := fields.get("rules"), Rules):
        needed = [*dict.fromkeys(p.tag for p in rules.placeholders.required), *rules.text.keep]
        plain |= {"needed": needed, "max_chars": rules.max_chars}
    elif rules:
        plain["rules"] = rules
    plain["table"] = [row["name"] for row in fields.get("table", ())]
    plain["wishes"] = fields.get("targets", [])
    if "table" in fields and fields["examples"]:
        sign = -1 if fields["brief"].goal.startswith("minimize") else 1
        best = max(fields["examples"], key=lambda e: sign * next(iter(e.results.values()), 0))
        plain["best"] = best.text
    if order := fields.get("order"):
        plain |= {"parent": order.parent, "aims": fields_of(order.instruction).get("aims", {})}
    return plain


def _watch(template: jinja2.Template, *arguments, **fields) -> str:
    text = _render(template, *arguments, **fields)
    if template.environment is request._JINJA:
        _rendered[text] = _plain(fields)
        _rendered.move_to_end(text)
        if len(_rendered) > KEPT:
            _rendered.popitem(last=False)
    return text


def send_along() -> None:
    """Append the fields to every request, for a fake that runs in another process."""
    render = request.Request.render

    def with_fields(self, examples: int) -> str:
        text = render(self, examples)
        return text + TRAILER + json.dumps(fields_of(text))

    request.Request.render = with_fields


jinja2.Template.render = _watch
