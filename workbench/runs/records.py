"""Warnings, errors and printed lines as JSON Lines, which pass from one process to another."""

import contextlib
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.errors import RankError, WorkbenchError
from workbench.files import require_version
from workbench.messages import Message, Part, parts_of
from workbench.runs.crash import Crash

_ENDING_BYTES = 1000
VERSION = 1
Level = Literal["print", "note", "warning", "error", "crash", "lost"]


class Tail:
    """A file that was cut back or replaced is read from its start again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: How far the file has been read, and the bytes just before there.
        self._position, self._ending = 0, b""

    def new_lines(self) -> list[bytes]:
        """Those added since the last call. A line that is still being written waits for its end."""
        if not self._path.is_file():
            return []
        with self._path.open("rb") as file:
            file.seek(self._position - len(self._ending))
            if file.read(len(self._ending)) != self._ending:
                self._position, self._ending = file.seek(0), b""
            text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._position += len(whole)
        self._ending = (self._ending + whole)[-_ENDING_BYTES:]
        return whole.split(b"\n")[:-1]


def decoded(lines: Iterable[bytes]) -> list[dict[str, Any]]:
    """Without any line that a full disk or a kill has cut short."""
    rows = []
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError):
            rows.append(msgspec.json.decode(line))
    return rows


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """An "error" is a mistake in the input, and a "crash" is any other exception.

    A rank that "lost" a data worker is started again. A "note" is a warning that `wait` does
    not repeat: one that the launch gave itself, one of another library, or a restart.
    """

    version: int
    level: Level
    parts: tuple[Part, ...]
    rank: int | None
    time: float
    crash: Crash | None = None

    @classmethod
    def of(cls, level: Level, message: object, rank: int | None = None) -> "Record":
        return cls(VERSION, level, parts_of(message), rank, time.time())

    @classmethod
    def of_crash(cls, error: BaseException, rank: int) -> "Record":
        crash = Crash.of(error, rank)
        return cls(VERSION, "crash", (crash.report(),), rank, time.time(), crash)

    @classmethod
    def from_line(cls, line: bytes) -> "Record | None":
        """None for any other text, such as a line that a full disk or a kill cut short."""
        try:
            fields = json.loads(line)
            require_version("a record of a warning", fields["version"], VERSION)
            return msgspec.convert(fields, cls)
        except (ValueError, LookupError, TypeError):
            return None

    def to_line(self) -> bytes:
        # The standard encoder, since a message may name a file whose name is not Unicode.
        return json.dumps(msgspec.to_builtins(self)).encode() + b"\n"

    @property
    def message(self) -> Message:
        return Message(*self.parts)

    def exception(self) -> WorkbenchError:
        return (RankError if self.level == "crash" else WorkbenchError)(self.message)


class RecordFile:
    """JSON Lines that any number of processes add to while another follows them."""

    def __init__(self, path: Path) -> None:
        self._path, self._tail = path, Tail(path)

    def append(self, record: Record) -> None:
        with self._path.open("ab", buffering=0) as file:  # one write, so that lines do not mix
            file.write(record.to_line())

    def read_new(self) -> list[Record]:
        """The records that were added since the last call."""
        records = map(Record.from_line, self._tail.new_lines())
        return [record for record in records if record]
