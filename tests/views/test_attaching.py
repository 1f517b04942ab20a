"""Objects display however they came to be, though their modules know nothing of the views."""

import pickle
import pkgutil
import subprocess
import sys

import pytest

import workbench as wb
from workbench import display

LATE_IPYTHON = """
import pickle, sys
corpus, plan = pickle.load(sys.stdin.buffer)
print(sorted(name for name in sys.modules if name.startswith("workbench.views.")))
from IPython.core.interactiveshell import InteractiveShell
formatter = InteractiveShell.instance().display_formatter
print([("wb-tile" in formatter.format(one)[0]["text/html"]) for one in (corpus, plan)])
print({"torch", "matplotlib", "ipywidgets"} & set(sys.modules))
"""


def test_unpickled_objects_display_in_a_shell_that_starts_later(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    corpus = wb.Corpus.from_lengths([5, 6, 7])
    objects = pickle.dumps((corpus, wb.plan(corpus, wb.FixedSize(2))))
    printed = subprocess.check_output([sys.executable, "-c", LATE_IPYTHON], input=objects)
    assert printed.decode().splitlines() == ["[]", "[True, True]", "set()"]


@pytest.mark.parametrize("view", display.VIEWS.values())
def test_each_view_that_is_named_exists(view):
    assert callable(pkgutil.resolve_name(view))


def test_a_users_subclass_has_its_bases_view_whatever_its_name():
    class Plan(wb.Corpus):
        pass

    assert "longest input" in Plan.from_lengths([5, 6, 7])._repr_html_()
