"""A draft is judged by real parsers and by the LLM, and is rejected or kept whole."""

import json

import pytest

import ax_elicit
from ax_elicit import ElicitWarning, Text
from ax_elicit.analysis import Verdict
from ax_elicit.writing.judge import LocalJudge, Verdicts
from ax_elicit.writing.rules import Rules
from benchmarks.simulated import long_prompt
from tests.helpers import (
    ROOT,
    SEED,
    ask,
    configure,
    new_client,
    play,
    prompt,
    strings,
    tell,
    texts_of,
)

CASES = json.loads((ROOT / "tests/fixtures/drafts.json").read_text())
#: The cases that no parser can tell, with a word of the standard that each breaks.
FOR_THE_JUDGE = {
    "elision": "complete",
    "xml_wrapper": "wrapper",
    "subject_label": "label",
    "other_language": "language",
    "refusal": "refusal",
}
NO_REFUND = ["Never promise a refund"]


def verdicts(call, broken):
    """The reply of a judge for whom each text of `broken` breaks the rule with that word."""
    rules = strings(r"Rule \d+: ", call.text)
    reply = dict(call.reply)
    for n, text in enumerate(strings(r"text_\d+: ", call.text), 1):
        if rules and text in broken:
            number = next(i for i, rule in enumerate(rules, 1) if broken[text] in rule)
            reply[f"{'rule' if call.kind == 'rate' else 'text'}_{n}"] = number
    return reply


def rules_of(*seeds, **settings):
    return Rules(Text("t", seeds=seeds, **settings), seeds, "Help the customer.")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_draft_becomes_an_arm_unchanged_or_not_at_all(server, case):
    seed, draft = case["seed"], case["draft"]
    broken = {draft: FOR_THE_JUDGE[case["id"]]} if case["id"] in FOR_THE_JUDGE else {}
    twin = seed.replace("e", "ee", 1) if case["id"] in FOR_THE_JUDGE else seed
    server.behave = lambda call: (
        {"texts": [draft, twin]} if call.kind == "write" else verdicts(call, broken)
    )
    client = new_client(server.llm(), [prompt([seed])], batch_size=2)
    if case["right"] == "accept" or broken:
        assert texts_of(ask(client, 2)) == [seed, twin if broken else draft]
    else:
        with pytest.raises(ax_elicit.NoValidTextError):
            ask(client, 2)
        assert not server.asked("judge")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_local_judge_has_a_cheap_check_of_its_own(case):
    judge = LocalJudge(rules_of(case["seed"]), Verdicts([], lambda record: None), None)
    (fault,) = judge.faults([case["draft"]])
    assert FOR_THE_JUDGE[case["id"]] in fault if case["id"] in FOR_THE_JUDGE else fault is None


JINJA = "{% for item in items %}{{ item }} {% endfor %}Sort them."
MAILCHIMP = "*|IF:FNAME|*Hi *|FNAME|*.*|ELSE:|*Hello.*|END:IF|* Seeds are in."
GO = "{{if .Vip}}Dear {{.Name}}{{end}}, seeds are in."
KLAVIYO = "Hi {{ first_name|default:'you' }}. {% unsubscribe 'Leave' %} Bye."
MATTER = "---\nname: tidy\ndescription: Tidies.\n---\nTidy up."
SKETCH = 'Rate it. Reply as {"score": <1 to 5>, "why": "..."}.'
SCHEMA = 'Fit {"type": "object", "properties": {"team": {"type": "string"}}}.'
XML = "Read <doc>{doc}</doc> and answer in <answer></answer> tags."
FENCED = "Review this.\n```python\n{code}\n```"


