import ast
from pathlib import Path

import pytest

import workbench as wb
from workbench import _public

PACKAGE = Path(wb.__file__).parent
ORDER = [
    *("errors", "files", "progress", "table", "arrays", "units", "config"),
    *("storage", "features", "corpus", "costs", "batching", "toolkits", "loading", "models"),
    *("runs", "training", "evaluation", "profiling", "launching", "integrations", "views"),
    *("commands", "cli", "_public", "__main__", "__init__"),
]


def imports(node, displaying=False):
    """Each imported part of the package, and whether that happens inside a display method."""
    if isinstance(node, ast.FunctionDef):
        displaying = node.name.startswith("_repr_") or node.name == "plot"
    if isinstance(node, ast.ImportFrom) and node.module.startswith("workbench."):
        yield node.module.split(".")[1], displaying
    for child in ast.iter_child_nodes(node):
        yield from imports(child, displaying)


@pytest.mark.xfail(reason="training still reaches into the parts that were split from it")
def test_imports_run_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part, displaying in imports(ast.parse(path.read_text("utf-8")))
        if ORDER.index(part) > ORDER.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
        and not (displaying and part == "views")
    ]
    assert upward == []


def test_editors_see_the_names_that_load_lazily():
    assert sorted(_public.__all__) == sorted(wb.__all__)
    assert all(getattr(wb, name) is getattr(_public, name) for name in wb.__all__)
