"""Seeded property tests of the text rules."""

import json
import string

import jinja2
import liquid
import pydantic_handlebars
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ax_elicit import Text
from ax_elicit.llm import quote
from ax_elicit.writing import sections
from ax_elicit.writing.dialects import DIALECTS
from ax_elicit.writing.language import Language
from ax_elicit.writing.placeholders import Placeholders
from ax_elicit.writing.rules import Rules
from ax_elicit.writing.text import canonical


def tags(placeholders):
    return [placeholder.tag for placeholder in placeholders]


def found_in(text):
    return tags(Placeholders([text], "", "", None).required)


def made_of(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


prose = made_of(
    "Read it. ", "then ", "answer", "\n", "\n\n", " ", "。", "🙂", "שלום", "\r\n", most=30
)
long_texts = st.lists(st.tuples(prose, st.integers(1, 60)), max_size=8).map(
    lambda parts: "".join(part * times for part, times in parts)
)
values = st.recursive(
    st.none() | st.integers() | st.text(string.ascii_letters + " "),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(string.ascii_letters), inner),
    max_leaves=6,
)
FILLERS = {
    "{a} and {b:.1f}": lambda text: text.format(a="A!", b=2),
    "{} and {}": lambda text: text.format("A!", 2),
    "$aa and ${b}": lambda text: string.Template(text).substitute(aa="A!", b=2),
    "%(a)s and %(b)d": lambda text: text % {"a": "A!", "b": 2},
    "{{ a }} and {{ b }}": lambda text: jinja2.Template(text).render(a="A!", b=2),
    "{{ a | default: 'x' }} and {{ b }}": lambda text: liquid.render(text, a="A!", b=2),
    "{{#if a}}{{a}}{{/if}} and {{b}}": lambda text: pydantic_handlebars.render(
        text, {"a": "A!", "b": 2}
    ),
}
noise = made_of(
    *"{}$% ",
    "{{",
    "}}",
    "{a}",
    "{c}",
    "{}",
    "{a:d}",
    "$5",
    "$cc",
    "%s",
    "{%",
    '{"k": 1}',
    "x",
    "{{/if}}",
    "{% endif %}",
    "`",
    most=3,
)


@pytest.mark.parametrize("seed", FILLERS)
@given(before=noise, after=noise, data=st.data())
def test_an_accepted_draft_fills_in_as_its_seed_did(seed, before, after, data):
    kept = data.draw(st.sampled_from([seed, seed.partition(" and ")[0]]))
    draft = f"{before} {kept} {after}"
    found = Placeholders([seed], "", "", None)
    assert found.fault(f"Now {seed}.") is None
    if found.fault(draft) is None:
        filled = FILLERS[seed](draft)
        assert "A!" in filled
        assert "2" in filled


def test_a_stray_text_without_placeholders_makes_none_optional():
    found = Placeholders(["Hi {a}", "Ho {a} {b}", "Exported in May"], "", "", None)
    assert (tags(found.required), tags(found.allowed)) == (["{a}"], ["{a}", "{b}"])


@given(values, st.sampled_from([None, 2]))
def test_json_is_never_a_placeholder(value, indent):
    literal = json.dumps({"k": value}, indent=indent)
    assert found_in(f"Use {{x}}. Reply as {literal}") == ["{x}"]


@given(st.text(st.characters()))
def test_quoted_text_stays_one_string_on_one_line(text):
    line = quote(text)
    assert len(line.splitlines()) == 1
    assert json.loads(line.encode()) == json.loads(json.dumps(text))


@given(long_texts)
def test_sections_add_up_to_the_text(text):
    parts = sections.split(text)
    assert "".join(parts) == text
    assert all(len(part.strip()) <= sections.SECTION_CHARS for part in parts)


@given(long_texts, st.data())
def test_an_edit_leaves_the_rest_byte_for_byte_and_shows_in_the_view(text, data):
    parts = sections.split(text)
    assume(parts)
    i = data.draw(st.integers(0, len(parts) - 1))
    edited = sections.edit(parts, {i + 1: "A zebra."})
    assert edited.startswith("".join(parts[:i]))
    assert edited.endswith("".join(parts[i + 1 :]))
    assert "A zebra." in sections.view(edited, text)


@given(prose, prose, st.booleans(), st.integers(10, 100))
def test_an_accepted_draft_keeps_its_passage_and_its_limit(before, after, keeps, limit):
    draft = before + ("Be kind." if keeps else "Be  kind.") + after
    accepted = Rules(Text("t", keep=["Be kind."], max_chars=limit), [], "task").fault(draft) is None
    assert accepted == (keeps and len(draft) <= limit)


@given(prose)
def test_case_and_spacing_make_no_new_text(text):
    assert (
        canonical(text)
        == canonical(f" {text.upper().replace(' ', '  ')}\n")
        != canonical(text + "!")
    )


@pytest.mark.parametrize(
    ("seed", "draft", "departs"),
    [
        ("Tu es un assistant utile.", "Réponds avec soin, en JSON.", False),
        ("Tu es un assistant utile.", "You are a helpful assistant.", True),
        ("Ordne das Ticket einem Team zu.", "Clasifica el mensaje del cliente por equipo.", True),
        ("Summer sale: 20% off", "Last call — save 20% 🎉 café included", False),
        ("You are helpful.", "你是一个乐于助人的助手。", True),
        ("You are helpful.", "Vous êtes un assistant qui répond avec soin.", True),
        ("Classify.", "SQL, JSON, YAML: parse via regex", False),
    ],
)
def test_only_clear_changes_of_language_count(seed, draft, departs):
    assert Language([seed], "Help the customer.").departs(draft) == departs


@pytest.mark.parametrize(
    "field",
    [
        "[First Name]",
        "*|FNAME|*",
        "{first name}",
        "%%name%%",
        "$ticket",
        "%FIRSTNAME%",
        "{!Contact.Name}",
        "{{.Name}}",
        "{{${first_name}}}",
        "[firstname,fallback=you]",
        "%%=v(@name)=%%",
        "{CUSTOMIZER.price:$5}",
    ],
)
def test_mail_merge_fields_are_placeholders(field):
    text = f'Hi "{field}", see [the link](x), [1] and {{"ref": "$5"}}'
    assert found_in(text) == [field]


@pytest.mark.parametrize("template", [None, *DIALECTS])
@given(
    made_of(*'{}$%#`<>/\\"[]:!-*|\r\n a0', "{{", "}}", "{%", "%}", "```", "---\n", "raw", most=14)
)
def test_any_draft_gets_a_verdict_and_no_crash(template, text):
    rules = Rules(Text("t", template=template), [text or "x"], "task")
    if rules.fault(f"Now {text}") is None:
        assert rules.placeholders.syntax_fault(f"Now {text}") is None
    assert rules.form()[-1] == f"Stay within {rules.max_chars} characters."
