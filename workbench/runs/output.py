"""What a rank prints and warns of, copied as records into the run folder for the live view."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from workbench.errors import WorkbenchError, WorkbenchWarning, intercepting_warnings
from workbench.files import write_whole
from workbench.progress import say
from workbench.runs.folder import RunFolder
from workbench.runs.records import Record, RecordFile

#: A larger file of prints loses its older half. The run's log has them all.
_MOST_BYTES = 2**18
_LONGEST_LINE = 2000
_THREAD = threading.local()


def log_line(line: str) -> None:
    """One of the training's own lines, which is not to be taken for the model's."""
    with _unrecorded():
        say(line)


def copying_warnings(
    handle: Callable[[Warning | str], object],
) -> contextlib.AbstractContextManager[None]:
    """Hand each warning to `handle`, and show it as usual too."""

    def copy(warning: Warning | str, show: Callable[[], object]) -> None:
        handle(warning)
        with _unrecorded():
            show()

    return intercepting_warnings(copy)


def wording(warning: Warning | str) -> object:
    ours = isinstance(warning, WorkbenchWarning | str)
    return warning if ours else f"{type(warning).__name__}: {warning}"


@contextlib.contextmanager
def recording(folder: RunFolder, rank: int, *, supervised: bool) -> Iterator[None]:
    """A supervisor records our own warnings itself."""

    def note(warning: Warning | str) -> None:
        ours = isinstance(warning, WorkbenchWarning)
        if not (ours and supervised):
            folder.add_warning(Record.of("warning" if ours else "note", wording(warning), rank))

    with (
        copying_warnings(note),
        contextlib.redirect_stdout(_Copy(sys.stdout, folder.prints, rank)),
        contextlib.redirect_stderr(_Copy(sys.stderr, folder.prints, rank)),
    ):
        yield


def read_prints(folder: RunFolder) -> list[str]:
    several, records = (folder.read_ranks() or 1) > 1, RecordFile(folder.prints).read_new()
    return [f"rank {one.rank}: {one.message}" if several else str(one.message) for one in records]


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    _THREAD.unrecorded = True
    try:
        yield
    finally:
        _THREAD.unrecorded = False


class _Copy:
    """A stream that also keeps each whole line as a record."""

    def __init__(self, stream: TextIO, path: Path, rank: int) -> None:
        self._stream, self._path, self._rank, self._unfinished = stream, path, rank, ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        if not getattr(_THREAD, "unrecorded", False):
            *lines, rest = (self._unfinished + text).split("\n")
            self._unfinished = rest[-_LONGEST_LINE:]
            with contextlib.suppress(OSError, WorkbenchError):  # the disk is full
                for line in lines:
                    self._keep(line)
        return written

    def _keep(self, line: str) -> None:
        line = line.rstrip().rpartition("\r")[2][:_LONGEST_LINE]  # a bar writes over its line
        if line:
            RecordFile(self._path).append(Record.of("print", line, self._rank))
            if self._path.stat().st_size > _MOST_BYTES:
                write_whole(self._path, self._path.read_bytes()[-_MOST_BYTES // 2 :])
