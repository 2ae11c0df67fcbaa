"""Sphinx settings."""

import skclinrl

project = "skclinrl"
author = "the skclinrl developers"
release = skclinrl.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
myst_heading_anchors = 2
numpydoc_show_class_members = False
autodoc_typehints = "none"
html_theme_options = {"page_width": "1150px", "show_powered_by": False}
html_show_copyright = False
