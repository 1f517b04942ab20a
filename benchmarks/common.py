"""What the benchmarks share."""

import bisect
import os
import sys
from collections.abc import Callable
from pathlib import Path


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
