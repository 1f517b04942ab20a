"""Where the bundled data lies, and writing that a crash or a full disk cannot leave half done."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]
#: Its writer makes it after taking a lock beside it, and holds that for as long as it lives.
_UNFINISHED = "unfinished-by-workbench"


def bundled(name: str) -> Path:
    """The `data` or `notebooks` folder: beside the package in a checkout, inside it in a wheel."""
    package = Path(__file__).parent
    inside = package / "_bundled" / name
    return inside if inside.is_dir() else package.parent / name


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    if os.path.isdir(path):
        raise WorkbenchError(f"cannot write {path}: it is a folder; name a file")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise WorkbenchError(
            f"cannot write {path}: {error.strerror or error}; what was saved before is intact"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that becomes `path` only once it is whole. `path` must be absent or empty.

    Until then it lies in plain sight beside `path`, in ``NAME.*.partial``. If its writer is
    killed, the next folder that is written there clears it away.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for other in path.parent.glob(f"*.partial/{_UNFINISHED}"):
            with contextlib.suppress(OSError), filelock.FileLock(other.with_name("lock"), 0):
                shutil.rmtree(other.parent)
        with (
            tempfile.TemporaryDirectory(".partial", f"{path.name}.", path.parent) as scratch,
            filelock.FileLock(Path(scratch, "lock")),
        ):
            unfinished = Path(scratch, _UNFINISHED)
            unfinished.mkdir()
            yield unfinished
            unfinished.replace(path)
    except OSError as error:
        raise WorkbenchError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def needing_temporary_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            f"cannot write to the temporary folder {tempfile.tempdir or ''}: "
            f"{error.strerror or error}; make room there, or set TMPDIR to another folder"
        ) from error


def write_whole(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def require_version(what: object, found: object, newest: int) -> None:
    """Refuse a stored file that has no format version, or one from a later release."""
    if not isinstance(found, int) or found < 1:
        raise WorkbenchError(f"{what} has no valid format version (found {found!r})")
    if found > newest:
        raise WorkbenchError(
            f"{what} has format version {found}, but this release reads up to {newest}; "
            "upgrade batch-workbench"
        )


def short_digest(text: str) -> str:
    """Stands for a text in a stored record."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
