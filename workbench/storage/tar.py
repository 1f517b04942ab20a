"""The members of a tar file, from its headers alone. Nothing is extracted."""

import contextlib
import posixpath
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from workbench.errors import WorkbenchError
from workbench.progress import progress
from workbench.storage.reading import StoredFile, chunks, is_gzipped, open_binary
from workbench.storage.shards import DamagedShardError, PackedShard, Shard, stamped

SUFFIXES = (".tar", ".tar.gz", ".tgz")
#: Writers fill the last record of an archive with zeros, but never by more than this.
_MOST_END_BYTES = 1 << 20


class Member(NamedTuple):
    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class GzippedTar(PackedShard):
    def unpacked_bytes(self) -> int:
        return self.stamp[0]

    def unpack_into(self, file: BinaryIO) -> None:
        try:
            file.writelines(progress(chunks(self.path), "Unpacking megabytes"))
        except WorkbenchError as error:
            raise DamagedShardError(error, f" (it is sound up to {self._last_name()})") from error

    def _last_name(self) -> str:
        name = "its start"
        with (
            contextlib.suppress(OSError, EOFError, tarfile.TarError, zlib.error),
            open_binary(self.path) as file,
            tarfile.open(fileobj=file, mode="r|gz", bufsize=tarfile.BLOCKSIZE) as archive,
        ):
            for member in archive:
                name = f"the member {member.name}"
        return name


def shard_of(path: Path) -> Shard:
    return (GzippedTar if is_gzipped(path) else Shard)(*stamped(path))


def members(shard: Shard, file: StoredFile) -> list[Member]:
    """Its files, in order. A link stands for the file that it names. `file` is the open shard."""
    entries = _entries(shard, file)
    by_name = {posixpath.normpath(entry.name): entry for entry in entries}
    found = []
    for entry in entries:
        content: tarfile.TarInfo | None = entry
        if entry.islnk() or entry.issym():
            folder = posixpath.dirname(entry.name) if entry.issym() else ""
            content = by_name.get(posixpath.normpath(posixpath.join(folder, entry.linkname)))
        if content is not None and content.isdir():
            continue
        if content is None or not content.isreg() or content.issparse():
            raise WorkbenchError(
                f"{shard.path}: the member {entry.name} is sparse, or a link to no file of the "
                "archive; write the shard again with tar --dereference, and without --sparse"
            )
        found.append(Member(entry.name.removeprefix("./"), content.offset_data, content.size))
    return found


def _entries(shard: Shard, file: StoredFile) -> list[tarfile.TarInfo]:
    """`tarfile` takes an archive that is cut or damaged at a header for a shorter one."""
    entries: list[tarfile.TarInfo] = []
    end = None
    with (
        contextlib.suppress(tarfile.TarError, ValueError, OverflowError),
        tarfile.TarFile(fileobj=file.stream(), encoding="utf-8", errors="replace") as archive,
    ):
        for entry in archive:
            entries.append(entry)
        end = archive.offset
    if end is not None and tarfile.BLOCKSIZE <= file.size - end <= _MOST_END_BYTES:
        marker = file.read(end, file.size - end)
        if not marker.strip(b"\0"):
            return entries
    place = f"in or after the member {entries[-1].name}" if entries else "at its start"
    raise DamagedShardError(
        f"{shard.path} is truncated or damaged {place}; copy or write the shard again"
    )
