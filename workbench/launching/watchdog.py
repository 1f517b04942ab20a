"""The thread that speaks for a rank, and saves and ends it when its main thread cannot."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from workbench.errors import warn
from workbench.loading.workers import end_workers
from workbench.runs.pulse import Beat, Pulse

POLL_SECONDS = 0.2
#: How long a run that is asked to stop may take to finish its step. A save has no limit.
STOP_SECONDS = 10.0


class Watchdog:
    """It takes over SIGTERM and SIGINT, which set `stop`.

    Args:
        post: publishes a beat, and returns the reason to give up if it knows of one.
        conclude: reports the end, once the work is saved: the reason for a failure, or None for a
            stop. It returns the exit code.
    """

    def __init__(
        self,
        rank: int,
        post: Callable[[Beat], str | None],
        conclude: Callable[[str | None], int],
    ) -> None:
        self._rank, self._post, self._conclude = rank, post, conclude
        self.pulse, self.stop = Pulse(), threading.Event()
        #: Saves what is finished, and returns whether it could. A training sets it.
        self.rescue: Callable[[], bool] = lambda: True
        self._closed, self._leaving = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop.set())

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """The main thread takes the ending upon itself, unless that is under way already."""
        if not self._closed.is_set():
            self._leaving.acquire()
            self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def give_up(self, reason: str | None, place: str = "") -> None:
        """In a thread of its own, so that the beats go on meanwhile."""
        if self._leaving.acquire(blocking=False):
            threading.Thread(target=self._leave, args=(reason, place), daemon=True).start()

    def _watch(self) -> None:
        asked = None
        while not self._closed.wait(POLL_SECONDS):
            beat = self.pulse.beat()
            if reason := self._post(beat):
                self.give_up(reason)
            if beat.place.startswith("the saving"):  # giving up would wait for it too
                asked = None
            elif self.stop.is_set() and not self._rank:
                asked = asked or time.monotonic()
                if time.monotonic() - asked > STOP_SECONDS:
                    self.give_up(None, beat.place)

    def _leave(self, reason: str | None, place: str) -> NoReturn:
        code = 1
        try:
            if reason is None:
                warn(f"{place} had not ended {STOP_SECONDS:g} s after the request to stop")
            if not self.rescue() and reason is None:
                reason = "the run was stopped, but its last updates could not be saved"
            self.pulse.ended = reason or "rank 0 was stopped"
            code = self._conclude(reason)
        finally:
            exit_now(code)


def exit_now(code: int) -> NoReturn:
    """An orderly exit would wait for ranks that may never answer."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    try:
        end_workers()
    finally:
        os._exit(code)
