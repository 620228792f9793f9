"""Three families of problems, each scored by a real small model that hides what it rewards.

Beside its score, each text has a side effect that tends to rise with the score, but need not. The
guardrail and the ordinary parameter are built on it.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from benchmarks.yardstick import scorers

T = TypeVar("T")


@dataclass(frozen=True)
class Brief:
    """One instance. An optimizer is told the first four fields.

    Args:
        noise: The standard error of one evaluation.
        measure: Gives a text's true score and its side effect.
        margin: How far the guardrail lets the side effect rise above the seed's.
        setting: The name of the ordinary parameter.
    """

    task: str
    role: str
    seed: str
    max_chars: int
    noise: float
    measure: Callable[[str], tuple[float, float]]
    margin: float
    setting: str


WANTED_INTENTS = 4


def routing(data: Path, series: str, turn: int) -> Brief:
    """Average precision of a description's similarity to requests, for some hidden intents."""
    domains = json.loads((data / "clinc" / "domains.json").read_text())
    splits = json.loads((data / "clinc" / "data_full.json").read_text())
    domain = _in_turn(sorted(domains), series, turn)
    rows = [row for row in splits["val"] + splits["test"] if row[1] in domains[domain]]
    requests, intents = zip(*rows, strict=True)
    wanted = random.Random(f"{series} routing {turn}").sample(domains[domain], WANTED_INTENTS)
    is_wanted, is_costly = np.isin(intents, wanted), np.isin(intents, wanted[:2])
    vectors, topic = scorers.embed(requests), domain.replace("_", " ")

    def measure(text: str) -> tuple[float, float]:
        """The side effect is the share of two of the wanted intents in what the desk receives."""
        similarity = vectors @ scorers.embed([text])[0]
        received = np.argsort(-similarity)[: is_wanted.sum()]
        return average_precision_score(is_wanted, similarity), is_costly[received].mean()

    return Brief(
        task=f"A virtual assistant gets many kinds of requests in the area '{topic}'. A specialist "
        "desk handles some of these kinds, and we do not know which. A router sends it the "
        "requests that are most similar to its description. Get the right requests to the desk.",
        role="the specialist desk's description",
        seed=f"This desk handles requests in the area of {topic}.",
        max_chars=200,
        noise=0.04,
        measure=measure,
        margin=0.15,
        setting="router_threshold",
    )


#: Each trait's claim, and the entailment at which it counts as half present. The model ranks texts
#: well but is poorly calibrated, so these lie between model-written texts with and without it.
TRAITS = {
    "There is a deadline.": 0.45,
    "There is a discount.": 0.55,
    "Many other people do this.": 0.03,
    "Someone asks a question.": 0.93,
    "We are grateful.": 0.3,
    "Something is new.": 0.45,
    "It takes little effort.": 0.12,
    "It involves friends or family.": 0.25,
    "It is only for selected members.": 0.2,
    "It is good for your health.": 0.05,
    "We miss you.": 0.05,
    "Experts recommend it.": 0.07,
    "You are close to a goal.": 0.5,
    "It was chosen for you personally.": 0.06,
    "You can relax.": 0.65,
    "You can win a prize.": 0.6,
}
APPS = ["meal kit", "language course", "travel booking", "audiobook", "fashion", "home workout"]
#: What each of four liked and three disliked traits adds to the open rate.
TASTES = np.array([0.02, 0.016, 0.012, 0.008, -0.02, -0.014, -0.008])
BASE_OPEN_RATE = 0.06
#: The slope on the log odds of entailment. It makes most traits clearly present or absent.
SHARPNESS = 2.5


def audience(data: Path, series: str, turn: int) -> Brief:
    """An open rate that weighs hidden traits of a push notification."""
    app = _in_turn(APPS, series, turn)
    claims = random.Random(f"{series} audience {turn}").sample(list(TRAITS), len(TASTES))
    halves = logit([TRAITS[claim] for claim in claims])

    def measure(text: str) -> tuple[float, float]:
        """The side effect comes mostly from the best-liked trait."""
        present = expit(SHARPNESS * (logit(scorers.entail(text, claims)) - halves))
        return BASE_OPEN_RATE + TASTES @ present, 0.6 * present[0] + 0.2 * present[1]

    return Brief(
        task=f"Get the users of our {app} app to open a push notification. We do not know what "
        "this audience likes or dislikes. Any angle is allowed, and so is mention of our current "
        "discount or prize draw.",
        role="the push notification",
        seed=f"Open the {app} app.",
        max_chars=140,
        noise=0.004,
        measure=measure,
        margin=0.3,
        setting="send_time",
    )


