"""From target vectors to texts."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from ax.core.types import TParameterization

from ax_elicit.history import Example, sample_history
from ax_elicit.methods import Paper
from ax_elicit.plugin.briefing import Briefing
from ax_elicit.plugin.journal import Slot
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.plugin.transform import Embedding
from ax_elicit.space.ratings import Job
from ax_elicit.writing import orders
from ax_elicit.writing.writer import Draft

#: Variations start from this many of the best texts, in turn.
PARENTS = 3


def realize(
    results: Results,
    embeddings: Mapping[str, Embedding],
    method: Paper,
    slots: Sequence[Slot],
    pending: Sequence[TParameterization],
) -> list[Slot]:
    """The slots with drafts for each of their targets. A slot may end up with none."""
    drafts = {}
    for name in slots[0].targets:
        realizer = _Realizer(results, embeddings[name], method, pending)
        drafts[name] = realizer.realize([slot.targets[name] for slot in slots])
    return [
        slot.model_copy(update={"drafts": {name: found[i] for name, found in drafts.items()}})
        for i, slot in enumerate(slots)
    ]


class _Realizer:
    def __init__(
        self,
        results: Results,
        embedding: Embedding,
        method: Paper,
        pending: Sequence[TParameterization],
    ) -> None:
        self._run = Run.of(results.experiment)
        self._embedding = embedding
        self._method = method
        self._briefing = Briefing(results, embedding.name)
        self._writer = self._briefing.writer(pending)
        self._rng = random.Random(self._run.seed("realize", embedding.name))
        history = self._briefing.history
        ratings = embedding.ratings([example.text for example in history]).round(2)
        self._history = [
            example.noting(ratings=row) if row else example
            for example, row in zip(history, ratings.tolist(), strict=True)
        ]

    def realize(self, targets: Sequence[Sequence[float]]) -> list[list[Draft]]:
        method = self._method
        drafts = self._vary(targets) if method.rank_drafts else self._draft(targets)
        for _ in range(method.refinements):
            drafts = self._refine(targets, drafts)
        if method.rank_drafts and method.bo:
            return drafts
        return [self._by_gap(*pair)[:1] for pair in zip(targets, drafts, strict=True)]

    def _sample(self) -> list[Example]:
        return sample_history(self._history, self._method.history, self._rng)

    def _vary(self, targets: Sequence[Sequence[float]]) -> list[list[Draft]]:
        """One request a target, for several variations of a leading text."""
        examples, parents = self._sample(), self._briefing.leaders[:PARENTS]
        features, count = self._embedding.features, self._method.drafts
        first = self._rng.randrange(len(parents)) if len(targets) < len(parents) else 0
        return self._writer.write(
            "draft",
            [
                orders.toward(features, target, examples, count, parents[i % len(parents)])
                for i, target in enumerate(targets, first)
            ],
            self._rate,
        )

    def _draft(self, targets: Sequence[Sequence[float]]) -> list[list[Draft]]:
        """One request a draft, each with its own sample of the history."""
        features, n = self._embedding.features, self._method.drafts
        wanted = [
            orders.toward(features, target, self._sample(), 1, None)
            for target in targets
            for _ in range(n)
        ]
        found = self._writer.write("draft", wanted, self._rate)
        return [[d for one in found[i : i + n] for d in one] for i in range(0, len(found), n)]

    def _refine(
        self, targets: Sequence[Sequence[float]], drafts: list[list[Draft]]
    ) -> list[list[Draft]]:
        """Rewrite the nearest draft of each target that is not yet met."""
        wanted = {}
        for i, (target, own) in enumerate(zip(targets, drafts, strict=True)):
            if own and self._gap(target, nearest := self._by_gap(target, own)[0]) > (
                self._method.tolerance
            ):
                ratings = self._embedding.ratings([nearest.text])[0].tolist()
                wanted[i] = orders.closer(
                    self._embedding.features, target, self._sample(), nearest.text, ratings
                )
        rewrites = self._writer.write("refine", list(wanted.values()), self._rate, optional=True)
        added = dict(zip(wanted, rewrites, strict=True))
        return [own + added.get(i, []) for i, own in enumerate(drafts)]

    def _rate(self, texts: Sequence[str]) -> None:
        views = [self._briefing.rules.view(text) for text in texts]
        batch = None if self._method.rank_drafts else 1
        self._run.rate(self._embedding.name, [Job(self._embedding.features, views)], texts, batch)

    def _gap(self, target: Sequence[float], draft: Draft) -> float:
        return float(np.linalg.norm(self._embedding.ratings([draft.text])[0] - target))

    def _by_gap(self, target: Sequence[float], drafts: Sequence[Draft]) -> list[Draft]:
        return sorted(drafts, key=lambda draft: self._gap(target, draft))
