"""Asking and telling, through both clients."""

import json
import subprocess
import sys

import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.service.ax_client import AxClient

import ax_elicit
from ax_elicit import LLM, ElicitError, Text, errors
from benchmarks.simulated import score
from tests.helpers import (
    SEED,
    TEMPERATURE,
    all_texts,
    ask,
    bare_client,
    configure,
    distinct,
    new_client,
    new_service,
    play,
    prompt,
    texts_of,
)
from tests.server import KEY, Fail


@pytest.mark.parametrize("make", [new_client, new_service])
@pytest.mark.parametrize(("rounds", "n"), [(3, 5), (12, 1)])
def test_both_clients_improve_on_the_first_batch_through_litellm(server, make, rounds, n):
    client = make(server.llm())
    texts = texts_of(play(client, rounds, n))
    assert texts[0] == SEED
    assert distinct(texts)
    assert all("{ticket}" in text for text in texts)
    assert max(map(score, texts[5:])) > max(map(score, texts[:5]))
    assert {call.key for call in server.calls} == {KEY}
    assert ax_elicit.usage(client)["requests"].sum() == len(server.calls)


@pytest.mark.parametrize("kind", ["Client", "AxClient"])
def test_minimizing(llm, kind):
    client = (
        new_client(llm, objective="-score") if kind == "Client" else new_service(llm, minimize=True)
    )
    texts = texts_of(play(client, 4, evaluate=lambda p: {"score": -score(p["prompt"])}))
    assert sum(map(score, texts[-5:])) / 5 > max(map(score, texts[:5]))
    assert '"minimize score"' in llm.asked("write")[-1]
    winner = ax_elicit.best(client)
    assert winner.modelled < -0.7
    assert winner.lift > 0


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_seeds_come_first_and_unchanged(llm, count):
    seeds = [f"  Route ticket kind {i}.\n" for i in range(count)]
    texts = texts_of(play(new_client(llm, [prompt(seeds)]), 2))
    assert texts[:count] == seeds
    assert len(texts) == 10
    assert distinct(texts)


def rounds(client):
    return list(ax_elicit.usage(client)["round"].unique())


def test_a_round_starts_exactly_when_results_have_changed(llm):
    client = new_client(llm)
    play(client, 1)
    assert rounds(client) == [0]
    trials = ask(client, 2)
    spent = len(llm.requests)
    trials |= ask(client, 3)
    assert len(llm.requests) == spent  # served from the batch planned above
    ask(client, 5)
    assert rounds(client) == [0, 1]
    client.complete_trial(5, {"score": 0.5})
    ask(client, 1)
    assert rounds(client) == [0, 1, 2]
    assert distinct(all_texts(client))


def test_arms_keep_coming_while_no_result_does(llm):
    client = new_client(llm)
    assert distinct(texts_of(ask(client, 12) | ask(client, 4)))
    assert len(all_texts(client)) == 16


def test_a_seeded_run_repeats(llm):
    first, second, other = (
        play(new_client(llm, parameters=[TEMPERATURE], random_seed=seed, batch_size=2), 2, 2)
        for seed in (1, 1, 2)
    )
    assert first == second != other


def test_configuring_again_keeps_history_and_spend(llm, server):
    client = new_client(llm)
    play(client, 2)
    before = ax_elicit.usage(client)["requests"].sum()
    configure(client, server.llm(), [Text("prompt", rules=["Never speak boldly"])])
    texts = texts_of(play(client, 1))
    assert all("boldly" not in text and "{ticket}" in text for text in texts)
    assert len(all_texts(client)) == 15
    assert ax_elicit.usage(client)["requests"].sum() == before + len(server.calls)


def test_import_is_light_and_opens_no_connection():
    code = """
import json, sys
events = []
sys.addaudithook(lambda e, _: e in ("socket.connect", "socket.getaddrinfo") and events.append(e))
import ax_elicit
heavy = ["litellm", "pydantic", "transformers", "onnxruntime_genai", "py3langid"]
heavy += ["ax.service.ax_client"]
print(json.dumps([events, [name for name in heavy if name in sys.modules]]))
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(output) == [[], []]


def test_litellm_contacts_only_the_endpoint_and_reads_no_dotenv(server, tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1")
    code = """
