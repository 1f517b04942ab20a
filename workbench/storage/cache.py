"""The files of the cache. Each is content, then a description in JSON, then a seal.

They copy a corpus, and they say which files to read. So each user has a folder that no other can
open, and nothing outside it is loaded.
"""

import contextlib
import errno
import functools
import getpass
import hashlib
import json
import os
import re
import stat
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock

from workbench.errors import WorkbenchError
from workbench.files import PathLike, replacing

#: Each version has a folder of its own, so that releases share a cache without harm.
VERSION = 2
PREFIX = "workbench-v"
UNPACKED = "unpacked"
VARIABLE = "WORKBENCH_CACHE"
ELSEWHERE = f"choose another folder with wb.cache.set_folder or {VARIABLE}"
#: The sizes of the content and of the description, and the description's checksum.
_SEAL = struct.Struct("<QQI")
FOLDER_MODE, FILE_MODE = 0o700, 0o600


def root() -> str:
    chosen = os.environ.get(VARIABLE)
    return _absolute(chosen or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/batch-workbench")


@functools.cache
def _absolute(folder: str) -> str:
    return os.path.abspath(os.path.expanduser(folder))


def key_of(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]


def entry(key: str, kind: str) -> str:
    return f"{_own_folder()}/{key[:2]}/{key}.{kind}"


def _has_owners() -> bool:
    """Windows gives a file no owner's number and no mode. Its folders have access lists instead."""
    return hasattr(os, "geteuid")


def _user() -> str:
    return f"user{os.geteuid() if _has_owners() else key_of(getpass.getuser())}"


def _own_folder() -> str:
    return f"{root()}/{PREFIX}{VERSION}-{_user()}"


def versions() -> list[Path]:
    """The folders, of any version, in which this user may have entries."""
    name = re.compile(rf"{PREFIX}\d+(-{_user()})?")
    return [path for path in Path(root()).glob(f"{PREFIX}*") if name.fullmatch(path.name)]


def keep_private() -> None:
    """Close to others whatever entries of this user's are open to them."""
    with contextlib.suppress(OSError):
        for folder in versions():
            status = folder.lstat()
            if not is_private(status):
                _make_private_once(folder, status.st_ctime_ns)


@functools.cache
def _make_private_once(folder: Path, _changed: int) -> None:
    """One that belongs to another user stays open, and is not searched again for each shard."""
    make_private(folder)


def _make_folder(folder: str) -> None:
    """A subfolder of this user's own."""
    os.makedirs(root(), FOLDER_MODE, exist_ok=True)
    Path(_own_folder()).mkdir(FOLDER_MODE, exist_ok=True)
    keep_private()
    status = os.lstat(_own_folder())
    if not (stat.S_ISDIR(status.st_mode) and is_private(status)):
        raise PermissionError(errno.EACCES, f"{_own_folder()} is not private to this user")
    Path(folder).mkdir(FOLDER_MODE, exist_ok=True)


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """An entry that appears whole or not at all. A disk's refusal is the cause of the error."""
    try:
        _make_folder(os.path.dirname(path))
    except OSError as error:
        raise WorkbenchError(f"cannot write {path}: {error.strerror}") from error
    with replacing(path) as file:
        os.chmod(file.name, FILE_MODE)
        yield file


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """One process makes an entry while the others wait. A kind has one lock in each subfolder."""
    folder, name = os.path.split(path)
    lock = FileLock(os.path.join(folder, f"{name.rpartition('.')[2]}.lock"), mode=FILE_MODE)
    # Without a lock, work may be done twice, but an entry still appears whole or not at all.
    with contextlib.suppress(OSError, NotImplementedError):
        _make_folder(folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def seal(file: BinaryIO, source: str, **description: Any) -> None:
    """End an entry. `source` is what a listing of the cache shows."""
    described = json.dumps({"source": source, **description}, separators=(",", ":")).encode()
    size = file.seek(0, os.SEEK_END)
    file.write(described + _SEAL.pack(size, len(described), zlib.crc32(described)))


def description_of(file: BinaryIO) -> dict[str, Any]:
    folder = Path(file.name).parents[1]
    if not (is_own(os.fstat(file.fileno())) and is_own(folder.lstat())):
        raise WorkbenchError(f"{file.name} belongs to another user")
    end = file.seek(-_SEAL.size, os.SEEK_END)
    start, size, checksum = _SEAL.unpack(file.read())
    file.seek(min(start, end))
    if start + size != end or zlib.crc32(described := file.read(size)) != checksum:
        raise WorkbenchError(f"{file.name} is damaged")
    description: dict[str, Any] = json.loads(described)
    return description


def content_bytes(file: BinaryIO) -> int:
    file.seek(-_SEAL.size, os.SEEK_END)
    return int(_SEAL.unpack(file.read())[0])


def source_of(path: str | Path) -> str | None:
    """None unless the entry is there and whole."""
    with contextlib.suppress(OSError, WorkbenchError), open(path, "rb") as file:
        return str(description_of(file)["source"])
    return None


def is_own(status: os.stat_result) -> bool:
    return not _has_owners() or status.st_uid == os.geteuid()


def is_private(status: os.stat_result) -> bool:
    is_open = _has_owners() and status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return is_own(status) and not is_open


def make_private(folder: PathLike) -> None:
    """Close to others the folder, and whatever this user owns in it. No link is followed."""
    if os.path.islink(folder):
        return
    for path in (Path(folder), *Path(folder).rglob("*")):
        with contextlib.suppress(OSError):  # it may have just been removed
            status = path.lstat()
            if is_own(status) and not stat.S_ISLNK(status.st_mode):
                path.chmod(status.st_mode & stat.S_IRWXU)
