"""What ranks report: warnings, errors, crashes and printed lines, as JSON Lines."""

import contextlib
import json
import linecache
import re
import site
import sys
import sysconfig
import textwrap
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.errors import RankError, WorkbenchError
from workbench.files import require_version
from workbench.messages import Message, Part, parts_of

VERSION = 1
Level = Literal["print", "note", "warning", "error", "crash", "lost"]
_ENDING_BYTES = 1000
_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]
_INSTALLED = (site.getusersitepackages(), *site.getsitepackages())
_LINES_BEFORE, _MOST_LINES_AFTER = 2, 4
#: torch passes on an exception of a data worker as text, with the traceback after these words.
_FROM_WORKER = "\nOriginal Traceback (most recent call last):\n"
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    .*\n)*', re.MULTILINE)
#: By the file name that a notebook made up for a cell, what the user calls it.
_CELL_NAMES: dict[str, str] = {}
#: By that file name, the cell's name and lines.
Cells = dict[str, tuple[str, list[str]]]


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


def notebook_cells() -> Cells:
    """Code that is in no file, so that a rank has to be sent its text."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cells = {}
    for file, entry in [*linecache.cache.items()]:
        if len(entry) == 4 and entry[1] is None:  # no time of change, so no file
            name = shell.compile.format_code_name(file) if shell else None
            cells[file] = " ".join(name) if name else file, entry[2]
    return cells


def remember_cells(cells: Cells) -> None:
    for file, (name, lines) in cells.items():
        linecache.cache[file] = sum(map(len, lines)), None, lines, file
        _CELL_NAMES[file] = name


class Crash(msgspec.Struct, frozen=True):
    rank: int
    #: As in "ValueError: too short".
    exception: str
    #: As in "Cell In[3], line 5, in forward", and the lines there. Empty if none is the user's.
    place: str
    source: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException, rank: int) -> "Crash":
        exception = "".join(traceback.format_exception_only(error)).strip()
        frames = traceback.extract_tb(error.__traceback__)[::-1]
        worker_traceback = str(error).partition(_FROM_WORKER)[2]
        if inner := list(_FRAME.finditer(worker_traceback)):
            exception = worker_traceback[inner[-1].end() :].strip()
            frames = [traceback.FrameSummary(m[1], int(m[2]), m[3]) for m in inner[::-1]] + frames
        whole = "".join(traceback.format_exception(error))
        for file, name in _CELL_NAMES.items():
            whole = whole.replace(f'File "{file}"', name)
        own = _users_frame(frames)
        if own is None:
            return cls(rank, exception, "", "", whole)
        place = f"{_CELL_NAMES.get(own.filename, own.filename)}, line {own.lineno}, in {own.name}"
        return cls(rank, exception, place, _source(own), whole)

    def report(self, saved: str = "") -> str:
        """What matters comes first. `saved` is a sentence on what is left of the run."""
        first = [f"rank {self.rank} failed: {self.exception}", self.place, self.source, saved]
        return "\n".join(filter(None, first)) + f"\n\n{self.traceback}"


def _users_frame(frames: list[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """The first that is in no library; or else in one other than ours, torch and Python's own."""
    torch = tuple(str(Path(folder, "torch", "_"))[:-1] for folder in _INSTALLED)
    frames = [one for one in frames if not one.filename.startswith((_PACKAGE, "<frozen ", *torch))]
    libraries = (*_INSTALLED, sysconfig.get_path("stdlib"))
    own = [one for one in frames if not one.filename.startswith(libraries)]
    installed = [one for one in frames if one.filename.startswith(_INSTALLED)]
    return next(iter(own + installed), None)


def _source(frame: traceback.FrameSummary) -> str:
    """The statement and the lines just before it, numbered, with an arrow at its first line."""
    at = frame.lineno or 0
    first, last = max(1, at - _LINES_BEFORE), min(frame.end_lineno or at, at + _MOST_LINES_AFTER)
    lines = textwrap.dedent("".join(linecache.getlines(frame.filename)[first - 1 : last]))
    return "\n".join(
        f"{'-->' if number == at else '   '} {number:>{len(str(last))}} {line}".rstrip()
        for number, line in enumerate(lines.splitlines(), first)
    )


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
