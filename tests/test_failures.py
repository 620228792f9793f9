"""A broken evaluator stops the run, and one that only fails now and then does not."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ax_elicit
from ax_elicit import ElicitError
from tests.helpers import SEED, all_texts, evaluate
from tests.test_optimize import optimize, statuses


def failing(when):
    """An evaluator that fails on the calls whose number `when` accepts."""
    calls = itertools.count()

    def measure(parameters):
        if when(next(calls)):
            raise PermissionError("Key expired")
        return evaluate(parameters)

    return measure


def texts_with(client, status):
    trials = client._experiment.trials.values()
    return {trial.arm.parameters["prompt"] for trial in trials if trial.status.name == status}


def broken_run(measure, **settings):
    with pytest.raises(ElicitError, match="Key expired") as raised:
        optimize(measure, **settings)
    assert isinstance(raised.value.__cause__, PermissionError)
    return raised.value.client


@pytest.fixture(params=["in turn", "threads"])
def executor(request):
    with ThreadPoolExecutor(3) as pool:
        yield pool if request.param == "threads" else None


@pytest.mark.parametrize(("works", "budget"), [(1, 18), (7, 18)])
def test_a_broken_evaluator_stops_the_run_and_a_resume_gets_the_budget_back(
    tmp_path, executor, works, budget
):
    settings = {"max_trials": budget, "executor": executor, "path": tmp_path / "run.json"}
    client = broken_run(failing(lambda call: call >= works), **settings)
    assert statuses(client) == {"COMPLETED": works, "FAILED": 10}
    client = broken_run(failing(lambda call: True), **settings)
    assert statuses(client) == {"COMPLETED": works, "FAILED": 20}
    client = optimize(**settings)
    assert statuses(client) == {"COMPLETED": budget, "FAILED": 20}
    assert texts_with(client, "FAILED") <= texts_with(client, "COMPLETED")


@pytest.mark.parametrize(("budget", "confirm"), [(8, 3), (10, 0)])
def test_a_break_near_the_end_is_reported_within_the_budget(budget, confirm):
    client = broken_run(failing(lambda call: call >= 5), max_trials=budget, confirm=confirm)
    assert statuses(client) == {"COMPLETED": 5, "FAILED": budget - 5}


def test_a_few_failures_at_the_very_end_are_refunded_on_resume(tmp_path):
    client = optimize(failing(lambda call: call >= 10), path=tmp_path / "run.json")
    assert statuses(client) == {"COMPLETED": 10, "FAILED": 2}
    assert statuses(optimize(path=tmp_path / "run.json")) == {"COMPLETED": 12, "FAILED": 2}


def test_a_slow_evaluation_that_the_break_catches_is_refunded_too(tmp_path):
    broke, others = threading.Event(), failing(lambda call: call >= 6)

    def slow_seed(parameters):
        if parameters["prompt"] == SEED:
            broke.wait(120)
            raise PermissionError("Key expired")
        try:
            return others(parameters)
        except PermissionError:
            broke.set()
            raise

    with ThreadPoolExecutor(2) as pool:
        client = broken_run(slow_seed, executor=pool, path=tmp_path / "run.json")
    assert statuses(client) == {"COMPLETED": 6, "FAILED": 6}
    assert SEED in texts_with(optimize(path=tmp_path / "run.json"), "COMPLETED")


def test_failures_before_ctrl_c_are_refunded(tmp_path):
    def impatient(call):
        if call == 8:
            raise KeyboardInterrupt
        return call >= 5

    with pytest.raises(KeyboardInterrupt):
        optimize(failing(impatient), path=tmp_path / "run.json")
    assert statuses(optimize(path=tmp_path / "run.json")) == {"COMPLETED": 12, "FAILED": 3}


def test_a_flaky_evaluator_keeps_to_its_budget_also_when_resumed(tmp_path):
    for _ in range(2):
        client = optimize(failing(lambda call: call % 2), path=tmp_path / "run.json")
        assert statuses(client) == {"COMPLETED": 6, "FAILED": 6}


def test_an_outage_shorter_than_two_batches_is_outlasted():
    client = optimize(failing(lambda call: 5 <= call < 14), max_trials=18)
    assert statuses(client) == {"COMPLETED": 9, "FAILED": 9}


def test_an_evaluator_that_fails_on_every_new_text_goes_on(tmp_path, executor):
    settings = {"max_trials": 20, "executor": executor, "path": tmp_path / "run.json"}
    try:
        client = optimize(lambda p: {SEED: 1.0}[p["prompt"]], **settings)
    except ElicitError as error:  # if the budget ends on a streak, which it cannot check
        client = error.client
    assert len(all_texts(client)) == 20
    assert texts_with(client, "COMPLETED") == {SEED}


def test_a_baseline_that_keeps_failing_stops_the_run_and_is_retried_on_resume(tmp_path):
    def measure(parameters):
        return evaluate(parameters) | {"cost": 1.0}

    settings = {"outcome_constraints": ["cost <= 1.1 * baseline"], "path": tmp_path / "run.json"}
    with pytest.raises(ElicitError, match="baseline failed 3 times"):
        optimize(lambda p: None if p["prompt"] == SEED else measure(p), **settings)
    client = optimize(measure, **settings)
    assert statuses(client) == {"COMPLETED": 12, "FAILED": 3}
    assert ax_elicit.best(client).baseline == {"prompt": SEED}
