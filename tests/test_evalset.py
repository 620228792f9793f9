"""The comparison with GEPA on examples, with made-up data and fakes for the models."""

import json
from pathlib import Path

import pytest
from ax.core.llm_provider import LLMMessage
from sklearn.feature_extraction.text import HashingVectorizer

import ax_elicit
from ax_elicit.llm import Request
from benchmarks import fields
from benchmarks.__main__ import main
from benchmarks.evalset import labeler, report
from benchmarks.evalset.problems import Problem, draw_intents, kind_of
from benchmarks.evalset.runs import Run
from benchmarks.evalset.with_gepa import run_gepa
from benchmarks.yardstick import scorers
from benchmarks.yardstick.answer import write
from tests.test_yardstick import driving, serve

DOMAINS = {area: [f"{area}_{n}" for n in range(6)] for area in ("bank", "home", "car", "work")}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """A CLINC folder. The fake labeler is right more often the longer its instruction is."""
    monkeypatch.setenv("AX_ELICIT_RUNS", str(tmp_path / "runs"))
    monkeypatch.chdir(tmp_path)
    intents = [intent for own in DOMAINS.values() for intent in own]
    splits = {
        split: [[f"{split} topic{k} {n}", i] for k, i in enumerate(intents) for n in range(20)]
        for split in ("train", "val", "test")
    }
    write(tmp_path / "clinc/domains.json", json.dumps(DOMAINS))
    write(tmp_path / "clinc/data_full.json", json.dumps(splits))
    classes = draw_intents("tune-1", tmp_path, labeler.LABELS, 3)[1]

    def label(instruction, requests):
        rows = [request.replace("topic", "").split() for request in requests]
        limit = len(instruction) / 25
        return [classes.get(intents[int(k)]) if int(n) < limit else "A" for _, k, n in rows]

    words = HashingVectorizer(n_features=512)
    monkeypatch.setattr(scorers, "embed", lambda texts: words.transform(texts).toarray())
    monkeypatch.setattr(labeler, "load", lambda: None)
    monkeypatch.setattr(labeler, "label", label)
    return tmp_path


def run_on(instance, data, budget):
    problem = kind_of(instance)(instance, data)
    return Run(problem, budget, Path("run.json"), {}, {"requests": 0, "tokens": 0})


@pytest.mark.parametrize(("number", "tests"), [(0, 300), (1, 200)])
def test_an_instance_follows_from_its_name_and_hides_its_tests(data, number, tests):
    names = [f"tune-{number}", f"tune-{number}", f"report-{number}"]
    problem, again, other = (kind_of(name)(name, data) for name in names)
    assert problem.search == again.search != other.search
    assert (len(problem.search), len(problem.test)) == (150, tests)
    assert len({example["request"] for example in problem.search + problem.test}) == 150 + tests
    shown = json.dumps([problem.task, problem.roles, problem.seed, problem.search])
    assert not any(intent in shown for own in DOMAINS.values() for intent in own)


def test_desks_that_name_their_topics_get_their_requests(data):
    problem = kind_of("tune-0")("tune-0", data)
    topics = {example["request"].split()[1]: example["desk"] for example in problem.search}
    arm = {desk: " ".join(t for t in topics if topics[t] == desk) for desk in problem.roles}
    assert problem.test_score(problem.seed) < 0.5 < 0.9 < problem.test_score(arm)
    example = {"request": problem.search[0]["request"], "desk": "desk_z"}
    given = problem.search[0]["desk"]
    assert problem.evaluate(arm, example)[1:] == (0, f"It went to {given}, and belongs to desk_z.")


class Lengthener:
    def __init__(self):
        self.prompts = []

    def generate(self, messages, **arguments):
        self.prompts.append(messages[-1].content)
        text = str(len(self.prompts)).ljust(150 * len(self.prompts), "x")
        return LLMMessage("assistant", f"```\n{text}\n```", {"usage": {"prompt_tokens": 7}})


