"""What gets imported when, each time in a new process."""

import subprocess
import sys
from pathlib import Path

import pytest

from ax_elicit import LLM
from ax_elicit.cli import options
from ax_elicit.llm import EXAMPLE_MODEL
from ax_elicit.methods import METHODS

FIXTURES = Path(__file__).with_name("fixtures")


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=FIXTURES.parents[1]
    )
    assert done.returncode == 0, done.stderr
    return done


def test_help_and_a_dry_run_import_nothing_heavy():
    done = python(f"""
import contextlib, sys
from ax_elicit.cli import main
for command in [], ["demo"], ["run"], ["suggest"], ["report"]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert main(["suggest", {str(FIXTURES / "tables/tiny_sample.csv")!r}, "--dry-run"]) == 0
heavy = {{"ax", "torch", "litellm", "pandas", "numpy", "scipy"}} & set(sys.modules)
assert not heavy, heavy
""")
    assert (done.stdout.count("usage:"), done.stderr) == (5, "")


def test_the_command_line_repeats_the_librarys_values():
    assert options.EXAMPLE_MODEL == EXAMPLE_MODEL
    assert {*options.METHODS, "llambo"} == set(METHODS)
    for name, value in options.LLM_DEFAULTS.items():
        assert getattr(LLM("any"), name) == value


@pytest.mark.parametrize(
    "modules", ["ax_elicit, ax", "ax, ax_elicit", "ax_elicit.plugin.parameter", "ax_elicit.llm"]
)
def test_axs_own_loader_knows_our_classes_in_any_order_of_imports(modules):
    python(f"""
import {modules}
from ax.api.client import Client
client = Client.load_from_json_file({str(FIXTURES / "v1.json")!r})
assert "TextParameter" in [type(p).__name__ for p in client._experiment.parameters.values()]
""")


def test_a_command_that_imports_ax_shows_none_of_its_log(tmp_path):
    words = ["report", str(FIXTURES / "tables/tiny_sample.csv"), "-o", str(tmp_path / "r.html")]
    assert python(f"from ax_elicit.cli import main; assert main({words!r}) == 0").stderr == ""