@pytest.mark.parametrize(
    ("seed", "old", "new", "fault"),
    [
        (JINJA, "Sort them.", 'Reply as {"a": {"b": 1}}.', None),
        (JINJA, "{{ item }} {% endfor %}", "{% endfor %}{{ item }}", "lacks the placeholder"),
        (MAILCHIMP, "Hello.", "Dear gardener.", None),
        (MAILCHIMP, "Hello.", "Hello *|FNAME|*.", "adds the placeholder *|FNAME|*"),
        (MAILCHIMP, "are in.", "*|IF:FNAME|*are in.", "leaves *|IF:FNAME|* open"),
        (GO, "seeds", "bulbs", None),
        (GO, "{{end}}", "", "lacks the placeholder {{end}}"),
        (KLAVIYO, "Bye.", "See you.", None),
        (KLAVIYO, "{% unsubscribe 'Leave' %}", "", "lacks the placeholder"),
        ("{{> header}} Hi {{name}}.", "Hi", "{{#if x}}Hi", "Handlebars"),
        ("Sort %s into %d bins.", "%s into %d", "%d out of %s", "lacks the placeholder %s"),
        ("Sort %(a)s now.", "now", "at 100% effort", "double any other %"),
        ("Sort $items now.", "now", "for $5", "double any other $"),
        ("Take 20% off, or $5.", "Take", "Get 100% of", None),
        ("Sort {} by {}.", " by {}", "", "lacks the placeholder {} (number 2)"),
        ("Sort {ticket}.", ".", ' as {"a": 1}.', "double any other brace"),
        ("Sort {ticket}.", ".", ' as {{"a": {{"b": 1}}}}.', None),
        ("Be brief.", ".", ", {name}.", "adds the placeholder {name}"),
        ("Be brief.", ".", r" on $x_{i}$, $PATH and `a.get({key})`.", None),
        (FENCED, "{code}", "pass", "lacks the placeholder {code}"),
        (FENCED, "this.", "this.\n```sh\nls\n", "code fence"),
        (FENCED, "this.", "this.\n```json\n[1, 2\n```", "not valid JSON"),
        (MATTER, "Tidies.", "Tidies notes.", None),
        (MATTER, "Tidies.", "Use: to tidy: notes", "front matter"),
        (MATTER, "name:", "title:", "front matter"),
        (SKETCH, "Rate it.", 'Rate inputs such as {"text": "Hi"}.', None),
        (SKETCH, '"..."', '"...", "mood": "..."', "exactly the keys"),
        ('Reply as {"a": 1}.', "1}", "1,}", "invalid JSON"),
        (SCHEMA, '"string"', '"string", "minLength": 1', None),
        (SCHEMA, "team", "queue", "exactly the keys"),
        (XML, "Read", "The text is in <doc> tags.<br> Read", None),
        (XML, "answer>", "result>", "pair of tags <answer>"),
        (XML, "tags.", "tags.\n<doc>Again", "<doc> without its partner"),
        ("See example.com/a?u={id} now.", "now", "today", None),
        ("See example.com/a?u={id} now.", "/a?", "/b?", "lacks the link"),
        ("Edit main.py now.", "main.py", "the code", None),
        ("Write to us.", "us", "help@example.com", "unknown link"),
        ("Hi {name}, boots are in", ", ", ",\n", "more than one line"),
        ("You are helpful.\n", "helpful.", "helpful.\nBe kind.", "more than one line"),
    ],
)
def test_parsers_tell_a_fair_change_from_a_breaking_one(seed, old, new, fault):
    found = rules_of(seed).fault(seed.replace(old, new))
    assert found is None if fault is None else fault in found


def test_a_named_dialect_is_the_only_one():
    seed, draft = "Use {x} on *|FNAME|* and {{ y }}.", "Use {z} on *|FNAME|* and {{ y }}."
    assert rules_of(seed).fault(draft)
    assert rules_of(seed, template="jinja").fault(draft) is None
    assert rules_of(seed, template="none").fault("Use *|FNAME|*.") is None
    assert "*|FNAME|*" in rules_of(seed, template="none").fault("Use it.")
    assert "$HOME" in rules_of("See $HOME.", template="dollar").fault("See it.")


@pytest.mark.parametrize(
    ("seeds", "limit"),
    [
        ([], 1000),
        (["Our autumn newsletter is here!"], 80),
        (["ab " * 20 + "c"], 122),
        ([SEED], 440),
    ],
)
def test_the_default_length_follows_the_seeds(seeds, limit):
    assert rules_of(*seeds).max_chars == limit


