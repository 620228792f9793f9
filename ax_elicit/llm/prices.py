"""The most that a request can cost, given the model's price list and the user's options."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

#: A rate in litellm's price list, with the prompt size and the service tier that it applies to.
_RATE = re.compile(
    r"(?P<side>input|output)_cost_per_(reasoning_)?token"
    r"(_above_(?P<thousands>\d+)k_tokens)?(_(?P<tier>[a-z]+))?"
)
_THINKING = re.compile(r"budget_?tokens|thinking_?(token_)?budget", re.I)
_CAP = re.compile(r"max_?(completion|output|new)?_?tokens|num_predict", re.I)
_COPIES = re.compile(r"n|best_of|candidate_?count", re.I)
#: These options call other models, send requests again or run paid tools.
_UNBOUNDED = re.compile(r"\w*fallback\w*|models?|retry_policy|tools|plugins|web_search_options")


def highest_price(
    listed: Mapping[str, Any], options: Mapping[str, Any], prompt_tokens: int
) -> tuple[float, float] | None:
    """Dollars per million input and output tokens, at the highest rates that may apply.

    Args:
        listed: The model's entry in litellm's price list.
        options: Service tiers and other surcharges apply if an option names them.
    """
    chosen = {value.lower() for _, value in _flat(options) if isinstance(value, str)}
    tiers = [t for t in listed.get("tiered_pricing", []) if t.get("range", [0])[0] <= prompt_tokens]
    rates: dict[str, float] = {}
    for table in [listed, *tiers, *listed.get("scheduled_pricing", [])]:
        for name, value in table.items():
            rate = _RATE.fullmatch(name)
            if (
                rate
                and rate["tier"] in {None, *chosen}
                and int(rate["thousands"] or 0) * 1000 <= prompt_tokens
            ):
                rates[rate["side"]] = max(rates.get(rate["side"], 0.0), value or 0.0)
    if "input" not in rates:
        return None
    # The region of an endpoint is not known here, so the highest regional uplift is assumed.
    factor = max([1.0, *(v for name, v in listed.items() if "uplift_multiplier" in name)])
    factor *= math.prod(
        v for k, v in listed.get("provider_specific_entry", {}).items() if k in chosen
    )
    return rates["input"] * factor * 1e6, rates.get("output", 0.0) * factor * 1e6


def thinking_budget(options: Mapping[str, Any]) -> int:
    """The tokens that `options` set aside for reasoning."""
    return sum(_counts(options, _THINKING))


def most_reply_tokens(cap: int, options: Mapping[str, Any]) -> int:
    """The most output tokens that a request with this cap can be billed for.

    Some providers count a thinking budget on top of the cap, and a cap in `extra_body` replaces it.
    """
    each = max([cap, *_counts(options, _CAP)]) + thinking_budget(options)
    return each * max([1, *_counts(options, _COPIES)])


def unbounded_options(options: Mapping[str, Any]) -> list[str]:
    """The options of `litellm.completion` under which a request has no highest cost."""
    sent = {**options, **(options.get("extra_body") or {})}
    lifted = [k for k, v in _flat(options) if _CAP.fullmatch(k) and not _is_count(v)]
    return lifted + [name for name, value in sent.items() if value and _UNBOUNDED.fullmatch(name)]


def _counts(options: Mapping[str, Any], names: re.Pattern[str]) -> list[int]:
    return [int(v) for name, v in _flat(options) if names.fullmatch(name) and _is_count(v)]


def _is_count(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def _flat(options: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value)
        else:
            yield str(name), value
