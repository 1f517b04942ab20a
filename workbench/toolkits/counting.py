"""What a corpus's input lengths are in the seconds and samples that toolkits count."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Items
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import Timing
from workbench.units import FRAMES_A_SECOND, SAMPLE_RATE

#: An utterance lasts up to one window longer than its frames say.
SLACK_FRAMES = 3


class Units(NamedTuple):
    frames_a_second: float = FRAMES_A_SECOND
    #: The field or file that gave the lengths and their rate, if it counted samples.
    samples_field: str = ""
    sample_rate: int = SAMPLE_RATE
    #: The corpus's; empty where a duration is taken to be frames / `frames_a_second`.
    timings: tuple[Timing, ...] = ()

    @classmethod
    def of(cls, corpus: Corpus) -> "Units":
        origin, units = corpus.origin, cls(1 / corpus.frame_shift)
        if set(corpus.timings) != {Timing(corpus.frame_shift)}:
            units = units._replace(timings=corpus.timings)
        if origin.unit != "samples":
            return units
        rate = origin.sample_rate or SAMPLE_RATE
        return units._replace(samples_field=origin.length, sample_rate=rate)

    def frames_of(self, seconds: float) -> int:
        """Of a budget. For the edge of a bucket, see `frames_within`."""
        return max(1, int(round(seconds * self.frames_a_second, 6)))

    def edge_above(self, frames: int) -> float:
        """The seconds that part items of so many frames from longer ones."""
        if not self.timings:
            return frames / self.frames_a_second
        longest = min(timing.most_seconds(frames) for timing in self.timings)
        # The next microsecond, which is no whole sample: no duration lies on it.
        return max(1, math.floor(round(longest * 1e6, 3)) + 1) / 1e6

    def frames_within(self, edge: float) -> int:
        """The longest length whose items pass under this edge."""
        if not self.timings:
            return self.frames_of(edge)
        frames = max((edge - timing.most_overhang) / timing.shift for timing in self.timings)
        return max(1, int(round(frames, 6)))


@dataclass(frozen=True, eq=False)
class ItemsWithUnits(Items):
    """Items that know their units, since a strategy forms batches without seeing the corpus."""

    units: Units = Units()  # noqa: RUF009
    #: Each item's true duration, if the units have timings.
    seconds: Reals | None = None


def units_of(items: Items) -> Units:
    return items.units if isinstance(items, ItemsWithUnits) else Units()


def durations_of(items: Items) -> Reals:
    if isinstance(items, ItemsWithUnits) and items.seconds is not None:
        return items.seconds
    return items.input_lengths / units_of(items).frames_a_second


def scaled_lengths(items: Items, scale: float) -> Ints:
    """The input lengths as they are, or in samples if a frame counts for `scale` of those."""
    units, frames = units_of(items), items.input_lengths
    exact = durations_of(items) * units.frames_a_second if units.timings and scale != 1 else frames
    lengths: Ints = np.round(exact * scale).astype(np.int64)
    return lengths
