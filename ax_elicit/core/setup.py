"""What the user configured, and the part of it that is stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

from ax_elicit.core.history import History
from ax_elicit.core.method import SearchMethod
from ax_elicit.llm import LLM
from ax_elicit.state.records import StoredSetup, StoredText, digest
from ax_elicit.writing.text import Feature as KnownFeature
from ax_elicit.writing.text import Text

#: The settings of an `LLM` that say nothing about where a key or a text goes.
STORED_LLM_SETTINGS = (
    "max_cost",
    "max_requests",
    "price",
    "temperature",
    "max_tokens",
    "max_prompt_chars",
    "timeout",
    "concurrency",
    "instructions",
)
_UNSTORED = ("check", "features")


@dataclass(frozen=True)
class Setup:
    """A run's configuration.

    Args:
        inherited: By text, the values of the parameter that it took over, or its earlier seeds.
            They stand in for the seeds of a `Text` that has none.
        llm: `None` after loading a run that used an endpoint or a provider object of its own.
        llm_settings: The stored settings of the LLM, which outlive it.
        lost_checks: The texts whose functions have to be passed again after loading.
        taken_over: How many trials the experiment had when it was first configured.
    """

    task: str
    texts: Mapping[str, Text]
    inherited: Mapping[str, tuple[str, ...]]
    method: SearchMethod
    batch_size: int
    max_trials: int | None
    random_seed: int
    client: Literal["Client", "AxClient"]
    llm: LLM | None
    llm_settings: Mapping[str, Any]
    lost_checks: frozenset[str] = frozenset()
    taken_over: int = 0

    @cached_property
    def stored(self) -> StoredSetup:
        llm = self.llm
        plain = llm and not (llm.api_base or llm.options) and _is_plain(llm.model)
        return StoredSetup(
            task=self.task,
            texts=[
                StoredText(
                    **{
                        f.name: getattr(text, f.name)
                        for f in fields(text)
                        if f.name not in _UNSTORED
                    },
                    features=[feature.record for feature in text.features],
                    has_check=text.has_functions or name in self.lost_checks,
                    inherited=list(self.inherited[name]),
                )
                for name, text in self.texts.items()
            ],
            method=self.method.name,
            method_settings=self.method.stored_settings(),
            batch_size=self.batch_size,
            max_trials=self.max_trials,
            random_seed=self.random_seed,
            client=self.client,
            model=llm.name if llm and plain else None,
            llm_settings=dict(self.llm_settings),
            taken_over=self.taken_over,
        )

    @classmethod
    def restore(cls, stored: StoredSetup, method: SearchMethod) -> "Setup":
        settings = {k: v for k, v in stored.llm_settings.items() if k in STORED_LLM_SETTINGS}
        return cls(
            task=stored.task,
            texts={
                text.name: Text(
                    **text.model_dump(exclude={"has_check", "inherited", "features"}),
                    features=[KnownFeature(f.name, low=f.low, high=f.high) for f in text.features],
                )
                for text in stored.texts
            },
            inherited={text.name: tuple(text.inherited) for text in stored.texts},
            method=method,
            batch_size=stored.batch_size,
            max_trials=stored.max_trials,
            random_seed=stored.random_seed,
            client=stored.client,
            llm=LLM(stored.model, **settings) if stored.model and _is_plain(stored.model) else None,
            llm_settings=settings,
            lost_checks=frozenset(text.name for text in stored.texts if text.has_check),
            taken_over=stored.taken_over,
        )

    @property
    def short(self) -> bool:
        """Whether the LLM gets the short instructions."""
        return self.llm.short if self.llm else self.llm_settings.get("instructions") == "short"

    def untried_seeds(self, name: str, history: History) -> list[str]:
        """The seeds of a text that no arm has had yet."""
        tried = {arm[name] for arm in history.tried}
        if seeds := self.texts[name].seeds:
            return [seed for seed in seeds if seed not in tried]
        inherited = [text for text in self.inherited[name] if text not in tried]
        return [text for text in inherited if not history.rules[name].declared_fault(text)]

    def limited(self, llm: LLM) -> LLM:
        """`llm` with this run's spend limits, where it sets none, and their price if it fits."""
        lasting = ["max_requests", "max_cost"]
        if self.llm is None or self.llm.name == llm.name:
            lasting.append("price")
        kept: Any = {k: self.llm_settings.get(k) for k in lasting if getattr(llm, k) is None}
        return replace(llm, **kept)

    @cached_property
    def key(self) -> str:
        """Changes when drafts written before would no longer do."""
        texts = [
            text.model_dump(exclude={"inherited"}, exclude_defaults=True)
            | {"seeds": text.seeds or text.inherited}
            for text in self.stored.texts
        ]
        return digest(self.task, texts, self.method.name)


def settings_of(llm: LLM) -> dict[str, Any]:
    """The settings of `llm` that may be stored."""
    return {name: getattr(llm, name) for name in STORED_LLM_SETTINGS}


def _is_plain(model: object) -> bool:
    """Whether this is a name with no address in it: no URL, and no folder or hub model to run."""
    return (
        isinstance(model, str)
        and re.fullmatch(r"[\w.:@+-]+(/[\w:@+-][\w.:@+-]*)*", model) is not None
        and not model.startswith("local:")
    )
