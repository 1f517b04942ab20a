"""The caps on a batch's shape, evaluated for many shapes at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.batching.packing import round_up
from workbench.corpus.columns import Ints
from workbench.errors import WorkbenchError

#: A size or cost as a function of (n, T, U), which never falls when one of them grows.
Measure = Callable[[Any, Any, Any], Any]


class Limit(NamedTuple):
    name: str
    cap: float
    measure: Measure
    #: Whether the measure is n times that of one item, so that room is a division.
    linear: bool = True


@dataclass(frozen=True)
class Limits:
    limits: tuple[Limit, ...]
    #: Rows are rounded up to a multiple of this.
    multiple: int = 1

    def fits(self, n: Ints, t: Ints, u: Ints) -> NDArray[np.bool_]:
        rows = round_up(n, self.multiple)
        first, *others = self.limits
        ok: NDArray[np.bool_] = first.measure(rows, t, u) <= first.cap
        for limit in others:
            ok &= limit.measure(rows, t, u) <= limit.cap
        return ok

    def room(self, t: Ints, u: Ints, most: int) -> Ints:
        """The most rows of these widths that fit: a whole multiple, and no more than hold `most`."""
        blocks = np.full(len(t), -(-most // self.multiple))
        for limit in self.limits:
            if limit.linear:
                each = np.maximum(1, limit.measure(self.multiple, t, u))
                blocks = np.minimum(blocks, int(limit.cap) // each)
        if all(limit.linear for limit in self.limits):
            return blocks * self.multiple
        low = np.zeros_like(blocks)
        while (low < blocks).any():
            middle = (low + blocks + 1) // 2
            ok = self.fits(np.maximum(1, middle) * self.multiple, t, u) | (middle == 0)
            low, blocks = np.where(ok, middle, low), np.where(ok, blocks, middle - 1)
        return low * self.multiple

    def broken_by(self, n: Ints, t: Ints, u: Ints) -> NDArray[np.str_]:
        """The first limit that each shape breaks, or "leftover" if it breaks none."""
        rows = round_up(n, self.multiple)
        broken = [limit.measure(rows, t, u) > limit.cap for limit in self.limits]
        return np.select(broken, [limit.name for limit in self.limits], "leftover")


def on_arrays(cost: Measure) -> Measure:
    """A user's cost function on float arrays, which cannot overflow, even if it takes scalars."""
    probe = np.array([1.0, 2.0])
    try:
        vectorised = np.shape(cost(probe, probe, probe)) == probe.shape
    except (TypeError, ValueError):
        vectorised = False
    if not vectorised:
        try:
            float(cost(1.0, 1.0, 1.0))
        except (TypeError, ValueError) as error:
            raise WorkbenchError(f"cost(n, T, U) must return a number: {error}") from error
    function = cost if vectorised else np.vectorize(cost, otypes=[float])
    return lambda *shape: function(*np.broadcast_arrays(*(np.asarray(x, float) for x in shape)))
