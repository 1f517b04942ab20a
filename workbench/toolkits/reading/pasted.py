"""A setting in any of its forms as keys: a mapping, a config, a command or a line of Python."""

import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike
from workbench.safe_yaml import TooLargeError
from workbench.toolkits.reading.arguments import Command
from workbench.toolkits.reading.calls import is_call, read_call
from workbench.toolkits.reading.configs import flatten, parse_config, read_text
from workbench.toolkits.reading.reader import FOR_EVALUATION, Reader
from workbench.toolkits.reading.setting import Setting
from workbench.toolkits.reading.shell import commands

SettingLike = Mapping[str, Any] | PathLike

_PASTED = "the setting"
_FILE_NAME = re.compile(r"[^\s=]+\.(ya?ml|json|sh|py|conf|txt)")
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*$", re.M)
_YAML_START = re.compile(r"(\s*#.*\n)*\s*[\w-]+:\s")
_NOT_TRAINING = re.compile(rf"prep|infer|export|interactive|lm_train|{FOR_EVALUATION.pattern}")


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
        if is_config or not any(" " in key or is_call(key) for key in map(str, tree)):
            setting.written = flatten(tree, source)
            return
    except ValueError as error:
        if is_config or _YAML_START.match(text) or isinstance(error, TooLargeError):
            raise
        failure = error
    if is_call(text):
        keys, setting.warnings = read_call(text)
        setting.written, setting.is_call = flatten(keys, source), True
        return
    command = _training_command([one.parse(reader.syntax) for one in commands(text)], reader)
    if not (command.flags or command.script.name):
        raise failure
    setting.command = command
    setting.written = flatten(command.flags, "the command" if source == _PASTED else source)
    setting.warnings += command.warnings
    if unset := [word for word in command.unexpanded if not _is_harmless(word, text, reader)]:
        setting.warnings.append(
            f"the text does not set {some(unset)}, so any flags in there are not in the preview; "
            "write them out"
        )


def _is_harmless(variable: str, text: str, reader: Reader) -> bool:
    """Whether all that a script ever puts in a variable is flags that change no batch."""
    name = re.escape(variable.lstrip("$"))
    values = " ".join(re.findall(rf"\b{name}\+?=(.*)", text))
    flags = {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", values)}
    return bool(flags) and flags <= set(reader.harmless) and not re.search("[$`]", values)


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
