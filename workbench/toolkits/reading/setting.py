"""A setting while it is read, with a record of what became of each key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.toolkits.listing import ASIDE, DEFAULT, USED, Row
from workbench.toolkits.reading.arguments import Command
from workbench.toolkits.reading.configs import Key, KeyPath, Keys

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
