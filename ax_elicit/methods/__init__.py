"""The search methods behind `method=`, and what you need to write your own."""

from ax_elicit.core.context import Context
from ax_elicit.core.history import History
from ax_elicit.methods.base import METHODS, Method, register
from ax_elicit.methods.baselines import APE, OPRO, PromptBreeder, TextGrad
from ax_elicit.methods.chat import Chat
from ax_elicit.methods.elicit import Elicit
from ax_elicit.methods.llambo import LLAMBO
from ax_elicit.methods.paper import Paper
from ax_elicit.state.records import Candidate
from ax_elicit.writing.writer import Order

__all__ = [
    "APE",
    "LLAMBO",
    "METHODS",
    "OPRO",
    "Candidate",
    "Chat",
    "Context",
    "Elicit",
    "History",
    "Method",
    "Order",
    "Paper",
    "PromptBreeder",
    "TextGrad",
    "register",
]
