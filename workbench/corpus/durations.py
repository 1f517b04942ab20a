"""What a corpus's lengths were counted from, and so how long an item of so many frames lasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.corpus.sources import Kind
from workbench.errors import some
from workbench.features.fbank import HOP, WINDOW
from workbench.units import SAMPLE_RATE, USUAL_SHIFT


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The field or file that gave each part of an item, as it is written there; "" if none did.

    Attributes:
        unit: that of the lengths as they were written, such as "samples" or "seconds".
        sample_rate: in Hz, where lengths were in samples and all had the same rate; else 0.
    """

    input: str = ""
    channel: str = ""
    length: str = ""
    unit: str = ""
    sample_rate: int = 0
    target: str = ""
    #: The fields that did not become columns, for their size.
    large_fields: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence["Origin"]) -> "Origin":
        """Where the parts differ, it lists what they had."""
        if cls() in parts:
            return cls()

        def listed(name: str) -> str:
            return some([*dict.fromkeys(filter(None, (getattr(x, name) for x in parts)))], most=3)

        rates = {part.sample_rate for part in parts}
        fields: dict[str, Any] = {
            x: listed(x) for x in ("input", "channel", "length", "unit", "target")
        }
        return cls(sample_rate=rates.pop() if len(rates) == 1 else 0, **fields)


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
