"""Counts and periods, from `tell` and from spreadsheets to the verdict."""

import csv
import html
import random
import re
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig

import ax_elicit
from ax_elicit import ElicitError, Rate, Result, Text, analysis, tell
from ax_elicit.cli import main
from ax_elicit.core import results as results_module
from ax_elicit.core.periods import infer_periods
from ax_elicit.plugin import reading
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_results
from tests.helpers import ROOT, TASK, ask, bare_client, configure, new_client, new_service, prompt
from tests.server import KEY, MODELS

TABLES = ROOT / "tests/fixtures/tables"
CONTROL, WINNER = "Our autumn newsletter", "Cold feet? These boots fix that"
KETTLE = "{{ person.first_name|default:'there' }}, your kettle called"
with (TABLES / "weekly_drift.csv").open() as file:
    WEEKS = [
        (
            row["Subject"],
            Result(Rate(int(row["Opens"].replace(",", "")), 12000), period=row["Date"]),
        )
        for row in csv.DictReader(file)
    ]


def told(llm, rows, control=None, **settings):
    client = new_client(llm, [Text("prompt")], **settings)
    for text, result in rows:
        first = text == control and experiment_of(client).status_quo is None
        attach = client.attach_baseline if first else client.attach_trial
        tell(client, attach({"prompt": text}), result)
    return client


def verdict(client):
    return analysis.Verdict().compute(experiment_of(client)).subtitle


def test_everything_agrees_on_the_winner_of_drifting_weeks(llm):
    client = told(llm, WEEKS, CONTROL)
    winner = ax_elicit.best(client)
    assert (winner.parameters["prompt"], winner.decision) == (WINNER, "ship")
    assert winner.lift == pytest.approx(0.036, abs=0.004)
    assert 0.9 < winner.probability_best < winner.probability_beats_baseline
    assert "26.4%, but it ran in a period when scores were better" in verdict(client)
    parameters, predicted, index, _ = client.get_best_parameterization()
    assert (parameters, index, predicted["score"][0]) == (winner.parameters, 9, winner.modelled)
    results = read_results(experiment_of(client))
    assert results.ranked[-1] == winner.arm_name
    assert results.summary(winner.arm_name)["score"] == pytest.approx(winner.modelled, abs=0.002)
    ask(client, 1)
    assert client.predict([winner.parameters])[0]["score"][0] == ax_elicit.best(client).modelled


def test_the_order_of_trials_changes_nothing(llm):
    orders = [random.Random(seed).sample(WEEKS, len(WEEKS)) for seed in range(3)]
    found = [ax_elicit.best(told(llm, rows, CONTROL)) for rows in orders]
    assert len({(b.parameters["prompt"], b.lift, b.lift_interval) for b in found}) == 1
    unstated = [[(text, result.metrics) for text, result in rows] for rows in orders]
    found = [ax_elicit.best(told(llm, rows, CONTROL)) for rows in unstated]
    assert len({(b.parameters["prompt"], b.lift, b.lift_interval) for b in found}) == 1
    assert found[0].decision != "ship"


def test_a_very_bad_text_is_predicted_as_measured(llm):
    scores = [0.75, 0.8, 0.77, 0.76, 0.79, 0.0]
    client = told(llm, [(f"Text {i}", (score, 0.01)) for i, score in enumerate(scores)])
    ask(client, 1)
    assert client.predict([{"prompt": "Text 5"}])[0]["score"] == pytest.approx((0, 0.01), abs=0.002)


@pytest.mark.parametrize(
    ("opens", "advice"),
    [(700, "Ship the winner"), (545, "more samples each"), (501, "Go on"), (400, "Go on")],
)
def test_the_verdict_says_what_to_do(llm, opens, advice):
    client = told(llm, [("Old", Rate(500, 10_000)), ("New", Rate(opens, 10_000))], "Old")
    assert advice in verdict(client)
    assert (ax_elicit.best(client).samples_needed or 0) > 10_000 or opens != 545


def test_the_verdict_says_why_the_highest_score_lost(llm):
    steady = [(text, score + i / 100) for text, score in [("A", 1), ("B", 2)] for i in range(4)]
    assert "only because of an outlier" in verdict(told(llm, [*steady, ("A", 600)]))
    counts = [(str(n), Rate(n, 10_000)) for n in (500, 600, 510)]
    assert "only 20 samples, so its lead is probably luck" in verdict(
        told(llm, [*counts, ("Few", Rate(2, 20))])
    )


