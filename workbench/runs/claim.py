"""A run's hold on its folder: whether it still has it, and the status that it reports there."""

import contextlib
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.runs.folder import RunFolder
from workbench.runs.records import Crash


class FolderLost(WorkbenchError):
    pass


class Claim:
    """Made while the folder is locked. It is lost once the lock file is deleted or moved.

    The file stays open for as long as the run goes, so no other file can get its inode.
    """

    def __init__(self, folder: RunFolder, **counts: int) -> None:
        #: The counts, of ranks and restarts, go into every report.
        self.folder, self.counts = folder, counts
        self._inode = self._inode_of_lock()

    def _inode_of_lock(self) -> int | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.folder._lock.stat().st_ino
        return None

    @property
    def lost(self) -> bool:
        try:
            return self._inode_of_lock() != self._inode
        except OSError:  # a network file system that does not answer just now
            return False

    def require(self) -> None:
        """Call it before writing, which would make half a folder or spoil another run's."""
        if self.lost:
            raise FolderLost(
                f"{self.folder.path} was deleted or moved, so its run has ended. A moved run "
                "resumes from its last checkpoint, in its new place"
            )

    def report(self, state: str, **status: Any) -> None:
        self.require()
        self.folder.write_status(state=state, **self.counts, **status)

    def report_failure(self, error: str, crash: Crash | None) -> None:
        with contextlib.suppress(WorkbenchError):  # the error may be a full disk
            self.report("failed", error=error, crash=msgspec.to_builtins(crash))
