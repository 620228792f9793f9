"""Any Ax experiment: mixed parameters, many metrics, late results, and Ax's own tools."""

import math

import pandas as pd
import pytest
from ax.adapter.cross_validation import cross_validate
from ax.adapter.registry import Generators
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig
from ax.api.protocols.metric import IMetric
from ax.api.protocols.runner import IRunner
from ax.core.analysis_card import ErrorAnalysisCard
from ax.core.arm import Arm
from ax.core.data import Data, DataRow
from ax.core.trial_status import TrialStatus
from ax.generation_strategy.center_generation_node import CenterGenerationNode
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials
from ax.service.ax_client import AxClient, ObjectiveProperties
from ax.service.utils import best_point

import ax_elicit
from ax_elicit import ElicitError, ElicitNode, ElicitWarning, Text
from benchmarks.simulated import score, traits
from tests.helpers import (
    MODEL,
    SEED,
    TASK,
    TEMPERATURE,
    all_texts,
    ask,
    bare_client,
    configure,
    distinct,
    evaluate,
    new_client,
    new_service,
    play,
    prompt,
    tell,
    texts_of,
)


def fitted_trials(client):
    data = client._generation_strategy.adapter.get_training_data(filter_in_design=True)
    return sorted(data.observation_data.index.get_level_values("trial_index"))


def mixed(p):
    return {
        "score": score(p["prompt"]) - 3 * (p["temperature"] - 0.3) ** 2 + (p["model"] == "large")
    }


def quality_and_cost(p):
    return {"score": score(p["prompt"]), "cost": 1 + traits(p["prompt"])["politely"]}


def test_parameter_constraints_and_fixed_parameters_hold(llm):
    top_p = RangeParameterConfig("top_p", (0.0, 1.0), "float")
    region = ChoiceParameterConfig("region", ["eu"], "str")
    client = bare_client(
        [TEMPERATURE, MODEL, top_p, region], parameter_constraints=["temperature + top_p <= 1"]
    )

    def evaluate(arm):
        return {"score": arm["temperature"] + arm["top_p"]}

    trials = play(configure(client, llm), 1, evaluate=evaluate) | play(client, 1, 2, evaluate)
    for arm in trials.values():
        assert arm["temperature"] + arm["top_p"] <= 1 + 1e-6 and arm["region"] == "eu"


def test_text_and_ordinary_parameters_share_one_model(llm):
    client = new_client(llm, parameters=[TEMPERATURE, MODEL])
    arms = list(play(client, 4, evaluate=mixed).values())
    assert len({a["temperature"] for a in arms[:5]}) == 5
    winner = ax_elicit.best(client).parameters
    assert winner["model"] == "large"
    assert winner["temperature"] == pytest.approx(0.3, abs=0.2)
    assert '"settings": {' in llm.asked("write")[-1]


def test_a_good_text_returns_at_other_settings(llm):
    client = new_client(llm, parameters=[TEMPERATURE])
    arms = play(
        client, 4, evaluate=lambda p: {"score": 5 * (p["prompt"] == SEED) + p["temperature"]}
    )
    assert texts_of(arms).count(SEED) > 1
    assert len({tuple(sorted(arm.items())) for arm in arms.values()}) == 20


def test_integer_log_derived_and_dependent_parameters(llm):
    parameters = [
        RangeParameterConfig("shots", (1, 5), "int"),
        RangeParameterConfig("rate", (1e-4, 1.0), "float", scaling="log"),
        DerivedParameterConfig("twice", "2 * shots", "int"),
        ChoiceParameterConfig("sample", [False, True], "bool", True, {True: ["rate"]}),
    ]
    for arm in play(new_client(llm, parameters=parameters[:3]), 2).values():
        assert arm["twice"] == 2 * arm["shots"]
    for arm in play(new_client(llm, parameters=parameters[1::2]), 2).values():
        assert ("rate" in arm) == arm["sample"]


def test_several_texts_have_their_own_features(llm):
    tool = Text("tool", description="a tool description", keep=["Looks up orders."])
    client = new_client(llm, [prompt(), tool])
    arms = play(client, 3, evaluate=lambda p: {"score": score(p["prompt"]) + score(p["tool"])})
    assert arms[0]["prompt"] == SEED
    assert all(
        "Looks up orders." in a["tool"] and "{ticket}" not in a["tool"] for a in arms.values()
    )
    assert sum('"a tool description"' in text for text in llm.asked("write")) == 3
    importances = client._generation_strategy.adapter.feature_importances("score")
    assert {name.partition(":")[0] for name in importances} == {"prompt", "tool"}
    assert sum(importances.values()) == pytest.approx(1)


