"""Providers that fail, stall and refuse, and the limits on spend."""

import json
import os
import random
import signal
import threading
import time
import traceback
from dataclasses import replace

import pytest
from ax.core.llm_provider import LLMMessage

import ax_elicit
from ax_elicit import LLM, ElicitError, ElicitWarning, LLMError, SpendLimitError
from ax_elicit.state.records import digest
from benchmarks.simulated import SimulatedLLM
from tests.helpers import (
    SEED,
    QuickPaper,
    all_texts,
    ask,
    configure,
    distinct,
    new_client,
    play,
    prompt,
    tell,
    texts_of,
)
from tests.server import DROP, HANG, KEY, Fail, Say, Server

TOO_LONG = {
    "openai": "This model's maximum context length is 999 tokens. Please reduce the length.",
    "anthropic": "prompt is too long: 2000 tokens > 999 maximum",
}


def with_window(server, chars):
    server.behave = lambda c: Fail(400, TOO_LONG[server.wire]) if len(c.text) > chars else None


def test_a_small_window_gets_fewer_examples_and_smaller_batches(wire):
    with_window(wire, 5000)
    client = new_client(wire.llm())
    assert distinct(texts_of(play(client, 5)))
    assert 0 < wire.asked("write")[-1].count('"results"') < 20
    assert 0 < ax_elicit.usage(client)["failed_requests"].sum() < len(wire.calls) / 2


def test_a_known_window_is_never_passed(server):
    play(new_client(server.llm(max_prompt_chars=5000)), 5)
    assert max(len(call.text) for call in server.calls) <= 5000


def test_one_text_that_cannot_fit_gets_a_clear_error(wire):
    client = new_client(wire.llm())
    play(client, 1)
    tell(client, {"prompt": "A very long text. " * 200}, {"score": 0.0})
    with_window(wire, 2500)
    with pytest.raises(LLMError, match=r"'A very long text.*too long for the LLM's context window"):
        ask(client)


@pytest.mark.parametrize("fault", [Fail(500), Fail(503), Fail(529), Fail(429), DROP, HANG])
def test_a_passing_failure_is_retried(wire, fault):
    client = new_client(wire.llm(timeout=10 if fault == HANG else 60))
    wire.once("write", lambda call: fault)
    assert len(ask(client)) == 5
    assert ax_elicit.usage(client)[["requests", "failed_requests"]].sum().tolist() == [3, 1]
    assert [call.kind for call in wire.calls] == ["write", "write", "rate"]


def test_retry_after_is_honoured(wire):
    wire.once("write", lambda call: Fail(429, headers={"Retry-After": "1"}))
    ask(new_client(wire.llm()))
    assert wire.calls[1].time - wire.calls[0].time >= 1


def test_a_pause_of_an_hour_is_reported_and_not_waited_out(wire):
    wire.behave = lambda call: Fail(429, headers={"Retry-After": "3600"})
    with pytest.raises(LLMError, match="pause of 3600 s"):
        ask(new_client(wire.llm()))
    assert len(wire.calls) == 1


def test_independent_requests_run_concurrently():
    class Meeting(SimulatedLLM):
        together = threading.Barrier(5, timeout=60)

        met = 0

        def define(self, *arguments):
            self.together.wait()
            self.met += 1
            return super().define(*arguments)

    play(new_client(llm := Meeting(), method=QuickPaper(drafts=1, refinements=0)), 2)
    assert llm.met == 5


@pytest.mark.parametrize("refused", ["temperature", "schema"])
def test_a_model_that_refuses_temperature_or_schemas(wire, refused):
    def refuse(call):
        if refused == "temperature" and "temperature" in call.body:
            return Fail(400, "Unsupported parameter: 'temperature' is not supported.")
        if refused == "schema" and "must fit this JSON schema" not in call.text:
            return Fail(400, "This model does not support response_format of type json_schema.")

    wire.behave = refuse  # this server answers equal requests equally, as at temperature 0
    client = new_client(wire.llm())
    assert distinct(texts_of(play(client, 3)))
    assert ax_elicit.usage(client)["failed_requests"].sum() == 1


