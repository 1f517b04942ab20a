"""YAML and JSON configs as flat keys, with Hydra's `${name}` and HyperPyYAML's `!ref <name>`.

No tag is ever run, and no resolver, such as `oc.env`. OmegaConf calls resolvers, does not read
`!ref`, and does not say where a value came from. Nor has it a limit: seven lines that each refer
eight times to the one before take it a second, and each further line seven times as long. Guarding
it takes more code than following the references here.
"""

import ast
import contextlib
import json
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.safe_yaml import TooLargeError, load_yaml, most_expanded, require_shallow

#: A key's sections, then its name.
KeyPath = tuple[str, ...]

_DEEPEST = 20


class Key(NamedTuple):
    path: KeyPath
    value: Any
    #: A file's name, "the command" or the like.
    source: str
    #: The keys that its value came from, if it was a reference.
    origins: tuple[KeyPath, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.path)


Keys = dict[KeyPath, Key]


class _Untagged(yaml.SafeLoader):  # type: ignore[misc, unused-ignore]
    """Reads HyperPyYAML's tagged nodes, such as `!new:`, as the plain data that they hold."""


def _untag(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if tag.startswith("!include:"):
        return tag
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    if tag in ("!ref", "!copy") and "<" in node.value:
        return f"!ref {node.value}"
    return node.value or tag


_Untagged.add_multi_constructor("", _untag)  # type: ignore[no-untyped-call, unused-ignore]


def read_text(path: PathLike) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise WorkbenchError(f"cannot read the config file {path}: {reason}") from error


def parse_config(text: str) -> Mapping[Any, Any]:
    """Raises ValueError unless the text is a mapping."""
    try:
        tree = json.loads(text)  # YAML refuses the tabs that JSON may have
        require_shallow(tree)
    except (ValueError, RecursionError):
        tree = load_yaml(text, _Untagged)
    if not isinstance(tree, Mapping):
        raise ValueError("it holds no keys")
    return tree


def read_config(path: Path, section: KeyPath = ()) -> Keys:
    try:
        return flatten(parse_config(read_text(path)), path.name, section)
    except ValueError as error:
        raise WorkbenchError(f"cannot read the config file {path}: {error}") from error


def flatten(tree: Mapping[Any, Any], source: str, section: KeyPath = ()) -> Keys:
    """With dashes as underscores, and dots as nesting."""
    keys: Keys = {}
    for name, value in tree.items():
        path = (*section, *str(name).lstrip("-").replace("-", "_").split("."))
        if len(path) > _DEEPEST:
            raise WorkbenchError(f"the section {path[0]} of {source} holds itself, or is too deep")
        if isinstance(value, Mapping):
            keys |= flatten(value, source, path)
        else:
            keys[path] = Key(path, value, source)
    return keys


def overridden(keys: Keys, overrides: Keys) -> Keys:
    """The overrides come last. One that is None also removes the section of its name."""
    removed = {path for path, key in overrides.items() if key.value is None}
    remaining = {
        path: key
        for path, key in keys.items()
        if path not in overrides and removed.isdisjoint(path[:k] for k in range(len(path)))
    }
    return remaining | overrides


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
