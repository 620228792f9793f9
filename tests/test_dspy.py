"""The DSPy optimizer, on real DSPy programs whose LM is a fake engine."""

import inspect
import os
import re
import subprocess
import sys
import threading

import dspy
import pytest
from dspy.lm15 import Message, Response, Usage

import ax_elicit
from ax_elicit import ElicitError, ElicitWarning, LLMError, Text
from ax_elicit.integrations.dspy import Elicit
from ax_elicit.integrations.dspy.evaluator import Evaluator, Metric
from ax_elicit.integrations.dspy.program import Case, task_of
from ax_elicit.integrations.dspy.settings import Budget
from ax_elicit.plugin.attachment import open_run
from benchmarks.simulated import SimulatedLLM, traits
from tests.helpers import ROOT
from tests.server import KEY, MODELS, Fail, Say

SEED = "Route the ticket"
TICKETS = 40

pytestmark = pytest.mark.filterwarnings("error::ax_elicit.ElicitWarning")


def examples(numbers):
    return [
        dspy.Example(ticket=f"ticket #{n}#", team="billing").with_inputs("ticket") for n in numbers
    ]


TRAIN, VAL = examples(range(0, TICKETS, 2)), examples(range(1, TICKETS, 4))


def as_xml(fields):
    """A reply as DSPy's default adapter wants it."""
    return "\n".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


class Router:
    """An engine that routes more tickets rightly the more traits its instructions have."""

    def __init__(self, behave=lambda number: None):
        self.behave = behave
        self.calls = []
        self.threads = set()

    def complete(self, request):
        number = int(re.search(r"#(\d+)#", request.messages[-1].text)[1])
        self.calls.append(number)
        self.threads.add(threading.get_ident())
        right = number <= 4 + 2 * TICKETS * sum(traits(request.system).values())
        team = {"team": "billing" if right else "sales"}
        fields = team if "<team>" in request.system else {"gist": f"gist of #{number}#"}
        message = Message.assistant(self.behave(number) or as_xml(fields))
        return Response(None, "router", message, "stop", Usage(input_tokens=1, output_tokens=1))


class Pipeline(dspy.Module):
    def __init__(self):
        self.read = dspy.Predict("ticket -> gist")
        self.steps = [dspy.Predict("gist -> team")]

    def forward(self, ticket):
        return self.steps[0](gist=self.read(ticket=ticket).gist)


def student():
    return dspy.Predict(dspy.Signature("ticket -> team", SEED))


def exact(gold, pred):
    return gold.team == pred.team


def with_feedback(gold, pred, trace, pred_name, pred_trace):
    return dspy.Prediction(score=float(exact(gold, pred)), feedback=f"It belongs to {gold.team}.")


