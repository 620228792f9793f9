"""The LLAMBO study runs end to end, on a little data."""

import json
import multiprocessing
import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ax.core.llm_provider import LLMMessage

from benchmarks.__main__ import main
from benchmarks.llambo import EXPERIMENTS, measures, regret
from benchmarks.llambo.optimizers import BASELINES, Search
from benchmarks.llambo.relayed import SampledAtOnce
from benchmarks.llambo.tasks import GROUPS, task_of
from benchmarks.runner import finished
from benchmarks.simulated import SimulatedLLM
from benchmarks.yardstick import answer

PREDICTIONS = {"properties": {"predictions": {"type": "array"}}}


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("AX_ELICIT_RUNS", str(tmp_path / "runs"))
    monkeypatch.chdir(tmp_path)


def study(experiment, *options):
    main(["llambo", experiment, "--seeds", "1", *map(str, options)])
    found = finished(f"llambo_{EXPERIMENTS[experiment].file}")
    return {case["method"]: result for case, result in found}


@pytest.mark.parametrize(
    "name", [*GROUPS["bayesmark"][15:], *GROUPS["logistic"], *GROUPS["synthetic"]]
)
def test_tasks_map_to_the_unit_cube_and_back(name):
    task = task_of(name)
    drawn = task.random(20, seed=0)
    again = [task.configuration(point) for point in task.points(drawn)]
    assert again == [pytest.approx(configuration) for configuration in drawn]
    assert np.isfinite(task.loss(drawn[0]))


def test_a_diverged_model_scores_badly_and_not_endlessly():
    wild = {"hidden_layer_sizes": 200, "batch_size": 10, "alpha": 5e-3}
    wild |= {"learning_rate_init": 10.0, "power_t": 0.1, "momentum": 0.999}
    assert task_of("diabetes/MLP_SGD").loss(wild) == 2


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "random"])
def test_baselines_learn_from_their_starts_and_minimize(name):
    task = task_of("branin")
    bowl = type(task)(
        "", task.parameters, lambda c: (c["x1"] - 7) ** 2 + (c["x2"] - 3) ** 2, "v", 1
    )
    search = Search(bowl, seed=0, trials=24).evaluate_all(bowl.random(20, seed=0))
    BASELINES[name](search)
    assert len(search.losses) == 24
    assert min(search.losses[20:]) < np.quantile(search.losses[:20], 0.25)


def test_recorded_runs_give_the_starts_and_are_offered_in_their_own_order(tmp_path, capsys):
    task = task_of("wine/SVM")
    record = task.random(8, seed=7)
    with (tmp_path / "recorded.jsonl").open("w") as file:
        for trial, values in enumerate(record):
            row = {"dataset": "wine", "model": "SVM", "seed": 0, "trial": trial}
            row |= {"parameters": values, "cv_score": task.measure(values)}
            print(json.dumps(row), file=file)
    options = ["--tasks", "wine/SVM", "--trials", 8, "--recorded", "recorded.jsonl"]
    methods = ["ax", "tpe", "recorded", "llambo-published"]
    results = study("regret", *options, "--llm", "recorded", "--methods", *methods)
    losses = pytest.approx([task.loss(values) for values in record])
    assert results["recorded"]["losses"] == results["llambo-published"]["losses"] == losses
    assert len({tuple(result["losses"][:5]) for result in results.values()}) == 1
    assert max(results["recorded"]["differences"]) == 0
    assert "÷ ax at 8" in capsys.readouterr().out


@pytest.mark.parametrize("experiment", ["warm-start", "surrogate", "context", "sampler"])
def test_the_four_experiments_run_with_all_their_methods(experiment, capsys):
    options = ["--tasks", "branin", "--trials", 5, "--observed", 20, "--samples", 3]
    results = study(experiment, *options, "--llm", "random")
    assert list(results) == EXPERIMENTS[experiment].without_llm + EXPERIMENTS[experiment].with_llm
    assert all(
        result and np.isfinite(np.hstack(list(result.values()))).all()
        for result in results.values()
    )
    assert "(random)" in capsys.readouterr().out
    if experiment == "surrogate":
        assert results["gp"]["RMSE"] < results["llambo"]["RMSE"] > results["smac"]["RMSE"]


def relayed(command):
    """Run a command while a fake answers its relay. Return the requests of each queue."""
    command = ["llambo", *command.split(), "--seeds", "1", "--llm", "relay:relay"]
    driver, asked = multiprocessing.get_context("fork").Process(target=main, args=(command,)), {}
    driver.start()
    try:
        while driver.is_alive():
            for queue in Path("relay").glob("*/RELAY.md"):
                for name, request in answer.open_requests(queue.parent).items():
                    asked.setdefault(queue.parent, []).append(request)
                    answer.accept(queue.parent, json.dumps({name: reply_to(request)}))
            driver.join(0.05)
    finally:
        driver.kill()
    assert driver.exitcode == 0
    return list(asked.values())


def reply_to(request):
    if request["schema"]:
        return SimulatedLLM().answer(request["text"], request["schema"])
    count = len(re.findall(r"^\d+\. ", request["text"], re.M))
    rows = np.random.default_rng(0).random((20, count)).tolist()
    return {"replies": [{"predictions": row} for row in rows]}


