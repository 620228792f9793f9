"""Which arms exist, and which of them still await results."""

from collections.abc import Collection, Sequence
from functools import cached_property

from ax.core.arm import Arm
from ax.core.types import TParameterization

from ax_elicit.plugin.briefing import abandoned
from ax_elicit.plugin.results import Results
from ax_elicit.writing.text import canonical


class Arms:
    """The arms of an experiment's trials, and those generated for trials about to be made.

    Attributes:
        tried: All of them, whatever their fate.
        pending: Those whose first results are still expected. Unlike Ax, we do not wait for an arm
            that was abandoned or completed without data. A retest is in the model already.
        abandoned: The names of the arms that the user abandoned.
    """

    def __init__(
        self, results: Results, texts: Collection[str], generated: Sequence[TParameterization]
    ) -> None:
        experiment = results.experiment
        self._texts = texts
        scored = set(results.complete(results.goal.metrics))
        tried, pending = {}, {}
        for trial in experiment.trials.values():
            for arm in trial.arms:
                tried[arm.signature] = arm.parameters
            for arm in () if trial.status.is_terminal else trial.active_arms:
                if arm.name not in scored:
                    pending[arm.signature] = arm.parameters
        for parameters in generated:
            if (signature := Arm.md5hash(parameters)) not in tried:
                tried[signature] = pending[signature] = parameters
        self._space = space = experiment.search_space
        self.tried = list(tried.values())
        self.pending = [arm for arm in pending.values() if space.check_membership(arm)]
        done = {experiment.arms_by_name[name].signature for name in scored}
        self._unscored = [arm for signature, arm in tried.items() if signature not in done]
        self.abandoned = [arm.name for arm, _ in abandoned(experiment)]
        self.space_key = (
            sorted(str(p) for name, p in space.parameters.items() if name not in texts),
            sorted(map(str, space.parameter_constraints)),
        )
        self._keys = {self.key(arm) for arm in self.tried}

    @cached_property
    def unscored(self) -> list[TParameterization]:
        """The arms without results, whether or not any are expected."""
        return list(filter(self._space.check_membership, self._unscored))

    def key(self, arm: TParameterization) -> frozenset[object]:
        """The same for arms that are equal up to the case and spacing of their texts."""
        return frozenset(
            (name, canonical(str(value)) if name in self._texts else value)
            for name, value in arm.items()
        )

    def is_new(self, arm: TParameterization) -> bool:
        return self.key(arm) not in self._keys