@pytest.fixture(autouse=True)
def engine(monkeypatch, tmp_path):
    """The LM is set for this thread only. DSPy neither fetches prices nor writes a cache."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    dspy.configure_cache(enable_disk_cache=False)
    with dspy.context(lm=dspy.LM("router", engine=(router := Router()), cache=False)):
        yield router


def optimizer(metric=exact, **settings):
    defaults = {"reflection_lm": SimulatedLLM(), "max_metric_calls": 120, "num_threads": 1}
    return Elicit(metric, **defaults | settings)


def compiled(metric=exact, program=None, valset=VAL, **settings):
    return optimizer(metric, **settings).compile(
        program or student(), trainset=TRAIN, valset=valset
    )


def on_server(server, **settings):
    settings = {"api_base": server.url, "api_key": KEY, "model_type": "chat"} | settings
    return dspy.clients.lm.LM(MODELS[server.wire], **settings)


def evaluation(metric, program=None, number=30, **settings):
    """An evaluator, called on a ticket that the seed gets wrong."""
    program = program or student()
    arm = {name: p.signature.instructions for name, p in program.named_predictors()}
    metric = Metric(metric, **{"failure_score": -1.0, "perfect_score": 1.0} | settings)
    return Evaluator(program, metric, [])(arm, Case(*examples([number])))


def test_it_improves_a_program_within_the_budget(engine):
    original, llm = student(), SimulatedLLM()
    original.demos = examples([2])
    before = original.dump_state()
    program = compiled(with_feedback, original, reflection_lm=llm, num_threads=4)
    best = program.detailed_results.best

    assert 90 < len(engine.calls) <= 120
    assert threading.get_ident() not in engine.threads  # yet they had the context's LM
    assert original.dump_state() == before and not hasattr(original, "detailed_results")
    assert program.signature.instructions == best.parameters["self"] != SEED
    assert (best.baseline, program.demos) == ({"self": SEED}, original.demos)
    assert best.held_out.examples == len(VAL)
    assert best.held_out.winner > best.held_out.baseline
    score = dspy.Evaluate(devset=VAL, metric=exact, display_progress=False)(program).score
    assert score == pytest.approx(100 * best.held_out.winner)
    assert ax_elicit.best(program.detailed_results.client).arm_name == best.arm_name

    shown = "\n".join(text for _, text in llm.requests)
    assert "It belongs to billing." in shown and "team='sales'" in shown
    assert {int(n) for n in re.findall(r"#(\d+)#", shown)} <= set(range(0, TICKETS, 2))


def test_a_large_budget_allows_more_arms():
    program = compiled(max_metric_calls=1200, optimize_kwargs={"target": 0})
    assert open_run(program.detailed_results.client._experiment).setup.max_trials == 100


def test_every_predictor_is_optimized():
    best = (program := compiled(program=Pipeline())).detailed_results.best
    found = {name: p.signature.instructions for name, p in program.named_predictors()}
    assert found == best.parameters and list(found) == ["read", "steps[0]"]
    assert best.held_out.winner > best.held_out.baseline


def test_a_compiled_program_saves_loads_and_compiles_again(tmp_path):
    program = compiled()
    program.save("state.json")
    (fresh := student()).load("state.json")
    assert fresh.signature.instructions == program.signature.instructions
    program.save("whole", save_program=True)
    assert b"ax_elicit" not in (tmp_path / "whole/program.pkl").read_bytes()
    loaded = dspy.load("whole", allow_pickle=True)
    assert loaded.signature.instructions == program.signature.instructions
    assert program.deepcopy().detailed_results is program.detailed_results
    again = compiled(program=program).detailed_results.best
    assert again.baseline == {"self": program.signature.instructions}


def test_what_is_held_out():
    assert compiled(valset=None).detailed_results.best.held_out.examples == len(TRAIN) // 4
    assert compiled(valset=TRAIN).detailed_results.best.held_out is None
    with pytest.warns(ElicitWarning, match="3 examples of valset are in trainset"):
        program = compiled(valset=[*VAL, *examples([0, 2, 4])])
    assert program.detailed_results.best.held_out.examples == len(VAL)


def test_a_run_resumes_from_its_log_dir(engine):
    def interrupt(number):
        if len(engine.calls) == 50:
            raise KeyboardInterrupt

    engine.behave = interrupt
    with pytest.raises(KeyboardInterrupt):
        compiled(log_dir="logs/first")
    program = compiled(log_dir="logs/first")
    assert 50 < (spent := len(engine.calls)) <= 121
    again = compiled(log_dir="logs/first")
    assert again.signature.instructions == program.signature.instructions
    assert len(engine.calls) == spent


def test_the_same_seed_gives_the_same_program():
    assert compiled(seed=3).signature.instructions == compiled(seed=3).signature.instructions


def test_a_task_rules_and_callbacks_are_passed_on():
    llm, events = SimulatedLLM(), []
    program = compiled(
        reflection_lm=llm,
        task="Sort the mail of a bank.",
        texts=[Text("self", keep=["Route"])],
        optimize_kwargs={"callbacks": [events.append], "max_trials": 3},
    )
    assert "Sort the mail of a bank." in llm.asked("write")[0]
    assert "Route" in program.signature.instructions
    assert len({e.parameters["self"] for e in events if e.kind == "result"}) == 3


def test_the_task_comes_from_the_signatures():
    class Route(dspy.Signature):
        """Route a {ticket}."""

        ticket: str = dspy.InputField(desc="What the customer wrote")
        teams: list[str] = dspy.OutputField()

    task = task_of(dspy.ChainOfThought(Route))
    assert "Step 'predict': Route a {ticket}." in task
    assert "- Input ticket (str): What the customer wrote" in task
    assert task.endswith("- Output teams (list[str])")


def test_use_mlflow(tmp_path):
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{tmp_path / 'mlflow.db'}")
    try:
        mlflow.set_experiment("dspy")
        program = compiled(use_mlflow=True)
        assert mlflow.search_runs()["tags.best/self"].item() == program.signature.instructions
    finally:
        mlflow.set_tracking_uri(None)
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)


def test_a_dspy_lm_writes_the_instructions(wire):
    lm = on_server(wire, max_tokens=20_000)
    wire.once("write", lambda call: Say("{", finish="length"))
    program = compiled(reflection_lm=lm)
    spend = ax_elicit.usage(program.detailed_results.client)
    assert program.signature.instructions != SEED
    assert spend["requests"].sum() == len(wire.calls) == len(lm.history)
    billed = sum(entry["usage"]["completion_tokens"] for entry in lm.history)
    assert (spend["completion_tokens"].sum(), spend["bad_replies"].sum()) == (billed, 1)
    assert {(c.key, c.cap, c.body.get("temperature")) for c in wire.calls} == {(KEY, 20_000, None)}


def test_a_refused_key_is_explained_and_not_shown(server):
    server.behave = lambda call: Fail(401, f"Incorrect API key: {KEY}")
    with pytest.raises(LLMError, match="refused the API key") as caught:
        compiled(reflection_lm=on_server(server))
    assert KEY not in str(caught.value)


class Judge(dspy.Module):
    def forward(self, example, pred, trace=None):
        return 0.25


@pytest.mark.parametrize(
    "metric, score, feedback",
    [
        (exact, 0.0, ""),
        (lambda gold, pred, trace: 0.5 if trace is None else False, 0.5, ""),
        (lambda gold, pred, trace=None: {"score": 2, "feedback": "Close."}, 2.0, "Close.\n"),
        (lambda gold, pred: dspy.Prediction(score=0.5, feedback=None), 0.5, ""),
        (lambda gold, pred: None, -1.0, ""),
        (lambda gold, pred, trace, pred_name, pred_trace, program_trace: 0.5, 0.5, ""),
        (Judge(), 0.25, ""),
        (with_feedback, 0.0, "It belongs to billing.\n"),
        (
            lambda gold, pred, trace=None, pred_name=None, pred_trace=None: (
                dspy.Prediction(score=9, feedback=f"Tell {pred_name}.") if pred_name else 0.5
            ),
            0.5,
            "Tell self.\n",
        ),
    ],
)
def test_kinds_of_metric(metric, score, feedback):
    assert evaluation(metric) == (score, f"{feedback}Output: team='sales'")


def test_feedback_by_predictor():
    asked = []

    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        asked.append(pred_name)
        dspy.Predict("ticket -> gist")(ticket="#0#")  # a judge, which is no step of the program
        note = f"{len(trace)} steps, wrote {pred_trace[0][2].keys()}" if pred_name else "Wrong."
        return dspy.Prediction(score=exact(gold, pred), feedback=note)

    assert evaluation(metric, Pipeline())[1].splitlines() == [
        "Wrong.",
        "About 'read': 2 steps, wrote ['gist']",
        "About 'steps[0]': 2 steps, wrote ['team']",
        "Output: team='sales'",
        "Step 'read': ticket='ticket #30#' -> gist='gist of #30#'",
        "Step 'steps[0]': gist='gist of #30#' -> team='sales'",
    ]
    asked.clear()
    evaluation(metric, Pipeline(), number=0)
    evaluation(metric, Pipeline(), number=0, perfect_score=None)
    assert asked == [None, None, "read", "steps[0]"]


def test_a_metric_that_raises_about_a_predictor_keeps_its_score():
    def metric(gold, pred, trace, pred_name, pred_trace):
        return 0.5 / (pred_name is None)

    with pytest.warns(ElicitWarning, match="ZeroDivisionError when asked about"):
        assert evaluation(metric)[0] == 0.5


def test_a_student_whose_copies_would_share_predictors_is_refused(engine):
    (inner := Pipeline()).lock = threading.Lock()
    (outer := Pipeline()).steps = [inner]
    with pytest.raises(ElicitError, match="cannot be copied"):
        compiled(program=outer)
    assert not engine.calls


def test_a_valset_example_with_the_inputs_of_a_train_one_is_not_held_out():
    twins = [example.copy(id=1).with_inputs("ticket") for example in TRAIN[:3]]
    with pytest.warns(ElicitWarning, match="3 examples of valset"):
        program = compiled(valset=VAL + twins, max_metric_calls=50)
    assert program.detailed_results.best.held_out.examples == len(VAL)


def test_a_reply_that_cannot_be_parsed_gets_the_failure_score(engine):
    engine.behave = lambda number: "No idea."
    assert evaluation(exact) == (-1.0, "The reply did not have the required format: 'No idea.'")


def test_errors_of_the_program_fail_an_example_and_those_of_the_provider_leave_it_out(engine):
    def outage(number):
        raise dspy.LMAuthError("No entry.")

    evaluator = Evaluator(student(), Metric(lambda g, p: 1 / exact(g, p), -1.0, 1.0), [])
    right, wrong = map(Case, examples([0, 30]))
    assert evaluator({"self": SEED}, right)[0] == 1.0
    score, feedback = evaluator({"self": SEED}, wrong)
    assert score == -1.0 and "ZeroDivisionError" in feedback
    engine.behave = outage
    with pytest.raises(dspy.LMError):
        evaluator({"self": SEED}, right)


def test_failed_runs_are_counted(engine):
    engine.behave = lambda number: "No idea." if number == 6 else None
    with pytest.warns(ElicitWarning, match=r"\d+ runs of the program failed"):
        compiled()


@pytest.mark.parametrize(
    "metric, message",
    [(lambda gold, pred: pred.answer, "answer"), (lambda gold, pred: "1", "finite number")],
)
def test_a_broken_metric_stops_the_run_early(engine, metric, message):
    with pytest.raises(ElicitError, match=message):
        compiled(metric, max_metric_calls=400)
    assert len(engine.calls) <= 24


def test_an_lm_that_never_gives_the_format_stops_the_run_early(engine):
    engine.behave = lambda number: "No idea."
    with pytest.raises(ElicitError, match="AdapterParseError"):
        compiled(max_metric_calls=400)
    assert len(engine.calls) <= 2 * 124  # DSPy asks again, for JSON


@pytest.mark.parametrize("validation", [0, 30])
def test_budgets_are_gepas(monkeypatch, validation):
    def stop(**arguments):
        raise InterruptedError(arguments["max_metric_calls"])

    monkeypatch.setattr("gepa.optimize", stop)
    for budget in (
        *(Budget(auto, None, None) for auto in ("light", "medium", "heavy")),
        Budget(None, 3, None),
        Budget(None, None, 77),
    ):
        gepa = dspy.GEPA(with_feedback, reflection_lm=dspy.settings.lm, **vars(budget))
        with pytest.raises(InterruptedError) as caught:
            gepa.compile(Pipeline(), trainset=TRAIN, valset=examples(range(validation)) or None)
        assert budget.calls(2, len(TRAIN), validation) == caught.value.args[0]


def test_every_argument_of_gepa_is_known_and_its_default_accepted():
    _, *arguments = inspect.signature(dspy.GEPA).parameters.values()
    defaults = {argument.name: argument.default for argument in arguments}
    made = Elicit(with_feedback, **defaults | {"auto": "light", "reflection_lm": dspy.settings.lm})
    assert isinstance(made, dspy.teleprompt.Teleprompter)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"auto": "light"}, "exactly one"),
        ({"max_metric_calls": None}, "exactly one"),
        ({"max_metric_calls": None, "auto": "huge"}, "auto must be"),
        ({"max_metric_calls": 0}, "max_metric_calls must be"),
        ({"reflection_lm": None}, "reflection_lm must be"),
        ({"metric": lambda pred: 1}, "metric must be"),
        ({"num_threads": 0}, "num_threads must be"),
        ({"failure_score": None}, "failure_score must be"),
        ({"instruction_proposer": print}, "Remove instruction_proposer"),
        ({"use_wandb": True, "wandb_api_key": KEY}, "Remove use_wandb.*Remove wandb_api_key"),
        ({"reflection_minibatch_size": 8}, "Remove reflection_minibatch_size"),
        ({"threads": 2}, "has an argument 'threads'"),
        ({"texts": ["self"]}, "list of Text"),
        ({"optimize_kwargs": {"examples": []}}, "optimize_kwargs can hold"),
    ],
)
def test_settings_that_are_refused(settings, message):
    with pytest.raises(ElicitError, match=message) as caught:
        optimizer(**settings)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "settings, arguments, message",
    [
        ({}, {"student": dspy.Module()}, "no predictor"),
        ({}, {"student": print}, "must be a dspy.Module"),
        ({}, {"teacher": student()}, "teacher"),
        ({}, {"trainset": []}, "no examples"),
        ({}, {"trainset": [{"ticket": "?"}]}, r"trainset\[0\] must be"),
        ({}, {"valset": [dspy.Example(ticket="?")]}, "with_inputs"),
        ({"texts": [Text("route")]}, {}, r"the predictors are \['self'\]"),
        ({"optimize_kwargs": {"holdout": 0.5}}, {"valset": VAL}, "not both"),
        ({"max_metric_calls": 5}, {"valset": VAL}, "The budget is 5 runs"),
    ],
)
def test_programs_and_data_that_are_refused(engine, settings, arguments, message):
    with pytest.raises(ElicitError, match=message):
        optimizer(**settings).compile(**{"student": student(), "trainset": TRAIN} | arguments)
    assert engine.calls == []


def test_the_example_in_the_docs(server, monkeypatch, tmp_path):
    """Its `py` block is left out of `test_docs`, as DSPy's LMs need the server's address."""
    server.behave = lambda call: Say(as_xml({"team": "billing"})) if call.kind == "chat" else None
    monkeypatch.setattr(dspy, "LM", lambda model: on_server(server))
    monkeypatch.setattr(dspy, "configure", lambda lm: None)  # it would outlast the test
    page = (ROOT / "docs/integrations.md").read_text()
    with dspy.context(lm=on_server(server)):
        exec(re.search(r"^```py\n(.*?)^```", page, re.M | re.S)[1], {})
    assert {"report.html", "router.json"} <= {path.name for path in tmp_path.iterdir()}


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['dspy'] = None; import ax_elicit.integrations.dspy"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[dspy]"' in done.stderr
