"""Telling frames from samples, seconds and milliseconds, whatever the column is called."""

import math
import unicodedata

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Reals, Strings
from workbench.corpus.manifests.builder import is_placeholder
from workbench.corpus.manifests.frame_shift import sampled_frames
from workbench.corpus.manifests.lengths import per_second
from workbench.corpus.manifests.manifest import Manifest
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.units import USUAL_RATES

#: Speech runs at about this many letters a second. A Chinese character or a kana counts as three.
_CHARACTERS_A_SECOND = 12
#: A median beyond these makes the unit in a column's name doubtful.
_LONGEST_MEDIAN = {"seconds": 600, "frames": 6_000, "length": 3_000}
#: No corpus has a median of so many frames, or of so few samples.
SURELY_SAMPLES = 12_000
#: Durations with decimals are seconds up to this median, which whole talks and meetings can reach.
_LONGEST_RECORDING = 7_200
#: Shorter transcripts are keywords or labels, which say little about the length of their clip.
_SENTENCE_CHARACTERS = 15
#: In a shape, a second dimension up to this is audio channels, and beyond the next it is features.
_FEW_CHANNELS, _MOST_CHANNELS = 8, 64


def usual_rate(scale: float | None) -> int | None:
    return next((rate for rate in USUAL_RATES if abs((scale or 0) / rate - 1) < 0.02), None)


def unit_of_shapes(lengths: Reals, widths: Reals) -> str:
    """Whether ESPnet's shapes are samples × channels or frames × features."""
    median = np.median(lengths[known]) if (known := lengths > 0).any() else math.inf
    width = np.nan_to_num(widths).max(initial=1)
    if width > _FEW_CHANNELS:
        return "samples" if width <= _MOST_CHANNELS and median >= SURELY_SAMPLES else "frames"
    return "samples" if median > _LONGEST_MEDIAN["length"] else "frames"


def infer_unit(
    manifest: Manifest,
    name: str,
    values: Reals,
    named: str,
    rate: float,
    source: Source | None,
    texts: Strings | None,
) -> tuple[str, str]:
    """The unit of a column whose name suggests `named` ("length" if nothing), and the evidence."""
    usable = (values > 0) & ~is_placeholder(values)
    if not usable.any():
        return "seconds" if named == "length" else named, ""
    median, whole = float(np.median(values[usable])), not (values % 1 > 0).any()
    default = named if named != "length" else "frames" if whole else "seconds"
    units = ["seconds", "milliseconds", *(["frames", "samples"] if whole else [])]
    scales = {unit: float(per_second(unit, rate)) for unit in units}

    if source and (measured := _measured_scale(values, usable, source)):
        unit = _nearest(scales, measured, 1.25)
        if unit:
            return unit, "" if unit == named else ", which agrees with the files' headers"
    characters, spoken = _spoken_scale(values, usable, texts)
    suits = ", which suits the lengths of the transcripts"
    if median <= _LONGEST_MEDIAN["seconds" if default == "seconds" else named]:
        # A bare "length" of 4 or of 2,500 is not frames if the clip holds one sentence.
        if named == "length" and source and characters >= _SENTENCE_CHARACTERS:
            unit = _nearest(scales, spoken, 2) or default
            return unit, "" if unit == default else suits
        return default, ""
    if named == "seconds":  # nobody calls a count of frames a duration
        scales.pop("frames", None)
    if unit := _nearest(scales, spoken, 4):
        return unit, suits
    if default == "frames" and median >= SURELY_SAMPLES and whole:
        return "samples", ", as they are too large for frames"
    if named == "frames" or (named == "seconds" and not whole and median <= _LONGEST_RECORDING):
        return named, f", so the median item lasts {median / scales.get(named, 100) / 60:.0f} min"
    raise WorkbenchError(
        f"{manifest}: cannot tell the unit of {name}, whose median is {median:,.0f}; pass ",
        Option("unit", "seconds"),
        ", or milliseconds, frames or samples",
    )


def _spoken_scale(
    values: Reals, usable: NDArray[np.bool_], texts: Strings | None
) -> tuple[float, float]:
    """The median letters of some transcripts, and units a second if they are said at usual pace."""
    rows = np.flatnonzero(usable)
    rows = rows[:: len(rows) // 200 + 1]
    said = [] if texts is None else texts[rows].tolist()
    letters = np.array([_letters(text) for text in said], np.float64)
    if not (spoken := letters > 0).any():
        return 0, 0
    pace = np.median(values[rows][spoken] / letters[spoken])
    return float(np.median(letters[spoken])), float(pace * _CHARACTERS_A_SECOND)


def _letters(text: str) -> float:
    """0 for a stand-in such as "-"."""
    start = text[:200]
    if not any(map(str.isalnum, start)):
        return 0
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in start)
    return len(text) * (1 + 2 * wide / len(start))


def _measured_scale(values: Reals, usable: NDArray[np.bool_], source: Source) -> float | None:
    """Units a second, by the headers of a few items."""
    scales = 100 * values / (sampled_frames(source, usable.astype(float)) + 1)
    scales = scales[~np.isnan(scales)]
    # Items that are parts of longer recordings give scales that differ from each other.
    return float(np.median(scales)) if len(scales) and max(scales) < 1.25 * min(scales) else None


def _nearest(scales: dict[str, float], scale: float, factor: float) -> str | None:
    if not 0 < scale < math.inf:
        return None
    errors = {unit: abs(math.log(scale) - math.log(value)) for unit, value in scales.items()}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < math.log(factor) else None
