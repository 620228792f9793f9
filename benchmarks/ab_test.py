"""Simulated: the model behind `best` in A/B tests, against two rules of thumb."""

import argparse
import resource
import time
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ax_elicit import LLM, Text, best
from ax_elicit.core.evaluation import Evaluation
from ax_elicit.models.scores import estimate
from ax_elicit.models.similarity import similarity
from ax_elicit.plugin.clients import attach_history
from benchmarks.runner import run_all
from benchmarks.search import new_client
from benchmarks.simulated import SimulatedLLM
from benchmarks.summary import interval, show

CONTROL = "our newsletter"
#: Texts resemble each other in wording, which may mislead the model: their scores do not.
WORDS = [
    *("our", "new", "boots", "autumn", "save", "today", "warm", "coats", "for", "you", "last"),
    *("chance", "ready", "winter", "picks", "sale", "gear", "now", "free", "shipping"),
]


@dataclass(frozen=True)
class World:
    """An experiment of `weeks` batches of `texts` new texts.

    Attributes:
        sizes: The range of the sample sizes, which are log-uniform. Without it, scores are normal.
        spread, drift: How much texts and weeks differ, in log odds or in units of the noise.
        progress: By how many times `spread` each week's texts are better than the last week's.
        control: Whether the control runs every week, or only in the first.
        outliers: The share of normal scores that are off by 20 to 500 times the noise.
    """

    sizes: tuple[int, int] | None = None
    spread: float = 0.2
    drift: float = 0.0
    progress: float = 0.0
    weeks: int = 4
    texts: int = 4
    control: bool = True
    repeats: int = 1
    sem: bool = False
    outliers: float = 0.0


WORLDS = {
    "counts of 10 to 30": World((10, 30), spread=0.5, drift=0.5),
    "counts of 100 to 1,000": World((100, 1000), drift=0.3),
    "counts of 100,000": World((100_000, 100_000), spread=0.02, drift=0.3),
    "counts of 10 to 100,000, no drift": World((10, 100_000), weeks=1, texts=12),
    "counts of 10 to 100,000": World((10, 100_000), drift=0.3),
    "later texts are better": World((300, 3000), drift=0.3, progress=0.5),
    "no repeated control": World((1000, 10_000), drift=0.3, control=False),
    "one send a week": World((10, 100_000), drift=0.2, weeks=12, texts=1, control=False),
    "scores with errors": World(spread=1, drift=2, sem=True),
    "scores without errors": World(spread=1, drift=2),
    "outliers": World(spread=1, weeks=1, texts=10, repeats=4, outliers=0.05),
    "outliers and drift": World(spread=1, drift=2, repeats=3, outliers=0.05),
}


def experiment(
    world: World, null: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """Shuffled results, and each text's true score in an average week."""
    weeks = rng.normal(0, world.drift, world.weeks)
    runs = [
        (" ".join(rng.choice(WORDS, 6)), w) for w in range(world.weeks) for _ in range(world.texts)
    ]
    runs += [(CONTROL, w) for w in range(world.weeks if world.control else 1)]
    rows = pd.DataFrame(runs * world.repeats, columns=["arm", "period"])
    arms = rows["arm"].unique()
    first = rows.groupby("arm")["period"].min()[arms]
    true = (world.progress * first + rng.normal(size=len(arms))) * (0 if null else world.spread)
    level = rows["arm"].map(true).to_numpy() + (weeks - weeks.mean())[rows["period"]]
    if world.sizes:
        base = special.logit(rng.uniform(0.05, 0.4))
        size = np.exp(rng.uniform(*np.log(world.sizes), len(rows))).round().astype(int)
        mean = rng.binomial(size, special.expit(base + level)) / size
        rows, true = rows.assign(mean=mean, sem=np.nan, size=size), 100 * special.expit(base + true)
    else:
        glitches = rng.uniform(20, 500, len(rows)) * rng.choice([-1, 1], len(rows))
        noise = rng.normal(size=len(rows)) + glitches * (rng.random(len(rows)) < world.outliers)
        rows = rows.assign(mean=level + noise, sem=1.0 if world.sem else np.nan, size=np.nan)
    return rows.sample(frac=1, random_state=rng), true


def largest_lift(rows: pd.DataFrame) -> str:
    """The text furthest above its week's control, or above its week's mean if there is none."""
    means = rows.groupby(["period", "arm"], as_index=False)["mean"].mean()
    control = means["period"].map(means[means["arm"] == CONTROL].set_index("period")["mean"])
    lifts = means["mean"] - control.fillna(means.groupby("period")["mean"].transform("mean"))
    return means["arm"][lifts.idxmax()]


def simulate(world: str, null: bool, seed: int) -> dict:
    """One experiment. Under the `null`, all texts are equally good. Rates are in points."""
    rng = np.random.default_rng([seed, null, zlib.crc32(world.encode())])
    rows, true = experiment(WORLDS[world], null, rng)
    found = estimate(rows, CONTROL, lambda texts: [similarity(texts)])
    pick = found.modelled.idxmax()
    scale = 100 if WORLDS[world].sizes else 1
    low, high = scale * np.quantile(found.lift(pick, CONTROL), [0.025, 0.975])
    return {
        "claimed": bool(low > 0),
        "covered": bool(low <= true[pick] - true[CONTROL] <= high),
        "regret": true.max() - true[pick],
        "raw maximum": true.max() - true[rows.groupby("arm")["mean"].mean().idxmax()],
        "largest lift": true.max() - true[largest_lift(rows)],
    }


def timings(trials: int) -> dict:
    """Real CPU seconds on noisy results of as many texts, with a simulated LLM."""
    rng = np.random.default_rng(0)
    client = new_client("Open.", Text("prompt"), LLM(SimulatedLLM()), 0)
    results = (Evaluation(metrics={"score": (rng.normal(), 0.5)}) for _ in range(trials))
    attach_history(client, [({"prompt": " ".join(rng.choice(WORDS, 30))}, [r]) for r in results])
    seconds = {}
    for name, work in {"best": best, "round": lambda c: c.get_next_trials(5)}.items():
        start = time.process_time()
        work(client)
        seconds[name] = time.process_time() - start
    return seconds | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=1000, help="lower ones chose the design")
    parser.add_argument("--trials", type=int, nargs="*", default=[1000, 3000], help="to be timed")


def main(arguments: argparse.Namespace) -> None:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    cases = [
        {"world": world, "null": null, "seed": seed}
        for seed in seeds
        for world in WORLDS
        for null in (True, False)
    ]
    runs = pd.DataFrame(run_all("ab_test", simulate, cases))
    rules = ["raw maximum", "largest lift"]
    runs[rules] = runs[rules].sub(runs["regret"], axis=0)
    null, real = (runs[runs["null"] == n].groupby("world", sort=False) for n in (True, False))
    table = {
        "false winners": null["claimed"].mean(),
        "covered": real["covered"].mean(),
        "winners found": real["claimed"].mean(),
        "regret": real["regret"].mean(),
        **{f"more regret, {rule}": real[rule].agg(interval) for rule in rules},
    }
    show("The pick, and the 95% interval of its lift over the control", pd.DataFrame(table))
    show("CPU seconds by trials", pd.DataFrame({n: timings(n) for n in arguments.trials}).T)
