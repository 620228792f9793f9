"""The default method: what the LLM is shown, what it may change, and what the model picks."""

import json
import random

import numpy as np
import pandas as pd
import pytest

import ax_elicit
from ax_elicit import LLM, ElicitError, Feature, Result, Text
from ax_elicit.analysis import FeatureEffects
from ax_elicit.methods import LLAMBO, Elicit
from ax_elicit.methods.elicit import instructions, picking
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.text_adapter import context_of
from ax_elicit.space import past
from ax_elicit.state.records import Plan
from benchmarks.simulated import TRAITS, SimulatedLLM, long_prompt, score, traits
from tests.helpers import (
    SEED,
    TASK,
    TEMPERATURE,
    all_texts,
    ask,
    configure,
    distinct,
    evaluate,
    new_client,
    play,
    prompt,
    strings,
    tell,
    texts_of,
)

LENGTH = Feature("length", low="Short.", high="Long.", rate=lambda text: min(len(text) / 500, 1))
TONE = Feature("boldly", low="Meek.", high="Bold.")


def features(client):
    return [feature.name for feature in open_run(client._experiment).features("prompt")]


def shown(request):
    return [json.loads(line) for line in request.splitlines() if line.startswith('{"text"')]


@pytest.mark.parametrize("history", ["played", "attached"])
def test_a_round_of_five_at_25_texts_takes_at_most_three_requests(llm, history):
    client = new_client(llm)
    if history == "played":
        play(client, 5)
    for i in range(25 * (history == "attached")):
        text = SEED + " politely" * (i % 5) + " briefly" * (i // 5)
        tell(client, {"prompt": text}, {"score": score(text)})
    llm.requests.clear()
    assert len(ask(client)) == 5
    assert [kind for kind, _ in llm.requests] in (["write", "rate"], ["write", "rate", "rate"])


@pytest.mark.parametrize("method", ["elicit", "chat"])
def test_the_llm_sees_every_result_in_order_with_its_noise_and_the_budget(llm, method):
    client = new_client(llm, method=method, max_trials=30)
    texts = texts_of(play(client, 3, evaluate=lambda a: {"score": (score(a["prompt"]), 0.05)}))
    ask(client)
    request = llm.asked("write")[-1]
    assert [row["text"] for row in shown(request)] == texts
    for row in shown(request):
        assert row["results"]["score"] == pytest.approx(score(row["text"]), abs=1e-3)
        assert row["se"] == {"score": 0.05}
    assert "new texts: 15" in request
    assert ('"effect"' in request) == (method == "elicit")


@pytest.mark.parametrize(
    "goal", [{}, {"constraints": ["cost <= 99"]}, {"parameters": [TEMPERATURE]}]
)
def test_the_model_sets_targets_only_where_there_is_something_to_trade_off_or_tune(llm, goal):
    client = new_client(llm, **goal)
    play(
        client, 1, evaluate=lambda arm: {"score": score(arm["prompt"]), "cost": len(arm["prompt"])}
    )
    ask(client, 1)
    assert ('"without"' in llm.asked("write")[-1]) == bool(goal)


def test_exact_results_bring_no_numerical_warning(llm, recwarn):
    play(new_client(llm), 2, evaluate=lambda arm: {"score": (score(arm["prompt"]), 0.0)})
    assert not [w for w in recwarn if "noise" in str(w.message)]


def test_a_long_history_is_thinned_to_its_best_and_its_latest(llm):
    client = new_client(llm, method=Elicit(history=4))
    for i, value in enumerate([9, 8, 1, 2, 3, 0, 4]):
        tell(client, {"prompt": SEED + "!" * i}, {"score": float(value)})
    ask(client, 1)
    assert [row["number"] for row in shown(llm.asked("write")[0])] == [1, 2, 6, 7]


def test_the_llm_revises_the_features_within_their_limit(server):
    def named(*names):
        return [{"name": name, "high": f"The text is {name}."} for name in names]

    client = new_client(server.llm(), [prompt(features=[TONE])], method=Elicit(features=3))
    server.once("write", lambda call: call.reply | {"features": named(*"abcd")})
    play(client, 1)
    assert features(client) == ["boldly", "a", "b", "c"]
    changes = {"features": named("e", "f"), "drop": ["B", "boldly"]}
    server.once("write", lambda call: call.reply | changes)
    ask(client)
    assert features(client) == ["boldly", "a", "c", "e"]


def test_the_llms_order_has_a_head_start_that_it_can_lose():
    def taken_first(bonus):
        """Whether each arm was the LLM's first choice, which adds `bonus`, and its credit."""
        client, firsts = new_client(SimulatedLLM()), []
        play(client, 1)
        for _ in range(14):
            ((index, arm),) = ask(client, 1).items()
            plan = open_run(client._experiment).journal.all(Plan)[-1]
            firsts.append(arm["prompt"] == plan.slots[0].drafts["prompt"][0].text)
            client.complete_trial(index, {"score": score(arm["prompt"]) + bonus * firsts[-1]})
        context = context_of(client._experiment)
        return firsts, picking._credit(context, context.run.journal.all(Plan)[1:])

    (wise, kept), (misleading, lost) = taken_first(1), taken_first(-1)
    assert sum(wise) >= 13 and kept == 1
    assert misleading[0] and sum(misleading) < 13 and lost < 0.01


def test_every_text_of_many_is_searched(llm):
    names = "abcdef"
    client = new_client(llm, [Text(name, seeds=["Be kind."]) for name in names], batch_size=3)
    arms = play(client, 3, 3, lambda arm: {"score": sum(score(arm[name]) for name in names)})
    arms = pd.DataFrame(arms.values())
    assert all(set(arms[name][3:]) - set(arms[name][:3]) for name in names)


def test_a_prompt_of_1600_characters_is_edited(llm):
    seed = long_prompt(9)
    assert 1500 < len(seed) < 2000
    texts = texts_of(play(new_client(llm, [prompt([seed])]), 2))
    assert all(text.endswith(seed.removeprefix("You route tickets.")) for text in texts)
    assert llm.asked("write")[-1].count("Policy 5.") == 1


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [({}, 6), ({"batch_size": 5}, 1), ({"llm": LLM(SimulatedLLM(), instructions="short")}, 1)],
)
def test_optimize_learns_after_each_evaluation_unless_told_otherwise(settings, rounds):
    settings = {"llm": SimulatedLLM(), "texts": [prompt()], "max_trials": 9} | settings
    client = ax_elicit.optimize(evaluate, task=TASK, **settings)
    assert ax_elicit.usage(client)["round"].max() == rounds


