"""The one-call loop: results, failures, executors and kills."""

import math
import multiprocessing
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client as Dask
from distributed import LocalCluster

import ax_elicit
from ax_elicit import LLM, ElicitError, SpendLimitError, StorageError
from benchmarks.simulated import SimulatedLLM, score
from tests.helpers import SEED, TASK, TEMPERATURE, all_texts, distinct, evaluate, prompt


def optimize(evaluate=evaluate, **settings):
    defaults = {"llm": SimulatedLLM(), "texts": [prompt()], "max_trials": 12, "random_seed": 0}
    defaults["batch_size"] = 5
    return ax_elicit.optimize(evaluate, task=TASK, **defaults | settings)


def statuses(client):
    return Counter(client.summarize()["trial_status"])


@pytest.mark.parametrize(
    "form", [float, lambda y: (y, 0.0), lambda y: {"score": y, "other": (1, 2)}]
)
def test_forms_of_a_result(form):
    client = optimize(lambda p: form(score(p["prompt"])))
    assert statuses(client) == {"COMPLETED": 12}
    assert distinct(all_texts(client))
    assert list(client.summarize()["score"]) == list(map(score, all_texts(client)))


def test_parameters_objectives_and_relative_constraints_in_ax_form():
    client = optimize(
        lambda p: {"loss": -score(p["prompt"]), "cost": 1 + p["temperature"]},
        parameters=[TEMPERATURE],
        objective="-loss",
        outcome_constraints=["cost <= 1.1 * baseline"],
    )
    winner = ax_elicit.best(client)
    assert winner.baseline["prompt"] == SEED
    assert 1 + winner.parameters["temperature"] <= 1.1 * (1 + winner.baseline["temperature"])


def test_a_failed_evaluation_fails_its_trial_and_the_run_goes_on():
    outcomes = iter([lambda: 1 / 0, lambda: math.nan, lambda: "high", lambda: {"other": 1}])
    client = optimize(lambda p: next(outcomes, lambda: evaluate(p))())
    assert statuses(client) == {"FAILED": 4, "COMPLETED": 8}
    assert "ZeroDivisionError" in client._experiment.trials[0].status_reason


@pytest.mark.parametrize("threads", [0, 3])
def test_a_failed_first_batch_stops_the_run_and_is_retried_on_resume(tmp_path, threads):
    with ThreadPoolExecutor(3) as pool, pytest.raises(ElicitError, match="KeyError") as raised:
        optimize(
            lambda p: p["typo"], path=tmp_path / "run.json", executor=pool if threads else None
        )
    assert isinstance(raised.value.__cause__, KeyError)
    assert statuses(raised.value.client) == {"FAILED": 5}
    client = optimize(path=tmp_path / "run.json")
    assert statuses(client) == {"FAILED": 5, "COMPLETED": 12}
    assert all_texts(client)[5] == SEED


def test_results_outlive_an_error_without_a_path():
    with pytest.raises(SpendLimitError) as raised:
        optimize(llm=LLM(SimulatedLLM(), max_requests=2))
    assert statuses(raised.value.client) == {"COMPLETED": 5}


def test_ctrl_c_then_resume_evaluates_nothing_twice(tmp_path):
    seen = []

    def interrupted(parameters):
        if len(seen) == 7:
            raise KeyboardInterrupt
        seen.append(parameters["prompt"])
        return evaluate(parameters)

    with pytest.raises(KeyboardInterrupt):
        optimize(interrupted, path=tmp_path / "run.json")
    for _ in range(2):
        client = optimize(
            lambda p: seen.append(p["prompt"]) or evaluate(p), path=tmp_path / "run.json"
        )
    assert seen == all_texts(client) == all_texts(optimize())
    with pytest.raises(StorageError, match="another experiment"):
        optimize(path=tmp_path / "run.json", objective="-score")


@pytest.mark.parametrize(
    ("noise", "sem", "repeats"), [(0.1, 0.1, 4), (0.1, None, 4), (0.0, None, 1), (0.0, 0.0, 0)]
)
def test_noisy_runs_end_by_confirming_the_leaders(noise, sem, repeats):
    rng = random.Random(0)
    client = optimize(lambda p: (score(p["prompt"]) + rng.gauss(0, noise), sem), max_trials=20)
    texts = all_texts(client)
    again = [text for i, text in enumerate(texts) if text in texts[:i]]
    assert distinct(texts[:16])
    assert (len(texts), len(again)) == (20, repeats)
    assert all(score(text) > max(map(score, texts)) - 0.3 for text in again)


def test_an_executor_is_kept_busy_past_a_slow_evaluation():
    others_done = threading.Semaphore(0)

    def slow_seed(parameters):
        if parameters["prompt"] == SEED:
            assert all(others_done.acquire(timeout=120) for _ in range(11))
        others_done.release()
        return evaluate(parameters)

    with ThreadPoolExecutor(4) as pool:
        assert statuses(optimize(slow_seed, executor=pool)) == {"COMPLETED": 12}


