"""Values for ordinary parameters: quasi-random, or from the LLM's prior knowledge."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ax.adapter.registry import Generators
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.parameter import DerivedParameter, ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from ax.core.types import TParameterization

from ax_elicit.llambo.problem import Configuration, Dimension, Problem
from ax_elicit.llambo.sampler import propose
from ax_elicit.llm.local import is_local
from ax_elicit.methods import LLAMBO
from ax_elicit.plugin.goal import Goal
from ax_elicit.plugin.run import Run


class Ordinary:
    """The search space without its texts.

    Args:
        fixed: Values that every arm must have. They may include texts.
    """

    def __init__(self, run: Run, fixed: TParameterization) -> None:
        self._run = run
        self._fixed = fixed
        whole = run.experiment.search_space
        self._space = SearchSpace(
            [p.clone() for name, p in whole.parameters.items() if name not in run.setup.texts],
            [constraint.clone() for constraint in whole.parameter_constraints],
        )
        self._held = {k: v for k, v in fixed.items() if k in self._space.parameters}
        self.free = [p for name, p in self._space.tunable_parameters.items() if name not in fixed]

    def admit(self, chosen: Configuration) -> TParameterization | None:
        """All ordinary parameters, given the free ones, unless they break a constraint."""
        space = self._space
        values = {name: space[name].cast(value) for name, value in chosen.items()} | self._held
        for name, parameter in space.nontunable_parameters.items():
            values[name] = (
                parameter.compute(values)
                if isinstance(parameter, DerivedParameter)
                else parameter.value
            )
        if space.is_hierarchical:
            values = space.cast_observation_features(ObservationFeatures(values)).parameters
        return values | self._fixed if space.check_membership(values) else None

    def quasi_random(self, skip: int) -> Iterator[TParameterization]:
        """The Sobol sequence from its point `skip` on. It may repeat itself."""
        while not self.free:
            yield self.admit({}) or dict(self._fixed)
        # Under tight constraints, Ax draws each point afresh from its seed alone.
        moved = skip if self._space.parameter_constraints else 0
        sobol: Any = Generators.SOBOL(
            experiment=Experiment(self._space),
            seed=self._run.setup.random_seed + moved,
            init_position=skip,
            deduplicate=False,
        )
        while True:
            held = ObservationFeatures(dict(self._held)) if self._held else None
            yield sobol.gen(1, fixed_features=held).arms[0].parameters | self._fixed
            sobol.generator.seed += 1

    def problem(self, method: LLAMBO) -> Problem:
        dimensions = [
            Dimension(
                p.name,
                bounds=(p.lower, p.upper),
                integer=p.parameter_type == ParameterType.INT,
                scale="logarithmic" if p.log_scale else "logit" if p.logit_scale else "",
            )
            if isinstance(p, RangeParameter)
            else Dimension(p.name, values=p.values)
            for p in self.free
        ]
        constraints = [
            " + ".join(f"{weight:g} * {name}" for name, weight in c.constraint_dict.items())
            + f" {'==' if c.is_equality else '<='} {c.bound:g}"
            for c in self._space.parameter_constraints
        ]
        run = self._run
        goal, compact = str(Goal(run.experiment)), is_local(run.setup.llm and run.setup.llm.model)
        return Problem(method, run.setup.task, goal, dimensions, constraints, self._held, compact)

    def warm_start(
        self, method: LLAMBO, count: int, tried: Sequence[TParameterization]
    ) -> list[TParameterization]:
        """Up to `count` distinct values from the LLM, none of which is a whole arm in `tried`."""
        if not self.free:
            return []

        def admit(chosen: Configuration) -> TParameterization | None:
            return arm if (arm := self.admit(chosen)) not in tried else None

        rng = random.Random(self._run.seed("warm start"))
        return propose(self._run.caller, self.problem(method), admit, count, rng, avoid=tried)

    def first_batch(
        self, count: int, tried: Sequence[TParameterization]
    ) -> list[TParameterization]:
        """`count` values to go with the texts of a first batch."""
        method = self._run.setup.method
        chosen = self.warm_start(LLAMBO(), count, tried) if method.warm_start else []
        return [*chosen, *islice(self.quasi_random(len(tried)), count - len(chosen))]
