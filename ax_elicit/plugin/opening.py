"""Arms that need no model: seeds first, then diverse texts, at quasi-random settings."""

from collections.abc import Mapping, Sequence

from ax.adapter.registry import Generators
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.search_space import SearchSpace
from ax.core.types import TParameterization

from ax_elicit.plugin.briefing import Briefing
from ax_elicit.plugin.journal import Slot
from ax_elicit.plugin.results import Results
from ax_elicit.plugin.run import Run
from ax_elicit.writing import orders
from ax_elicit.writing.writer import Draft

#: The most texts that one request is asked to write.
AT_ONCE = 8


def untried_seeds(run: Run, name: str, tried: Sequence[TParameterization]) -> list[str]:
    """The seeds of a text that no arm has had yet."""
    texts = {arm[name] for arm in tried}
    if seeds := run.setup.texts[name].seeds:
        return [seed for seed in seeds if seed not in texts]
    inherited = [text for text in run.setup.inherited[name] if text not in texts]
    return [text for text in inherited if not run.rules(name).declared_fault(text)]


def quasi_random(
    run: Run, count: int, skip: int, fixed: TParameterization
) -> list[TParameterization]:
    """The next Sobol points of the ordinary parameters, with `fixed` laid over them."""
    space = run.experiment.search_space
    ordinary = [p.clone() for name, p in space.parameters.items() if name not in run.setup.texts]
    if not space.tunable_parameters.keys() - fixed.keys():
        return [
            {p.name: fixed.get(p.name, getattr(p, "value", None)) for p in ordinary} | fixed
        ] * count
    held = {name: value for name, value in fixed.items() if name not in run.setup.texts}
    sobol = Generators.SOBOL(
        experiment=Experiment(
            SearchSpace(ordinary, [c.clone() for c in space.parameter_constraints])
        ),
        seed=run.setup.random_seed,
        init_position=skip,
        deduplicate=False,  # the texts differ
    )
    features = ObservationFeatures(held) if held else None
    return [sobol.gen(1, fixed_features=features).arms[0].parameters | fixed for _ in range(count)]


def opening_slots(
    results: Results,
    seeds: Mapping[str, Sequence[str]],
    count: int,
    tried: Sequence[TParameterization],
    fixed: TParameterization,
) -> list[Slot]:
    """`count` slots, with `seeds` at their head."""
    run = Run.of(results.experiment)
    texts = {}
    for name, own in seeds.items():
        drafts = [Draft(text=seed, reason="seed") for seed in own]
        briefing = Briefing(results, name)
        seeded = max(map(len, seeds.values()))
        if len(own) < seeded and briefing.rules.original:  # other texts' seeds need a partner
            drafts += [Draft(text=briefing.rules.original, reason="seed")] * (seeded - len(own))
        if wanted := count - len(drafts):
            known = dict.fromkeys([*(str(arm[name]) for arm in tried), *own])
            shown = [briefing.rules.view(text) for text in known][-run.setup.method.history :]
            writer = briefing.writer(tried)
            sizes = [min(AT_ONCE, wanted - i) for i in range(0, wanted, AT_ONCE)]
            written = writer.write("seed", [orders.opening(size, shown) for size in sizes])
            drafts += [draft for part in written for draft in part]
        texts[name] = drafts
    return slots_of(run, texts, count, len(tried), fixed)


def slots_of(
    run: Run, texts: Mapping[str, Sequence[Draft]], count: int, skip: int, fixed: TParameterization
) -> list[Slot]:
    """Up to `count` slots that pair the texts' drafts in order, at quasi-random settings."""
    settings = quasi_random(run, min(map(len, texts.values()), default=count), skip, fixed)
    return [
        Slot(parameters=parameters, drafts={name: [own[i]] for name, own in texts.items()})
        for i, parameters in enumerate(settings)
    ]
