"""What a step of the search needs in order to ask the LLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ax_elicit.llm.backend import BadReply, TooLong
from ax_elicit.llm.connection import Connection
from ax_elicit.llm.request import R, Request


@dataclass(frozen=True)
class Caller:
    """Asks on behalf of one round.

    Args:
        round: The round under which spend is counted.
        salt: Part of every request's identity. Another salt gets fresh replies.
        short: Whether the model gets the short instructions, which are made for small writers.
    """

    connection: Connection
    round: int
    salt: str
    short: bool

    def ask(self, requests: Sequence[Request[R]]) -> list[R | BadReply | TooLong]:
        """Answer independent requests. See `Connection.ask`."""
        return self.connection.ask([replace(r, round=self.round, salt=self.salt) for r in requests])

    def count(self, step: str, **amounts: int) -> None:
        """Add to a step's bad replies or rejected drafts."""
        self.connection.ledger.add(self.round, step, **amounts)
