"""The MLflow callback, against MLflow's own SQLite store."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import ax_elicit
from ax_elicit import ElicitError, ElicitWarning, Text
from ax_elicit.integrations.mlflow import MLflowCallback
from benchmarks.simulated import SimulatedLLM, long_prompt, score, traits
from tests.helpers import TASK, TEMPERATURE, evaluate, prompt
from tests.server import KEY

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # read on import

import mlflow

pytestmark = pytest.mark.filterwarnings("error::ax_elicit.ElicitWarning")


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making the tables takes over a second, so it is done once."""
    path = tmp_path_factory.mktemp("mlflow") / "empty.db"
    mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(autouse=True)
def store(empty_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.setenv(name, "")  # so that what MLflow writes there is undone
        monkeypatch.delenv(name)
    mlflow.set_tracking_uri(f"sqlite:///{shutil.copy(empty_store, tmp_path / 'mlflow.db')}")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("test", str(tmp_path / "files")))
    yield mlflow.MlflowClient()
    mlflow.end_run()
    mlflow.set_tracking_uri(None)


def run(callback, evaluate=evaluate, **settings):
    defaults = {"task": TASK, "llm": SimulatedLLM(), "texts": [prompt()], "max_trials": 6}
    callbacks = [callback] if callback else []
    return ax_elicit.optimize(evaluate, callbacks=callbacks, random_seed=0, **defaults | settings)


def files(callback):
    folder = Path("files", callback.run_id, "artifacts")
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in found}


def steps(store, callback, name):
    return {m.step: m.value for m in store.get_metric_history(callback.run_id, name)}


def arms(client):
    return {i: trial.arm.parameters for i, trial in client._experiment.trials.items()}


def test_a_run_is_logged_whole(store):
    callback = MLflowCallback(run_name="router")
    client = run(callback, parameters=[TEMPERATURE])
    logged, best, written = store.get_run(callback.run_id), ax_elicit.best(client), files(callback)

    assert (logged.info.run_name, logged.info.status) == ("router", "FINISHED")
    assert logged.info.experiment_id == mlflow.get_experiment_by_name("test").experiment_id
    assert mlflow.active_run() is None
    scores = {index: score(arm["prompt"]) for index, arm in arms(client).items()}
    assert steps(store, callback, "score") == pytest.approx(scores)
    assert logged.data.metrics["best/lift"] == pytest.approx(best.lift)
    assert logged.data.metrics["spend/requests"] == ax_elicit.usage(client)["requests"].sum()
    assert logged.data.metrics["spend/calls"] == 6
    assert "spend/cost" not in logged.data.metrics  # the price is unknown, which is not free
    assert logged.data.params["task"] == TASK
    assert logged.data.tags["decision"] == best.decision
    assert (
        logged.data.tags["best/prompt"] == written["best/prompt.txt"] == best.parameters["prompt"]
    )
    rows = [json.loads(line) for line in written["trials.jsonl"].splitlines()]
    assert {row["trial"]: row["parameters"] for row in rows} == arms(client)
    for index, arm in arms(client).items():
        assert written[f"texts/{index:04d}/prompt.txt"] == arm["prompt"]
    assert "<html" in written["report.html"]


def test_logging_does_not_change_the_search():
    assert arms(run(MLflowCallback(report=False), max_trials=9)) == arms(run(None, max_trials=9))


def test_results_can_be_read_while_the_run_goes_on(store):
    callback, seen = MLflowCallback(report=False), []

    def watch(arm):
        if callback.run_id:
            with mlflow.start_run():  # an evaluator's own run does not clash with the callback's
                status = store.get_run(callback.run_id).info.status
            seen.append((status, len(steps(store, callback, "score"))))
        return evaluate(arm)

    run(callback, watch)
    assert seen[-1] == ("RUNNING", 5)
    assert "report.html" not in files(callback)


def test_the_active_run_is_used_and_left_open(store):
    callback = MLflowCallback(report=False)
    with mlflow.start_run() as active:
        mlflow.log_param("task", "the user's own")
        run(callback)
        run(callback, max_trials=2)
        assert callback.run_id == active.info.run_id == mlflow.active_run().info.run_id
        logged = store.get_run(callback.run_id)
    assert (logged.info.status, logged.data.params["task"]) == ("RUNNING", "the user's own")
    assert len(store.search_runs([logged.info.experiment_id])) == 1


def test_a_resumed_run_keeps_its_earlier_trials():
    with mlflow.start_run():
        for trials in (2, 3, 3):
            run(callback := MLflowCallback(report=False), path="run.json", max_trials=trials)
    assert len(files(callback)["trials.jsonl"].splitlines()) == 3


