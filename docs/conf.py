"""The docs site. Build it with scripts/docs."""

from importlib.metadata import version as installed

project, release = "ax-elicit", installed("ax-elicit")
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "tutorials/*"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
napoleon_use_ivar = True
myst_heading_anchors = 3
nb_execution_mode = "off"
suppress_warnings = ["misc.highlighting_failure"]  # of a shell command in a notebook