def test_a_relayed_search_chooses_its_starts_and_asks_once_for_all_samples():
    command = "regret --tasks branin hartmann --trials 6 --methods random llambo-published-warm"
    (requests,) = relayed(command)
    assert len(requests) == 2 * (1 + 2 + 1)
    runs = {(case["task"], case["llm"]): result for case, result in finished("llambo_regret")}
    ours, theirs = runs["branin", "relayed"], runs["branin", ""]
    assert (ours["requests"], ours["from the LLM"]) == (1 + 2 + 20, 6)
    assert not set(ours["losses"]) & set(theirs["losses"])
    assert relayed(command) == []


def test_each_relayed_method_has_a_queue_of_its_own():
    queues = relayed("context --tasks branin hartmann --observed 5")
    assert sorted(["The task" in request["text"] for request in own] for own in queues) == [
        [False, False],
        [True, True],
    ]
    assert all(result["sharpness"] > 0 for _, result in finished("llambo_surrogate"))


@pytest.mark.parametrize(
    ("reply", "samples"),
    [("Sorry.", [None] * 2), ('{"replies": [1]}', [1, None]), ('{"replies": [1, 2, 3]}', [1, 2])],
)
def test_missing_samples_are_not_made_up(reply, samples):
    class Once:
        def __init__(self):
            self.left = [LLMMessage("assistant", reply)]

        def generate(self, messages):
            return self.left.pop()

    provider, form = SampledAtOnce(Once(), 2), {"json_schema": {"schema": PREDICTIONS}}
    asked = [LLMMessage("user", 'Give "predictions".')]
    given = [provider.generate(asked, response_format=form, temperature=0.7) for _ in samples]
    assert [json.loads(message.content) for message in given] == samples


def hpobench_table():
    rows = product([0.1, 1.0, 10.0], [1, 4], [32, 512], [0.5, 1.0], [665, 1319])
    table = pd.DataFrame(rows, columns=["eta", "max_depth", "n_estimators", "subsample", "seed"])
    accuracy = table.eval("(eta + max_depth + seed / 1000) * subsample * n_estimators / 10240")
    return table.assign(result=[{"info": {"val_scores": {"acc": a}}} for a in accuracy])


def test_an_hpobench_table_is_read_at_its_highest_fidelity(tmp_path):
    hpobench_table().to_parquet(path := tmp_path / "xgb_31_data.parquet.gzip", compression="gzip")
    assert task_of(str(path)).measure({"eta": 1.0, "max_depth": 4}) == pytest.approx(5.992 / 20)
    results = study(
        "regret", "--tasks", path, "--trials", 6, "--methods", "llambo", "--llm", "random"
    )
    assert len(results["llambo"]["losses"]) == 6


@pytest.mark.parametrize(
    ("spoil", "error"),
    [(lambda t: t.drop(columns="seed"), "lacks the columns"), (lambda t: t[:-8], "combinations")],
)
def test_a_wrong_table_is_refused(tmp_path, spoil, error):
    spoil(hpobench_table()).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(SystemExit, match=error):
        task_of(str(tmp_path / "table.parquet"))


def test_a_short_search_is_reported_beside_the_first_trials_of_longer_ones():
    stored = [("a", 4, [4, 3, 2, 1]), ("a", 2, [6, 5]), ("b", 3, [9, 8, 7]), ("c", 1, [0])]
    runs = [({"method": m, "trials": n}, {"losses": own, "requests": n}) for m, n, own in stored]
    found = {case["method"]: result for case, result in regret.shortened(runs, 2)}
    assert found == {"a": {"losses": [6, 5], "requests": 2}, "b": {"losses": [9, 8]}}


def test_differences_are_over_the_tasks_that_both_methods_ran(capsys):
    rows = [("gp", "", task, value) for task, value in zip("abc", [1, 2, 90], strict=True)]
    rows += [("llambo", "big", "b", 2.5), ("llambo", "big", "a", 1.5)]
    runs = pd.DataFrame(rows, columns=["method", "llm", "task", "RMSE"]).assign(seed=0)
    measures.compare("Surrogates", runs, ["RMSE"])
    assert re.search(r"gp +\| +2 \| 0.500 ± 0.000", capsys.readouterr().out)


def test_regret_is_scaled_by_task():
    runs = pd.DataFrame({"task": ["a", "a", "b"], "losses": [[1, 3], [5, 2], [-7, -7]]})
    assert [r.tolist() for r in measures.regrets(runs)] == [[0, 0.5], [1, 0.25], [0, 0]]


def test_a_calibrated_surrogate_is_measured_as_one():
    rng = np.random.default_rng(0)
    mean = rng.normal(size=20_000)
    found = measures.of_predictions(mean, 0.5 + 0 * mean, rng.normal(mean, 0.5), best=1.0)
    assert (found["coverage"], found["R²"]) == pytest.approx((0.68, 0.8), abs=0.01)
    assert found["RMSE"] == pytest.approx(found["sharpness"], rel=0.02)
    assert found["regret"] < 0.15
