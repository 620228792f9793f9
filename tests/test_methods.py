"""The published algorithm, its ablations, the default and the baselines."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from ax.generators.torch.botorch_modular import acquisition
from botorch.acquisition import qLogNoisyExpectedImprovement
from gpytorch.kernels import MaternKernel
from scipy.spatial.distance import cdist

import ax_elicit
from ax_elicit import ElicitError
from ax_elicit.methods import METHODS, OPRO, Elicit, Method, Order, Paper, register
from ax_elicit.models import gp, kernel
from ax_elicit.space import selection
from ax_elicit.writing.brief import sample_history
from benchmarks.simulated import SimulatedLLM, score
from tests import recordings
from tests.helpers import (
    QuickPaper,
    ask,
    distinct,
    new_client,
    play,
    prompt,
    strings,
    tell,
    texts_of,
)


def steps(client, round):
    usage = ax_elicit.usage(client).query("round == @round")
    return dict(zip(usage["step"], usage["requests"], strict=True))


def with_history(llm, count, **settings):
    client = new_client(llm, [prompt([])], **settings)
    for i in range(count):
        text = f"Answer case {i} " + "politely " * (i % 8) + "briefly " * (i * 3 % 7)
        tell(client, {"prompt": text}, {"score": score(text)})
    return client


def test_a_round_of_the_paper_makes_the_published_requests(llm):
    client = with_history(llm, 20, method="paper")
    play(client, 1)
    llm.requests.clear()
    ask(client)
    counts = steps(client, 2)
    assert counts["define"] == 5
    assert counts["draft"] == 25
    assert counts.get("refine", 0) <= 25
    batches = Counter(len(strings(r"text_\d+: ", text)) for text in llm.asked("rate"))
    assert batches == {10: 12, 5: 6, 1: 25 + counts.get("refine", 0)}  # 6 sets x 25 texts
    for text in llm.asked("define"):
        assert text.count('"rank": ') == 12
        assert "Features in use" in text
        assert "Name 2 to 3 features" in text


def test_refinement_names_the_largest_gap_first_and_stops_at_the_tolerance():
    llm = SimulatedLLM(write_noise=0.6)
    ask(with_history(llm, 12, method=QuickPaper()))
    gaps = [re.findall(r"is (\S+) and should be (\d\.\d\d)", text) for text in llm.asked("write")]
    gaps = [[abs(float(now) - float(wanted)) for now, wanted in one] for one in gaps if one]
    assert gaps
    for one in gaps:
        assert np.diff(one).max(initial=0) <= 0.02
        assert np.linalg.norm(one) > 0.09


def test_the_ablations_are_settings():
    def run(**ablation):
        llm = SimulatedLLM(write_noise=0.6)
        client = new_client(llm, method=QuickPaper(**ablation))
        play(client, 3)
        return llm, steps(client, 2)

    assert {"define", "refine"} <= run()[1].keys()
    assert "refine" not in run(refinements=0)[1]
    assert "define" not in run(static_features=True)[1]
    assert not any("text_2" in text for text in run(rating_batch=1)[0].asked("rate"))


@pytest.mark.parametrize("method", [Elicit, lambda **s: QuickPaper(refinements=1, **s)])
@pytest.mark.slow
def test_the_loop_beats_the_no_bo_ablation(method):
    def mean_score(bo, seed):
        # Without a constraint, the default would leave the steering to the LLM.
        limits = ["cost <= 999"] if method is Elicit else []
        settings = {"method": method(bo=bo), "constraints": limits, "random_seed": seed}
        trials = play(new_client(SimulatedLLM(seed), **settings), 4, evaluate=measure)
        return np.mean([score(text) for text in texts_of(trials)[5:]])

    def measure(arm):
        cost = {"cost": len(arm["prompt"])} if method is Elicit else {}
        return {"score": score(arm["prompt"])} | cost

    gains = [mean_score(True, seed) - mean_score(False, seed) for seed in range(4)]
    assert np.mean(gains) > 0.05
    assert sum(gain > 0 for gain in gains) >= 3


@pytest.mark.parametrize("method", ["elicit", QuickPaper()])
def test_no_rating_request_holds_a_score(method):
    def first_ratings(scores):
        llm = SimulatedLLM()
        feature = {"name": "a", "high": "Hi.", "low": "Lo.", "why": "It scored 0.7317."}
        llm.define = lambda *_: {"features": [feature]}
        client = new_client(llm, [prompt([])], method=method)
        for i, value in enumerate(scores):
            tell(client, {"prompt": f"Answer case {'abcdef'[i]}."}, {"score": value})
        ask(client)
        assert any("0.7317" in text for _, text in llm.requests)
        for text in llm.asked("rate"):
            assert not any(str(value) in text for value in scores)
            assert not re.search('"(score|results|rank)"', text)
        rated = [view for text in llm.asked("rate") for view in strings(r"text_\d+: ", text)]
        return [view for view in rated if view.startswith("Answer case")][:6]

    scores = [0.7317, 0.1243, 0.5591, 0.9127, 0.3389, 0.2861]
    assert first_ratings(scores) == first_ratings(scores[::-1])  # not even in the order


def test_the_default_never_rates_a_text_twice_on_a_feature(llm):
    play(new_client(llm), 5)
    pairs = Counter(
        (feature, rated)
        for text in llm.asked("rate")
        for feature in re.findall(r"^\d+\. (.*)", text, re.M)
        for rated in strings(r"text_\d+: ", text)
    )
    assert set(pairs.values()) == {1}


@pytest.mark.parametrize("method", ["elicit", "paper"])
@pytest.mark.parametrize("case", ["constant scores", "constant ratings", "two points"])
def test_degenerate_data_still_yields_new_texts(llm, method, case):
    if case == "constant ratings":
        llm.rate = lambda _, entries, rng: {
            k: [0.5] * v["minItems"] if "minItems" in v else 0 for k, v in entries.items()
        }
    n = 2 if case == "two points" else 3
    client = new_client(llm, method=method, batch_size=n)
    result = (lambda p: 1.0) if case == "constant scores" else (lambda p: score(p["prompt"]))
    texts = texts_of(play(client, 2, n, lambda p: {"score": result(p)}))
    assert len(texts) == 2 * n
    assert distinct(texts)
    assert steps(client, 1)


def test_the_history_sample_is_stratified():
    samples = [sample_history(range(40), 12, random.Random(seed)) for seed in range(2)]
    for sample in samples:
        assert sample == sorted(set(sample))
        assert (len(sample), sample[:3], sample[-3:]) == (12, [0, 1, 2], [37, 38, 39])
    assert samples[0] != samples[1]
    assert sample_history(range(40), 1, random.Random(0)) == [39]


def test_closed_form_leave_one_out_equals_leaving_one_out():
    rng = np.random.default_rng(0)
    X, y = rng.random((9, 2)), rng.normal(size=9)
    y = (y - y.mean()) / y.std()
    K = (
        np.exp(-cdist(X, X, "sqeuclidean"))
        + (kernel.WORDING + kernel.PECULIAR + gp.NOISE) * np.eye(9)
        + 10
    )
    rests = [np.delete(np.arange(9), i) for i in range(9)]
    ours = [K[i, r] @ np.linalg.solve(K[np.ix_(r, r)], y[r]) for i, r in enumerate(rests)]
    expected = np.sum((y - ours) ** 2) / np.sum((y - [y[r].mean() for r in rests]) ** 2)
    assert selection.relative_error(X, y[:, None], None, refit=False) == pytest.approx(expected)


@pytest.mark.parametrize("refit", [False, True])
def test_cross_validation_prefers_the_feature_that_matters(refit):
    X = np.random.default_rng(0).random((12, 2))
    telling, idle = (selection.relative_error(X[:, [i]], X[:, [0]], None, refit) for i in (0, 1))
    assert telling < 0.3
    assert idle > 0.8


@pytest.mark.parametrize(
    ("method", "requests", "sign"),
    [
        ("ape", 1, "clearly different approaches"),
        ("opro", 1, "from worst to best"),
        ("promptbreeder", 5, "Combine its strengths"),
        ("textgrad", 1, '"critique"'),
    ],
)
def test_baselines(llm, method, requests, sign):
    client = new_client(llm, method=method)
    texts = texts_of(play(client, 3))
    assert distinct(texts)
    assert texts[:5] == texts_of(
        ask(new_client(SimulatedLLM(), method="ape"))
    )  # the same first batch
    assert steps(client, 1) == {"draft": requests, "judge": 1}
    assert any(sign in text for text in llm.asked("write")[1:])
    assert any('"results"' in text for text in llm.asked("write")) == (
        method in ("opro", "textgrad")
    )


@pytest.mark.parametrize("method", recordings.METHODS)
def test_a_seeded_run_makes_the_recorded_requests_and_arms(method):
    recorded = json.loads((recordings.FOLDER / f"{method}.json").read_text())
    replayed = recordings.run(method, recorded["replies"])
    assert replayed["replies"] == recorded["replies"]
    assert replayed["arms"] == [pytest.approx(arm, abs=1e-4) for arm in recorded["arms"]]


def test_the_paper_has_the_published_kernel_and_optimizer(llm, monkeypatch):
    searches, optimize = [], acquisition.optimize_acqf

    def watched(acq_function, **options):
        searches.append((acq_function, options))
        return optimize(acq_function=acq_function, **options)

    monkeypatch.setattr(acquisition, "optimize_acqf", watched)
    ask(
        with_history(llm, 4, method=Paper(feature_sets=1, drafts=1, refinements=0), batch_size=2), 1
    )
    ((function, options),) = searches
    covariance = function.model.covar_module
    assert type(function) is qLogNoisyExpectedImprovement
    assert (type(covariance), covariance.nu) == (MaternKernel, 2.5)
    assert covariance.ard_num_dims == len(options["bounds"][0]) - 1  # all but the id
    assert [options[k] for k in ("q", "num_restarts", "raw_samples", "sequential")] == [
        2,
        20,
        512,
        False,
    ]


def test_a_method_of_your_own_runs_saves_and_loads(llm, tmp_path):
    @register
    @dataclass(frozen=True, kw_only=True)
    class Shorten(Method):
        name = "shorten"
        words: tuple[int, int] = (5, 20)

        def plan(self, history, context, n):
            def orders(name):
                best = history.leaders(name)[0]
                return [Order(f"Use {self.words} words.", "shorten", n, n, parent=best)]

            return context.write(orders, n)

    path, client = tmp_path / "run.json", new_client(llm, method=Shorten(words=(1, 9)))
    play(client, 2)
    ax_elicit.save(client, path)
    del METHODS["shorten"]
    without = ax_elicit.load(path, llm=llm)
    assert ax_elicit.best(without).parameters == ax_elicit.best(client).parameters
    with pytest.raises(ElicitError, match="register the method 'shorten'"):
        ask(without)
    ax_elicit.save(without, path)
    register(Shorten)
    assert len(ask(ax_elicit.load(path, llm=llm))) == 5
    assert "Use (1, 9) words." in llm.asked("write")[-1]
    with pytest.raises(ElicitError, match="words must be a valid tuple"):
        Shorten(words="few")


def test_a_subclass_never_runs_under_another_name(llm):
    class Mine(OPRO):
        pass

    with pytest.raises(ElicitError, match="Mine is not registered"):
        new_client(llm, method=Mine())
    with pytest.raises(ElicitError, match="name of its own"):
        register(Mine)
    Mine.name = "opro"
    with pytest.raises(ElicitError, match="built-in"):
        register(Mine)


def test_a_small_model_behind_a_server_can_have_the_short_instructions(server):
    client = new_client(server.llm(instructions="short"), batch_size=3)
    assert distinct(texts_of(play(client, 2, 3)))
    for call in (call for call in server.calls if call.kind in ("write", "define")):
        assert [m["role"] for m in call.body["messages"]][-3:] == ["user", "assistant", "user"]
    assert {len(call.reply["texts"]) for call in server.calls if call.kind == "write"} == {1}
    assert server.asked("rate")