import os, sys
hosts = set()

def audit(event, arguments):
    if event == "socket.getaddrinfo":
        hosts.add(arguments[0])
        assert arguments[0] == "127.0.0.1"

sys.addaudithook(audit)
import ax_elicit
llm = ax_elicit.LLM(sys.argv[2], api_base=sys.argv[1])
ax_elicit.optimize(lambda p: 1, task="T", llm=llm, texts=[ax_elicit.Text("t")], max_trials=1)
print(*hosts, "FROM_DOTENV" in os.environ)
"""
    command = [sys.executable, "-c", code, server.url, server.llm().model]
    done = subprocess.run(command, capture_output=True, check=True, cwd=tmp_path, text=True)
    assert done.stdout == "127.0.0.1 False\n"
    assert "trials" not in done.stderr  # no progress bar in a pipe


def test_an_unknown_provider_is_refused_at_once():
    with pytest.raises(ElicitError, match="Unknown model 'gtp-four'"):
        new_client("gtp-four")


def test_a_model_that_the_provider_does_not_know(wire):
    wire.behave = lambda call: Fail(404, "The model does not exist")
    with pytest.raises(ElicitError, match="knows no model"):
        ask(new_client(wire.llm()), 1)
    assert len(wire.calls) == 1


def test_a_missing_key_names_its_variable(wire, monkeypatch):
    monkeypatch.setenv(f"{wire.wire.upper()}_API_BASE", wire.url)
    with pytest.raises(ElicitError, match=f"Set {wire.wire.upper()}_API_KEY"):
        ask(new_client(wire.llm().model), 1)


def test_an_endpoint_of_your_own_needs_no_key(server):
    assert len(ask(new_client(LLM("openai/any", api_base=server.url)))) == 5


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(ElicitError, match=r'pip install "\.\[local\]"'):
        new_client("local")


def test_a_parameter_that_is_no_string_is_refused_and_nothing_changes(llm):
    client = bare_client([RangeParameterConfig("prompt", (0, 1), "float")])
    with pytest.raises(ElicitError, match="'prompt' is of type float"):
        configure(client, llm, [Text("other"), prompt()])
    assert list(ask(client, 1)[0]) == ["prompt"]


def test_an_experiment_needs_an_objective(llm):
    client = Client()
    with pytest.raises(ElicitError, match="no experiment yet"):
        configure(client, llm)
    client.configure_experiment(parameters=[])
    with pytest.raises(ElicitError, match="no objective"):
        configure(client, llm)
    with pytest.raises(ElicitError, match="no experiment yet"):
        configure(AxClient(), llm)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: Text("prompt", seeds="one seed"), "list of strings"),
        (lambda llm: Text("prompt", seeds=[" "]), "not empty"),
        (lambda llm: Text("prompt", check="no"), "must be a function"),
        (lambda llm: LLM("m", max_cost=-1), "max_cost"),
        (lambda llm: new_client(object()), "llm must be"),
        (lambda llm: new_client(llm, []), "no text to optimize"),
        (lambda llm: new_client(llm, ["prompt"]), "list of ax_elicit.Text"),
        (lambda llm: new_client(llm, [prompt(), prompt()]), "Two texts"),
        (lambda llm: new_client(llm, method="magic"), "one of .*'elicit'"),
        (lambda llm: new_client(llm, batch_size=0), "batch_size"),
        (lambda llm: new_client(llm, task=""), "task"),
        (lambda llm: ax_elicit.methods.Paper(drafts=0), "drafts"),
        (lambda llm: ax_elicit.usage(bare_client()), "no ax-elicit setup"),
        (lambda llm: ax_elicit.best(new_client(llm)), "No trial has a result"),
        (lambda llm: new_client(llm).get_next_trials(1, {"x": 1}), "Cannot fix 'x'"),
    ],
)
def test_bad_arguments_name_their_cause(llm, call, message):
    with pytest.raises(ElicitError, match=message):
        call(llm)
