"""The file of a run that is under way."""

import json
import shutil

import pandas as pd
import pytest
from ax.api.client import Client
from hypothesis import given
from hypothesis import strategies as st

import ax_elicit
from ax_elicit import StorageError
from ax_elicit.api import storage
from ax_elicit.state import deltas
from ax_elicit.state.versions import VERSION
from benchmarks.simulated import SimulatedLLM, score
from tests.helpers import ROOT, all_texts, ask, evaluate
from tests.test_optimize import optimize, statuses

LOADERS = [ax_elicit.load, Client.load_from_json_file]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The file as each of 20 evaluations found it, and as the run left it."""
    path, found = tmp_path_factory.mktemp("midrun") / "run.json", []

    def copying(parameters):
        found.append(path.read_text())
        return evaluate(parameters) | {"extra": 1.0}

    optimize(copying, path=path, max_trials=20, confirm=0)
    return [*found, path.read_text()]


def opened(text, folder, load=ax_elicit.load):
    (folder / "copy.json").write_text(text)
    return load(str(folder / "copy.json"))


def scores(client):
    rows = client._experiment.lookup_data().df
    return list(rows.loc[rows["metric_name"] == "score", "mean"])


def test_either_loader_sees_every_result_in_a_copy(copies, tmp_path):
    for done, text in enumerate(copies):
        ours, theirs = (opened(text, tmp_path, load) for load in LOADERS)
        for client in (ours, theirs):
            assert statuses(client)["COMPLETED"] == done
            assert scores(client) == pytest.approx(list(map(score, all_texts(client)[:done])))
        pd.testing.assert_frame_equal(ax_elicit.usage(ours), ax_elicit.usage(theirs))
        assert len(ours._generation_strategy._generator_runs) == len(all_texts(ours))
    assert json.loads(copies[-1])["experiment"]["__type"] == "Experiment"


def test_ax_can_go_on_from_it(copies, tmp_path):
    client = opened(copies[13], tmp_path, Client.load_from_json_file)
    client.save_to_json_file(str(tmp_path / "ax.json"))
    client = ax_elicit.load(tmp_path / "ax.json", llm=SimulatedLLM())
    assert statuses(client) == {"COMPLETED": 13, "RUNNING": 2}
    assert len(ask(client)) == 5


@pytest.mark.parametrize("load", LOADERS)
def test_a_torn_write_costs_nothing_earlier_and_corruption_is_an_error(copies, tmp_path, load):
    done = next(i for i in range(10, 19) if len(copies[i]) == len(copies[i + 1]))  # in place
    before, after = copies[done : done + 2]
    changed = [i for i, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
    for cut in (changed[1], changed[len(changed) // 2], changed[-1]):
        for torn in (after[:cut] + before[cut:], before[:cut] + after[cut:]):
            assert len(scores(opened(torn, tmp_path, load))) == done
    spot = changed[len(changed) // 2]
    with pytest.raises(StorageError, match="corrupt"):
        opened(after[:spot] + "AB"[after[spot] == "A"] + after[spot + 1 :], tmp_path, load)
    later = after.replace(f'Deltas", "version": {VERSION}', f'Deltas", "version": {VERSION + 1}')
    with pytest.raises(StorageError, match="later ax-elicit"):
        opened(later, tmp_path, load)


@pytest.mark.slow
def test_bytes_written_grow_linearly(tmp_path, monkeypatch):
    written, by_trial, write = [], [], storage._write_through
    monkeypatch.setattr(
        storage,
        "_write_through",
        lambda file, content: written.append(len(content)) or write(file, content),
    )

    def counting(parameters):
        by_trial.append(sum(written))
        return evaluate(parameters)

    optimize(counting, path=tmp_path / "run.json", max_trials=80, confirm=0)
    per_trial = (tmp_path / "run.json").stat().st_size / 80
    # Writing the whole file for each result would come to a factor of 10 at trial 20, and then 40.
    for trials, count in [*enumerate(by_trial), (80, sum(written))][20:]:
        assert 0.5 < count / (per_trial * trials) < 6


def test_a_file_that_is_removed_in_mid_run_is_written_again(tmp_path):
    path, seen = tmp_path / "run.json", []

    def removing(parameters):
        seen.append(len(scores(ax_elicit.load(path))))
        path.unlink()
        return evaluate(parameters)

    optimize(removing, path=path, max_trials=3)
    assert seen == [0, 1, 2]


JSON = st.recursive(
    st.none() | st.text(max_size=2) | st.floats(2, 3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab0"), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(JSON, JSON)
def test_a_delta_turns_any_snapshot_into_any_other(old, new):
    old, new = {"experiment": old}, {"experiment": new}
    snapshot = json.loads(deltas.padded(old, "Wrapper", deltas.delta(old, new))[0])
    deltas.apply_deltas(snapshot)
    assert snapshot == new


def test_a_file_that_format_version_1_left_in_mid_run_opens_whole(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/v1-midrun.json", tmp_path)
    client = ax_elicit.load(path)
    assert statuses(client) == {"COMPLETED": 7, "FAILED": 1, "RUNNING": 2}
    assert scores(client)[5:] == [0.78125, 0.359375]
    assert statuses(optimize(path=path)) == {"COMPLETED": 11, "FAILED": 1}
