"""Checks that run inside a notebook's kernel: `start` before its cells, and the others after."""

import inspect
import os

import ipywidgets as widgets
from IPython import get_ipython

#: Widgets that have a value, but only show it.
_DISPLAYS = (
    widgets.HTML,
    widgets.Label,
    widgets.Image,
    widgets.Audio,
    widgets.IntProgress,
    widgets.FloatProgress,
)
#: Each control, and its value at the end of the cell that made it.
_first_values = {}


def _note_new_controls(_result):
    for widget in list(widgets.widget._instances.values()):
        if isinstance(widget, widgets.ValueWidget) and not isinstance(widget, _DISPLAYS):
            _first_values.setdefault(widget, widget.value)


def start(folder):
    """Work in `folder`, without an earlier notebook's variables, and watch for new controls."""
    shell = get_ipython()
    for name in shell.user_ns.keys() - shell.user_ns_hidden.keys():
        del shell.user_ns[name]
    widgets.Widget.close_all()
    _first_values.clear()
    os.chdir(folder)
    if _note_new_controls not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _note_new_controls)


def check_controls():
    """After Run All, each control stands where its own cell put it."""
    moved = [
        f"{control.description}: {first!r} became {control.value!r}"
        for control, first in _first_values.items()
        if control.value != first
    ]
    assert not moved, f"a later cell moved a control: {moved}"


def check_claims(notebook):
    """Call the notebook's function in `claims`, with the variables that its parameters name."""
    from book import claims

    check, variables = getattr(claims, notebook.partition("_")[2]), get_ipython().user_ns
    check(**{name: variables[name] for name in inspect.signature(check).parameters})
