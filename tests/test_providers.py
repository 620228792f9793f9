"""A first run works on each provider, through litellm and in the provider's own format."""

import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

import ax_elicit
from ax_elicit import ElicitError, LLMError, SpendLimitError
from ax_elicit.llm import EXAMPLE_MODEL, remote, retries
from ax_elicit.llm.retries import _BACKOFF, _SLOW_BACKOFF
from tests import provider_errors as errors
from tests.helpers import ROOT, ask, distinct, new_client, play, texts_of
from tests.server import HANG, MODELS, Say, Server

LIMITED = {"max_cost": 5, "price": (1, 1)}


def total(client, column):
    return ax_elicit.usage(client)[column].sum()


@pytest.fixture
def clock(monkeypatch):
    """Real backoffs in simulated time. The threads' pauses overlap, as real ones do."""

    class Clock:
        now = 0.0

    own = threading.local()

    def sleep(seconds, stop):
        own.now = own.now + seconds if seconds else Clock.now
        Clock.now = max(Clock.now, own.now)

    monkeypatch.setattr(retries, "sleep", sleep)
    monkeypatch.setattr(retries, "_BACKOFF", _BACKOFF)
    monkeypatch.setattr(retries, "_SLOW_BACKOFF", _SLOW_BACKOFF)
    return Clock


def test_the_example_model_has_no_shutdown_date_and_is_the_only_one_named():
    listed = remote.load_litellm().model_cost
    assert "deprecation_date" not in listed[EXAMPLE_MODEL.partition("/")[2]]
    patterns = ("README.md", "docs/*.md", "tutorials/*.ipynb", "ax_elicit/**/*.py")
    text = "\n".join(path.read_text() for p in patterns for path in ROOT.glob(p))
    hosted = r"(?<![/\w])(?:openai|anthropic|gemini|groq|openrouter)/[\w./-]*\w|\bgpt-[\w.-]*\w"
    own_server = {"openai/my-model"}
    assert set(re.findall(hosted, text)) - own_server == {EXAMPLE_MODEL}


@pytest.mark.parametrize("limit", [{}, {"max_cost": 0.5}])
def test_the_example_model_takes_the_default_settings(server, limit):
    client = new_client(server.llm(**limit))
    assert len(play(client, 2)) == 10
    assert total(client, "failed_requests") == 0
    assert total(client, "cost") > 0
    for call in server.calls:
        assert "max_tokens" not in call.body
        assert ("max_completion_tokens" in call.body) == bool(limit)
        assert {"temperature", "response_format"} <= call.body.keys()


def test_nothing_but_the_provider_is_contacted():
    """In a new process, since litellm fetches most things only once."""
    code = """
import os, sys
allowed, others = set(), []

def audit(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        address = arguments[1] if event == "socket.connect" else arguments
        if tuple(address[:2]) not in allowed:
            others.append(address[:2])
            raise OSError("denied")

sys.addaudithook(audit)
import tokenizers  # it downloads in Rust, where the hook cannot see
class Tokenizer:
    from_str = tokenizers.Tokenizer.from_str
    def from_pretrained(name, *arguments, **more):
        others.append(name)
        raise OSError("denied")
tokenizers.Tokenizer = Tokenizer

from tests.helpers import ask, new_client
from tests.server import MODELS, Server
for wire in MODELS:
    with Server(wire) as server:
        allowed.add(server.server_address)
        print(len(ask(new_client(server.llm()))), end=" ")
from ax_elicit.llm.remote import load_litellm
load_litellm().token_counter("llama-3", text="Some routes count tokens themselves.")
print(others)
"""
    clean = {k: v for k, v in os.environ.items() if not re.match("LITELLM_|.*_proxy$", k, re.I)}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, env=clean
    )
    assert done.stdout == "5 " * len(MODELS) + "[]\n", done.stderr


@pytest.mark.parametrize(
    ("wire", "limited"),
    [
        ("openai", errors.rate_limit()),
        ("openai", errors.rate_limit({"retry-after-ms": "20"})),
        ("groq", errors.rate_limit({"retry-after": "2"})),
        ("anthropic", errors.anthropic(429, "rate_limit_error", "This would exceed your limit.")),
        ("gemini", errors.gemini_quota("Minute", "7s")),
    ],
)
def test_a_per_minute_limit_is_outlasted_by_eight_requests_at_once(clock, wire, limited):
    served = []

    def two_a_minute(call):
        if sum(clock.now - time < 60 for time in served) >= 2:
            return limited
        served.append(clock.now)

    with Server(wire) as server:
        server.behave = two_a_minute
        assert len(play(new_client(server.llm(), batch_size=8, method="orders"), 2, 8)) == 16
    assert len(served) > 10
    assert clock.now > retries.PATIENCE


