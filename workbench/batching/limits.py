"""The caps on a batch's shape, evaluated for many shapes at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints
from workbench.batching.sorting import CHUNK, greedy, greedy_by_room, round_up
from workbench.errors import WorkbenchError

#: A size or cost as a function of (n, T, U), which never falls when one of them grows.
Measure = Callable[[Any, Any, Any], Any]


class Limit(NamedTuple):
    name: str
    cap: float
    measure: Measure
    #: Whether the measure is n times that of one item, so that room is a division.
    linear: bool = True


def budget_limit(budget: int) -> Limit:
    return Limit("budget", budget, lambda n, t, u: n * t)


def target_limit(budget: int) -> Limit:
    return Limit("target_budget", budget, lambda n, t, u: n * u)


def count_limit(most: int) -> Limit:
    return Limit("max_items", most, lambda n, t, u: n + 0 * t)


def bucket_limit(edges: ArrayLike, sizes: ArrayLike) -> Limit:
    """At most sizes[k] items of up to edges[k], and one beyond the last edge."""
    upper, room = np.asarray(edges), np.append(sizes, 1)
    return Limit("bucket size", 1, lambda n, t, u: n / room[np.searchsorted(upper, t)], False)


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
        """The most rows of these widths that fit, as a whole multiple; `most` are enough."""
        blocks: Ints = np.full(len(t), -(-most // self.multiple))
        for limit in self.limits:
            if limit.linear:
                each = limit.measure(self.multiple, t, u)
                fit = int(limit.cap) // np.maximum(1, each)
                blocks = np.where(each > 0, np.minimum(blocks, fit), blocks)
        if all(limit.linear for limit in self.limits):
            return blocks * self.multiple
        low: Ints = np.zeros_like(blocks)
        while (low < blocks).any():
            middle = (low + blocks + 1) // 2
            ok = self.fits(np.maximum(1, middle) * self.multiple, t, u) | (middle == 0)
            low, blocks = np.where(ok, middle, low), np.where(ok, blocks, middle - 1)
        return low * self.multiple

    def cut(self, inputs: NDArray[Any], targets: NDArray[Any]) -> Ints:
        """Batch sizes for items of these widths in this order, each batch as large as fits."""
        if not all(limit.linear for limit in self.limits):
            return greedy(inputs, targets, self.fits, self.multiple)
        room = np.empty(len(inputs), np.int64)
        for start in range(0, len(room), CHUNK):
            t, u = (side[start : start + CHUNK].astype(np.int64) for side in (inputs, targets))
            room[start : start + CHUNK] = self.room(t, u, len(room))
        return greedy_by_room(room, self.multiple)

    def broken_by(self, n: Ints, t: Ints, u: Ints) -> NDArray[np.str_]:
        """The first limit that each shape breaks, or "leftover" if it breaks none."""
        rows = round_up(n, self.multiple)
        broken = [limit.measure(rows, t, u) > limit.cap for limit in self.limits]
        return np.select(broken, [limit.name for limit in self.limits], "leftover")


#: One (n, T, U), and then the same with each of the three grown in turn.
_PROBES = np.array([[2.0, 8.0, 4.0], [4.0, 8.0, 4.0], [2.0, 16.0, 4.0], [2.0, 8.0, 12.0]])


def check_cost(cost: Measure, capped: bool) -> None:
    """Refuse a function that gives no number, or one under which a smaller batch might not fit."""
    try:
        costs = np.array([float(cost(*shape)) for shape in _PROBES.tolist()])
    except (TypeError, ValueError) as error:
        raise WorkbenchError(f"cost(n, T, U) must return a number: {error}") from error
    if np.isnan(costs).any():
        raise WorkbenchError("cost(n, T, U) must return a number, got nan")
    if capped and (falls := costs[1:] < costs[0]).any():
        raise WorkbenchError(
            f"cost(n, T, U) must not fall as {'nTU'[falls.argmax()]} grows; "
            "give the cost of the whole padded batch, such as n * T * U"
        )


def on_arrays(cost: Measure) -> Measure:
    """A user's cost function on float arrays, which cannot overflow, even if it takes scalars."""
    alone = [cost(*shape) for shape in _PROBES.tolist()]
    try:
        together = cost(*_PROBES.T.copy())
        # A reduction such as np.min([T, U]) runs on arrays too, but mixes the batches up.
        vectorised = np.shape(together) == (len(alone),) and np.allclose(together, alone)
    except (TypeError, ValueError):
        vectorised = False
    function = cost if vectorised else np.vectorize(cost, otypes=[float])
    return lambda *shape: function(*np.broadcast_arrays(*(np.asarray(x, float) for x in shape)))
