"""Classes and functions that a launch was given, and that the user has defined again since.

Running a cell again makes a new class. A run's handle, and any instance, still has the old one.
"""

import functools
import gc
import inspect
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.models.function_source import closure_of, instructions_of

_MAX_DEPTH = 6
_NO_BEHAVIOUR = (
    *("__doc__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__"),
)
_ADDRESS = re.compile(r" at 0x\w+")


class Definition(NamedTuple):
    """What a name of a module, or of the notebook, stood for at the launch."""

    module: str
    name: str
    value: Any

    @property
    def latest(self) -> Any:
        """Its newest version. A later turn of the same loop shares its code, and is none."""
        now = _names_in(self.module).get(self.name, self.value)
        if now is self.value or _own_name(now) != _own_name(self.value):
            return self.value
        code = _code_ids(self.value)
        return self.value if code and code == _code_ids(now) else now

    @property
    def is_outdated(self) -> bool:
        """Running a cell again as it was, or with other comments, outdates nothing."""
        return self.latest is not self.value and _as_text(self.latest) != _as_text(self.value)


def definitions_in(argument: object) -> list[Definition]:
    """Of the classes and functions that it is, or holds at any depth."""
    found = {}
    for held in _classes_and_functions(argument):
        names = _names_in(held.__module__)
        outermost = held.__qualname__.partition(".")[0]
        bound = [outermost]
        if outermost == "<lambda>":
            bound = [name for name, value in [*names.items()] if value is held]
        for name in names.keys() & bound:
            found[held.__module__, name] = Definition(held.__module__, name, names[name])
    return [*found.values()]


def _classes_and_functions(argument: object) -> Iterator[Any]:
    """Not those that a function reads as globals: the ranks get these as they are by then."""
    pending, seen = [argument], {id(_names_in("__main__")): argument}
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(value) in seen or issubclass(kind, types.ModuleType | types.FrameType):
            continue
        seen[id(value)] = value
        if kind is types.FunctionType or issubclass(kind, type):
            yield value
            pending += _members(value).values()
        else:
            pending += [kind, *filter(gc.is_tracked, gc.get_referents(value))]


def _members(value: Any) -> dict[str, Any]:
    """Of a class or a function."""
    if inspect.isclass(value):
        return {"__bases__": value.__bases__, **vars(value)}
    return {"__defaults__": value.__defaults__, **(value.__kwdefaults__ or {}), **closure_of(value)}


def _parts(value: Any, depth: int = 0) -> Iterator[object]:
    """A definition's code objects, and the names and values of its members."""
    if isinstance(value, property | functools.cached_property):
        value = getattr(value, "fget", None) or getattr(value, "func", None)
    if not inspect.isfunction(value):  # as under staticmethod or functools.cache
        value = getattr(value, "__wrapped__", value)
    if inspect.isfunction(value):
        yield value.__code__
    elif not inspect.isclass(value) or depth > 1:  # deeper ones are used here, not defined
        yield value
        return
    for name, member in _members(value).items():
        if name not in _NO_BEHAVIOUR and depth < _MAX_DEPTH:
            yield name
            yield from _parts(member, depth + 1)


def _code_ids(value: object) -> list[int]:
    return [id(part) for part in _parts(value) if inspect.iscode(part)]


def _as_text(value: object) -> list[str]:
    return [
        instructions_of(part) if inspect.iscode(part) else _ADDRESS.sub("", repr(part))
        for part in _parts(value)
    ]


def _own_name(value: object) -> str | None:
    return getattr(value, "__qualname__", None)


def _names_in(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})
