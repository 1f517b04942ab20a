"""The rules of the library's layout, checked module by module."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from workbench import _public
from workbench.models.build import MODELS

PACKAGE = Path(wb.__file__).parent
ORDER = [
    *("messages", "errors", "files", "progress", "display", "table", "arrays", "units", "threads"),
    *("safe_yaml", "seeding", "config"),
    *(
        "storage",
        "text",
        "migrations",
        "features",
        "corpus",
        "formats",
        "augmentation",
        "costs",
        "batching",
        "toolkits",
        "loading",
    ),
    *("models", "scoring", "runs", "preparing", "training"),
    *("evaluation", "profiling", "launching"),
    *("integrations", "auditing", "views", "commands", "cli", "_public", "__main__"),
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py" and "_bundled" not in path.parts
}


def part(module):
    return module.partition(".")[0]


def imports(tree):
    """Each imported module, lazy and typing imports too."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    for name in names:
        if name.startswith("workbench."):
            name = name.removeprefix("workbench.")
            if module := name if name in TREES else name.rpartition(".")[0]:
                yield module


GRAPH = {module: set(imports(tree)) for module, tree in TREES.items()}


def test_a_part_imports_only_from_those_before_it():
    upward = [
        f"{module} imports {other}"
        for module, others in GRAPH.items()
        for other in others
        if ORDER.index(part(other)) > ORDER.index(part(module))
    ]
    assert upward == []


def test_the_core_imports_no_adapter():
    adapters = {"toolkits", "integrations"}
    users = {part(x) for x, others in GRAPH.items() if adapters & {*map(part, others)}}
    assert users <= {*adapters, "auditing", "views", "commands", "cli", "_public"}


def test_no_modules_import_each_other_in_a_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(TREES)


def private(name):
    return name.startswith("_") and not name.endswith("_")


def private_names_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def test_no_part_uses_the_private_names_of_another():
    owners = {}
    for module, tree in TREES.items():
        for name in filter(private, private_names_of(tree)):
            owners.setdefault(name, set()).add(part(module))
    used = []
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            name = getattr(node, "attr", None) or (isinstance(node, ast.keyword) and node.arg)
            inherited = name and ast.unparse(node) == f"self.{name}"
            if name in owners and part(module) not in owners[name] and not inherited:
                used.append(f"{module}:{node.lineno} uses {name}")
            if isinstance(node, ast.ImportFrom) and node.module.startswith("workbench."):
                used += [f"{module} imports {a.name}" for a in node.names if private(a.name)]
    assert used == []


@pytest.mark.parametrize("name", ["preparing", "training", "evaluation", "profiling", "launching"])
def test_no_part_after_the_models_asks_which_model_it_has(name):
    classes = {path.partition(":")[2] for _, path in MODELS.values()} | {"Custom"}
    classes |= {task.__name__ for task, _ in MODELS.values()} - {"Task"}
    asked = [
        f"{module}:{node.lineno}"
        for module, tree in TREES.items()
        if part(module) == name
        for node in ast.walk(tree)
        if (isinstance(node, ast.Name) and node.id in classes)
        or (isinstance(node, ast.Attribute) and ast.unparse(node).endswith("model.type"))
    ]
    assert asked == []


def test_a_run_is_prepared_and_read_without_torch(tmp_path):
    script = (
        "import sys, workbench as wb, workbench.launching.background, workbench.commands.models;"
        "from workbench.runs.folder import RunFolder;"
        "from workbench.preparing.prepare import prepare;"
        "prepare('tiny-lm', RunFolder('run')), wb.Run, wb.launch;"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"False"


def test_editors_see_the_names_that_load_lazily():
    assert sorted(_public.__all__) == sorted(wb.__all__)
    assert all(getattr(wb, name) is getattr(_public, name) for name in wb.__all__)
