"""Sphinx settings. The notebooks are copied in with the outputs that they were committed with."""

import re
import shutil
from pathlib import Path

from sphinx.ext import napoleon

from workbench import __version__

HERE = Path(__file__).parent
shutil.rmtree(HERE / "notebooks", ignore_errors=True)
(HERE / "notebooks").mkdir()
for notebook in (HERE.parent / "notebooks").glob("*.ipynb"):
    shutil.copy(notebook, HERE / "notebooks")

project = html_title = "batch-workbench"
release = __version__
extensions = ["myst_nb", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
myst_heading_anchors = 3
nb_execution_mode = "off"
# Widgets appear as the pictures that they carry, so the site needs no script from elsewhere.
nb_ipywidgets_js = {}
nb_mime_priority_overrides = [
    ("html", "application/vnd.jupyter.widget-view+json", None)
]


def format_docstring(app, what, name, obj, options, lines):
    """Turn the sections of a docstring into lists, and leave its other text as it is.

    Napoleon as an extension would read a property's "this: that" as a type and a description, and
    Sphinx's own fields would read "mean, std" as a type and a name.
    """
    config = napoleon.Config(
        napoleon_use_param=False,
        napoleon_custom_sections=[("Attributes", "params_style")],
    )
    lines[:] = napoleon.GoogleDocstring(lines, config).lines()


def name_default_functions(app, what, name, obj, options, signature, returns):
    """Write a default that is a built-in function by its name, and not by its repr."""
    return signature and (
        re.sub(r"<built-in function (\w+)>", r"\1", signature),
        returns,
    )


def setup(app):
    app.connect("autodoc-process-docstring", format_docstring)
    app.connect("autodoc-process-signature", name_default_functions)
