"""Fast path for uncompressed float32 Kaldi matrices. `read_matrix` reads all the others.

Archives are read, not mapped: mapped pages count as a worker's private memory, and a mapped file
that shrinks kills the process.
"""

import io
import os
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.reading import open_unbuffered, read_at

_HEADER = struct.Struct("<6sIbI")
_VALUE = np.dtype("<f4")
_MOST_OPEN = 16
#: One read returns no more than this.
_MOST_BYTES = 2**31 - 2**12


class UnreadMatrix(NamedTuple):
    """A matrix of which only the header has been read."""

    shape: tuple[int, int]
    path: str
    file: io.FileIO
    start: int
    #: Keeps the file open.
    archives: "OpenArchives"
    #: Is given the values once they are read, and may refuse them.
    check: Callable[[Floats], object] | None = None

    def load(self) -> Floats:
        """The values, read-only."""
        (rows, columns), path, file, start, archives, check = self
        try:
            with archives.reading:
                content = read_at(file, start, 4 * rows * columns)
            x: Floats = np.ndarray(self.shape, _VALUE, content)
        except (OSError, TypeError) as error:  # TypeError: the read fell short
            raise WorkbenchError(
                f"{path} changed or became unreadable at offset {start - _HEADER.size} while it "
                "was being read; copy or write it again"
            ) from error
        if check is not None:
            check(x)
        return x


def loaded(x: NDArray[Any] | UnreadMatrix) -> NDArray[Any]:
    return x.load() if isinstance(x, UnreadMatrix) else x


class OpenArchives:
    """A few archives, each opened once, and closed when nothing refers to them any more.

    They serve one batch, and so are never shared with a forked worker.
    """

    def __init__(self) -> None:
        self._open: dict[str, tuple[io.FileIO, int]] = {}
        #: The matrices of an archive share its position.
        self.reading = threading.Lock()

    def __del__(self) -> None:
        for file, _ in self._open.values():
            file.close()

    def matrix(self, path: str, offset: int) -> UnreadMatrix | None:
        """None if there is any doubt about it, or if too many archives are open."""
        try:
            if path not in self._open:
                if len(self._open) == _MOST_OPEN:
                    return None
                file = open_unbuffered(path)
                self._open[path] = file, os.fstat(file.fileno()).st_size
            file, size = self._open[path]
            with self.reading:
                mark, rows, width, columns = _HEADER.unpack(read_at(file, offset, _HEADER.size))
        except (WorkbenchError, OSError, OverflowError, struct.error):
            return None
        start = offset + _HEADER.size
        fits = 0 < 4 * rows * columns <= min(size - start, _MOST_BYTES)
        if mark != b"\0BFM \4" or width != 4 or not fits:
            return None
        return UnreadMatrix((rows, columns), path, file, start, self)
