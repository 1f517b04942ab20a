"""The process that starts local ranks, restarts them when one is lost, and leaves none behind."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from typing import Any, Self

from workbench.errors import RankError, WorkbenchError, warn
from workbench.launching.interfaces import loopback_settings
from workbench.launching.scratch import GIVE_UP, GO, STOP, Scratch
from workbench.launching.watchdog import STOP_SECONDS
from workbench.messages import Message, Settings
from workbench.progress import Shares, say
from workbench.runs.claim import Claim
from workbench.runs.pulse import SLOW_SECONDS, Watch
from workbench.runs.records import Crash, Record
from workbench.threads import cores

_POLL_SECONDS = 0.05
RANK_ENVIRONMENT = {
    # Idle threads that spin for long would slow a run many times over on a shared machine.
    "GOMP_SPINCOUNT": "5000",
    # Otherwise glibc returns each step's tensors to the system, and has to fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_LESS_MEMORY = "if memory ran out, lower the batch budget, data.workers or features.cache_mb"
_LONGER_WAIT = Message("if a step may take so long, pass ", Settings({"stall_seconds": 3600}))
Process = subprocess.Popen[bytes]


class Supervisor:
    """Entering it starts the ranks, which wait for `run`. Leaving it removes them and `scratch`."""

    def __init__(self, nproc: int, scratch: Scratch | None = None) -> None:
        self.scratch, self.nproc = scratch or Scratch.new(), nproc
        #: Set to ask the ranks for a checkpoint and an end, or to end them at once.
        self.stop, self.kill = threading.Event(), threading.Event()
        #: A training's, whose folder gets its status and warnings, and may ask it to stop.
        self.claim: Claim | None = None
        #: The exception on a rank that `run` has raised, if any.
        self.crash: Crash | None = None
        self._ranks: list[Process] = []
        self._errors: list[Record] = []

    def __enter__(self) -> Self:
        try:
            self._start(0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        shutil.rmtree(self.scratch.path, ignore_errors=True)

    def run(self, stall_seconds: float | None, max_restarts: int = 0) -> Any:
        """Rank 0's result of the job in `scratch`; None if the ranks were ended at once."""
        restarts = 0
        while True:
            try:
                if self.claim:
                    self.claim.report("running", pids=[process.pid for process in self._ranks])
                stall = self._follow(stall_seconds)
                codes = [process.poll() for process in self._ranks]
            finally:
                self._end()
                self._collect()
            if self._attempt.result.exists():
                return pickle.loads(self._attempt.result.read_bytes())
            if self.kill.is_set():
                return None
            cause = stall or self._cause_of_end(codes)
            if self.stop.is_set():
                raise RankError(f"{cause}, so the run could not stop in good order")
            if restarts >= max_restarts or not self.claim:
                used = f"{cause}, and all {max_restarts} restarts (max_restarts) are used; "
                raise RankError(used, _LONGER_WAIT if stall else _LESS_MEMORY)
            self.claim.require()
            restarts += 1
            self.claim.counts["restarts"] = restarts
            note = f"{cause}; restart {restarts} of {max_restarts}"
            self.claim.folder.add_warning(Record.of("note", note))
            say(note)
            self._start(restarts)

    def _cause_of_end(self, codes: list[int | None]) -> str:
        """What was killed. An error of the run's own is raised."""
        failed = {record.rank for record in self._errors}
        for rank, code in enumerate(codes):
            if code and rank not in failed:
                return f"rank {rank} {_fate(code)}"
        if not self._errors:
            raise WorkbenchError("rank 0 ended without a result; is the temporary folder full?")
        first = min(self._errors, key=lambda record: record.time)  # the others only lost touch
        if first.level != "lost":
            self.crash = first.crash
            raise first.exception()
        return first.message

    def _follow(self, stall_seconds: float | None) -> str | None:
        """Until rank 0 ends, since it alone has anything to save. Returns the stall, if any."""
        watch, stall, bar = Watch(self.nproc), None, Shares("evaluating")
        stopping, gave_up_at = False, None
        patience = min(STOP_SECONDS, stall_seconds or STOP_SECONDS)
        self._order(GO)
        while self._ranks[0].poll() is None and not self.kill.is_set():
            if self.claim:
                self.claim.require()
                if self.claim.folder.stop.exists():
                    self.stop.set()
            watch.see(beats := self._attempt.beats())
            if beats[0]:
                bar.show(beats[0].share)
            if not stopping and self.stop.is_set():
                stopping = True
                self._order(STOP)
            if gave_up_at is None:
                stall = watch.stall(stall_seconds)
                if stall or any(process.poll() for process in self._ranks):
                    gave_up_at = time.monotonic()
                    self._order(GIVE_UP)
            elif time.monotonic() - gave_up_at > SLOW_SECONDS:
                break
            if (stopping or gave_up_at) and watch.is_silent(0, patience):
                return stall or watch.stall(patience)
            self._collect()
            time.sleep(_POLL_SECONDS)
        if stall or self.kill.is_set():
            return stall
        # The others' last output; and a killed rank may be reaped only after its peers have failed.
        for process in self._ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1 / self.nproc)
        return None

    def _order(self, order: bytes) -> None:
        for process in self._ranks:
            with contextlib.suppress(OSError):
                os.write(process.stdin.fileno(), order)  # type: ignore[union-attr]

    def _collect(self) -> None:
        for record in self._attempt.records.read_new():
            if record.level != "warning":
                self._errors.append(record)
                continue
            if self.claim and not self.claim.lost:
                self.claim.folder.add_warning(record)
            warn(record.message)

    def _start(self, restart: int) -> None:
        self._attempt, self._errors = self.scratch.attempt(restart, self.nproc), []
        settings = (
            RANK_ENVIRONMENT
            | {"OMP_NUM_THREADS": str(threads_for(self.nproc))}
            | child_environment()
            | loopback_settings()
        )
        settings |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(self.nproc))
        for rank in range(self.nproc):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "workbench.launching.worker", self._attempt.path],
                stdin=subprocess.PIPE,
                env=settings | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
                start_new_session=True,  # a terminal's Ctrl-C is for the supervisor to pass on
            )
            self._ranks.append(process)

    def _end(self) -> None:
        while self._ranks:
            process = self._ranks.pop()
            with contextlib.suppress(OSError):
                if os.name == "posix":
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
            process.communicate()


def threads_for(processes: int) -> int:
    return max(1, cores() // processes)


def child_environment() -> dict[str, str]:
    """A child can import whatever this process can, such as a module beside a notebook."""
    return dict(os.environ) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _fate(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"ended with exit code {code}"
