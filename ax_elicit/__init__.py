"""Bayesian optimization of prompts and other free text, as a plugin for Ax."""

from ax_elicit import analysis, methods
from ax_elicit.analysis.report import report
from ax_elicit.api.loop import optimize
from ax_elicit.api.outcome import best, usage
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
from ax_elicit.llambo import describe_data
from ax_elicit.llm import LLM
from ax_elicit.plugin import registry as _registry  # noqa: F401
from ax_elicit.plugin.llambo import LLAMBONode, WarmStartNode
from ax_elicit.plugin.node import ElicitNode
from ax_elicit.plugin.parameter import TextParameter
from ax_elicit.plugin.recommend import Best
from ax_elicit.plugin.text_adapter import TextArmAdapter
from ax_elicit.writing.text import Text

__all__ = [
    "LLM",
    "Best",
    "ElicitError",
    "ElicitNode",
    "ElicitWarning",
    "LLAMBONode",
    "LLMError",
    "NoValidTextError",
    "SpendLimitError",
    "StorageError",
    "Text",
    "TextArmAdapter",
    "TextParameter",
    "WarmStartNode",
    "analysis",
    "best",
    "configure",
    "describe_data",
    "load",
    "methods",
    "optimize",
    "reject",
    "report",
    "save",
    "strategy",
    "usage",
]
