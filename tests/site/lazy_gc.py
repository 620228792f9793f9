"""Spares a process the collector's passes over Ax, torch and litellm, which make up a large share
of the time that it takes to start and to end."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