@pytest.mark.parametrize(
    ("wire", "limited"),
    [
        ("openai", errors.rate_limit({"retry-after-ms": "41500"})),
        ("groq", errors.rate_limit({"retry-after": "41.5"})),
        ("gemini", errors.gemini_quota("Minute", "41.5s")),
    ],
)
def test_the_pause_is_the_one_asked_for(clock, wire, limited):
    with Server(wire) as server:
        server.once("write", lambda call: limited)
        ask(new_client(server.llm()))
    assert clock.now == 41.5


def test_a_rate_limit_that_never_lifts_is_reported_and_costs_nothing(clock, server):
    server.behave = lambda call: errors.rate_limit()
    with pytest.raises(LLMError, match="rate-limited"):
        ask(client := new_client(server.llm(max_cost=0.05)))
    assert 120 < clock.now <= retries.PATIENCE
    assert total(client, "cost") == 0


@pytest.mark.parametrize(("wire", "error", "cause"), errors.HOPELESS)
def test_a_hopeless_error_stops_at_once_with_its_cause(wire, error, cause):
    with Server(wire) as server:
        server.behave = lambda call: error
        with pytest.raises(LLMError, match=cause):
            ask(new_client(server.llm()))
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("wire", "refusal", "words", "calls"),
    [
        ("openai", Say("", refusal="I cannot assist."), "refused.*I cannot assist", 1),
        ("openrouter", Say("", refusal="I cannot assist."), "refused.*I cannot assist", 1),
        ("anthropic", Say("", "content_filter"), "refused", 3),
        ("gemini", Say("", "content_filter"), "refused", 3),
    ],
)
def test_a_model_that_refuses_the_task_is_not_pressed(wire, refusal, words, calls):
    with Server(wire) as server:
        server.behave = lambda call: refusal
        with pytest.raises(LLMError, match=words):
            ask(new_client(server.llm()))
    assert len(server.calls) == calls


def test_one_refusal_in_mid_run_is_survived_and_refused_ratings_are_named(server):
    client = new_client(server.llm())
    play(client, 1)
    server.once("write", lambda call: Say("", refusal="Not that one."))
    assert len(play(client, 1)) == 5
    server.once("rate", lambda call: Say("", refusal="I will not rate this."), times=99)
    with pytest.raises(LLMError, match="I will not rate this"):
        ask(client)


def test_a_reply_that_takes_minutes_is_waited_for_and_paid_once(server, monkeypatch):
    real_wait = remote.wait
    monkeypatch.setattr(
        remote,
        "wait",
        lambda replies, timeout: real_wait(replies if timeout > 300 else [], timeout),
    )
    assert len(ask(new_client(server.llm()))) == 5
    assert [call.kind for call in server.calls] == ["write", "rate"]


def test_a_request_that_was_given_up_counts_in_usage_and_against_the_limit(server):
    server.behave = lambda call: HANG
    client = new_client(server.llm(timeout=0.05, max_cost=0.15, price=(1, 10)))
    with pytest.raises(SpendLimitError):
        ask(client)
    assert total(client, "requests") == total(client, "failed_requests") == len(server.calls) > 1
    assert total(client, "prompt_tokens") > 0
    assert total(client, "cost") > 0


def reasoning(tokens, cut=lambda call: Say("", "length", tokens=call.cap)):
    return lambda c: cut(c) if c.cap < tokens else Say(json.dumps(c.reply), tokens=tokens)


@pytest.mark.parametrize("wire", MODELS)
def test_the_cap_rises_for_a_model_that_reasons_at_length(wire):
    with Server(wire) as server:
        server.behave = reasoning(9000)
        assert len(play(new_client(server.llm(**LIMITED)), 2)) == 10
    assert [call.cap < 9000 for call in server.calls].count(True) == 1


def test_the_cap_rises_when_groq_reports_a_cut_reply_as_an_error():
    cut = errors.groq_generation("max completion tokens reached before generating a valid document")
    with Server("groq") as server:
        server.behave = reasoning(9000, lambda call: cut)
        assert len(ask(new_client(server.llm(**LIMITED)))) == 5


