"""The temporary folder through which a launcher, its supervisor and the ranks pass their files."""

import contextlib
import os
import pickle
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from workbench.files import needing_temporary_room
from workbench.loading.pickling import Pickler
from workbench.runs.pulse import Beat
from workbench.runs.records import RecordFile, notebook_cells, remember_cells

#: Orders to a rank: the job is there; save and end after this step; save and end now.
GO, STOP, GIVE_UP = b"g", b"s", b"e"
_BEAT_BYTES = 2048


class Scratch:
    def __init__(self, path: Path) -> None:
        self.path, self._log = path, path / "log"

    @classmethod
    def new(cls) -> "Scratch":
        with needing_temporary_room():
            return cls(Path(tempfile.mkdtemp(prefix="workbench-")))

    def write(self, name: str, value: object) -> None:
        with needing_temporary_room(), (self.path / name).open("wb") as file:
            Pickler(file).send((value, notebook_cells()), "the job to its ranks")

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
        with needing_temporary_room():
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
