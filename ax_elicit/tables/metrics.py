"""Reading one metric from its columns, in one unit."""

from collections.abc import Sequence
from decimal import Decimal

from ax_elicit.tables.columns import Source
from ax_elicit.tables.numbers import read_numbers
from ax_elicit.tables.sheets import Sheet
from ax_elicit.tables.table import Counts, Mean, Metric

#: How far a rate that is rounded to whole percents can be from its counts.
_ROUNDING = 0.005
#: By what share a tool's own rate may differ, as it may divide by sent and not by delivered mails.
_LEEWAY = 0.05


def read_metric(sheet: Sheet, source: Source) -> tuple[Metric, list[Counts | Mean | None]]:
    """A metric, and its value in each row of the sheet."""
    scores, sems = read_numbers(sheet, source.score), _sems(sheet, source)
    counts = _counts(sheet, source)
    signed = _has_signs(sheet, source.score)
    unit = _unit_of_counts(scores, counts, [1] if signed else [1, 100])
    if unit is None:  # there are no counts, or they count something else than the score
        counts = [None] * len(scores)
        unit = 100 if not signed and _is_in_percent(sheet, source, scores) else 1
    sem_unit = 1 if _has_signs(sheet, source.sem) else unit
    percent = signed or unit == 100 or any(counts) or source.is_rate
    # A rate alone gives counts only if its unit is certain: 0.5 could also mean 0.5%.
    sized = source.is_rate and source.successes is None and (signed or unit == 100)
    sizes = read_numbers(sheet, source.trials if sized else None, whole=True)

    values: list[Counts | Mean | None] = []
    for score, sem, count, size in zip(scores, sems, counts, sizes, strict=True):
        mean = None if score is None else score / unit
        if count and (score is None or _agrees(score, unit, count.mean)):
            mean = count.mean
        elif mean is not None and size and 0 <= mean <= 1:
            count = Counts(round(mean * size), int(size))
        else:
            count = None
        if mean is None:
            values.append(None)
        else:
            values.append((count or Mean(mean)) if sem is None else Mean(mean, sem / sem_unit))

    name = sheet.name(source.successes if source.score is None else source.score)
    counted = any(isinstance(value, Counts) for value in values)
    return Metric(name, percent, sheet.name(source.trials) if counted else None), values


def _has_signs(sheet: Sheet, position: int | None) -> bool:
    return any("%" in str(cell) for cell in sheet.column(position))


def _is_in_percent(sheet: Sheet, source: Source, scores: Sequence[float | None]) -> bool:
    return source.is_rate and ("%" in sheet.name(source.score) or any((s or 0) > 1 for s in scores))


def _unit_of_counts(
    scores: Sequence[float | None], counts: Sequence[Counts | None], units: Sequence[int]
) -> int | None:
    """The one of `units` in which most scores are the rates of their counts, if any is."""
    if not any(counts):
        return None
    pairs = [(s, c.mean) for s, c in zip(scores, counts, strict=True) if s is not None and c]
    unit = min(units, key=lambda unit: sum(abs(score / unit - rate) for score, rate in pairs))
    agreeing = sum(_agrees(score, unit, rate) for score, rate in pairs)
    return unit if 2 * agreeing >= len(pairs) else None


def _agrees(score: float, unit: int, rate: float) -> bool:
    """Whether a score is a rate, up to the digits that it was written with."""
    last_digit = 10.0 ** int(Decimal(repr(score)).normalize().as_tuple().exponent) / unit
    return abs(score / unit - rate) <= min(_ROUNDING, max(last_digit, _LEEWAY * rate))


def _sems(sheet: Sheet, source: Source) -> list[float | None]:
    sems = read_numbers(sheet, source.sem)
    if source.sem is None:
        return sems
    scores = read_numbers(sheet, source.score)
    cells = zip(sheet.column(source.score), sheet.column(source.sem), strict=True)
    for i, (score, sem, (score_cell, sem_cell)) in enumerate(zip(scores, sems, cells, strict=True)):
        if sem is not None and sem < 0:
            raise sheet.error(i, source.sem, "is negative")
        lacks_sign = "%" in str(score_cell) and "%" not in str(sem_cell)
        if score and sem and lacks_sign and sem > abs(score) / 2:
            raise sheet.error(i, source.sem, "has no % sign, unlike its score")
    return sems


def _counts(sheet: Sheet, source: Source) -> list[Counts | None]:
    counts: list[Counts | None] = [None] * len(sheet.rows)
    if source.successes is None or source.trials is None:
        return counts
    successes = read_numbers(sheet, source.successes, whole=True)
    trials = read_numbers(sheet, source.trials, whole=True)
    for i, (hits, size) in enumerate(zip(successes, trials, strict=True)):
        if hits and hits > (size or 0):
            raise sheet.error(i, source.trials, f"must be at least the {hits:g} successes")
        if hits is not None and size:
            counts[i] = Counts(int(hits), int(size))
    return counts
