"""Evaluating a text with the user's shell command."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ax_elicit.errors import ElicitError

TEXT_FILE, EXAMPLE_FILE = "AX_ELICIT_TEXT_FILE", "AX_ELICIT_EXAMPLE_FILE"


class Command:
    """Gives the command its text on stdin and in a file, and an example in a JSON file.

    Neither is ever part of its command line.
    """

    def __init__(self, command: str, timeout: float) -> None:
        self._command = command
        self._timeout = timeout
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def __call__(self, parameters: Mapping[str, object], *example: object) -> Any:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            text, out, err = (Path(folder, name) for name in ("text.txt", "out", "err"))
            text.write_bytes(str(parameters["prompt"]).encode())
            files = {TEXT_FILE: str(text)}
            if example:
                files[EXAMPLE_FILE] = str(path := Path(folder, "example.json"))
                path.write_text(json.dumps(*example, default=str))
            # Files and not pipes, which a stray background process could hold open.
            with text.open("rb") as stdin, out.open("wb") as stdout, err.open("wb") as stderr:
                process = subprocess.Popen(
                    self._command,
                    shell=True,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=os.environ | files,
                    start_new_session=True,  # or Ctrl-C would look like a failed evaluation
                )
            try:
                self._running.add(process)
                if not self._stopped:  # `stop` may have come while the process was starting
                    process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                raise ElicitError(f"The command took more than {self._timeout:g} s.") from None
            finally:
                self._running.discard(process)
                _kill(process)
            if process.returncode:
                said = (
                    (err if err.stat().st_size else out)
                    .read_text("utf-8", "replace")
                    .strip()[-300:]
                )
                raise ElicitError(f"The command ended with status {process.returncode}: {said}")
            return _result(out.read_text("utf-8-sig", "replace").strip())

    def stop(self) -> None:
        """End the evaluations under way."""
        self._stopped = True
        for process in list(self._running):
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            shell = psutil.Process(process.pid)
            for member in [shell, *shell.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        if os.name == "posix":  # a process whose parent has ended is nobody's child any more
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _result(output: str) -> Any:
    """The number or the JSON that the output ends with."""
    last = output.rpartition("\n")[2]
    with suppress(ValueError):
        return float(last)
    for candidate in (last, output[output.rfind("\n{") + 1 :]):
        with suppress(ValueError):
            return json.loads(candidate)
    raise ElicitError(
        f"The command's output must end with a number or a JSON object, not {last[-200:]!r}."
    )
