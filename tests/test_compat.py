"""The layout's rules, and the private names of Ax that plugin/compat.py relies on."""

import ast
import re
from pathlib import Path

import ax
import botorch
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.storage.json_store.encoder import object_to_json

from ax_elicit.plugin import compat
from ax_elicit.state import versions
from tests.helpers import ROOT, new_client, new_service, play

PACKAGE = ROOT / "ax_elicit"
SOURCES = {
    p.relative_to(PACKAGE).as_posix(): ast.parse(p.read_text()) for p in PACKAGE.rglob("*.py")
}


def private_names(tree, of_self):
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if of_self or ast.unparse(node.value) not in ("self", "super()")
    }


def test_ax_still_has_every_private_name_where_we_expect_it(llm):
    client, service = new_client(llm), new_service(llm)
    play(client, 1)
    experiment, strategy = client._experiment, client._generation_strategy
    stock = Client()
    stock.configure_experiment([RangeParameterConfig("x", (0, 1), "float")])
    stock.configure_optimization("y")
    stock.get_next_trials(1)
    owners = [
        (Client(), "_maybe_experiment _maybe_generation_strategy _to_json_snapshot"),
        (Client, "_from_json_snapshot _save_experiment_to_db_if_possible"),
        (Client, "_save_or_update_trial_in_db_if_possible"),
        (service, "_experiment _save_generation_strategy_to_db_if_possible"),
        (experiment, "_properties _arms_by_signature _arms_by_name _trials"),
        (stock._experiment.parameters["x"], "_db_id"),
        (stock._generation_strategy, "_nodes _curr _db_id _generator_runs _experiment"),
        (stock._generation_strategy._curr, "_generation_strategy _pausing_criteria"),
        (compat.ExternalGenerationNode, "_gen _fitted_adapter"),
        (stock._experiment.trials[0].generator_runs[0], "_fit_time _generation_node_name"),
        (stock._experiment.trials[0].generator_runs[0], "_candidate_metadata_by_arm_signature"),
        (compat.BestPointMixin, "_get_best_trial"),
        (compat.TorchAdapter, "_set_status_quo"),
        (strategy.adapter, "_training_data"),
        (
            ax.adapter.base.Adapter(
                experiment=stock._experiment, generator=ax.generators.base.Generator()
            ),
            "_status_quo _status_quo_name",
        ),
        (botorch.acquisition.multi_objective.logei, "_try_load_fused_kernel"),
    ]
    gone = [
        (owner, name)
        for owner, names in owners
        for name in names.split()
        if not hasattr(owner, name)
    ]
    assert not gone, "This release of Ax or BoTorch lacks these. Mend plugin/compat.py."
    listed = {name for _, names in owners for name in names.split()}
    ours = {"_client", "_is_new", "_names"}
    assert private_names(SOURCES["plugin/compat.py"], of_self=True) - ours <= listed


def test_no_other_file_uses_a_private_name_of_ax():
    source = "".join(path.read_text() for path in Path(ax.__file__).parent.glob("[acgs]*/*.py"))
    theirs = set(re.findall(r"self\.(_[a-z]\w+)", source))
    used = {name: private_names(tree, of_self=False) & theirs for name, tree in SOURCES.items()}
    assert [name for name in used if used[name]] == ["plugin/compat.py"]


@pytest.mark.parametrize(
    "folder", ["core", "methods", "models", "space", "writing", "llm", "state"]
)
def test_the_inner_layers_know_nothing_of_ax(folder):
    imported = {
        module
        for name, tree in SOURCES.items()
        if name.startswith(f"{folder}/")
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for module in [getattr(node, "module", None) or node.names[0].name]
    }
    outer = {m for m in imported if re.match(r"ax(\.|$)|ax_elicit\.(plugin|api|analysis|cli)", m)}
    assert imported
    assert outer <= {"ax.core.llm_provider"}
    assert compat.KEY == versions.KEY


def test_a_stock_strategy_is_saved_as_ax_saves_it():
    client = Client()
    client.configure_experiment([RangeParameterConfig("x", (0, 1), "float")])
    client.configure_optimization("y")
    client.get_next_trials(2)
    assert object_to_json(client._generation_strategy)["had_initialized_model"] is True
    assert type(client._experiment._properties) is dict
    assert compat.KEY not in client._experiment._properties
