"""Progress bars that appear only when the work turns out to be long, and never in a log file."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        return items
    from tqdm import tqdm

    return tqdm(items, desc=what, total=total, delay=_QUIET_SECONDS, leave=False, mininterval=0.5)
