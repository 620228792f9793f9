"""Telling from a header which column holds what.

Names are compared as `key`s. Where a list of names is searched, the earlier ones are preferred.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ax_elicit.tables.sheets import Sheet, UnclearColumns, is_missing, key


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The names of columns, for those that are not found under a usual name.

    Args:
        text: The texts.
        score: The goal, as a number or a rate.
        sem: The score's standard error.
        successes: The goal, as a count out of `trials`.
        trials: The size of each row's sample.
        period: The date or label within which results are compared, or `"none"`.
        guardrails: Further metrics to read. A count of usual events is a rate out of `trials`.
    """

    text: str | None = None
    score: str | None = None
    sem: str | None = None
    successes: str | None = None
    trials: str | None = None
    period: str | None = None
    guardrails: Sequence[str] = ()


class Source(NamedTuple):
    """The positions of the columns that a metric is read from."""

    score: int | None = None
    sem: int | None = None
    successes: int | None = None
    trials: int | None = None
    is_rate: bool = False


def _keys(names: str) -> list[str]:
    return [key(name) for name in names.split(",")]


class _Event(NamedTuple):
    """The names for the count of an event, and for its rate."""

    counts: list[str]
    rates: list[str]


#: Within each group no name is preferred, so a header with two of them gets an error.
_TEXTS = [
    ["prompt"],
    _keys("subject, subject line, email subject, headline, params_prompt"),
    _keys("text, ad text, message, copy, title"),
]
_SEMS = _keys("sem, se, stderr, std error, standard error")
_TRIALS = _keys(
    "trials, delivered, successful deliveries, deliveries, emails delivered, total delivered, "
    "recipients, total recipients, emails sent, total sent, sends, sent, impressions, impr, "
    "visitors, views"
)
_GOOD_EVENTS = [
    _Event(_keys("unique opens, opens, opened"), _keys("unique open rate, open rate")),
    _Event(
        _keys("unique clicks, clicks, clicked, link clicks"),
        _keys("unique click rate, click rate, ctr, click-through rate"),
    ),
    _Event(_keys("conversions"), _keys("conversion rate, conv rate, cvr")),
    _Event(_keys("replies, replied"), _keys("reply rate")),
]
#: These are the goal only if the user says so.
_BAD_EVENTS = [
    _Event(_keys("unsubscribes, unsubscribed, unsubs"), _keys("unsubscribe rate, unsub rate")),
    _Event(_keys("bounces, bounced, total bounces"), _keys("bounce rate")),
    _Event(
        _keys("spam complaints, abuse complaints, complaints, spam reports"),
        _keys("spam complaints rate, spam rate, complaint rate"),
    ),
]
_PERIODS = _keys(
    "period, date, send date, sent date, date sent, sent at, sent on, send time, start date, day, "
    "timestamp, datetime, week, week of, month, test, test name, test id, experiment, "
    "experiment name, experiment id, campaign, campaign name, campaign id"
)
#: Digits with any grouping, but no date such as 3.1.2026.
_COUNT = re.compile(r"(?!\d+\.\d\d?\.)[-+]?[\d\s.,'’]+")
_STATES = _keys("state, status, trial status")


def is_count(name: str) -> bool:
    """Whether this is a usual name for a count of events, such as opens."""
    return any(key(name) in event.counts for event in _GOOD_EVENTS + _BAD_EVENTS)


def is_header(keys: set[str], columns: Columns) -> bool:
    """Whether a row names a column of texts and one of results."""
    texts = [columns.text] if columns.text else [name for group in _TEXTS for name in group]
    results = [columns.score, columns.successes, "score", "successes", "value"]
    results += [name for event in _GOOD_EVENTS for name in event.counts + event.rates]
    return all(keys & {key(name) for name in names if name} for names in (texts, results))


