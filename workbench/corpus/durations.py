"""How long an item of so many frames lasts: the one rule from frames to seconds."""

from typing import Any, NamedTuple

import numpy as np

from workbench.corpus.origin import Origin
from workbench.corpus.sources import Kind
from workbench.features.fbank import HOP, WINDOW
from workbench.units import SAMPLE_RATE, USUAL_SHIFT


class Timing(NamedTuple):
    """An item lasts its frames × `shift`, and an *overhang* that no frame counts. In seconds.

    Kaldi's filterbank counts whole windows of 25 ms every 10 ms, so it leaves 15 to 25 ms over.
    """

    shift: float = USUAL_SHIFT
    mean_overhang: float = 0.0
    most_overhang: float = 0.0

    def seconds(self, frames: Any) -> Any:
        """How long items of these lengths last on average. One without frames lasts no time."""
        return np.maximum(0, frames / (1 / self.shift) + self.mean_overhang) * (frames > 0)

    def most_seconds(self, frames: Any) -> Any:
        """The longest durations that give no more than so many frames."""
        return frames / (1 / self.shift) + self.most_overhang

    def with_extra_frames(self, frames: int) -> "Timing":
        """For the same items under a filterbank that makes so many more frames of each."""
        extra = frames * self.shift
        return Timing(self.shift, self.mean_overhang - extra, self.most_overhang - extra)


#: The unit of an `Origin` whose stored frames have a window centred on each hop.
CENTRED_FRAMES = "centred frames"
_WHOLE_WINDOWS = Timing(USUAL_SHIFT, (WINDOW - HOP / 2) / SAMPLE_RATE, (WINDOW - 1) / SAMPLE_RATE)


def timing_of(origin: Origin, kind: Kind | None, shift: float) -> Timing:
    """By what the lengths were counted from. Where that is unknown, nothing is added."""
    if origin.unit in ("seconds", "milliseconds", "minutes"):
        return Timing(shift)
    if origin.unit == CENTRED_FRAMES:
        return Timing(shift, -shift / 2, -1 / SAMPLE_RATE)
    if (origin.input, origin.length) == ("features", "num_frames"):
        # Lhotse rounds a duration to the nearest frame.
        return Timing(shift, 0.0, shift / 2 - 1 / SAMPLE_RATE)
    from_samples = kind == "audio" or origin.unit == "samples"
    # Kaldi, ESPnet, fairseq and `cache_features` all store the frames of whole windows.
    from_files = kind == "features" and origin != Origin()
    if shift == USUAL_SHIFT and (from_samples or from_files):
        return _WHOLE_WINDOWS
    return Timing(shift)
