"""The keys of a setting while it is read, with a record of what became of each."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from workbench.errors import WorkbenchError
from workbench.toolkits.listing import ASIDE, USED, Row
from workbench.toolkits.reading.configs import Key, Keys, Place

KEYWORD = "a keyword"


@dataclass
class Found:
    """What a toolkit's reader works on.

    Attributes:
        written: every key of the setting and of the files that it names, by its place.
        keys: those that may be training keys and are not yet dealt with, by their usual names.
        words: the command's words, if the setting is one; `others` are no flag's values.
        missing: the configs that it names and that were not found.
    """

    toolkit_name: str
    written: Keys = field(default_factory=dict)
    folders: list[Path] = field(default_factory=lambda: [Path()])
    is_call: bool = False
    words: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    script: PurePosixPath = field(default_factory=PurePosixPath)
    variables: Mapping[str, str] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, Key] = field(default_factory=dict)
    defaults: dict[str, tuple[Any, str]] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    dealt_with: set[Place] = field(default_factory=set)
    cautions: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def get(self, name: str, otherwise: Any = None) -> Any:
        value = self.keys[name].value if name in self.keys else None
        return self.defaults.get(name, (otherwise,))[0] if value is None else value

    def top(self, name: str) -> Any:
        """A key outside any section, as it is written."""
        return self.written[name,].value if (name,) in self.written else None

    def has_section(self, *names: str) -> bool:
        return any(name in place[:-1] for place in self.written for name in names)

    def take(self, name: str, otherwise: Any = None) -> Any:
        """Use a key that only implies others."""
        if (key := self.keys.pop(name, None)) is None:
            return otherwise
        if key.value is not None:
            self.use(key)
        return otherwise if key.value is None else key.value

    def take_number(self, name: str, otherwise: float) -> Any:
        return require_number(name, self.take(name, otherwise))

    def use(self, key: Key, name: str | None = None) -> None:
        self.dealt_with |= {key.place, *key.needs}
        source = key.source if name in (None, key.place[-1]) else f"{key.source}, as {key.name}"
        self.rows.append(Row(name or key.name, key.value, USED, source))

    def change(self, name: str, value: Any) -> None:
        self.keys[name] = self.keys[name]._replace(value=value)

    def imply(self, name: str, value: Any, source: str) -> None:
        """Set a key from something else in the setting, unless it is given itself."""
        if name not in self.keys or self.keys[name].value is None:
            self.keys[name] = Key((name,), value, source)

    def default(self, name: str, value: Any, whose: str) -> None:
        self.defaults.setdefault(name, (value, whose))

    def leave(self, key: Key, why: str) -> None:
        self.keys = {name: other for name, other in self.keys.items() if other is not key}
        self.dealt_with.add(key.place)
        self.rows.append(Row(key.name, key.value, ASIDE, key.source, why))

    def drop(self, name: str, why: str, caution: bool = False) -> None:
        """Leave a key aside. With `caution`, warn of it unless it is off."""
        if key := self.keys.get(name):
            self.leave(key, why)
            if caution and key.value:
                self.not_previewed(key.name, why)

    def not_previewed(self, name: str, why: str) -> None:
        self.cautions.append(f"{name} is not in the preview: {why}")

    def locate(self, name: Any, *endings: str) -> Path | None:
        """A file that the setting names: beside the setting, here, or beside the script."""
        for folder in (*self.folders, *(f / self.script.parent for f in self.folders)):
            for ending in ("", *endings):
                if os.path.isfile(path := folder / os.path.expanduser(f"{name}{ending}")):
                    return path
        return None


def require_number(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise WorkbenchError(f"{name} cannot be {value!r}: pass {name}= with its number")
    return value
