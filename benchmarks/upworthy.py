"""People's real clicks: learn from pairs of headlines with `past=`, and predict other pairs.

The data is the Upworthy Research Archive (Matias et al. 2021, CC BY 4.0), as paired in
github.com/DDDOH/LLM_News.
"""

import argparse
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from ax.api.client import Client
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV

import ax_elicit
from ax_elicit.llm import template
from ax_elicit.llm.each import Question, ask_each
from ax_elicit.methods import Elicit, steps
from ax_elicit.methods.elicit.thinking import ADDED
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.text_adapter import context_of
from benchmarks.runner import run_all
from benchmarks.summary import interval, show
from benchmarks.yardstick import relay

TASK = "Get the readers of a news and culture site to click on a story."
METHODS = ["past", "guess", "ngrams"]
GUESS = template("""
Each line has two headlines that a news and culture site tested against each other for one story.

{% for text in texts %}
text_{{ loop.index }}: {{ text }}
{% endfor %}

Reply with JSON only: for each of the {{ texts | length }} lines, which headline got more clicks, \
1 or 2, as in {"text_1": <1 or 2>, ...}
""")


def pairs(path: Path, count: int) -> pd.DataFrame:
    """One pair from each of `count` tests, with the winner on a random side."""
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    table = table.drop_duplicates("clickability_test_id").head(count)
    swap = np.random.default_rng(0).random(len(table)) < 0.5
    one, two = table["headline_1"], table["headline_2"]
    first_wins = (table["higher_CTR"] == 1) != swap
    return pd.DataFrame({"a": one.where(~swap, two), "b": two.where(~swap, one), "won": first_wins})


@contextmanager
def opened(llm: str, method: str):
    if not llm.startswith("relay:"):
        yield ax_elicit.LLM(llm)
        return
    queue = Path(llm.removeprefix("relay:"), f"upworthy.{method}")
    relay.open_queue(queue, [method])
    yield ax_elicit.LLM(relay.Relay(queue, method), timeout=86_400)
    relay.announce(queue, [])


def context_with(llm: ax_elicit.LLM, past: list[Path]):
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(objective="score")
    texts = [ax_elicit.Text("headline", description="the story's headline", template="none")]
    ax_elicit.configure(client, task=TASK, llm=llm, texts=texts, past=past, random_seed=0)
    return context_of(experiment_of(client))


def by_past(llm: ax_elicit.LLM, train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, dict]:
    rows = [
        {"Test": f"test {i}", "Headline": text, "Score": int(won)}
        for i, pair in enumerate(train.itertuples())
        for text, won in [(pair.a, pair.won), (pair.b, not pair.won)]
    ]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(rows).to_csv(path := Path(folder, "past.csv"), index=False)
        context = context_with(llm, [path])
    steps.learn_from_past(context, "headline", Elicit.features - ADDED)
    effects = context.past_effects("headline")
    a, b = np.split(context.embed("headline", [*test["a"], *test["b"]]) @ effects[:, 0], 2)
    names = [feature.name for feature in context.run.features("headline")]
    return a - b, {"effects": dict(zip(names, effects.round(2).tolist(), strict=True))}


def by_guess(llm: ax_elicit.LLM, test: pd.DataFrame) -> np.ndarray:
    lines = [f"1. {pair.a!r} 2. {pair.b!r}" for pair in test.itertuples()]
    question = Question(GUESS, {}, {"text": Literal[1, 2]}, lines, answer_tokens=8)
    answers = {}
    for _, found in ask_each(context_with(llm, []).caller, "guess", [question], 50):
        answers |= found
    return np.array([1.5 - answers[line]["text"] for line in lines])


def by_ngrams(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    words.fit([*train["a"], *train["b"]])
    X, held_out = (words.transform(t["a"]) - words.transform(t["b"]) for t in (train, test))
    return (
        LogisticRegressionCV(fit_intercept=False).fit(X, train["won"]).decision_function(held_out)
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--llm", required=True, help="a model's name, or relay:FOLDER")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--pairs", type=int, default=300)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds upworthy/")


def main(options: argparse.Namespace) -> None:
    def run(method: str, llm: str, count: int) -> dict:
        train, test = (
            pairs(options.data / f"upworthy/winner-{split}.csv", count)
            for split in ("exploratory", "holdout")
        )
        found = {}
        if method == "ngrams":
            leads = by_ngrams(train, test)
        else:
            with opened(options.llm, method) as model:
                leads, found = (
                    by_past(model, train, test) if method == "past" else (by_guess(model, test), {})
                )
        # A tie counts as half right.
        return found | {"right": ((1 + np.sign(leads) * np.where(test["won"], 1, -1)) / 2).tolist()}

    llm = options.llm.partition(":")[0] if options.llm.startswith("relay:") else options.llm
    cases = [{"method": method, "llm": llm, "count": options.pairs} for method in options.methods]
    right = pd.DataFrame({r["method"]: r["right"] for r in run_all("upworthy", run, cases)})
    table = {"right": right.apply(interval)}
    if "past" in right:
        table["past, less this"] = right.rsub(right["past"], axis=0).apply(interval)
    show("Share of held-out pairs predicted", pd.DataFrame(table))
