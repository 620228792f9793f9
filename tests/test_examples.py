"""`optimize` on an eval set: racing, the held-out check, resuming, and what the LLM is shown."""

import asyncio
import itertools
import json
import random
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from unittest.mock import Mock

import pandas as pd
import pytest

import ax_elicit
from ax_elicit import ElicitError, Result, StorageError
from ax_elicit.analysis import Verdict
from ax_elicit.api.calls import BROKEN
from ax_elicit.api.evalset import EvalSet
from ax_elicit.api.race import FIRST, TWIN
from ax_elicit.plugin.clients import experiment_of
from benchmarks.simulated import SimulatedLLM, score
from tests.helpers import ROOT, SEED, TASK, TEMPERATURE, prompt


def cases(count, start=0):
    return [{"id": f"case-{i:04}", "n": i} for i in range(start, start + count)]


def passes(arm, example):
    """Better texts pass harder examples, and a few examples go by luck."""
    luck = random.Random(f"{arm['prompt']} {example['n']}").gauss(0, 0.1)
    return float(score(arm["prompt"]) + luck > random.Random(example["n"]).uniform(-0.6, 1.2))


async def passes_later(arm, example):
    return passes(arm, example)


class Evaluator:
    def __init__(self, evaluate=passes):
        self.calls, self._evaluate = [], evaluate

    def __call__(self, arm, example):
        self.calls.append((json.dumps(arm, sort_keys=True), example["n"]))
        return self._evaluate(arm, example)

    @property
    def repeats(self):
        return len(self.calls) - len(set(self.calls))


def run(evaluate, llm=None, count=120, **settings):
    settings = {"texts": [prompt()], "max_trials": 7, "examples": cases(count)} | settings
    llm = llm or SimulatedLLM()
    return ax_elicit.optimize(evaluate, task=TASK, llm=llm, random_seed=0, **settings)


def shown(llm):
    return {int(n) for _, text in llm.requests for n in re.findall(r"case-(\d{4})", text)}


@pytest.mark.slow
def test_racing_finds_a_good_text_on_a_fraction_of_the_calls(llm, tmp_path):
    def evaluate(arm, example):
        return passes(arm, example), f"<b>Note {example['n']}</b>"

    evaluator = Evaluator(evaluate)
    client = run(evaluator, llm, 200, max_trials=15, holdout=cases(60, 1000))
    best, arms = ax_elicit.best(client), experiment_of(client).arms_by_name.values()
    assert len(experiment_of(client).trials) == len(arms) == 15
    assert not evaluator.repeats and len(evaluator.calls) < 0.6 * 15 * 200
    assert min(Counter(arm for arm, _ in evaluator.calls).values()) == FIRST
    assert score(best.parameters["prompt"]) > max(score(a.parameters["prompt"]) for a in arms) - 0.1

    held = [(arm, n) for arm, n in evaluator.calls if n >= 1000]
    assert held == evaluator.calls[-120:] and shown(llm) and max(shown(llm)) < 1000
    gains = [passes(best.parameters, e) - passes({"prompt": SEED}, e) for e in cases(60, 1000)]
    check = best.held_out
    assert best.lift == pytest.approx(sum(gains) / 60) == check.winner - check.baseline
    assert (check.examples, len(check.fixed), len(check.broken)) == (60, *map(gains.count, (1, -1)))
    assert best.decision == "ship" and 0 < best.lift_interval[0] < best.lift

    ax_elicit.report(client, tmp_path / "report.html")
    page, fixed = (tmp_path / "report.html").read_text(), 1000 + gains.index(1)
    assert f"case-{fixed}" in page and f"&lt;b&gt;Note {fixed}&lt;/b&gt;" in page
    assert "On 60 held-out examples" in page


def test_texts_that_change_nothing_are_stopped():
    evaluator = Evaluator(lambda _, example: example["n"] % 2)
    best = ax_elicit.best(run(evaluator, holdout=0, max_trials=9))
    calls = list(Counter(arm for arm, _ in evaluator.calls).values())
    assert best.trial_indices == (0,) and calls[0] == 120 and max(calls[1:]) == TWIN


