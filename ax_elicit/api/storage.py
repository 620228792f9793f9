"""Saving and loading a run."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import filelock
from ax.core.llm_provider import LLMProvider

from ax_elicit.core.evaluation import Call, Evaluation
from ax_elicit.core.setup import settings_of
from ax_elicit.errors import ElicitError, StorageError
from ax_elicit.llm import LLM
from ax_elicit.plugin import clients, storage
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import AnyClient
from ax_elicit.plugin.compat import WITH_DELTAS
from ax_elicit.state import deltas
from ax_elicit.state.versions import KEY, VERSION


def save(client: AnyClient, path: str | os.PathLike[str]) -> None:
    """Write the client as JSON. The file is replaced whole or not at all, and holds no key.

    Args:
        client: A `Client` or an `AxClient`.
        path: The file, for `load`.

    Raises:
        StorageError: The file cannot be written, or another process is running on it.

    Example:
        >>> save(client, "run.json")
    """
    with RunFile.locked(path) as file:
        file.remember(client)
        file.write({}, last=True)


def load(
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    llm: LLM | str | LLMProvider | None = None,
) -> AnyClient:
    """Open a run, as the kind of client that saved it. This needs no key.

    Args:
        path: A JSON file from `save`, `optimize` or Ax, or a database URL. Ax keeps one connection
            for the process, so a second database is refused.
        name: The experiment, if the database holds several.
        llm: The LLM to go on with. It is needed for generating if the run used an endpoint or a
            provider object of its own. Stored spend limits hold unless it sets others.

    Returns:
        A `Client` or an `AxClient`, with every stored result.

    Raises:
        StorageError: The run is missing, corrupt, or from a later version.

    Example:
        >>> best(load("run.json"))
    """
    client = storage.from_database(str(path), name) if _is_url(path) else _read(Path(path))
    if llm is not None:
        run = open_run(clients.experiment_of(client))
        llm = run.setup.limited(LLM.of(llm))
        run.change(replace(run.setup, llm=llm, llm_settings=settings_of(llm)))
    return client


def _is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def _read(path: Path) -> AnyClient:
    try:
        return storage.from_snapshot(json.loads(path.read_bytes()))
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except ElicitError as error:
        raise StorageError(f"Cannot load {path}. {error}") from error
    except Exception as error:  # Ax's decoder fails in many ways
        raise StorageError(
            f"Cannot load {path}: it is corrupt or not a saved run ({error!r:.200})."
        ) from error


class RunFile:
    """A run's file, while this process holds its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._snapshot: dict[str, Any] = {}
        self._written: dict[str, Any] = {}  # what the file holds once its deltas are applied
        self._calls: list[dict[str, Any]] = []  # since the snapshot
        self._blanks = range(0)  # where it has room for more
        self._size = 0

    @classmethod
    @contextmanager
    def locked(cls, path: str | os.PathLike[str]) -> Iterator["RunFile"]:
        if _is_url(path):
            raise StorageError(
                "Expected the path of a file. To keep a run in a database, create the client with "
                "Ax's StorageConfig(url=...), and it saves itself."
            )
        target = Path(path).resolve()
        if target.is_dir():
            raise StorageError(f"{path} is a folder. Expected the path of a JSON file.")
        lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(
                f"{path} is in use by another process that is still running."
            ) from None
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
        try:
            yield cls(target)
        finally:
            lock.release()

    def remember(self, client: AnyClient) -> None:
        """Take the snapshot that `write` writes."""
        self._snapshot = json.loads(json.dumps(storage.to_snapshot(client)))
        self._calls = []

    def add(self, call: Call) -> None:
        """Store a call on an example. The client must be told of it before the next snapshot."""
        self._calls = [*self._calls, call.model_dump(exclude_defaults=True)]
        self.write({})

    def write(self, evaluations: Mapping[int, Evaluation], last: bool = False) -> None:
        """Store the latest snapshot with the evaluations that have finished since.

        This reads nothing from the client, so it is safe while another thread is generating.

        Args:
            last: No write will follow, so the file needs no room for deltas.
        """
        plain = {KEY: {"version": VERSION, "evaluations": {}}} | self._snapshot
        finished = {
            str(index): e.model_dump(exclude_defaults=True) for index, e in evaluations.items()
        }
        whole = plain | {KEY: {"version": VERSION, "evaluations": finished, "calls": self._calls}}
        blanks, self._blanks = self._blanks, range(0)  # after a failed write, start afresh
        try:
            if last and not (evaluations or self._calls):
                self._replace(json.dumps(plain).encode())
                return
            intact = blanks and self.path.exists() and self.path.stat().st_size == self._size
            if intact and len(delta := deltas.delta(self._written, whole)) <= len(blanks):
                self._overwrite(blanks.start, delta)
                blanks = blanks[len(delta) :]
            else:
                content, blanks = deltas.padded(plain, WITH_DELTAS, deltas.delta(plain, whole))
                self._replace(content)
        except OSError as error:
            raise StorageError(f"Cannot write {self.path}: {error.strerror}.") from error
        self._written, self._blanks = whole, blanks

    def _overwrite(self, position: int, content: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(position)
            _write_through(file, content)

    def _replace(self, content: bytes) -> None:
        unfinished = self.path.with_name(f".{self.path.name}.tmp")
        with unfinished.open("wb") as file:
            if self.path.exists():
                shutil.copymode(self.path, unfinished)
            _write_through(file, content)
        unfinished.replace(self.path)
        self._size = len(content)


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
