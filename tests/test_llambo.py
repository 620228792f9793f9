"""LLAMBO on ordinary parameters."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from ax.adapter.registry import Generators
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials

import ax_elicit
from ax_elicit import ElicitError, WarmStartNode
from ax_elicit.core.ordinary import Dimension
from ax_elicit.errors import ElicitWarning
from ax_elicit.methods import LLAMBO, Elicit
from ax_elicit.methods.llambo.surrogate import by_expected_improvement
from tests.helpers import (
    MODEL,
    TASK,
    TEMPERATURE,
    ask,
    bare_client,
    configure,
    new_client,
    new_service,
    play,
    tell,
)
from tests.server import Say

RATE = RangeParameterConfig("rate", (1e-7, 1.0), "float", scaling="log")
DEPTH = RangeParameterConfig("depth", (1, 9), "int")
LEAVES = RangeParameterConfig("leaves", (1, 9), "int")
RECIPES = [
    LLAMBO(),
    *(
        LLAMBO.published(surrogate=s, predictions=3)
        for s in ("discriminative", "monte_carlo", "generative")
    ),
]


def llambo(llm, method="llambo", parameters=(RATE, DEPTH, MODEL), **settings):
    return new_client(llm, [], parameters, method=method, **settings)


def measure(p):
    return {
        "score": -1e6 * ((math.log10(p["rate"]) + 3) ** 2 + abs(p["depth"] - 4)),
        "cost": p["depth"],
    }


def shown(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"configuration"')]


@pytest.mark.parametrize("method", RECIPES)
@pytest.mark.filterwarnings("ignore:The LLM proposed no valid new configuration")
def test_no_invalid_or_repeated_configuration_whatever_the_llm_says(server, method):
    def spoil(call):
        if call.kind == "sample":
            first, *rest = call.reply["configurations"]
            bad = [
                first | {"rate": 7},
                first | {"depth": 2.5},
                first | {"model": "huge"},
                {},
                "x",
                1,
            ]
            same = {"rate": 0.001, "depth": 4, "leaves": 1, "model": "small"}
            replies = [
                {"configurations": [*bad, same, same, *rest]},
                Say("{"),
                {"configurations": bad},
            ]
            return replies[len(server.calls) % 3]

    server.behave = spoil
    client = bare_client(
        [RATE, DEPTH, LEAVES, MODEL], parameter_constraints=["depth + leaves <= 10"]
    )
    configure(client, server.llm(), [], method=method)
    arms = [*play(client, 4, 2, measure).values(), *ask(client, 2).values()]
    for arm in arms:
        client._experiment.search_space.validate_membership(arm)
    assert len({str(sorted(arm.items())) for arm in arms}) == 10
    assert ax_elicit.usage(client)["rejected_drafts"].sum() > 0


@pytest.mark.filterwarnings("ignore:The LLM proposed no valid new configuration")
def test_a_rounded_copy_of_a_tested_configuration_is_a_repeat(llm):
    client = llambo(llm, LLAMBO.published(predictions=1), [RATE])
    tested = [0.123456789, 0.00987654321, 3.3333333e-5, 0.55555555, 0.77777777]
    for rate in tested:
        client.complete_trial(client.attach_trial({"rate": rate}), {"score": rate})
    llm.sample = lambda text, *_: {"configurations": [e["configuration"] for e in shown(text)]}
    (arm,) = client.get_next_trials(1).values()
    assert not np.isclose(arm["rate"], tested, rtol=1e-3).any()
    assert ax_elicit.usage(client)["rejected_drafts"].sum() >= len(tested)


def test_values_and_scores_that_differ_only_in_late_digits_are_shown_apart(llm):
    narrow = RangeParameterConfig("volts", (1000.0, 1000.1), "float")
    client = llambo(llm, parameters=[narrow])
    for i in range(5):
        client.complete_trial(client.attach_trial({"volts": 1000 + i / 90}), {"score": 1e9 + i / 3})
    client.get_next_trials(1)
    examples = shown(llm.asked("sample")[-1])
    assert len({e["configuration"]["volts"] for e in examples}) == 5
    assert len({e["results"]["score"] for e in examples}) == 5


def test_tight_constraints_leave_enough_points_when_the_llm_finds_none(llm):
    client = bare_client(
        [RangeParameterConfig(f"x{i}", (0, 1), "float") for i in range(10)],
        parameter_constraints=[" + ".join(f"x{i}" for i in range(10)) + " <= 1"],
    )
    configure(client, llm, [], method="llambo")
    with pytest.warns(ElicitWarning, match="no valid new configuration"):
        arms = [tuple(arm.values()) for arm in ask(client, 3).values()]
    assert len(set(arms)) == 3
    assert max(map(sum, arms)) <= 1


def test_a_failed_arm_does_not_come_back_with_other_last_digits(llm):
    client = llambo(llm, LLAMBO(sampler=False), [TEMPERATURE])
    for seen in (0.0, 0.15, 0.5, 0.75, 1.0):
        tell(client, {"temperature": seen}, {"score": -((seen - 0.3) ** 2)})
    failed = ask(client, 1)[5]["temperature"]
    client.mark_trial_failed(5)
    assert abs(ask(client, 1)[6]["temperature"] - failed) > 0.005


def test_the_target_starts_from_the_best_feasible_arm(llm):
    client = llambo(llm, LLAMBO(alpha=0.1), [TEMPERATURE], constraints=["cost <= 1"])
    for x, score in enumerate([1, 2, 3, 4, 11]):
        tell(client, {"temperature": x / 5}, {"score": score, "cost": score / 5})
    ask(client, 1)
    assert 'reach {"score": 5.0}' in llm.asked("sample")[-1]


def test_confident_predictions_of_no_improvement_still_rank():
    assert by_expected_improvement(np.array([-0.5, -0.1, -0.3]), np.zeros(3)) == [1, 2, 0]


def test_a_surrogate_with_no_valid_reply_does_not_stop_the_search(llm):
    llm.predict = lambda *_: {"predictions": []}
    client = llambo(llm, LLAMBO.published(predictions=2))
    play(client, 1, 5, measure)
    with pytest.warns(ElicitWarning, match="unranked"):
        assert len(ask(client, 1)) == 1


def test_a_value_on_a_grid_need_not_have_its_rounding_error():
    assert Dimension("x", values=[0.1, 0.1 + 0.2]).read(0.3) == 0.1 + 0.2
    assert Dimension("x", values=[0.0, 1.0]).read(True) is None


def test_requests_a_trial(llm):
    for method, requests in [(LLAMBO(), 2), (LLAMBO.published(), 22)]:
        client = llambo(llm, method)
        play(client, 1, 5, measure)
        play(client, 2, 1, measure)
        assert list(ax_elicit.usage(client).groupby("round")["requests"].sum()) == [
            1,
            *[requests] * 2,
        ]


@pytest.mark.parametrize(
    ("objective", "scores", "target"),
    [("score", [-2e-9, -4e-9], -1.8e-9), ("-score", [30, 10], 8), ("score", [5, 5], 5.5)],
)
def test_the_published_sampler_aims_just_past_the_best_score(llm, objective, scores, target):
    client = llambo(llm, LLAMBO.published(predictions=1), objective=objective, batch_size=2)
    for i, value in enumerate(scores, 1):
        tell(client, {"rate": i * 1.234e-7, "depth": i, "model": "small"}, {"score": float(value)})
    ask(client, 1)
    text = llm.asked("sample")[0]
    assert json.loads(re.search(r"each reach (\{.*\})", text)[1]) == {"score": target}
    assert "1.234e-07" in text


def test_the_default_asks_for_the_optimum_and_names_no_score(llm):
    client = llambo(llm)
    play(client, 2, 5, measure)
    asked = llm.asked("sample")[-1].partition("Propose")[2]
    assert "best of all" in asked
    assert "score" not in asked
    with pytest.raises(ElicitError, match="alpha must be a number of at least 0"):
        LLAMBO(alpha=-0.1)


def test_the_llm_surrogate_decides_and_only_monte_carlo_reshuffles(llm):
    def predict(text, properties, rng):
        candidates = [json.loads(c) for c in re.findall(r"^\d+\. (\{.*)", text, re.M)]
        offered[:] = [c["depth"] for c in candidates]
        return {"predictions": [depth / 10 + rng.random() / 100 for depth in offered]}

    llm.predict, offered = predict, []
    for method in RECIPES[1:]:
        client = llambo(llm, method)
        play(client, 1, 5, lambda p: {"score": p["rate"] / 10})
        llm.requests.clear()
        assert ask(client, 1)[5]["depth"] == max(offered)
        orders = {str(shown(text)) for text in llm.asked("predict")}
        assert (len(orders) > 1) == (method.surrogate == "monte_carlo")


def test_good_candidates_beat_botorchs_and_bad_ones_or_a_lucky_guess_do_not(llm):
    def next_after(*proposals):
        llm.sample = lambda *_: {"configurations": [{"temperature": x} for x in proposals]}
        client = llambo(llm, parameters=[TEMPERATURE])
        for seen in (0.0, 0.15, 0.5, 0.75, 1.0):
            tell(client, {"temperature": seen}, {"score": -((seen - 0.3) ** 2)})
        return ask(client, 1)[5]["temperature"]

    assert next_after(0.31) == 0.31
    assert next_after(0.9) == pytest.approx(0.3, abs=0.1)
    assert next_after(0.37, 0.4, 0.98) == 0.37
    assert next_after(0.37, 0.9, 0.98) not in (0.37, 0.9, 0.98)


@pytest.mark.parametrize(("score", "followed"), [(0.0, True), (-0.6, False)])
def test_an_llm_keeps_its_head_start_only_while_its_arms_do_well(llm, score, followed):
    client = llambo(llm, LLAMBO(trust=2000), [TEMPERATURE])
    for seen in (0.0, 0.15, 0.5, 0.75, 1.0):
        tell(client, {"temperature": seen}, {"score": -((seen - 0.3) ** 2)})
    proposals, taken = [0.31, 0.33, 0.29, 0.98], []
    for x in proposals:
        llm.sample = lambda *_, x=x: {"configurations": [{"temperature": x}]}
        taken += play(client, 1, 1, lambda p: {"score": score}).values()
    assert taken[0]["temperature"] == proposals[0]
    assert (taken[-1]["temperature"] == proposals[-1]) == followed


def test_context_levels_send_statistics_and_never_rows(llm):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(50, 9, 80), "name": ["Secret"] * 80})
    data = ax_elicit.describe_data(X, np.where(X["age"] > 50, "ill", "well"))
    told = {}
    for level in ("none", "partial", "full"):
        ask(llambo(llm, LLAMBO(context=level, data=data, descriptions={"depth": "Tree depth"})), 1)
        told[level] = llm.asked("sample")[-1]
        signs = (TASK, "Tree depth", "2 classes, with 80 samples", "correlations")
        assert (
            sum(sign in told[level] for sign in signs)
            == {"none": 0, "partial": 3, "full": 4}[level]
        )
        assert not any(str(v)[:5] in told[level] for v in [*X["age"], "Secret", '"ill"'])
    ask(llambo(llm, LLAMBO(anonymous=True, data=data)), 1)
    assert not any(word in llm.asked("sample")[-1] for word in ("depth", TASK, "samples"))


def test_a_regression_target_gives_its_scale_unless_it_has_few_rows():
    X, y = np.arange(40.0)[:, None], np.arange(40) / 4
    assert "standard deviation is 2.9." in ax_elicit.describe_data(X, y)["full"]
    assert "deviation" not in ax_elicit.describe_data(X[:3], y[:3])["full"]


def test_several_objectives_and_constraints(llm):
    client = llambo(llm, objective="score, -cost", constraints=["leaves <= 5"])
    play(client, 4, 2, lambda p: measure(p) | {"leaves": 1})
    assert client.get_pareto_frontier()
    with pytest.raises(ElicitError, match="one objective"):
        configure(client, llm, [], method=LLAMBO.published())


def test_the_warm_start_ahead_of_stock_botorch_survives_a_save(llm, tmp_path):
    client = llambo(llm)
    nodes = [
        WarmStartNode(transition_criteria=[MinTrials(threshold=5, transition_to="BoTorch")]),
        GenerationNode("BoTorch", [GeneratorSpec(Generators.BOTORCH_MODULAR)]),
    ]
    client.set_generation_strategy(GenerationStrategy(nodes=nodes))
    play(client, 1, 2, measure)
    ax_elicit.save(client, tmp_path / "run.json")
    client = ax_elicit.load(tmp_path / "run.json")
    play(client, 4, 1, measure)
    assert list(client.summarize()["generation_node"]) == ["WarmStart"] * 5 + ["BoTorch"]
    assert len(llm.requests) == 1


def test_the_warm_start_beside_a_text(llm):
    values = [0.0, 0.2, 0.7, 1.0]
    llm.sample = lambda *_: {"configurations": [{"temperature": value} for value in values]}
    arms = ask(new_client(llm, parameters=[TEMPERATURE], method=Elicit(warm_start=True)))
    assert [arm["temperature"] for arm in arms.values()][:4] == values
    assert len(arms) == 5


def test_through_the_service_api_and_optimize(llm, tmp_path):
    parameters = [{"name": "x", "type": "range", "bounds": [0.0, 1.0]}]
    service = new_service(llm, [], parameters, minimize=True, method="llambo")
    play(service, 8, 1, lambda p: {"score": (p["x"] - 0.3) ** 2})
    assert ax_elicit.best(service).parameters["x"] == pytest.approx(0.3, abs=0.05)
    client = ax_elicit.optimize(
        measure, task=TASK, llm=llm, parameters=[RATE, DEPTH], method="llambo", max_trials=7
    )
    ax_elicit.report(client, tmp_path / "report.html")
    assert "Progress of score" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("method", RECIPES[:2])
@pytest.mark.filterwarnings("ignore:The LLM proposed no valid new configuration")
def test_a_small_space_is_used_up_without_repeats(llm, method):
    size = ChoiceParameterConfig("size", [1, 2, 3], "int")
    client = llambo(llm, method, [MODEL, size], batch_size=3)
    arms = play(client, 6, 1, lambda p: {"score": float(p["size"])})
    assert len({(arm["model"], arm["size"]) for arm in arms.values()}) == 6
    with pytest.raises(ElicitError, match="has been tried"):
        ask(client, 1)
    settings = {"task": TASK, "llm": llm, "parameters": [MODEL, size], "method": method}
    assert len(ax_elicit.optimize(lambda p: (p["size"], 0), **settings).summarize()) == 6


def test_llambo_takes_no_text(llm):
    with pytest.raises(ElicitError, match="without text"):
        new_client(llm, method="llambo")
