"""The command line: results on stdout, progress on stderr, errors without tracebacks.

The commands import Ax only when they need it, so that `--help` and `--dry-run` answer at once.
"""

import argparse
import io
import json
import logging
import signal
import sys
import tomllib
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ax_elicit.cli import demo, report, run, suggest
from ax_elicit.cli.options import say
from ax_elicit.errors import ElicitError, ElicitWarning
from ax_elicit.tables.files import read_text

#: Options of a settings file that are relative to its folder.
_PATHS = ("seed-file", "examples", "holdout-file", "past", "out", "log", "cache", "api-key-file")
#: These would end the process at once, and leave its evaluations running. Windows has only one.
_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    handlers = {
        number: signal.signal(number, _interrupt)
        for number in _ENDING_SIGNALS
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))  # Ax logs its own import, and every text in full
    try:
        arguments = parser.parse_args(argv)
        if getattr(arguments, "config", None):
            arguments = parser.parse_args([argv[0], *_settings(arguments), *argv[1:]])
        with warnings.catch_warnings(action="ignore"):  # numerical ones, mostly
            warnings.simplefilter("always", ElicitWarning)
            say_once = cache(say)
            warnings.showwarning = lambda message, *_: say_once(str(message))
            arguments.run(arguments)
    except (ElicitError, OSError) as error:
        say(error)
        return 1
    except KeyboardInterrupt:
        say("interrupted.")
        return 130
    finally:
        logging.disable(disabled)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0


def _interrupt(*_: object) -> None:
    """Unwind as for Ctrl-C. A closing terminal hangs up twice, which must not cut that short."""
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) is _interrupt:
            signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ax-elicit", description="Optimize prompts and other free text from few evaluations."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (demo, run, suggest, report):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=str(module.__doc__).partition("\n")[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def _settings(arguments: argparse.Namespace) -> list[str]:
    """A TOML file as options, to go before those of the command line."""
    path: Path = arguments.config
    try:
        settings: dict[str, Any] = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ElicitError(f"{path} is not valid TOML: {error}") from error
    words = []
    for key, value in settings.items():
        name = key.replace("_", "-")
        if name in ("run", "config") or not hasattr(arguments, key.replace("-", "_")):
            raise ElicitError(f"{path}: {key!r} is not an option of this command. See --help.")
        values = value if isinstance(value, list) else [value]
        if isinstance(value, bool):
            words += [f"--{name}"] * value
        elif isinstance(value, dict):
            words += [f"--{name}={json.dumps(value, default=str)}"]
        elif name == "price":
            words += ["--price", *map(str, values)]
        else:
            words += [f"--{name}={path.parent / str(v) if name in _PATHS else v}" for v in values]
    return words
