"""YAML and JSON configs as flat keys. No tag is ever run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.safe_yaml import load_yaml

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
