"""The fingerprint of a user's model, by which a run tells an edit that matters from a comment.

It is a digest, by name, of each function, class and value of the user's that training can reach
from the model. Digests of whole files would miss a notebook's cells and a script's arguments.
"""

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
import time
import zlib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import nn

from workbench.files import short_digest
from workbench.models.function_source import FunctionSource, Syntaxes, closure_of, nested, operands
from workbench.models.tasks import owner_of

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = (bool, int, float, complex, str, bytes, type(None), slice, range, torch.dtype, enum.Enum)
_IMPORTED_AT = time.time()
_MAX_DEPTH = 8
_FOR_DISPLAY = ("__repr__", "__str__", "extra_repr", "__annotate_func__")
_BOOKKEEPING = set(vars(nn.Module()))


class Fingerprint:
    """Of a class, a function or a module.

    Args:
        all_fields: of settings such as parsed arguments, also count the fields that are not read.
        known: the syntax of functions that have no source in this process.

    Attributes:
        code: the digests of the code and of the values that it reads.
        attributes: those of a built module's attributes, and of any code that only they lead to.
        modules: by its file, each of the user's that was reached.
        functions: those of the user's that were reached.
    """

    def __init__(self, model: Any, all_fields: bool = False, known: Syntaxes | None = None) -> None:
        self._model, self._all_fields, self._known = model, all_fields, known or {}
        self._package = str(owner_of(model).__module__).partition(".")[0]
        self.modules: dict[str, ModuleType] = {}
        self.functions: list[FunctionSource] = []
        self._texts = defaultdict[str, set[str]](set)
        self._seen: dict[int, object] = {}
        self._names_used = {"forward", "loss"}
        #: The names of caches and logs, which a kernel may have filled.
        self._filled: set[str] = set()
        #: Members of classes as (name, full name, value). Each counts once its name is used.
        self._waiting: list[tuple[str, str, Any]] = []

        self._add("what is passed as the model", model)
        self.code = self._digests()
        self.attributes = self._attributes(model) if isinstance(model, nn.Module) else {}
        self.attributes |= {k: v for k, v in self._digests().items() if k not in self.code}

    @property
    def record(self) -> dict[str, Any]:
        """As run.json has it."""
        return {"code": self.code, "attributes": self.attributes}

    def _add(self, name: str, value: Any) -> None:
        text = self._describe(value)
        self._texts[name].add(text)

    def _digests(self) -> dict[str, str]:
        while used := [member for member in self._waiting if member[0] in self._names_used]:
            self._waiting = [one for one in self._waiting if one[0] not in self._names_used]
            for _, name, value in used:
                self._add(name, value)
        digests = {}
        for name, texts in self._texts.items():
            is_cache = name.rpartition(".")[2] in self._filled and min(texts).startswith("[")
            if not is_cache:
                digests[name] = short_digest("\n".join(sorted(texts)))
        return digests

    def _attributes(self, model: nn.Module) -> dict[str, str]:
        """Of all its layers. One that a method but `__init__` assigns or fills is state."""
        top, functions = type(model).__name__, [*self.functions]
        layers = dict(model.named_modules(prefix=top))
        texts = {f"the layers of {top}": repr([(k, type(v).__name__) for k, v in layers.items()])}
        for path, layer in layers.items():
            kind: Any = type(layer)
            state = _BOOKKEEPING | _assigned_later(kind) | self._filled
            is_own = self._is_own(kind.__module__)
            for name, value in vars(layer).items():
                if name in state or name.startswith("_workbench" if is_own else "_"):
                    continue
                if is_own:
                    readers = [one for one in functions if name in one.names]
                    value = _fields_read(value, f".{name}", readers)
                texts[f"{path}.{name}"] = self._describe(value)
        return {name: short_digest(text) for name, text in texts.items()}

    def _is_own(self, name: str | None) -> bool:
        """Whether the module of this name is the user's. If it is, it is added to `modules`."""
        package = (name or "__main__").partition(".")[0]
        if package == "__main__":
            return True
        if package in ("workbench", "torch") or package in sys.stdlib_module_names:
            return False
        module = sys.modules.get(name or "")
        file = getattr(module, "__file__", None) or ""
        if package != self._package and file.startswith(_LIBRARIES):
            return False
        if module and os.path.exists(file):
            self.modules[file] = module
        return True

    def _describe(self, value: Any, depth: int = 0) -> str:
        """The text that stands for a value. Any code of the user's that it leads to is added."""
        if depth > _MAX_DEPTH:
            return ""
        inner = functools.partial(self._describe, depth=depth + 1)
        if isinstance(value, functools.cached_property):
            value = value.func
        if inspect.ismethod(value):
            self._names_used.add(value.__name__)
            owner = value.__self__
            return inner([type(owner) if isinstance(owner, nn.Module) else owner, value.__func__])
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._add_definition(getattr(value, "__func__", value))
        if isinstance(value, ModuleType):
            return "" if self._is_own(value.__name__) else value.__name__
        if isinstance(value, nn.Module):
            return inner(_layers_and_settings(value, with_settings=value is not self._model))
        is_own = self._is_own(type(value).__module__)
        kind = inner(type(value)) if is_own else ""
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
        return kind + inner(_contents(value, is_own))

    def _add_definition(self, value: Any) -> str:
        """Returns its name."""
        is_own = self._is_own(getattr(value, "__module__", "torch"))
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            if not inspect.isclass(value):
                if inspect.isfunction(value) and self._is_own(value.__globals__.get("__name__")):
                    self._add_function(value)
                self._describe(getattr(value, "__wrapped__", None))
                self._describe([*getattr(value, "registry", {}).values()])  # of a singledispatch
            elif is_own:
                self._add_class(value)
        # A library may move its things about from one version to the next.
        return _name(value) if is_own else str(getattr(value, "__name__", type(value).__name__))

    def _add_class(self, owner: type) -> None:
        self._add(_name(owner), owner.__bases__)
        bases = [base for base in owner.__mro__ if not self._is_own(base.__module__)]
        for name, value in vars(owner).items():
            full_name, is_special = f"{_name(owner)}.{name}", name.startswith("__")
            # Python calls special methods, and a library those that its own classes have.
            is_called = is_special or any(name in vars(base) for base in bases)
            if is_called and inspect.isroutine(value) and name not in _FOR_DISPLAY:
                self._add(full_name, value)
            elif not is_special:
                self._waiting.append((name, full_name, value))

    def _add_function(self, function: FunctionType) -> None:
        source, name = FunctionSource(function.__code__, self._known), _name(function)
        self.functions.append(source)
        self._names_used |= source.names
        self._filled.update(source.containers_filled())
        self._texts[name].add(source.text)
        self._add(name, [function.__defaults__, function.__kwdefaults__])
        pending, opened = [*_variables(function, source).items()], set()
        for key, value in pending:
            if not (isinstance(value, ModuleType) and self._is_own(value.__name__)):
                self._add(key, value if self._all_fields else _fields_read(value, key, [source]))
            elif value not in opened:
                opened.add(value)
                pending += [member for member in vars(value).items() if member[0] in source.names]


