"""Every example in the docs runs, against the loopback server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT
from tests.server import KEY

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def examples(page):
    """Python and shell blocks. Those marked `console` install, or run for long."""
    return [
        (kind, code) for kind, code in BLOCK.findall(page.read_text()) if kind in ("python", "sh")
    ]


@pytest.fixture(autouse=True)
def empty_folder_with_a_key(isolated, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples(page, server):
    script = "\n".join(code for kind, code in examples(page) if kind == "python")
    if script:
        subprocess.run([sys.executable, "-c", script], check=True)
    for code in (code for kind, code in examples(page) if kind == "sh"):
        subprocess.run(["bash", "-e", "-c", code], check=True)
    assert server.calls


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
