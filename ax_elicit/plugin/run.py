"""The live state of one experiment, shared by its nodes and adapters."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar

from ax.core.experiment import Experiment

from ax_elicit.errors import ElicitError, NoValidTextError, StorageError
from ax_elicit.llm import BadReply, Caller, Ledger, Spent
from ax_elicit.methods import Elicit, Paper
from ax_elicit.plugin.journal import KEY, Head, Journal, Plan, Round, pack, unpack
from ax_elicit.plugin.parameter import fixed_values
from ax_elicit.plugin.setup import Setup
from ax_elicit.records import digest
from ax_elicit.space.features import Feature
from ax_elicit.space.ratings import EntailmentRater, Job, LLMRater, Rated, Ratings
from ax_elicit.writing.judge import Judge, Judged, LLMJudge, LocalJudge, Verdicts
from ax_elicit.writing.rules import Rules


class Run:
    """Setup, records, spend and ratings. Get it with `Run.of(experiment)`.

    Attributes:
        replies: Replies that unfinished work has paid for.
    """

    _live: ClassVar[dict[int, "Run"]] = {}

    def __init__(self, experiment: Experiment, setup: Setup, head: Head | None = None) -> None:
        self._experiment = weakref.ref(experiment)
        self.setup = setup
        self.journal = Journal(experiment, head)
        self.ledger = Ledger(self.journal.all(Spent), self.journal.append)
        self.ratings = Ratings(self.journal.all(Rated), self.journal.append)
        self.verdicts = Verdicts(self.journal.all(Judged), self.journal.append)
        self.replies = dict(head.replies) if head else {}
        self._setbacks = head.setbacks if head else 0
        self._caller: Caller | None = None
        self._rules: dict[str, tuple[object, Rules]] = {}
        self._stored: object = None
        self.ledger.round = self.round.index if self.round else 0

    @classmethod
    def find(cls, experiment: Experiment) -> "Run | None":
        """The run of an experiment, read from its stored state on first use."""
        if id(experiment) not in cls._live and KEY in experiment._properties:
            head = unpack(Head, experiment._properties[KEY])
            try:
                setup = Setup.restore(head.setup)
            except (ElicitError, KeyError, TypeError) as error:
                raise StorageError(f"The stored setup is not valid: {error!r}") from error
            cls(experiment, setup, head).register()
        return cls._live.get(id(experiment))

    @classmethod
    def of(cls, experiment: Experiment) -> "Run":
        if (run := cls.find(experiment)) is None:
            raise ElicitError(
                "This experiment has no ax-elicit setup. "
                "Call ax_elicit.configure or ax_elicit.strategy on it first."
            )
        return run

    def register(self) -> None:
        """Make this the experiment's run, for as long as the experiment lives."""
        self._live[id(self.experiment)] = self
        weakref.finalize(self.experiment, self._live.pop, id(self.experiment), None)

    @property
    def experiment(self) -> Experiment:
        experiment = self._experiment()
        assert experiment is not None
        return experiment

    def change(self, setup: Setup) -> None:
        """Switch to `setup`, unless its LLM cannot be used."""
        self._caller = Caller(setup.llm, self.ledger, self.replies) if setup.llm else None
        old, new = self.setup.llm, setup.llm
        if old and new and old.source != new.source:
            self.replies.clear()
        self.setup = setup
        self._rules.clear()

    @property
    def round(self) -> Round | None:
        """The latest round."""
        return next(reversed(self.journal.all(Round)), None)

    def features(self, name: str) -> list[Feature]:
        """The features in use for a text."""
        space = self.round and self.round.spaces.get(name)
        return space.features if space else []

    def rules(self, name: str) -> Rules:
        seeds = self.setup.texts[name].seeds or self.setup.inherited[name]
        supplied = supplied_texts(self.experiment, name)
        if name not in self._rules or self._rules[name][0] != supplied:
            rules = Rules(self.setup.texts[name], seeds or supplied, self.setup.task, supplied)
            self._rules[name] = (supplied, rules)
        return self._rules[name][1]

    def judge(self, name: str) -> Judge:
        rules, caller = self.rules(name), self.caller
        if caller.local:
            return LocalJudge(rules, self.verdicts, caller.local)
        return LLMJudge(rules, self.verdicts, caller)

    def texts(self, name: str) -> list[str]:
        """Every value that a text has had in an arm."""
        values = (arm.parameters.get(name) for arm in self.experiment.arms_by_name.values())
        return list(dict.fromkeys(value for value in values if isinstance(value, str)))

    def to_judge(self, name: str) -> list[str]:
        """The seeds and arms, which need a verdict like any draft if there are rules in words."""
        rules = self.rules(name)
        return [*rules.references, *self.texts(name)] if rules.text.rules else []

    def fault(self, name: str, text: str) -> str | None:
        """Which of the current rules an arm's text is known to break. It needs no LLM."""
        rules = self.rules(name)
        if name in self.setup.lost_checks and self.verdicts.failed_check(rules, text):
            return "it fails the check"
        return rules.shipping_fault(text) or self.verdicts.broken_rule(rules, text)

    @property
    def caller(self) -> Caller:
        if self.setup.llm is None:
            raise ElicitError(
                "This run used an endpoint, options or a provider object of its own, and a stored "
                "run never decides where texts are sent. Pass llm= again, to ax_elicit.load or "
                "ax_elicit.configure."
            )
        self._caller = self._caller or Caller(self.setup.llm, self.ledger, self.replies)
        self._caller.salt = self.seed("replies", self._setbacks)
        return self._caller

    def seed(self, *purpose: object) -> str:
        """A seed that is the same when unfinished work is taken up again, and new afterwards."""
        return digest(self.setup.random_seed, len(self.journal.all(Plan)), *purpose)

    def keep(self, plan: Plan) -> None:
        """Store finished work, whose replies are then no longer needed."""
        self.journal.append(plan)
        self.replies.clear()

    def rate(
        self, name: str, jobs: Sequence[Job], judged: Sequence[str], batch: int | None = None
    ) -> None:
        """Get the missing ratings, and in the same requests the verdicts on the texts `judged`."""
        if not any(self.ratings.missing(jobs)):
            return
        caller, method = self.caller, self.setup.method
        batch = batch or (method if isinstance(method, Paper) else Elicit()).rating_batch
        if caller.local:
            self.ratings.fill(EntailmentRater(caller.local), jobs)
        else:
            judge = LLMJudge(self.rules(name), self.verdicts, caller)
            unjudged = self.verdicts.lacking(judge.rules, judged)
            self.ratings.fill(LLMRater(caller, batch, judge, unjudged), jobs)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Store what the enclosed work spends and learns, whether or not it succeeds."""
        try:
            yield
        except ElicitError as error:
            self._caller = None  # what it learned of the model may not hold after the user's fix
            if isinstance(error, BadReply | NoValidTextError):
                self._setbacks += 1
                self.replies.clear()
            raise
        finally:
            self.store()

    def store(self) -> None:
        """Bring the experiment's properties up to date, also in its database."""
        experiment = self.experiment
        for name, text in self.setup.texts.items():
            if text.check:
                with suppress(ElicitError):  # a check that raises must not keep a run from saving
                    self.verdicts.add_checks(self.rules(name), self.texts(name))
        values = {
            name: str(fixed_values(experiment.search_space)[name]) for name in self.setup.texts
        }
        state = (self.journal.count, self.setup.stored, values, len(self.replies), self._setbacks)
        if state == self._stored:
            return
        experiment._properties[KEY] = pack(
            Head(
                count=self.journal.count,
                records=self.journal.unfiled(experiment),
                setup=self.setup.stored,
                values=values,
                replies=dict(self.replies),
                setbacks=self._setbacks,
            )
        )
        if experiment.db_id is not None:  # generating saves trials, but not properties
            from ax.storage.sqa_store.save import update_properties_on_experiment

            update_properties_on_experiment(experiment)
        self._stored = state


def supplied_texts(experiment: Experiment, name: str) -> tuple[str, ...]:
    """The texts of the status quo and of the trials that the user attached."""
    arms = [experiment.status_quo] if experiment.status_quo else []
    for trial in experiment.trials.values():
        for run in trial.generator_runs:
            if run._generation_node_name is None:
                arms += run.arms
    texts = (arm.parameters.get(name) for arm in arms)
    return tuple(dict.fromkeys(text for text in texts if isinstance(text, str) and text.strip()))
