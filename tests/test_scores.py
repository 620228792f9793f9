"""The model of results on its own. All data is simulated or made up."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ax_elicit.models.scores import estimate
from benchmarks.ab_test import CONTROL, WORLDS, experiment, simulate


def results(means, arms=None, period=0, sem=np.nan, size=np.nan):
    arms = list(arms or "abcdefgh"[: len(means)])
    rows = pd.DataFrame({"arm": arms, "period": period, "mean": means, "sem": sem, "size": size})
    return rows.astype({"mean": float, "sem": float, "size": float})


@pytest.mark.slow
def test_the_simulation_in_brief():
    null, real = (
        pd.DataFrame([simulate(world, is_null, seed) for world in WORLDS for seed in range(15)])
        for is_null in (True, False)
    )
    assert null["claimed"].mean() <= 0.05 < 0.25 < real["claimed"].mean()
    assert real["covered"].mean() >= 0.9
    assert real["regret"].mean() < real[["raw maximum", "largest lift"]].mean().min()


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_the_order_of_rows_changes_nothing(world):
    rows, _ = experiment(world, False, np.random.default_rng(0))
    assert estimate(rows, CONTROL).draws.equals(estimate(rows[::-1], CONTROL).draws)


def test_repeats_weigh_by_their_size():
    found = estimate(results([0.9, 0.1, 0.2], "aab", size=[10, 10_000, 10_000]))
    assert found.modelled.to_list() == pytest.approx([1009 / 10_010, 0.2], abs=0.002)
    assert found.pooled.at["a", "error"] == pytest.approx(0.003, rel=0.05)


@pytest.mark.parametrize("last", [{"size": [1e4] * 3 + [5]}, {"sem": [0.0023] * 3 + [0]}])
def test_a_perfect_test_send_does_not_win(last):
    assert estimate(results([0.05, 0.06, 0.051, 1], **last)).modelled.idxmax() == "b"


def test_a_believable_perfect_rate_wins_but_is_not_certain():
    found = estimate(results([0.7, 0.75, 0.8, 1], sem=[0.065, 0.061, 0.057, 0]))
    assert found.modelled.idxmax() == "d"
    assert found.draws["d"].std() > 0.02


@pytest.mark.parametrize("last", [0, 0.06])
def test_counts_of_zero_stay_near_zero(last):
    assert estimate(results([0, 0, last], size=10_000)).draws["a"].quantile(0.9) < 0.002


@pytest.mark.parametrize("scale", [1e-9, 1, -1e9])
def test_an_outlier_among_repeats_is_set_aside(scale):
    found = estimate(results(scale * np.array([1, 1.1, 0.9, 600, 2, 2.1, 2, 1.9]), "aaaabbbb"))
    assert (found.modelled / scale).to_list() == pytest.approx([1, 2], abs=0.05)
    assert found.glitches.to_list() == [1, 0]


def test_time_outs_that_recur_count():
    found = estimate(results([1, 1.1, 600, 0.9, 600, 2, 2.1, 2, 1.9, 2.2, 2.3], "aaaaabbbbcc"))
    assert found.modelled.idxmin() == "b"
    assert found.modelled["a"] > 100


def test_a_text_with_only_outliers_is_uncertain():
    found = estimate(results([1, 1.1, 2, 2.1, 1.5, 1.6, 1.2, 1.3, -600, 500], "aabbccddee"))
    assert found.modelled.idxmax() == "b"
    assert found.draws["e"].std() > 3 * found.draws["b"].std()


def test_a_lone_outlier_is_neither_flattered_nor_certain():
    found = estimate(results([2, 1.9, 1.1, 2.2, 1.6, 2.4, 1.8, 600]))
    assert found.modelled.idxmin() == "c"
    assert found.modelled["h"] == pytest.approx(600, rel=0.01)
    assert np.quantile(found.lift("h", "a"), 0.025) < 0


def test_a_text_alone_in_its_week_gets_a_wide_interval():
    rates = [0.2, 0.22, 0.21, 0.24, 0.19]
    together, apart = (estimate(results(rates, period=p, size=50_000)) for p in (0, range(5)))
    assert np.quantile(apart.lift("d", "a"), 0.025) < 0 < together.lift("d", "a").min()
    assert together.are_linked("d", "a")
    assert not apart.are_linked("d", "a")


def test_the_samples_needed_are_those_of_a_power_calculation():
    found = estimate(results([0.10, 0.13], size=500))
    gap, rate = found.modelled["b"] - found.modelled["a"], 0.115
    from_scratch = 16 * rate * (1 - rate) / gap**2  # Lehr's rule
    assert 0.6 * from_scratch < found.samples_needed("b", "a") < from_scratch


@pytest.mark.parametrize("periods", [50, 5000])
def test_many_rows_of_many_texts(periods):
    rng = np.random.default_rng(0)
    arm, period = rng.integers(300, size=20_000), rng.integers(periods, size=20_000)
    true = rng.normal(size=300)
    means = true[arm] + rng.normal(0, 5, periods)[period] + rng.normal(size=len(arm))
    found = estimate(results(means, list(arm), period))
    errors = (found.modelled - true) - (found.modelled - true).mean()
    assert errors.std() < 0.17
    assert errors.std() == pytest.approx((found.draws[0] - found.draws[1]).std() / 2**0.5, rel=0.3)


VALUES = st.sampled_from([0, 1, 0.5, 1e-9, 1 + 1e-12, -3, 600, 1e9]) | st.floats(-10, 10, width=32)
SCORES = st.tuples(VALUES, st.sampled_from([np.nan, 0, 1e-9, 0.1, 1e6]), st.just(np.nan))
COUNTS = st.tuples(
    st.sampled_from([0, 1, 0.5]), st.just(np.nan), st.sampled_from([2, 10, 1000, 10**9])
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from([SCORES, COUNTS, SCORES | COUNTS]).flatmap(
        lambda values: st.lists(
            st.tuples(st.sampled_from("abcd"), st.integers(0, 2), values), min_size=1, max_size=12
        )
    )
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_results_give_finite_estimates(rows):
    arms, periods, values = zip(*rows, strict=True)
    means, sems, sizes = zip(*values, strict=True)
    found = estimate(results(means, arms, periods, sems, sizes), "a")
    assert np.isfinite(found.draws.to_numpy()).all()
    assert np.isfinite(found.pooled["mean"]).all()
