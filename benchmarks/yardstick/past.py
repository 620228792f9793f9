"""An export of earlier campaigns on other content, for the same readers or for their opposites."""

import json
import random
from pathlib import Path

import pandas as pd

from benchmarks.yardstick.families import family_of
from benchmarks.yardstick.problems import BATCH, TEXT, Problem

#: The direction of the earlier readers' tastes, by the name of the method that is given them.
KINDS = {"elicit-related": 1, "elicit-misleading": -1}
WEEKS = 12
#: The spread of the weeks' base rates, in standard errors.
BASE_SPREAD = 5


def write_past(problem: Problem, results: Path, sign: int, path: Path) -> Path:
    """Its texts are those that `chat` wrote for the same role in the tuning instances."""
    texts = {
        row["arm"][TEXT]
        for file in sorted(results.glob("chat/tune-*.plain.json"))
        for run in [json.loads(file.read_text("utf-8"))]
        if family_of(run["instance"]) is family_of(problem.instance)
        for row in run["evaluations"]
        if row["arm"][TEXT]
    }
    if len(texts) < WEEKS * BATCH:
        raise ValueError(f"{results} needs finished runs of chat on tune:0-11 first.")
    rng = random.Random(f"{problem.instance} past")
    bases = [rng.gauss(0, BASE_SPREAD * problem.sem) for _ in range(WEEKS)]
    rows = [
        {
            "Week": i // BATCH + 1,
            "Prompt": text,
            "Score": bases[i // BATCH]
            + rng.gauss(sign * problem.brief.measure(text)[0], problem.sem),
        }
        for i, text in enumerate(rng.sample(sorted(texts), WEEKS * BATCH))
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).round(5).to_csv(path, index=False)
    return path
