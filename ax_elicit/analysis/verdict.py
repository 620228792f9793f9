"""What to ship, how sure that is, and what to do next."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd
from ax.core.analysis_card import AnalysisCard

from ax_elicit.analysis.base import RunAnalysis
from ax_elicit.analysis.findings import Findings
from ax_elicit.analysis.vocabulary import chance
from ax_elicit.models.standings import SAFE
from ax_elicit.writing.sections import excerpt

#: The leaders in the verdict's table. The baseline and the highest observed arm are added.
LEADERS = 12
#: The characters of a text that the table shows.
EXCERPT = 160


def verdict(findings: Findings) -> str:
    """What the data says about the winner, in words."""
    sentences = [
        _check(findings),
        _comparison(findings),
        _confounding(findings),
        *_doubts(findings),
        _upset(findings),
        _advice(findings),
    ]
    return " ".join(filter(None, sentences))


def _check(findings: Findings) -> str | None:
    check, score = findings.best.held_out, findings.words.score
    if check is None:
        return None
    opening = f"On {findings.samples(check.examples, 'held-out ')}, {findings.baseline_name} scores"
    if findings.best.arm_name == findings.standings.baseline:
        return f"{opening} {score(check.baseline)}."
    return (
        f"{opening} {score(check.baseline)} and the winner {score(check.winner)}: "
        f"{len(check.fixed):,} fixed and {len(check.broken):,} broken."
    )


def _comparison(findings: Findings) -> str:
    best, words, baseline = findings.best, findings.words, findings.baseline_name
    if best.arm_name == findings.standings.baseline:
        return f"Nothing has beaten {baseline} yet."
    low, high = best.lift_interval
    interval = f"95% interval {words.lift(low)} to {words.lift(high)}"
    lift = f"{words.lift(best.lift)}{words.unit} ({interval})"
    if high < 0:
        return f"The winner scores worse than {baseline}, which is ruled out: {lift}."
    opening = (
        f"The winner beats {baseline}, with a lift of {lift}."
        if low > 0
        and findings.standings.estimates.are_linked(best.arm_name, findings.standings.baseline)
        else f"The data cannot yet tell the winner from {baseline}: its lift is {lift}."
    )
    return (
        f"{opening} The chance that it is better is {chance(best.probability_beats_baseline)}, and "
        f"that it is the best of all, {chance(best.probability_best)}."
    )


def _confounding(findings: Findings) -> str | None:
    standings = findings.standings
    names = {standings.baseline: findings.baseline_name, standings.winner: "the winner"}
    if alone := [name for arm, name in names.items() if arm in standings.estimates.alone]:
        return (
            f"No other {findings.noun} ran in the same period as {alone[-1]}, so a good "
            f"{findings.noun} cannot be told from a good period, and the intervals are wide."
        )
    if not standings.estimates.are_linked(standings.winner, standings.baseline):
        return (
            f"The two never ran in the same period, so the lift assumes that each period had "
            f"about equally good {findings.noun}s."
        )
    return None


def _doubts(findings: Findings) -> Iterator[str]:
    best, glitches = findings.best, int(findings.standings.estimates.glitches.sum())
    if glitches:
        outliers = "1 outlier was" if glitches == 1 else f"{glitches:,} outliers were"
        yield f"{outliers} set aside, as far from the same {findings.noun}'s other results."
    if missing := findings.outcomes(best.arm_name)[0]:
        yield f"The evaluator failed on {missing:,} of the winner's examples, which are left out."
    limited = {metric for limit in findings.results.goal.limits for metric in limit.weights}
    if unmeasured := sorted(limited - findings.results.summary(best.arm_name).keys()):
        yield f"The winner has no result for {unmeasured}, so its constraints are unchecked."
    elif best.feasible < SAFE:
        yield f"The winner meets the constraints with a probability of only {best.feasible:.0%}."
    if best.caveat:
        yield best.caveat


def _upset(findings: Findings) -> str | None:
    """Why the arm with the best observed score is not the winner."""
    standings, table, words = findings.standings, findings.standings.table, findings.words
    top, winner, found = table["observed"].idxmax(), standings.winner, standings.estimates
    if table.at[top, "observed"] <= table.at[winner, "observed"]:
        return None
    samples = findings.samples(table.at[top, "samples"])
    if top in standings.faults:
        reason = f"its {standings.faults[top]}"
    elif top in standings.unfinished:
        reason = "it was stopped early"
    elif top in found.slight:
        reason = f"it rests on only {samples}"
    elif top not in standings.contenders.index:
        reason = "it probably breaks a constraint"
    elif found.pooled.at[top, "mean"] < found.pooled.at[winner, "mean"]:
        if found.glitches[[top, winner]].any():
            reason = "it leads only because of an outlier"
        elif standings.paired:
            reason = "it was scored on easier examples"
        elif standings.measurements["period"].nunique() > 1:
            reason = "it ran in a period when scores were better in general"
        else:
            reason = "its more precise results are worse"
    elif table.at[top, "samples"] < table.at[winner, "samples"]:
        reason = f"it rests on only {samples}, so its lead is probably luck"
    elif found.pooled.at[top, "error"] > 1.5 * found.pooled.at[winner, "error"]:
        reason = "its result is less precise, so its lead is probably luck"
    else:
        reason = f"its lead is within the noise, and {findings.noun}s like it did less well"
    score = words.score(findings.sign * table.at[top, "observed"])
    return f"{findings.quoted(top)} has the best observed score, {score}, but {reason}."


def _advice(findings: Findings) -> str:
    best = findings.best
    if best.decision == "ship":
        return "Ship the winner."
    if best.samples_needed is None:
        return f"Go on with new {findings.noun}s."
    return (
        f"Before you ship, run the winner and {findings.baseline_name} side by side, for about "
        f"{findings.samples(best.samples_needed, 'more ')} each."
    )


class Verdict(RunAnalysis):
    """The arm to ship, whether the data can tell it from the baseline, and the other leaders.

    Example:
        >>> cards = client.compute_analyses([Verdict()], display=False)
    """

    def cards(self, findings: Findings) -> Iterator[AnalysisCard]:
        if findings.has_results:
            yield self._html(
                f"The best {findings.noun} for {findings.label}",
                verdict(findings),
                pd.DataFrame([asdict(findings.best)]),
                "verdict",
                findings=findings,
                leaders=list(_leaders(findings)),
            )


def _leaders(findings: Findings) -> Iterator[dict[str, str]]:
    """The rows of the verdict's table, the winner first."""
    standings, words, sign = findings.standings, findings.words, findings.sign
    table, found, baseline = standings.table, standings.estimates, standings.baseline
    leaders = [*table["modelled"].nlargest(LEADERS).index, baseline, table["observed"].idxmax()]
    order = table["modelled"][leaders].sort_values(ascending=False, kind="stable").index
    arms = list(dict.fromkeys([standings.winner, *order]))
    for arm in arms:
        low, high = np.quantile(found.lift(arm, baseline), [0.025, 0.975])
        lift = words.lift(table.at[arm, "modelled"] - table.at[baseline, "modelled"])
        rows = standings.measurements
        periods = sorted(set(rows["period"][rows["arm"] == arm]) - {""})
        yield {
            "text": _label(findings, arm, arms),
            "periods": ", ".join(periods) if len(periods) <= 2 else f"{len(periods):,} times",
            "samples": f"{table.at[arm, 'samples']:,.0f}",
            "observed": words.score(sign * table.at[arm, "observed"]),
            "modelled": words.score(sign * table.at[arm, "modelled"]),
            "lift": "" if arm == baseline else lift,
            "interval": f"{words.lift(low)} to {words.lift(high)}",
            "chance": chance(standings.chances[arm]) if arm in standings.chances else "ruled out",
        }


def _label(findings: Findings, arm: str, arms: list[str]) -> str:
    """An arm's parameters, with enough of each to tell it from the other `arms`."""
    lines, parameters = [], findings.results.parameters(arm)
    for name, value in parameters.items():
        others = (str(findings.results.parameters(other).get(name)) for other in arms)
        shown = " ".join(excerpt(str(value), others, EXCERPT).split())
        lines.append(f"{name}: {shown}" if len(parameters) > 1 else shown)
    return "\n".join(lines)
