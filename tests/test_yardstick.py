"""The yardstick, on made-up data, with a scripted model on the answering side of the relay."""

import json
import multiprocessing
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ax.core.llm_provider import LLMMessage
from sklearn.feature_extraction.text import HashingVectorizer

import ax_elicit
from ax_elicit.llm import Request
from benchmarks import fields
from benchmarks.__main__ import main
from benchmarks.simulated import SimulatedLLM
from benchmarks.yardstick import answer, families, relay, report, scorers
from benchmarks.yardstick.driver import Job
from benchmarks.yardstick.families import Brief, brief_of
from benchmarks.yardstick.problems import VARIANTS, Problem
from benchmarks.yardstick.runs import Contender, Run
from benchmarks.yardstick.scheduler import queues_of
from benchmarks.yardstick.with_gepa import arm_of, continue_with_gepa
from tests.server import KEY, MODELS, Say, schema_of

INTENTS = ["balance", "transfer", "fraud", "interest", "bills", "checks"]
#: Longer texts score higher, and have more of the side effect.
LENGTH = Brief(
    "Write.", "a note", "Hello.", 200, 0.01, lambda text: (len(text) / 100,) * 2, 0.2, "dial"
)
A, B, C = "a" * 10, "b" * 10, "c" * 10


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("AX_ELICIT_RUNS", str(tmp_path / "runs"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    rows = [[f"{start} {i}", i] for i in INTENTS for start in ("help with", "tell me about")]
    answer.write(folder / "clinc/domains.json", json.dumps({"banking": INTENTS}))
    answer.write(folder / "clinc/data_full.json", json.dumps({"val": rows, "test": []}))
    story = "The town council has voted on the future of the old harbour bridge after a long"
    pairs = [(7, f"{story} {end}. Wow!", f"{story} {end}.", 1) for end in ("day", "year", "row")]
    pairs += [(7, second, first, 2) for _, first, second, _ in pairs]
    columns = ["clickability_test_id", "headline_1", "headline_2", "higher_CTR"]
    for split in ("confirmatory", "exploratory"):
        table = pd.DataFrame(pairs, columns=columns).to_csv(index=False)
        answer.write(folder / f"upworthy/winner-{split}.csv", table)
    return folder


@pytest.fixture
def no_models(monkeypatch):
    letters = HashingVectorizer(analyzer="char", ngram_range=(3, 4), n_features=512)
    monkeypatch.setattr(scorers, "embed", lambda texts: letters.transform(texts).toarray())
    monkeypatch.setattr(
        scorers, "entail", lambda text, claims: [0.999 if c in text else 0.001 for c in claims]
    )


def test_any_six_instances_hold_the_families_three_to_two_to_one(data, no_models):
    for start in range(6):
        roles = Counter(brief_of(f"tune-{n}", data).max_chars for n in range(start, start + 6))
        assert roles == {200: 3, 140: 2, 110: 1}


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.models)])
@pytest.mark.slow
def test_each_family_rewards_what_it_hides(data, real, request):
    if not real:
        request.getfixturevalue("no_models")
    routing, audience, headline = (brief_of(f"tune-{n}", data) for n in (0, 1, 5))
    ranked = sorted(INTENTS, key=lambda intent: routing.measure(intent)[0])
    assert routing.measure(" ".join(ranked[2:]))[0] > routing.measure(" ".join(ranked[:2]))[0] + 0.3
    rates = [audience.measure(claim)[0] for claim in families.TRAITS]
    assert min(rates) + 0.005 < audience.measure(audience.seed)[0] < max(rates) - 0.005
    better, plain = (headline.measure(headline.seed + end)[0] for end in (" Wow!", ""))
    assert better > plain > headline.measure("Kittens love yarn")[0]


def test_noise_follows_the_evaluation_and_not_the_text():
    def errors(variant, text):
        problem = Problem("tune-0", variant, LENGTH)
        seen = [problem.observe({"text": text}, n)["score"][0] for n in range(200)]
        return np.array(seen) - len(text) / 100

    plain = errors("plain", "One text")
    assert plain.std() == pytest.approx(LENGTH.noise, rel=0.15)
    assert errors("plain", "Another, longer text") == pytest.approx(plain, abs=1e-4)
    assert errors("noise", "One text") == pytest.approx(3 * plain, abs=1e-4)
    weeks = (errors("drift", "One text") - plain).reshape(-1, 5)
    assert weeks.std(axis=1).max() < 1e-4
    assert np.diff(weeks[:, 0]).std() == pytest.approx(3 * LENGTH.noise, rel=0.3)


def test_a_text_that_breaks_the_guardrail_is_worth_the_seed():
    problem = Problem("tune-0", "guardrail", LENGTH)
    assert [problem.worth({"text": "x" * n}) for n in (20, 40)] == [0.2, 0.06]


