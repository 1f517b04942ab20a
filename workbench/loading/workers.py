"""How many processes should read ahead, and the error when one of them dies."""

import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workbench.errors import WorkerLost
from workbench.threads import cores

#: Each takes memory, and more seldom help one GPU.
_MOST_WORKERS = 8
#: A worker keeps two batches in shared memory, of which a container may have only 64 MB.
_SHARED_BYTES_A_WORKER = 64 * 2**20
#: A race says in this variable how many runs share the machine.
RUNS_AT_ONCE = "WORKBENCH_RUNS_AT_ONCE"
_DEATHS = ("DataLoader worker (pid", "Pin memory thread exited unexpectedly")
_HUNG_UP = (ConnectionError, EOFError, FileNotFoundError)


def workers_beside_a_gpu() -> int:
    """This rank's share of the cores, less the one that drives its GPU."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) * int(os.environ.get(RUNS_AT_ONCE, 1))
    workers = min(_MOST_WORKERS, cores() // ranks - 1)
    if sys.platform == "linux":  # elsewhere, shared memory has no limit of its own
        shared = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
        workers = min(workers, shared // ranks // _SHARED_BYTES_A_WORKER)
    return max(0, workers)


def prefer_fork() -> None:
    """For a rank's own process. Forked workers start at once, and share all that it imported."""
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method("fork")


def reading_ahead(reader: Any, requests: Iterable[Any], **options: Any) -> Iterable[Any]:
    """`reader[request]` for each request, in order. `options` are a DataLoader's."""
    import torch

    from workbench.loading.spawning import PortableLoader

    return PortableLoader(
        reader,
        sampler=requests,
        batch_size=None,
        collate_fn=unchanged,
        generator=torch.Generator(),  # leaves the global generator alone
        **options,
    )


def start_worker(own_start: Callable[[int], None] | None, worker: int) -> None:
    """A full garbage collection would write to every inherited object, and so copy its page."""
    gc.freeze()
    if own_start is not None:
        own_start(worker)


def unchanged(batch: Any) -> Any:
    """A DataLoader's collate function, where its dataset gives whole batches."""
    return batch


def outlast_sigterm(worker: int) -> None:
    """A scheduler signals all of a job's processes, but the rank's last step needs its workers."""
    if os.name == "posix":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def end_workers() -> None:
    """For a rank that is about to exit. They ignore SIGTERM, and hold its sockets and its lock."""
    if _can_handle_sigchld():
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or torch would report their deaths
    for worker in multiprocessing.active_children():
        worker.kill()


def _can_handle_sigchld() -> bool:
    return os.name == "posix" and threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def deaths_deferred() -> Iterator[None]:
    """torch raises a worker's death from a signal handler. This block ends before it does."""
    handler = signal.getsignal(signal.SIGCHLD) if _can_handle_sigchld() else None
    if not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGCHLD, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)
        if received:
            handler(signal.SIGCHLD, None)


def _while_handing_over(error: Exception) -> bool:
    """A batch's memory is fetched from its worker, which hangs up before it is known to be dead."""
    modules = {
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    return isinstance(error, _HUNG_UP) and "multiprocessing.resource_sharer" in modules


@contextlib.contextmanager
def naming_lost_workers(rank: int) -> Iterator[None]:
    """A worker's death may be raised in whatever code is running."""
    try:
        yield
    except (RuntimeError, *_HUNG_UP) as error:
        if not (str(error).startswith(_DEATHS) or _while_handing_over(error)):
            raise
        cause = " ".join(str(error).split()).rstrip(".") or "it hung up"
        raise WorkerLost(f"rank {rank} lost a data worker ({cause})") from error