def test_the_cap_rises_as_far_as_the_budget_allows_and_no_further(server):
    server.behave = reasoning(9000)
    with pytest.raises(SpendLimitError):  # the drafts arrive, but nothing is left to judge them
        ask(new_client(server.llm(max_cost=0.14, price=(0, 10)), method="opro"))
    assert sum(call.cap for call in server.calls) == pytest.approx(13_999.5, abs=0.5)
    assert server.calls[-1].cap >= 9000
    server.calls.clear()
    with pytest.raises(SpendLimitError):
        ask(new_client(server.llm(max_cost=0.08, price=(0, 10))))
    assert len(server.calls) == 1


def test_the_users_own_cap_is_never_raised(server):
    server.behave = reasoning(9000)
    with pytest.raises(ElicitError, match="cut off"):
        ask(new_client(server.llm(max_tokens=500, **LIMITED)))
    assert {call.cap for call in server.calls} == {500}


@pytest.mark.parametrize("wire", ["ollama", "ollama_chat"])
def test_ollama_gets_a_context_that_fits_and_never_truncates(wire):
    with Server(wire) as server:
        ask(new_client(server.llm(), task="Route a ticket. " * 5000))
    assert max(len(call.text) for call in server.calls) > 4 * remote.OLLAMA_CONTEXT
    for call in server.calls:
        assert call.body["options"]["num_ctx"] > len(call.text) / 4 + 4096
        assert call.body["truncate"] is call.body["shift"] is False


@pytest.mark.parametrize("wire", ["ollama", "ollama_chat"])
def test_ollama_keeps_the_users_context_and_requests_shrink_to_it(wire):
    with Server(wire) as server:
        server.behave = lambda call: errors.OLLAMA_TOO_LONG if len(call.text) > 4500 else None
        client = new_client(server.llm(options={"num_ctx": 625}))
        assert len(play(client, 3)) == 15
    assert total(client, "failed_requests") > 0
    assert {call.body["options"]["num_ctx"] for call in server.calls} == {625}


def test_a_bare_400_is_tried_without_the_schema_once():
    with Server("gemini") as server:
        server.behave = lambda c: errors.BARE_400 if "response_json" in str(c.body) else None
        client = new_client(server.llm())
        assert len(play(client, 2)) == 10
        assert total(client, "failed_requests") == 1
        server.behave = lambda call: errors.BARE_400
        with pytest.raises(LLMError, match="invalid argument"):
            ask(client := new_client(server.llm()))
    assert total(client, "requests") == 2


def test_a_failed_generation_is_asked_for_again_with_its_schema():
    with Server("groq") as server:
        server.once("write", lambda call: errors.groq_generation('{"texts": ["context window'))
        assert len(ask(new_client(server.llm()))) == 5
    assert ["response_format" in call.body for call in server.calls] == [True] * 3


@pytest.mark.parametrize(("wire", "status"), [("groq", 413), ("openai", 429)])
def test_a_request_too_large_for_the_rate_limit_shrinks(wire, status):
    with Server(wire) as server:
        server.behave = lambda c: (
            errors.too_large(status, 1125, 1999) if len(c.text) > 4500 else None
        )
        client = new_client(server.llm())
        assert distinct(texts_of(play(client, 4)))
    assert total(client, "failed_requests") > 0


def test_the_cap_is_renamed_and_never_dropped(server):
    server.behave = lambda call: errors.RENAME if "max_tokens" in call.body else None
    client = new_client(replace(server.llm(**LIMITED), model="openai/a-new-model"))
    assert len(play(client, 2)) == 10
    assert all(call.body["max_completion_tokens"] for call in server.calls[1:])


@pytest.mark.parametrize(
    ("wire", "error"),
    [
        ("vllm", errors.vllm_window),
        ("openrouter", errors.openrouter_window),
        ("anthropic", errors.anthropic_window),
        ("openai", errors.openai_cap),
        ("groq", lambda window, tokens, cap: errors.too_large(413, window, tokens + cap)),
    ],
)
def test_the_cap_is_lowered_to_a_small_window(wire, error):
    def window(call):
        tokens = len(call.text) // 4
        return error(4096, tokens, call.cap) if tokens + call.cap > 4096 else None

    with Server(wire) as server:
        server.behave = window
        client = new_client(server.llm(**LIMITED))
        assert len(play(client, 2)) == 10
    assert server.asked("write")[-1].count('"results"') == 5  # no example was given up for it
    assert total(client, "failed_requests") <= 4
