"""Each row of a run's metrics, handed to the user's function in the user's own process."""

import math
import threading
import time
from collections.abc import Callable

from workbench.errors import cause_of
from workbench.launching.supervisor import Process
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row
from workbench.runs.jsonl import Tail, decoded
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
        self._tail = Tail(folder.metrics)
        old_rows = decoded(self._tail.new_lines())
        if not folder.checkpoints():  # the run starts afresh, and logs those updates again
            old_rows = []
        self._passed_on = max(map(_order, old_rows), default=(0, False))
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
            return decoded(self._tail.new_lines())
        except OSError:  # the next round tries again
            return []

    def _call(self, row: Row) -> None:
        try:
            self._callback({key: math.nan if v is None else v for key, v in row.items()})
        except BaseException as error:
            if type(error) not in self._failures:
                self._failures.add(type(error))
                message = (
                    f"the callback failed at update {row['step']:,} with {cause_of(error)}; "
                    "the run goes on, and the callback still gets the later rows"
                )
                self._folder.add_warning(Record.of("warning", message))


def _order(row: Row) -> tuple[int, bool]:
    """An update's scores come after its loss."""
    return row["step"], any("/" in key for key in row)
