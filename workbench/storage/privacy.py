"""Folders and files that only this user can open, whatever the umask."""

import contextlib
import os
import stat
from pathlib import Path

from workbench.files import PathLike

FOLDER_MODE, FILE_MODE = 0o700, 0o600


def is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid()


def is_private(status: os.stat_result) -> bool:
    return is_own(status) and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def make_private(folder: PathLike) -> None:
    """Close to others the folder, and whatever this user owns in it. No link is followed."""
    if os.path.islink(folder):
        return
    for path in (Path(folder), *Path(folder).rglob("*")):
        with contextlib.suppress(OSError):  # it may have just been removed
            status = path.lstat()
            if is_own(status) and not stat.S_ISLNK(status.st_mode):
                path.chmod(status.st_mode & stat.S_IRWXU)
