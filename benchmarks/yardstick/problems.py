"""An instance under one variant: what a method observes, and what an arm is truly worth."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.yardstick.families import Brief

Arm = Mapping[str, Any]

VARIANTS = ("plain", "noise", "drift", "guardrail", "parameter")
#: The size of a batch, and the evaluations in a week.
BATCH = 5
TEXT, SCORE, GUARDRAIL = "text", "score", "complaints"
#: A week's step in a random walk, in standard errors. It is as large as a good text's gain.
DRIFT = 3.0
GUARDRAIL_NOISE = 0.03
#: The standard errors that are lost when the parameter is off by half of its range.
MISMATCH = 4.0


@dataclass(frozen=True)
class Problem:
    """Noise depends on the instance and the evaluation's number, so all methods meet the same."""

    instance: str
    variant: str
    brief: Brief

    @property
    def random_seed(self) -> int:
        return random.Random(self.instance).getrandbits(31)

    @property
    def sem(self) -> float:
        return self.brief.noise * (3 if self.variant == "noise" else 1)

    @property
    def setting(self) -> str | None:
        """The name of the ordinary parameter, which lies in [0, 1], if there is one."""
        return self.brief.setting if self.variant == "parameter" else None

    @property
    def limit(self) -> float | None:
        """The guardrail's upper bound, if there is one. The seed is within it."""
        if self.variant != "guardrail":
            return None
        return round(float(self.brief.measure(self.brief.seed)[1]) + self.brief.margin, 2)

    def week(self, evaluation: int) -> int | None:
        return evaluation // BATCH + 1 if self.variant == "drift" else None

    def worth(self, arm: Arm) -> float:
        """The true score of shipping an arm. One that breaks the guardrail scores as the seed."""
        score, side_effect = self._truth(arm)
        if self.limit is not None and side_effect > self.limit:
            return float(self.brief.measure(self.brief.seed)[0])
        return score

    def observe(
        self, arm: Arm, evaluation: int, control: bool = False
    ) -> dict[str, tuple[float, float]]:
        """Each metric's noisy value and standard error. A control has noise of its own."""
        score, side_effect = self._truth(arm)
        score += self.sem * self._normal("control" if control else SCORE, evaluation)
        for week in range(1, self.week(evaluation) or 0):
            score += DRIFT * self.sem * self._normal("week", week)
        metrics = {SCORE: (round(score, 5), self.sem)}
        if self.limit is not None:
            side_effect += GUARDRAIL_NOISE * self._normal(GUARDRAIL, evaluation)
            metrics[GUARDRAIL] = (round(side_effect, 5), GUARDRAIL_NOISE)
        return metrics

    def _truth(self, arm: Arm) -> tuple[float, float]:
        score, side_effect = self.brief.measure(arm[TEXT])
        if self.setting:
            # The best setting crosses from 0.2 to 0.8, or back, as the side effect rises.
            rise = (side_effect - self.brief.measure(self.brief.seed)[1]) / (2 * self.brief.margin)
            ideal = 0.5 + np.sign(self._normal("side", 0)) * 0.6 * (np.clip(rise, 0, 1) - 0.5)
            score -= MISMATCH * self.sem * (2 * (arm[self.setting] - ideal)) ** 2
        return float(score), float(side_effect)

    def _normal(self, purpose: str, number: int) -> float:
        return random.Random(f"{self.instance} {purpose} {number}").gauss(0, 1)
