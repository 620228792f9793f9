"""The options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from ax_elicit.errors import ElicitError
from ax_elicit.llm import LLM
from ax_elicit.methods import LLAMBO, METHODS
from ax_elicit.writing.dialects import DIALECTS
from ax_elicit.writing.text import Text


def add_llm(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    group = parser.add_argument_group("the optimizer LLM")
    group.add_argument(
        "--llm",
        default=default,
        metavar="MODEL",
        help="a litellm name such as openai/gpt-4o-mini, with its key in the environment, or local",
    )
    group.add_argument("--api-base", metavar="URL", help="an endpoint of your own")
    group.add_argument("--max-cost", type=float, metavar="USD", help="a hard limit on spend")
    group.add_argument("--max-requests", type=int, metavar="N", help="a hard limit on requests")
    group.add_argument(
        "--price", type=float, nargs=2, metavar=("IN", "OUT"), help="dollars per million tokens"
    )
    group.add_argument("--llm-timeout", type=float, default=LLM.timeout, metavar="SECONDS")
    group.add_argument("--log", type=Path, metavar="FILE", help="record every request and reply")


def llm_of(arguments: argparse.Namespace) -> LLM:
    require(arguments, "llm")
    return LLM(
        arguments.llm,
        api_base=arguments.api_base,
        max_cost=arguments.max_cost,
        max_requests=arguments.max_requests,
        price=arguments.price,
        timeout=arguments.llm_timeout,
        log=arguments.log,
    )


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", help="what the text is for, in a sentence or two")
    parser.add_argument("--minimize", action="store_true", help="lower scores are better")
    methods = [name for name in METHODS if name != LLAMBO.name]
    parser.add_argument("--method", choices=methods, default="elicit")
    parser.add_argument("--random-seed", type=int, metavar="N")
    parser.add_argument("--encoding", help="of the input files, if it is not UTF-8 or UTF-16")
    group = parser.add_argument_group("the text")
    group.add_argument("--description", help="what kind of text it is: 'an email subject line'")
    many: dict[str, Any] = {"action": "append", "default": [], "metavar": "TEXT"}
    group.add_argument("--keep", help="a passage that survives word for word; repeatable", **many)
    group.add_argument("--rule", help="a policy: 'Never promise a refund'; repeatable", **many)
    group.add_argument("--max-chars", type=int, metavar="N", help="the longest text allowed")
    group.add_argument(
        "--template", choices=DIALECTS, help="how placeholders are filled in (default: inferred)"
    )


def search_of(arguments: argparse.Namespace, seeds: list[str]) -> dict[str, Any]:
    """Arguments for `configure` and `optimize`. The text is named "prompt"."""
    text = Text(
        "prompt",
        description=arguments.description,
        seeds=seeds,
        keep=arguments.keep,
        rules=arguments.rule,
        max_chars=arguments.max_chars,
        template=arguments.template,
    )
    return {
        "task": arguments.task,
        "texts": [text],
        "method": arguments.method,
        "random_seed": arguments.random_seed,
    }


def require(arguments: argparse.Namespace, *names: str) -> None:
    """For options that a settings file may supply, or that only some uses need."""
    if missing := [f"--{name}" for name in names if getattr(arguments, name) is None]:
        raise ElicitError(f"{' and '.join(missing)} must be given. See --help.")
