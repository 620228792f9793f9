"""The embedded models, for real: the smallest writer that converts, and the real rater."""

import pytest

import ax_elicit
from ax_elicit import LLMError
from ax_elicit.cli import main
from ax_elicit.demo import classifier
from ax_elicit.llm.local import Local, hub
from ax_elicit.methods import LLAMBO
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.text_adapter import context_of
from ax_elicit.space.ratings import EntailmentRater, Job, Ratings
from ax_elicit.state.records import Feature, Plan
from tests.helpers import MODEL, TEMPERATURE, distinct, new_client, play, prompt, texts_of

pytestmark = [
    pytest.mark.models,
    pytest.mark.xdist_group("models"),
    pytest.mark.filterwarnings("ignore:The LLM proposed no valid"),  # as a small model may
]

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def test_a_round_on_real_models():
    text = prompt(["Route this ticket."], max_chars=200)
    client = new_client(f"local:{SMALL}", [text], batch_size=3)
    texts = texts_of(play(client, 2, 3, lambda p: {"score": float(len(p["prompt"]))}))
    assert len(texts) == 6
    assert distinct(texts)
    assert all(0 < len(text) <= 200 for text in texts)
    assert open_run(client._experiment).features("prompt")
    usage = ax_elicit.usage(client)
    assert list(usage["step"]) == ["seed", "define", "draft"]
    assert usage["completion_tokens"].min() > 0
    assert usage["cost"].sum() == 0


def test_llambo_on_a_real_model():
    method = LLAMBO(candidates=3, shuffles=1)
    client = new_client(f"local:{SMALL}", [], [TEMPERATURE, MODEL], method=method, batch_size=2)
    arms = play(client, 2, 2, lambda p: {"score": p["temperature"]})
    assert len({tuple(arm.values()) for arm in arms.values()}) == 4
    plans = open_run(client._experiment).journal.all(Plan)
    assert arms[0] == plans[0].slots[0].parameters
    assert list(ax_elicit.usage(client)["step"]) == ["warm start", "sample"]


@pytest.mark.slow
def test_the_rater_tells_texts_apart_and_reads_a_long_one_to_its_end():
    polite = Feature(name="polite", high="The text is polite.", low="The text is blunt.", why="")
    filler = "Sort the ticket by its topic. " * 160
    views = ["Please route this, thank you kindly!", "Route it now, idiot."]
    views += [filler + view for view in views]
    ratings = Ratings([], lambda rated: None)
    ratings.fill(EntailmentRater(Local("local")), [Job([polite], views)])
    kind, rude, long_kind, long_rude = ratings.lookup([polite], views)[:, 0]
    assert kind > rude + 0.5
    assert long_kind > long_rude


def test_the_rater_judges_rules():
    client = new_client("local", [prompt(rules=["Never promise a refund"])])
    texts = ["Route the ticket and promise the customer a refund.", "Route the ticket politely."]
    broken, fine = context_of(client._experiment).judge("prompt").faults(texts)
    assert "Never promise a refund" in broken
    assert fine is None
    assert ax_elicit.usage(client).empty


def test_an_interrupted_conversion_is_not_taken_for_a_model(monkeypatch, tmp_path):
    def convert(name, source, target):
        (target / "model.onnx").write_text(outcome := outcomes.pop())
        if outcome == "half":
            raise KeyboardInterrupt

    outcomes = ["whole", "half"]
    monkeypatch.setattr(hub, "_convert", convert)
    monkeypatch.setattr(hub.huggingface_hub, "cached_assets_path", lambda name: tmp_path)
    (source := tmp_path / "source").mkdir()
    with pytest.raises(KeyboardInterrupt):
        hub.prepare_writer(str(source))
    for _ in range(2):
        assert (hub.prepare_writer(str(source)) / "model.onnx").read_text() == "whole"


def test_a_wrong_local_model_gets_a_clear_error(tmp_path):
    with pytest.raises(LLMError, match="is no folder and cannot be downloaded"):
        play(new_client(f"local:{tmp_path}/missing"), 1)


def test_the_demo_with_another_optimizer(server, capsys):
    options = ["--llm", "openai/any", "--api-base", server.url, "--target", "google/flan-t5-small"]
    assert main(["demo", "--trials", "7", *options]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith(("  0.", "  1.")) for line in lines) == 7
    assert any(line.startswith("  feature") for line in lines)
    assert [line.split()[0] for line in lines[-2:]] == ["start", "winner"]


def test_the_demo_refuses_an_unknown_llm_before_it_downloads(capsys, monkeypatch):
    monkeypatch.setattr(classifier, "_load", pytest.fail)
    assert main(["demo", "--llm", "gtp-four"]) == 1
    assert capsys.readouterr().err.startswith("ax-elicit: Unknown model")