def test_several_objectives(llm):
    client = new_client(llm, objective="score, -cost")
    arms = play(client, 3, evaluate=quality_and_cost)
    assert '"maximize score and minimize cost"' in llm.asked("write")[-1]
    assert '"cost": ' in llm.asked("write")[-1]
    spent = len(llm.requests)
    frontier = client.get_pareto_frontier()
    assert len(frontier) > 1
    for parameters, means, index, _ in frontier:
        assert parameters == arms[index]
        assert means["cost"][0] == pytest.approx(quality_and_cost(parameters)["cost"], abs=0.2)
    assert len(llm.requests) == spent
    with pytest.raises(ElicitError, match="metric="):
        ax_elicit.best(client)
    assert ax_elicit.best(client, metric="cost").observed < 1.2


def test_a_scalarized_objective_with_tracking_metrics_and_some_standard_errors(llm):
    def measure(p):
        data = quality_and_cost(p) | {"length": len(p["prompt"])}
        return data | ({"score": (data["score"], 0.02)} if len(p["prompt"]) % 2 else {})

    client = new_client(llm, objective="score - 3 * cost")
    arms = play(client, 4, evaluate=measure)
    tell(client, arms[3], measure(arms[3]))
    assert fitted_trials(client) == [0, 1, 2, *range(4, 21)]  # a repeat is pooled with the first
    assert set(client.predict([arms[0]])[0]) == {"score", "cost", "length"}
    assert traits(ax_elicit.best(client).parameters["prompt"])["politely"] < 0.3


@pytest.mark.filterwarnings("error:Automatic winsorization")
@pytest.mark.parametrize("constraint", ["cost <= 1.4", "cost <= 1.4 * baseline"])
def test_outcome_constraints(llm, constraint):
    client = new_client(llm, constraints=[constraint])
    index = client.attach_baseline({"prompt": SEED})
    play(client, 2, evaluate=quality_and_cost)  # the baseline's own result is late
    client.complete_trial(index, quality_and_cost({"prompt": SEED}))
    tell(
        client, {"prompt": "politely " * 7 + "stepwise " * 6 + "{ticket}"}, {"score": 1, "cost": 2}
    )
    play(client, 2, evaluate=quality_and_cost)
    assert "subject to cost <= 1.4" in llm.asked("write")[-1]
    assert '"breaks_a_constraint": true' in llm.asked("write")[-1]
    winner = ax_elicit.best(client)
    assert quality_and_cost(winner.parameters)["cost"] <= 1.4
    assert winner.lift > 0.5


def test_the_status_quo_of_an_ax_client_is_evaluated(llm):
    client = AxClient(verbose_logging=False)
    client.create_experiment(
        parameters=[{"name": "x", "type": "range", "bounds": [0.0, 1.0]}],
        objectives={"score": ObjectiveProperties(minimize=False)},
        outcome_constraints=["cost <= 40%"],
        status_quo={"x": 0.5},
    )
    arms = play(configure(client, llm), 2, evaluate=quality_and_cost)
    assert arms[0] == {"x": 0.5, "prompt": SEED} == ax_elicit.best(client).baseline


@pytest.mark.parametrize("values", [[SEED], [SEED, "Sort it politely: {ticket}", "File {ticket}"]])
def test_taking_over_a_running_experiment(llm, values):
    client = bare_client([ChoiceParameterConfig("prompt", values, "str", False), TEMPERATURE])
    play(client, 1, 6)
    texts = texts_of(play(configure(client, llm, [Text("prompt")]), 2))
    assert set(values) <= set(all_texts(client))
    assert set(texts) - set(values)
    assert all("{ticket}" in text for text in texts)
    assert fitted_trials(client) == list(range(16))


def test_a_new_text_cannot_join_trials_that_lack_it(llm):
    client = bare_client([TEMPERATURE])
    ask(client, 1)
    with pytest.raises(ElicitError, match="trials but no parameter 'prompt'"):
        configure(client, llm)


