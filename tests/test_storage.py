"""Nothing is lost in JSON or SQL, and nothing secret is kept there."""

import json
import shutil
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, StorageConfig
from ax.api.protocols.runner import IRunner
from ax.service.ax_client import AxClient
from ax.storage.json_store.load import load_experiment as load_json
from ax.storage.json_store.save import save_experiment as save_json
from ax.storage.sqa_store import db
from ax.storage.sqa_store.load import load_experiment
from ax.storage.sqa_store.save import save_experiment
from ax.storage.sqa_store.structs import DBSettings

import ax_elicit
from ax_elicit import ElicitError, LLMError, StorageError, Text, TextParameter
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_calls, read_results
from ax_elicit.state.records import Head
from ax_elicit.state.versions import pack, unpack
from benchmarks.simulated import SimulatedLLM, long_prompt
from tests.databases import postgres
from tests.helpers import (
    ROOT,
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
from tests.server import KEY, MODELS, Fail

EXOTIC = "🎫 مرحبا بالعالم שלום\n\n"
LONG_TASK = EXOTIC + "Route each ticket well. " * 850


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    def connected(url):
        db.init_engine_and_session_factory(url=url, force_init=True)
        db.create_all_tables(db.get_engine())
        yield url
        db.get_engine().dispose()

    if request.param == "sqlite":
        yield from connected(f"sqlite:///{tmp_path}/ax.db")
    else:
        with postgres() as address:
            yield from connected(address)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


@pytest.fixture
def by_name(server, monkeypatch):
    """A plain model name that reaches the server through the environment."""
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return MODELS["openai"]


def assert_resumes(client, reload, server, monkeypatch):
    """Stop in the middle of a batch, and go on from what was stored."""
    play(client, 2)
    ask(client, 2)
    with monkeypatch.context() as keyless:
        keyless.delenv("OPENAI_API_KEY")
        loaded = reload()
        assert type(loaded) is type(client)
        assert isinstance(experiment_of(loaded).parameters["prompt"], TextParameter)
        assert all_texts(loaded) == all_texts(client)
        assert ax_elicit.best(loaded).parameters == ax_elicit.best(client).parameters
        pd.testing.assert_frame_equal(ax_elicit.usage(loaded), ax_elicit.usage(client))
        assert open_run(experiment_of(loaded)).setup == open_run(experiment_of(client)).setup
        sent = len(server.calls)
        if isinstance(loaded, Client):
            assert loaded.predict([{"prompt": all_texts(client)[3]}])
        play(loaded, 1, 3)  # from the unused drafts
    assert len(server.calls) == sent
    play(loaded, 1)
    assert len(all_texts(loaded)) == 20
    assert distinct(all_texts(loaded))
    assert ax_elicit.usage(loaded)["requests"].sum() == len(server.calls)
    return loaded


@pytest.mark.parametrize("make", [new_client, new_service])
@pytest.mark.parametrize("calls", ["ours", "ax"])
def test_json(server, by_name, monkeypatch, path, make, calls):
    client = make(by_name, [prompt([EXOTIC + long_prompt()], rules=["Never lie"])], task=LONG_TASK)

    def reload():
        if calls == "ours":
            ax_elicit.save(client, path)
            type(client).load_from_json_file(str(path))
            return ax_elicit.load(path)
        client.save_to_json_file(str(path))
        ax_elicit.load(path)
        return type(client).load_from_json_file(str(path))

    assert_resumes(client, reload, server, monkeypatch)


@pytest.mark.parametrize("kind", [Client, AxClient])
@pytest.mark.parametrize("calls", ["ours", "ax"])
def test_sql(server, by_name, monkeypatch, url, kind, calls):
    texts = [prompt([EXOTIC + long_prompt()], rules=["Never lie"])]
    if kind is Client:
        client = configure(
            bare_client(storage=StorageConfig(url=url)), by_name, texts, task=LONG_TASK
        )
    else:
        client = new_service(by_name, texts, db=DBSettings(url=url), task=LONG_TASK)

    def reload():
        if calls == "ours":
            return ax_elicit.load(url)
        if kind is Client:
            return Client.load_from_database("test", StorageConfig(url=url))
        loaded = AxClient(db_settings=DBSettings(url=url))
        loaded.load_experiment_from_database("test")
        return loaded

    assert len(all_texts(reload())) == 0
    loaded = assert_resumes(client, reload, server, monkeypatch)
    assert all_texts(reload()) == all_texts(loaded)
    reduced = load_experiment("test", reduced_state=True)
    pd.testing.assert_frame_equal(ax_elicit.usage(reduced), ax_elicit.usage(loaded))
    assert len(json.dumps(reduced._properties)) < 2**16  # MySQL's TEXT


@pytest.mark.parametrize("kind", [Client, AxClient])
def test_sql_keeps_counts_and_periods(by_name, url, kind):
    if kind is Client:
        client = configure(bare_client(storage=StorageConfig(url=url)), by_name)
    else:
        client = new_service(by_name, db=DBSettings(url=url))
    for index in ask(client):
        rates = {"score": ax_elicit.Rate(index, 30), "extra": ax_elicit.Rate(1, 3)}
        ax_elicit.tell(client, index, ax_elicit.Result(rates, period=index % 2))
    assert ax_elicit.best(ax_elicit.load(url)) == ax_elicit.best(client)


def test_sql_keeps_a_takeover_and_the_spend_of_a_failed_round(server, url):
    old = ChoiceParameterConfig("prompt", [SEED, "File {ticket}"], "str", False)
    client = bare_client([old, TEMPERATURE], storage=StorageConfig(url=url))
    play(client, 1)
    configure(client, server.llm(), [Text("prompt")])
    server.behave = lambda call: Fail(401) if call.kind == "rate" else None
    with pytest.raises(LLMError):
        ask(client)
    server.behave = lambda call: None
    loaded = ax_elicit.load(url, name="test", llm=server.llm())
    assert ax_elicit.usage(loaded)["requests"].sum() == len(server.calls)
    play(loaded, 1)
    assert len(server.asked("write")) == 1
    assert len(all_texts(ax_elicit.load(url))) == 10
    with pytest.raises(StorageError, match=r"\['test'\]"):
        ax_elicit.load(url, name="other")


def test_a_bare_experiment_from_a_database_gets_our_strategy(llm, url):
    experiment = experiment_of(bare_client())
    ax_elicit.strategy(experiment, task="Route.", llm=llm, texts=[prompt()])
    save_experiment(experiment)
    assert distinct(texts_of(ask(ax_elicit.load(url, llm=llm))))


def test_what_ax_cannot_encode_leaves_the_file_as_it_was(llm, path):
    class Own(IRunner):
        pass

    client = new_client(llm)
    ax_elicit.save(client, path)
    before = path.read_text()
    client.configure_runner(Own())
    with pytest.raises(StorageError, match="Ax cannot store"):
        ax_elicit.save(client, path)
    assert path.read_text() == before


def test_importing_is_enough_for_ax_to_load_a_run():
    code = "import ax, ax_elicit, sys; ax.Client.load_from_json_file(sys.argv[1]).summarize()"
    subprocess.run([sys.executable, "-c", code, ROOT / "tests/fixtures/v1.json"], check=True)


def test_a_bare_experiment_through_ax(llm, path):
    client = new_client(llm)
    play(client, 2)
    save_json(experiment_of(client), str(path))
    experiment = load_json(str(path))
    strategy = ax_elicit.strategy(experiment, task="Route.", llm=llm)
    assert strategy.gen_single_trial(experiment).arms[0].parameters["prompt"] not in all_texts(
        client
    )
    assert list(ax_elicit.usage(experiment)["round"].unique()) == [0, 1, 2]


def test_a_resumed_run_proposes_what_an_unbroken_one_does(llm, path):
    unbroken = texts_of(play(new_client(llm), 4))
    client = new_client(llm)
    for _ in range(4):
        play(client, 1)
        ax_elicit.save(client, path)
        client = ax_elicit.load(path, llm=llm)
    assert all_texts(client) == unbroken


def test_tiny_scores_keep_their_digits(llm, path):
    client = new_client(llm)
    play(client, 1, evaluate=lambda p: {"score": (len(p["prompt"]) * 1.2345e-13, 1e-14)})
    ax_elicit.save(client, path)
    observed = ax_elicit.best(ax_elicit.load(path)).observed
    assert observed == pytest.approx(ax_elicit.best(client).observed, rel=1e-12, abs=0)


@pytest.mark.parametrize("own", ["endpoint", "object", "options"])
def test_a_loaded_file_never_decides_where_texts_go(server, by_name, path, caplog, own):
    llm = {
        "endpoint": server.llm(),
        "object": SimulatedLLM(),
        "options": ax_elicit.LLM(by_name, options={"extra_headers": {"x-token": KEY}}),
    }[own]
    with caplog.at_level("INFO"):
        client = new_client(llm)
        play(client, 2)
        ax_elicit.save(client, path)
    stored = (
        path.read_text()
        + unpack(Head, client._experiment._properties["ax_elicit"]).model_dump_json()
    )
    assert KEY not in stored + caplog.text + repr(llm)
    assert "127.0.0.1" not in stored
    sent = len(server.calls)
    with pytest.raises(ElicitError, match="Pass llm= again"):
        ask(ax_elicit.load(path))
    assert len(server.calls) == sent
    assert len(ask(ax_elicit.load(path, llm=llm))) == 5


def test_an_edited_file_cannot_name_an_endpoint(server, by_name, path):
    client = new_client(by_name)
    head = unpack(Head, client._experiment._properties["ax_elicit"])
    edits = {"model": f"huggingface/{server.url}", "llm_settings": {"api_base": server.url}}
    edited = head.model_copy(update={"setup": head.setup.model_copy(update=edits)})
    client._experiment._properties["ax_elicit"] = pack(edited)
    client.save_to_json_file(str(path))
    with pytest.raises(ElicitError, match="Pass llm= again"):
        ask(ax_elicit.load(path))


def test_a_check_is_asked_for_again(llm, path):
    text = prompt(check=lambda text: "too bold" if "boldly " * 3 in text else None)
    client = new_client(llm, [text])
    play(client, 1)
    for _ in range(2):
        ax_elicit.save(client, path)
        client = ax_elicit.load(path, llm=llm)
    with pytest.raises(ElicitError, match="check function of 'prompt'"):
        ask(client)
    assert len(ask(configure(client, llm, [replace(text)]))) == 5


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "corrupt"),
        (lambda text: "", "corrupt"),
        (lambda text: "[1, 2]", "not a saved run"),
        (lambda text: text.replace('"xz": "', '"xz": "AAAA'), "corrupt"),
        (lambda text: text.replace('"version": 2', '"version": 3', 1), "later ax-elicit"),
        (lambda text: text.replace('"version": 2, "xz"', '"version": 3, "xz"'), "later ax-elicit"),
    ],
)
def test_a_bad_file_gets_a_clear_error_and_is_left_untouched(llm, path, spoil, message):
    def run():
        ax_elicit.optimize(
            lambda p: 1.0, task="T", llm=llm, texts=[prompt()], max_trials=2, path=path
        )

    run()
    path.write_text(spoiled := spoil(path.read_text()))
    for attempt in (run, lambda: ax_elicit.load(path)):
        with pytest.raises(StorageError, match=message):
            attempt()
    assert path.read_text() == spoiled


