"""A setting while it is read, with a record of what became of each key, and its ranks."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.toolkits.imported import ASIDE, DEFAULT, USED, Row
from workbench.toolkits.reading.configs import Key, KeyPath, Keys, read_config
from workbench.toolkits.reading.shell import Command

KEYWORD = "a keyword"


@dataclass
class Setting:
    """What a toolkit's reader works on.

    Attributes:
        keywords: the keyword arguments of `from_toolkit`.
        written: every key of the setting and of the files that it names.
        folders: where to look for those files.
        command: empty unless the setting is one.
        keys: the keys that may shape training batches, by their usual names.
        rows: the listing so far.
        accounted: the written keys that need no further row in it.
    """

    toolkit_name: str
    keywords: dict[str, Any]
    written: Keys = field(default_factory=dict)
    folders: list[Path] = field(default_factory=lambda: [Path()])
    command: Command = field(default_factory=Command)
    is_call: bool = False
    keys: dict[str, Key] = field(default_factory=dict)
    defaults: dict[str, Row] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    accounted: set[KeyPath] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    missing_configs: list[str] = field(default_factory=list)

    def is_given(self, name: str) -> bool:
        return name in self.keys and self.keys[name].value is not None

    def get(self, name: str, otherwise: Any = None) -> Any:
        if self.is_given(name):
            return self.keys[name].value
        return self.defaults[name].value if name in self.defaults else otherwise

    def top_level(self, name: str) -> Any:
        """A key outside any section, as it is written."""
        key = self.written.get((name,))
        return key.value if key else None

    def has_section(self, *names: str) -> bool:
        return any(name in path[:-1] for path in self.written for name in names)

    def take(self, name: str, otherwise: Any = None) -> Any:
        """Use a key that only implies others."""
        key = self.keys.pop(name, None)
        if key is None or key.value is None:
            return otherwise
        self.use(key)
        return key.value

    def take_number(self, name: str, otherwise: float) -> Any:
        return require_number(name, self.take(name, otherwise))

    def change(self, name: str, value: Any) -> None:
        self.keys[name] = self.keys[name]._replace(value=value)

    def imply(self, name: str, value: Any, source: str) -> None:
        """Set a key from something else in the setting, unless it is given itself."""
        if not self.is_given(name):
            self.keys[name] = Key((name,), value, source)

    def add_defaults(self, source: str, values: Mapping[str, Any]) -> None:
        """Earlier defaults win."""
        for name, value in values.items():
            self.defaults.setdefault(name, Row(name, value, DEFAULT, source))

    def account_for(self, key: Key) -> None:
        self.accounted |= {key.path, *key.origins}

    def use(self, key: Key, name: str | None = None) -> None:
        """List a key as used, under its usual name if that is given."""
        self.account_for(key)
        source = key.source if name in (None, key.path[-1]) else f"{key.source}, as {key.name}"
        self.rows.append(Row(name or key.name, key.value, USED, source))

    def leave_aside(self, key: Key, why: str, warn: bool = False) -> None:
        self.keys = {name: other for name, other in self.keys.items() if other is not key}
        self.accounted.add(key.path)
        self.rows.append(Row(key.name, key.value, ASIDE, key.source, why))
        if warn:
            self.warnings.append(f"{key.name} is not in the preview: {why}")

    def drop(self, name: str, why: str, warn: bool = False) -> None:
        """Leave aside the key of this usual name, if any. One that is off gets no warning."""
        if key := self.keys.get(name):
            self.leave_aside(key, why, warn and bool(key.value))

    def locate(self, name: Any, *suffixes: str) -> Path | None:
        """A file that the setting names: beside the setting, here, or beside the script."""
        of_script = [folder / self.command.script.parent for folder in self.folders]
        for folder in (*self.folders, *of_script):
            for suffix in ("", *suffixes):
                path = folder / os.path.expanduser(f"{name}{suffix}")
                if os.path.isfile(path):
                    return path
        return None


def require_number(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise WorkbenchError(f"{name} cannot be {value!r}: pass {name}= with its number")
    return value


_RANK_KEYS = ("nproc_per_node", "nnodes", "num_processes", "world_size", "num_nodes")
#: Without their flags, these take the number of ranks from somewhere that a command does not show.
_OPAQUE_LAUNCHERS = {"accelerate", "deepspeed", "srun", "mpirun", "mpiexec"}
_LAUNCHERS = {*_OPAQUE_LAUNCHERS, "torchrun", "torch.distributed.run", "torch.distributed.launch"}
_EVERY_GPU = ("gpu", "auto", "-1")
_ONE_RANK = "so the preview is of 1 rank; pass world_size="


def count_ranks(setting: Setting, given: int | None, gpus_key: str | None) -> None:
    """Leave one whole number under "world_size", or none. A launcher overrides the config."""
    launchers = _LAUNCHERS & {word.rpartition("/")[2] for word in setting.command.positional}
    gpus = _visible_gpus(setting)
    if gpus_key and gpus and not launchers:
        setting.imply(gpus_key, gpus, "CUDA_VISIBLE_DEVICES")
    if given is not None:
        for name in _RANK_KEYS:
            setting.drop(name, "world_size= overrides it")
        setting.imply("world_size", given, KEYWORD)
        return
    if "accelerate" in launchers and (path := setting.locate(setting.get("config_file", ""))):
        setting.take("config_file")
        if key := read_config(path).get(("num_processes",)):
            setting.imply("num_processes", key.value, key.source)
    per_node, nodes = _deciding_keys(setting, launchers)
    if not setting.is_given(per_node) and launchers & _OPAQUE_LAUNCHERS:
        setting.warnings.append(f"the launcher decides the number of ranks, {_ONE_RANK}")

    factors = {name: setting.keys.pop(name) for name in (per_node, nodes) if setting.is_given(name)}
    for name in _RANK_KEYS:
        setting.drop(name, f"{per_node} overrides it")
    total = 1
    for name, key in factors.items():
        count = _count(key.value, gpus if name == per_node else None)
        if count is None:
            setting.leave_aside(key, f"{key.value} is no number of ranks, {_ONE_RANK}", warn=True)
        total *= count or 0
    if factors and total:
        for key in factors.values():
            setting.account_for(key)
        source = " × ".join(f"{key.name}={key.value}" for key in factors.values())
        setting.imply("world_size", total, source)


def _deciding_keys(setting: Setting, launchers: set[str]) -> tuple[str, str]:
    """The keys for the processes on a node, and for the nodes."""
    if setting.is_given("num_processes"):  # Accelerate's counts those of all nodes
        return "num_processes", ""
    if setting.is_given("nproc_per_node"):
        return "nproc_per_node", "nnodes"
    if setting.is_given("num_gpus") and "deepspeed" in launchers:
        return "num_gpus", "num_nodes"
    return "world_size", "nnodes" if setting.is_given("nnodes") else "num_nodes"


def _visible_gpus(setting: Setting) -> int | None:
    listed = setting.command.variables.get("CUDA_VISIBLE_DEVICES", "")
    return listed.count(",") + 1 if re.fullmatch(r"\d+(, ?\d+)*", listed) else None


def _count(value: Any, visible_gpus: int | None) -> int | None:
    """Of a number, a range of one number, or a list of devices."""
    if str(value) in _EVERY_GPU:
        return visible_gpus
    if isinstance(value, list):
        return len(value) or None
    if re.fullmatch(r"(\d+, *)+\d*", str(value)):
        return len(re.findall(r"\d+", value))
    match = re.fullmatch(r"(\d+)(?:\.0|:\1)?", str(value).strip())
    return max(1, int(match[1])) if match else None  # no GPU is one process
