"""What the benchmarks share."""

import bisect
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Job = Callable[[], object]


def shared(relative: str) -> Path:
    """A path within the real data. Without that, the benchmark ends."""
    root = Path(os.environ.get("WORKBENCH_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (path := root / relative).exists():
        print("skipped: real data is absent; point WORKBENCH_TEST_DATA at it")
        sys.exit()
    return path.resolve()


def workbench(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "workbench", *map(str, arguments)]


def largest(fits: Callable[[int], bool], most: int) -> int:
    """The largest count up to `most` that fits, where all smaller ones do; at least 1."""
    return max(1, bisect.bisect(range(1, most + 1), False, key=lambda count: not fits(count)))


def best_seconds(jobs: dict[str, Job], runs: int) -> dict[str, float]:
    """Each job's least process CPU time, in runs that take turns."""
    best = dict.fromkeys(jobs, math.inf)
    for _ in range(runs):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - start)
    return best
