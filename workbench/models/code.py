"""Digests of a user's model code, by which a run tells an edit that matters from a comment."""

import ast
import contextlib
import enum
import functools
import importlib.util
import inspect
import json
import os
import pickle
import site
import subprocess
import sys
import sysconfig
import types
import zlib
from argparse import Namespace
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import nn

from workbench.files import short_digest
from workbench.models.functions import (
    Sources,
    containers_filled,
    globals_read,
    instructions_of,
    is_defined_by,
    names_in,
    operands,
    owner_of,
    read_part,
    syntax_of,
)

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (bool, int, float, complex, str, bytes, type(None), slice, range, torch.dtype, enum.Enum)
_DEEPEST = 8
_FOR_DISPLAY = ("__repr__", "__str__", "extra_repr")
#: When each of the user's files had last been changed, as this process first found it.
_FIRST_SEEN: dict[str, float] = {}
_AFRESH = """
import json, pickle, sys
sys.path[:], sources, whole = pickle.load(sys.stdin.buffer)
from workbench.models.code import code_digests
print("\\n" + json.dumps(code_digests(pickle.load(sys.stdin.buffer), sources, whole)))
"""


def code_digests(model: Any, sources: Sources | None = None, whole: bool = False) -> dict[str, str]:
    """By name: the user's functions, classes and constants that training can reach from a model.

    Comments, docstrings, annotations and layout count for nothing, nor does an installed library.
    Of settings such as parsed arguments, only the fields that are read count, unless `whole`.
    """
    return Walk(model, sources or {}, whole).digests()


def digests_for_ranks(model: Any, whole: bool = False) -> dict[str, str]:
    """Ranks import the user's files anew, and a kernel may hold older versions than the disk's."""
    walk, interactive = Walk(model, {}, whole), hasattr(sys, "ps1")
    times = {file: os.path.getmtime(file) for file in walk.files if os.path.exists(file)}
    edited = [_FIRST_SEEN.setdefault(file, time) != time for file, time in times.items()]
    if any(edited) or (interactive and times):
        # Whatever fails here will fail in a rank too, and be reported from there.
        with contextlib.suppress(TypeError, pickle.PicklingError, subprocess.CalledProcessError):
            given = pickle.dumps((sys.path, walk.sources, whole)) + cloudpickle.dumps(model)
            done = subprocess.run(
                [sys.executable, "-c", _AFRESH], input=given, capture_output=True, check=True
            )
            return dict(json.loads(done.stdout.splitlines()[-1]))
    return walk.digests()


def files_edited_since(model: Any, moment: float) -> bool:
    """Whether any of the user's files that the model uses is newer than this time."""
    files = filter(os.path.exists, Walk(model, {}).files)
    return any(os.path.getmtime(file) > moment for file in files)


def outdated_modules(model: Any) -> list[str]:
    """The user's modules whose functions in this process are not those that their files define."""
    outdated = set()
    for function in Walk(model, {}).functions:
        name, loader = function.__globals__["__name__"], function.__globals__.get("__loader__")
        file = function.__code__.co_filename
        if type(loader) is SourceFileLoader and name != "__main__" and loader.path == file:
            with contextlib.suppress(OSError):  # without the file, its instructions are compared
                if not is_defined_by(loader.get_data(file), function.__code__):
                    outdated.add(name)
    return sorted(outdated)


