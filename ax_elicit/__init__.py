"""Bayesian optimization of prompts and other free text, as a plugin for Ax."""

from ax_elicit import methods
from ax_elicit.api.loop import optimize
from ax_elicit.api.outcome import Best, best, usage
from ax_elicit.api.setup import configure, reject, strategy
from ax_elicit.api.storage import load, save
from ax_elicit.errors import (
    ElicitError,
    ElicitWarning,
    LLMError,
    NoValidTextError,
    SpendLimitError,
    StorageError,
)
from ax_elicit.llm import LLM
from ax_elicit.plugin import registry as _registry  # noqa: F401
from ax_elicit.plugin.adapter import TextArmAdapter
from ax_elicit.plugin.node import ElicitNode
from ax_elicit.plugin.parameter import TextParameter
from ax_elicit.writing.text import Text

__all__ = [
    "LLM",
    "Best",
    "ElicitError",
    "ElicitNode",
    "ElicitWarning",
    "LLMError",
    "NoValidTextError",
    "SpendLimitError",
    "StorageError",
    "Text",
    "TextArmAdapter",
    "TextParameter",
    "best",
    "configure",
    "load",
    "methods",
    "optimize",
    "reject",
    "save",
    "strategy",
    "usage",
]