class Layout:
    """The positions of a sheet's columns."""

    def __init__(self, sheet: Sheet, columns: Columns) -> None:
        self._sheet, self._keys = sheet, [key(name) for name in sheet.header]
        self._named_trials = self._find("trials", columns.trials)
        self.text = self._text(columns.text)
        self.states = self._all(_STATES)
        self.periods = self._periods(columns.period)
        guardrails = [self._guardrail(name) for name in columns.guardrails]
        goal = self._goal(columns, guardrails)._replace(sem=self._find("sem", columns.sem, _SEMS))
        self.metrics = [goal, *guardrails]

    @cached_property
    def _trials(self) -> int | None:
        """A usual name counts only above numbers, since "Sent" may hold dates."""
        if self._named_trials is not None:
            return self._named_trials
        usual = (name for name in _TRIALS if any(map(self._may_count, self._all([name]))))
        return self._find("trials", None, usual)

    def _may_count(self, position: int) -> bool:
        cells = [str(cell).strip() for cell in self._sheet.column(position) if not is_missing(cell)]
        return not cells or any(map(_COUNT.fullmatch, cells))

    def _all(self, names: Iterable[str]) -> list[int]:
        return [i for name in names for i, found in enumerate(self._keys) if found == name]

    def _find(self, role: str, named: str | None, usual: Iterable[str] = ()) -> int | None:
        """The column that the user named, or else the first of the usual names that is there."""
        path, header = self._sheet.path, self._sheet.header
        if named and header.count(named) == 1:  # "Opens" and "Opens %" have the same key
            return header.index(named)
        for name in [key(named)] if named else usual:
            if len(found := self._all([name])) > 1:
                raise UnclearColumns(
                    f"{path}: columns {[i + 1 for i in found]} could each be the {role}."
                )
            if found:
                return found[0]
        if named:
            raise UnclearColumns(f"{path} has no column {named!r}, only {header}.")
        return None

    def _text(self, named: str | None) -> int:
        if (position := self._find("text", named)) is not None:
            return position
        found = next(filter(None, map(self._all, _TEXTS)))
        if len(found) > 1:
            raise UnclearColumns(
                f"{self._sheet.path}: {[self._sheet.header[i] for i in found]} could each be the "
                "text. Choose one with --prompt-column."
            )
        return found[0]

    def _periods(self, named: str | None) -> list[int]:
        if named == "none":
            return []
        if (position := self._find("period", named)) is not None:
            return [position]
        return [i for i in self._all(_PERIODS) if i != self.text]

    def _score(self, position: int) -> Source:
        """A column of scores. If it is the rate of a usual event, its counts come with it."""
        for event in _GOOD_EVENTS + _BAD_EVENTS:
            if self._keys[position] in event.rates:
                successes = self._find("successes", None, event.counts)
                return Source(position, None, successes, self._trials, is_rate=True)
        return Source(position)

    def _guardrail(self, name: str) -> Source:
        position = self._find("guardrail", name)
        if position is None:
            raise UnclearColumns("A guardrail needs the name of a column.")
        if is_count(name) and self._trials is not None and "%" not in self._sheet.header[position]:
            return Source(successes=position, trials=self._trials)
        return self._score(position)

    def _goal(self, columns: Columns, guardrails: Sequence[Source]) -> Source:
        path, header = self._sheet.path, self._sheet.header
        score = self._find("score", columns.score, ["score"])
        successes = self._find("successes", columns.successes, ["successes"])
        if successes is not None and self._trials is not None:
            return Source(score, None, successes, self._trials)
        if score is not None:
            return self._score(score)
        options = {} if successes is not None else self._usual_goals(guardrails)
        if len(options) > 1:
            raise UnclearColumns(
                f"{path}: several columns could be the goal. Choose with {' or '.join(options)}."
            )
        if not options:
            raise UnclearColumns(
                f"{path}: no column of {header} is a goal by itself. Name the number of trials "
                "behind a count with --trials-column, or name the goal with --score-column."
            )
        return options.popitem()[1]

    def _usual_goals(self, guardrails: Sequence[Source]) -> dict[str, Source]:
        """The metrics that could be the goal, by the option that would choose each."""
        header = self._sheet.header
        taken = {at for source in guardrails for at in (source.score, source.successes)} - {None}
        options = {}
        for event in [*_GOOD_EVENTS, _Event([], ["value"])]:
            if taken.intersection(self._all(event.counts + event.rates)):
                continue
            count = self._find("successes", None, event.counts)
            if count is not None and self._trials is not None:
                source = Source(successes=count, trials=self._trials)
                options[f"--successes-column {header[count]!r}"] = source
            elif (rate := self._find("score", None, event.rates)) is not None:
                options[f"--score-column {header[rate]!r}"] = self._score(rate)
        return options
