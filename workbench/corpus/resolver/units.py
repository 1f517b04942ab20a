"""The unit of a length: by its name, by one check against durations or headers, or an error."""

import math
from typing import NamedTuple

import numpy as np

from workbench.arrays import Reals
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.sources import MAX_LENGTH, Source
from workbench.errors import WorkbenchError
from workbench.features.fbank import frames_of_samples, frames_of_seconds
from workbench.messages import Option
from workbench.units import USUAL_RATES, USUAL_SHIFT

#: No corpus has a median of so many frames, or of so few samples.
SURELY_SAMPLES = 12_000
_SAMPLED = 5
_COMMON_SHIFTS = (0.005, 0.008, 0.0125, 0.016, 0.02, 0.025, 0.03, 0.04, 0.06, 0.08)
#: In a shape, a second dimension up to this is audio channels, and beyond the next it is features.
_FEW_CHANNELS, _MOST_CHANNELS = 8, 64
_BYTES_A_SECOND = np.outer(USUAL_RATES, [2, 4]).ravel()
_PLACEHOLDERS = np.outer([2**31, 2**32], 1 / _BYTES_A_SECOND).ravel()


class Usual(NamedTuple):
    """The unit of a field that nothing could check, if its median lies in this range."""

    #: What its name suggests, as in `names.LENGTHS`; or "length of audio" beside audio files.
    suggested: str
    #: Whether its values are whole numbers.
    whole: bool
    low: float
    high: float
    unit: str


USUAL_UNITS = (
    Usual("seconds", True, 0, 600, "seconds"),
    Usual("seconds", False, 0, 7_200, "seconds"),  # whole talks and meetings
    Usual("frames", True, 0, 6_000, "frames"),
    Usual("frames", False, 0, math.inf, "frames"),  # which is refused, as frames are whole
    Usual("frames", True, SURELY_SAMPLES, math.inf, "samples"),  # as in fairseq
    Usual("length", False, 0, 600, "seconds"),
    Usual("length", True, 0, 3_000, "frames"),
    Usual("length", True, SURELY_SAMPLES, math.inf, "samples"),
    # Beside audio, smaller numbers are as likely to be seconds, and larger ones milliseconds.
    Usual("length of audio", False, 0, 600, "seconds"),
    Usual("length of audio", True, 40, 1_000, "frames"),
    Usual("length of audio", True, SURELY_SAMPLES, math.inf, "samples"),
)


def usual_unit(manifest: Manifest, name: str, values: Reals, suggested: str) -> str:
    usable = values[(values > 0) & ~is_placeholder(values)]
    if not len(usable):
        return "frames" if suggested == "frames" else "seconds"
    median, whole = float(np.median(usable)), is_whole(values)
    for usual in USUAL_UNITS:
        is_its_row = usual.suggested == suggested and usual.whole == whole
        if is_its_row and usual.low <= median <= usual.high:
            return usual.unit
    raise unknown_unit(manifest, name, values)


def unknown_unit(manifest: Manifest, name: str, values: Reals) -> WorkbenchError:
    median = np.nanmedian(values)
    return WorkbenchError(
        f"{manifest}: cannot tell the unit of {name}, whose median is {median:,.0f}; pass ",
        Option("unit", "seconds"),
        ", or milliseconds, frames or samples",
    )


def unit_of_shapes(lengths: Reals, widths: Reals) -> str:
    """Whether ESPnet's shapes are samples × channels or frames × features."""
    median = np.median(lengths[lengths > 0]) if (lengths > 0).any() else math.inf
    width = np.nan_to_num(widths).max(initial=1)
    if width > _FEW_CHANNELS:
        return "samples" if width <= _MOST_CHANNELS and median >= SURELY_SAMPLES else "frames"
    return "samples" if median > 3_000 else "frames"


def is_whole(values: Reals) -> bool:
    return not (np.floor(values) < values).any()


def is_placeholder(seconds: Reals) -> np.ndarray:
    """Durations that come from the made-up size in the header of a piped WAV, as 67108.73 does."""
    found: np.ndarray = seconds > _PLACEHOLDERS.min() - 1
    found[found] = np.isclose(seconds[found, None], _PLACEHOLDERS, rtol=1e-5).any(axis=1)
    return found


def per_second(unit: str, rate: float | Reals) -> float | Reals:
    return {"seconds": 1, "frames": 100, "milliseconds": 1000, "minutes": 1 / 60}.get(unit, rate)


def to_frames(
    manifest: Manifest, name: str, values: Reals, unit: str, rate: float | Reals
) -> Reals:
    """Lengths in frames or tokens, with NaN where the value is blank."""
    if unit in ("frames", "tokens", "samples"):
        fix = f"{unit} are whole numbers; if these are times, pass ", Option("unit", "seconds")
        manifest.refuse(np.floor(values) < values, name, *fix)
    seconds = values / (100 if unit == "tokens" else per_second(unit, rate))
    too_many = f"that is too many {unit}; correct it, or pass ", Option("unit")
    manifest.refuse(seconds > MAX_LENGTH // 100, name, *too_many)
    if unit in ("frames", "tokens"):
        return values
    if unit == "samples":
        frames = frames_of_samples(np.nan_to_num(values), rate)
    else:
        frames = frames_of_seconds(np.nan_to_num(seconds))
    return np.where(np.isnan(values), np.nan, frames)


def sampled_frames(source: Source, usable: np.ndarray) -> Reals:
    """The header check: the frames of a few of the usable rows, and NaN for the rest."""
    frames, rows = np.full(len(usable), np.nan), np.flatnonzero(usable)
    for row in rows[:: len(rows) // _SAMPLED + 1].tolist():
        try:
            frames[row] = (source.header(row) or Source.Header(0)).frames
        except WorkbenchError:
            continue
    return frames


def sampled_seconds(source: Source, usable: np.ndarray) -> Reals:
    """The same in seconds, with the two frames that the last window takes off audio."""
    return (sampled_frames(source, usable) + 2 * (source.kind == "audio")) / 100


def scale_between(values: Reals, seconds: Reals) -> float | None:
    """How many of `values` make a second, if the two agree on that for most items."""
    both = (values > 0) & (seconds > 0)
    if not both.any():
        return None
    low, median, high = np.quantile(values[both] / seconds[both], [0.25, 0.5, 0.75]).tolist()
    return float(median) if high < 1.1 * low else None


def unit_at(scale: float | None, rate: float) -> str | None:
    """The unit of which about so many make a second."""
    for unit in ("seconds", "frames", "milliseconds", "samples") if scale else ():
        if 0.8 < scale / per_second(unit, rate) < 1.25:  # type: ignore[operator]
            return unit
    return None


def usual_rate(scale: float | None) -> int | None:
    return next((rate for rate in USUAL_RATES if abs((scale or 0) / rate - 1) < 0.02), None)


def shift_between(frames: Reals, seconds: Reals) -> float:
    """The seconds of a frame. A window that is not padded takes a frame or two off each count."""
    scale = scale_between(frames + 1, seconds) or 0
    if not 5 < scale < 250 or 90 < scale < 110:
        return USUAL_SHIFT
    nearest = min(_COMMON_SHIFTS, key=lambda shift: abs(shift * scale - 1))
    return nearest if abs(nearest * scale - 1) < 0.03 else round(1 / scale, 5)