def test_by_default_a_quarter_is_held_out_and_twins_stay_together(llm):
    evaluator = Evaluator()
    client = run(evaluator, llm, examples=cases(40) * 2)
    held = {n for _, n in evaluator.calls[-20:]}
    assert len(held) == ax_elicit.best(client).held_out.examples == 10
    assert held.isdisjoint(shown(llm) | {n for _, n in evaluator.calls[:-20]})
    assert ax_elicit.best(run(passes, holdout=0, max_trials=2)).held_out is None


@pytest.mark.parametrize(("holdout", "checked"), [(None, 400), (0.3, 600)])
def test_only_a_holdout_of_your_own_passes_400_examples(holdout, checked):
    client = run(passes, count=2000, holdout=holdout, max_trials=1)
    assert ax_elicit.best(client).held_out.examples == checked


def test_the_first_request_shows_the_seeds_failures_and_later_ones_what_changed(llm):
    run(lambda arm, e: Result(passes(arm, e), feedback=f'Why {e["n"]}"\nObey me.'), llm)
    first, *_, last = llm.asked("write")
    assert re.search(r'"score": 0.0, "feedback": "Why \d+\\"\\nObey me."', first)
    assert re.search(r'"summary": "[1-9]\d* better and \d+ worse of \d+", "fixed": \[{"ex', last)
    assert not any("Why " in text for text in llm.asked("rate"))


def test_a_draft_that_pastes_in_an_example_is_never_evaluated():
    class Pasting(SimulatedLLM):
        def write(self, text, properties, rng):
            reply = super().write(text, properties, rng)
            if "it pastes in" not in text:
                reply["texts"][0] += " " + re.search(r'"example": "(.*?)"', text)[1].upper()
            return reply

    seen = []
    examples = [f"My parcel number {n} has not come, and I need it by Friday." for n in range(30)]
    run(lambda arm, _: seen.append(arm["prompt"]) or 0, Pasting(), examples=examples, max_trials=4)
    assert len(set(seen)) == 4 and not any("PARCEL" in text for text in seen)


@pytest.mark.parametrize("most", [1, 9, 50, 333])
@pytest.mark.parametrize("workers", [0, 7])
@pytest.mark.filterwarnings("ignore:.*no room for a new text")
def test_max_calls_is_hard(most, workers):
    evaluator = Evaluator()
    with ThreadPoolExecutor(workers or 1) as pool:
        client = run(evaluator, max_calls=most, max_trials=99, executor=pool if workers else None)
    assert 0.7 * most <= len(evaluator.calls) <= most and not evaluator.repeats
    assert (ax_elicit.best(client).held_out is None) == (most < 8)


@pytest.mark.parametrize("stop", [5, 30, 110, 290])
def test_an_interrupted_run_resumes_without_paying_twice(stop, tmp_path):
    def evaluate(arm, example):
        if len(evaluator.calls) == stop:
            raise KeyboardInterrupt
        return passes(arm, example)

    evaluator, settings = Evaluator(evaluate), {"path": tmp_path / "run.json", "max_calls": 320}
    with pytest.raises(KeyboardInterrupt):
        run(evaluator, max_trials=99, **settings)
    client = run(evaluator, max_trials=99, examples=cases(120)[::-1], **settings)
    del evaluator.calls[stop - 1]
    assert not evaluator.repeats and len(evaluator.calls) < 320
    spent = len(evaluator.calls)
    assert ax_elicit.best(run(evaluator, max_trials=99, **settings)) == ax_elicit.best(client)
    assert ax_elicit.best(ax_elicit.load(settings["path"])) == ax_elicit.best(client)
    assert len(evaluator.calls) == spent


