"""What long work shows while it goes on: progress bars, and lines that nobody need be reading."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    """A bar appears only when the work turns out to be long, and never in a log file."""
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        return items
    from tqdm import tqdm

    return tqdm(items, desc=what, total=total, delay=_QUIET_SECONDS, leave=False, mininterval=0.5)


def say(line: str, stream: TextIO | None = None) -> None:
    """Print it if that is possible. A closed pipe or a full log is no reason to end a run."""
    with contextlib.suppress(OSError):
        try:
            print(line, file=stream, flush=True)
        except BrokenPipeError:
            silence(stream or sys.stdout)


def silence(stream: TextIO) -> None:
    """Discard all that is written to it from now on, by anyone."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
