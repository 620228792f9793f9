"""The command line: results on stdout, progress on stderr, errors without tracebacks."""

import argparse
import sys
from collections.abc import Sequence

from ax_elicit.api.loop import quiet_ax
from ax_elicit.cli import demo
from ax_elicit.errors import ElicitError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ax-elicit", description="Optimize prompts and other free text from scores alone."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (demo,):
        name = module.__name__.rpartition(".")[2]
        summary = str(module.__doc__).partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        with quiet_ax():
            arguments.run(arguments)
    except ElicitError as error:
        print(f"ax-elicit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ax-elicit: interrupted.", file=sys.stderr)
        return 130
    return 0