def test_missing_files_and_databases(llm, tmp_path):
    for missing in (tmp_path / "none.json", f"sqlite:///{tmp_path}/none.db"):
        with pytest.raises(StorageError, match="none"):
            ax_elicit.load(missing)
    assert not list(tmp_path.iterdir())
    with pytest.raises(StorageError, match="folder"):
        ax_elicit.save(new_client(llm), tmp_path)


@pytest.mark.slow
def test_stored_size_grows_linearly(llm, path):
    client, sizes = new_client(llm), []
    for _ in range(3):
        play(client, 8)
        ax_elicit.save(client, path)
        sizes.append(path.stat().st_size)
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])


@pytest.mark.parametrize("fixture", ["v1.json", "v1.sqlite"])
def test_format_version_1_opens_whole(llm, tmp_path, fixture):
    copy = shutil.copy(ROOT / "tests/fixtures" / fixture, tmp_path)
    client = ax_elicit.load(copy if fixture.endswith("json") else f"sqlite:///{copy}", llm=llm)
    assert len(all_texts(client)) == 12
    assert ax_elicit.usage(client)["requests"].sum() == 22
    assert open_run(experiment_of(client)).setup.texts["prompt"].rules == (
        "Never promise a refund",
    )
    with pytest.warns(ax_elicit.ElicitWarning, match="yet to be judged"):
        assert client.predict([ax_elicit.best(client).parameters])
    assert len(ask(client, 3)) == 3
    assert not llm.requests
    assert len(ask(client, 3)) == 3