def test_a_provider_object_that_takes_no_arguments_and_fails_once():
    class Plain:
        model, fails = SimulatedLLM(), [ConnectionError("reset")]

        def generate(self, messages):
            if self.fails:
                raise self.fails.pop()
            text = messages[0].content
            schema = json.loads(text.rpartition("JSON schema: ")[2])
            return LLMMessage("assistant", json.dumps(self.model.answer(text, schema)))

    assert len(play(new_client(Plain()), 2)) == 10


@pytest.mark.parametrize(("status", "attempts"), [(401, 1), (503, 6)])
@pytest.mark.parametrize("reload", [False, True])
def test_an_outage_leaves_no_trial_and_nothing_is_paid_twice(
    wire, tmp_path, status, attempts, reload
):
    llm = wire.llm(concurrency=1)
    client = new_client(llm, method="orders")
    play(client, 1)
    wire.behave = lambda call: Fail(status, f"No: {KEY}") if len(wire.calls) > 7 else None
    with pytest.raises(LLMError) as raised:
        ask(client)
    assert KEY not in "".join(traceback.format_exception(raised.value))
    assert len(wire.calls) == 7 + attempts
    assert len(all_texts(client)) == 5
    if reload:
        ax_elicit.save(client, tmp_path / "run.json")
        client = ax_elicit.load(tmp_path / "run.json", llm=llm)
    wire.behave = lambda call: None
    assert len(ask(client)) == 5
    assert [call.kind for call in wire.calls[7 + attempts :]] == ["write", "write", "rate"]


def test_a_round_goes_on_without_features_and_says_so(server):
    server.behave = lambda call: Say("No idea.") if call.kind == "define" else None
    with pytest.warns(ElicitWarning, match="no valid features"):
        assert distinct(texts_of(play(new_client(server.llm(), method="orders"), 2)))


def test_ctrl_c_does_not_wait_for_requests_and_leaves_the_experiment_intact(wire):
    client = new_client(wire.llm(timeout=600))
    play(client, 1)
    wire.once("write", lambda call: os.kill(os.getpid(), signal.SIGINT) or HANG)
    with pytest.raises(KeyboardInterrupt):
        ask(client)
    assert len(all_texts(client)) == 5
    assert len(ask(client)) == 5
    assert [call.kind for call in wire.calls[2:4]] == ["write", "write"]
    assert distinct(all_texts(client))


@pytest.mark.parametrize("limit", [0, 5, 11])
def test_max_requests_holds_under_concurrency_and_across_a_resume(wire, tmp_path, limit):
    client = new_client(wire.llm(max_requests=limit))
    with pytest.raises(SpendLimitError, match=f"max_requests={limit}"):
        play(client, 9)
    ax_elicit.save(client, tmp_path / "run.json")
    client = ax_elicit.load(tmp_path / "run.json", llm=wire.llm())
    with pytest.raises(SpendLimitError):
        play(client, 9)
    assert len(wire.calls) == ax_elicit.usage(client)["requests"].sum() == limit
    assert len(ask(configure(client, wire.llm(max_requests=99)))) == 5


