"""What a module that the user has built was made with, beside its weights and its code."""

import functools
import inspect
from typing import Any

from torch import nn

from workbench.files import short_digest
from workbench.models.code import Walk
from workbench.models.functions import names_in, operands, read_part

_BOOKKEEPING = set(vars(nn.Module()))


def attributes_of(model: Any) -> dict[str, str]:
    """By name, a digest of each attribute of a module and of its layers.

    One that any method but ``__init__`` assigns or fills is state, and is left out.
    """
    if not isinstance(model, nn.Module):
        return {}
    walk, top = Walk(model, {}), type(model).__name__
    functions = [*zip((names_in(f.__code__) for f in walk.functions), walk.syntaxes, strict=True)]
    layers = dict(model.named_modules(prefix=top))
    found = {f"the layers of {top}": repr([(k, type(v).__name__) for k, v in layers.items()])}
    for path, layer in layers.items():
        kind: Any = type(layer)
        state, is_own = _assigned_later(kind) | walk.filled, walk.is_own(kind.__module__)
        for name, value in vars(layer).items():
            if name in _BOOKKEEPING or name in state or name.startswith("_workbench"):
                continue
            if is_own:
                readers = [syntax for names, syntax in functions if name in names]
                found[f"{path}.{name}"] = walk.text(read_part(value, f".{name}", readers))
            elif not name.startswith("_"):
                found[f"{path}.{name}"] = walk.text(value)
    return {name: short_digest(text) for name, text in found.items()}


@functools.lru_cache(256)
def _assigned_later(kind: type) -> set[str]:
    methods = (
        inspect.unwrap(member)
        for base in kind.__mro__
        for name, member in vars(base).items()
        if inspect.isfunction(member) and name not in ("__init__", "__setstate__")
    )
    return {name for method in methods for name in operands(method.__code__, "STORE_ATTR")}
