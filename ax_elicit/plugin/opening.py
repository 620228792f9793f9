"""Arms that need no model: seeds first, then diverse texts, at quasi-random settings."""

from collections.abc import Mapping, Sequence

from ax.core.types import TParameterization

from ax_elicit.plugin.briefing import Briefing
from ax_elicit.plugin.journal import Slot
from ax_elicit.plugin.ordinary import Ordinary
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
            known = dict.fromkeys([*(str(arm[name]) for arm in tried if arm[name]), *own])
            shown = [briefing.rules.view(text) for text in known][-run.setup.method.history :]
            writer = briefing.writer(tried)
            sizes = [min(AT_ONCE, wanted - i) for i in range(0, wanted, AT_ONCE)]
            written = writer.write(
                "seed",
                [orders.opening(size, shown) for size in sizes],
                lambda texts, name=name: run.judge(name).faults([*texts, *run.to_judge(name)]),
            )
            drafts += [draft for part in written for draft in part]
        texts[name] = drafts
    return slots_of(texts, Ordinary(run, fixed).first_batch(count, tried))


def slots_of(
    texts: Mapping[str, Sequence[Draft]], settings: Sequence[TParameterization]
) -> list[Slot]:
    """Slots that pair settings and each text's drafts in order, as far as all of them go."""
    return [
        Slot(parameters=parameters, drafts={n: [d] for n, d in zip(texts, drafts, strict=True)})
        for parameters, *drafts in zip(settings, *texts.values(), strict=False)
    ]
