"""Compiling BoTorch's hypervolume code in a way that survives a kill.

BoTorch compiles it on first use, under a lock file that PyTorch never removes if the process dies.
Every later process then waits for ever. We have it compiled in a folder of our own, under a lock
that the operating system releases.
"""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import filelock
import torch

_VARIABLE = "TORCH_EXTENSIONS_DIR"


@cache
def load_hypervolume_code(compile_it: Callable[[], None]) -> None:
    """Call this before BoTorch builds an acquisition function for several objectives."""
    from torch.utils.cpp_extension import get_default_build_root  # slow to import

    chosen = os.environ.get(_VARIABLE)
    build = f"ax_elicit-{sys.implementation.cache_tag}-torch-{torch.__version__}"
    folder = Path(chosen or get_default_build_root(), build)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(f"{folder}.lock"))
        except OSError:  # PyTorch cannot write there either, and BoTorch falls back to Python
            return
        if any(folder.glob("*/lock")):  # its holder is dead, and may have left half a file
            shutil.rmtree(folder, ignore_errors=True)
        os.environ[_VARIABLE] = str(folder)
        try:
            compile_it()
        finally:
            del os.environ[_VARIABLE]
            if chosen is not None:
                os.environ[_VARIABLE] = chosen