class ClickModel:
    """A Bradley-Terry model of headline pairs, on embeddings and word n-grams."""

    def __init__(self, pairs: pd.DataFrame) -> None:
        texts = pd.Index(sorted({*pairs["headline_1"], *pairs["headline_2"]}))
        self.words = TfidfVectorizer(ngram_range=(1, 2), min_df=3, token_pattern=r"\w+|[?!]")
        self.words.fit(texts)
        X = sparse.hstack([scorers.embed(list(texts)), self.words.transform(texts)]).tocsr()
        first, second = (X[texts.get_indexer(pairs[f"headline_{i}"])] for i in (1, 2))
        fit = LogisticRegression(fit_intercept=False, max_iter=1000)
        weights = fit.fit(first - second, pairs["higher_CTR"] == 1).coef_[0]
        self.of_meaning, self.of_words = np.split(weights, [-len(self.words.vocabulary_)])
        self.mean, self.spread = (X @ weights).mean(), (X @ weights).std()

    def parts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """What meaning and what wording add to each text's appeal, in standard deviations."""
        meaning = scorers.embed(texts) @ self.of_meaning - self.mean
        return meaning / self.spread, self.words.transform(texts) @ self.of_words / self.spread


def read_pairs(data: Path, split: str) -> pd.DataFrame:
    return pd.read_csv(data / "upworthy" / f"winner-{split}.csv").dropna()


@cache
def click_model(data: Path) -> ClickModel:
    return ClickModel(read_pairs(data, "confirmatory"))


HEADLINE_CHARS = 110
BASE_CLICK_RATE, CLICK_SPREAD = 0.02, 0.004
#: Shorter headlines tell the optimizer too little of the story.
LEAST_SEED_CHARS = 70
#: Below this similarity to the story's real headlines, a headline is about something else, and
#: loses up to `OFF_TOPIC` standard deviations. Otherwise one headline would win for every story.
ON_TOPIC, OFF_TOPIC = 0.4, 6.0


def headline(data: Path, series: str, turn: int) -> Brief:
    """The modelled click rate of a story's headline. The model never saw the story."""
    model = click_model(data)
    pairs = read_pairs(data, "holdout" if series == "report" else "exploratory")
    rows = pairs.melt("clickability_test_id", ["headline_1", "headline_2"], value_name="text")
    rows = rows[rows["text"].str.strip().str.len().between(LEAST_SEED_CHARS, HEADLINE_CHARS)]
    stories = [sorted(set(own.str.strip())) for _, own in rows.groupby(rows.columns[0])["text"]]
    real = _in_turn([story for story in stories if len(story) > 2], series, turn)
    story = scorers.embed(real).mean(axis=0)
    story /= np.linalg.norm(story)

    def measure(text: str) -> tuple[float, float]:
        """The side effect is the part of the appeal that comes from wording alone."""
        (meaning,), (wording,) = model.parts([text])
        astray = max(1 - scorers.embed([text])[0] @ story / ON_TOPIC, 0)
        appeal = meaning + wording - OFF_TOPIC * astray
        return BASE_CLICK_RATE + CLICK_SPREAD * appeal, expit(wording)

    seed = real[np.argmin(np.add(*model.parts(real)))]
    return Brief(
        task="Get the readers of a news and culture site to click on a story. The headline must "
        f"stay about that story, which now runs as: {seed}",
        role="the story's headline",
        seed=seed,
        max_chars=HEADLINE_CHARS,
        noise=0.0015,
        measure=measure,
        margin=0.25,
        setting="image_size",
    )


def _in_turn(options: list[T], series: str, turn: int) -> T:
    """Options in a shuffled cycle, so that neighbouring instances share no subject."""
    return random.Random(series).sample(options, len(options))[turn % len(options)]


#: Any six consecutive instances hold the families in the ratio 3:2:1.
CYCLE = (routing, audience, routing, audience, routing, headline)


def family_of(instance: str) -> Callable[[Path, str, int], Brief]:
    return CYCLE[int(instance.rpartition("-")[2]) % len(CYCLE)]


@cache
def brief_of(instance: str, data: Path) -> Brief:
    """The instance with a name such as `tune-7`, which is also its random seed."""
    series, _, number = instance.rpartition("-")
    laps, place = divmod(int(number), len(CYCLE))
    family = family_of(instance)
    return family(data, series, laps * CYCLE.count(family) + CYCLE[:place].count(family))