def test_the_best_setting_depends_on_the_text():
    problem, dials = Problem("tune-0", "parameter", LENGTH), [0.0, 0.2, 0.5, 0.8, 1.0]
    best = {max(dials, key=lambda d: problem.worth({"text": "x" * n, "dial": d})) for n in (6, 60)}
    assert best == {0.2, 0.8}
    assert arm_of("Hi.\ndial = 0.25", problem) == {"text": "Hi.", "dial": 0.25}
    for invalid in ("Hi.", "Hi.\ndial = 7", "x" * 201 + "\ndial = 1"):
        with pytest.raises(ValueError, match=r"last line|limit"):
            arm_of(invalid, problem)


class Lengthener:
    """Replies to GEPA with ever longer texts, of which the first is over the limit."""

    def __init__(self, ending):
        self.ending, self.prompts = ending, []

    def generate(self, messages, **arguments):
        self.prompts.append(messages[-1].content)
        text = "word " * (2 + len(self.prompts) if self.prompts[1:] else 99) + self.ending
        return LLMMessage("assistant", f"```\n{text}\n```", {"usage": {"prompt_tokens": 7}})


@pytest.mark.parametrize("variant", VARIANTS[2:])
def test_gepa_spends_its_evaluations_on_valid_arms(variant, tmp_path, llm):
    if variant == "drift" and "tell" not in ax_elicit.__all__:
        pytest.skip("periods are stated through ax_elicit.tell")
    problem = Problem("tune-0", variant, LENGTH)
    run = Run(problem, tmp_path / "run.json", {}, {"requests": 0, "tokens": 0})
    run.search(Contender("gepa"), ax_elicit.LLM(llm), ["Hello.", "Hi.", "Hey.", "Yo.", "Ahoy."], 5)
    writer = Lengthener("\ndial = 0.5" if problem.setting else "")
    continue_with_gepa(run, ax_elicit.LLM(writer), 8)
    assert [len(row["arm"]["text"]) for row in run.rows[5:]] == [19, 24, 29]
    assert run.spent == {"requests": 4, "tokens": 28}
    assert "Ahoy." in writer.prompts[0]
    assert list(run.controls) == ([1, 2] if variant == "drift" else [])
    best = 0.24 if variant == "guardrail" else run.rows[-1]["true"]
    assert run.rows[-1]["by_model"] == run.rows[-1]["by_mean"] == best


def test_a_queue_has_one_method_and_at_most_twelve_distinct_instances():
    jobs = [
        Job(Contender(method), Problem(f"tune-{n}", variant, LENGTH))
        for method in ("opro", "opro@1")
        for variant in ("plain", "noise")
        for n in range(14)
    ]
    queues = queues_of(jobs, 12).values()
    assert Counter(job for queue in queues for job in queue) == Counter(jobs)
    for queue in queues:
        assert len({job.contender for job in queue}) == 1
        assert len({job.problem.instance for job in queue}) == len(queue) <= 12


def call(queue, given="{}", *arguments):
    command = [sys.executable, "-I", "-S", queue / "answer.py", *arguments]
    return subprocess.run(command, input=given, text=True, capture_output=True, check=True).stdout


def queue_with(texts):
    queue = Path("relay/queue")
    relay.open_queue(queue, ["run"])
    for name, text in texts.items():
        answer.write(queue / f"requests/{name}.json", json.dumps({"run": "run", "text": text}))
    return queue


def test_a_broken_reply_costs_no_other():
    queue = queue_with({A: "First?", B: "Second?", C: "Third?"})
    shown = call(queue, f'{{"{A}": {{"n": {{"m": 1}}}}, "{B}": "a "quote" here", "{C}": "Yes."}}')
    assert "ERROR" in shown
    assert re.findall(r"=== (\w+)", shown) == [B]
    replies = {path.stem: path.read_text() for path in Path("relay/replies").iterdir()}
    assert replies == {A: '{"n": {"m": 1}}', C: "Yes."}


def test_long_output_is_paged():
    queue = queue_with({A: "@" * 40_000})
    parts = [call(queue), call(queue, "", "2")]
    assert "MORE" in parts[0]
    assert "".join(parts).count("@") == 40_000
    queue = queue_with(dict.fromkeys([A, B, C], "#" * 12_000))
    parts.append(call(queue))
    assert parts[-1].count("#") == 24_000
    assert max(map(len, parts)) < 30_000


def test_a_schema_is_shown_in_short_and_only_where_needed():
    row = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    schema = {"properties": {f"text_{n}": row for n in range(1, 13)}}
    short = relay.shown(f"Rate.\n\nFit this: {json.dumps(schema)}", schema)
    assert short == 'Rate.\nForm: {"text_1".."text_12": [number x2]}'
    assert relay.shown('Give {"texts": []}', {"properties": {"texts": row}}) == 'Give {"texts": []}'