def test_a_second_database_is_refused_and_the_first_goes_on(llm, tmp_path, monkeypatch):
    files = [tmp_path / name / "ax.db" for name in "ab"]
    for file in files:
        file.parent.mkdir()
        shutil.copy(ROOT / "tests/fixtures/v1.sqlite", file)
    before = files[1].read_bytes()
    monkeypatch.chdir(files[0].parent)
    first = ax_elicit.load("sqlite:///ax.db", llm=llm)
    monkeypatch.chdir(files[1].parent)
    for second in (f"sqlite:///{files[1]}", "sqlite:///ax.db"):
        with pytest.raises(StorageError, match=r"one database connection.*a/ax\.db"):
            ax_elicit.load(second)
    first.complete_trial(10, {"score": 1.0})
    assert experiment_of(ax_elicit.load(f"sqlite:///{files[0]}")).trials[10].status.is_completed
    assert files[1].read_bytes() == before


@pytest.mark.parametrize(
    ("fixture", "requests"),
    [("v1-paper", 47), ("v1-opro", 2), ("v1-llambo", 6), ("v1-settings", 15)],
)
def test_every_kind_of_method_opens_from_version_1_and_pays_for_nothing_again(
    llm, fixture, requests
):
    path = ROOT / f"tests/fixtures/{fixture}.json"
    assert open_run(experiment_of(ax_elicit.load(path))).setup.llm_settings.get("timeout") != 60
    client = ax_elicit.load(path, llm=llm)
    assert ax_elicit.usage(client)["requests"].sum() == requests
    assert len(ask(client, 2)) == 2
    assert not llm.requests
    assert len(client._experiment.trials) == 6


