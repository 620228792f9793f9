"""What a method works with: writers, the rater, the surrogate, the journal and randomness."""

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

import numpy as np
from botorch.utils.sampling import manual_seed
from numpy.typing import NDArray

from ax_elicit.core.history import History
from ax_elicit.core.method import Surrogate
from ax_elicit.core.ordinary import Arm, Ordinary
from ax_elicit.core.run import Run
from ax_elicit.llm import Caller
from ax_elicit.space.features import distinct
from ax_elicit.space.past import past_effects
from ax_elicit.space.ratings import Job
from ax_elicit.state.records import Candidate, Draft, Feature, Plan, Round, Space, as_seed, digest
from ax_elicit.writing.brief import Brief
from ax_elicit.writing.judge import Judge
from ax_elicit.writing.text import NAMED_BY_USER
from ax_elicit.writing.writer import Order, Rejection, Writer


@dataclass(frozen=True)
class Context:
    """The tools for one step of a search. Its methods take the `name` of a text.

    Attributes:
        run: The setup, the journal, and the ratings and features so far.
        fit: Gives the surrogate, fitted to the results in the latest round's space.
        round: The round under way. That of the first batch is 0.
        opening: Whether the next arm belongs to a first batch, which needs no model.
        carried: The unused arms of earlier plans that will compete with a new plan's.

    Example:
        >>> def plan(self, history, context, n):
        ...     order = Order("Be brief.", "shorten", count=n, enough=n)
        ...     return context.write(lambda name: [order], n)
    """

    run: Run
    history: History
    ordinary: Ordinary
    fit: Callable[[], Surrogate]
    round: int
    opening: bool = False
    carried: Sequence[Arm] = ()

    def seed(self, *purpose: object) -> str:
        """A seed that is the same when unfinished work is taken up again, and new afterwards."""
        return digest(self.run.setup.random_seed, len(self.run.journal.all(Plan)), *purpose)

    def rng(self, *purpose: object) -> random.Random:
        return random.Random(self.seed(*purpose))

    def seed_torch(self, *purpose: object) -> AbstractContextManager[None]:
        return manual_seed(as_seed(self.seed(*purpose)))

    @property
    def caller(self) -> Caller:
        return self.run.connect().caller(self.round, self.seed("replies", self.run.setbacks))

    def brief(self, name: str) -> Brief:
        setup = self.run.setup
        return Brief(setup.task, setup.texts[name].description or name, str(self.history.goal))

    def judge(self, name: str) -> Judge:
        return self.run.connect().judge(self.caller, self.history.rules[name])

    def writer(self, name: str) -> Writer:
        """A writer that obeys the text's rules, and repeats no text that it knows of."""
        history, rules = self.history, self.history.rules[name]
        leaders = history.leaders(name)
        vetoed = [
            Rejection(rules.view(text), rejected.reason or "none given")
            for rejected in history.rejected
            if (text := str(rejected.arm[name])) not in leaders
        ]
        taken = [*history.values(name), *(arm[name] for arm in self.carried)]
        taken += [row.text for row in self.run.past(name)]
        # Edits of a text that breaks a rule would break it too.
        leader = next((t for t in leaders if not self.run.fault(rules, t)), rules.original)
        return Writer(self.caller, self.judge(name), self.brief(name), taken, vetoed, leader)

    def rate(
        self,
        name: str,
        sets: Sequence[Sequence[Feature]],
        texts: Sequence[str],
        judged: Sequence[str] = (),
        batch: int | None = None,
    ) -> None:
        """Get the missing ratings of `texts`, in requests of its own for each set of features.

        The texts `judged` get their verdicts in the same requests.
        """
        run, rules = self.run, self.history.rules[name]
        run.ratings.measure(rules, texts)
        jobs = [Job(features, list(map(rules.view, texts))) for features in sets]
        if any(run.ratings.missing(jobs)):
            batch = batch or run.setup.method.surrogate_settings.rating_batch
            unjudged = run.verdicts.lacking(rules, judged)
            run.ratings.fill(run.connect().rater(self.caller, rules, batch, unjudged), jobs)

    def embed(
        self, name: str, texts: Sequence[str], judge: bool = False, batch: int | None = None
    ) -> NDArray[np.float64]:
        """The `len(texts) x d` ratings on the features in use. New texts cost a request."""
        features = self.run.features(name)
        self.rate(name, [features], texts, texts if judge else (), batch)
        return self.run.ratings.lookup(features, list(map(self.history.rules[name].view, texts)))

    def known_features(self, name: str) -> list[Feature]:
        """The features that the user has named."""
        return [feature.record for feature in self.history.rules[name].text.features]

    def with_known(self, name: str, space: Space | None) -> Space | None:
        """The space, with the user's own features in front and rated on the texts with results."""
        known = self.known_features(name)
        if space is None and not known:
            return None
        self.rate(name, [known], self.history.leaders(name))
        space = space or Space(features=[], error=1.0, defined_at=0)
        elicited = [feature for feature in space.features if feature.why != NAMED_BY_USER]
        return space.model_copy(update={"features": distinct([*known, *elicited])})

    def keep_space(self, name: str, space: Space) -> None:
        """Revise a text's space within the round under way."""
        latest = self.run.round or Round(index=0, key="", spaces={})
        self.run.journal.append(latest.model_copy(update={"spaces": latest.spaces | {name: space}}))

    def past_effects(self, name: str) -> NDArray[np.float64]:
        """See `past_effects`. It is for the features in use, and needs no LLM."""
        past, view = self.run.past(name), self.history.rules[name].view
        views = [view(row.text) for row in past]
        return past_effects(past, self.run.ratings.lookup(self.run.features(name), views))

    def quasi_random(self, n: int) -> list[Arm]:
        """The next `n` quasi-random values for the ordinary parameters."""
        return list(islice(self.ordinary.quasi_random(len(self.history.tried)), n))

    def write(self, orders: Callable[[str], Sequence[Order]], n: int) -> list[Candidate]:
        """Up to `n` candidates, from the `orders` for each text and quasi-random settings."""
        drafts = {
            name: [d for part in self.writer(name).write("draft", orders(name)) for d in part]
            for name in self.history.texts
        }
        return pair_up(drafts, self.quasi_random(n))


def pair_up(drafts: dict[str, list[Draft]], settings: Sequence[Arm]) -> list[Candidate]:
    """Candidates that pair settings and each text's drafts in order, as far as all of them go."""
    return [
        Candidate(parameters=arm, drafts={name: [d] for name, d in zip(drafts, own, strict=True)})
        for arm, *own in zip(settings, *drafts.values(), strict=False)
    ]
