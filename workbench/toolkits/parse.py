"""A setting as nested keys, from a file or from pasted YAML, JSON, Python or command-line text.

Nothing is executed: YAML tags are dropped, and only Python literals are read.
"""

import ast
import os
import re
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.errors import WorkbenchError
from workbench.files import PathLike

Setting = Mapping[str, Any] | PathLike

_FILE_NAME = re.compile(r"[^\s=]+\.(ya?ml|json|sh|py|conf|txt)")
_FLAG = re.compile(r"--[A-Za-z]")
_OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.]*=")
_SAMPLER_CALL = re.compile(r"Sampler\(")
_ARGUMENTS_CALL = re.compile(r"TrainingArguments\(")
_REFERENCE = re.compile(r"<([\w.\[\]]+)>|\$\{([\w.]+)\}")


class _Untagged(yaml.SafeLoader):  # type: ignore[misc, unused-ignore]
    """Reads HyperPyYAML's `!ref` and `!new:` nodes as the plain data that they hold."""


def _untag(loader: yaml.SafeLoader, _: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value


_Untagged.add_multi_constructor("", _untag)  # type: ignore[no-untyped-call, unused-ignore]


def parse(setting: Setting) -> dict[str, Any]:
    """Nested keys with dashes as underscores, dots as nesting, and plain references followed."""
    if isinstance(setting, str | os.PathLike):
        setting = _parse_text(*_text_of(setting))
    if not isinstance(setting, Mapping):
        raise WorkbenchError(
            f"a setting is a mapping, a config file, or YAML or command-line text; got {setting!r}"
        )
    tree = _nested(setting)
    return _resolved(tree, tree)  # type: ignore[no-any-return]


def _text_of(setting: PathLike) -> tuple[str, str]:
    """The text, and what to call it in a message."""
    if isinstance(setting, str) and not (
        os.path.isfile(setting) or _FILE_NAME.fullmatch(setting.strip())
    ):
        return textwrap.dedent(setting), "the setting"
    try:
        return Path(setting).expanduser().read_text("utf-8-sig"), str(setting)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise WorkbenchError(f"cannot read the config file {setting}: {reason}") from error


def _parse_text(text: str, name: str) -> Mapping[str, Any]:
    fault = "it holds no keys"
    try:
        tree = yaml.load(text, _Untagged)
        if isinstance(tree, Mapping) and not any(
            " " in key or _ARGUMENTS_CALL.search(key) for key in map(str, tree)
        ):
            return tree
    except yaml.YAMLError as error:
        fault = " ".join(str(error).split())
    try:
        if _ARGUMENTS_CALL.search(text):
            return _keywords(text, "TrainingArguments", "training_arguments")
        if _SAMPLER_CALL.search(text):
            return _keywords(text, "Sampler", "sampler")
        words = shlex.split(text.replace("\\\n", " "), comments=True)
        if any(_FLAG.match(word) or _OVERRIDE.match(word) for word in words):
            return _flags(words)
    except (SyntaxError, ValueError) as error:
        fault = str(error)
    raise WorkbenchError(
        f"cannot read {name} ({fault}); write it as in 'max_tokens: 4096' or '--max-tokens 4096'"
    )


def _keywords(text: str, ending: str, key: str) -> dict[str, Any]:
    """The keyword arguments of a constructor and of the calls within it, and its name as `key`."""
    calls = [
        (node, name)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and (name := ast.unparse(node.func).rpartition(".")[2]).endswith(ending)
    ]
    if len(calls) != 1:
        what = "samplers" if key == "sampler" else ending
        raise ValueError(f"it builds {len(calls)} {what}, so paste the training one alone")
    call, name = calls[0]
    found: dict[str, Any] = {key: name}
    for node in ast.walk(call):
        if not isinstance(node, ast.keyword):
            continue
        if node.arg is None:
            raise ValueError(f"{ast.unparse(node)} hides its keys")
        if node.arg in ("constraint", "accelerator_config") and isinstance(node.value, ast.Call):
            if node.value.args:
                raise ValueError(f"the {node.arg}'s arguments need their names")
            continue
        try:
            found[node.arg] = ast.literal_eval(node.value)
        except ValueError:
            found[node.arg] = ast.unparse(node.value)
    return found


def _flags(words: list[str]) -> dict[str, Any]:
    """`--key value`, `--key=value`, bare `--key`, and Hydra's `a.b=value`. Repeats make a list."""
    values: dict[str, list[Any]] = {}
    key = None
    for word in words:
        quoted = key is not None and key.endswith("_args") and not values[key]
        if not quoted and (_FLAG.match(word) or _OVERRIDE.match(word)):
            name, equals, value = word.lstrip("-+").partition("=")
            values.setdefault(name, [])
            key = None if equals else name
            if equals:
                values[name].append(value)
        elif key:
            values[key].append(word)
    found: dict[str, Any] = {}
    for name, given in values.items():
        # ESPnet's recipes hand the trainer's own flags over as one quoted string.
        if name.endswith("_args") and given:
            found |= _flags(shlex.split(given[-1]))
        else:
            read = [_scalar(value) for value in given] or [True]
            found[name] = read[0] if len(read) == 1 else read
    return found


def _scalar(word: str) -> Any:
    try:
        return None if word.lower() == "none" else yaml.safe_load(word)
    except yaml.YAMLError:
        return word


def _nested(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in mapping.items():
        *sections, name = str(key).lstrip("-").replace("-", "_").split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        if isinstance(value, Mapping) and isinstance(branch.get(name), dict):
            branch[name] |= _nested(value)
        else:
            branch[name] = _nested(value) if isinstance(value, Mapping) else value
    return tree


def _resolved(value: Any, root: dict[str, Any], hops: int = 10) -> Any:
    """A reference that leads nowhere stays as text, which is refused if its key matters."""
    if isinstance(value, dict):
        return {key: _resolved(inner, root, hops) for key, inner in value.items()}
    if isinstance(value, list):
        return [_resolved(inner, root, hops) for inner in value]
    if not (hops and isinstance(value, str) and (match := _REFERENCE.fullmatch(value.strip()))):
        return value
    target: Any = root
    for part in re.findall(r"\w+", match[1] or match[2]):
        if not isinstance(target, dict) or part not in target:
            return value
        target = target[part]
    return _resolved(target, root, hops - 1)