def test_a_copy_of_an_experiment_has_a_run_of_its_own(llm):
    client = new_client(llm)
    play(client, 1)
    twin = deepcopy(client._experiment)
    assert twin == client._experiment
    play(client, 1)
    assert list(ax_elicit.usage(twin)["round"].unique()) == [0]


@pytest.mark.parametrize("fixture", ["v2.json", "v2-midrun.json", "v2.sqlite"])
def test_format_version_2_opens_whole(llm, tmp_path, fixture):
    copy = shutil.copy(ROOT / "tests/fixtures" / fixture, tmp_path)
    client = ax_elicit.load(copy if fixture.endswith("json") else f"sqlite:///{copy}", llm=llm)
    run = open_run(experiment_of(client))
    text = run.setup.texts["prompt"]
    assert (text.template, text.features[0].name, run.setup.max_trials) == ("format", "boldly", 9)
    assert (len(all_texts(client)), len(run.past("prompt"))) == (4, 8)
    results = read_results(experiment_of(client))
    assert results.periods == dict.fromkeys(range(3), "week 1")
    assert list(results.measurements({"score": 1})["size"]) == [1000] * 3
    assert ax_elicit.best(client).caveat is None
    assert len(ask(client, 2)) == 2
    assert not llm.requests


def test_format_version_2_opens_with_its_examples_and_the_calls_since_its_snapshot():
    client = ax_elicit.load(ROOT / "tests/fixtures/v2-examples.json")
    experiment = experiment_of(client)
    assert [len(read_calls(trial).remarks) for trial in experiment.trials.values()] == [9, 9, 3]
    assert read_calls(experiment.trials[0], held_out=True).calls == 3
    assert [len(open_run(experiment).examples(part)) for part in (False, True)] == [9, 3]
