"""The one place where a corpus's files are opened.

Files may be gzipped or truncated. Each reader opens its own, so no thread or forked worker moves
another's position.
"""

import functools
import gzip
import io
import mmap
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.storage.watching import rely_on

GZIP_MAGIC = b"\x1f\x8b"
#: Real manifests shrink about 10 to 50 times; deflate cannot exceed 1,032 times.
MAX_EXPANSION = 400
#: Files that inflate to less than this are read whatever their expansion.
SMALL_INFLATED_BYTES = 32 << 20
MAX_INFLATED_BYTES = 64 << 30
_CHUNK_BYTES = 1 << 20


class MissingFileError(WorkbenchError):
    """A file that an item points at is not there, or may not be reached."""


class Span(NamedTuple):
    """Bytes within a file."""

    open: "Callable[[], StoredFile]"
    offset: int
    size: int


def open_unbuffered(path: PathLike) -> io.FileIO:
    rely_on(path)
    try:
        if stat.S_ISREG(os.stat(path).st_mode):  # opening a named pipe would wait for a writer
            return io.FileIO(path)
    except FileNotFoundError as error:
        raise MissingFileError(f"{path} does not exist") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise WorkbenchError(f"cannot open {path}: {reason}") from error
    raise WorkbenchError(f"{path} is a folder, pipe or device; name a regular file")


def read_at(file: io.FileIO, offset: int, most: int) -> bytes:
    file.seek(offset)
    return file.read(most)


def open_binary(path: PathLike) -> io.BufferedReader:
    return io.BufferedReader(open_unbuffered(path))


def mapped(path: PathLike) -> mmap.mmap:
    with open_binary(path) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def is_gzipped(path: PathLike) -> bool:
    with open_binary(path) as file:
        return file.read(2) == GZIP_MAGIC


def names_in(folder: PathLike) -> list[str]:
    """Of its files and folders, sorted."""
    rely_on(folder)
    return sorted(os.listdir(folder))


def present(folder: Path, *names: str) -> Path | None:
    """The first of these files that `folder` holds, gzipped or not."""
    for path in (f"{folder}/{name}{ending}" for name in names for ending in ("", ".gz")):
        rely_on(path)
        if os.path.isfile(path):
            return Path(path)
    return None


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, in sorted order, through links but never in a circle."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        rely_on(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def chunks(path: PathLike) -> Iterator[bytes]:
    """A file's content from start to end, inflated if it is gzipped."""
    with open_binary(path) as file:
        if not file.peek(2).startswith(GZIP_MAGIC):
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
            return
        size = 0
        try:
            with gzip.GzipFile(fileobj=file) as inflated:
                while chunk := inflated.read(_CHUNK_BYTES):
                    size += len(chunk)
                    limit = max(SMALL_INFLATED_BYTES, MAX_EXPANSION * file.tell())
                    if size > min(limit, MAX_INFLATED_BYTES):
                        raise WorkbenchError(
                            f"{path} inflates past the limit ({MAX_EXPANSION} times its size, or "
                            f"{MAX_INFLATED_BYTES >> 30} GiB); if it is sound, gunzip it first"
                        )
                    yield chunk
        except (OSError, EOFError, zlib.error) as error:
            raise WorkbenchError(
                f"{path} is truncated or corrupt near offset {file.tell()}: {error}; copy it again"
            ) from error


@functools.lru_cache(maxsize=32)
def _inflated(path: str, _version: tuple[int, int]) -> mmap.mmap | bytes:
    """A nameless temporary copy of a gzipped file. It is mapped, since all its readers share it."""
    with tempfile.TemporaryFile() as file:
        try:
            file.writelines(chunks(path))
            file.flush()
        except OSError as error:
            raise WorkbenchError(
                f"cannot inflate {path}: {error.strerror}; gunzip it, or point TMPDIR elsewhere"
            ) from error
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""


class StoredFile:
    """A file that is open for the length of a `with` block, and read by offset on one thread."""

    #: The content of a gzipped file.
    _copy: mmap.mmap | bytes | None = None

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open_unbuffered(path)
        status = os.fstat(self._file.fileno())
        self.size = status.st_size
        self.stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if path.endswith(".gz") and read_at(self._file, 0, 2) == GZIP_MAGIC:
            self._file.close()
            self._copy = _inflated(path, (status.st_mtime_ns, status.st_size))
            self.size = len(self._copy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def stream(self) -> Any:
        """As a file object with a position of its own, for a library."""
        return _Stream(self)

    def peek(self, offset: int, most: int) -> bytes:
        """Up to `most` bytes; fewer at the end of the file."""
        return self._bytes_at(offset, most) if offset < self.size else b""

    def _bytes_at(self, offset: int, most: int) -> bytes:
        if self._copy is not None:
            return self._copy[offset : offset + most]
        return read_at(self._file, offset, most)

    def require(self, offset: int, count: int, item_offset: int) -> None:
        if offset + count > self.size:
            raise self.corrupt(
                item_offset,
                f"it needs {offset + count - item_offset:,} bytes, "
                f"but the file ends at {self.size:,}",
            )

    def read(self, offset: int, count: int) -> bytes:
        """Exactly `count` bytes. Nothing is allocated unless the file holds them."""
        self.require(offset, count, offset)
        content = self._bytes_at(offset, count)
        while len(content) < count:  # one call returns at most 2 GiB
            if not (more := self.peek(offset + len(content), count - len(content))):
                raise self.corrupt(offset, "the file shrank while it was being read")
            content += more
        return content

    def corrupt(self, offset: int, reason: str) -> WorkbenchError:
        return WorkbenchError(
            f"{self.path} is truncated or corrupt at offset {offset}: {reason}; "
            "copy or write it again"
        )


class _Stream(io.RawIOBase):
    def __init__(self, file: StoredFile) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._file.size - self._position
        content = self._file.peek(self._position, left if size < 0 else min(size, left))
        self._position += len(content)
        return content
