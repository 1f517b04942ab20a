"""Fast path for uncompressed float32 Kaldi matrices. `read_matrix` reads all the others.

Archives are read, not mapped: mapped pages count as a worker's private memory, and a mapped file
that shrinks kills the process.
"""

import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.reading import open_descriptor

_HEADER = struct.Struct("<6sIbI")
_VALUE = np.dtype("<f4")
_MOST_OPEN = 16
#: One read returns no more than this.
_MOST_BYTES = 2**31 - 2**12


class UnreadMatrix(NamedTuple):
    """A matrix of which only the header has been read."""

    shape: tuple[int, int]
    path: str
    descriptor: int
    start: int
    #: Keeps the descriptor open.
    archives: "OpenArchives"
    #: Is given the values once they are read, and may refuse them.
    check: Callable[[Floats], object] | None = None

    def load(self) -> Floats:
        """The values, read-only."""
        (rows, columns), path, descriptor, start, _, check = self
        try:
            x: Floats = np.ndarray(
                self.shape, _VALUE, os.pread(descriptor, 4 * rows * columns, start)
            )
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
    """A few archives, each opened once, and closed when nothing refers to them any more."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[int, int]] = {}

    def __del__(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1][0])

    def matrix(self, path: str, offset: int) -> UnreadMatrix | None:
        """None if there is any doubt about it, or if too many archives are open."""
        try:
            if path not in self._open:
                if len(self._open) == _MOST_OPEN:
                    return None
                descriptor, status = open_descriptor(path)
                self._open[path] = descriptor, status.st_size
            descriptor, size = self._open[path]
            mark, rows, width, columns = _HEADER.unpack(os.pread(descriptor, _HEADER.size, offset))
        except (WorkbenchError, OSError, OverflowError, struct.error):
            return None
        start = offset + _HEADER.size
        fits = 0 < 4 * rows * columns <= min(size - start, _MOST_BYTES)
        if mark != b"\0BFM \4" or width != 4 or not fits:
            return None
        return UnreadMatrix((rows, columns), path, descriptor, start, self)
