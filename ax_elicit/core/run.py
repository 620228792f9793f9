"""The live state of one experiment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ax_elicit.core.setup import Setup
from ax_elicit.core.toolkit import Toolkit
from ax_elicit.errors import ElicitError, NoValidTextError
from ax_elicit.llm import BadReply, Ledger
from ax_elicit.space.ratings import Ratings
from ax_elicit.state.journal import Journal
from ax_elicit.state.records import (
    Examples,
    Feature,
    Head,
    Judged,
    Past,
    PastResult,
    Plan,
    Rated,
    Round,
    Space,
    Spent,
)
from ax_elicit.writing.judge import Verdicts
from ax_elicit.writing.rules import Rules


class Run:
    """The setup and the journal, with the spend, the ratings and the verdicts that it records.

    Attributes:
        replies, setbacks: See `Head`.
    """

    def __init__(self, setup: Setup, journal: Journal, head: Head | None = None) -> None:
        self.setup = setup
        self.journal = journal
        self.ledger = Ledger(journal.all(Spent), journal.append)
        self.ratings = Ratings(journal.all(Rated), journal.append)
        self.verdicts = Verdicts(journal.all(Judged), journal.append)
        self.replies = dict(head.replies) if head else {}
        self.setbacks = head.setbacks if head else 0
        self._toolkit: Toolkit | None = None
        self._rules: dict[str, Rules] = {}

    def change(self, setup: Setup) -> None:
        """Switch to `setup`, unless its LLM cannot be used."""
        old, new = self.setup.llm, setup.llm
        self._toolkit = Toolkit(new, self.ledger, self.replies, self.verdicts) if new else None
        if old and new and old.source != new.source:
            self.replies.clear()
        self.setup = setup
        self._rules.clear()

    def pace(self, batch_size: int, max_trials: int) -> None:
        """Change these settings alone, and keep what has been learned of the LLM."""
        self.setup = replace(self.setup, batch_size=batch_size, max_trials=max_trials)

    def connect(self) -> Toolkit:
        """Open the LLM, unless it is open. Reading a run never does, and so needs no key."""
        if self.setup.llm is None:
            raise ElicitError(
                "This run used an endpoint, options or a provider object of its own, and a stored "
                "run never decides where texts are sent. Pass llm= again, to ax_elicit.load or "
                "ax_elicit.configure."
            )
        if self._toolkit is None:
            self._toolkit = Toolkit(self.setup.llm, self.ledger, self.replies, self.verdicts)
        return self._toolkit

    @property
    def round(self) -> Round | None:
        """The latest round."""
        return next(reversed(self.journal.all(Round)), None)

    def space(self, name: str) -> Space | None:
        """A text's space in the latest round."""
        return latest.spaces.get(name) if (latest := self.round) else None

    def features(self, name: str) -> list[Feature]:
        """The features in use for a text."""
        return space.features if (space := self.space(name)) else []

    def past(self, name: str) -> list[PastResult]:
        """The results of earlier experiments that bear on a text."""
        records = self.journal.all(Past)
        return [row for row in records[-1].results if row.name == name] if records else []

    def examples(self, held_out: bool) -> dict[str, object]:
        """The examples that the search has used, or else those held out, by id."""
        records = (own for own in self.journal.all(Examples) if own.held_out == held_out)
        return {key: view for own in records for key, view in own.views.items()}

    def rules(self, name: str, supplied: Sequence[str]) -> Rules:
        """A text's rules, given the values that the user has attached."""
        if name not in self._rules or self._rules[name].supplied != supplied:
            text = self.setup.texts[name]
            references = text.seeds or self.setup.inherited[name] or supplied
            self._rules[name] = Rules(text, references, self.setup.task, supplied)
        return self._rules[name]

    def fault(self, rules: Rules, text: str) -> str | None:
        """Which of the current rules an arm's text is known to break. It needs no LLM."""
        if rules.text.name in self.setup.lost_checks and self.verdicts.failed_check(rules, text):
            return "it fails the check"
        return rules.shipping_fault(text) or self.verdicts.broken_rule(rules, text)

    def keep(self, plan: Plan) -> None:
        """Record finished work, whose replies are then no longer needed."""
        self.journal.append(plan)
        self.replies.clear()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the enclosed work fails, see that the next attempt does not fail in the same way."""
        try:
            yield
        except ElicitError as error:
            self._toolkit = None  # what it learned of the model may not hold after the user's fix
            if isinstance(error, BadReply | NoValidTextError):
                self.setbacks += 1
                self.replies.clear()
            raise