def test_chat_chooses_the_ordinary_parameters_itself(server):
    client = new_client(server.llm(), parameters=[TEMPERATURE], method="chat", batch_size=2)
    play(client, 1, 2)
    server.once("write", lambda c: c.reply | {"settings": [{"temperature": t} for t in (0.25, 7)]})
    valid, spare = (arm["temperature"] for arm in ask(client, 2).values())
    assert valid == 0.25
    assert 0 <= spare <= 1


@pytest.mark.parametrize(("trust", "rounds"), [(1e4, range(1, 6)), (0, [8])])
def test_llambo_stops_asking_an_llm_that_does_badly_or_is_passed_over(llm, trust, rounds):
    llm.sample = lambda text, properties, rng: {
        "configurations": [{"temperature": rng.uniform(0.8, 1)} for _ in range(5)]
    }
    method = LLAMBO(warm_start=False, trust=trust)
    client = new_client(llm, [], [TEMPERATURE], method=method, batch_size=3)
    play(client, 13, 1, lambda arm: {"score": -abs(arm["temperature"] - 0.3)})
    assert ax_elicit.usage(client)["round"].max() in rounds


@pytest.mark.parametrize("method", ["elicit", "opro"])
def test_the_users_features_are_always_modelled_and_reported(llm, method):
    client = new_client(llm, [prompt(features=[LENGTH, TONE])], method=method)
    play(client, 2, evaluate=lambda arm: {"score": len(arm["prompt"]) / 100})
    ask(client, 1)
    assert features(client)[:2] == ["length", "boldly"]
    assert not any("length" in strings(r"\d+\. ", request) for request in llm.asked("rate"))
    texts = all_texts(client)[:10]
    ratings = client._generation_strategy.adapter.embed("prompt", texts)
    assert list(ratings[:, 0]) == list(map(LENGTH.rate, texts))
    effects = FeatureEffects().compute(client._experiment).df.set_index("feature")["effect"]
    assert effects["length"] > 0


