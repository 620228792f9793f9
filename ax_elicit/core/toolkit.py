"""The instructions, the rater and the judge that suit an LLM. They are chosen here alone."""

from ax_elicit.llm import LLM, Caller, Connection, Ledger
from ax_elicit.llm.local import Local
from ax_elicit.space.ratings import EntailmentRater, LLMRater, Rater
from ax_elicit.writing.judge import Judge, LLMJudge, LocalJudge, Verdicts
from ax_elicit.writing.rules import Rules


class Toolkit:
    """One run's connection to its LLM, and the tools that go with it.

    The embedded writer rates no better than chance, so an entailment model rates and judges for it.
    """

    def __init__(
        self, llm: LLM, ledger: Ledger, replies: dict[str, str], verdicts: Verdicts
    ) -> None:
        self._connection = Connection(llm, ledger, replies)
        self._verdicts = verdicts
        backend = self._connection.backend
        self._local = backend if isinstance(backend, Local) else None
        self._short = llm.short

    def caller(self, round: int, salt: str) -> Caller:
        return Caller(self._connection, round, salt, self._short)

    def judge(self, caller: Caller, rules: Rules) -> Judge:
        if self._local:
            return LocalJudge(rules, self._verdicts, self._local)
        return LLMJudge(rules, self._verdicts, caller)

    def rater(self, caller: Caller, rules: Rules, batch: int, unjudged: dict[str, str]) -> Rater:
        if self._local:
            return EntailmentRater(self._local)
        return LLMRater(caller, batch, LLMJudge(rules, self._verdicts, caller), unjudged)
