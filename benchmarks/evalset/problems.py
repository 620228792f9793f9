"""Two kinds of problems on CLINC150's requests. Each class of request hides several intents."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.evalset import labeler
from benchmarks.yardstick import scorers

Arm = Mapping[str, str]
Example = dict[str, str]

SEARCH_EXAMPLES = 150
DESKS = ("desk_a", "desk_b", "desk_c")
#: These domains have no subject that a seed could name.
LEFT_OUT = {"meta", "small_talk"}


@dataclass(frozen=True)
class Problem:
    """One instance. A method sees neither `test` nor `answer`.

    Args:
        roles: What each text is for, by its name.
        field: The key of an example's right answer.
        answer: Gives an arm's answer to each request.
        feedback: A template with the fields `given` and `right`.
    """

    instance: str
    task: str
    roles: dict[str, str]
    seed: dict[str, str]
    max_chars: int
    search: list[Example]
    test: list[Example]
    field: str
    answer: Callable[[Arm, Sequence[str]], list[str]]
    feedback: str

    @property
    def random_seed(self) -> int:
        return random.Random(self.instance).getrandbits(31)

    def evaluate(self, arm: Arm, example: Example) -> tuple[str, float, str]:
        """One evaluator call: the answer, its score and the feedback."""
        (given,), right = self.answer(arm, [example["request"]]), example[self.field]
        return given, float(given == right), self.feedback.format(given=given, right=right)

    def test_score(self, arm: Arm) -> float:
        given = self.answer(arm, [example["request"] for example in self.test])
        return float(np.mean(np.equal(given, [example[self.field] for example in self.test])))


def desks(instance: str, data: Path) -> Problem:
    """Three descriptions route each request to the desk whose embedding is nearest."""
    areas, intents = draw_intents(instance, data, DESKS, each=4)
    search, test = draw_examples(instance, data, intents, "desk", tests=300)
    known = [example["request"] for example in search + test]
    vectors = dict(zip(known, scorers.embed(known), strict=True))
    embed = cache(lambda text: scorers.embed([text])[0])

    def route(arm: Arm, requests: Sequence[str]) -> list[str]:
        centers = np.array([embed(arm[desk]) for desk in DESKS])
        return [DESKS[np.argmax(centers @ vectors[request])] for request in requests]

    return Problem(
        instance,
        task="A virtual assistant passes each request to one of three desks: the one whose "
        "description is most similar to the request, by a small sentence embedding model. Each "
        "desk is in charge of several kinds of requests, which may be unrelated. Write the "
        "descriptions so that requests reach the right desk.",
        roles={desk: f"the description of {desk}" for desk in DESKS},
        seed={desk: f"This desk handles some requests about {areas[desk]}." for desk in DESKS},
        max_chars=300,
        search=search,
        test=test,
        field="desk",
        answer=route,
        feedback="It went to {given}, and belongs to {right}.",
    )


def prompt(instance: str, data: Path) -> Problem:
    """One instruction tells a small language model how to label each request."""
    _, intents = draw_intents(instance, data, labeler.LABELS, each=3)
    search, test = draw_examples(instance, data, intents, "label", tests=200)
    labeler.load()
    return Problem(
        instance,
        task="A small language model (flan-t5-base) reads a request to a virtual assistant, then "
        "an instruction, and answers with whichever of the labels A, B and C it finds the most "
        "probable. Each label stands for several kinds of requests, which may be unrelated. Write "
        "the instruction so that requests get the right label.",
        roles={"instruction": "the instruction that follows the request"},
        seed={"instruction": "Which label fits this request? Answer A, B or C."},
        max_chars=400,
        search=search,
        test=test,
        field="label",
        answer=lambda arm, requests: labeler.label(arm["instruction"], requests),
        feedback="The model answered {given}, and the right label is {right}.",
    )


KINDS = (desks, prompt)


def kind_of(instance: str) -> Callable[[str, Path], Problem]:
    return KINDS[int(instance.rpartition("-")[2]) % len(KINDS)]


def draw_intents(
    instance: str, data: Path, classes: Sequence[str], each: int
) -> tuple[dict[str, str], dict[str, str]]:
    """Each class's area, and each intent's class.

    A class has one intent from its own area. Its others come from any of the classes' areas.
    """
    rng, domains = random.Random(f"{instance} intents"), _read(data / "clinc" / "domains.json")
    areas = rng.sample(sorted(domains.keys() - LEFT_OUT), len(classes))
    firsts = [rng.choice(domains[area]) for area in areas]
    others = [intent for area in areas for intent in domains[area] if intent not in firsts]
    drawn = firsts + rng.sample(others, (each - 1) * len(classes))
    return (
        {name: area.replace("_", " ") for name, area in zip(classes, areas, strict=True)},
        {intent: classes[n % len(classes)] for n, intent in enumerate(drawn)},
    )


def draw_examples(
    instance: str, data: Path, intents: Mapping[str, str], field: str, tests: int
) -> tuple[list[Example], list[Example]]:
    """Search examples from CLINC's training split, and test examples from its other two."""
    rng, splits = random.Random(f"{instance} examples"), _read(data / "clinc" / "data_full.json")
    search = {text: intents[i] for text, i in splits["train"] if i in intents}
    rows = splits["val"] + splits["test"]
    test = {text: intents[i] for text, i in rows if i in intents and text not in search}

    def sample(pool: dict[str, str], count: int) -> list[Example]:
        return [{"request": text, field: pool[text]} for text in rng.sample(list(pool), count)]

    return sample(search, SEARCH_EXAMPLES), sample(test, tests)


@cache
def _read(path: Path) -> dict[str, list]:
    return json.loads(path.read_text(encoding="utf-8"))
