"""Files that hold many items, which are read by offset: in place, or from an unpacked copy."""

import contextlib
import functools
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from workbench.errors import WorkbenchError, plural
from workbench.progress import progress
from workbench.storage import cache, unpacked
from workbench.storage.audio import AudioFile
from workbench.storage.reading import MissingFileError, Span, StoredFile
from workbench.storage.watching import ABSENT, Stamp, rely_on, stamp_of
from workbench.units import format_bytes


class DamagedShardError(WorkbenchError):
    """Part of a shard is lost, as opposed to one clip that cannot be decoded."""


def stamped(path: Path) -> tuple[str, Stamp]:
    """The first two fields of a `Shard`."""
    rely_on(path)
    return str(path), stamp_of(path)


@dataclass(frozen=True)
class Shard:
    path: str
    #: As it was when it was indexed.
    stamp: Stamp

    def member(self, place: int, size: int) -> AudioFile | None:
        """An item's bytes; None if it has none."""
        if size >= 0:
            return AudioFile(self.name_of(place), span=Span(self.open, place, size))
        return None

    def first_member(self, place: int, size: int) -> AudioFile | None:
        """As `member`, for the first item, which some shards can give at less cost."""
        return self.member(place, size)

    def name_of(self, place: int) -> str:
        return f"{self.path} at offset {place}"

    def open(self) -> StoredFile:
        """The file that offsets refer to."""
        file = StoredFile(self.path)
        if file.stamp[:2] != self.stamp[:2]:
            file.close()
            raise self._changed(file.stamp)
        return file

    def _changed(self, now: Stamp) -> WorkbenchError:
        if now == ABSENT:
            return MissingFileError(f"{self.path} does not exist")
        how = "is truncated" if now[0] < self.stamp[0] else "has changed"
        return DamagedShardError(
            f"{self.path} {how} since it was indexed; restore it, and read the corpus again"
        )


@dataclass(frozen=True)
class PackedShard(Shard, ABC):
    """One without random access. It is unpacked into the cache when it is first needed."""

    @abstractmethod
    def unpacked_bytes(self) -> int:
        """About the size of its copy, or the least that it can be."""

    @abstractmethod
    def unpack_into(self, file: BinaryIO) -> None: ...

    @property
    def part(self) -> object:
        """Tells apart copies of different parts of one file."""
        return None

    @functools.cached_property
    def _key(self) -> str:
        return f"{cache.key_of(self.path, self.part)}-{cache.key_of(self.stamp)[:12]}"

    @property
    def copy(self) -> str:
        return cache.entry(self._key, cache.UNPACKED)

    @property
    def is_unpacked(self) -> bool:
        return cache.source_of(self.copy) is not None

    def open(self) -> StoredFile:
        return unpacked.UnpackedFile(self.copy, self._remake)

    def _remake(self, damaged: Stamp | None) -> None:
        """Unless another process has done that since the copy with this stamp was opened."""
        with cache.locked(self.copy):
            if not self.is_unpacked or stamp_of(self.copy) == damaged:
                self._unpack(Path(self.copy))

    def _require_unchanged(self) -> None:
        if (now := stamp_of(self.path))[:2] != self.stamp[:2]:
            raise self._changed(now)

    def _unpack(self, copy: Path) -> None:
        self._require_unchanged()
        # Copies of what the file was before, and what a killed process left half done.
        with contextlib.suppress(OSError):
            for old in copy.parent.glob(f"*{self._key.partition('-')[0]}-*"):
                old.unlink(missing_ok=True)
        _require_space([self])
        try:
            with cache.writing(str(copy)) as file:
                self.unpack_into(file)
                self._require_unchanged()
                unpacked.finish(file, self.path)
        except WorkbenchError as error:
            if isinstance(error, DamagedShardError) or not isinstance(error.__cause__, OSError):
                raise
            raise WorkbenchError(
                f"cannot unpack {self.path} into {cache.root()}: {error.__cause__.strerror}; "
                + cache.ELSEWHERE
            ) from error


def unpack_all(shards: Iterable[Shard]) -> None:
    """With one progress bar, and only if there is room for all of them."""
    packed = dict.fromkeys(shard for shard in shards if isinstance(shard, PackedShard))
    # One that is gone or changed is reported with its items, when they are read.
    due = [x for x in packed if not x.is_unpacked and stamp_of(x.path)[:2] == x.stamp[:2]]
    if not due:
        return
    with cache.locked(cache.entry("00", "space")):  # or ranks would count each other's copies
        due = [shard for shard in due if not shard.is_unpacked]
        if due:
            _require_space(due)
        for shard in progress(due, "Unpacking shards"):
            shard.open().close()


def _require_space(shards: list[PackedShard]) -> None:
    folder = Path(cache.root())
    free = shutil.disk_usage(next(filter(os.path.exists, (folder, *folder.parents)))).free
    if (needed := sum(shard.unpacked_bytes() for shard in shards)) > free:
        others = f" and {plural(len(shards) - 1, 'more shard')}" if shards[1:] else ""
        raise WorkbenchError(
            f"unpacking {shards[0].path}{others} takes {format_bytes(needed)} of disk space, "
            f"but {folder} has {format_bytes(free)} free; {cache.ELSEWHERE}, or clear it"
        )
