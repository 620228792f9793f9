"""The options that several commands share."""

import argparse
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ax_elicit.errors import ElicitError
from ax_elicit.tables import Columns
from ax_elicit.writing.dialects import DIALECTS
from ax_elicit.writing.text import Text

if TYPE_CHECKING:
    from ax_elicit.llm import LLM

# These repeat the library's values, which are slow to import. A test keeps them equal.
EXAMPLE_MODEL = "openai/gpt-5.4-mini"
METHODS = ("elicit", "paper", "chat", "ape", "opro", "promptbreeder", "textgrad")
LLM_DEFAULTS = {"temperature": 0.7, "timeout": 600.0, "concurrency": 8}


def say(message: object) -> None:
    print(f"ax-elicit: {message}", file=sys.stderr)


def add_llm(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    add = parser.add_argument_group("the optimizer LLM").add_argument
    add(
        "--llm",
        default=default,
        metavar="MODEL",
        help=f"a litellm name such as {EXAMPLE_MODEL}, with its key in the environment, or local",
    )
    # No option takes the key itself, which would show in `ps` and in the shell's history.
    add("--api-key-env", metavar="NAME", help="another environment variable that holds the key")
    add("--api-key-file", type=Path, metavar="FILE", help="a file that holds the key")
    add("--api-base", metavar="URL", help="an endpoint of your own")
    add("--max-cost", type=float, metavar="USD", help="a hard limit on spend")
    add("--max-requests", type=int, metavar="N", help="a hard limit on requests")
    add("--price", type=float, nargs=2, metavar=("IN", "OUT"), help="dollars per million tokens")
    add(
        "--temperature",
        type=_temperature,
        default=LLM_DEFAULTS["temperature"],
        metavar="T",
        help="for writing, or none to send no temperature (default: %(default)s)",
    )
    add("--max-tokens", type=int, metavar="N", help="a limit on one reply")
    add("--max-prompt-chars", type=int, metavar="N", help="a limit on one request")
    add(
        "--llm-timeout",
        type=float,
        default=LLM_DEFAULTS["timeout"],
        metavar="SECONDS",
        help="before a request is sent again (default: %(default)g)",
    )
    add(
        "--concurrency",
        type=int,
        default=LLM_DEFAULTS["concurrency"],
        metavar="N",
        help="requests at once (default: %(default)s)",
    )
    add("--instructions", choices=["full", "short"], help="short ones suit a small model")
    add("--cache", type=Path, metavar="DIR", help="keep replies, so that none is paid for twice")
    add("--log", type=Path, metavar="FILE", help="record every request and reply")
    add(
        "--llm-options",
        type=_json_object,
        action="append",
        default=[],
        metavar="JSON",
        help="""more arguments for litellm: '{"reasoning_effort": "low"}'; repeatable""",
    )


def llm_of(arguments: argparse.Namespace) -> "LLM":
    from ax_elicit.llm import LLM

    require(arguments, "llm")
    return LLM(
        arguments.llm,
        api_key=_api_key(arguments.api_key_env, arguments.api_key_file),
        api_base=arguments.api_base,
        max_cost=arguments.max_cost,
        max_requests=arguments.max_requests,
        price=arguments.price,
        temperature=arguments.temperature,
        max_tokens=arguments.max_tokens,
        max_prompt_chars=arguments.max_prompt_chars,
        timeout=arguments.llm_timeout,
        concurrency=arguments.concurrency,
        instructions=arguments.instructions,
        cache=arguments.cache,
        log=arguments.log,
        options={name: value for given in arguments.llm_options for name, value in given.items()},
    )


def _api_key(variable: str | None, file: Path | None) -> str | None:
    """Errors repeat neither argument, since a user may have given the key in its place."""
    if variable is None and file is None:
        return None
    if variable is not None and file is not None:
        raise ElicitError("Give either --api-key-env or --api-key-file, not both.")
    key = os.environ.get(variable or "", "")
    if file is not None:
        with suppress(OSError, UnicodeError):
            key = file.read_text(encoding="utf-8-sig")
    if len(key.split()) != 1:
        raise ElicitError(
            "--api-key-file must name a readable file that holds only the key."
            if file
            else "--api-key-env must name an environment variable that holds only the key."
        )
    return key.strip()


def _temperature(value: str) -> float | None:
    with suppress(ValueError):
        return None if value.lower() == "none" else float(value)
    raise argparse.ArgumentTypeError(f"must be a number or none, not {value!r}")


def _json_object(value: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(value), dict):
            return parsed
    raise argparse.ArgumentTypeError("""must be a JSON object, such as '{"top_p": 0.9}'""")


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", help="what the text is for, in a sentence or two")
    parser.add_argument("--minimize", action="store_true", help="lower scores are better")
    parser.add_argument("--method", choices=METHODS, default="elicit")
    parser.add_argument(
        "--past",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a saved run or a spreadsheet of a related experiment; repeatable",
    )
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


def search_of(arguments: argparse.Namespace, seeds: list[str], columns: Columns) -> dict[str, Any]:
    """Arguments for `configure` and `optimize`. The text is named "prompt"."""
    from ax_elicit.api.past import Export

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
        "past": [Export(path, columns, arguments.encoding) for path in arguments.past],
        "random_seed": arguments.random_seed,
    }


def require(arguments: argparse.Namespace, *names: str) -> None:
    """For options that a settings file may supply, or that only some uses need."""
    if missing := [f"--{name}" for name in names if getattr(arguments, name) is None]:
        raise ElicitError(f"{' and '.join(missing)} must be given. See --help.")
