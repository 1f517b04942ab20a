"""Training-time augmentation of one utterance's features: stretching and SpecAugment."""

from dataclasses import dataclass

import numpy as np

from workbench.arrays import Floats
from workbench.errors import require_between, require_int


@dataclass(frozen=True, kw_only=True)
class Augment:
    """SpecAugment, with optional stretching in time and frequency. Masks are filled with 0.

    Args:
        band_masks: how many runs of mel bins to mask.
        band_width: the most mel bins in one such mask.
        time_masks: how many runs of frames to mask.
        time_share: the longest such mask, as a share of the utterance.
        stretch: durations are scaled by a factor between 1/stretch and stretch. A loader plans
            for the longest outcome, so its budget stays a cap.
        warp: the frequency axis is scaled by up to this share either way, as by another speaker.
    """

    band_masks: int = 0
    band_width: int = 27
    time_masks: int = 0
    time_share: float = 0.05
    stretch: float = 1.0
    warp: float = 0.0

    def __post_init__(self) -> None:
        for name in ("band_masks", "band_width", "time_masks"):
            require_int(name, getattr(self, name), 0)
        require_between("time_share", self.time_share, 0, 1)
        require_between("stretch", self.stretch, 1, 2)
        require_between("warp", self.warp, 0, 0.5)

    def __call__(self, x: Floats, rng: np.random.Generator) -> Floats:
        x = np.array(x, np.float32)
        if not x.size:
            return x
        if self.stretch > 1:
            frames = max(1, int(len(x) * self.stretch ** rng.uniform(-1, 1)))
            x = _sample(x, np.arange(frames) * (len(x) / frames))
        if self.warp:
            scale = 1 + rng.uniform(-self.warp, self.warp)
            x = _sample(x.T, np.arange(x.shape[1]) * scale).T
        _mask(x.T, self.band_masks, self.band_width, rng)
        _mask(x, self.time_masks, int(self.time_share * len(x)), rng)
        return x


def _sample(x: Floats, positions: np.ndarray) -> Floats:
    """Rows of `x` at fractional positions, interpolated linearly."""
    below = positions.astype(np.intp)
    low, high = x.take(below, axis=0, mode="clip"), x.take(below + 1, axis=0, mode="clip")
    mixed: Floats = low + (high - low) * (positions - below).astype(np.float32)[:, None]
    return mixed


def _mask(x: Floats, count: int, widest: int, rng: np.random.Generator) -> None:
    for size, place in rng.random((count, 2)).tolist():
        width = int(size * (min(widest, len(x)) + 1))
        start = int(place * (len(x) - width + 1))
        x[start : start + width] = 0
