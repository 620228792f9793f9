"""Recommending by modelled score, under noise and drift."""

import numpy as np
import pytest

import ax_elicit
from benchmarks.simulated import score
from tests.helpers import SEED, ask, configure, new_client, play, prompt, tell


def test_a_steady_arm_beats_a_lucky_one_when_features_predict_nothing(llm):
    rng = np.random.default_rng(0)
    client = new_client(llm)
    arms = play(client, 3, evaluate=lambda p: {"score": (rng.normal(0.5, 0.1), 0.1)})
    tell(client, lucky := {"prompt": "Lucky {ticket}"}, {"score": (0.95, 0.3)})
    for _ in range(8):
        tell(client, arms[7], {"score": (0.75, 0.05)})
    assert client.get_best_parameterization(use_model_predictions=False)[0] == lucky
    winner = ax_elicit.best(client)
    assert winner.parameters == arms[7]
    assert winner.trial_indices == (7, *range(16, 24))
    assert winner.baseline == {"prompt": SEED}
    assert winner.lift_interval[0] < winner.lift < winner.lift_interval[1]


def test_pure_noise_shows_no_lift(llm):
    rng = np.random.default_rng(1)
    client = new_client(llm)
    play(client, 4, evaluate=lambda p: {"score": rng.normal()})
    winner = ax_elicit.best(client)
    assert winner.lift_interval[0] <= 0 <= winner.lift_interval[1]
    assert winner.modelled < winner.observed


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_exact_scores_are_taken_as_they_are(llm, scale):
    client = new_client(llm)
    arms = play(client, 2, evaluate=lambda p: {"score": (scale * score(p["prompt"]), 0.0)})
    top = max(score(arm["prompt"]) for arm in arms.values())
    winner = ax_elicit.best(client)
    assert winner.modelled / scale == pytest.approx(top, abs=1e-3)
    assert np.array(winner.lift_interval) / scale == pytest.approx(top - score(SEED), abs=1e-3)


def test_one_result_or_equal_results_give_no_lift(llm):
    client = new_client(llm)
    for n in (1, 4):
        play(client, 1, n, lambda p: {"score": 3.0})
        winner = ax_elicit.best(client)
        assert (winner.parameters, winner.modelled, winner.lift) == ({"prompt": SEED}, 3.0, 0.0)


def test_a_crashed_arm_can_be_retried(llm):
    client = new_client(llm)
    play(client, 1)
    ((index, arm),) = ask(client, 1).items()
    client.mark_trial_failed(index)
    retry = tell(client, arm, {"score": (9.0, 0.0)})
    assert ax_elicit.best(client).trial_indices == (retry,)


@pytest.mark.filterwarnings("error::linear_operator.utils.warnings.NumericalWarning")
@pytest.mark.parametrize("control", ["concurrent", "before", "after"])
@pytest.mark.parametrize("sem", [0.01, None])
def test_a_good_week_is_not_credited_to_a_prompt(llm, control, sem):
    client = new_client(llm)
    client.complete_trial(
        client.attach_baseline({"prompt": SEED}),
        {"score": (score(SEED), sem)} if sem else {"score": score(SEED)},
    )
    arms = {}
    for week in (2.0, 9.0, -3.0, 0.0):

        def measure(p, week=week):
            return {"score": (score(p["prompt"]) + week, sem) if sem else score(p["prompt"]) + week}

        if control == "before":
            tell(client, {"prompt": SEED}, measure({"prompt": SEED}))
        elif control == "concurrent":
            index = client.attach_trial({"prompt": SEED})
        arms |= play(client, 1, evaluate=measure)
        if control == "after":
            tell(client, {"prompt": SEED}, measure({"prompt": SEED}))
        elif control == "concurrent":
            client.complete_trial(index, measure({"prompt": SEED}))
    true = np.array([score(arm["prompt"]) for arm in arms.values()])
    winner = ax_elicit.best(client)
    assert score(winner.parameters["prompt"]) > true.max() - 0.15
    assert (
        winner.lift_interval[0]
        < score(winner.parameters["prompt"]) - score(SEED)
        < winner.lift_interval[1]
    )
    predicted = [p["score"][0] for p in client.predict(list(arms.values()))]
    assert np.corrcoef(predicted, true)[0, 1] > 0.8


def test_a_leader_that_is_passed_over_is_named_and_counts_once_it_is_a_seed(llm, caplog):
    seed, leader = "See https://shop.example/autumn", "Boots are here."
    client = new_client(llm, [prompt([seed])])
    for text, value in [(seed, 0.5), (leader, 0.9)]:
        tell(client, {"prompt": text}, {"score": (value, 0.01)})
    assert ax_elicit.best(client).parameters == {"prompt": seed}
    assert leader in caplog.text and "lacks the link" in caplog.text
    configure(client, llm, [prompt([seed, leader])])
    assert ax_elicit.best(client).parameters == {"prompt": leader}