def test_results_that_are_late_partial_failed_or_missing(llm):
    client = new_client(llm, constraints=["cost <= 5"])
    trials = ask(client, 9)
    for index in (4, 0, 2):
        client.complete_trial(index, {"score": 100.0 + index})
    client.complete_trial(1, {"score": math.nan})
    client.attach_data(3, {"score": 0.0})
    client.mark_trial_failed(3)
    client.mark_trial_abandoned(5)
    client.complete_trial(6)
    client.attach_data(8, {"score": 0.0}, progression=1)
    assert len(ask(client, 2)) == 2  # with no cost known yet
    client.complete_trial(7, {"score": 101.0, "cost": 1.0})
    assert len(ask(client, 2)) == 2
    assert fitted_trials(client) == [0, 2, 4, 7]
    assert all(99 < p["score"][0] < 105 for p in client.predict(list(trials.values())))
    assert distinct(all_texts(client))


def test_running_trials_count_as_pending(llm):
    client = new_client(llm)
    play(client, 2)
    running = ask(client, 1)[10]
    adapter = client._generation_strategy.adapter
    alone, beside_itself = (adapter.acquisition_values([running], p)[0] for p in ([], [running]))
    assert beside_itself < alone - 1
    seen = []
    adapter.acquisition_values = lambda arms, pending: seen.append(pending) or [0.0] * len(arms)
    second = ask(client, 2)[11]
    assert seen == [[running], [running, second]]


def test_an_arm_outside_the_search_space_is_not_left_out_silently(llm):
    client = new_client(llm, parameters=[MODEL])
    play(client, 1)
    with pytest.warns(RuntimeWarning):
        tell(client, {"prompt": SEED, "model": "retired"}, {"score": 1.0})
    with pytest.warns(ElicitWarning, match="'5_0'"):
        ask(client, 1)


def test_fixed_parameters(llm):
    client = new_client(llm, parameters=[TEMPERATURE])
    for _ in range(2):
        for index, arm in client.get_next_trials(5, {"temperature": 0.25}).items():
            assert arm["temperature"] == 0.25
            client.complete_trial(index, evaluate(arm))
    written = len(llm.asked("write"))
    arms = client.get_next_trials(2, {"prompt": "My own: {ticket}"})
    assert texts_of(arms) == ["My own: {ticket}"] * 2
    assert len({arm["temperature"] for arm in arms.values()}) == 2
    assert len(llm.asked("write")) == written


def test_batch_trials_on_a_bare_experiment(llm):
    experiment = bare_client()._experiment
    strategy = ax_elicit.strategy(experiment, task=TASK, llm=llm, texts=[prompt()], random_seed=0)
    for _ in range(3):
        trial = experiment.new_batch_trial(strategy.gen_single_trial(experiment, n=4))
        rows = [{"arm_name": a.name, "mean": score(a.parameters["prompt"])} for a in trial.arms]
        frame = pd.DataFrame(rows).assign(
            trial_index=trial.index, metric_name="score", metric_signature="score", sem=0.0
        )
        experiment.attach_data(Data(df=frame))
        trial.mark_running(no_runner_required=True).mark_completed()
    assert len(all_texts(experiment)) == 12
    assert distinct(all_texts(experiment))
    assert ax_elicit.best(experiment).observed == max(map(score, all_texts(experiment)))


def test_run_trials_with_a_runner_and_a_metric(llm):
    class Runner(IRunner):
        def run_trial(self, trial_index, parameterization):
            return evaluate(parameterization)

        def poll_trial(self, trial_index, trial_metadata):
            return TrialStatus.COMPLETED

    class Score(IMetric):
        def fetch(self, trial_index, trial_metadata):
            return 0, trial_metadata["score"]

    client = new_client(llm)
    client.configure_runner(Runner())
    client.configure_metrics([Score("score")])
    client.run_trials(max_trials=9, parallelism=3, initial_seconds_between_polls=0)
    assert fitted_trials(client) == list(range(9))
    assert distinct(all_texts(client))
    assert llm.asked("write")


def between_stock_nodes():
    def after(trials, successor):
        return [MinTrials(threshold=trials, transition_to=successor)]

    return GenerationStrategy(
        nodes=[
            CenterGenerationNode("Sobol"),
            GenerationNode("Sobol", [GeneratorSpec(Generators.SOBOL)], after(2, "Elicit")),
            ElicitNode(transition_criteria=after(6, "BoTorch")),
            GenerationNode("BoTorch", [GeneratorSpec(Generators.BOTORCH_MODULAR)]),
        ]
    )


