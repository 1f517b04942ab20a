"""What long work shows while it goes on: progress bars, and lines that nobody need be reading."""

import contextlib
import operator
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TextIO, TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    """A bar appears only when the work turns out to be long, and never in a log file."""
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        return items
    if os.environ.get("TQDM_DISABLE"):  # which tqdm's notebook bar does not read
        return items
    return _counted(items, what, total or operator.length_hint(items) or None)


class Shares:
    """A bar in a notebook, for work elsewhere that tells what share of it is done."""

    def __init__(self, what: str) -> None:
        self._what, self._ticks, self._done = what, iter(range(0)), 0

    def show(self, share: float) -> None:
        """A share that falls begins a new bar."""
        done = int(100 * share)
        if "ipykernel" not in sys.modules:  # a terminal gets the bar of that other process
            return
        if done < self._done or not self._done:
            self._ticks, self._done = iter(progress(range(100), self._what)), 0
        while self._done < done:
            self._done = next(self._ticks) + 1


def _counted(items: Iterable[Item], what: str, total: int | None) -> Iterator[Item]:
    """In a notebook the bar is a widget, so none is made until it is due."""
    due, bar = time.monotonic() + _QUIET_SECONDS, None
    with contextlib.ExitStack() as stack:
        for done, item in enumerate(items, 1):
            yield item
            if bar is not None:
                bar.update()
            elif time.monotonic() >= due and done != total:
                bar = stack.enter_context(_bar(desc=what, total=total, initial=done))


@contextlib.contextmanager
def _bar(**options: Any) -> Iterator[Any]:
    from tqdm import auto, notebook

    options |= {"leave": False, "mininterval": 0.5}
    if not issubclass(auto.tqdm, notebook.tqdm):
        with auto.tqdm(**options) as bar:
            yield bar
        return
    from IPython.display import HTML, display

    widget: Any = notebook.tqdm(display=False, **options)
    output = display(widget.container, display_id=True)
    try:
        yield widget
    finally:
        # Left to itself, a bar that ends early stays in red, and a saved one reopens as an error.
        output.update(HTML(""))
        widget.close()
        widget.container.close()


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
