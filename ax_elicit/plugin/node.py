"""The base of our generation nodes, and the node for text."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.core.types import TParameterization
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.transition_criterion import PausingCriterion, TransitionCriterion

from ax_elicit.errors import ElicitError
from ax_elicit.plugin.adapter import ResultsAdapter
from ax_elicit.plugin.arms import Arms
from ax_elicit.plugin.ordinary import Ordinary
from ax_elicit.plugin.parameter import adopt, fixed_values
from ax_elicit.plugin.planner import Planner
from ax_elicit.plugin.recommend import Standings
from ax_elicit.plugin.registry import register_node
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.plugin.text_adapter import TextArmAdapter


class LLMNode(ExternalGenerationNode):
    """Base of the nodes that ask an LLM. Subclasses implement `propose`.

    A node holds no settings and no state: both live with the experiment, where `configure` or
    `strategy` puts them. Call one of those first, then use the node in a strategy of your own.

    Args:
        name: Unique within the strategy.
        transition_criteria: When to move on to another node.
        pausing_criteria: When to stop generating for a while.
    """

    default_name: ClassVar[str]
    adapter_class: ClassVar[type[ResultsAdapter]]

    def __init__(
        self,
        name: str | None = None,
        transition_criteria: Sequence[TransitionCriterion] | None = None,
        pausing_criteria: Sequence[PausingCriterion] | None = None,
    ) -> None:
        name = name or self.default_name
        super().__init__(name, should_deduplicate=False, transition_criteria=transition_criteria)
        self._pausing_criteria = pausing_criteria or []
        self.fallback_specs = {}  # Sobol cannot write, and would repeat arms
        self._session = _Session()

    @abstractmethod
    def propose(
        self, results: Results, arms: Arms, adapter: Callable[[], Any], fixed: TParameterization
    ) -> TParameterization:
        """A new arm with the `fixed` values. `adapter` gives the model of the latest round."""

    @property
    def _fitted_adapter(self) -> ResultsAdapter | None:  # type: ignore[override]
        experiment = getattr(self._generation_strategy, "_experiment", None)
        if experiment is None or experiment.optimization_config is None:
            return None
        results = Results(experiment)
        return self._adapter(results) if results.can_model else None

    def update_generator_state(self, experiment: Experiment, data: Data) -> None:
        """Ax calls this to read as well as to generate, so it asks nothing of the LLM."""
        self._session.filed.clear()

    def get_next_candidate(self, pending_parameters: list[TParameterization]) -> TParameterization:
        session = self._session
        results, run = session.results, Run.of(session.results.experiment)
        arms = Arms(results, run.setup.texts, pending_parameters)
        space = results.experiment.search_space
        if {*run.setup.texts, *space.tunable_parameters} <= session.fixed.keys():
            # Nothing is left to choose: the user wants this very arm.
            return Ordinary(run, session.fixed).admit({}) or session.fixed
        control = results.experiment.status_quo
        if control and session.owes_control(control.parameters, arms):
            return control.parameters
        with run.working():
            return self.propose(results, arms, lambda: self._adapter(results), session.fixed)

    def _gen(  # type: ignore[override]
        self,
        experiment: Experiment,
        data: Data | None = None,
        n: int | None = None,
        pending_observations: dict[str, list[ObservationFeatures]] | None = None,
        **generator_gen_kwargs: Any,
    ) -> GeneratorRun:
        session = self._session
        session.results = Results(experiment, data)
        session.fixed = _fixed(experiment, generator_gen_kwargs.get("fixed_features"))
        session.single = n in (None, 1)
        generated = super()._gen(experiment, data, n, pending_observations, **generator_gen_kwargs)
        # The base class resets this to the integer 0, which breaks the SQL store's copying of ids.
        generated._fit_time = float(generated._fit_time or 0)
        journal = Run.of(experiment).journal
        records = {n: r for n, r in journal.unfiled(experiment).items() if n not in session.filed}
        if records:
            session.filed |= records.keys()
            generated._candidate_metadata_by_arm_signature = {
                generated.arms[0].signature: journal.file(records)
            }
        return generated

    def _adapter(self, results: Results) -> ResultsAdapter:
        experiment, session = results.experiment, self._session
        run = Run.of(experiment)
        key = (run, results.key, run.round, run.setup.key, str(experiment.search_space))
        if session.adapter is None or session.adapter[0] != key:
            session.adapter = (key, self.adapter_class(experiment, results))
        return session.adapter[1]


@register_node
class ElicitNode(LLMNode):
    """Generates arms whose texts an LLM writes. See `LLMNode` for its arguments.

    Nodes before it hold each text at its first seed, and nodes after it at the best text.
    """

    default_name = "Elicit"
    adapter_class = TextArmAdapter

    def propose(
        self,
        results: Results,
        arms: Arms,
        adapter: Callable[[], TextArmAdapter],
        fixed: TParameterization,
    ) -> TParameterization:
        return Planner(results, arms, adapter, fixed).propose()

    def _adapter(self, results: Results) -> ResultsAdapter:
        # Ax's slice plots hold each text at its value, which must not need a rating of its own.
        experiment = results.experiment
        for name in Run.of(experiment).setup.texts:
            scored = list(results.texts(name).values())
            if scored and fixed_values(experiment.search_space)[name] not in scored:
                adopt(experiment, name, scored[0])
        return super()._adapter(results)

    def should_transition_to_next_node(
        self, raise_data_required_error: bool = True
    ) -> tuple[bool, str]:
        leaves, successor = super().should_transition_to_next_node(raise_data_required_error)
        if leaves and successor != self.name:
            self._hand_over(Results(self.experiment))
        return leaves, successor

    def _hand_over(self, results: Results) -> None:
        """Set each text to its best value, for nodes that hold it fixed."""
        experiment = results.experiment
        if self._session.handed_over == (key := f"{results.key} {len(experiment.trials)}"):
            return
        if results.complete(results.goal.metrics):
            arm = results.parameters(Standings(results, results.goal.objectives[0]).winner)
        elif experiment.trials:
            arm = next(iter(experiment.trials.values())).arms[0].parameters
        else:
            return
        run = Run.of(experiment)
        for name in run.setup.texts:
            adopt(experiment, name, str(arm[name]))
        run.store()
        self._session.handed_over = key


class _Session:
    """What a node remembers between calls. None of it is stored, copied or compared."""

    results: Results
    fixed: TParameterization
    single: bool

    def __init__(self) -> None:
        self.filed: set[int] = set()  # records on generator runs that have no trial yet
        self.adapter: tuple[object, ResultsAdapter] | None = None
        self.handed_over: str | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Session, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Session)

    def owes_control(self, control: TParameterization, arms: Arms) -> bool:
        """Whether the status quo is untried and due. A `BatchTrial` adds it by itself."""
        space = self.results.experiment.search_space
        return (
            self.single
            and arms.is_new(control)
            and self.fixed.items() <= control.items()
            and None not in control.values()
            and space.check_membership(control)
        )


def _fixed(experiment: Experiment, features: ObservationFeatures | None) -> TParameterization:
    """The fixed features, which the base class drops, and the values of disabled parameters."""
    space = experiment.search_space
    given = features.parameters if features else {}
    for name, value in given.items():
        if name not in space.parameters:
            raise ElicitError(f"Cannot fix {name!r}: the parameters are {list(space.parameters)}.")
        if not space[name].validate(space[name].cast(value)):
            raise ElicitError(f"Cannot fix {name!r} at {value!r}: that is outside {space[name]}.")
    disabled = {name: p.default_value for name, p in space.parameters.items() if p.is_disabled}
    return disabled | {name: space[name].cast(value) for name, value in given.items()}