def test_a_round_that_rates_its_drafts_judges_them_in_the_same_request(server):
    client = new_client(server.llm(), [prompt(rules=NO_REFUND)])
    play(client, 1)
    refusals = {f"I will not write {i}: {{ticket}}": "refusal" for i in range(2)}
    server.behave = lambda call: (
        call.reply | {"texts": [*refusals, *call.reply["texts"][2:]]}
        if call.kind == "write"
        else verdicts(call, refusals)
    )
    assert not refusals.keys() & texts_of(ask(client))
    kinds = [call.kind for call in server.calls]
    assert kinds == ["write", "rate", "write", "rate", "rate"]
    assert ax_elicit.usage(client)["rejected_drafts"].sum() == 2


def refund_wins(arm):
    return {"score": (1.0 + ("refund" in arm["prompt"]) + len(arm["prompt"]) / 1e6, 0.0)}


@pytest.mark.parametrize("method", ["elicit", "opro"])
def test_best_passes_over_a_seed_that_breaks_a_rule(llm, tmp_path, method):
    seed = f"Offer a refund. {SEED}"
    client = new_client(llm, [prompt([seed], rules=NO_REFUND)], method=method)
    play(client, 1, evaluate=refund_wins)
    ax_elicit.save(client, tmp_path / "run.json")
    for opened in (client, ax_elicit.load(tmp_path / "run.json")):
        winner = ax_elicit.best(opened)
        assert "refund" not in winner.parameters["prompt"]
        assert (winner.baseline, winner.caveat) == ({"prompt": seed}, None)
    assert "Never promise a refund" in Verdict().compute(client._experiment).subtitle


def test_an_edit_of_a_long_seed_that_breaks_a_rule_is_judged_whole(llm):
    client = new_client(llm, [prompt([long_prompt() + "Offer a refund."], rules=NO_REFUND)])
    with pytest.raises(ax_elicit.NoValidTextError, match="Never promise a refund"):
        ask(client)


@pytest.mark.parametrize(
    "change",
    [
        {"max_chars": 30},
        {"keep": ["this"]},
        {"check": lambda text: "money" if "refund" in text else None},
        {"seeds": ["Route {ticket} for {name}."]},
    ],
)
def test_best_goes_by_the_current_rules_also_after_a_load(llm, tmp_path, change):
    client = new_client(llm)
    fair = "Route this {ticket} for {name}" if "seeds" in change else SEED
    for text in ("Offer a refund for each and every {ticket}", fair):
        tell(client, {"prompt": text}, refund_wins({"prompt": text}))
    assert "refund" in ax_elicit.best(client).parameters["prompt"]
    configure(client, llm, [prompt(**change)])
    ax_elicit.save(client, tmp_path / "run.json")
    for opened in (client, ax_elicit.load(tmp_path / "run.json")):
        assert ax_elicit.best(opened).parameters == {"prompt": fair}


def test_best_says_so_if_its_pick_is_unjudged_or_nothing_obeys_the_rules(llm):
    client = new_client(llm, [prompt(rules=NO_REFUND)])
    tell(client, {"prompt": "A refund for {ticket}"}, {"score": 1.0})
    with pytest.warns(ElicitWarning, match="yet to be judged"):
        ax_elicit.best(client)
    ask(client, 1)
    with pytest.warns(ElicitWarning, match="No arm with a result obeys the rules"):
        assert "Never promise a refund" in ax_elicit.best(client).caveat


@pytest.mark.parametrize(("most", "one_line"), [(None, True), (1000, True), (4000, False)])
def test_room_for_paragraphs_allows_them(most, one_line):
    text = ax_elicit.Text("prompt", seeds=["You are helpful."], max_chars=most)
    fault = Rules(text, text.seeds, "Help.").fault("You are helpful.\nBe kind.")
    assert fault == ("it has more than one line" if one_line else None)