def test_a_result_is_saved_even_while_the_llm_is_writing(tmp_path):
    path, writing, saved = tmp_path / "run.json", threading.Event(), []

    class Slow(SimulatedLLM):
        def write(self, *arguments):
            if len(self.requests) == 1:  # the first batch
                return super().write(*arguments)
            writing.set()
            for _ in range(0 if saved else 300):
                if ax_elicit.load(path)._experiment.trials[0].status.is_completed:
                    saved.append(True)
                    break
                time.sleep(0.1)
            return super().write(*arguments)

    def late_seed(parameters):
        assert parameters["prompt"] != SEED or writing.wait(120)
        return evaluate(parameters)

    with ThreadPoolExecutor(5) as pool:
        optimize(late_seed, llm=Slow(), executor=pool, path=path)
    assert saved


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    def work(parameters):
        import os

        if parameters["prompt"].count("politely") > 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return parameters["prompt"].count("politely")

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Dask(cluster) as dask:
        client = optimize(work, executor=dask.get_executor(), max_trials=15)
    assert (tmp_path / "killed").exists()
    assert statuses(client) == {"COMPLETED": 15}


def test_dask_runs_a_repeated_evaluation_again():
    def draw(parameters):
        import random

        return random.random(), 0.3

    cluster = LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Dask(cluster) as dask:
        # As long as any future of a call is alive, Dask keeps its result.
        held, submit = [], dask.submit
        dask.submit = lambda *args, **options: held.append(submit(*args, **options)) or held[-1]
        client = optimize(draw, executor=dask.get_executor(), max_trials=8, confirm=3)
    assert not distinct(all_texts(client))
    assert client.summarize()["score"].nunique() == 8


def run_and_log(folder):
    """Logs when each evaluation starts, which shows that the one before it has returned."""

    def logged(parameters):
        with (folder / "started").open("a") as log:
            print(parameters["prompt"], file=log)
        time.sleep(0.03)
        return evaluate(parameters)

    (folder / "ready").touch()
    optimize(logged, path=folder / "run.json", max_trials=15)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.warm"])
    return context


def started(processes, folder):
    (folder / "ready").unlink(missing_ok=True)
    (folder / "started").write_text("")
    process = processes.Process(target=run_and_log, args=[folder])
    process.start()
    while not (folder / "ready").exists() and process.is_alive():
        time.sleep(0.005)
    return process


def test_sigkill_at_25_random_moments_loses_no_result(processes, tmp_path):
    rng, kills, runs = random.Random(0), 0, 0
    while kills < 25:
        (folder := tmp_path / str(runs := runs + 1)).mkdir()
        done, patience = set(), 0.3
        while True:
            process = started(processes, folder)
            process.join(rng.uniform(0, patience := patience * 1.2))
            process.kill()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            begun = (folder / "started").read_text().splitlines()
            assert not done & set(begun)
            if (folder / "run.json").exists():
                trials = ax_elicit.load(folder / "run.json")._experiment.completed_trials
                stored = {trial.arm.parameters["prompt"] for trial in trials}
                assert stored >= done | set(begun[:-1])
                done = stored
            else:
                assert not begun
            if process.exitcode == 0:
                break
            kills += 1
        assert len(done) == 15


def test_a_second_process_on_the_same_path_is_refused(processes, tmp_path):
    process = started(processes, tmp_path)
    while not (tmp_path / "started").read_text():
        time.sleep(0.005)
    os.kill(process.pid, signal.SIGSTOP)
    try:
        with pytest.raises(StorageError, match="another process"):
            optimize(path=tmp_path / "run.json")
    finally:
        os.kill(process.pid, signal.SIGCONT)
        process.join()
    assert process.exitcode == 0


def run_two_objectives(folder, build):
    """With a stand-in for PyTorch's build tool, which runs the shell code `build`."""
    (ninja := folder / "ninja").write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit\n{build}\n')
    ninja.chmod(0o755)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
    optimize(lambda p: evaluate(p) | {"size": len(p["prompt"])}, objective="score, -size")
    assert os.environ["TORCH_EXTENSIONS_DIR"] == str(folder)


def test_a_kill_while_botorch_compiles_does_not_block_later_runs(processes, tmp_path):
    for build, status in [("kill -9 $PPID", -signal.SIGKILL), ("touch tried; exit 1", 0)]:
        process = processes.Process(target=run_two_objectives, args=[tmp_path, build])
        process.start()
        process.join(120)
        ended = process.exitcode
        process.kill()
        assert ended == status
        assert not (tmp_path / "logei_fused_ext").exists()  # where plain BoTorch would wait
    assert list(tmp_path.rglob("tried"))


def test_a_failed_baseline_is_retried_and_other_keys_cost_no_result():
    outcomes = iter([lambda: 1 / 0])

    def measure(p):
        return next(outcomes, lambda: evaluate(p) | {"cost": 1.0, "answer": "abc"})()

    with pytest.warns(ax_elicit.ElicitWarning, match="'answer'"):
        client = optimize(measure, outcome_constraints=["cost <= 1.1 * baseline"], max_trials=7)
    assert ax_elicit.best(client).baseline == {"prompt": SEED}
    assert statuses(client) == {"FAILED": 1, "COMPLETED": 7}


def test_a_path_of_another_task_is_refused(tmp_path):
    optimize(path=tmp_path / "run.json", max_trials=2)
    poem = {"task": "Write a poem.", "texts": [prompt(["Roses"])], "llm": SimulatedLLM()}
    with pytest.raises(StorageError, match="another task"):
        ax_elicit.optimize(evaluate, path=tmp_path / "run.json", **poem)


def test_every_worker_gets_an_evaluation():
    together = threading.Barrier(8, timeout=120)
    first = iter(range(8))

    def meet(parameters):
        if next(first, None) is not None:
            together.wait()
        return evaluate(parameters)

    with ThreadPoolExecutor(8) as pool:
        assert statuses(optimize(meet, executor=pool, max_trials=16)) == {"COMPLETED": 16}
