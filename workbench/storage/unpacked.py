"""An unpacked copy: its content, then a checksum of each block, which every read compares."""

import functools
import os
import zlib
from collections.abc import Callable
from typing import BinaryIO

from workbench.errors import WorkbenchError
from workbench.storage import cache
from workbench.storage.reading import StoredFile, read_at
from workbench.storage.watching import Stamp

_BLOCK_BYTES = 8192
_CHECKSUM_BYTES = 4
_MOST_BYTES_A_READ = 1 << 30


def finish(file: BinaryIO, source: str) -> None:
    """End a copy whose content has been written."""
    size = file.seek(0, os.SEEK_END)
    file.flush()
    with open(file.name, "rb") as written:
        for start in range(0, size, _BLOCK_BYTES):
            file.write(_checksums(written.read(min(_BLOCK_BYTES, size - start))))
    cache.seal(file, source, size=size)


def _checksums(content: bytes) -> bytes:
    view = memoryview(content)
    blocks = (view[start : start + _BLOCK_BYTES] for start in range(0, len(view), _BLOCK_BYTES))
    return b"".join(zlib.crc32(block).to_bytes(_CHECKSUM_BYTES) for block in blocks)


@functools.lru_cache(maxsize=1 << 16)
def _content_bytes(path: str, _stamp: Stamp) -> int:
    with open(path, "rb") as file:
        return int(cache.description_of(file)["size"])


class UnpackedFile(StoredFile):
    """It gives no damaged byte. `remake(stamp)` replaces a copy that is damaged or absent."""

    def __init__(self, path: str, remake: Callable[[Stamp | None], None]) -> None:
        self._remake = remake
        try:
            self._open(path)
        except (WorkbenchError, OSError):
            remake(None)
            self._open(path)

    def _open(self, path: str) -> None:
        file = StoredFile(path)
        try:
            self.size = _content_bytes(path, file.stamp)
        except (WorkbenchError, OSError):
            file.close()
            raise
        self.path, self.stamp, self._file = path, file.stamp, file._file

    def _bytes_at(self, offset: int, most: int) -> bytes:
        for _ in range(3):
            content = self._verified(offset, most)
            if content is not None:
                return content
            self.close()  # Windows replaces no file that is open
            self._remake(self.stamp)
            self._open(self.path)
        raise WorkbenchError(f"{self.path} is damaged as soon as it is written; {cache.ELSEWHERE}")

    def _verified(self, offset: int, most: int) -> bytes | None:
        first, skipped = divmod(offset, _BLOCK_BYTES)
        most = min(most, _MOST_BYTES_A_READ)
        blocks = -(-(skipped + most) // _BLOCK_BYTES)
        wanted = min(blocks * _BLOCK_BYTES, self.size - first * _BLOCK_BYTES)
        content = read_at(self._file, first * _BLOCK_BYTES, wanted)
        found = _checksums(content)
        stored = read_at(self._file, self.size + first * _CHECKSUM_BYTES, len(found))
        if len(content) < wanted or found != stored:
            return None
        return content[skipped : skipped + most]
