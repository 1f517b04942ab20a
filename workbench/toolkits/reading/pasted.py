"""A setting in any of its forms as keys: a mapping, a config, a command or a line of Python."""

import ast
import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike
from workbench.safe_yaml import TooLargeError
from workbench.toolkits.reading.configs import flatten, parse_config, read_text
from workbench.toolkits.reading.reader import FOR_EVALUATION, Reader
from workbench.toolkits.reading.setting import Setting
from workbench.toolkits.reading.shell import Command, commands

SettingLike = Mapping[str, Any] | PathLike

_PASTED = "the setting"
_FILE_NAME = re.compile(r"[^\s=]+\.(ya?ml|json|sh|py|conf|txt)")
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*$", re.M)
_YAML_START = re.compile(r"(\s*#.*\n)*\s*[\w-]+:\s")
_NOT_TRAINING = re.compile(rf"prep|infer|export|interactive|lm_train|{FOR_EVALUATION.pattern}")
_CALL = re.compile(r"(TrainingArguments|Sampler)\(")
#: The arguments that may follow the data without their names.
_POSITIONAL = {
    "SimpleCutSampler": ("max_duration", "max_cuts", "shuffle", "drop_last"),
    "DynamicBatchSampler": ("max_batch_length", "num_buckets", "length_func", "shuffle"),
}


def parse(given: SettingLike, setting: Setting, reader: Reader) -> None:
    """Fill in the setting's written keys, and its command if it is one."""
    if isinstance(given, Mapping):
        setting.written = flatten(given, _PASTED)
        return
    if not isinstance(given, str | os.PathLike):
        raise WorkbenchError(
            f"a setting is a mapping, a config file, or YAML or command-line text; got {given!r}"
        )
    text, name, source = str(given), _PASTED, _PASTED
    if isinstance(given, os.PathLike) or os.path.isfile(text) or _FILE_NAME.fullmatch(text.strip()):
        text, name, source = read_text(given), str(given), Path(given).name
        setting.folders.insert(0, Path(given).expanduser().parent)
    text = textwrap.dedent(_FENCE.sub("", text).replace("\xa0", " "))
    try:
        _parse_text(text, source, setting, reader)
    except (TooLargeError, RecursionError) as error:
        raise WorkbenchError(f"cannot read {name}: {error}; pass the batch keys alone") from error
    except (SyntaxError, ValueError) as error:
        raise WorkbenchError(
            f"cannot read {name} ({error}); write it as in 'max_tokens: 4096' or "
            "'--max-tokens 4096'"
        ) from error


def _parse_text(text: str, source: str, setting: Setting, reader: Reader) -> None:
    is_config = source.endswith((".yaml", ".yml", ".json"))
    failure = ValueError("it holds no keys")
    try:
        tree = parse_config(text)
        # A command with a colon in it is valid YAML too, but with spaces in its key.
        if is_config or not any(" " in key or _CALL.search(key) for key in map(str, tree)):
            setting.written = flatten(tree, source)
            return
    except ValueError as error:
        if is_config or _YAML_START.match(text) or isinstance(error, TooLargeError):
            raise
        failure = error
    if _CALL.search(text):
        keys, setting.warnings = _read_call(text)
        setting.written, setting.is_call = flatten(keys, source), True
        return
    command = _training_command([one.parse(reader.syntax) for one in commands(text)], reader)
    if not (command.flags or command.script.name):
        raise failure
    setting.command = command
    setting.written = flatten(command.flags, "the command" if source == _PASTED else source)


def _training_command(candidates: list[Command], reader: Reader) -> Command:
    """Among those of a script, the one that has the toolkit's keys and trains."""
    wanted = {*reader.strategy._keys(), *reader.config_keys}

    def batch_keys(command: Command) -> dict[str, Any]:
        keys = {reader.usual_name(p): key.value for p, key in flatten(command.flags, "").items()}
        keys = {name: keys[name] for name in sorted(wanted & keys.keys())}
        configs = [word for word in command.positional if word.endswith(".yaml")]
        if command.script.name and configs:
            keys["config"] = configs[0]
        return keys

    for is_preferred in (
        lambda command: not _NOT_TRAINING.search(command.script.name),
        batch_keys,
        lambda command: "train" in command.script.name,
        lambda command: command.script.name and command.words[0] not in (".", "source"),
    ):
        candidates = list(filter(is_preferred, candidates)) or candidates
    settings = [str(batch_keys(command)) for command in candidates]
    if len(set(settings)) > 1:
        raise WorkbenchError(
            f"the setting has {len(settings)} commands whose batch keys differ "
            f"({some(settings, most=2)}); paste one of them"
        )
    return candidates[-1]


def _read_call(text: str) -> tuple[dict[str, Any], list[str]]:
    """Its arguments and its name, and warnings."""
    is_sampler = "TrainingArguments(" not in text
    ending = "Sampler" if is_sampler else "TrainingArguments"
    nodes = ast.walk(ast.parse(text))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _name(node).endswith(ending)]
    if len(calls) != 1:
        what = "samplers" if is_sampler else ending
        raise ValueError(f"it builds {len(calls)} {what}, so paste the training one alone")
    call, warnings = calls[0], []
    keys = {"sampler" if is_sampler else "training_arguments": _name(call)}
    named = dict(zip(_POSITIONAL.get(_name(call), ()), call.args[1:], strict=False))
    if any(isinstance(node, ast.Constant | ast.Starred) for node in call.args[1 + len(named) :]):
        raise ValueError(f"the arguments of {_name(call)} need their names")
    if is_sampler and call.args and isinstance(call.args[0], ast.Call):
        warnings.append(
            f"the preview is of the corpus as it is, not of {ast.unparse(call.args[0])}; "
            "if that changes the items, change the corpus alike"
        )
    for name, node in (named | _keywords(call)).items():
        if name in ("constraint", "accelerator_config") and isinstance(node, ast.Call):
            if node.args:
                raise ValueError(f"the {name}'s arguments need their names")
            keys |= {key: _value(inner) for key, inner in _keywords(node).items()}
        else:
            keys[name] = _value(node)
    return keys, warnings


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _keywords(call: ast.Call) -> dict[str, ast.expr]:
    for node in call.keywords:
        if node.arg is None:
            raise ValueError(f"{ast.unparse(node)} hides its keys")
    return {str(node.arg): node.value for node in call.keywords}


def _value(node: ast.expr) -> Any:
    """What is no literal stays as text, which is refused if its key matters."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)
