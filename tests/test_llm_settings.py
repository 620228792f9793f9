"""`max_cost` holds under any settings, the cache keeps models apart, and the CLI sets them all."""

import json
import threading
from dataclasses import fields, replace
from pathlib import Path

import pytest

import ax_elicit
from ax_elicit import LLM, ElicitError, ElicitWarning, LLMError, SpendLimitError, cli
from ax_elicit.llm.remote import load_litellm
from benchmarks.simulated import SimulatedLLM
from tests.helpers import ask, new_client
from tests.server import KEY, Say, Server


def spend_it_all(server, llm, bill, **said):
    """Dollars billed until the limit stops the run. `bill` gives a call's tokens and dollars."""

    def longest(call):
        return Say(json.dumps(call.reply), tokens=bill(call)[0], **said)

    server.behave = longest
    client = new_client(llm)
    with pytest.raises(SpendLimitError):
        for _ in range(50):
            ask(client)
    assert server.calls
    return sum(bill(call)[1] for call in server.calls)


@pytest.mark.parametrize(
    ("wire", "options"),
    [
        ("openai", {"max_tokens": 20_000}),
        ("openai", {"max_completion_tokens": 20_000}),
        ("openai", {"max_tokens": None}),
        ("openai", {"n": 4}),
        ("vllm", {"extra_body": {"max_tokens": 20_000, "n": 2}}),
        ("vllm", {"extra_body": {"thinking_budget": 10_000}}),
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 10_000}}),
        ("gemini", {"max_output_tokens": 20_000}),
    ],
)
def test_options_cannot_carry_spend_past_the_limit(wire, options):
    def bill(call):
        assert call.cap > call.body.get("thinking", {}).get("budget_tokens", 0)
        tokens = (call.cap + call.body.get("thinking_budget", 0)) * call.body.get("n", 1)
        return tokens, tokens * 10 / 1e6

    with Server(wire) as server:
        llm = server.llm(max_cost=0.5, price=(0, 10), options=options)
        assert spend_it_all(server, llm, bill) <= 0.5


@pytest.mark.parametrize("effort", ["high", "xhigh", "max"])
def test_the_cap_leaves_room_for_the_thinking_budget_of_an_effort(effort):
    with Server("anthropic") as server:
        llm = server.llm(max_cost=0.5, options={"reasoning_effort": effort})
        ask(new_client(replace(llm, model="anthropic/claude-haiku-4-5")))
    assert server.calls[0].cap > server.calls[0].body["thinking"]["budget_tokens"]


@pytest.mark.parametrize("options", [{"service_tier": "priority"}, {}])
def test_a_dearer_service_tier_cannot_carry_spend_past_the_limit(server, options):
    """Without the option, the tier is the account's default, and only the bills tell of it."""
    rate = load_litellm().model_cost["gpt-5.4-mini"]["output_cost_per_token_priority"]
    llm = server.llm(max_cost=0.16, max_tokens=10_000, options=options)
    tier = {"service_tier": "priority"}
    assert spend_it_all(server, llm, lambda c: (c.cap, c.cap * rate), fields=tier) <= 0.16


@pytest.mark.parametrize(
    "dearer",
    [
        {"output_cost_per_token_above_1k_tokens": 1e-4},
        {"output_cost_per_token_priority": 1e-4},
        {"output_cost_per_reasoning_token": 1e-4},
        {"provider_specific_entry": {"priority": 100}},
        {"tiered_pricing": [{"range": [1000, 9999], "output_cost_per_token": 1e-4}]},
    ],
)
def test_a_first_request_is_held_at_the_highest_price_that_may_apply(server, monkeypatch, dearer):
    listed = {"input_cost_per_token": 0, "output_cost_per_token": 1e-6, **dearer}
    monkeypatch.setitem(load_litellm().model_cost, "openai/tiered", listed)
    llm = server.llm(max_cost=0.099, max_tokens=1000, options={"service_tier": "priority"})
    with pytest.raises(SpendLimitError, match=r"could cost \$0.1000"):
        ask(new_client(replace(llm, model="openai/tiered")))
    assert not server.calls


@pytest.mark.parametrize("wire", ["openai", "groq", "vllm", "gemini"])
def test_replies_without_usage_cannot_carry_spend_past_the_limit(wire):
    with Server(wire) as server:
        llm = server.llm(max_cost=0.2, price=(0, 10))
        assert spend_it_all(server, llm, lambda c: (c.cap, c.cap / 1e5), usage=False) <= 0.2


@pytest.mark.parametrize(
    "options",
    [
        {"fallbacks": ["openai/another"]},
        {"web_search_options": {"search_context_size": "low"}},
        {"extra_body": {"max_tokens": None}},
    ],
)
def test_options_with_no_highest_cost_are_refused_under_a_limit(server, options):
    with pytest.raises(ElicitError, match="no highest cost"):
        new_client(server.llm(max_cost=1, options=options))


