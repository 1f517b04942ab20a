"""Digests of a user's model code, by which a resume tells an edit that matters from a comment."""

import ast
import contextlib
import dis
import functools
import importlib.util
import inspect
import site
import sys
import sysconfig
import tokenize
import types
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from torch import nn

from workbench.files import short_digest

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_DEEPEST = 6


def code_digests(model: Any) -> dict[str, str]:
    """By name: the user's functions, classes and constants that training can reach from a model.

    Comments, docstrings, annotations and layout count for nothing. Nor does what only `decode`
    uses, or an installed library.
    """
    walk = _Walk(model)
    return {name: short_digest("\n".join(sorted(texts))) for name, texts in walk.found.items()}


def name_and_digest(model: Any) -> str:
    """Of its own methods' text, which is all that a run folder without `code_digests` has."""
    owner, parts = _owner(model), []
    for member in vars(owner).values() if inspect.isclass(owner) else [owner]:
        if inspect.isfunction(member):
            try:
                parts.append(inspect.getsource(member))
            except OSError:
                parts.append(member.__code__.co_code.hex())
    return f"{owner.__name__} with digest {short_digest(''.join(parts))}"


def _owner(model: Any) -> Any:
    return model if inspect.isclass(model) or inspect.isfunction(model) else type(model)


class _Walk:
    def __init__(self, model: Any) -> None:
        self.found: dict[str, set[str]] = {}
        self._seen: dict[int, object] = {}
        self._home = str(_owner(model).__module__).partition(".")[0]
        #: The names in the functions so far; and the members that count only if one is theirs.
        self._named: set[str] = set()
        self._unless_named: list[tuple[str, str, Any]] = []
        self._note("what is passed as the model", self._text(model))
        while entry := next((one for one in self._unless_named if one[0] in self._named), None):
            self._unless_named = [one for one in self._unless_named if one is not entry]
            self._note(entry[1], self._text(entry[2]))

    def _note(self, name: str, text: str) -> None:
        self.found.setdefault(name, set()).add(text)

    def _is_own(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if package in ("workbench", "torch") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package == self._home or not file.startswith(_LIBRARIES)

    def _text(self, value: Any, depth: int = 0) -> str:
        """What stands for a value. Any code of the user's that it leads to is noted."""
        inner = functools.partial(self._text, depth=depth + 1)
        if isinstance(value, _PLAIN):
            return repr(value)
        if depth > _DEEPEST:
            return ""
        if isinstance(value, dict):
            return repr(sorted((inner(key), inner(one)) for key, one in value.items()))
        if isinstance(value, list | tuple):
            return repr([*map(inner, value)])
        if isinstance(value, set | frozenset):
            return repr(sorted(map(inner, value)))
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, property):
            return inner([value.fget, value.fset])
        if isinstance(value, functools.cached_property):
            return inner(value.func)
        if isinstance(value, nn.Module):  # its own numbers may be state, such as a count of calls
            parts = [*value.modules()]
            held = [one for part in parts for one in vars(part).values() if inspect.isroutine(one)]
            return inner({*map(type, parts), *held})
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._definition(value)
        if isinstance(value, types.ModuleType):
            return "" if self._is_own(value.__name__) else value.__name__
        if inspect.getattr_static(value, "__wrapped__", None):  # as under functools.cache
            return inner(value.__wrapped__)
        settings = isinstance(value, Namespace | types.SimpleNamespace)
        if settings or self._is_own(type(value).__module__):
            return inner([type(value), getattr(value, "__dict__", None)])
        return type(value).__name__

    def _definition(self, value: Any) -> str:
        value = getattr(value, "__func__", value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            if inspect.isclass(value):
                if self._is_own(value.__module__):
                    self._class(value)
            else:
                if inspect.isfunction(value) and self._is_own(value.__globals__.get("__name__")):
                    self._function(value)
                self._text(getattr(value, "__wrapped__", None))
        return _name(value) if self._is_own(getattr(value, "__module__", "torch")) else _last(value)

    def _class(self, owner: type) -> None:
        self._note(_name(owner), self._text(owner.__bases__))
        members = {
            name: value
            for name, value in vars(owner).items()
            if inspect.isroutine(value) or not name.startswith(("__", "_abc_"))
        }
        decoding = _reached({"decode"}, members) - {"forward", "loss"}
        for name in members:
            entry = name, f"{_name(owner)}.{name}", members[name]
            if name in decoding:
                self._unless_named.append(entry)
            else:
                self._note(entry[1], self._text(entry[2]))

    def _function(self, function: types.FunctionType) -> None:
        code, name = function.__code__, _name(function)
        self._note(name, _essence(code))
        self._note(name, self._text([function.__defaults__, function.__kwdefaults__]))
        self._named |= (names := _names(code))
        scope = {key: function.__globals__[key] for key in _globals(code, function.__globals__)}
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                scope[key] = cell.cell_contents
        for key, module in _imports(code):
            scope.setdefault(key, module)
        scope.pop("__class__", None)
        pending, opened = [*scope.items()], set()
        for key, value in pending:
            if isinstance(value, types.ModuleType) and self._is_own(value.__name__):
                if value not in opened:
                    opened.add(value)
                    pending += [(k, v) for k, v in vars(value).items() if k in names]
            else:
                self._note(key, self._text(value))


def _name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__)).rpartition("<locals>.")[2]


def _last(value: Any) -> str:
    """A library may move its things about from one version to the next."""
    return str(getattr(value, "__name__", type(value).__name__))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _names(code: types.CodeType) -> set[str]:
    return {name for one in _nested(code) for name in one.co_names}


def _operands(code: types.CodeType, *operations: str) -> set[str]:
    steps = (step for one in _nested(code) for step in dis.get_instructions(one))
    return {step.argval for step in steps if step.opname in operations}


def _globals(code: types.CodeType, defined: dict[str, Any]) -> set[str]:
    """Without those that it assigns, which are state, or Python's own such as `__file__`."""
    read = _operands(code, "LOAD_GLOBAL", "LOAD_NAME") - _operands(code, "STORE_GLOBAL")
    return {name for name in read if name in defined and not name.startswith("__")}


def _imports(code: types.CodeType) -> Iterator[tuple[str, types.ModuleType]]:
    """The user's modules that it imports within its body."""
    for name in _operands(code, "IMPORT_NAME"):
        with contextlib.suppress(Exception):  # the function will say so itself
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and not str(spec.origin).startswith(_LIBRARIES):
                yield name, importlib.import_module(name)


def _reached(names: set[str], members: dict[str, Any]) -> set[str]:
    """These members of a class, and those that they name in turn."""
    found = [name for name in names if name in members]
    for name in found:
        function = inspect.unwrap(getattr(members[name], "__func__", members[name]))
        if inspect.isfunction(function):
            found += (_names(function.__code__) & members.keys()) - set(found)
    return set(found)


def _essence(code: types.CodeType) -> str:
    """A function's syntax; or its instructions, where it has no source of its own."""
    with contextlib.suppress(OSError, SyntaxError, tokenize.TokenError):
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        if nodes and nodes[0].name == code.co_name:
            return ast.unparse(_Bare().visit(nodes[0]))
    steps = (step for one in _nested(code) for step in dis.get_instructions(one))
    return repr([_instruction(step) for step in steps if step.opname != "NOP"])


def _instruction(step: dis.Instruction) -> tuple[str, str]:
    if isinstance(step.argval, types.CodeType):
        return step.opname, ""
    if isinstance(step.argval, frozenset):  # whose order differs between processes
        return step.opname, repr(sorted(map(repr, step.argval)))
    return step.opname, repr(step.argval)


class _Bare(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)
