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
from workbench.toolkits.reading.arguments import arguments, script_of
from workbench.toolkits.reading.calls import is_call, keys_of_call
from workbench.toolkits.reading.configs import flat, text_of, tree_of
from workbench.toolkits.reading.found import Found
from workbench.toolkits.reading.reader import FOR_EVALUATION, Reader
from workbench.toolkits.reading.shell import Command, commands

Setting = Mapping[str, Any] | PathLike

_FILE_NAME = re.compile(r"[^\s=]+\.(ya?ml|json|sh|py|conf|txt)")
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*$", re.M)
_NOT_TRAINING = re.compile(r"prep|infer|export|interactive|lm_train")


def parse(setting: Setting, reader: Reader, toolkit_name: str) -> Found:
    found, source = Found(toolkit_name), "the setting"
    if isinstance(setting, Mapping):
        found.written = flat(setting, source)
        return found
    if not isinstance(setting, str | os.PathLike):
        raise WorkbenchError(
            f"a setting is a mapping, a config file, or YAML or command-line text; got {setting!r}"
        )
    if isinstance(setting, str) and not (
        os.path.isfile(setting) or _FILE_NAME.fullmatch(setting.strip())
    ):
        text, called = setting, source
    else:
        text, called, source = text_of(setting), str(setting), Path(setting).name
        found.folders.insert(0, Path(setting).expanduser().parent)
    try:
        _read_text(
            textwrap.dedent(_FENCE.sub("", text).replace("\xa0", " ")), source, found, reader
        )
    except (TooLargeError, RecursionError) as error:
        raise WorkbenchError(f"cannot read {called}: {error}; pass the batch keys alone") from error
    except (SyntaxError, ValueError) as error:
        raise WorkbenchError(
            f"cannot read {called} ({error}); write it as in 'max_tokens: 4096' or "
            "'--max-tokens 4096'"
        ) from error
    return found


def _read_text(text: str, source: str, found: Found, reader: Reader) -> None:
    fault, is_config = ValueError("it holds no keys"), source.endswith((".yaml", ".yml", ".json"))
    try:
        tree = tree_of(text)
        if is_config or not any(" " in key or is_call(key) for key in map(str, tree)):
            found.written = flat(tree, source)
            return
    except ValueError as error:
        # Text that begins as YAML is broken YAML, whatever else it could be.
        begins_as_yaml = re.match(r"(\s*#.*\n)*\s*[\w-]+:\s", text)
        if is_config or begins_as_yaml or isinstance(error, TooLargeError):
            raise
        fault = error
    if is_call(text):
        keys, found.cautions = keys_of_call(text)
        found.written, found.is_call = flat(keys, source), True
        return
    command = _training_command(commands(text), reader)
    keys, found.others, hidden = arguments(command.words, reader.syntax)
    found.words, found.variables = command.words, command.variables
    found.script = script_of(command.words)
    if not (keys or found.script.name):
        raise fault
    found.written = flat(keys, "the command" if source == "the setting" else source)
    found.cautions += command.cautions
    if hidden := [word for word in hidden if not _is_harmless(word, text, reader)]:
        found.cautions.append(
            f"the text does not set {some(hidden)}, so any flags in there are not in the preview; "
            "write them out"
        )


def _is_harmless(variable: str, text: str, reader: Reader) -> bool:
    """Whether all that a script ever puts in a variable is flags that change no batch."""
    name = re.escape(variable.lstrip("$"))
    values = " ".join(re.findall(rf"\b{name}\+?=(.*)", text))
    flags = {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", values)}
    return bool(flags) and flags <= set(reader.harmless) and not re.search("[$`]", values)


def _training_command(every: list[Command], reader: Reader) -> Command:
    """Among those of a script, the one that has the toolkit's keys and trains."""

    def batch_keys(command: Command) -> dict[str, Any]:
        keys, others, _ = arguments(command.words, reader.syntax)
        named = {reader.usual_name(key.place): key.value for key in flat(keys, "").values()}
        wanted = {*reader.kind._keys(), *reader.config_keys}
        found = {name: named[name] for name in sorted(wanted & set(named))}
        if script_of(command.words).name and (files := [w for w in others if w.endswith(".yaml")]):
            found["config"] = files[0]
        return found

    def trains(command: Command) -> bool:
        name = script_of(command.words).name
        return not (FOR_EVALUATION.search(name) or _NOT_TRAINING.search(name))

    def says_so(command: Command) -> bool:
        return "train" in script_of(command.words).name

    def runs_a_script(command: Command) -> bool:
        return bool(script_of(command.words).name) and command.words[0] not in (".", "source")

    for test in (trains, batch_keys, says_so, runs_a_script):
        every = [command for command in every if test(command)] or every
    if len({repr(batch_keys(command)) for command in every}) > 1:
        raise WorkbenchError(
            f"the setting has {len(every)} commands whose batch keys differ "
            f"({some([batch_keys(command) for command in every], most=2)}); paste one of them"
        )
    return every[-1]
