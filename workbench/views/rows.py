"""Where the items of a packed plan lie within their rows, as rectangles."""

from typing import NamedTuple

import numpy as np

from workbench.arrays import Ints
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan
from workbench.views.chart import PADDING, Boxes, Numbers

#: Of every other item in a row, so that neighbours can be told apart.
_PALER = 0.62


class Pieces(NamedTuple):
    """Consecutive items, each from `start` to `stop` of its `row`, which is `width` wide."""

    row: Ints
    start: Numbers
    stop: Numbers
    width: Numbers

    def boxes(self, low: Numbers, high: Numbers, colour: str, *, upright: bool) -> list[Boxes]:
        """`low` and `high` are the edges of each item's row, across its length."""
        last = np.append(self.row[1:] != self.row[:-1], True)
        first = np.flatnonzero(np.roll(last, 1))
        odd = (np.arange(len(last)) - first[np.cumsum(np.roll(last, 1)) - 1]) % 2 == 1
        until = np.where(last, self.width, np.roll(self.start, -1))
        kinds = (
            (~odd, self.start, self.stop, colour, "real", 1.0),
            (odd, self.start, self.stop, colour, "", _PALER),
            (until >= self.stop, self.stop, until, PADDING, "padding", 1.0),
        )
        marks = []
        for which, begin, end, fill, label, opacity in kinds:
            along, across = (begin[which], end[which]), (low[which], high[which])
            first_axis, second_axis = (across, along) if upright else (along, across)
            marks.append(Boxes(*first_axis, *second_axis, fill, label, opacity))
        return marks


def pieces(plan: Plan, batches: Ints, side: str, step: int) -> Pieces:
    """Of these batches, whose rows are numbered on from each other. Inputs are after LFR."""
    assert isinstance(plan.strategy, Packed)
    own, target = plan.batches.take(batches), side == "target"
    first_rows = np.cumsum(own.shapes[:, 0]) - own.shapes[:, 0]
    row = np.concatenate([own.row_of(b) + first for b, first in enumerate(first_rows)])
    items = plan.strategy.items(plan.corpus, plan.stretch).take(own.flat())
    start, stop = plan.strategy.extents(items, row, target=target)
    width = np.repeat(own.shapes[:, 1 + target], own.sizes)
    scale = 1 if target else step
    return Pieces(row, *(-(-edge // scale) for edge in (start, stop, width)))