def test_a_provider_object_that_takes_no_cap_is_not_run_without_one():
    class Uncapped(SimulatedLLM):
        def generate(self, messages, temperature=None, response_format=None):
            return super().generate(messages, response_format=response_format)

    with pytest.raises(LLMError, match="max_tokens"):
        ask(new_client(LLM(Uncapped(), max_cost=1, price=(1, 1))))


def requests(llm):
    ask(client := new_client(llm))
    return ax_elicit.usage(client).query("step == 'seed'")["requests"].sum()


def test_the_cache_keeps_endpoints_and_options_apart_and_stores_neither(tmp_path, monkeypatch):
    with Server() as one, Server() as other:
        llm = one.llm(cache=tmp_path)
        assert requests(llm) == 1
        assert requests(replace(llm, api_key="sk-rotated", max_cost=1)) == 0
        assert requests(replace(llm, api_base=other.url)) == 1
        assert requests(replace(llm, options={"extra_headers": {"x-route": KEY}})) == 1
        for variable in ("OPENAI_API_BASE", "OPENAI_BASE_URL"):
            for server in (one, other):
                monkeypatch.setenv(variable, server.url)
                assert [requests(replace(llm, api_base=None)) for _ in range(2)] == [1, 0]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in stored
    assert b"127.0.0.1" not in stored


def test_the_cache_keeps_provider_objects_apart(tmp_path):
    first = SimulatedLLM(seed=1)
    providers = [first, SimulatedLLM(seed=2), first, SimulatedLLM(seed=1)]
    assert [requests(LLM(provider, cache=tmp_path)) for provider in providers] == [1, 1, 0, 0]
    first.model = "another"
    assert requests(LLM(first, cache=tmp_path)) == 1


def test_provider_objects_that_cannot_be_compared_share_nothing(tmp_path):
    one, other = SimulatedLLM(), SimulatedLLM()
    one.client = other.client = threading.Lock()
    with pytest.warns(ElicitWarning, match="cannot tell which model"):
        assert [requests(LLM(p, cache=tmp_path)) for p in (one, other, one)] == [1, 1, 0]


#: For each setting of `LLM`: its option, a value for that, and the setting that results.
OPTIONS = {
    "model": ("llm", "openai/any", "openai/any"),
    "api_key": ("api-key-file", "key", KEY),
    "api_base": ("api-base", "http://own", "http://own"),
    "max_cost": ("max-cost", 1.5, 1.5),
    "max_requests": ("max-requests", 9, 9),
    "price": ("price", [1, 2], [1, 2]),
    "temperature": ("temperature", "none", None),
    "max_tokens": ("max-tokens", 99, 99),
    "max_prompt_chars": ("max-prompt-chars", 999, 999),
    "timeout": ("llm-timeout", 7, 7),
    "concurrency": ("concurrency", 2, 2),
    "instructions": ("instructions", "short", "short"),
    "cache": ("cache", "replies", Path("replies")),
    "log": ("log", "log.jsonl", Path("log.jsonl")),
    "options": ("llm-options", '{"extra_body": {"top_k": 5}}', {"extra_body": {"top_k": 5}}),
}


@pytest.fixture
def llm_of(monkeypatch, tmp_path):
    """The `LLM` that `ax-elicit run` makes of its options, or `None` after an error."""
    monkeypatch.chdir(tmp_path)

    def parse(*words):
        made = []
        monkeypatch.setattr(cli.run, "run", lambda given: made.append(cli.options.llm_of(given)))
        return None if cli.main(["run", *map(str, words)]) else made[0]

    return parse


def test_the_command_line_sets_every_setting(llm_of):
    assert llm_of("--llm", "openai/any") == LLM("openai/any")
    Path("key").write_text(f"{KEY}\n")
    words = []
    for option, value, _ in OPTIONS.values():
        words += [f"--{option}", *(value if isinstance(value, list) else [value])]
    assert llm_of(*words) == LLM(**{f.name: OPTIONS[f.name][2] for f in fields(LLM)})


def test_a_settings_file_sets_every_setting(llm_of):
    Path("own").mkdir()
    Path("own/key").write_text(KEY)
    lines = [f"{option} = {json.dumps(value)}" for option, value, _ in OPTIONS.values()]
    Path("own/tune.toml").write_text(
        "\n".join([*lines[:-1], "[llm-options]\nextra_body.top_k = 5"])
    )
    llm = llm_of("--config", "own/tune.toml", "--llm-options", '{"top_p": 0.5}')
    assert llm == replace(
        LLM(**{f.name: OPTIONS[f.name][2] for f in fields(LLM)}),
        cache=Path("own/replies"),
        log=Path("own/log.jsonl"),
        options={"extra_body": {"top_k": 5}, "top_p": 0.5},
    )


def test_a_key_comes_from_a_variable_and_a_misplaced_one_is_not_echoed(llm_of, monkeypatch, capsys):
    monkeypatch.setenv("WORK_KEY", KEY)
    assert llm_of("--llm", "openai/any", "--api-key-env", "WORK_KEY").api_key == KEY
    for option in ("--api-key-env", "--api-key-file"):
        assert llm_of("--llm", "openai/any", option, KEY) is None
        error = capsys.readouterr().err
        assert option in error
        assert KEY not in error
