"""An experiment as the LLM is told of it, one text at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from ax.core.arm import Arm
from ax.core.experiment import Experiment
from ax.core.types import TParameterization

from ax_elicit.history import Brief, Example
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.writing.writer import Rejection, Writer


def abandoned(experiment: Experiment) -> Iterator[tuple[Arm, str | None]]:
    """The arms that the user abandoned, with the reasons given."""
    for trial in experiment.trials.values():
        if trial.status.is_abandoned:
            yield from ((arm, trial.status_reason) for arm in trial.arms)
        else:
            for entry in getattr(trial, "abandoned_arms_metadata", ()):
                yield trial.arms_by_name[entry.name], entry.reason


class Briefing:
    """The brief, the history and the writer for the text `name`."""

    def __init__(self, results: Results, name: str) -> None:
        self._results = results
        self._run = Run.of(results.experiment)
        self.name = name
        self.rules = self._run.rules(name)
        setup = self._run.setup
        self.brief = Brief(setup.task, setup.texts[name].description or name, str(results.goal))

    @cached_property
    def history(self) -> list[Example]:
        """The arms with results, from worst to best."""
        results = self._results
        if not results.ranked:
            return []
        broken = results.goal.broken(results.means, results.status_quo)
        tunable = results.experiment.search_space.tunable_parameters
        examples = []
        texts = results.texts(self.name)
        for arm in filter(texts.__contains__, results.ranked):
            parameters, text = results.parameters(arm), texts[arm]
            settings = {
                name: float(f"{value:.3g}") if isinstance(value, float) else value
                for name, value in parameters.items()
                if name in tunable
            }
            notes = {"breaks_a_constraint": True} if broken[arm] else {}
            notes |= {"is_baseline": True} if arm == results.status_quo else {}
            scores = results.summary(arm)
            examples.append(Example(text, self.rules.view(text), scores, settings, notes))
        return examples

    @property
    def leaders(self) -> list[str]:
        """The distinct texts with results, best first."""
        return list(dict.fromkeys(example.text for example in reversed(self.history)))

    def writer(self, pending: Sequence[TParameterization]) -> Writer:
        """A writer that repeats no text of the experiment, of its seeds or of `pending`."""
        experiment = self._results.experiment
        arms = [*(arm.parameters for arm in experiment.arms_by_name.values()), *pending]
        scored = set(self.leaders)
        vetoed = [
            Rejection(self.rules.view(text), reason or "none given")
            for arm, reason in abandoned(experiment)
            if (text := str(arm.parameters[self.name])) not in scored
        ]
        taken = [*(str(arm[self.name]) for arm in arms), *self.rules.references]
        leader = next(iter(self.leaders), self.rules.original)
        return Writer(
            self._run.caller, self._run.judge(self.name), self.brief, taken, vetoed, leader
        )
