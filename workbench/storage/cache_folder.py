"""The folder that holds indexes and unpacked shards. All of it can be made again."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.storage import cache
from workbench.storage.cache import is_own
from workbench.storage.watching import stamp_of

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["clear", "entries", "folder", "set_folder"]


def folder() -> Path:
    """``WORKBENCH_CACHE``, else ``batch-workbench`` in ``XDG_CACHE_HOME`` or ``~/.cache``."""
    return Path(cache.root())


def set_folder(path: PathLike) -> None:
    """Use this folder, in this process and in the ranks and workers that it starts."""
    if os.path.isfile(path := os.path.abspath(os.path.expanduser(path))):
        raise WorkbenchError(f"{path} is a file; name a folder for the cache")
    os.environ[cache.VARIABLE] = path


def entries() -> "pd.DataFrame":
    """A row for each index or unpacked shard: its source, kind and bytes."""
    from workbench.table import Table

    rows = [
        (cache.source_of(path) or "", "unpacked" if path.suffix == ".unpacked" else "index", size)
        for path, size in _files()
        if path.suffix != ".lock"
    ]
    named = [row if row[0] else ("", "unfinished", row[2]) for row in rows]
    return Table(sorted(named), columns=["source", "kind", "bytes"])


def clear() -> int:
    """Remove your entries, and nothing else that the folder holds. Returns the bytes freed."""
    freed = sum(size for _, size in _files())
    try:
        for version in _versions():
            shutil.rmtree(version)
    except OSError as error:
        raise WorkbenchError(f"cannot clear {folder()}: {error.strerror or error}") from error
    return freed


def _versions() -> list[Path]:
    return [path for path in cache.versions() if is_own(path.lstat())]


def _files() -> list[tuple[Path, int]]:
    paths = (path for version in _versions() for path in version.glob("??/*"))
    return [(path, size) for path in paths if (size := stamp_of(path)[0]) >= 0]
