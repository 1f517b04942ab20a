"""How far an input may be from its declared length. The loader and `check` both ask here."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.corpus.sources import LENGTH_TOLERANCE, Source

#: An item may always be this many frames short: 0.1 s of rounding, and the last window.
USUAL_SHORTFALL = 12
#: A duration may count a codec's delay and padding…
_PADDING_SECONDS = 0.25
#: …or come from the bit rate, which is off by up to this share.
_ESTIMATE_SHARE = 0.01
#: Kaldi lets a segment end half a second after its recording. The rest is the last window.
_OVERSHOOT_SECONDS = 0.52
#: So many items tell whether lengths were rounded to whole seconds.
_WITNESSES = 16


@dataclass(frozen=True, eq=False)
class Tolerance:
    source: Source
    #: Each item's row of the source; None where that is its own number.
    rows: Ints | None
    declared: Ints
    frame_shift: float
    #: What the filterbank adds to the frames that a header or a count of samples gives.
    extra_frames: int
    #: In a mixture, each item's corpus.
    members: NDArray[Any] | None
    _witnesses: dict[int, dict[int, bool]] = field(default_factory=dict)

    def counted(self, frames: int) -> int:
        return frames and frames + self.extra_frames

    def allows(self, i: int, frames: int) -> bool:
        """Whether item `i` can be loaded with so many frames. Any beyond its length are cut off."""
        declared = int(self.declared[i])
        short = declared - self.counted(frames)
        if short <= USUAL_SHORTFALL:
            return short >= -LENGTH_TOLERANCE
        return self._explains(i, declared, short)

    def _explains(self, i: int, declared: int, short: int) -> bool:
        seconds = short * self.frame_shift
        if 2 * short < declared:
            if seconds <= _PADDING_SECONDS or short <= _ESTIMATE_SHARE * declared:
                return True
            header = self._header(i) if seconds <= _OVERSHOOT_SECONDS else None
            if header and header.segment:
                return True
        whole = (declared - self.extra_frames) % self._second == 0
        return whole and short < declared and short <= self._second + 1 and self._is_rounded_for(i)

    @property
    def _second(self) -> int:
        return max(1, round(1 / self.frame_shift))

    def _header(self, i: int) -> Source.Header | None:
        with contextlib.suppress(Exception):  # an item that cannot be read tells nothing
            return self.source.header(i if self.rows is None else int(self.rows[i]))
        return None

    def _is_rounded_for(self, i: int) -> bool:
        """Clips that were cut to whole seconds have whole lengths too, but theirs are exact."""
        member = 0 if self.members is None else int(self.members[i])
        if member not in self._witnesses:
            self._witnesses[member] = self._sampled(member)
        others = [rounded for k, rounded in self._witnesses[member].items() if k != i]
        return any(others) and 2 * sum(others) >= len(others)

    def _sampled(self, member: int) -> dict[int, bool]:
        """For a few items that declare whole seconds: whether it takes rounding to explain that."""
        lengths = self.declared - self.extra_frames
        whole = (lengths > 0) & (lengths % self._second == 0)
        items = np.flatnonzero(whole if self.members is None else whole & (self.members == member))
        found = {}
        for i in items[:: len(items) // _WITNESSES + 1].tolist():
            header = self._header(i)
            if header is None:
                continue
            short = int(lengths[i]) - header.frames
            if abs(short) <= self._second + 1:
                found[i] = not -LENGTH_TOLERANCE <= short <= USUAL_SHORTFALL
        return found
