"""Filling rows with items at random, as tightly as best-fit-decreasing does.

Best-fit-decreasing puts like lengths together, and the same ones in every epoch. Here a row starts
with the longest item that is left, takes random ones, and ends with the pair that fills it best.

That is a loop over items, so a large corpus is first bundled: neighbours in length form a stack,
and a row of stacks stands for as many rows as a stack has items.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.sorting import EpochRng, sort_pairs
from workbench.batching.timeline import Timeline
from workbench.features.fbank import HOP

#: The fewest stacks. An item counts as the longest of its stack, so a wide range needs more.
_STACKS, _STACKS_BY_RANGE = 3000, 300
#: A row's last items may leave this share of the room unused, which varies them between epochs.
_SLACK = 0.008
#: Random rows may outnumber those of best-fit-decreasing by this share.
_EXTRA_ROWS = 0.007
#: A row is ended with care once it has room for so many median items.
_ENDING = 2.5
_PAIRS_TRIED, _ROWS_TRIED = 10, 50
#: Beyond so many items a row, one more row is a small price for mixing them.
_MANY_ITEMS = 8
#: Of the windows that are filled in order, the share that end early, and so in silence.
_ENDING_EARLY = 0.15

Row = list[int]


def fill_rows(
    widths: Ints, others: Ints, room: int, other_room: int | None, rng: EpochRng, *, mixed: bool
) -> tuple[Ints, Ints]:
    """The items, row after row, and how many each row holds. Every item fits alone.

    A row's `widths` sum to at most `room`, and its `others` to at most `other_room`. Unless it is
    `mixed`, this is plain best-fit-decreasing.
    """
    if other_room is None:
        others, other_room = np.broadcast_to(np.int64(0), len(widths)), 0
    elif others.sum() / other_room > widths.sum() / room:  # go by the side that fills up first
        widths, others, room, other_room = others, widths, other_room, room
    order, first, second = (column[::-1] for column in sort_pairs(widths, others, rng))
    members, sizes = [], []
    while len(order):
        places, counts, rest = _fill_stacks(first, second, room, other_room, rng, mixed)
        members.append(order[places])
        sizes.append(counts)
        order, first, second = order[rest], first[rest], second[rest]
    return np.concatenate(members), np.concatenate(sizes)


def _fill_stacks(
    widths: NDArray[Any],
    others: NDArray[Any],
    room: int,
    other_room: int,
    rng: EpochRng,
    mixed: bool,
) -> tuple[Ints, Ints, Ints]:
    """For rising widths: the places of the rows' items, the rows' sizes, and the places left."""
    count = len(widths)
    mean_width = max(1.0, float(widths[:: 1 + count // 999].mean()))
    spread = (int(widths[-1]) - int(widths[0])) / mean_width
    depth = max(1, count // max(_STACKS, int(_STACKS_BY_RANGE * spread)))
    spare = count % depth  # the shortest, which are the easiest to place later
    tops = widths[spare + depth - 1 :: depth].tolist()
    means = (
        others[spare:].reshape(-1, depth).mean(axis=1).tolist() if other_room else [0] * len(tops)
    )
    rows = _best_rows(tops, means, room, other_room, rng if mixed else None)

    rest = [np.arange(spare)]
    if depth > 1 and len(rows) > 1:  # the emptiest row would be as many empty ones
        emptiest = rows.pop(min(range(len(rows)), key=lambda r: sum(tops[s] for s in rows[r])))
        rest.append((spare + np.array(emptiest)[:, None] * depth + np.arange(depth)).ravel())
    lengths = np.array([len(row) for row in rows])
    stacks = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    # Each stack is turned by a random amount, so that an item's neighbours differ between epochs.
    places = np.arange(depth)[:, None] + rng.bits(len(stacks), 31) % depth
    places[places >= depth] -= depth
    places += spare + stacks * depth
    places, sizes = places.ravel(), np.tile(lengths, depth)
    if other_room and depth > 1:  # stacks went by their mean, so some of their rows are over
        totals = np.add.reduceat(others[places], np.cumsum(sizes) - sizes, dtype=np.int64)
        over = totals > other_room
        lost = np.repeat(over, sizes)
        rest.append(places[lost])
        places, sizes = places[~lost], sizes[~over]
    return places, sizes, np.sort(np.concatenate(rest))


def _best_rows(
    widths: list[int], others: list[float], room: int, other_room: int, rng: EpochRng | None
) -> list[Row]:
    tight = functools.cache(lambda: _best_fit_decreasing(widths, others, room, other_room))
    if rng is None:
        return tight()
    random = _shares(rng).__next__
    least = -(-sum(widths) // room)

    def filled(items: Iterable[int], slack: float, alike: bool) -> list[Row]:
        return _Pool(sorted(items), widths, others, random, slack).rows(room, other_room, alike)

    def few_enough(count: int) -> bool:
        return count <= least * (1 + _EXTRA_ROWS) or count <= len(tight()) * (1 + _EXTRA_ROWS)

    for slack, alike in (_SLACK, True), (_SLACK / 4, False), (0, False):
        rows = filled(range(len(widths)), slack, alike)
        if few_enough(len(rows)):
            return rows
    if len(widths) > _MANY_ITEMS * len(rows) and few_enough(len(rows) - 1):
        return rows
    # Only the rows that hold many items can be mixed without loss.
    rows = [row for row in tight() if len(row) <= _MANY_ITEMS]
    rows += filled((item for row in tight() if len(row) > _MANY_ITEMS for item in row), 0, False)
    return rows if few_enough(len(rows)) else tight()


def _shares(rng: EpochRng) -> Iterator[float]:
    """Random numbers from 0 to 1, without end."""
    while True:
        yield from (rng.bits(4096, 32) / 2**32).tolist()


def _best_fit_decreasing(
    widths: list[int], others: list[float], room: int, other_room: int
) -> list[Row]:
    rows: list[Row] = []
    #: Of each row that is still open: its room, its other room and its number, the fullest first.
    rooms: list[tuple[int, float, int]] = []
    for item in reversed(range(len(widths))):
        width, other = widths[item], others[item]
        first = bisect.bisect_left(rooms, (width,))
        tried = range(first, min(len(rooms), first + _ROWS_TRIED))
        emptiest = [-1] if tried else []
        at = next((k for k in itertools.chain(tried, emptiest) if rooms[k][1] >= other), None)
        if at is None:
            left, other_left, row = room, float(other_room), len(rows)
            rows.append([])
        else:
            left, other_left, row = rooms.pop(at)
        rows[row].append(item)
        if left - width >= widths[0]:
            bisect.insort(rooms, (left - width, other_left - other, row))
    return rows


class _Pool:
    """The items that are in no row yet, by rising width."""

    def __init__(
        self,
        items: list[int],
        widths: list[int],
        others: list[float],
        random: Callable[[], float],
        slack: float,
    ) -> None:
        self._widths = widths = [widths[item] for item in items]
        self._others, self._items = [others[item] for item in items], items
        self._random, self._slack = random, slack
        #: The width of the item that a random frame or token lies in, on average.
        self._typical_width = sum(width * width for width in widths) / max(1, sum(widths))

    def rows(self, room: int, other_room: float, alike: bool) -> list[Row]:
        """If `alike`, short items make up for long ones, so that rows cost attention the same."""
        widths, others, items, rows = self._widths, self._others, self._items, []
        while items:
            row, left, other_left = [], room, other_room
            chosen = [len(items) - 1]  # the longest
            excess = 0.0  # of the row's squared widths over those of a usual row
            while chosen:
                for at in chosen:
                    row.append(items.pop(at))
                    width = widths.pop(at)
                    left -= width
                    excess += width * (width - self._typical_width)
                    other_left -= others.pop(at)
                has_room = items and left >= widths[0]
                chosen = self._next(left, other_left, excess * alike) if has_room else []
            rows.append(row)
        return rows

    def _next(self, room: int, other_room: float, excess: float) -> list[int]:
        """The places, falling, of the one or two items to add to a row; none if none is found."""
        widths, others, random = self._widths, self._others, self._random
        fitting = bisect.bisect(widths, room)
        if room > _ENDING * widths[len(widths) // 2]:
            middle = min(fitting, bisect.bisect(widths, self._typical_width))
            low, high = 0, fitting
            if excess < 0 and middle < fitting:
                low = middle
            elif excess > 0 and middle:
                high = middle
            for _ in range(_PAIRS_TRIED):
                at = low + int(random() * (high - low))
                if others[at] <= other_room:
                    return [at]
        slack = self._slack * room
        best, least = [], room + 1
        at = self._longest(room, other_room, slack)
        if at >= 0:
            best, least = [at], room - widths[at]
        partners = bisect.bisect(widths, room - widths[0])
        for _ in range(min(partners, _PAIRS_TRIED)):
            if least <= slack:
                break
            one = int(random() * partners)
            two = self._longest(room - widths[one], other_room - others[one], 0)
            left = room - widths[one] - widths[two]
            if two not in (-1, one) and left < least:
                best, least = [max(one, two), min(one, two)], left
        return best

    def _longest(self, room: int, other_room: float, slack: float) -> int:
        """The place of an item that leaves at most `slack`, else of the longest to fit, else −1."""
        at = bisect.bisect(self._widths, room) - 1
        if slack:
            at -= int(self._random() * (at + 1 - bisect.bisect_left(self._widths, room - slack)))
        stride = 1
        while at >= 0 and self._others[at] > other_room:
            at, stride = at - stride, stride + 1 + stride // 2
        return max(at, -1)


# Rows for a model with a fixed window, cut as it will meet them in a long recording


def fill_windows(
    widths: Ints, tokens: Ints, room: int, token_room: int | None, rng: EpochRng
) -> tuple[Ints, Ints]:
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
) -> tuple[Ints, Ints]:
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
