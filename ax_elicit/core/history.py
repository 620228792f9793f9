"""Everything that a method may know of an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ax_elicit.core.evidence import EVIDENCE_CHARS, Evidence, gather
from ax_elicit.core.goal import Goal
from ax_elicit.core.ordinary import Arm, Dimension
from ax_elicit.core.results import Results
from ax_elicit.writing import sections
from ax_elicit.writing.brief import Example
from ax_elicit.writing.rules import Rules
from ax_elicit.writing.text import canonical

#: A timeline is thinned to this many characters of text, which every hosted model can read.
TIMELINE_CHARS = 60_000
PENDING_SHOWN = 20


@dataclass(frozen=True)
class Rejected:
    """An arm that the user abandoned, with its name and the reason given."""

    name: str
    arm: Arm
    reason: str | None


@dataclass(frozen=True)
class History:
    """An experiment at one moment.

    Attributes:
        rules: The rules of each text, by its name.
        dimensions: The tunable ordinary parameters.
        space_key: Changes with the ordinary parameters and their constraints.
        tried: All arms, whatever their fate, with those generated for trials about to be made.
        pending: Those whose first results are still expected. Unlike Ax, we do not wait for an arm
            that was abandoned or completed without data. A retest is in the model already.
        unscored: Those without results, whether or not any are expected.
        fixed: The values that the next arm must have.
        budget: How many more trials the user has planned, if that is known.
        inputs: The examples that the search has used, by id.
        room: The most characters of `evidence`.

    Example:
        >>> def best_text(history):
        ...     return history.leaders(history.texts[0])[0]
    """

    results: Results
    rules: Mapping[str, Rules]
    dimensions: Sequence[Dimension]
    space_key: object
    tried: Sequence[Arm]
    pending: Sequence[Arm]
    unscored: Sequence[Arm]
    rejected: Sequence[Rejected]
    fixed: Arm
    budget: int | None
    inputs: Mapping[str, object] = field(default_factory=dict)
    room: int = EVIDENCE_CHARS

    @property
    def goal(self) -> Goal:
        return self.results.goal

    @property
    def texts(self) -> list[str]:
        """The names of the texts to be written, which are those not held fixed."""
        return [name for name in self.rules if name not in self.fixed]

    def key(self, arm: Arm) -> frozenset[object]:
        """The same for arms that are equal up to the case and spacing of their texts."""
        return frozenset(
            (name, canonical(str(value)) if name in self.rules else value)
            for name, value in arm.items()
        )

    @cached_property
    def _keys(self) -> set[frozenset[object]]:
        return set(map(self.key, self.tried))

    def is_new(self, arm: Arm) -> bool:
        return self.key(arm) not in self._keys

    def values(self, name: str) -> list[str]:
        """Every value that a text has had in an arm, or that the user has supplied."""
        rules = self.rules[name]
        values = [*rules.references, *rules.supplied, *(arm.get(name) for arm in self.tried)]
        return list(dict.fromkeys(value for value in values if isinstance(value, str)))

    def to_judge(self, name: str) -> list[str]:
        """The seeds and arms, which need a verdict like any draft if there are rules in words."""
        return self.values(name) if self.rules[name].text.rules else []

    def leaders(self, name: str) -> list[str]:
        """The distinct values of a text that have results, best first."""
        texts = self.results.texts(name)
        return list(dict.fromkeys(texts[arm] for arm in self.results.ranked[::-1] if arm in texts))

    def examples(self, name: str) -> list[Example]:
        """The arms with results as the LLM is shown them, from worst to best."""
        results, examples = self.results, []
        broken = self.goal.broken(results.means, results.status_quo) if results.ranked else {}
        texts, tunable = results.texts(name), {dimension.name for dimension in self.dimensions}
        for arm in filter(texts.__contains__, results.ranked):
            settings = {
                key: float(f"{value:.3g}") if isinstance(value, float) else value
                for key, value in results.parameters(arm).items()
                if key in tunable
            }
            notes = {"breaks_a_constraint": True} if broken[arm] else {}
            notes |= {"is_baseline": True} if arm == results.status_quo else {}
            view = self.rules[name].view(texts[arm])
            examples.append(Example(texts[arm], view, results.summary(arm), settings, notes))
        return examples

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """What a request calls each arm that has a result and texts that we know."""
        results = self.results
        known = set(results.ranked).intersection(*map(results.texts, self.rules))
        arms = filter(known.__contains__, results.observed.index.unique("arm_name"))
        return {arm: number for number, arm in enumerate(arms, 1)}

    @cached_property
    def evidence(self) -> Evidence:
        """The evaluator's feedback, and the examples behind the leaders' scores."""
        if not (self.results.details and self._numbers):
            return Evidence()
        return gather(self.results, self._numbers, self.inputs, self.room)

    def timeline(self, name: str, most: int) -> list[Example]:
        """The arms with results in the order of their trials, each with what is known of its noise.

        If they are more than `most`, or too long, the best and the latest are kept.
        """
        results, rules = self.results, self.rules[name]
        texts = results.texts(name)
        examples = dict(
            zip(filter(texts.__contains__, results.ranked), self.examples(name), strict=True)
        )
        numbers = {arm: self._numbers[arm] for arm in texts if arm in self._numbers}
        tests = results.observed.groupby("arm_name").size()
        kept, room = dict[str, Example](), TIMELINE_CHARS
        best = filter(numbers.__contains__, reversed(examples))
        for arm in dict.fromkeys(chain(*zip(best, reversed(numbers), strict=True))):
            view = sections.view(texts[arm], rules.original, sections.EDITED)
            if kept and (len(kept) == most or len(view) > room):
                break
            room -= len(view)
            notes: dict[str, object] = {"number": numbers[arm]}
            metrics = list(examples[arm].results)
            known = results.errors.loc[arm, metrics].dropna()
            notes |= {"se": {m: float(f"{e:.2g}") for m, e in known.items()}} if len(known) else {}
            notes |= {"tests": int(tests[arm])} if tests[arm] > 1 else {}
            means = results.means.loc[arm, metrics].to_dict()  # not pulled toward each other
            # Of other texts, it is enough to see which arms share a value.
            others = {
                t: self.values(t).index(v) + 1
                for t in self.rules
                if t != name and (v := results.parameters(arm)[t]) in self.values(t)
            }
            notes |= {"versions_of_other_texts": others} if others else {}
            kept[arm] = replace(examples[arm], view=view, results=means).noting(**notes)
        return [kept[arm] for arm in numbers if arm in kept]

    def outlook(self, name: str) -> dict[str, object]:
        """The fields of `TIMELINE`."""
        known, rules = self.results.errors.notna().any(axis=None), self.rules[name]
        pending = dict.fromkeys(arm[name] for arm in self.pending[-PENDING_SHOWN:])
        return {
            "noise": ', and "se" is their standard error' if known else ", by an unknown amount",
            "periods": bool(self.results.periods),
            "pending": [sections.view(text, rules.original, sections.EDITED) for text in pending],
            "budget": self.budget,
            "evidence": self.evidence,
            "companions": {
                other: sections.view(self.leaders(other)[0], own.original, sections.EDITED)
                for other, own in self.rules.items()
                if other != name and self.evidence
            },
        }

    def unit_settings(self, arms: Sequence[str]) -> NDArray[np.float64]:
        """The named arms' ordinary parameters as `len(arms) x d` points of the unit cube."""
        columns = [np.empty((len(arms), 0))]
        for dimension in self.dimensions:
            values = pd.Series([self.results.parameters(arm).get(dimension.name) for arm in arms])
            if dimension.values:
                columns.append(pd.get_dummies(values).to_numpy(dtype=float))
            else:
                ends = dimension.bounds
                scale = np.log if dimension.scale == "logarithmic" else np.asarray
                known = values.astype(float).fillna(np.mean(ends)).clip(*ends)
                columns.append(np.interp(scale(known), scale(ends), [0, 1])[:, None])
        return np.hstack(columns)