def test_one_send_a_week_names_no_winner(llm):
    opens = [2000, 2200, 2100, 2500, 1900]
    client = told(llm, [(f"Text {n}", Result(Rate(n, 10_000), period=n)) for n in opens])
    assert ax_elicit.best(client).decision != "ship"
    assert "a good text cannot be told from a good period" in verdict(client)


def test_after_a_takeover_the_lift_is_over_the_best_from_before(llm, tmp_path):
    client = bare_client([ChoiceParameterConfig("prompt", ["A", "B", "C"], "str", False)])
    for text, score in zip("ABC", (0.1, 0.6, 0.3), strict=True):
        client.complete_trial(client.attach_trial({"prompt": text}), {"score": (score, 0.0)})
    configure(client, llm, [Text("prompt")])
    tell(client, next(iter(ask(client, 1))), (0.7, 0.0))
    ax_elicit.save(configure(client, llm, [Text("prompt")]), tmp_path / "run.json")
    winner = ax_elicit.best(ax_elicit.load(tmp_path / "run.json"))
    assert (winner.baseline, winner.lift) == ({"prompt": "B"}, pytest.approx(0.1, abs=1e-4))
    assert "the best text from before" in verdict(client)


@pytest.mark.parametrize("make", [new_client, new_service])
def test_counts_and_periods_survive_json(llm, make, tmp_path):
    client, path = make(llm), tmp_path / "run.json"
    days = [date(2026, 11, 3), pd.Timestamp("2026-11-03"), np.datetime64("2026-11-03"), 7, 7.0]
    for index, day in zip(ask(client), days, strict=True):
        tell(client, index, Result({"score": Rate(index, np.int64(30))}, period=day))
    before = read_results(experiment_of(client))
    assert list(before.periods.values()) == ["2026-11-03"] * 3 + ["7"] * 2
    ax_elicit.save(client, path)
    assert ax_elicit.best(ax_elicit.load(path)) == ax_elicit.best(client)
    client.save_to_json_file(str(path))
    after = read_results(experiment_of(type(client).load_from_json_file(str(path))))
    assert after.key == before.key
    assert after.scores.equals(before.scores)


def test_data_that_replaces_a_count_is_used(llm):
    client = told(llm, [("A", Rate(1, 10)), ("B", Rate(2, 10))])
    client.attach_data(0, {"score": (0.9, 0.01)})
    assert ax_elicit.best(client).observed == 0.9


def test_evaluate_may_return_counts_and_the_file_has_them_at_once(llm, tmp_path):
    path, seen = tmp_path / "run.json", []

    def evaluate(arm):
        seen.append(read_results(experiment_of(Client.load_from_json_file(str(path)))))
        return Result(Rate(len(seen), 40), period="May")

    ax_elicit.optimize(evaluate, task=TASK, llm=llm, texts=[prompt()], max_trials=3, path=path)
    rows = seen[-1].measurements({"score": 1})
    assert rows[["period", "size"]].to_numpy().tolist() == [["May", 40]] * 2


@pytest.mark.parametrize("counts", [(3, 2), (-1, 5), (0, 0), (0.5, 10), ("1", 2), (1, np.nan)])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ElicitError, match="A Rate needs whole numbers"):
        Rate(*counts)


@pytest.mark.parametrize("make", [new_client, new_service])
def test_a_bad_result_leaves_the_trial_open(llm, make):
    client = make(llm)
    ask(client, 1)
    for bad in ("high", np.nan, {"other": 1.0}, Result(None, period=1)):
        with pytest.raises(ElicitError, match="score"):
            tell(client, 0, bad)
    tell(client, 0, {"score": 0.5, "extra": Rate(1, 2)})
    for index in (0, 9):
        with pytest.raises(ElicitError, match=f"no running trial {index}"):
            tell(client, index, 0.6)
    assert ax_elicit.best(client).observed == 0.5