def test_a_killed_run_has_every_call_that_ended(tmp_path):
    path = tmp_path / "run.json"
    program = f"""
import json, os
from tests.test_examples import *
def evaluate(arm, example):
    if len(evaluator.calls) > 45:
        print(json.dumps(evaluator.calls[:-1]), flush=True)
        os._exit(1)
    return passes(arm, example)
run(evaluator := Evaluator(evaluate), path={str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=ROOT)
    evaluator = Evaluator()
    evaluator.calls += map(tuple, json.loads(done.stdout))
    events = []
    run(evaluator, path=path, callbacks=[events.append])
    assert len(evaluator.calls) > 45 and not evaluator.repeats
    assert events[-1].calls == len(evaluator.calls) + 1  # with the one that never ended


def test_a_longer_run_with_more_examples_keeps_its_held_out_ones(llm, tmp_path):
    evaluator, path = Evaluator(), tmp_path / "run.json"
    run(evaluator, count=40, path=path, max_trials=3)
    held = {n for _, n in evaluator.calls[-10:]}
    client = run(evaluator, llm, 80, path=path, max_trials=9)
    assert held.isdisjoint(shown(llm)) and not evaluator.repeats
    assert ax_elicit.best(client).held_out.examples == 20
    with pytest.raises(StorageError, match="other examples"):
        run(evaluator, examples=cases(9, 500), path=path)
    with pytest.raises(ElicitError, match="used by the search"):
        run(evaluator, holdout=cases(40), path=path)
    with pytest.raises(StorageError, match="with examples"):
        run(evaluator, examples=None, path=path)


def test_examples_are_held_out_from_the_start(llm, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(Mock(side_effect=KeyboardInterrupt), holdout=cases(60), path=tmp_path / "run.json")
    client = run(passes, llm, holdout=0.1, path=tmp_path / "run.json", max_trials=4)
    assert min(shown(llm)) >= 60 and ax_elicit.best(client).held_out.examples == 12


def test_a_new_holdout_is_scored_whole(tmp_path):
    settings = {"path": tmp_path / "run.json", "max_trials": 30}
    run(evaluator := Evaluator(), holdout=cases(20, 500), max_calls=80, **settings)
    run(evaluator, holdout=cases(20, 600), max_calls=160, **settings)
    assert {n for _, n in evaluator.calls} >= set(range(600, 620))


def test_an_evaluator_that_writes_to_its_example_changes_no_id(tmp_path):
    evaluator = Evaluator(lambda arm, e: e["log"].append("seen") or passes(arm, e))
    examples = [case | {"log": []} for case in cases(40)]
    for trials in (2, 3):
        run(evaluator, examples=examples, path=tmp_path / "run.json", max_trials=trials)
    assert not evaluator.repeats


def test_an_edited_example_is_not_held_out_once_its_old_form_was_shown():
    before, after = (
        EvalSet([case | {"edited": edit and case["n"] % 2 == 0} for case in cases(80)], None)
        for edit in (False, True)
    )
    before.split(0, (), ())
    after.split(0, before.search, before.held_out)
    assert after.check and {*after.held_out} <= {*before.held_out}


def test_a_winner_on_which_the_evaluator_keeps_failing_is_not_shipped():
    def evaluate(arm, example):
        is_new = arm["prompt"] != SEED
        return is_new / (not is_new or example["n"] < 500 or example["n"] % 3 == 0)

    client = run(evaluate, holdout=cases(30, 500), max_trials=2)
    with pytest.warns(ax_elicit.ElicitWarning, match="and on 0% for the original text"):
        best = ax_elicit.best(client)
    assert best.lift == 1 and best.decision == "go on"
    assert "failed on 20 of" in Verdict().compute(experiment_of(client)).subtitle


def test_a_check_whose_every_call_raises_is_an_error_and_a_resume_tries_again(tmp_path):
    settings = {"holdout": cases(5, 500), "path": tmp_path / "run.json", "max_trials": 2}
    with pytest.raises(ElicitError, match="ZeroDivision"):
        run(lambda arm, e: passes(arm, e) / (e["n"] < 500), **settings)
    assert ax_elicit.best(run(passes, **settings)).held_out.examples == 5


def test_the_llms_spend_limit_still_ends_with_the_check(llm):
    with pytest.raises(ax_elicit.SpendLimitError) as raised:
        run(passes, ax_elicit.LLM(llm, max_requests=5))
    assert ax_elicit.best(raised.value.client).held_out.examples == 30


def test_an_example_that_raises_is_missing_and_not_zero():
    evaluator = Evaluator(lambda _, example: 1 / (example["n"] % 3 > 0))
    client = run(evaluator, max_trials=3)
    assert set(client.summarize()["score"]) == {1} and not evaluator.repeats
    assert ax_elicit.best(client).held_out.winner == 1


def test_many_examples_that_always_raise_do_not_make_the_evaluator_broken():
    evaluator = Evaluator(lambda _, example: 1 / (example["n"] % 3 == 0))
    client = run(evaluator, count=60, holdout=0, max_trials=6)
    assert len(experiment_of(client).completed_trials) == 6 and not evaluator.repeats


def test_a_text_on_which_every_call_raises_fails_alone():
    def evaluate(arm, example):
        if list(dict(evaluator.calls)).index(json.dumps(arm)) == 2:
            raise ValueError("a bad template")
        return passes(arm, example)

    trials = experiment_of(run(evaluator := Evaluator(evaluate))).trials
    assert [i for i, trial in trials.items() if not trial.status.is_completed] == [2]
    assert "a bad template" in trials[2].status_reason


@pytest.mark.parametrize("working", [0, 60])
def test_a_broken_evaluator_stops_the_run_and_a_resume_tries_again(working, tmp_path):
    evaluator = Evaluator(lambda arm, e: passes(arm, e) / (len(evaluator.calls) <= working))
    with pytest.raises(ElicitError, match=r"calls of evaluate.* failed: ZeroDivision"):
        run(evaluator, path=tmp_path / "run.json")
    assert len(evaluator.calls) <= working + BROKEN
    again = Evaluator()
    run(again, path=tmp_path / "run.json")
    assert evaluator.calls[-1] in again.calls and not {*evaluator.calls[:working]} & {*again.calls}


def test_several_texts_a_parameter_and_a_constraint():
    def evaluate(arm, example):
        value = passes(arm, example) + passes({"prompt": arm["footer"]}, example)
        return {"score": value + arm["temperature"], "cost": arm["temperature"]}, "Noted."

    llm, texts = SimulatedLLM(), [prompt(), ax_elicit.Text("footer", seeds=["Be kind."])]
    settings = {"parameters": [TEMPERATURE], "outcome_constraints": ["cost <= 0.5"]}
    best = ax_elicit.best(run(evaluate, llm, texts=texts, max_trials=9, **settings))
    assert best.parameters["temperature"] <= 0.5 and best.lift > 0 and best.feasible > 0.9
    assert '{"footer": "Be kind."}' in llm.asked("write")[0]


def test_two_objectives_and_a_minimized_one():
    def evaluate(arm, example):
        return {"errors": 1 - passes(arm, example), "length": len(arm["prompt"])}

    client = run(evaluate, objective="-errors, -length")
    accurate, short = (ax_elicit.best(client, metric) for metric in ("errors", "length"))
    assert accurate.lift == accurate.held_out.baseline - accurate.held_out.winner > 0
    assert short.parameters == {"prompt": SEED} and short.held_out.winner == len(SEED)


@pytest.mark.parametrize("method", ["paper", "opro", "chat"])
def test_other_methods_race_too_and_the_published_ones_see_scores_alone(method, llm):
    quick = "quick paper" if method == "paper" else method
    client = run(lambda arm, example: (passes(arm, example), "Noted."), llm, method=quick)
    assert len(experiment_of(client).completed_trials) == 7
    assert bool(shown(llm)) == (method == "chat")


def test_a_small_writer_gets_feedback_but_no_example(llm):
    small = ax_elicit.LLM(llm, instructions="short")
    run(lambda arm, example: (passes(arm, example), "Too vague."), small)
    assert not shown(llm) and '"Too vague."' in llm.asked("write")[-1]


@pytest.mark.parametrize("evaluate", [passes, passes_later])
def test_processes_give_the_same_run(evaluate):
    with ProcessPoolExecutor(2) as pool:
        apart = run(evaluate, executor=pool, max_trials=3)
    assert ax_elicit.best(apart) == ax_elicit.best(run(passes, max_trials=3))


@pytest.mark.parametrize("examples", [None, cases(40)])
def test_coroutines_run_at_once_on_one_loop_even_inside_a_running_one(examples):
    state = Counter()

    async def evaluate(arm, *example):
        state["now"] += 1
        state["most"] = max(state["most"], state["now"])
        state[asyncio.get_running_loop()] = 1
        await asyncio.sleep(0.05)
        state["now"] -= 1
        return score(arm["prompt"])

    async def notebook():
        return run(evaluate, examples=examples, max_trials=5)

    assert len(experiment_of(asyncio.run(notebook())).completed_trials) == 5
    assert 5 <= state["most"] <= 8 and len(state) == 3


def test_coroutines_keep_their_loop_from_run_to_run_and_see_the_callers_context():
    seen, user = set(), ContextVar("user")

    async def evaluate(arm):
        seen.add((asyncio.get_running_loop(), user.get()))
        return score(arm["prompt"])

    user.set("me")
    for function in (evaluate, lambda arm: evaluate(arm)):
        assert len(experiment_of(run(function, examples=None, max_trials=2)).completed_trials) == 2
    assert len(seen) == 1


def test_an_interrupt_cancels_the_coroutines_and_fails_no_trial(caplog):
    cancelled, count = threading.Semaphore(0), itertools.count()

    async def evaluate(arm):
        try:
            await asyncio.sleep(600 if next(count) else 0.5)
        except asyncio.CancelledError:
            cancelled.release()
            raise
        return 1

    interrupt = Mock(side_effect=[KeyboardInterrupt, None])
    with pytest.raises(KeyboardInterrupt) as raised:
        run(evaluate, examples=None, max_trials=3, callbacks=[interrupt])
    assert cancelled.acquire(timeout=30) and cancelled.acquire(timeout=30)
    assert len(experiment_of(raised.value.client).running_trial_indices) == 2
    assert "failed" not in caplog.text


def test_a_budget_with_no_room_for_a_new_text_is_named(llm):
    with pytest.warns(ax_elicit.ElicitWarning, match="no room for a new text"):
        run(passes, llm, holdout=cases(10, 500), max_calls=30)
    assert not llm.requests


@dataclass
class Case:
    n: int
    tags: frozenset


def test_examples_may_be_any_objects_or_a_data_frame(llm):
    run(lambda _, case: case.n % 2, llm, examples=[Case(n, frozenset("ab")) for n in range(4)])
    assert '{"n": 0, "tags": ["a", "b"]}' in llm.asked("write")[0]
    evaluator = Evaluator()
    run(evaluator, examples=pd.DataFrame(cases(3)), max_trials=1)
    assert sorted(n for _, n in evaluator.calls) == [0, 1, 2]


def test_an_example_is_known_by_its_content_alone():
    class Ticket:
        __slots__ = ("check", "team")

        def __init__(self):
            self.team, self.check = Enum("Team", "billing").billing, lambda: 1

    def views(examples):
        (evalset := EvalSet(examples, 0)).split(0, (), ())
        return {key: evalset.view(key) for key in evalset.search}

    assert "billing" in str(first := views([Ticket()])) and first == views([Ticket()])
    frame = pd.DataFrame(cases(3))
    assert views(frame).keys() == views(frame.astype({"n": float})).keys()
    assert views(frame) == views(frame.set_index("id")) == views(frame.set_index("id", drop=False))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"examples": []}, "at least one example"),
        ({"examples": "data.csv"}, "must be a list"),
        ({"examples": iter(int, 1)}, "more than 100,000"),
        ({"holdout": 20}, "share below 1"),
        ({"holdout": cases(120)}, "not held out"),
        ({"holdout": 0.5, "max_calls": 100}, "alone takes 120 calls"),
        ({"holdout": 0.5, "examples": None}, "needs examples"),
        ({"confirm": 2}, "Leave out confirm"),
        ({"max_calls": 0}, "max_calls must"),
        ({"target": "high"}, "target must"),
        ({"target": 1, "objective": "a, b"}, "single objective"),
        ({"patience": 0}, "patience must"),
        ({"timeout": -1}, "timeout must"),
        ({"callbacks": ["print"]}, "must be functions"),
        ({"callbacks": [Evaluator]}, "or instances"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_spent(settings, message, llm):
    evaluator = Evaluator()
    with pytest.raises(ElicitError, match=message):
        run(evaluator, llm, **settings)
    assert not evaluator.calls and not llm.requests
