"""Instruction and reply model in, validated reply out. `Caller.ask` is the one entry point."""

from ax_elicit.llm.backend import BadReply, TooLong
from ax_elicit.llm.caller import Caller
from ax_elicit.llm.connection import Connection
from ax_elicit.llm.request import Reply, Request, quote, template
from ax_elicit.llm.settings import EXAMPLE_MODEL, LLM
from ax_elicit.llm.spend import Ledger

__all__ = [
    "EXAMPLE_MODEL",
    "LLM",
    "BadReply",
    "Caller",
    "Connection",
    "Ledger",
    "Reply",
    "Request",
    "TooLong",
    "quote",
    "template",
]
