"""An exception on a rank: what was raised, and at which of the user's own lines."""

import linecache
import re
import site
import sys
import sysconfig
import textwrap
import traceback
from pathlib import Path

import msgspec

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
