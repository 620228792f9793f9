"""A real PostgreSQL server of the tests' own, on a socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def programs():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not any(found):
        raise RuntimeError("The tests need PostgreSQL's initdb and pg_ctl: run scripts/test.")
    return Path(next(filter(None, found))).resolve().parent


@contextmanager
def postgres():
    """Yields the URL of an empty database."""
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs() / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-o", f"-k {folder} -h '' -F", "-l", f"{folder}/log", "-w", "start")
        try:
            yield f"postgresql+psycopg2://test@/postgres?host={folder}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