def test_our_node_between_stock_nodes(llm, tmp_path):
    client = new_client(llm, parameters=[TEMPERATURE])
    client.set_generation_strategy(between_stock_nodes())
    texts = texts_of(play(client, 10, 1))
    ax_elicit.save(client, tmp_path / "run.json")
    client = ax_elicit.load(tmp_path / "run.json")
    texts += texts_of(play(client, 1, 1))
    assert texts[:3] == [SEED] * 3
    assert len(set(texts[3:9])) > 3
    assert texts[9] == texts[10] in texts[3:9]
    assert score(texts[9]) >= max(map(score, texts)) - 0.1
    assert client._generation_strategy.current_node_name == "BoTorch"


def test_a_stock_node_never_emits_a_placeholder(llm):
    client = new_client(llm, [prompt([])], [TEMPERATURE])
    client.set_generation_strategy(between_stock_nodes())
    with pytest.raises(ElicitError, match="Give the Text a seed"):
        ask(client, 1)
    assert not all_texts(client)


@pytest.mark.parametrize("loaded", [False, True])
def test_reading_is_right_and_asks_nothing_of_the_llm(llm, tmp_path, loaded):
    client = new_client(llm)
    arms = play(client, 4)
    if loaded:
        ax_elicit.save(client, tmp_path / "run.json")
        client = ax_elicit.load(tmp_path / "run.json", llm=llm)
    spent = len(llm.requests)
    true = pd.Series(map(score, texts_of(arms)))
    predicted = [p["score"][0] for p in client.predict(list(arms.values()))]
    assert predicted == pytest.approx(list(true), abs=0.2)
    assert len(cross_validate(client._generation_strategy.adapter)) == 20
    assert len(cross_validate(client._generation_strategy.adapter, folds=2)) == 20
    parameters, _, index, _ = client.get_best_parameterization()
    assert parameters == arms[index]
    assert score(parameters["prompt"]) > max(map(score, texts_of(arms))) - 0.1
    assert list(client.summarize()["prompt"]) == texts_of(arms)
    cards = [card for group in client.compute_analyses(display=False) for card in group.flatten()]
    assert not [(c.title, c.blob) for c in cards if isinstance(c, ErrorAnalysisCard)]
    assert any("Cross Validation" in card.title for card in cards)
    assert len(llm.requests) == spent

    good, bad = "politely " * 7 + "stepwise " * 6 + "briefly", "briefly " * 8
    predicted = client.predict([{"prompt": good}, {"prompt": bad}])
    assert predicted[0]["score"][0] > predicted[1]["score"][0] + 0.3
    assert len(llm.requests) == spent + 1


def test_an_attached_text_is_rated_for_a_read_but_not_for_a_save(llm, tmp_path):
    client = new_client(llm)
    play(client, 2)
    tell(client, {"prompt": "Anything at all."}, {"score": 0.1})
    spent = len(llm.requests)
    client.save_to_json_file(str(tmp_path / "run.json"))
    ax_elicit.best(client)
    assert len(llm.requests) == spent
    assert fitted_trials(client) == list(range(11))
    assert len(llm.requests) == spent + 1


@pytest.mark.parametrize("method", ["elicit", "paper", "opro"])
def test_reading_after_the_first_batch_alone(llm, method):
    client = new_service(llm, method=method)
    arms = play(client, 1)
    assert client.get_model_predictions().keys() == arms.keys()
    assert client.get_best_parameters()[0] in arms.values()
    assert [kind for kind, _ in llm.requests] == [
        "write",
        "judge" if method != "elicit" else "rate",
    ]


def test_a_strategy_can_be_cloned(llm):
    client = new_client(llm)
    play(client, 2)
    client.set_generation_strategy(client._generation_strategy.clone_reset())
    assert distinct(all_texts(client) + texts_of(ask(client)))


@pytest.mark.parametrize(
    "objective", ["score", pytest.param("score, -cost", marks=pytest.mark.slow)]
)
def test_ax_analyses_on_a_mixed_experiment_with_partial_results(llm, objective):
    client = new_client(llm, [prompt([])], [TEMPERATURE], objective)

    def measure(p):
        return quality_and_cost(p) | {"score": score(p["prompt"]) - 9 * p["temperature"] ** 2}

    play(client, 1, evaluate=measure)
    play(client, 1, 2, lambda p: {"score": measure(p)["score"]})
    play(client, 1, 1, lambda p: measure(p) | {"seen once": 1.0})
    play(client, 1, 2, measure)
    spent = len(llm.requests)
    cards = [card for group in client.compute_analyses(display=False) for card in group.flatten()]
    failed = {card.name for card in cards if isinstance(card, ErrorAnalysisCard)}
    assert failed <= {"PredictableMetricsAnalysis"}  # Ax's own assumes that no metric is missing
    assert any(card.name == "SlicePlot" for card in cards)
    assert fitted_trials(client) == list(range(10))
    assert len(llm.requests) == spent