def test_gepa_pays_once_for_each_pair_and_validates_in_full(data, monkeypatch):
    calls, evaluate = [], Problem.evaluate

    def counted(problem, arm, example):
        calls.append((arm["instruction"], example["request"]))
        return evaluate(problem, arm, example)

    monkeypatch.setattr(Problem, "evaluate", counted)
    run, writer = run_on("tune-1", data, 280), Lengthener()
    run_gepa(run, ax_elicit.LLM(writer), 30, "all")
    assert run.calls == len(calls) == len(set(calls)) == 280
    assert run.spent == {"requests": len(writer.prompts), "tokens": 7 * len(writer.prompts)}
    for part in (run.problem.task, run.problem.roles["instruction"], "400", "the right label is"):
        assert part in writer.prompts[0]
    assert len(run.choices[-1]["arm"]["instruction"]) == 400
    for choice in run.choices[1:]:
        validation = {(choice["arm"]["instruction"], e["request"]) for e in run.problem.search[:30]}
        assert validation == set(calls[choice["calls"] - 30 : choice["calls"]])


def test_a_failure_of_gepas_llm_is_raised(data):
    writer = Lengthener()
    writer.prompts = None
    with pytest.raises(RuntimeError, match="LLM failed"):
        run_gepa(run_on("tune-1", data, 100), ax_elicit.LLM(writer), 30, "all")


def test_a_checkpoint_tests_the_latest_choice_within_it(data):
    run = run_on("tune-1", data, 300)
    for run.calls, length in [(101, 100), (200, 200), (301, 400)]:
        run.choose({"instruction": "x" * length})
    run.finish()
    seed, _, second, _ = (round(run.problem.test_score(c["arm"]), 4) for c in run.choices)
    test = json.loads(Path("run.json").read_text())["test"]
    assert test == {"0": seed, "100": seed, "200": second, "300": second}


@pytest.mark.slow
def test_relayed_gepa_runs_split_into_queues_and_survive_a_kill(data):
    command = f"evalset run tune:0-1 --data {data} --results out --llm relay:relay --budget 70"
    command = [*command.split(), "--methods", "gepa-30", "--queue-size", "1"]
    queues = [Path(f"relay/gepa-30.tune-{n}") for n in (0, 1)]
    with driving(command) as driver:
        answered = serve(queues[0], driver, calls=1)
        while not (queues[1] / "RELAY.md").exists():
            driver.join(0.1)
    for queue in queues:
        (queue / "RELAY.md").unlink()  # so that `serve` waits for the next driver
    with driving(command) as driver:
        answered += [name for queue in queues for name in serve(queue, driver)]
        driver.join()
        assert driver.exitcode == 0
    runs = report.read_runs(Path("out"), ["tune-0", "tune-1"], [])
    assert runs["calls"].tolist() == [70, 70]
    assert runs["requests"].sum() == len(answered) == len(set(answered))


@pytest.mark.slow
def test_elicit_runs_within_its_budget(data, monkeypatch):
    monkeypatch.setattr(Request, "render", Request.render)
    fields.send_along()
    command = f"evalset run tune:0-1 --data {data} --results out --llm relay:relay --budget 90"
    with driving([*command.split(), "--methods", "elicit+v2"]) as driver:
        answered = serve(Path("relay/elicit+v2.tune-0"), driver)
        driver.join()
        assert driver.exitcode == 0
    runs = report.read_runs(Path("out"), ["tune-0", "tune-1"], [])
    assert runs["calls"].between(1, 90).tolist() == [True, True]
    assert runs["requests"].sum() == len(answered)
    assert list(report.curves_of(runs)) == [0, 30, 90]


def test_the_report_compares_with_the_better_gepa_of_each_kind(capsys):
    lasts = {"elicit": (0.9, 0.9), "gepa-30": (0.6, 0.4), "gepa-60": (0.5, 0.8)}
    for method, last in lasts.items():
        for n in range(4):
            instance, test = f"tune-{n}", {0: 0.3, 100: last[n % 2] - 0.2, 300: last[n % 2]}
            record = {"method": method, "instance": instance, "kind": kind_of(instance).__name__}
            record |= dict.fromkeys(["budget", "calls", "requests", "tokens"], 300)
            record |= {"done": True, "test": test}
            write(Path(f"out/{method}/{instance}.json"), json.dumps(record))
    main(["evalset", "report", "tune:0-3", "--results", "out"])
    shown = capsys.readouterr().out
    assert "For desks, GEPA is gepa-30" in shown
    assert "For prompt, GEPA is gepa-60" in shown
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in shown.splitlines()]
    assert ["elicit", "2", "0.100 ± 0.000", "0.300 ± 0.000", "100"] in rows
    assert ["elicit", "2", "-0.100 ± 0.000", "0.100 ± 0.000", "300"] in rows
