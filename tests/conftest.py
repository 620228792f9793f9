import logging
import os

import pytest
import tenacity
import torch
from ax.storage.sqa_store import db
from hypothesis import settings

from ax_elicit.llm import retries
from benchmarks.simulated import SimulatedLLM
from tests.helpers import ROOT
from tests.server import Server

os.environ["TESTENV"] = "1"  # Ax then raises where it would only warn of a corrupt SQL store
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")
logging.getLogger("ax.api.client").setLevel(logging.WARNING)
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test has a real key or endpoint, and none waits out a real backoff."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(retries, "_BACKOFF", tenacity.wait_fixed(0.01))
    monkeypatch.setattr(retries, "_SLOW_BACKOFF", tenacity.wait_fixed(0.01))
    paths = [ROOT, ROOT / "tests/site", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))
    monkeypatch.setattr(db, "SESSION_FACTORY", None)  # Ax's one connection for the process


@pytest.fixture
def llm():
    return SimulatedLLM()


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(params=["openai", "anthropic"])
def wire(request):
    """A server, once in each wire format."""
    with Server(request.param) as running:
        yield running
