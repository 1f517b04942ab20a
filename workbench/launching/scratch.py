"""The temporary folder through which a launcher, its supervisor and the ranks pass their files."""

import contextlib
import marshal
import os
import pickle
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec

from workbench.errors import WorkbenchError
from workbench.runs.pulse import Beat
from workbench.runs.records import RecordFile, notebook_cells, remember_cells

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
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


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
                _Pickler(file).dump((value, notebook_cells()))
            except (TypeError, pickle.PicklingError) as error:
                raise WorkbenchError(
                    f"cannot send the job to its ranks: {error}. A model, source, tokenizer or "
                    "cost function must not refer to a widget, a run, an open file or the like"
                ) from error

    def read(self, name: str) -> Any:
        with (self.path / name).open("rb") as file:
            value, cells = pickle.load(file)
        remember_cells(cells)  # so that a traceback can show their lines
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
            for file in attempt.beat_files:
                file.write_bytes(b" " * _BEAT_BYTES)
        return attempt


class Attempt:
    """The files of one start of the ranks."""

    def __init__(self, path: Path, ranks: int) -> None:
        self.path, self.store, self.result = path, path / "store", path / "result"
        self.records = RecordFile(path / "records")
        self.beat_files = [path / str(rank) for rank in range(ranks)]

    def post(self, rank: int, beat: Beat) -> None:
        """The file is written in place, so a full disk silences no rank."""
        with contextlib.suppress(OSError), self.beat_files[rank].open("r+b") as file:
            file.write(msgspec.json.encode(beat).ljust(_BEAT_BYTES))

    def beats(self) -> list[Beat | None]:
        try:
            return [Beat.decode(file.read_bytes()) for file in self.beat_files]
        except OSError:  # which shows as silence
            return [None] * len(self.beat_files)
