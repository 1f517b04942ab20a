"""YAML and JSON configs as flat keys, with their references followed. No tag is ever run."""

import ast
import contextlib
import json
import operator
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.safe_yaml import load_yaml, most_expanded

#: A key's sections, then its name.
Place = tuple[str, ...]

_REFERENCE = re.compile(r"<([\w.\[\]]+)>|\$\{([\w.]+)\}")
_DEEPEST = 20
#: In characters, which also bounds the size of its result.
_LONGEST_SUM = 200
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


class Key(NamedTuple):
    place: Place
    value: Any
    #: A file's name, "the command" or the like.
    source: str
    #: The keys that its value refers to.
    needs: tuple[Place, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.place)


Keys = dict[Place, Key]


class _Untagged(yaml.SafeLoader):  # type: ignore[misc, unused-ignore]
    """Reads HyperPyYAML's `!ref` and `!new:` nodes as the plain data that they hold."""


def _untag(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if tag.startswith("!include:"):
        return tag
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or tag


_Untagged.add_multi_constructor("", _untag)  # type: ignore[no-untyped-call, unused-ignore]


def text_of(path: PathLike) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise WorkbenchError(f"cannot read the config file {path}: {reason}") from error


def tree_of(text: str) -> Mapping[Any, Any]:
    """Raises ValueError unless the text is a mapping."""
    try:
        tree = json.loads(text)  # YAML refuses the tabs that JSON may have
    except (ValueError, RecursionError):
        tree = load_yaml(text, _Untagged)
    if not isinstance(tree, Mapping):
        raise ValueError("it holds no keys")
    return tree


def read_config(path: Path, within: Place = ()) -> Keys:
    try:
        return flat(tree_of(text_of(path)), path.name, within)
    except ValueError as error:
        raise WorkbenchError(f"cannot read the config file {path}: {error}") from error


def flat(tree: Mapping[Any, Any], source: str, within: Place = ()) -> Keys:
    """With dashes as underscores, and dots as nesting."""
    keys: Keys = {}
    for name, value in tree.items():
        place = (*within, *str(name).lstrip("-").replace("-", "_").split("."))
        if len(place) > _DEEPEST:
            raise WorkbenchError(f"the section {place[0]} of {source} holds itself, or is too deep")
        if isinstance(value, Mapping):
            keys |= flat(value, source, place)
        else:
            keys[place] = Key(place, value, source)
    return keys


def overridden(keys: Keys, later: Keys) -> Keys:
    """The later keys in place of the same ones and of sections of their names, and last."""
    off = {place for place, key in later.items() if key.value is None}
    kept = {
        place: key
        for place, key in keys.items()
        if place not in later and not any(place[:k] in off for k in range(1, len(place)))
    }
    return kept | later


def resolved(keys: Keys) -> Keys:
    """A reference that leads nowhere stays as text, which is refused if its key matters."""
    references = _References(keys)
    return {one.place: one for key in keys.values() for one in references.followed(key, _DEEPEST)}


class _References:
    """Follows them for as long as what they stand for stays in proportion to the setting."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._sizes = {place: len(key.name) + len(str(key.value)) for place, key in keys.items()}
        self._left = most_expanded(sum(self._sizes.values()))
        self._sections: dict[Place, list[Key]] = {}
        for place, key in keys.items():
            for depth in range(1, len(place)):
                self._sections.setdefault(place[:depth], []).append(key)

    def followed(self, key: Key, hops: int) -> Iterator[Key]:
        """The key with its value, or every key of the section that it refers to."""
        match = _REFERENCE.fullmatch(key.value.strip()) if isinstance(key.value, str) else None
        target = _target(match, key.place) if match and hops else ()
        is_section = target in self._sections and target not in self._keys
        if is_section and key.place[: len(target)] != target:
            for one in self._sections[target]:
                self._count(one)
                for copy in self.followed(one, hops // 2):
                    place = key.place + copy.place[len(target) :]
                    yield Key(place, copy.value, key.source, (one.place, *copy.needs))
            return
        needs: list[Place] = []
        yield Key(key.place, self._value(key.value, key.place, needs, ()), key.source, (*needs,))

    def _value(self, value: Any, at: Place, needs: list[Place], seen: tuple[Place, ...]) -> Any:
        if isinstance(value, list):
            return [self._value(x, at, needs, seen) if isinstance(x, str) else x for x in value]
        if not isinstance(value, str):
            return value

        def follow(match: re.Match[str]) -> Any:
            target = _target(match, at)
            if target not in self._keys or target in seen or len(seen) > _DEEPEST:
                return match[0]
            self._count(self._keys[target])
            needs.append(target)
            return self._value(self._keys[target].value, target, needs, (*seen, target))

        if match := _REFERENCE.fullmatch(value.strip()):
            return follow(match)
        if re.fullmatch(r"[\d\s.()*/+-]+", _REFERENCE.sub("", value)) and "<" in value:
            sum_ = _REFERENCE.sub(lambda match: str(follow(match)), value)
            if len(sum_) <= _LONGEST_SUM:
                with contextlib.suppress(SyntaxError, KeyError, ArithmeticError):
                    return _calculated(ast.parse(sum_, mode="eval").body)
        return value

    def _count(self, key: Key) -> None:
        self._left -= self._sizes[key.place]
        if self._left < 0:
            raise WorkbenchError(
                f"the references to {key.name} and other keys of {key.source} stand for far more "
                "than a setting can hold; pass the batch keys alone"
            )


def _target(match: re.Match[str], at: Place) -> Place:
    text = match[1] or match[2]
    dots = len(text) - len(text.lstrip("."))  # OmegaConf's way to say "beside this key"
    return (*(at[:-dots] if dots else ()), *re.findall(r"\w+", text))


def _calculated(node: ast.expr) -> Any:
    """HyperPyYAML's arithmetic, as in `!ref <batch_size> * 2`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if not isinstance(node, ast.BinOp):
        raise KeyError(node)
    return _OPERATORS[type(node.op)](_calculated(node.left), _calculated(node.right))
