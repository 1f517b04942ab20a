"""Warnings, errors and printed lines as records, which pass from one process to another."""

import json
import time
from pathlib import Path
from typing import Literal

import msgspec

from workbench.errors import RankError, WorkbenchError
from workbench.files import require_version
from workbench.messages import Message, Part, parts_of
from workbench.runs.crash import Crash
from workbench.runs.jsonl import Tail

VERSION = 1
Level = Literal["print", "note", "warning", "error", "crash", "lost"]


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
