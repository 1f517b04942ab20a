"""The members of a tar file, from its headers alone. Nothing is extracted.

`tarfile` takes many times as long for a header, which tells at ten million items, and it takes
a truncated or damaged archive for a shorter one.
"""

import contextlib
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from workbench.errors import WorkbenchError
from workbench.progress import progress
from workbench.storage.reading import GZIP_MAGIC, StoredFile, chunks
from workbench.storage.shards import DamagedShardError, PackedShard, Shard, stamped

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_BLOCK = 512
_END = bytes(_BLOCK)
_FILES, _HARD_LINK, _LONG_NAME, _LONG_LINK, _PAX = b"0\x007", b"1", b"L", b"K", b"x"
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|size|linkpath)=([^\n]*)")
_MOST_HEADER_BYTES = 1 << 20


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
        damage = OSError, EOFError, tarfile.TarError, zlib.error
        with (
            contextlib.suppress(*damage),
            tarfile.open(self.path, "r|gz", bufsize=_BLOCK) as archive,
        ):
            for member in archive:
                name = f"the member {member.name}"
        return name


def shard_of(path: Path) -> Shard:
    shard = stamped(path)
    with open(path, "rb", buffering=0) as file:
        return (GzippedTar if file.read(2) == GZIP_MAGIC else Shard)(*shard)


def members(shard: Shard, file: StoredFile) -> list[Member]:
    """Its regular files, in order. `file` is what `shard.open` gave."""
    found, by_name = list[Member](), dict[str, Member]()
    for member, link in _entries(shard, file):
        if link is not None and link in by_name:
            member = by_name[link]._replace(name=member.name)
        elif link is not None:
            continue
        found.append(member)
        by_name[member.name] = member
    return found


def _entries(shard: Shard, file: StoredFile) -> Iterator[tuple[Member, str | None]]:
    """Each file or hard link, with the name that a link points to."""
    at, name, coming = 0, "", dict[bytes, bytes]()
    end = file.size

    def damaged(what: str) -> DamagedShardError:
        return DamagedShardError(f"{shard.path} {what}; copy or write the shard again")

    def after() -> str:
        return f"after the member {name}" if name else "at its start"

    while (head := file.peek(at, _BLOCK)) != _END:
        if at + _BLOCK > end:
            raise damaged(f"is truncated {after()}")
        if (size := _size_in(head)) is None:
            raise damaged(f"is damaged or is no tar file: it has no header {after()}")
        kind, start = head[156:157], at + _BLOCK
        if kind in (_PAX, _LONG_NAME, _LONG_LINK):
            content = file.peek(start, min(size, _MOST_HEADER_BYTES))
            key = b"path" if kind == _LONG_NAME else b"linkpath"
            coming.update(_PAX_FIELD.findall(content) if kind == _PAX else [(key, content)])
        else:
            written = head[:100]
            if head[345] and head[257:263] == b"ustar\0":
                written = head[345:500].partition(b"\0")[0] + b"/" + written
            name = _name(coming.get(b"path", written))
            size = int(stated) if (stated := coming.get(b"size", b"")).isdigit() else size
            if start + size > end:
                raise damaged(f"is truncated within the member {name}")
            if kind in _FILES:
                yield Member(name, start, size), None
            elif kind == _HARD_LINK:
                yield Member(name, start, size), _name(coming.get(b"linkpath", head[157:257]))
            coming.clear()
        at = start + size + -size % _BLOCK
    # Zeros are also what a failed copy leaves, and what lies between archives that were joined.
    if end - at > _MOST_HEADER_BYTES or file.peek(at, end - at).strip(b"\0"):
        raise damaged(f"goes on beyond a block of zeros {after()}")


def _size_in(head: bytes) -> int | None:
    """None unless the header's checksum is right."""
    try:
        # Adler-32 holds the sum of the bytes, and is many times quicker than `sum`.
        total = (zlib.adler32(head) & 0xFFFF) - 1 - sum(head[148:156]) + 8 * ord(" ")
        if (total - int(head[148:156].strip(b"\0 "), 8)) % 65521:
            return None
        size = head[124:136]
        return (
            int.from_bytes(size[1:]) if size[0] == 0x80 else abs(int(size.strip(b"\0 ") or b"0", 8))
        )
    except ValueError:
        return None


def _name(written: bytes) -> str:
    return written.partition(b"\0")[0].decode(errors="replace").removeprefix("./")