class Walk:
    """Through all the user's code that training can reach from a model."""

    def __init__(self, model: Any, sources: Sources, whole: bool = False) -> None:
        self.sources, self._whole = sources, whole
        #: Of each of the `functions`; None for one without source.
        self.syntaxes: list[ast.AST | None] = []
        #: Of the user's own modules that it has reached.
        self.files: set[str] = set()
        self.functions: list[types.FunctionType] = []
        self._found: dict[str, set[str]] = {}
        self._seen: dict[int, object] = {}
        self._model, self._home = model, str(owner_of(model).__module__).partition(".")[0]
        #: The names that the functions so far use, and those of the containers that they fill.
        self._named, self.filled = {"forward", "loss"}, set[str]()
        #: Members of classes, which count once they are named.
        self._members: list[tuple[str, str, Any]] = []
        self._note("what is passed as the model", self.text(model))
        while entry := next((one for one in self._members if one[0] in self._named), None):
            self._members = [one for one in self._members if one is not entry]
            self._note(entry[1], self.text(entry[2]))

    def digests(self) -> dict[str, str]:
        """Without caches and logs, which a kernel may have filled."""
        return {
            name: short_digest("\n".join(sorted(texts)))
            for name, texts in self._found.items()
            if not (name.rpartition(".")[2] in self.filled and min(texts).startswith("["))
        }

    def _note(self, name: str, text: str) -> None:
        self._found.setdefault(name, set()).add(text)

    def is_own(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if package in ("workbench", "torch") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        own = package == self._home or not file.startswith(_LIBRARIES)
        if own and file and package != "__main__":
            self.files.add(file)
        return own

    def text(self, value: Any, depth: int = 0) -> str:
        """What stands for a value. Any code of the user's that it leads to is noted."""
        inner = functools.partial(self.text, depth=depth + 1)
        if depth > _DEEPEST:
            return ""
        if isinstance(value, functools.cached_property):
            value = value.func
        if inspect.ismethod(value):
            self._named.add(value.__name__)
            held = type(value.__self__) if isinstance(value.__self__, nn.Module) else value.__self__
            return inner([held, value.__func__])
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._definition(value)
        if isinstance(value, types.ModuleType):
            return "" if self.is_own(value.__name__) else value.__name__
        if isinstance(value, nn.Module):
            return inner(_parts_of(value, settings=value is not self._model))
        own = self.is_own(type(value).__module__)
        kind = inner(type(value)) if own else ""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _PLAIN):
            return kind + repr(value)
        if isinstance(value, dict):
            return kind + repr(sorted((inner(key), inner(one)) for key, one in value.items()))
        if isinstance(value, list | tuple):
            return kind + repr([*map(inner, value)])
        if isinstance(value, set | frozenset):
            return kind + repr(sorted(map(inner, value)))
        return kind + inner(_contents(value, own))

    def _definition(self, value: Any) -> str:
        value = getattr(value, "__func__", value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            if inspect.isclass(value):
                if self.is_own(value.__module__):
                    self._class(value)
            else:
                if inspect.isfunction(value) and self.is_own(value.__globals__.get("__name__")):
                    self._function(value)
                self.text(getattr(value, "__wrapped__", None))
                self.text([*getattr(value, "registry", {}).values()])  # of a singledispatch
        return _name(value) if self.is_own(getattr(value, "__module__", "torch")) else _last(value)

    def _class(self, owner: type) -> None:
        self._note(_name(owner), self.text(owner.__bases__))
        bases = [base for base in owner.__mro__ if not self.is_own(base.__module__)]
        for name, value in vars(owner).items():
            special, entry = name.startswith("__"), (name, f"{_name(owner)}.{name}", value)
            # Python calls special methods, and a library those that its own classes have.
            called = inspect.isroutine(value) and (special or any(name in vars(b) for b in bases))
            if called and name not in _FOR_DISPLAY:
                self._note(entry[1], self.text(value))
            elif not special:
                self._members.append(entry)

    def _function(self, function: types.FunctionType) -> None:
        code, name = function.__code__, _name(function)
        self.functions.append(function)
        syntax = syntax_of(code, self.sources)
        self.syntaxes.append(syntax)
        self._note(name, instructions_of(code) if syntax is None else ast.unparse(syntax))
        self.filled.update(() if syntax is None else containers_filled(syntax, code.co_varnames))
        self._note(name, self.text([function.__defaults__, function.__kwdefaults__]))
        self._named |= (names := names_in(code))
        scope = {key: function.__globals__[key] for key in globals_read(code, function.__globals__)}
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                scope[key] = cell.cell_contents
        for key, module in _imports(code):
            scope.setdefault(key, module)
        scope.pop("__class__", None)
        pending, opened = [*scope.items()], set()
        for key, value in pending:
            if isinstance(value, types.ModuleType) and self.is_own(value.__name__):
                if value not in opened:
                    opened.add(value)
                    pending += [(k, v) for k, v in vars(value).items() if k in names]
            else:
                used = value if self._whole else read_part(value, key, [syntax])
                self._note(key, self.text(used))


def _name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__)).rpartition("<locals>.")[2]


def _last(value: Any) -> str:
    """A library may move its things about from one version to the next."""
    return str(getattr(value, "__name__", type(value).__name__))


def _imports(code: types.CodeType) -> Iterator[tuple[str, types.ModuleType]]:
    """The user's modules that it imports within its body."""
    for name in operands(code, "IMPORT_NAME"):
        with contextlib.suppress(Exception):  # the function will say so itself
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and not str(spec.origin).startswith(_LIBRARIES):
                yield name, importlib.import_module(name)


def _parts_of(module: nn.Module, settings: bool) -> list[object]:
    """A model's own numbers may be state, but those of, say, a global loss object are settings."""
    parts = [*module.modules()]
    values = [pair for part in parts for pair in vars(part).items() if pair[0] != "training"]
    held = {value for _, value in values if inspect.isroutine(value)}
    plain = [
        pair for pair in values if settings and pair[0][0] != "_" and isinstance(pair[1], _PLAIN)
    ]
    return [{*map(type, parts), *held}, plain]


def _contents(value: Any, own: bool) -> object:
    """What matters of any other object."""
    if isinstance(value, torch.Tensor):
        with contextlib.suppress(RuntimeError, TypeError, ValueError):  # it may hold no numbers yet
            value = value.detach().cpu().to(torch.promote_types(value.dtype, torch.float32))
            value = value.numpy(force=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return zlib.crc32(np.ascontiguousarray(value).data)
    if isinstance(value, torch.ScriptFunction):
        return value.code
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if inspect.getattr_static(value, "__wrapped__", None):  # as under functools.cache
        return value.__wrapped__
    if own or isinstance(value, Namespace | types.SimpleNamespace):
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
        return held | getattr(value, "__dict__", {})
    return type(value).__name__
