"""Hydra's `${name}` and HyperPyYAML's `!ref <name>`. No resolver, such as `oc.env`, is ever called.

OmegaConf calls resolvers, does not read `!ref`, and does not say where a value came from. Nor has
it a limit: seven lines that each refer eight times to the one before take it a second, and each
further line seven times as long. Guarding it takes more code than this.
"""

import ast
import contextlib
import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.safe_yaml import TooLargeError, most_expanded
from workbench.toolkits.reading.configs import Key, KeyPath, Keys

_REFERENCE = re.compile(r"\$\{([\w.]+)\}|!ref <([\w.\[\]]+)>")
_OPERAND = re.compile(r"<[\w.\[\]]+>")
#: As in `!ref <batch_size> * 2`.
_ARITHMETIC = re.compile(rf"!ref ((?:{_OPERAND.pattern}|[\d\s.()*/+-])+)")
#: In characters, which also bounds the size of its result.
_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


def resolved(keys: Keys) -> Keys:
    """A reference that leads nowhere stays as text, which is refused if its key matters."""
    try:
        resolver = _Resolver(keys)
        return {one.path: one for key in keys.values() for one in resolver.follow(key, ())}
    except (TooLargeError, RecursionError) as error:
        raise WorkbenchError(
            "the setting's references stand for far more than a setting can hold; "
            "pass the batch keys alone"
        ) from error


class _Resolver:
    def __init__(self, keys: Keys) -> None:
        #: The characters that references may still expand to.
        self._room = most_expanded(sum(map(_size, keys.values())))
        #: For a path, its key or those of its section.
        self._under = defaultdict[KeyPath, list[Key]](list)
        for path, key in keys.items():
            for depth in range(1, len(path) + 1):
                self._under[path[:depth]].append(key)

    def follow(self, key: Key, seen: tuple[KeyPath, ...]) -> Iterator[Key]:
        """The key with its value, or every key of the section that it refers to."""
        target = _target(key)
        if target is None:
            yield self._with_parts_followed(key, seen)
        elif target in seen or target not in self._under:
            yield key
        else:
            for other in self._under[target]:
                self._room -= _size(other)
                if self._room < 0:
                    raise TooLargeError
                for end in self.follow(other, (*seen, target)):
                    path = key.path + end.path[len(target) :]
                    yield Key(path, end.value, key.source, (other.path, *end.origins))

    def _with_parts_followed(self, key: Key, seen: tuple[KeyPath, ...]) -> Key:
        """The items of a list, and the operands of arithmetic, may be references too."""
        origins: list[KeyPath] = []

        def value_of(part: Any) -> Any:
            first, *others = self.follow(key._replace(value=part), seen)
            if others or first.path != key.path:  # a section
                return part
            origins.extend(first.origins)
            return first.value

        value = key.value
        if isinstance(value, list):
            value = [value_of(item) if isinstance(item, str) else item for item in value]
        elif isinstance(value, str) and (match := _ARITHMETIC.fullmatch(value)):
            expression = _OPERAND.sub(lambda name: str(value_of(f"!ref {name[0]}")), match[1])
            if len(expression) <= _LONGEST_EXPRESSION:
                with contextlib.suppress(SyntaxError, KeyError, ArithmeticError):
                    value = _evaluate(ast.parse(expression, mode="eval").body)
        return Key(key.path, value, key.source, tuple(origins))


def _target(key: Key) -> KeyPath | None:
    match = _REFERENCE.fullmatch(key.value.strip()) if isinstance(key.value, str) else None
    if match is None:
        return None
    name = match[1] or match[2]
    dots = len(name) - len(name.lstrip("."))  # one means "beside this key"
    section = key.path[:-dots] if dots else ()
    return (*section, *re.findall(r"\w+", name))


def _size(key: Key) -> int:
    return len(key.name) + len(str(key.value))


def _evaluate(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if not isinstance(node, ast.BinOp):
        raise KeyError(node)
    return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
