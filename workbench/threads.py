"""Reading side by side: the clips of one batch, or every item of a corpus."""

import collections
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from workbench.arrays import Ints

Result = TypeVar("Result")

_MOST_THREADS = 4
#: More than this would wait for Python's lock, or for the disk.
_MOST_CORPUS_THREADS = 16
_ITEMS_A_TASK = 16
#: A clip that is read sooner than this keeps Python itself busy, and threads would only queue.
_WORTH_A_THREAD_SECONDS = 0.0005


def cores() -> int:
    """Those that this process may use, where the system tells."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_on_threads(read: Callable[[Ints], Iterable[Any]], rows: Ints) -> list[Any]:
    """A batch is known before it is read, so slow decoding or a slow disk can overlap."""
    if (count := _spare_threads()) < 2:
        return list(read(rows))
    found: list[Any] = []
    for at in (0, 1):  # one may be slow by chance
        began = time.perf_counter()
        found += read(rows[at : at + 1])
        if time.perf_counter() - began < _WORTH_A_THREAD_SECONDS:
            return found + list(read(rows[at + 1 :]))
    with ThreadPoolExecutor(count) as pool:
        return found + [x for part in pool.map(read, rows[2:, None]) for x in part]


def each_on_threads(work: Callable[[int], Result], items: range) -> Generator[Result, None, None]:
    """The results in order, with few items begun ahead. Closing it waits only for those."""
    count, closed = min(_MOST_CORPUS_THREADS, max(2, cores())), threading.Event()
    size = max(1, min(_ITEMS_A_TASK, len(items) // (4 * count)))
    begun: collections.deque[Future[list[Result]]] = collections.deque()

    def task(part: range) -> list[Result]:
        return [work(i) for i in part if not closed.is_set()]

    with ThreadPoolExecutor(count) as pool:
        try:
            for start in range(0, len(items), size):
                begun.append(pool.submit(task, items[start : start + size]))
                if len(begun) > 4 * count:
                    yield from begun.popleft().result()
            while begun:
                yield from begun.popleft().result()
        finally:
            closed.set()


def _spare_threads() -> int:
    """One in a loader's worker, which has its siblings beside it."""
    if multiprocessing.parent_process():
        return 1
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return min(_MOST_THREADS, int(allowed) if allowed.isdecimal() else cores())
