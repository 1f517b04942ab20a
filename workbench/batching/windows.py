"""Rows for a model with a fixed window, cut as it will meet them in a long recording."""

import numpy as np

from workbench.arrays import Ints
from workbench.batching.binpacking import fill_rows
from workbench.batching.sorting import EpochRng
from workbench.batching.timeline import Timeline
from workbench.features.fbank import HOP

#: The items of each row in turn, and how many each row holds.
Rows = tuple[Ints, Ints]
#: Of the rows that are filled in order, the share that end early, and so in silence.
_ENDING_EARLY = 0.15


def fill_windows(
    widths: Ints, tokens: Ints, room: int, token_room: int | None, rng: EpochRng
) -> Rows:
    """Up to half of the items fill their rows as they come, and the others as tightly as they can.

    A tight row never shows the model a segment that the window cuts off, or silence at its end.
    """
    order = rng.permutation(len(widths))
    stops = np.cumsum(widths[order])
    in_order = _cut(stops - widths[order], stops, tokens[order], room, token_room, rng)
    in_order = in_order[(2 * np.cumsum(in_order) <= len(order)) & (stops[-1] > 2 * room)]
    loose, tight = np.split(order, [in_order.sum()])
    members, sizes = fill_rows(widths[tight], tokens[tight], room, token_room, rng, mixed=True)
    return np.append(tight[members], loose), np.append(sizes, in_order)


def cut_stretches(
    line: Timeline, tokens: Ints, room: int, token_room: int | None, rng: EpochRng
) -> Rows:
    """Each row is a stretch of one recording, of at most `room` frames."""
    order = line.in_order()
    firsts = np.flatnonzero(~line.overlaps[order])
    numbers, sizes = line.turns[order[firsts]], np.diff(firsts, append=len(order))
    starts, stops = line.turn_starts[order[firsts]], line.turn_stops[order[firsts]]
    turn_tokens = np.add.reduceat(tokens[order], firsts)
    counts = []
    for run in np.split(np.arange(len(numbers)), 1 + np.flatnonzero(np.diff(numbers) != 1)):
        times = starts[run], stops[run]
        counts.append(_cut(*times, turn_tokens[run], room * HOP, token_room, rng, anywhere=True))
    turns = np.concatenate(counts)
    return order, np.add.reduceat(sizes, np.cumsum(turns) - turns)


def _cut(
    starts: Ints,
    stops: Ints,
    tokens: Ints,
    room: int,
    token_room: int | None,
    rng: EpochRng,
    *,
    anywhere: bool = False,
) -> Ints:
    """The sizes of rows that take all that fits, in order, unless they end early.

    With `anywhere`, the first always ends early, so that the later cuts move from epoch to epoch.
    """
    token_stops, count = np.cumsum(tokens), len(starts)
    chances, shares = rng.bits(2 * count, 30).reshape(2, count) / 2**30
    early = chances < _ENDING_EARLY
    if anywhere and stops[-1] - starts[0] > room:
        early[0] = True
    limits = starts + np.where(early, shares * room, room)
    reach = np.searchsorted(stops, limits, "right")
    if token_room is not None:
        token_limits = token_stops - tokens + token_room
        reach = reach.clip(max=np.searchsorted(token_stops, token_limits, "right"))
    sizes, first = [], 0
    while first < count:
        sizes.append(max(1, reach.item(first) - first))
        first += sizes[-1]
    return np.array(sizes, np.int64)
