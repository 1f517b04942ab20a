"""The process that starts local ranks, restarts them when one is killed, and leaves none behind."""

import contextlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import RankError, WorkbenchError, warn
from workbench.runs.records import Record, RecordFile

if TYPE_CHECKING:
    from workbench.training.job import BaseJob

_POLL_SECONDS = 0.05
#: How long ranks may take to finish a step and save it once they are asked to stop.
_GRACE_SECONDS = 300
_TUNING = {
    # Idle threads that spin for long would slow a run many times over on a shared machine.
    "GOMP_SPINCOUNT": "5000",
    # Otherwise glibc returns each step's tensors to the system, and has to fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
Process = subprocess.Popen[bytes]


class Supervisor:
    """`scratch` holds the pickled job, and is removed at the end."""

    def __init__(self, scratch: Path, nproc: int) -> None:
        self.scratch, self.nproc = scratch, nproc
        self.restarts = 0
        #: Set to ask the ranks for a checkpoint and an end, or to end them at once.
        self.stop, self.kill = threading.Event(), threading.Event()
        #: Gets each warning of a rank. By default it is warned of again, in this process.
        self.on_warning: Callable[[Record], None] = lambda record: warn(record.message)
        self._errors: list[Record] = []

    @classmethod
    def of(cls, job: "BaseJob", nproc: int) -> "Supervisor":
        import cloudpickle

        try:
            payload = cloudpickle.dumps(job)
        except (TypeError, pickle.PicklingError) as error:
            raise WorkbenchError(
                f"cannot send the job to its ranks: {error}. A model, source, tokenizer or cost "
                "function must not refer to a widget, a run, an open file or the like"
            ) from error
        scratch = Path(tempfile.mkdtemp(prefix="workbench-"))
        (scratch / "job").write_bytes(payload)
        return cls(scratch, nproc)

    def run(
        self,
        max_restarts: int = 0,
        on_start: Callable[[list[int]], None] = lambda pids: None,
        stop_file: Path | None = None,
    ) -> Any:
        """Rank 0's result; None if the ranks were stopped before they had one."""
        try:
            while True:
                # A store that dead ranks have used would send the new ones to their addresses.
                attempt = self.scratch / f"attempt-{self.restarts}"
                attempt.mkdir()
                codes = self._attempt(attempt, on_start, stop_file)
                if (attempt / "result").exists():
                    return pickle.loads((attempt / "result").read_bytes())
                errors = {record.rank: record for record in self._errors}
                killed = [rank for rank, code in enumerate(codes) if code and rank not in errors]
                if errors and not killed:  # the later ones only lost touch with the first
                    raise min(errors.values(), key=lambda record: record.time).exception()
                if self.stop.is_set():
                    return None
                death = f"rank {killed[0]} {_fate(codes[killed[0]])}"
                if self.restarts >= max_restarts:
                    raise RankError(
                        f"{death}, and all {max_restarts} restarts (max_restarts) are used; "
                        "if the system killed it for memory, lower the batch budget"
                    )
                self.restarts += 1
                print(f"{death}; restart {self.restarts} of {max_restarts}", flush=True)
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _attempt(
        self, attempt: Path, on_start: Callable[[list[int]], None], stop_file: Path | None
    ) -> list[Any]:
        """The ranks' exit codes, with None for those that had to be ended."""
        ranks: list[Process] = []
        records, self._errors = RecordFile(attempt / "records"), []
        try:
            ranks.extend(self._start(rank, attempt) for rank in range(self.nproc))
            on_start([process.pid for process in ranks])
            deadline = None
            while None in (codes := [process.poll() for process in ranks]) and not any(codes):
                if stop_file and stop_file.exists():
                    self.stop.set()
                if self.stop.is_set() and deadline is None:
                    deadline = time.monotonic() + _GRACE_SECONDS
                    for process in ranks:
                        with contextlib.suppress(OSError):
                            os.write(process.stdin.fileno(), b"s")  # type: ignore[union-attr]
                if self.kill.is_set() or (deadline and time.monotonic() > deadline):
                    break
                self._collect(records)
                time.sleep(_POLL_SECONDS)
            if any(codes):  # a killed rank may be reaped only after its peers have failed
                time.sleep(4 * _POLL_SECONDS)
            return [process.poll() for process in ranks]
        finally:
            for process in ranks:
                _end(process)
            self._collect(records)

    def _collect(self, records: RecordFile) -> None:
        for record in records.read_new():
            if record.level == "warning":
                self.on_warning(record)
            else:
                self._errors.append(record)

    def _start(self, rank: int, attempt: Path) -> Process:
        settings = _TUNING | {"OMP_NUM_THREADS": str(threads_for(self.nproc))} | child_environment()
        settings |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(self.nproc)}
        if loopback := next((n for _, n in socket.if_nameindex() if n in ("lo", "lo0")), None):
            settings |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        module = [sys.executable, "-P", "-m", "workbench.launching.worker"]
        return subprocess.Popen(
            [*module, self.scratch / "job", attempt],
            stdin=subprocess.PIPE,
            env=settings,
            start_new_session=True,  # a terminal's Ctrl-C is for the supervisor to pass on
        )


def threads_for(processes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, cores // processes)


def child_environment() -> dict[str, str]:
    """A child can import whatever this process can, such as a module beside a notebook."""
    return dict(os.environ) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _end(process: Process) -> None:
    with contextlib.suppress(OSError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.communicate()


def _fate(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"ended with exit code {code}"
