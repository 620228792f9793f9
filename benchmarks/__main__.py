"""python -m benchmarks <name>: every benchmark resumes where it stopped."""

import argparse
import sys
from importlib import import_module

from ax_elicit.api.loop import quiet_ax

NAMES = [
    "demo",
    "real",
    "replay",
    "protocol",
    "cost",
    "ab_test",
    "llambo",
    "yardstick",
    "evalset",
    "upworthy",
    "tutorials",
]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    name = parser.parse_args(argv[:1]).name
    module = import_module(f"benchmarks.{name}")
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks {name}", description=module.__doc__
    )
    module.add_arguments(parser)
    with quiet_ax():
        module.main(parser.parse_args(argv[1:]))


if __name__ == "__main__":
    main(sys.argv[1:])
