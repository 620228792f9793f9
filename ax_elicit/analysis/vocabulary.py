"""The user's own words for things, and numbers in the form that they know."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


def number(value: Any, signed: bool = False) -> str:
    """A number to be read, and nothing for a missing one."""
    if pd.isna(value):
        return ""
    return format(value, "+" * signed + (",.0f" if 1000 <= abs(value) < 1e12 else ".3g"))


def chance(probability: float) -> str:
    """A probability in percent, which never claims certainty."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return "over 99%" if probability > 0.5 else "under 1%"


@dataclass(frozen=True)
class Vocabulary:
    """What a report calls things. A spreadsheet fills this from its header.

    Attributes:
        names: The user's name for a metric or a parameter, where it differs from Ax's.
        goal: The goal in the user's words.
        percent: Whether the objective is a fraction to be shown as a percentage.
        samples: What the objective's counts are out of.
        period: What the periods are called.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    goal: str = ""
    percent: bool = False
    samples: str = "samples"
    period: str = "period"

    def name(self, name: str) -> str:
        return self.names.get(name, name)

    def score(self, value: float) -> str:
        return f"{number(100 * value)}%" if self.percent and pd.notna(value) else number(value)

    def lift(self, value: float) -> str:
        """A difference between scores, without its `unit`."""
        if not self.percent or pd.isna(value):
            return number(value, signed=True)
        return format(100 * value, "+.1f" if abs(value) >= 0.01 else "+.2g")

    @property
    def unit(self) -> str:
        return " points" if self.percent else ""
