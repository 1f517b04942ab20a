"""The examples in the manual and in docstrings run."""

import doctest
import importlib
import re
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import pytest

import workbench as wb
from workbench.batching.configured import STRATEGIES
from workbench.corpus.resolver import layouts, resolve
from workbench.formats.read import FORMATS
from workbench.models.build import MODELS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
HOW_TO = sorted((ROOT / "docs/how-to").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *HOW_TO]
SOURCES = sorted((ROOT / "workbench").rglob("*.py"))


def having(text, paths):
    chosen = [path for path in paths if text in path.read_text("utf-8")]
    return pytest.mark.parametrize("path", chosen, ids=lambda path: path.name)


@having("```python\n", PAGES)
@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_a_pages_examples_run_in_order(path, tmp_path, monkeypatch, capsys):
    """On a how-to page, a text block after an example has lines that the example prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names, printed = {"__name__": "__main__"}, None
    monkeypatch.setattr(resolve, "LAYOUTS", [*layouts.LAYOUTS])
    monkeypatch.setattr(layouts, "LAYOUTS", resolve.LAYOUTS)
    with mock.patch.dict(FORMATS), mock.patch.dict(STRATEGIES), mock.patch.dict(MODELS):
        for language, block in BLOCK.findall(path.read_text("utf-8")):
            if language == "text" and printed is not None and path in HOW_TO:
                assert block in printed
            printed = None
            if language == "python":
                exec(compile(block, path.name, "exec"), names)
                printed = re.sub(r" +\n", "\n", capsys.readouterr().out)
    plt.close("all")
    assert names["wb"] is wb


@having(">>> ", SOURCES)
def test_a_modules_examples_give_what_they_show(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [n for n in wb.__all__ if not re.search(rf":: (workbench\.)?{n}\b", reference)] == []
