"""`target`, `patience`, `timeout` and `callbacks`, with and without examples."""

import pytest

import ax_elicit
from ax_elicit.api import calls, watch
from ax_elicit.plugin.clients import experiment_of
from tests.test_examples import Evaluator, cases, run

both = pytest.mark.parametrize("examples", [None, cases(40)], ids=["trials", "examples"])


def in_turn(*values):
    """An evaluator that gives each new text the next value, and the last one for good."""
    texts = {}

    def evaluate(arm, *example):
        value = values[min(texts.setdefault(arm["prompt"], len(texts)), len(values) - 1)]
        if value is None:
            raise ValueError("no result")
        return value

    return evaluate


def completed(client):
    return len(experiment_of(client).completed_trials)


@both
@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_stops_the_run(examples, sign):
    evaluate = in_turn(*(sign * value for value in (0.1, 0.3, 0.2, 1, 0.5)))
    objective = "score" if sign > 0 else "-score"
    client = run(evaluate, examples=examples, objective=objective, target=sign, max_trials=19)
    assert completed(client) == 4
    assert ax_elicit.best(client).observed == sign


def test_a_target_must_hold_on_all_examples_and_within_the_constraints():
    evaluator = Evaluator(lambda *_: float(len(evaluator.calls) <= 24))
    assert completed(run(evaluator, target=0.9, max_trials=3)) == 3
    evaluate = in_turn({"score": 1, "cost": 9}, {"score": 0, "cost": 1}, {"score": 1, "cost": 1})
    limited = run(evaluate, examples=None, target=1, outcome_constraints=["cost <= 5"])
    assert completed(limited) == 3


@both
def test_patience_counts_from_the_first_of_the_leaders(examples):
    client = run(in_turn(0.1, 0.9, 0.2, 0.9, 0.3), examples=examples, patience=4, max_trials=19)
    assert completed(client) == 6


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0
        monotonic = staticmethod(lambda: Clock.now)

    monkeypatch.setattr(watch, "time", Clock)
    monkeypatch.setattr(calls, "time", Clock)
    return Clock


@both
def test_a_timeout_stops_within_a_batch_and_leaves_time_for_the_check(examples, clock):
    def evaluate(*_):
        clock.now += 1
        return clock.now % 2

    client = run(evaluate, examples=examples, timeout=90 if examples else 7, batch_size=5)
    assert clock.now in (range(80, 91) if examples else [7])
    assert bool(ax_elicit.best(client).held_out) == bool(examples)


@pytest.mark.parametrize("first", [1, 50])
def test_the_default_check_leaves_the_search_most_of_a_timeout(first, clock):
    def evaluate(*_):
        clock.now += 1 if clock.now else first  # as when a model is loaded
        return clock.now % 2

    client = run(evaluate, examples=range(1600), timeout=300)
    assert clock.now <= 300 and len(client._experiment.trials) > 3
    assert 24 <= ax_elicit.best(client).held_out.examples <= 75


@both
def test_callbacks_see_each_result_and_round(examples):
    events = []
    evaluate = in_turn(0.1, None, 0.3, 0.5)
    client = run(evaluate, examples=examples, batch_size=3, max_trials=6, callbacks=[events.append])
    opening = ["result", "round", "result", "result"] if examples else ["result"] * 3
    assert [e.kind for e in events] == [*opening, "round", *["result"] * 3, "round", "end"]
    results = [e for e in events if e.kind == "result"]
    assert [e.metrics.get("score") for e in results] == pytest.approx([0.1, None, 0.3, *[0.5] * 3])
    trials = experiment_of(client).trials
    assert [e.parameters for e in results] == [t.arm.parameters for t in trials.values()]
    assert [e.calls for e in results] == sorted(e.calls for e in results)
    assert events[-1].calls > 100 if examples else events[-1].calls == 6


@both
def test_a_callback_that_raises_ends_the_run_and_loses_nothing(examples, tmp_path):
    events = []

    def callback(event):
        events.append(event)
        if event.trial_index == 1:
            raise RuntimeError("enough")

    with pytest.raises(RuntimeError, match="enough") as raised:
        run(in_turn(1), examples=examples, callbacks=[callback], path=tmp_path / "run.json")
    assert events[-1].error is raised.value
    assert completed(ax_elicit.load(tmp_path / "run.json")) == 2


def test_without_examples_max_calls_limits_the_trials():
    assert completed(run(in_turn(1), examples=None, max_calls=4)) == 4


def test_calls_of_a_broken_evaluator_count_towards_max_calls(tmp_path):
    settings = {"examples": None, "max_calls": 5, "path": tmp_path / "run.json"}
    with pytest.raises(ax_elicit.ElicitError, match="first batch failed"):
        run(in_turn(None), **settings)
    assert completed(run(in_turn(1), **settings)) == 2