def test_each_optimization_gets_a_run_of_its_own():
    callback = MLflowCallback(report=False)
    run(callback, max_trials=2)
    run(callback, max_trials=2)
    assert list(mlflow.search_runs()["status"]) == ["FINISHED", "FINISHED"]


def test_names_that_mlflow_refuses_and_long_texts(store):
    names = ["steps[0]", "steps(0)", "../up", "長" * 200]
    texts = [Text(name, seeds=["Route it."]) for name in names] + [prompt([long_prompt()])]
    odd = {"cost ($)": 1.0, "cost (€)": 2.0, "m" * 300: 3.0}
    callback = MLflowCallback(report=False)
    client = run(callback, lambda arm: evaluate(arm) | odd, texts=texts, max_trials=2)

    logged, best = store.get_run(callback.run_id), ax_elicit.best(client)
    assert {1.0, 2.0, 3.0} <= {v for k, v in logged.data.metrics.items() if "/" not in k}
    winners = {path: text for path, text in files(callback).items() if path.startswith("best/")}
    assert sorted(winners.values()) == sorted(best.parameters.values())
    assert logged.data.tags["best/prompt"] == best.parameters["prompt"][:5000]


def test_several_objectives(store):
    callback = MLflowCallback()
    client = run(
        callback,
        lambda arm: evaluate(arm) | {"length": len(arm["prompt"])},
        objective="score, -length",
    )
    for metric in ("score", "length"):
        best = ax_elicit.best(client, metric)
        assert files(callback)[f"best/{metric}/prompt.txt"] == best.parameters["prompt"]
        lift = store.get_run(callback.run_id).data.metrics[f"best/{metric}/lift"]
        assert lift == pytest.approx(best.lift)


def test_the_held_out_check_is_logged(store):
    callback = MLflowCallback()
    client = run(
        callback,
        lambda arm, example: float(traits(arm["prompt"])["politely"] > example / 40),
        examples=list(range(32)),
    )
    held_out, metrics = ax_elicit.best(client).held_out, store.get_run(callback.run_id).data.metrics
    assert metrics["best/held_out_examples"] == 8
    assert metrics["best/held_out_winner"] == pytest.approx(held_out.winner)
    assert metrics["best/held_out_fixed"] == len(held_out.fixed)


@pytest.mark.parametrize("error, status", [(ValueError, "FAILED"), (KeyboardInterrupt, "KILLED")])
@pytest.mark.parametrize("successes", [0, 2])
def test_a_run_that_ends_in_an_error(store, error, status, successes):
    callback, left = MLflowCallback(), iter(range(successes))

    def breaking(arm):
        if next(left, None) is None:
            raise error
        return evaluate(arm)

    with pytest.raises((ElicitError, KeyboardInterrupt)):
        run(callback, breaking, max_trials=20)
    logged = store.get_run(callback.run_id)
    assert (logged.info.status, "error" in logged.data.tags) == (status, True)
    assert len(steps(store, callback, "score")) == successes
    assert ("report.html" in files(callback)) == bool(successes)


def test_a_store_that_fails_for_a_while_loses_nothing(store, monkeypatch):
    log_text, tries = mlflow.MlflowClient.log_text, []

    def flaky(self, *arguments):
        tries.append(arguments)
        if len(tries) == 2:
            raise OSError("The disk is full.")
        log_text(self, *arguments)

    monkeypatch.setattr(mlflow.MlflowClient, "log_text", flaky)
    callback = MLflowCallback(report=False)
    with pytest.warns(ElicitWarning, match="disk is full") as caught:
        run(callback)
    assert sum(warning.category is ElicitWarning for warning in caught) == 1
    assert len(store.get_metric_history(callback.run_id, "score")) == 6
    assert sum(path.startswith("texts/") for path in files(callback)) == 6


def test_a_store_that_never_works_does_not_stop_the_run():
    mlflow.set_tracking_uri("nowhere:")
    with pytest.warns(ElicitWarning, match="Logging to MLflow failed"):
        assert len(arms(run(MLflowCallback()))) == 6


def test_no_key_and_no_address_is_logged(server, store, tmp_path):
    calls = iter(range(100))

    def leaking(arm):
        if next(calls) == 2:
            raise ValueError(f"Incorrect API key: {KEY}")
        return evaluate(arm)

    callback = MLflowCallback()
    run(callback, leaking, llm=server.llm())
    assert store.get_run(callback.run_id).data.metrics["spend/cost"] > 0
    everything = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert [secret for secret in (KEY, server.url) if secret.encode() in everything] == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ElicitError, match=r"pip install \".\[mlflow\]\""):
        MLflowCallback()