def _name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__)).rpartition("<locals>.")[2]


def _variables(function: FunctionType, source: FunctionSource) -> dict[str, Any]:
    """The globals that it reads, what it closes over, and the user's modules that it imports."""
    defined = function.__globals__
    variables = {name: defined[name] for name in source.globals_read() & defined.keys()}
    return dict(_imports(source.code)) | variables | closure_of(function)


def _imports(code: CodeType) -> Iterator[tuple[str, ModuleType]]:
    for name in operands(code, "IMPORT_NAME"):
        with contextlib.suppress(Exception):  # the function will raise that itself
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and not str(spec.origin).startswith(_LIBRARIES):
                yield name, importlib.import_module(name)


def _fields_read(value: Any, name: str, readers: list[FunctionSource]) -> Any:
    """Of a dict or an object of settings, the fields that are read, if it has no other use."""
    if not (isinstance(value, dict | Namespace | SimpleNamespace) or is_dataclass(type(value))):
        return value
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    read = {field for source in readers for field in source.fields_read(name)}
    is_attribute = name.startswith(".")  # which may go unread
    if read <= fields.keys() and (read or is_attribute):
        return {field: fields[field] for field in read}
    return value


@functools.lru_cache(256)
def _assigned_later(kind: type) -> set[str]:
    names = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if inspect.isfunction(member) and name not in ("__init__", "__setstate__"):
                names |= operands(inspect.unwrap(member).__code__, "STORE_ATTR")
    return names


def _layers_and_settings(module: nn.Module, with_settings: bool) -> list[object]:
    """A model's own numbers may be state, but those of, say, a global loss object are settings."""
    layers, settings = set[object](), []
    for layer in module.modules():
        layers.add(type(layer))
        for name, value in vars(layer).items():
            if inspect.isroutine(value):
                layers.add(value)
            elif isinstance(value, _PLAIN) and name != "training" and not name.startswith("_"):
                settings.append((name, value))
    return [layers, settings if with_settings else []]


def _contents(value: Any, is_own: bool) -> object:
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
    if is_own or isinstance(value, Namespace | SimpleNamespace):
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
        return held | getattr(value, "__dict__", {})
    return type(value).__name__


def fingerprint_for_ranks(model: Any, all_fields: bool = False) -> dict[str, Any]:
    """Its `Fingerprint.record` by its files as they are on disk. A kernel may hold older code."""
    here = Fingerprint(model, all_fields)
    # A file that is moved into place keeps its mtime, and a kernel may have imported it long ago.
    times = [max(os.path.getmtime(file), os.path.getctime(file)) for file in here.modules]
    in_kernel = hasattr(sys, "ps1")
    if not any(in_kernel or changed > _IMPORTED_AT for changed in times):
        return here.record
    known = {one.key: one.syntax for one in here.functions}
    command = [sys.executable, "-P", "-m", __name__]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        given = cloudpickle.dumps((model, all_fields, known))
        done = subprocess.run(command, input=given, env=env, capture_output=True, check=True)
    except (TypeError, pickle.PicklingError, subprocess.CalledProcessError):
        return here.record  # a rank will fail in the same way, and report it
    return dict(json.loads(done.stdout.splitlines()[-1]))


def outdated_modules(fingerprint: Fingerprint) -> list[str]:
    """Those whose functions in this process are not the ones that their files define."""
    outdated = []
    for file, module in fingerprint.modules.items():
        loader = module.__loader__
        if type(loader) is not SourceFileLoader:
            continue
        on_disk: list[CodeType] = []
        with contextlib.suppress(SyntaxError):
            on_disk += nested(loader.source_to_code(loader.get_data(file), file))
        in_memory = [one.code for one in fingerprint.functions if one.code.co_filename == file]
        if any(code not in on_disk for code in in_memory):
            outdated.append(module.__name__)
    return sorted(outdated)


if __name__ == "__main__":
    record = Fingerprint(*pickle.load(sys.stdin.buffer)).record
    print("\n" + json.dumps(record))  # after anything that the user's files have printed