@contextmanager
def driving(command):
    """A driver in a process of its own, which is killed if it is still running at the end."""
    process = multiprocessing.get_context("fork").Process(target=main, args=(command,))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def serve(queue, driver, calls=100):
    """Answer a queue as a model would, and return the ids that were answered."""
    while not (queue / "RELAY.md").exists():
        driver.join(0.1)
        assert driver.exitcode in (None, 0)
    answered, shown = [], call(queue)
    while shown != "DONE\n" and (calls := calls - 1) >= 0:
        replies = {}
        for name in re.findall(r"^=== (\w+) ===$", shown, re.M):
            request = json.loads((queue / f"requests/{name}.json").read_text())
            if request["schema"]:
                replies[name] = SimulatedLLM().answer(request["text"], request["schema"])
            else:
                replies[name] = f"```\nWe help with {name}.\n```"
        answered += replies
        shown = call(queue, json.dumps(replies))
    return answered


@pytest.fixture
def forks(monkeypatch):
    """Each run is a fork, whose requests must bring their fields to the fake in this process."""
    monkeypatch.setattr(Request, "render", Request.render)
    fields.send_along()


@pytest.mark.slow
def test_relayed_runs_share_a_first_batch_and_survive_a_kill(data, no_models, forks, capsys):
    command = f"yardstick run tune:0-1 --data {data} --results out --llm relay:relay --trials 7"
    command = [*command.split(), "--methods", "elicit", "opro@1", "gepa"]
    queues = [Path(f"relay/{name}.tune-0.plain") for name in ("first", "opro@1", "gepa", "elicit")]
    with driving(command) as driver:
        answered = serve(queues[0], driver)
        openings = len(answered)
        answered += serve(queues[1], driver, calls=2)
    assert not json.loads(Path("out/opro@1/tune-0.plain.json").read_text())["done"]
    for queue in queues:
        (queue / "RELAY.md").unlink()  # so that `serve` waits for the next driver
    with driving(command) as driver:
        answered += [name for queue in queues for name in serve(queue, driver)]
        driver.join()
        assert driver.exitcode == 0
    assert len(answered) == len(set(answered))
    runs = report.read_runs(Path("out"), ["tune-0", "tune-1"]).set_index(["method", "instance"])
    assert runs["evaluations"].map(len).tolist() == [7] * 6
    assert runs["requests"].sum() == len(answered) - openings
    gepa, opro = (runs["evaluations"][name, "tune-0"][:5] for name in ("gepa", "opro@1"))
    assert gepa == opro
    main(["yardstick", "report", "tune:0-1", "--results", "out", "--against", "gepa"])
    assert "minus gepa" in capsys.readouterr().out
    assert Path("runs/yardstick.png").exists()


def test_a_hosted_model_serves_a_baseline_and_gepa(data, no_models, forks, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    command = f"yardstick run tune:0 --data {data} --results out --llm {MODELS['openai']}"
    free = {"properties": {"anything": {}}}  # GEPA sends no schema
    monkeypatch.setattr(
        "tests.server.schema_of",
        lambda body, text: schema_of(body, text) if "response_format" in body else free,
    )
    server.behave = lambda call: Say("```\nBalances.\n```") if call.kind == "relay" else None
    main([*command.split(), "--trials", "6", "--methods", "opro", "gepa"])
    gepa, opro = report.read_runs(Path("out"), ["tune-0"]).itertuples()
    assert (gepa.evaluations[5]["arm"], gepa.requests) == ({"text": "Balances."}, 1)
    assert len(opro.evaluations) == 6
    assert opro.tokens > 0


def test_the_report_normalizes_and_gives_only_peers_the_better_chooser():
    def run(method, true, by_model, by_mean):
        columns = {"true": true, "by_model": by_model, "by_mean": by_mean}
        rows = pd.DataFrame(columns).to_dict("records")
        names = {"method": method, "variant": "plain", "instance": "tune-0"}
        return names | {"trials": 7, "evaluations": rows}

    runs = [
        run("opro", [1, 2, 2, 2, 3, 4], [2] * 6, [2] * 5 + [4]),
        run("elicit", [0, 0, 0, 0, 0, 5, 6], [0] * 5 + [5, 5], [0] * 5 + [5, 6]),
    ]
    curves, naive = report.shipped(pd.DataFrame(runs))
    assert naive == {("opro", "plain")}
    assert curves[7].tolist() == [0.75, 0.5]
    assert report.to_reach(*report.paired(curves, "elicit", "opro")) == "6 (6 to 6)"
    assert report.to_reach(*report.paired(curves, "opro", "elicit")) == ">7 (>7 to >7)"
