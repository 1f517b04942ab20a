"""How long a stored frame lasts, which need not be 10 ms."""

import numpy as np

from workbench.arrays import Reals
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError
from workbench.units import USUAL_SHIFT

_SAMPLED = 5
_COMMON_SHIFTS = (0.005, 0.008, 0.0125, 0.016, 0.02, 0.025, 0.03, 0.04, 0.06, 0.08)


def scale_between(values: Reals, seconds: Reals) -> float | None:
    """How many of `values` make a second, if two columns agree on that for most items."""
    scales = values[both] / seconds[both] if (both := (values > 0) & (seconds > 0)).any() else [0]
    low, median, high = np.quantile(scales, [0.25, 0.5, 0.75]).tolist()
    return float(median) if high < 1.1 * low else None


def shift_between(frames: Reals, seconds: Reals) -> float:
    """The seconds of a frame. A window that is not padded takes a frame or two off each count."""
    scale = scale_between(frames + 1, seconds) or 0
    if not 5 < scale < 250 or 90 < scale < 110:
        return USUAL_SHIFT
    nearest = min(_COMMON_SHIFTS, key=lambda shift: abs(shift * scale - 1))
    return nearest if abs(nearest * scale - 1) < 0.03 else round(1 / scale, 5)


def sampled_frames(source: Source, usable: Reals) -> Reals:
    """Frames from the headers of a few rows where `usable` is above 0, and NaN for the rest."""
    frames, rows = np.full(len(usable), np.nan), np.flatnonzero(usable > 0)
    for row in rows[:: len(rows) // _SAMPLED + 1].tolist():
        try:
            frames[row] = (source.header(row) or Source.Header(0)).frames
        except WorkbenchError:
            continue
    return frames


def sampled_seconds(source: Source, usable: Reals) -> Reals:
    """The same for audio, in seconds, with the two frames that its last window takes off."""
    return (sampled_frames(source, usable) + 2) / 100
