"""How far an input may be from its declared length, and a batch's inputs held to that.

The loader and `check` both ask here.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.corpus.sources import LENGTH_TOLERANCE, Source
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP, WINDOW, most_samples
from workbench.storage.kaldi_fast import UnreadMatrix, loaded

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
Features = NDArray[Any] | UnreadMatrix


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


def frames_in(samples: Floats) -> int:
    """As `frames_of_samples`, without NumPy's cost for a single clip."""
    return max(1, 1 + (len(samples) - WINDOW) // HOP) if len(samples) else 0


@dataclass(frozen=True)
class InputChecker:
    """It refuses an input that is too far from its declared length, and cuts the others to it."""

    corpus_name: str
    id_of: Callable[[int], str]
    tolerance: Tolerance

    def clips(self, items: Ints, clips: list[Floats]) -> list[Floats]:
        for i, x in zip(items.tolist(), clips, strict=True):
            self._require_fit(i, frames_in(x))
        declared = self.tolerance.declared[items].tolist()
        return [x[: most_samples(most)] for x, most in zip(clips, declared, strict=True)]

    def matrices(self, items: Ints, matrices: list[Features]) -> list[Features]:
        declared = self.tolerance.declared[items].tolist()
        checked = []
        for i, x, most in zip(items.tolist(), matrices, declared, strict=True):
            if isinstance(x, UnreadMatrix):
                x = UnreadMatrix(*x[:-1], check=functools.partial(self._require_finite, i))
            else:
                self._require_finite(i, x)
            if not 0 <= most - x.shape[0] <= USUAL_SHORTFALL:
                self._require_fit(i, x.shape[0])
                x = loaded(x)[:most]
            checked.append(x)
        return checked

    def _require_finite(self, i: int, x: NDArray[Any]) -> None:
        if not np.isfinite(x).all():
            frame = np.isfinite(x).all(axis=1).argmin()
            raise WorkbenchError(
                f"item {self.id_of(i)} holds NaN or infinity, in frame {frame:,} of its features "
                f"in {self.corpus_name}; compute them again, or drop it with "
                "wb.clean(corpus, decode=True)"
            )

    def _require_fit(self, i: int, frames: int) -> None:
        if self.tolerance.allows(i, frames):
            return
        frames, declared = self.tolerance.counted(frames), int(self.tolerance.declared[i])
        fix = "correct its length"
        if frames < declared:
            fix = f"copy it again if it was cut short, {fix}"
        raise WorkbenchError(
            f"item {self.id_of(i)} has {frames:,} frames, but {self.corpus_name} declares "
            f"{declared:,}; {fix}, or drop it with wb.clean(corpus, decode=True)"
        )
