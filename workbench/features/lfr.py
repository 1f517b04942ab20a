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
    """Write the stacked rows of `x` into `out`, which is contiguous and has exactly their shape."""
    rows = len(out)
    if not out.size:
        return
    if (m, n, left) == (1, 1, 0):  # a third quicker
        out[:] = x
        return
    slots = _slots(2 ** rows.bit_length(), m, n, left)[:rows]
    x.astype(out.dtype, copy=False).take(slots, axis=0, out=out.reshape(rows, m, -1), mode="clip")


@functools.lru_cache(maxsize=32)
def _slots(rows: int, m: int, n: int, left: int) -> NDArray[np.intp]:
    return np.add.outer(n * np.arange(rows) - left, np.arange(m))
