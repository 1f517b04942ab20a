"""SpecAugment, stretching and warping, as the places that an item's features are taken from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats

MASKED = -1
Places = NDArray[Any]


class Distortion(NamedTuple):
    """For each new frame and each new mel bin, its place among the old ones, or `MASKED`.

    Whole numbers are their own places. Fractions are interpolated linearly.
    """

    times: Places
    bands: Places

    def __call__(self, x: Floats) -> Floats:
        x = np.array(x, np.float32)
        if self.times.dtype.kind == "f":
            x = _sample(x, self.times)
        if self.bands.dtype.kind == "f":
            x = _sample(x.T, self.bands).T
        x[:, self.bands == MASKED] = x[self.times == MASKED] = 0
        return x


#: Draws one for so many frames and mel bins.
Distort = Callable[[int, int], Distortion]


def _sample(x: Floats, places: Places) -> Floats:
    below = places.astype(np.intp)
    low, high = x.take(below, axis=0, mode="clip"), x.take(below + 1, axis=0, mode="clip")
    mixed: Floats = low + (high - low) * (places - below).astype(np.float32)[:, None]
    return mixed


def mask(places: Places, count: int, widest: int, rng: np.random.Generator) -> None:
    for size, place in rng.random((count, 2)).tolist():
        width = int(size * (min(widest, len(places)) + 1))
        start = int(place * (len(places) - width + 1))
        places[start : start + width] = MASKED
