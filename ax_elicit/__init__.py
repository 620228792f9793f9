"""Bayesian optimization of prompts and other free text, as a plugin for Ax.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

from importlib import import_module

import lazy_loader
import wrapt

# Ax takes seconds to import, so it learns about our classes only once something imports it.
wrapt.register_post_import_hook(lambda _: import_module("ax_elicit.plugin.compat"), "ax")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
