"""The temporary folder through which a launcher, its supervisor and the ranks pass their files."""

import contextlib
import marshal
import os
import pickle
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle
import msgspec
import numpy as np

from workbench.arrays import Strings, strings
from workbench.errors import WorkbenchError
from workbench.runs.crash import cells_among, remember_cells
from workbench.runs.pulse import Heartbeats
from workbench.runs.records import RecordFile

#: Orders to a rank: the job is there; save and end after this step; save and end now.
GO, STOP, GIVE_UP = b"g", b"s", b"e"
_BEAT_BYTES = 2048


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            f"cannot write to the temporary folder {tempfile.tempdir or ''}: "
            f"{error.strerror or error}; make room there, or set TMPDIR to another folder"
        ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        #: Where the code that it has sent was written.
        self.code_files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, which a traceback needs.
            self.code_files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        # A column of text goes as one block, since pickle would keep track of every string.
        if isinstance(value, np.ndarray) and value.dtype.kind == "T" and value.ndim == 1:
            return _column, (msgspec.msgpack.encode(value.tolist()),)
        return super().reducer_override(value)


def _column(packed: bytes) -> Strings:
    return strings(msgspec.msgpack.decode(packed))


class Scratch:
    def __init__(self, path: Path) -> None:
        self.path, self._log = path, path / "log"

    @classmethod
    def new(cls) -> "Scratch":
        with _needing_room():
            return cls(Path(tempfile.mkdtemp(prefix="workbench-")))

    def write(self, name: str, value: object) -> None:
        with _needing_room(), (self.path / name).open("wb") as file:
            try:
                pickler = _Pickler(file)
                pickler.dump(value)
                pickle.dump(cells_among(pickler.code_files), file)
            except (TypeError, pickle.PicklingError) as error:
                raise WorkbenchError(
                    f"cannot send the job to its ranks: {error}. A model, source, tokenizer or "
                    "cost function must not refer to a widget, a run, an open file or the like"
                ) from error

    def read(self, name: str) -> Any:
        with (self.path / name).open("rb") as file:
            value = pickle.load(file)
            remember_cells(pickle.load(file))  # so that a traceback can show their lines
        return value

    def redirect_output(self) -> None:
        """To the file that was written as "log", if there is one."""
        if self._log.exists():
            with Path(self.read("log")).open("ab") as log:
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)

    def attempt(self, number: int, ranks: int) -> "Attempt":
        """A store that dead ranks have used would send the new ones to their addresses."""
        attempt = Attempt(self.path / f"attempt-{number}", ranks)
        with _needing_room():
            attempt.path.mkdir()
            for rank in range(ranks):
                (attempt.path / str(rank)).write_bytes(b" " * _BEAT_BYTES)
        return attempt


class Attempt:
    """The files of one start of the ranks."""

    def __init__(self, path: Path, ranks: int) -> None:
        self.path, self.store, self.result = path, path / "store", path / "result"
        self.records = RecordFile(path / "records")
        self.heartbeats = Heartbeats(_BeatFiles(path), ranks)


class _BeatFiles:
    """A store that needs no torch. Files are written in place, so a full disk silences no rank."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def set(self, key: str, value: str) -> None:
        with (self._folder / key).open("r+b") as file:
            file.write(value.encode().ljust(_BEAT_BYTES))

    def check(self, keys: list[str]) -> bool:
        return True  # they were made with the attempt

    def multi_get(self, keys: list[str]) -> list[bytes]:
        return [(self._folder / key).read_bytes() for key in keys]
