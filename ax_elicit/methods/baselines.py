"""The methods that ReElicit is compared with. They leave ordinary parameters quasi-random."""

import random
from dataclasses import dataclass

from ax_elicit.core.context import Context
from ax_elicit.core.history import History
from ax_elicit.llm import quote
from ax_elicit.methods.base import Method, register
from ax_elicit.methods.opening import diverse
from ax_elicit.settings import Count
from ax_elicit.state.records import Candidate, as_seed
from ax_elicit.writing.brief import sample_history
from ax_elicit.writing.writer import Order


@register
@dataclass(frozen=True, kw_only=True)
class APE(Method):
    """Diverse texts from the task description alone.

    Example:
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=APE())
    """

    name = "ape"

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        return context.write(lambda name: [diverse(n, [], "from the task alone")], n)


@register
@dataclass(frozen=True, kw_only=True)
class OPRO(Method):
    """Show the history from worst to best, and ask for better texts.

    Example:
        >>> method = OPRO(history=20)
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=method)
    """

    name = "opro"

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        def orders(name: str) -> list[Order]:
            shown = sample_history(history.examples(name), self.history, _rng(context, name))
            instruction = "Write texts that will do better than all of those tested."
            return [Order(instruction, "beat the history", n, n, examples=shown)]

        return context.write(orders, n)


CRITIQUE = (
    'It is the best so far. Under "analysis", say briefly what sets the better texts apart from '
    'the worse. Under "critique", say briefly what holds this one back. Then write variants of it '
    "that act on the critique."
)


@register
@dataclass(frozen=True, kw_only=True)
class TextGrad(Method):
    """Analyze the history, critique the best text and write variants of it, in one request.

    Example:
        >>> method = TextGrad(history=20)
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=method)
    """

    name = "textgrad"

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        def orders(name: str) -> list[Order]:
            shown = sample_history(history.examples(name), self.history, _rng(context, name))
            best, notes = history.leaders(name)[0], ("analysis", "critique")
            return [Order(CRITIQUE, "act on a critique", n, n, best, shown, notes=notes)]

        return context.write(orders, n)


MUTATIONS = {
    "clearer": "Rewrite it so that it is clearer and more precise.",
    "explicit reasoning": "Rewrite it so that it makes the reasoning it calls for explicit.",
    "shorter": "Rewrite it so that it is shorter and keeps what matters.",
}
#: One arm at a time, crossings keep the share that they have in the published batch of five.
CROSSING_SHARE = 0.2


@register
@dataclass(frozen=True, kw_only=True)
class PromptBreeder(Method):
    """Mutate and cross the best texts.

    Args:
        population: How many of the best they are drawn from.

    Example:
        >>> method = PromptBreeder(population=10)
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", method=method)
    """

    name = "promptbreeder"

    population: Count = 20

    def plan(self, history: History, context: Context, n: int) -> list[Candidate]:
        def orders(name: str) -> list[Order]:
            parents, rng = history.examples(name)[-self.population :], _rng(context, name)
            crosses = len(parents) > 1 and (n > 1 or rng.random() < CROSSING_SHARE)
            bred = [
                Order(instruction, f"mutation: {kind}", parent=rng.choice(parents).text)
                for kind, instruction in rng.choices(list(MUTATIONS.items()), k=n - crosses)
            ]
            if crosses:
                first, second = rng.sample(parents, 2)
                instruction = f"Combine its strengths with those of this text: {quote(second.view)}"
                bred.append(Order(instruction, "crossing", parent=first.text))
            return bred

        return context.write(orders, n)


def _rng(context: Context, name: str) -> random.Random:
    return random.Random(as_seed(context.seed("orders", name)))
