"""The methods that ReElicit is compared with. Each turns a history into orders for the writer."""

import random
from collections.abc import Sequence

from ax_elicit.history import Example, sample_history
from ax_elicit.llm import quote
from ax_elicit.methods import OPRO, Method, PromptBreeder, TextGrad
from ax_elicit.writing.orders import opening
from ax_elicit.writing.writer import Order

MUTATIONS = {
    "clearer": "Rewrite it so that it is clearer and more precise.",
    "explicit reasoning": "Rewrite it so that it makes the reasoning it calls for explicit.",
    "shorter": "Rewrite it so that it is shorter and keeps what matters.",
}


def orders(
    method: Method, history: Sequence[Example], count: int, rng: random.Random
) -> list[Order]:
    """The orders for `count` texts, given a history from worst to best."""
    examples = sample_history(history, method.history, rng)
    match method:
        case OPRO():
            wish = "Write texts that will do better than all of those tested."
            return [Order(wish, "beat the history", count, count, examples=examples)]
        case TextGrad():
            wish = (
                'It is the best so far. Under "analysis", say briefly what sets the better texts '
                'apart from the worse. Under "critique", say briefly what holds this one back. '
                "Then write variants of it that act on the critique."
            )
            reason, best = "act on a critique", history[-1].text
            notes = ("analysis", "critique")
            return [Order(wish, reason, count, count, best, examples, notes=notes)]
        case PromptBreeder():
            return _breed(history[-method.population :], count, rng)
    return [opening(count, [], "from the task alone")]


def _breed(population: Sequence[Example], count: int, rng: random.Random) -> list[Order]:
    # One at a time, crossings keep the share that they have in a batch of five.
    crossings = int(len(population) > 1 and (count > 1 or rng.random() < 0.2))
    bred = [
        Order(wish, f"mutation: {name}", parent=rng.choice(population).text)
        for name, wish in rng.choices(list(MUTATIONS.items()), k=count - crossings)
    ]
    if crossings:
        first, second = rng.sample(population, 2)
        wish = f"Combine its strengths with those of this text: {quote(second.view)}"
        bred.append(Order(wish, "crossing", parent=first.text))
    return bred
