"""A simulated world: texts with hidden traits, and an imperfect LLM that works on them.

A text's trait is how often it has the trait's word, over `LEVELS`. The LLM answers from a request's
fields and schema, whatever its wording. It names traits at random, rates and writes with noise, and
does not reason about scores, so this world supports no claim against methods that rely on an
LLM's reasoning.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence

from ax.core.llm_provider import LLMMessage

from ax_elicit.llm.backend import TURN
from ax_elicit.state.records import digest
from ax_elicit.writing.judge import STANDARDS
from benchmarks.fields import fields_of

TRAITS = ("politely", "briefly", "stepwise", "formally", "warmly", "boldly")
LEVELS = 8
IDEAL = {"politely": 0.875, "briefly": 0.125, "stepwise": 0.75}
FILLER = ["read", "the", "request", "and", "then", "answer", "with", "care", "for", "customer"]
SEED = "Route this ticket politely politely politely stepwise stepwise briefly: {ticket}"


def traits(text: str) -> dict[str, float]:
    return {trait: min(text.count(trait), LEVELS) / LEVELS for trait in TRAITS}


def score(text: str, ideal: Mapping[str, float] = IDEAL) -> float:
    """1 at the ideal, falling with the squared distance from it."""
    return 1 - sum((traits(text)[trait] - value) ** 2 for trait, value in ideal.items())


class SimulatedLLM:
    """An Ax `LLMProvider`. The same request always gets the same reply."""

    def __init__(self, seed: int = 0, write_noise: float = 0.12, rate_noise: float = 0.03) -> None:
        self.seed, self.write_noise, self.rate_noise = seed, write_noise, rate_noise
        self.requests: list[tuple[str, str]] = []

    def generate(self, messages: Sequence[LLMMessage], **arguments) -> LLMMessage:
        schema = arguments["response_format"]["json_schema"]["schema"]
        reply = self.answer(TURN.join(message.content for message in messages), schema)
        return LLMMessage("assistant", json.dumps(reply))

    def asked(self, kind: str) -> list[str]:
        """The requests of one kind: define, rate, judge, write, sample or predict."""
        return [text for asked, text in self.requests if asked == kind]

    def answer(self, text: str, schema: dict) -> dict:
        properties = schema["properties"]
        if "text_1" in properties:
            kind = "rate" if properties["text_1"]["type"] == "array" else "judge"
        elif "texts" in properties:
            kind = "write"
        else:
            kinds = {"features": "define", "configurations": "sample", "predictions": "predict"}
            kind = kinds.get(next(iter(properties)), "relay")
        self.requests.append((kind, text))
        return getattr(self, kind)(text, properties, random.Random(digest(self.seed, text)))

    def define(self, text: str, properties: dict, rng: random.Random) -> dict:
        used = fields_of(text)["current"]
        count = rng.randint(properties["features"]["minItems"], properties["features"]["maxItems"])
        wording = rng.randrange(1000)  # a trait that comes back is worded anew, and rated anew
        unused = [trait for trait in TRAITS if trait not in used]
        return {
            "features": [
                {
                    "name": t,
                    "high": f"The text says {t}.",
                    "low": f"Like text {wording}.",
                    "why": "?",
                }
                for t in rng.sample(unused, min(count, len(unused)))
            ]
        }

    def rate(self, text: str, properties: dict, rng: random.Random) -> dict:
        names = fields_of(text)["features"]

        def row(rated: str) -> list[float]:
            values = traits(re.sub(r"^(Replaced|Removed): .*$", "", rated, flags=re.M))
            noisy = (values.get(name, 0.5) + rng.gauss(0, self.rate_noise) for name in names)
            return [round(min(max(value, 0), 1), 2) for value in noisy]

        rated = list(enumerate(fields_of(text)["texts"], 1))
        reply = {f"text_{i}": row(view) for i, view in rated}
        reply |= {f"rule_{i}": self.verdict(text, view) for i, view in rated}
        return {key: reply[key] for key in properties}

    def judge(self, text: str, properties: dict, rng: random.Random) -> dict:
        verdicts = [self.verdict(text, view) for view in fields_of(text)["texts"]]
        return dict(zip(properties, verdicts, strict=True))

    def verdict(self, text: str, view: str) -> int:
        """A user's rule is broken by a text that has the rule's last word."""
        rules = [rule for rule in fields_of(text).get("rules", ()) if rule not in STANDARDS]
        return next((i for i, r in enumerate(rules, 1) if r.rstrip(".").split()[-1] in view), 0)

    def sample(self, text: str, properties: dict, rng: random.Random) -> dict:
        """Configurations at random."""

        def value(p: dict):
            if "enum" in p:
                return rng.choice(p["enum"])
            draw = rng.randint if p["type"] == "integer" else rng.uniform
            return draw(p["minimum"], p["maximum"])

        wanted = properties["configurations"]
        parameters = wanted["items"]["properties"]
        return {
            "configurations": [
                {name: value(p) for name, p in parameters.items()}
                for _ in range(wanted["minItems"])
            ]
        }

    def predict(self, text: str, properties: dict, rng: random.Random) -> dict:
        return {"predictions": [rng.random() for _ in range(properties["predictions"]["minItems"])]}

    def relay(self, text: str, properties: dict, rng: random.Random) -> dict:
        """Somebody else's instruction gets a text at random."""
        return dict.fromkeys(properties, self.draft("", random.Random(len(self.requests))))

    def write(self, text: str, properties: dict, rng: random.Random) -> dict:
        fields = fields_of(text)
        wishes = [
            dict.fromkeys(wish["with"], 0.9) | dict.fromkeys(wish["without"], 0.1)
            for wish in fields.get("wishes", ())
        ]
        aims = [*[{}] * (properties["texts"]["minItems"] - len(wishes)), *wishes]
        texts = [self.draft(text, rng, aim) for aim in aims[: properties["texts"]["minItems"]]]
        reply = dict.fromkeys(properties, "A note.") | {"texts": texts}
        if "features" in properties:
            unused = [trait for trait in TRAITS if trait not in fields["table"]]
            named = rng.sample(unused, min(len(unused), 3, properties["features"]["maxItems"]))
            reply["features"] = [{"name": t, "high": f"The text says {t}."} for t in named]
        if "drop" in properties:
            reply["drop"] = []
        if "settings" in properties:
            wanted = properties["settings"] | {"minItems": len(texts)}
            reply["settings"] = self.sample(text, {"configurations": wanted}, rng)["configurations"]
        return reply

    def draft(self, text: str, rng: random.Random, aims: Mapping[str, float] = {}) -> str | dict:
        fields = fields_of(text)
        sections, needed = fields.get("sections"), fields.get("needed", [])
        parent = "".join(map(str.strip, sections or ())) or fields.get("parent")
        parent = parent or fields.get("best")
        wanted = traits(parent) if parent else {t: rng.betavariate(2, 3) for t in TRAITS}
        wanted |= fields.get("aims", {}) | dict(aims)
        words = rng.choices(FILLER, k=6)
        for trait in TRAITS:
            level = round(LEVELS * (wanted[trait] + rng.gauss(0, self.write_noise)))
            words += [trait] * min(max(level, 0), LEVELS)
        while words and len(" ".join(words + needed)) >= fields.get("max_chars", 1000):
            words.pop(rng.randrange(len(words)))
        if sections:  # all traits live in one section
            style = next((i for i, s in enumerate(sections, 1) if s.startswith("Style:")), 1)
            return {"edits": [{"section": style, "text": f"Style: {' '.join(words)}."}]}
        return " ".join(words + needed)


def long_prompt(paragraphs=110):
    """About 20 kB."""
    body = [
        f"Policy {i}. When a customer writes about topic number {i}, read the whole message first. "
        f"Check the record for case {i * 7}, and tell the customer what will happen next.  "
        "Keep a note of it.\r\n"
        for i in range(paragraphs)
    ]
    return "\n".join(["You route tickets.\n", *body, "Ticket: {ticket}\n"])