def test_max_cost_holds_even_if_every_reply_is_as_long_as_allowed(wire, tmp_path):
    def longest(call):
        time.sleep(0.01)
        return Say(json.dumps(call.reply).ljust(4 * call.cap - 4))

    wire.behave = longest
    client = new_client(wire.llm(max_cost=0.5, price=(1, 20)))
    with pytest.raises(SpendLimitError, match="max_cost"):
        play(client, 9)
    ax_elicit.save(client, tmp_path / "run.json")
    with pytest.raises(SpendLimitError):
        play(ax_elicit.load(tmp_path / "run.json", llm=wire.llm()), 9)
    billed = sum(len(c.text) // 4 + 20 * c.cap for c in wire.calls) / 1e6
    assert 0.35 < billed <= 0.5
    assert ax_elicit.usage(client)["cost"].sum() == pytest.approx(billed)


def test_a_server_that_is_down_uses_up_no_budget(wire):
    client = new_client(wire.llm(max_cost=0.1, price=(1, 10)))
    wire.__exit__()
    for _ in range(2):
        with pytest.raises(LLMError, match="not answering"):
            ask(client)


def test_a_cost_limit_asks_for_no_more_tokens_than_the_model_writes(server):
    ask(new_client(replace(server.llm(max_cost=5), model="openai/gpt-3.5-turbo")))
    assert server.calls[0].body["max_tokens"] == 4096


def test_a_cost_limit_needs_a_price(server, llm):
    for unknown in (LLM("openai/own-model", api_base=server.url, max_cost=1), LLM(llm, max_cost=1)):
        with pytest.raises(ElicitError, match=r"price of .* is unknown"):
            new_client(unknown)
    assert len(ask(new_client(replace(unknown, price=(1, 2))))) == 5


def test_usage_by_round_and_step(wire, llm):
    client = new_client(wire.llm(max_cost=5))
    assert ax_elicit.usage(client).empty
    wire.slip_in(SEED)
    play(client, 2)
    usage = ax_elicit.usage(client)
    assert usage[["round", "step", "requests", "rejected_drafts"]].to_numpy().tolist() == [
        [0, "seed", 2, 1],
        [0, "rate", 2, 0],
        [1, "draft", 1, 0],
        [1, "rate", 2, 0],
    ]
    assert usage["prompt_tokens"].sum() == sum(len(call.text) // 4 for call in wire.calls)
    assert (usage["cost"] > 0).all()
    ask(client := new_client(llm))
    assert ax_elicit.usage(client)["cost"].isna().all()  # unknown is not free


def test_the_cache_repeats_a_seeded_run_and_the_log_has_every_request(server, tmp_path):
    llm = server.llm(cache=tmp_path / "cache", log=tmp_path / "log.jsonl")
    first = play(new_client(llm), 3)
    log = (tmp_path / "log.jsonl").read_text()
    entries = [json.loads(line) for line in log.splitlines()]
    assert sorted((e["request"], e["reply"]) for e in entries) == sorted(
        (call.text, json.dumps(call.reply)) for call in server.calls
    )
    assert KEY not in log
    server.behave = lambda call: Fail(401)
    assert play(new_client(llm), 3) == first


def misbehave(call, rng):
    content = json.dumps(call.reply)
    faults = [Fail(500), Fail(429, headers={"Retry-After": "0"}), DROP, Say(""), Say("I refuse.")]
    faults += [Say(content, "length"), Say(content[: len(content) // 2]), Say(f"<think>{content}")]
    if call.kind == "write":
        texts = call.reply["texts"]
        faults += [{"texts": [t.replace("{ticket}", "{tone}") for t in texts]}, {"texts": [SEED]}]
        faults += [{"texts": [t + " refund" for t in texts]}, {"texts": [t * 40 for t in texts]}]
    elif call.kind != "define":
        faults += [dict(list(call.reply.items())[1:]), dict.fromkeys(call.reply, 17)]
    return rng.choice(faults)


@pytest.mark.filterwarnings("ignore::ax_elicit.ElicitWarning")
@pytest.mark.parametrize("method", ["elicit", "orders"])
@pytest.mark.parametrize("seed", range(4))
def test_runs_finish_with_30_percent_of_replies_faulty(seed, method):
    with Server(["openai", "anthropic"][seed % 2]) as server:

        def behave(call):
            rng = random.Random(
                digest(seed, call.text, sum(c.text == call.text for c in server.calls))
            )
            return misbehave(call, rng) if rng.random() < 0.3 else None

        server.behave = behave
        text = prompt(rules=["Never promise a refund"])
        client = new_client(server.llm(), [text], random_seed=seed, method=method)
        texts = texts_of(play(client, 6))
    assert len(texts) == 30
    assert distinct(texts)
    assert all(t.format(ticket="") != t and "refund" not in t and len(t) <= 1000 for t in texts)
    faults = ax_elicit.usage(client)[["failed_requests", "bad_replies", "rejected_drafts"]]
    assert faults.sum(axis=None) > (0 if method == "elicit" else 5)
