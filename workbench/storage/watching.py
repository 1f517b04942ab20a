"""The files that the reading of a corpus depends on, which tell when its index is out of date."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from workbench.files import PathLike
from workbench.storage.cache import UNPACKED

#: Size, and the times of the last write and of the last change of any kind, in nanoseconds.
Stamp = tuple[int, int, int]
ABSENT = (-1, 0, 0)


@dataclass
class Dependencies:
    stamps: dict[str, Stamp] = field(default_factory=dict)
    #: Each `Locator` that found no file for a path, with that path.
    missing: list[tuple[Any, str]] = field(default_factory=list)
    #: The working folder, if paths may start there.
    workdir: str | None = None
    #: To give again whenever the index is opened.
    warnings: list[str] = field(default_factory=list)
    #: What a command writes may differ each time.
    ran_commands: bool = False

    def add(self, other: "Dependencies") -> None:
        self.stamps.update(other.stamps)
        self.missing += other.missing
        self.warnings += other.warnings
        self.workdir = self.workdir or other.workdir
        self.ran_commands |= other.ran_commands


_CURRENT = ContextVar[Dependencies | None]("dependencies", default=None)


def dependencies() -> Dependencies:
    """Those of the current `read`. Outside a `read`, nothing is recorded."""
    return _CURRENT.get() or Dependencies()


@contextlib.contextmanager
def watching() -> Iterator[Dependencies]:
    """Record the dependencies of a block. They count for any enclosing block too."""
    own = Dependencies()
    token = _CURRENT.set(own)
    try:
        yield own
    finally:
        _CURRENT.reset(token)
        dependencies().add(own)


def stamp_of(path: PathLike) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def rely_on(path: PathLike) -> None:
    """Call it before looking at a file or folder, which need not exist."""
    current, name = _CURRENT.get(), os.fspath(path)
    is_copy = name.endswith(f".{UNPACKED}")  # which may be made again at any time
    if current and name not in current.stamps and not is_copy:
        current.stamps[name] = stamp_of(name)
