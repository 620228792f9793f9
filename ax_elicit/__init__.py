"""Bayesian optimization of prompts and other free text, as a plugin for Ax.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import lazy_loader

from ax_elicit.plugin import compat as _compat  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
