"""Where items lie in their recordings, and which of them follow each other without other speech.

A *turn* is an item, or several that overlap in time, which no row can then keep apart.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals
from workbench.corpus.corpus import Corpus
from workbench.corpus.recordings import intervals_of
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP
from workbench.units import SAMPLE_RATE

#: Segments are timed loosely, so those that share no more samples than this do not overlap.
_SLACK = SAMPLE_RATE // 5


class Timeline(NamedTuple):
    """Each array has a value for every item. Times are samples from the start of its recording."""

    starts: Ints
    stops: Ints
    #: Its turn's number. Turns that may share a row count up by one, and all others by more.
    turns: Ints
    turn_starts: Ints
    turn_stops: Ints
    #: Whether an earlier item is in its turn.
    overlaps: NDArray[np.bool_]
    #: Whether its turn overlaps a segment that cannot be in its row.
    interrupted: NDArray[np.bool_]
    #: Whether it is part of a recording, rather than a whole file.
    is_segment: NDArray[np.bool_]

    def take(self, items: Ints) -> "Timeline":
        return Timeline(*(column[items] for column in self))  # type: ignore[arg-type]

    def at_speeds(self, speeds: Reals) -> "Timeline":
        """The items of a turn have one speed. No row runs on from one speed into another."""
        names = ("starts", "stops", "turn_starts", "turn_stops")
        times = {name: np.rint(getattr(self, name) / speeds).astype(int) for name in names}
        order = self.in_order()
        changes = np.empty_like(self.turns)
        changes[order] = np.cumsum(np.diff(speeds[order], prepend=0) != 0)
        return self._replace(turns=self.turns + changes, **times)

    def in_order(self) -> Ints:
        return np.lexsort((self.starts, self.overlaps, self.turns))


class _Segment(NamedTuple):
    start: int
    stop: int
    row: int
    #: −1 for one that the manifest has, and the corpus has left out.
    item: int


_KNOWN: weakref.WeakKeyDictionary[Corpus, dict[Hashable, Timeline]] = weakref.WeakKeyDictionary()


def timeline_of(corpus: Corpus, groups: Ints | None, max_pause: int) -> Timeline:
    """Only items of one group share a row, and only across at most `max_pause` frames."""
    known = _KNOWN.setdefault(corpus, {})
    key = max_pause, None if groups is None else hash(groups.tobytes())
    if key not in known:
        known[key] = _measure(corpus, groups, max_pause * HOP)
    return known[key]


def _measure(corpus: Corpus, groups: Ints | None, max_pause: int) -> Timeline:
    recordings = defaultdict[Hashable, list[_Segment]](list)
    for recording, start, stop, row, item in intervals_of(corpus):
        recordings[recording].append(_Segment(start, stop, row, item))
    line = Timeline(*np.zeros((5, len(corpus)), np.int64), *np.zeros((3, len(corpus)), bool))
    number = 0
    for segments in recordings.values():
        for own in _by_group(sorted(segments), groups):
            number = _place(line, own, segments, number + 1, max_pause)
    if not line.is_segment.any():
        raise WorkbenchError(
            f"consecutive=True needs segments of longer recordings, but {corpus.name} has no audio "
            "with start and end times; read a manifest or subtitles that have them"
        )
    files = np.flatnonzero(~line.is_segment)
    line.stops[files] = line.turn_stops[files] = corpus.input_lengths[files] * HOP
    line.turns[files] = number + 2 * (1 + np.arange(len(files)))
    return line


def _by_group(segments: list[_Segment], groups: Ints | None) -> Iterator[list[_Segment]]:
    """The items that may share rows. Copies of one, as from `select`, go different ways."""
    parts, copies = defaultdict[Hashable, list[_Segment]](list), Counter[Hashable]()
    for one in segments:
        if one.item >= 0:
            group = 0 if groups is None else groups.item(one.item)
            copies[group, one.row] += 1
            parts[group, copies[group, one.row]].append(one)
    return iter(parts.values())


def _place(
    line: Timeline, own: list[_Segment], everything: list[_Segment], number: int, max_pause: int
) -> int:
    """Fill in the rows of `own`, numbering their turns after `number`. Returns the last number."""
    rows, spans = {one.row for one in own}, {one[:2] for one in own}
    other_spans = {one[:2] for one in everything if one.row not in rows}
    if spans <= other_spans:  # the same speech is listed twice, as with its translation
        other_spans -= spans
    others = np.array(sorted(other_spans)).reshape(-1, 2)
    latest_stops = np.maximum.accumulate(others[:, 1])

    def has_others(start: int, stop: int) -> bool:
        begun = np.searchsorted(others[:, 0], stop)
        return bool(begun and latest_stops[begun - 1] > start)

    stop_before = None
    for turn in _turns(own):
        items = [one.item for one in turn]
        start, stop = turn[0].start, max(one.stop for one in turn)
        interrupted = has_others(start + _SLACK, stop - _SLACK)
        follows = stop_before is not None and start - stop_before <= max_pause
        number += 1 if follows and not has_others(stop_before or 0, start) else 2
        line.starts[items] = [one.start for one in turn]
        line.stops[items] = [one.stop for one in turn]
        line.turns[items], line.turn_starts[items], line.turn_stops[items] = number, start, stop
        line.overlaps[items[1:]] = line.is_segment[items] = True
        line.interrupted[items] = interrupted
        stop_before = stop
    return number


def _turns(segments: list[_Segment]) -> Iterator[list[_Segment]]:
    turn, stop = segments[:1], segments[0].stop
    for one in segments[1:]:
        if one.start >= stop - _SLACK and one.stop > stop:
            yield turn
            turn = []
        turn.append(one)
        stop = max(stop, one.stop)
    yield turn