def test_a_rate_function_is_asked_for_again_after_a_load(llm, tmp_path):
    client = new_client(llm, [text := prompt(features=[LENGTH])])
    play(client, 1)
    ax_elicit.save(client, tmp_path / "run.json")
    client = ax_elicit.load(tmp_path / "run.json", llm=llm)
    assert ax_elicit.best(client)
    with pytest.raises(ElicitError, match="rate function"):
        ask(client)
    assert len(ask(configure(client, llm, [text]))) == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Feature("a", low="", high="b")], "low must be a string"),
        (lambda: [Feature("a", low="a", high="b", rate=3)], "must be a function"),
        (lambda: [TONE, TONE], "distinct names"),
        (lambda: [Feature("a", low="a", high="b", rate=len)], "'a' returned .* from 0 to 1"),
        (lambda: [Feature("a", low="a", high="b", rate=float)], "'a' raised ValueError"),
    ],
)
def test_a_bad_feature_names_its_cause(llm, make, message):
    with pytest.raises(ElicitError, match=message):
        ask(new_client(llm, [prompt(features=make())]))


def earlier(rows, sign=1):
    """Weekly tests on other content, whose base rates differ by far more than their texts."""
    rng, writer = random.Random(0), SimulatedLLM()
    texts = [f"Old {i} {writer.draft('', rng)}" for i in range(rows)]
    scores = [10 * (i // 4 % 7) + sign * traits(t)["politely"] for i, t in enumerate(texts)]
    return pd.DataFrame({"Week": np.arange(rows) // 4, "Subject": texts, "Score": scores})


def past_effects(client):
    effects = context_of(client._experiment).past_effects("prompt")[:, 0]
    return dict(zip(features(client), effects, strict=True))


@pytest.mark.parametrize("kind", ["client", "saved run", "spreadsheet"])
@pytest.mark.parametrize("objective", ["score", "-score"])
def test_effects_carry_over_from_the_past_and_its_texts_are_never_arms(
    llm, tmp_path, kind, objective
):
    table = earlier(40)
    table.to_csv(source := tmp_path / "past.csv", index=False)
    if kind != "spreadsheet":
        source = new_client(llm, [Text("subject")], objective=objective)
        for row in table.itertuples():
            index = source.attach_trial({"subject": row.Subject})
            ax_elicit.tell(source, index, Result(row.Score, period=row.Week))
    if kind == "saved run":
        ax_elicit.save(source, tmp_path / "past.json")
        source = tmp_path / "past.json"
    client = new_client(llm, objective=objective, past=[source])
    assert not llm.requests
    assert distinct([*texts_of(play(client, 2)), *table["Subject"]])
    assert len(client._experiment.trials) == 10
    ax_elicit.save(client, tmp_path / "run.json")
    effects = past_effects(configure(ax_elicit.load(tmp_path / "run.json"), llm))
    assert effects.pop("politely") * (-1 if "-" in objective else 1) > 1.5
    assert max(map(abs, effects.values())) < 0.5
    assert all('"earlier"' in request for request in llm.asked("write"))
    assert instructions.CARRY_OVER_ORDER.render(existing=[], room=0)[-99:] in llm.asked("write")[0]


@pytest.mark.parametrize(("results", "follows_the_past"), [(2, True), (24, False)])
def test_the_past_is_a_prior_that_new_results_overrule(llm, tmp_path, results, follows_the_past):
    earlier(80).to_csv(tmp_path / "past.csv", index=False)
    client = new_client(llm, past=[tmp_path / "past.csv"], batch_size=2)
    ask(client, 2)
    for i in range(results):
        text = SEED + " boldly" * (i % 2) + " politely" * (i // 2 % 8) + "!" * (i // 16)
        tell(client, {"prompt": text}, {"score": (-traits(text)["politely"] + i % 2 / 99, 0.05)})
    blunt, polite = client.predict([{"prompt": "So " + "politely " * n} for n in (0, 8)])
    assert (polite["score"][0] > blunt["score"][0]) == follows_the_past


def test_thousands_of_past_rows_cost_a_bounded_number_of_requests(llm, tmp_path):
    earlier(4000).to_csv(tmp_path / "past.csv", index=False)
    client = new_client(llm, past=[tmp_path / "past.csv"])
    ask(client)
    assert len(llm.requests) <= 3 + past.MOST_TEXTS // 40
    assert set(past_effects(client)) == set(TRAITS)


def test_a_past_that_cannot_be_used_is_refused_and_nothing_changes(llm, tmp_path):
    client = new_client(llm)
    (tmp_path / "tied.csv").write_text("Subject,score\na,1\nb,1\n")
    (tmp_path / "two.csv").write_text("Subject,Sent,Opens,Clicks\na,9,2,1\nb,9,3,1\n")
    for source, message in [
        ([tmp_path / "tied.csv"], "scores are all equal"),
        ([tmp_path / "two.csv"], "could be the goal.* name its columns .* 'score'"),
        ("past.csv", "must be a list"),
        ([tmp_path / "none.csv"], "none.csv"),
        ([new_client(llm)], "Entry 1 of past has no results"),
        ([3], "not int"),
    ]:
        with pytest.raises(ElicitError, match=message):
            configure(client, llm, past=source, task="Another.")
    earlier(8).to_csv(tmp_path / "past.csv", index=False)
    with pytest.raises(ElicitError, match="Only method='elicit' can use past"):
        configure(client, llm, past=[tmp_path / "past.csv"], task="Another.", method="opro")
    assert open_run(client._experiment).setup.task == TASK


def test_a_long_leader_that_breaks_a_rule_is_not_the_one_edited(llm):
    client = new_client(llm)
    play(client, 1)
    tell(client, {"prompt": long_prompt(9).replace("{ticket}", "")}, {"score": 9.0})
    assert all("Policy" not in text for text in texts_of(ask(client)))


def test_the_past_is_paid_for_once_even_if_its_features_are_dropped(server, tmp_path):
    earlier(8).to_csv(tmp_path / "past.csv", index=False)
    server.behave = lambda call: call.reply | {"drop": TRAITS} if call.kind == "write" else None
    play(new_client(server.llm(), past=[tmp_path / "past.csv"], batch_size=2), 3, 2)
    assert len(server.asked("define")) == 1


def kept(client, name="prompt"):
    """The past's texts, from worst to best."""
    rows = open_run(client._experiment).past(name)
    return [row.text for row in sorted(rows, key=lambda row: row.score)]


@pytest.mark.parametrize(
    ("header", "objective", "order"),
    [
        ("Prompt,x,accuracy,y", "accuracy", "ba"),
        ("Subject,Recipients,Opens,Clicks", "clicks", "ab"),
        ("Subject,Recipients,Opens,Clicks", "opens", "ba"),
        ("Subject,x,score,y", "score - 2*cost", "ba"),
        ("Subject,x,score,y", "score - cost", "ba"),
        ("Subject,x,score,y", "-cost", "ab"),
        ("Subject,Recipients,Opens,Bounces", "-bounces", "ba"),
    ],
)
def test_a_past_spreadsheet_is_read_by_the_objective(llm, tmp_path, header, objective, order):
    (path := tmp_path / "past.csv").write_text(f"{header}\na,100,9,1\nb,100,3,2\n")
    assert kept(new_client(llm, objective=objective, past=[path])) == list(order)


def test_each_text_has_its_own_column_of_the_past(llm, tmp_path):
    (path := tmp_path / "past.csv").write_text("Subject,Preheader,score\na,c,2\nb,d,1\n")
    client = new_client(llm, [Text("subject"), Text("preheader")], past=[path])
    assert [kept(client, name) for name in ("subject", "preheader")] == [["b", "a"], ["d", "c"]]


def test_a_past_run_is_read_by_the_metric_of_the_same_name(llm):
    source = new_client(llm, objective="speed, score")
    for n, text in enumerate("ab"):
        tell(source, {"prompt": text}, {"score": n, "speed": -n})
    assert kept(new_client(llm, past=[source])) == ["a", "b"]


def test_a_large_past_leaves_room_for_a_small_one(llm, tmp_path):
    earlier(4000).to_csv(large := tmp_path / "large.csv", index=False)
    (small := tmp_path / "small.csv").write_text("Subject,score\na,1\nb,2\n")
    assert {"a", "b"} < set(kept(new_client(llm, past=[large, small])))


def test_a_past_text_that_the_llm_repeats_is_no_arm(server, tmp_path):
    (path := tmp_path / "past.csv").write_text("Subject,score\nBuy now,2\nHello,1\n")

    def echo(call):
        if call.kind == "write":
            return call.reply | {"texts": ["buy now", *call.reply["texts"][1:]]}

    server.behave = echo
    with pytest.raises(ax_elicit.NoValidTextError, match="not new"):
        ask(new_client(server.llm(), [Text("subject")], past=[path], batch_size=1), 1)


def test_long_past_texts_are_shown_where_they_differ(llm, tmp_path):
    texts = [f"{'Read it well. ' * 60}{end}" for end in ("Be curt.", "Be sunny.")]
    pd.DataFrame({"prompt": texts, "score": [1, 2]}).to_csv(tmp_path / "past.csv")
    ask(new_client(llm, past=[tmp_path / "past.csv"]))
    assert "Be curt." in llm.asked("write")[0] and "Be sunny." in llm.asked("write")[0]


@pytest.mark.parametrize("most", [0, 2, 12])
def test_features_that_the_user_adds_get_effects_from_the_past(llm, tmp_path, most):
    earlier(40).to_csv(tmp_path / "past.csv", index=False)
    method = Elicit(features=most)
    play(client := new_client(llm, past=[tmp_path / "past.csv"], method=method), 1)
    own = [
        Feature(name, low="No", high="Yes", rate=lambda text, trait=trait: traits(text)[trait])
        for name, trait in [("civil", "politely"), ("loud", "boldly")]
    ]
    ask(configure(client, llm, [prompt(features=own)], method=method))
    assert features(client)[:2] == ["civil", "loud"] and past_effects(client)["civil"] > 0.3
    assert len(llm.asked("define")) == (most > 0)


def test_faults_beside_the_texts_of_a_reply_cost_no_request(server):
    odd = {"analysis": ["a", "b"], "drop": None, "features": [{"name": "x", "high": ""}]}
    server.behave = lambda call: call.reply | odd if call.kind == "write" else None
    assert len(play(new_client(server.llm()), 2)) == 10 and len(server.asked("write")) == 2


def test_the_llm_is_told_of_no_budget_once_that_is_spent(llm):
    play(new_client(llm, max_trials=5), 2)
    assert ["Tests left" in request for request in llm.asked("write")] == [True, False]
