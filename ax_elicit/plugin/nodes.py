"""Our generation nodes. Each reads the experiment, and hands it to the engine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.types import TModelPredictArm
from ax.generation_strategy.transition_criterion import PausingCriterion, TransitionCriterion
from ax.storage.json_store.registry import CORE_ENCODER_REGISTRY

from ax_elicit.core.engine import Engine
from ax_elicit.core.history import History
from ax_elicit.core.ordinary import Arm
from ax_elicit.core.results import Results
from ax_elicit.errors import ElicitError
from ax_elicit.models.standings import LIKELY, Standings
from ax_elicit.plugin import compat
from ax_elicit.plugin.adapter import ResultsAdapter
from ax_elicit.plugin.attachment import filings, open_run, store, working
from ax_elicit.plugin.parameter import fixed_values
from ax_elicit.plugin.reading import read_history, read_results
from ax_elicit.plugin.text_adapter import TextArmAdapter, context_of


class LLMNode(compat.NodeBase):
    """Base of the nodes that run the configured method.

    A node holds no settings and no state: both live with the experiment, where `configure` or
    `strategy` puts them. Call one of those first, then use the node in a strategy of your own.

    Args:
        name: Unique within the strategy.
        transition_criteria: When to move on to another node.
        pausing_criteria: When to stop generating for a while.
    """

    default_name: ClassVar[str]
    writes_text: ClassVar[bool] = False
    only_opens: ClassVar[bool] = False

    def __init__(
        self,
        name: str | None = None,
        transition_criteria: Sequence[TransitionCriterion] | None = None,
        pausing_criteria: Sequence[PausingCriterion] | None = None,
    ) -> None:
        super().__init__(name or self.default_name, transition_criteria, pausing_criteria)
        self.fallback_specs = {}  # Sobol cannot write, and would repeat arms
        self._session = _Session()

    def update_generator_state(self, experiment: Experiment, data: Data) -> None:
        """Ax calls this to read as well as to generate, so it asks nothing of the LLM."""
        self._session.filed.clear()

    def before_gen(
        self, experiment: Experiment, data: Data | None, n: int | None, fixed: Any
    ) -> None:
        if bool(open_run(experiment).setup.texts) != self.writes_text:
            raise ElicitError(
                "ElicitNode needs an experiment with a Text, and LLAMBO's nodes need one set up "
                "with method='llambo'."
            )
        results = self._session.reuse(read_results(experiment, data))
        self._session.call = experiment, results, _fixed(experiment, fixed), n

    def get_next_candidate(self, pending_parameters: list[Arm]) -> Arm:
        experiment, results, fixed, n = self._session.call
        run = open_run(experiment)
        history = read_history(experiment, run, results, pending_parameters, fixed)
        context = context_of(experiment, history, lambda: self._adapter_for(experiment, results))
        if not (history.texts or context.ordinary.free):  # the user wants this very arm
            return context.ordinary.admit({}) or fixed
        # A `BatchTrial` adds the status quo by itself.
        if n in (None, 1) and (control := _untried_control(experiment, history)):
            return control
        with working(experiment, run):
            return Engine(replace(context, opening=self.only_opens)).next_arm()

    def after_gen(self, experiment: Experiment) -> dict[str, Any] | None:
        """Pack the records that no trial holds, nor any arm that is about to become one."""
        journal, filed = open_run(experiment).journal, self._session.filed
        records = {n: r for n, r in journal.unfiled(filings(experiment)).items() if n not in filed}
        filed |= records.keys()
        return journal.file(records) if records else None

    def current_adapter(self, experiment: Experiment) -> ResultsAdapter | None:
        results = read_results(experiment) if experiment.optimization_config else None
        return self._adapter_for(experiment, results) if results and results.can_model else None

    def _adapter_for(self, experiment: Experiment, results: Results) -> Any:
        """The adapter for these results, which is reused until they or the space change."""
        run, session = open_run(experiment), self._session
        for name in run.setup.texts:
            # Ax's slice plots hold each text at its value, which must not need a rating of its own.
            scored = list(results.texts(name).values())
            if scored and fixed_values(experiment.search_space)[name] not in scored:
                compat.adopt(experiment, name, scored[0])
        key = (run, results.key, run.round, run.setup.key, str(experiment.search_space))
        if session.adapter is None or session.adapter[0] != key:
            kind = TextArmAdapter if self.writes_text else ResultsAdapter
            session.adapter = (key, kind(experiment, results))
        return session.adapter[1]


class ElicitNode(LLMNode):
    """Generates arms whose texts an LLM writes. See `LLMNode` for its arguments.

    Nodes before it hold each text at its first seed, and nodes after it at the best text.

    Example:
        >>> from ax.generation_strategy.generation_strategy import GenerationStrategy
        >>> client.set_generation_strategy(GenerationStrategy(nodes=[ElicitNode()]))
    """

    default_name = "Elicit"
    writes_text = True

    def should_transition_to_next_node(
        self, raise_data_required_error: bool = True
    ) -> tuple[bool, str]:
        leaves, successor = super().should_transition_to_next_node(raise_data_required_error)
        if leaves and successor != self.name and self.experiment.trials:
            self._hand_over(self.experiment)
        return leaves, successor

    def _hand_over(self, experiment: Experiment) -> None:
        """Set each text to its best value, for nodes that hold it fixed."""
        run = open_run(experiment)
        history = read_history(experiment, run)
        results, arm = history.results, history.tried[0]
        if self._session.handed_over == (key := f"{results.key} {len(experiment.trials)}"):
            return
        if results.complete(results.goal.metrics):
            arm = results.parameters(Standings(run, history, results.goal.objectives[0]).winner)
        for name in run.setup.texts:
            compat.adopt(experiment, name, str(arm[name]))
        store(experiment, run)
        self._session.handed_over = key


class LLAMBONode(LLMNode):
    """A warm start until a batch of arms exists, and then the sampler and the surrogate.

    Its settings are those of `configure(..., method=LLAMBO(...))`. See `LLMNode` for its arguments.

    Example:
        >>> from ax.generation_strategy.generation_strategy import GenerationStrategy
        >>> steps = GenerationStrategy(nodes=[LLAMBONode()])
    """

    default_name = "LLAMBO"


class WarmStartNode(LLAMBONode):
    """The warm start alone: a drop-in for Sobol, also ahead of stock BoTorch.

    Example:
        >>> from ax.generation_strategy.transition_criterion import MinTrials
        >>> node = WarmStartNode(transition_criteria=[MinTrials(5, transition_to="BoTorch")])
    """

    default_name = "WarmStart"
    only_opens = True


for _kind in (ElicitNode, LLAMBONode, WarmStartNode):
    CORE_ENCODER_REGISTRY[_kind] = lambda node: {
        "__type": type(node).__name__,
        "name": node.name,
        "transition_criteria": list(node.transition_criteria),
        "pausing_criteria": list(node.pausing_criteria),
    }


class _Session:
    """What a node remembers between calls. None of it is stored, copied or compared."""

    call: tuple[Experiment, Results, Arm, int | None]

    def __init__(self) -> None:
        self.filed: set[int] = set()  # records on generator runs that have no trial yet
        self.adapter: tuple[object, ResultsAdapter] | None = None
        self.handed_over: str | None = None
        self._results: tuple[object, Results] | None = None

    def reuse(self, new: Results) -> Results:
        """The results of the last call if nothing has changed, with their fitted model."""
        state = (new.key, new.periods, new.stopped)
        if self._results is None or self._results[0] != state:
            self._results = state, new
        return self._results[1]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Session, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Session)


def best_trial(experiment: Experiment) -> tuple[int, Arm, TModelPredictArm] | None:
    """The pick of `best` in Ax's form, if there are texts, one objective and a feasible arm."""
    run = open_run(experiment)
    history = read_history(experiment, run)
    goal, results = history.goal, history.results
    if not run.setup.texts or len(goal.objectives) > 1 or not results.complete(goal.metrics):
        return None
    standings = Standings(run, history, goal.objectives[0])
    best = standings.best(1)
    found = {m: p for m in results.observed if (p := standings.prediction(best.arm_name, m))}
    means, variances = {m: p[0] for m, p in found.items()}, {m: {m: p[1]} for m, p in found.items()}
    return (
        (best.trial_indices[-1], best.parameters, (means, variances))
        if best.feasible >= LIKELY
        else None
    )


def _untried_control(experiment: Experiment, history: History) -> Arm | None:
    """The status quo, if it has no trial yet and could be the next."""
    control = experiment.status_quo.parameters if experiment.status_quo else None
    if control is None or None in control.values() or not history.is_new(control):
        return None
    fits = history.fixed.items() <= control.items()
    return control if fits and experiment.search_space.check_membership(control) else None


def _fixed(experiment: Experiment, features: ObservationFeatures | None) -> Arm:
    """The fixed features and the values of disabled parameters."""
    space = experiment.search_space
    given = features.parameters if features else {}
    for name, value in given.items():
        if name not in space.parameters:
            raise ElicitError(f"Cannot fix {name!r}: the parameters are {list(space.parameters)}.")
        if not space[name].validate(space[name].cast(value)):
            raise ElicitError(f"Cannot fix {name!r} at {value!r}: that is outside {space[name]}.")
    disabled = {name: p.default_value for name, p in space.parameters.items() if p.is_disabled}
    return disabled | {name: space[name].cast(value) for name, value in given.items()}
