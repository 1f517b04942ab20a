"""Messages that name an argument as ``out=`` in Python and as ``--out`` in a command."""

import json
import shlex
from collections.abc import Collection
from typing import Any, Self

import msgspec

#: The arguments of `read` that say how to take a manifest. Flags and config keys have these names.
READING_KEYS = (
    *("format", "root", "unit", "sample_rate"),
    *("length_column", "text_column", "input_column", "channel", "time_columns", "frame_shift"),
)
#: Arguments of `read` that a config's data sections have as keys.
_DATA_KEYS = (*READING_KEYS, "allow_commands", "split")


class Option(msgspec.Struct, frozen=True, tag=True):
    """An argument, and perhaps the value to give it."""

    name: str
    value: str | bool | None = None

    def __str__(self) -> str:
        value = json.dumps(self.value) if isinstance(self.value, str) else self.value
        return f"{self.name}={value or ''}"


class Settings(msgspec.Struct, frozen=True, tag=True):
    """Dotted config keys, and the values to give them."""

    values: dict[str, Any]

    def __str__(self) -> str:
        pairs = (
            f'"{key}": {json.dumps(v, ensure_ascii=False) if isinstance(v, str) else v}'
            for key, v in self.values.items()
        )
        return f"set={{{', '.join(pairs)}}}"


Part = str | Option | Settings


class Message(str):
    """It is its own Python wording, and keeps its parts for `for_command`.

    Join it to other text as a part of a new message, since an f-string keeps only the wording.
    """

    parts: tuple[Part, ...]

    def __new__(cls, *parts: object) -> Self:
        flat = tuple(inner for part in parts for inner in parts_of(part))
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = flat
        return message


def parts_of(message: object) -> tuple[Part, ...]:
    """The parts of a message, or of the error or warning that carries one."""
    if isinstance(message, Exception) and message.args and isinstance(message.args[0], Message):
        message = message.args[0]
    if isinstance(message, Message):
        return message.parts
    return (message if isinstance(message, Option | Settings) else str(message),)


def for_command(message: object, flags: Collection[str]) -> str:
    """The wording for a command whose parsed arguments have these names."""
    return "".join(_as_flag(part, flags) for part in parts_of(message))


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _as_flag(part: Part, flags: Collection[str]) -> str:
    if isinstance(part, Settings):
        return "--set " + " ".join(shlex.quote(f"{k}={_word(v)}") for k, v in part.values.items())
    if isinstance(part, Option) and part.name in flags:
        flag = "--" + part.name.replace("_", "-")
        return f"{flag} {shlex.quote(part.value)}" if isinstance(part.value, str) else flag
    if isinstance(part, Option) and part.name in _DATA_KEYS and "set" in flags:
        section = "data" if "train" in flags else "test"
        return f"--set {section}.{part.name}={part.value or part.name.upper()}"
    return str(part)