def test_batch_trials_beside_a_status_quo_with_an_abandoned_arm(llm):
    experiment = bare_client()._experiment
    strategy = ax_elicit.strategy(experiment, task=TASK, llm=llm, texts=[prompt([])], random_seed=0)
    experiment.status_quo = Arm({"prompt": SEED}, "control")
    for week in (0.0, 5.0, -2.0):
        run = strategy.gen_single_trial(experiment, n=5)
        trial = experiment.new_batch_trial(run, should_add_status_quo_arm=True)
        trial.mark_arm_abandoned(run.arms[0].name, "Off brand")
        rows = [
            DataRow(
                trial.index, a.name, "score", "score", score(a.parameters["prompt"]) + week, 0.01
            )
            for a in trial.active_arms
        ]
        experiment.attach_data(Data(rows))
        trial.mark_running(no_runner_required=True).mark_completed()
        assert len(trial.arms) == 6
    assert "Off brand" in llm.asked("write")[-1]
    winner = ax_elicit.best(experiment)
    assert winner.lift == pytest.approx(score(winner.parameters["prompt"]) - score(SEED), abs=0.05)


def test_metric_names_need_not_be_identifiers(llm):
    client = new_client(llm, objective="-eval/error.rate")
    play(client, 2, evaluate=lambda p: {"eval/error.rate": -score(p["prompt"])})
    assert ax_elicit.best(client).lift > 0


def test_nan_and_stopped_results_are_never_the_best(llm):
    client = new_client(llm, objective="-score")
    arms = play(client, 1, evaluate=lambda p: {"score": 5.0 + len(p["prompt"]) % 3})
    nan, stopped = ask(client, 2)
    client.complete_trial(nan, {"score": math.nan})
    assert client.get_best_parameterization()[0] in arms.values()
    client.attach_data(stopped, {"score": 0.5}, progression=1)
    client.mark_trial_early_stopped(stopped)
    assert ax_elicit.best(client).parameters in arms.values()


@pytest.mark.parametrize("modelled", [True, False])
@pytest.mark.parametrize("objective", ["score", "score, -size"])
def test_nan_rows_stay_and_ax_still_finds_the_best(llm, objective, modelled):
    client = new_client(llm, objective=objective)
    arms = play(client, 1, evaluate=lambda p: {"score": score(p["prompt"]), "size": len(str(p))})
    for index, size in zip(ask(client, 2), (math.nan, 1000.0), strict=True):
        client.complete_trial(index, {"score": math.nan, "size": size})
    before = client._experiment.lookup_data().full_df.copy()
    if objective == "score":
        found = [client.get_best_parameterization(use_model_predictions=modelled)]
    else:
        found = client.get_pareto_frontier(use_model_predictions=modelled)
    assert found
    assert all(parameters in arms.values() for parameters, *_ in found)
    ask(client, 1)
    assert before["mean"].isna().sum() == 3
    pd.testing.assert_frame_equal(client._experiment.lookup_data().full_df, before)


def test_ax_treats_nan_as_ever_in_an_experiment_that_is_not_ours():
    client = bare_client([TEMPERATURE])
    for value in (1.0, math.nan):
        tell(client, {"temperature": float(value == 1)}, {"score": value})
    with pytest.raises(ValueError, match="metrics are not present"):
        best_point.get_best_raw_objective_point_with_trial_index(client._experiment)


@pytest.mark.filterwarnings("ignore::ax_elicit.ElicitWarning")
def test_a_status_quo_with_no_text_is_only_a_control(llm):
    client = new_client(llm)
    experiment = client._experiment
    experiment.status_quo = Arm({"prompt": None})
    trial = experiment.new_trial().add_arm(experiment.status_quo)
    client.complete_trial(trial.mark_running(no_runner_required=True).index, {"score": 0.1})
    play(client, 2)
    assert ax_elicit.best(client).baseline == {"prompt": None}
    assert not any('"None"' in text for _, text in llm.requests)
