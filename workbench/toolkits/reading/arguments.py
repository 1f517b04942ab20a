"""A command's words as keys, as argparse and Hydra read them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from workbench.safe_yaml import load_yaml

_FLAG = re.compile(r"--(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_OVERRIDE = re.compile(
    r"\+{0,2}(?P<name>[A-Za-z_][\w.]*)=(?P<value>.*)|~(?P<removed>[\w.]+)(?:=.*)?", re.DOTALL
)
_NUMBER = re.compile(r"\d[\d.]*")
_UNEXPANDED = re.compile(r"\$\w+|\$[({].*|`.*", re.DOTALL)
_SCRIPT = re.compile(r"(?!-|.*=)(\S+\.(py|sh)|(\S*/)?fairseq[-_][\w.-]+|espnet2?\.bin\.\w+)")
_HYDRA_FLAGS = {"-cp": "--config-path", "-cd": "--config-dir", "-cn": "--config-name"}


class Syntax(NamedTuple):
    """The flags that do more or less than take one value, of which the last counts."""

    appending: Collection[str] = ()
    switches: Collection[str] = ()
    #: Those that may be cut short, as `--max-dur`.
    abbreviated: Collection[str] = ()


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    #: The shell variables that are set when it runs.
    variables: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # `parse` fills in the rest.
    flags: dict[str, Any] = field(default_factory=dict)
    positional: list[str] = field(default_factory=list)
    #: Positional words that are variables without a known value, and so may hold more flags.
    unexpanded: list[str] = field(default_factory=list)

    @property
    def script(self) -> PurePosixPath:
        """What it runs, behind any launcher; empty if it names none."""
        for word in self.words:
            if _SCRIPT.fullmatch(word) and not word.endswith("bin.launch"):
                return PurePosixPath(word.lstrip("!"))  # as in a notebook's cell
        return PurePosixPath()

    def parse(self, syntax: Syntax) -> "Command":
        rest = [_HYDRA_FLAGS.get(word, word) for word in reversed(self.words)]
        while rest:
            word = rest.pop()
            if flag := _FLAG.fullmatch(word):
                name = _in_full(flag["name"].replace("-", "_"), syntax.abbreviated)
                texts = (
                    _pop_values(name, rest, syntax) if flag["value"] is None else [flag["value"]]
                )
                self._add_flag(name, texts, syntax)
            elif override := _OVERRIDE.fullmatch(word):
                self._set(override["name"] or override["removed"], _value(override["value"] or ""))
            else:
                self.positional.append(word)
                if self.flags and _UNEXPANDED.fullmatch(word):
                    self.unexpanded.append(word)
        return self

    def _add_flag(self, name: str, texts: list[str], syntax: Syntax) -> None:
        if name in syntax.appending:
            self._set(name, [*self.flags.get(name, []), *map(_value, texts)])
        elif not texts:
            self._set(name, True)
        elif name.endswith("_args"):  # ESPnet's, which hold flags for another command
            self._set(name, texts[0])
        elif name.endswith("_conf") and (inner := _OVERRIDE.fullmatch(texts[0])):
            self._set(f"{name}.{inner['name']}", _value(inner["value"] or ""))
        elif len(texts) == 1:
            self._set(name, _value(texts[0]))
        else:
            self._set(name, [*map(_value, texts)])

    def _set(self, name: str, value: Any) -> None:
        self.flags.pop(name, None)  # so that the last of two names for one key wins as well
        self.flags[name] = value


def _pop_values(name: str, rest: list[str], syntax: Syntax) -> list[str]:
    """Take a flag's word off the rest, or all the numbers that follow it."""
    if not rest or name in syntax.switches:
        return []
    word = rest[-1]
    is_flag = _FLAG.fullmatch(word) or _OVERRIDE.fullmatch(word) or re.fullmatch(r"-[-a-z]", word)
    if is_flag and not name.endswith(("_args", "_opts", "_conf")):
        return []
    texts = [rest.pop()]
    while rest and _NUMBER.fullmatch(word) and _NUMBER.fullmatch(rest[-1]):
        texts.append(rest.pop())
    return texts


def _in_full(name: str, flags: Collection[str]) -> str:
    # A single word, such as --train, is more likely a flag of the script's own.
    longer = [flag for flag in flags if flag.startswith(name)]
    return longer[0] if "_" in name and len(longer) == 1 else name


def _value(word: str) -> Any:
    if word.lower() == "none":
        return None
    if re.fullmatch(r"[\d:]+", word):  # YAML would read 010 as octal, and 1:4 as 64
        return word if ":" in word else int(word)
    try:
        return load_yaml(word)
    except ValueError:
        return word