def test_weekly_sittings_are_periods():
    monday, arms = datetime(2026, 11, 2), "caacbbdcd"
    starts = [monday + timedelta(weeks=i // 3, minutes=i) for i in range(9)]
    times = {i: (start, start + timedelta(seconds=1)) for i, start in enumerate(starts)}
    index = pd.MultiIndex.from_tuples(enumerate(arms), names=["trial_index", "arm_name"])
    periods = infer_periods(times, "c", pd.Series(1.0, index))
    assert list(periods.values()) == [f"batch {i // 3 + 1}" for i in range(9)]


def test_the_gp_sees_the_best_of_many_arms_and_past_the_limit_nothing_is_fitted(llm, monkeypatch):
    monkeypatch.setattr(results_module, "REPRESENTATIVES", 8)
    client = told(llm, [(f"Text {i}", i * 7 % 20) for i in range(20)], "Text 0")
    ask(client, 1)
    fitted = client._generation_strategy.adapter.get_training_data().observation_data[
        "mean", "score"
    ]
    assert {0, 16, 17, 18, 19} < set(fitted)
    assert len(fitted) <= 9
    monkeypatch.setattr(reading, "MAX_TRIALS", 19)
    for refused in (ax_elicit.best, ask):
        with pytest.raises(ElicitError, match="20 trials, and the limit is 19"):
            refused(client)


def report(tmp_path, source, *options):
    """The winner, and the words of the report on a spreadsheet."""
    out = tmp_path / "report.html"
    assert not main(["report", str(source), "--out", str(out), *options])
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", out.read_text())
    winner = re.search(r'class="text box" dir="auto">(.*?)</div>', page)[1]
    return html.unescape(winner), html.unescape(re.sub(r"<.*?>", " ", page))


@pytest.mark.parametrize(
    ("name", "options", "winner", "words"),
    [
        ("weekly_drift.csv", ["--successes-column", "Opens"], WINNER, "a period when scores were"),
        ("tiny_sample.csv", [], "New boots are in", "100%, but it rests on only 2 trials"),
        ("latency_outlier.csv", ["--minimize"], "Be brief", "minimize score"),
        ("percent_and_counts.csv", [], "Ten soups for cold nights", "1.2%"),
        ("percent_without_sign.csv", [], "Spring bulbs are here", "0.75%"),
        ("ads_totals.csv", [], "Bike repair today", "maximize Clicks out of Impr."),
        ("ads_totals_utf16.csv", [], "Bike repair today", "Texts with results: 2 of 2"),
        ("ads_dashes_utf16.csv", [], "Bike repair today", "Texts with results: 2 of 3"),
        ("klaviyo_variations.csv", [], KETTLE, "cannot be told from a good period"),
        ("optuna_states.csv", [], "Be brief.", "Texts with results: 2 of 2"),
        ("many_rows_few_texts.csv", [], None, "Texts with results: 12 of 12"),
        ("stale_dimension.xlsx", [], "Offer number 9", "Texts with results: 10 of 10"),
    ],
)
def test_the_winner_of_each_export(tmp_path, name, options, winner, words):
    found, page = report(tmp_path, TABLES / name, *options)
    assert found == winner or (winner is None and "Ship" not in page)
    assert words in page
    assert not re.search(r"\b(arms?|seed|status quo)\b", page)


def test_suggest_builds_on_the_winner_of_drifting_weeks(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    options = ["--successes-column", "Opens", "--method", "opro", "--llm", MODELS["openai"]]
    assert not main(["suggest", str(TABLES / "weekly_drift.csv"), "--task", TASK, *options])
    worst_first = ["A note from our founder", CONTROL, "Ready for the first frost?", WINNER]
    assert sorted(worst_first, key=server.asked("write")[0].rindex) == worst_first


def test_a_report_is_the_same_in_any_row_order_and_heeds_a_guardrail(tmp_path):
    header, *rows = (TABLES / "weekly_drift.csv").read_text().splitlines()
    (path := tmp_path / "reversed.csv").write_text("\n".join([header, *rows[::-1]]))
    opens = ["--successes-column", "Opens"]
    assert report(tmp_path, path, *opens, "--task", "Open") == report(
        tmp_path, TABLES / "weekly_drift.csv", *opens, "--task", "Open"
    )
    winner, page = report(tmp_path, path, *opens, "--constraint", "Clicks <= 2.8%")
    assert winner != WINNER
    assert "subject to Clicks <= 2.8%" in page
