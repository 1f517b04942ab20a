"""Low frame rate: stack m frames, advance by n."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.errors import WorkbenchError, require_int


def lfr(x: ArrayLike, m: int, n: int, *, left: int = 0) -> NDArray[Any]:
    """Turn T × D features into ⌈T/n⌉ rows of width m·D, keeping the dtype.

    Slot j of row i holds frame ``clip(i*n + j - left, 0, T-1)``. ``left=0`` is Speech-Transformer's
    alignment; ``left=(m-1)//2`` is the centred one of FunASR and WeNet.

    >>> lfr(np.arange(8)[:, None], 4, 3).tolist()
    [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 7, 7]]
    >>> lfr(np.arange(8)[:, None], 4, 3, left=1).tolist()
    [[0, 0, 1, 2], [2, 3, 4, 5], [5, 6, 7, 7]]
    """
    m, n, left = checked_lfr(m, n, left)
    x = np.asarray(x)
    if x.ndim != 2:
        raise WorkbenchError(f"lfr needs a frames × features matrix, got shape {x.shape}")
    out = np.empty((-(-len(x) // n), m * x.shape[1]), x.dtype)
    lfr_into(out, x, m, n, left)
    return out


def checked_lfr(m: int, n: int, left: int = 0) -> tuple[int, int, int]:
    return require_int("LFR m", m), require_int("LFR n", n), require_int("LFR left", left, 0)


def lfr_into(out: NDArray[Any], x: NDArray[Any], m: int, n: int, left: int) -> None:
    """Write the stacked rows of `x` into `out`, which has exactly their shape."""
    frames, width = x.shape
    rows = len(out)
    if not out.size:
        return
    x = np.ascontiguousarray(x)
    # Rows that touch neither edge are overlapping windows on x, so one strided copy makes them.
    first = min(rows, -(-left // n))
    last = max(first, min(rows, (frames - m + left) // n + 1))
    if last > first:
        frame = width * x.itemsize
        out[first:last] = np.ndarray(
            (last - first, m * width),
            x.dtype,
            x,
            (first * n - left) * frame,
            (n * frame, x.itemsize),
        )
    if first:
        out[:first] = x.take(_slots(first, m, n, -left), axis=0, mode="clip").reshape(first, -1)
    if last < rows:
        base = max(0, last * n - left)
        slots = _slots(rows - last, m, n, last * n - left - base)
        out[last:] = x[base:].take(slots, axis=0, mode="clip").reshape(rows - last, -1)


@functools.lru_cache(maxsize=256)
def _slots(rows: int, m: int, n: int, start: int) -> NDArray[np.intp]:
    return np.add.outer(start + n * np.arange(rows), np.arange(m))
