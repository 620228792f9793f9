"""Every tutorial runs against the loopback server, and its stored outputs are fit to publish."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import nbformat
import pytest

from benchmarks import tutorials
from benchmarks.yardstick import answer
from benchmarks.yardstick.relay import Relay, open_queue
from tests.server import MODELS

each_tutorial = pytest.mark.parametrize("path", tutorials.NOTEBOOKS, ids=lambda path: path.stem)
#: Smaller models and budgets keep the six within four minutes.
CHEAPER = {
    "google/flan-t5-base": "google/flan-t5-small",
    "holdout=held_out,": "holdout=held_out[:30],",
    "max_calls=520": "max_calls=160",
    "for _ in range(4)": "for _ in range(2)",
    "batch_size=4": "batch_size=2",
    "get_next_trials(4)": "get_next_trials(2)",
    "for seed in range(3)": "for seed in range(1)",
}
NOISE = re.compile(r"Warning|\[(INFO|WARNING|ERROR)|Traceback|/tmp/|/work/|/root/|127\.0\.0\.1")


def outputs(book):
    return [output for cell in book.cells for output in cell.get("outputs", [])]


def printed(book):
    return "\n".join(o.get("text") or o.data["text/plain"] for o in outputs(book))


@pytest.mark.models
@each_tutorial
def test_it_runs(path, server, tmp_path):
    book = nbformat.read(path, as_version=4)
    for cell in book.cells:
        for full, cheaper in CHEAPER.items():
            cell.source = cell.source.replace(full, cheaper)
    tutorials.execute(book, MODELS["openai"], server.url, tmp_path)
    assert server.calls


@each_tutorial
def test_its_stored_outputs_are_of_one_clean_run(path):
    book = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in book.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs(book))
    assert all(output.get("name") != "stderr" for output in outputs(book))
    assert not NOISE.search(printed(book))
    assert "a large model, relayed through files" in book.cells[0].source
    assert book.cells[-1].source.startswith("## What was learned")


def test_the_relay_is_an_endpoint_whose_replies_are_kept(tmp_path):
    queue = tmp_path / "queue"
    open_queue(queue, ["run"])

    def ask():
        body = json.dumps({"messages": [{"role": "user", "content": "Say hello."}]}).encode()
        with tutorials.RelayServer(Relay(queue, "run")) as server, urlopen(server.url, body) as got:
            return json.load(got)["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask)
        assert "Say hello." in answer.next_page(queue)
        (request,) = answer.open_requests(queue)
        answer.accept(queue, json.dumps({request: "Hello."}))
    assert first.result() == ask() == "Hello."
