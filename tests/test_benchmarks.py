"""The benchmarks run end to end, on a little data."""

import json
import random

import numpy as np
import pytest

from ax_elicit import LLM, Text
from benchmarks import protocol
from benchmarks.__main__ import main
from benchmarks.diagnostics import cka
from benchmarks.runner import finished
from benchmarks.search import Problem, first_batch, search
from benchmarks.simulated import SEED, SimulatedLLM, score
from benchmarks.summary import compare
from tests.server import KEY, MODELS, Say


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("AX_ELICIT_RUNS", str(tmp_path / "runs"))
    return tmp_path / "runs"


def test_methods_share_their_first_batch_and_are_compared(runs, capsys):
    problem, llm = (
        Problem("Route.", Text("prompt", seeds=[SEED]), score, score),
        LLM(SimulatedLLM()),
    )
    first = first_batch(problem, llm, 0)
    results = [
        search(problem, method, llm, first, 0, trials=10) | {"method": method, "seed": 0}
        for method in ("elicit", "opro", "gepa")
    ]
    assert all(
        r["texts"][:5] == first and len(r["scores"]) == 10 and r["requests"] for r in results
    )
    compare("simulated", results)
    assert "wins or ties" in capsys.readouterr().out
    assert (runs / "simulated.png").exists()


@pytest.mark.models
@pytest.mark.xdist_group("models")
@pytest.mark.slow
def test_a_real_target_is_scored_and_verified(server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    command = ["real", "--llm", MODELS["openai"], "--targets", "reviews", "--methods", "opro"]
    main([*command, "--seeds", "1", "--trials", "6"])
    ((_, result),) = finished("real")
    assert result["texts"][:5] == finished("first_batches")[0][1]["first"]
    assert len(result["scores"]) == 6
    assert 0.3 < result["verified"] < 1
    assert "real-reviews" in capsys.readouterr().out


def test_replay_takes_any_folder(tmp_path, capsys):
    rng = random.Random(0)
    with (tmp_path / "task.jsonl").open("w") as file:
        for i in range(60):
            x = rng.random()
            row = {
                "method": "m",
                "prompt": f"Text {i}",
                "score": x,
                "features": [x] if i < 12 else None,
            }
            print(json.dumps(row), file=file)
    main(["replay", "--histories", str(tmp_path), "--seeds", "1"])
    assert finished("replay_surrogate")[0][1]["elicit"] < 0.2
    assert "random at 30" in capsys.readouterr().out


def test_replay_skips_what_a_small_file_without_features_cannot_show(tmp_path, capsys):
    rows = [{"method": "m", "prompt": f"Text {i}", "score": i, "features": None} for i in range(30)]
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["replay", "--histories", str(tmp_path)])
    assert capsys.readouterr().out.count("No file has") == 2


def test_a_rater_that_changes_its_mind_is_found_unstable():
    class Fickle(SimulatedLLM):
        def rate(self, text, properties, rng):
            return super().rate(text, properties, random.Random(len(self.requests)))

    problem = Problem("Route.", Text("prompt", seeds=[SEED]), score, score)
    result = search(problem, "elicit", LLM(Fickle(rate_noise=0.3)), [SEED], seed=0, trials=10)
    assert result["diagnostics"]["unstable"] > 0.5


def test_a_peers_score_is_reached_on_the_seeds_that_both_have(capsys):
    runs = [("elicit", 0, [1, 2, 5, 5]), ("opro", 0, [1, 1, 1, 4]), ("opro", 1, [9, 9, 9, 9])]
    spend = {"requests": 0, "tokens": 0, "seconds": 0, "stopped": None, "diagnostics": {}}
    compare("t", [{"method": m, "seed": s, "scores": y, "verified": 0} | spend for m, s, y in runs])
    header, _, row = [line.split("|") for line in capsys.readouterr().out.splitlines()[3:6]]
    assert (
        dict(zip(map(str.strip, header), row, strict=True))["to reach the best peer"].strip() == "3"
    )


def test_the_papers_protocol_estimates_first_and_then_runs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    examples = [{"input": f"Question {i}?", "target": "(B)"} for i in range(6)]
    (tmp_path / "bbh").mkdir()
    (tmp_path / "bbh/snarks.json").write_text(json.dumps({"examples": examples}))

    def target(call):
        if call.kind == "chat":
            polite = call.body["messages"][0]["content"].count("politely") > 3
            return Say(f"A hard one. The answer is ({'AB'[polite]}).")

    server.behave = target
    command = ["protocol", "--llm", MODELS["openai"], "--target", MODELS["openai"]]
    command += ["--data", str(tmp_path), "--tasks", "snarks", "--methods", "elicit", "ape"]
    command += ["--seeds", "1", "--trials", "10", "--questions", "3"]
    main(command)
    assert "tokens, $" in capsys.readouterr().out
    assert not server.calls
    main([*command, "--yes"])
    for _, result in finished("protocol"):
        assert result["scores"] == [float(text.count("politely") > 3) for text in result["texts"]]
    assert len(finished("protocol")) == 2


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        ("gsm8k", "First 3, so $1,250.00.", " 1250"),
        ("mmlu", "A good question. Answer: C", "C"),
        ("mmlu", "The answer is B because of the sign. A close call.", "B"),
        ("snarks", "A is sarcastic.", "(A)"),
        ("formal_fallacies", "It looks valid, but it is Invalid.", "invalid"),
    ],
)
def test_answers_are_taken_by_pattern(task, reply, answer):
    assert protocol.answer_in(task, reply) == protocol.answer_in(task, answer) is not None


def test_cka_ignores_rotation_and_scale():
    X, other = np.random.default_rng(0).random((2, 200, 2))
    assert cka(X, 3 * X @ [[0.6, 0.8], [-0.8, 0.6]]) == pytest.approx(1)
    assert cka(X, other) < 0.1
