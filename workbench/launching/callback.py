"""Each row of a run's metrics, handed to the user's function in the user's own process."""

import contextlib
import math
import threading
import time
from collections.abc import Callable

import msgspec

from workbench.errors import cause_of
from workbench.launching.supervisor import Process
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row
from workbench.runs.records import Record

Callback = Callable[[dict[str, float]], object]
_POLL_SECONDS = 0.1


class Follower:
    """A thread that follows metrics.jsonl, so that it needs no waiting cell and no view.

    It is made before the run starts, to know which rows are old. After a restart the ranks cut
    the file back to their checkpoint and log some updates again, and those are not passed on.
    """

    def __init__(self, folder: RunFolder, callback: Callback) -> None:
        self._folder, self._callback = folder, callback
        old = folder.metrics.read_bytes() if folder.metrics.is_file() else b""
        #: How far the file has been read, and the bytes just before there.
        self._position = old.rfind(b"\n") + 1
        self._ending = old[: self._position][-1000:]
        rows = folder.read_metrics() if folder.checkpoints() else []
        self._passed_on = max(map(_order, rows), default=(0, False))
        self._rounds, self._failures = 0, set[type]()

    def start(self, process: Process) -> None:
        self._thread = threading.Thread(target=self._follow, args=(process,), daemon=True)
        self._thread.start()

    def catch_up(self) -> None:
        """Block until the rows that are in the file now have been passed on."""
        if threading.current_thread() is not self._thread:  # a callback may stop its run
            goal = self._rounds + 2
            while self._thread.is_alive() and self._rounds < goal:
                time.sleep(_POLL_SECONDS / 10)

    def _follow(self, process: Process) -> None:
        ended = False
        while not ended:
            time.sleep(_POLL_SECONDS)
            ended = process.poll() is not None
            for row in self._new_rows():
                if _order(row) > self._passed_on:
                    self._passed_on = _order(row)
                    self._call(row)
            self._rounds += 1

    def _new_rows(self) -> list[Row]:
        try:
            with self._folder.metrics.open("rb") as file:
                file.seek(start := self._position - len(self._ending))
                if not (text := file.read()).startswith(self._ending):  # it was cut back
                    file.seek(start := 0)
                    text, self._ending = file.read(), b""
        except OSError:  # it is not there yet
            return []
        text = text[: text.rfind(b"\n") + 1]
        rows = []
        for line in text[len(self._ending) :].splitlines():
            with contextlib.suppress(msgspec.DecodeError):
                rows.append(msgspec.json.decode(line))
        self._position, self._ending = start + len(text), text[-1000:]
        return rows

    def _call(self, row: Row) -> None:
        try:
            self._callback({key: math.nan if v is None else v for key, v in row.items()})
        except BaseException as error:
            if type(error) not in self._failures:
                self._failures.add(type(error))
                said = (
                    f"the callback failed at update {row['step']:,} with {cause_of(error)}; "
                    "the run goes on, and the callback still gets the later rows"
                )
                self._folder.add_warning(Record.of("warning", said))


def _order(row: Row) -> tuple[int, bool]:
    """An update's scores come after its loss."""
    return row["step"], any("/" in key for key in row)
