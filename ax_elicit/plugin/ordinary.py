"""The ordinary parameters of an Ax search space."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from ax.adapter.registry import Generators
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.parameter import DerivedParameter, ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from ax.exceptions.core import SearchSpaceExhausted

from ax_elicit.core.ordinary import Arm, Dimension
from ax_elicit.core.setup import Setup
from ax_elicit.errors import ElicitError

#: Quasi-random points looked at before a space counts as exhausted.
DRAWS = 1024


class Exhausted(ElicitError, SearchSpaceExhausted):
    """Every configuration has been tried. Ax takes this as the end of the optimization."""


def dimension_of(p: Any) -> Dimension:
    if not isinstance(p, RangeParameter):
        return Dimension(p.name, values=p.values)
    scale = "logarithmic" if p.log_scale else "logit" if p.logit_scale else ""
    return Dimension(p.name, (), (p.lower, p.upper), p.parameter_type == ParameterType.INT, scale)


class AxOrdinary:
    """Implements `Ordinary`. The `fixed` values may include texts."""

    def __init__(self, whole: SearchSpace, setup: Setup, fixed: Arm) -> None:
        self._seed, self._fixed = setup.random_seed, fixed
        self._space = space = SearchSpace(
            [p.clone() for name, p in whole.parameters.items() if name not in setup.texts],
            [constraint.clone() for constraint in whole.parameter_constraints],
        )
        self.held = {name: value for name, value in fixed.items() if name in space.parameters}
        self.free: Sequence[Dimension] = [
            dimension_of(p) for name, p in space.tunable_parameters.items() if name not in fixed
        ]
        self.constraints: Sequence[str] = [
            " + ".join(f"{weight:g} * {name}" for name, weight in c.constraint_dict.items())
            + f" {'==' if c.is_equality else '<='} {c.bound:g}"
            for c in space.parameter_constraints
        ]

    def admit(self, chosen: Arm) -> Arm | None:
        space = self._space
        values = {name: space[name].cast(value) for name, value in chosen.items()} | self.held
        for name, parameter in space.nontunable_parameters.items():
            values[name] = (
                parameter.compute(values)
                if isinstance(parameter, DerivedParameter)
                else parameter.value
            )
        if space.is_hierarchical:
            values = space.cast_observation_features(ObservationFeatures(values)).parameters
        return values | self._fixed if space.check_membership(values) else None

    def quasi_random(self, skip: int) -> Iterator[Arm]:
        while not self.free:
            yield self.admit({}) or dict(self._fixed)
        # Under tight constraints, Ax draws each point afresh from its seed alone.
        moved = skip if self._space.parameter_constraints else 0
        sobol: Any = Generators.SOBOL(
            experiment=Experiment(self._space),
            seed=self._seed + moved,
            init_position=skip,
            deduplicate=False,
        )
        while True:
            held = ObservationFeatures(dict(self.held)) if self.held else None
            yield sobol.gen(1, fixed_features=held).arms[0].parameters | self._fixed
            sobol.generator.seed += 1

    def untried(self, count: int, skip: int, is_new: Callable[[Arm], bool]) -> list[Arm]:
        if found := list(islice(filter(is_new, islice(self.quasi_random(skip), DRAWS)), count)):
            return found
        raise Exhausted("Every configuration of the search space has been tried.")
