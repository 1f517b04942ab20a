"""A command's words as keys, as argparse and Hydra read them."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from workbench.safe_yaml import load_yaml

_FLAG = re.compile(r"--([A-Za-z][\w.-]*)(?:=(.*))?|-(c[pdn])", re.DOTALL)
_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w.]*)=(.*)|~([\w.]+)(?:=.*)?", re.DOTALL)
_NUMBER = re.compile(r"\d[\d.]*")
_SCRIPT = re.compile(r"\S+\.(py|sh)|(\S*/)?fairseq[-_][\w.-]+|espnet2?\.bin\.\w+")
_HYDRA = {"cp": "config_path", "cd": "config_dir", "cn": "config_name"}


class Syntax(NamedTuple):
    """The flags that do more or less than take one value, of which the last counts."""

    appending: Collection[str] = ()
    switches: Collection[str] = ()
    #: Those that may be cut short, as `--max-dur`.
    abbreviated: Collection[str] = ()


class Arguments(NamedTuple):
    keys: dict[str, Any]
    #: The words that are no flag's value.
    others: list[str]
    #: Those among them that are variables after a flag, and so may hold more flags.
    hidden: list[str]


def arguments(words: list[str], syntax: Syntax) -> Arguments:
    found, rest = Arguments({}, [], []), words[::-1]
    while rest:
        word = rest.pop()
        if flag := _FLAG.fullmatch(word):
            name = _in_full((flag[1] or _HYDRA[flag[3]]).replace("-", "_"), syntax.abbreviated)
            given = [flag[2]] if flag[2] is not None else _values(name, rest, syntax)
            read = [given[0]] if name.endswith("_args") and given else list(map(scalar, given))
            if name.endswith("_conf") and given and (inner := _OVERRIDE.fullmatch(given[0])):
                name, read = f"{name}.{inner[1]}", [scalar(inner[2] or "")]
            value = read if len(read) > 1 else read[0] if read else True
            if name in syntax.appending:
                value = [*found.keys.get(name, []), *read]
        elif override := _OVERRIDE.fullmatch(word):
            name, value = override[1] or override[3], scalar(override[2] or "")
        else:
            found.others.append(word)
            if found.keys and re.fullmatch(r"\$\w+|\$[({].*|`.*", word, re.DOTALL):
                found.hidden.append(word)
            continue
        found.keys.pop(name, None)  # so that the last of two names for one key wins as well
        found.keys[name] = value
    return found


def _values(name: str, rest: list[str], syntax: Syntax) -> list[str]:
    """Take a flag's word off the rest, or all the numbers that follow it."""
    if not rest or name in syntax.switches:
        return []
    word = rest[-1]
    another = _FLAG.fullmatch(word) or _OVERRIDE.fullmatch(word) or re.fullmatch(r"-[-a-z]", word)
    if another and not name.endswith(("_args", "_opts", "_conf")):
        return []
    given = [rest.pop()]
    while rest and _NUMBER.fullmatch(word) and _NUMBER.fullmatch(rest[-1]):
        given.append(rest.pop())
    return given


def _in_full(name: str, flags: Collection[str]) -> str:
    # A single word, such as --train, is more likely a flag of the script's own.
    longer = [flag for flag in flags if flag.startswith(name)] if "_" in name else []
    return longer[0] if len(longer) == 1 else name


def scalar(word: str) -> Any:
    if word.lower() == "none":
        return None
    if re.fullmatch(r"[\d:]+", word):  # YAML would read 010 as octal, and 1:4 as 64
        return word if ":" in word else int(word)
    try:
        return load_yaml(word)
    except ValueError:
        return word


def script_of(words: list[str]) -> PurePosixPath:
    """What a command runs, behind any launcher; empty if it names none."""
    scripts = (w.lstrip("!") for w in words if _SCRIPT.fullmatch(w) and not re.search("^-|=", w))
    return PurePosixPath(next((s for s in scripts if not s.endswith("bin.launch")), ""))
