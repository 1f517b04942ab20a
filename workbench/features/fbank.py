"""Log mel filterbanks of 16 kHz audio, in NumPy: 25 ms windows every 10 ms."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Floats
from workbench.errors import require_between, require_choice, require_int
from workbench.units import SAMPLE_RATE

WINDOW, HOP, FFT = 400, 160, 512
PRE_EMPHASIS = 0.97
Count = TypeVar("Count", int, NDArray[np.int64])


def frames_of_samples(samples: ArrayLike, rate: ArrayLike = SAMPLE_RATE) -> NDArray[np.int64]:
    """The frames that Kaldi's filterbank makes of so many samples, once they are at 16 kHz."""
    scaled = np.asarray(samples, np.int64) * SAMPLE_RATE
    count = -(-scaled // np.asarray(rate, np.int64))  # rounded up
    return np.where(count > 0, np.maximum(1, 1 + (count - WINDOW) // HOP), 0)


def most_samples(frames: Count) -> Count:
    """The most samples that give no more than so many frames."""
    return frames * HOP + WINDOW - 1


def frames_of_seconds(seconds: ArrayLike) -> NDArray[np.int64]:
    """An upper bound on the frames of a duration, even one that was rounded to 10 ms."""
    frames: NDArray[np.int64] = np.ceil(np.round(np.asarray(seconds) * 100.0, 6)).astype(np.int64)
    return frames


@dataclass(frozen=True)
class Filterbank:
    """How audio becomes features.

    `kind` "kaldi" is Kaldi's ``compute-fbank-feats`` without dither. "centred" is the Efficient
    Conformer's front end: Hann windows centred on each hop, which gives up to three more frames.
    """

    bands: int = 80
    kind: Literal["kaldi", "centred"] = "kaldi"

    def __post_init__(self) -> None:
        require_between("bands", require_int("bands", self.bands), 1, 128)
        require_choice("filterbank kind", self.kind, ("kaldi", "centred"))

    @property
    def extra_frames(self) -> int:
        """The most frames that this makes beyond `frames_of_samples`."""
        return 3 if self.kind == "centred" else 0

    def __call__(self, audio: NDArray[Any]) -> Floats:
        """Frames × mel bins for mono 16 kHz samples between −1 and 1."""
        audio = np.asarray(audio, np.float32)
        if not len(audio):
            return np.empty((0, self.bands), np.float32)
        if self.kind == "centred":
            logs: Floats = np.log(self._energies(_windows(self.padded(audio))) + np.float32(1e-9))
            return logs
        windows = _windows(self.padded(audio) * np.float32(32768))  # Kaldi's 16-bit values
        windows = windows - windows.mean(axis=1, keepdims=True)
        windows[:, 1:] -= np.float32(PRE_EMPHASIS) * windows[:, :-1]
        windows[:, 0] *= np.float32(1 - PRE_EMPHASIS)
        return np.log(np.maximum(self._energies(windows), np.finfo(np.float32).eps))

    def padded(self, audio: Floats) -> Floats:
        """With all that its windows reach. Audio shorter than a window still gives one frame."""
        if not len(audio):
            return audio
        if self.kind == "centred":
            return np.pad(audio, WINDOW // 2, mode="reflect")
        return audio if len(audio) >= WINDOW else np.pad(audio, (0, WINDOW - len(audio)))

    @property
    def tables(self) -> tuple[Floats, Floats]:
        """The window's taper, and the weight of each FFT bin in each mel bin."""
        return _tables(self)

    def _energies(self, windows: Floats) -> Floats:
        taper, triangles = self.tables
        spectrum = np.fft.rfft(windows * taper, FFT)
        return np.asarray((spectrum.real**2 + spectrum.imag**2) @ triangles, np.float32)


def _windows(audio: Floats) -> Floats:
    return sliding_window_view(audio, WINDOW)[::HOP]


@functools.cache
def _tables(bank: Filterbank) -> tuple[Floats, Floats]:
    hertz = np.linspace(0, SAMPLE_RATE / 2, FFT // 2 + 1)
    if bank.kind == "kaldi":  # triangles on the mel axis, from 20 Hz
        taper = np.hanning(WINDOW) ** 0.85
        bins = np.log1p(hertz / 700)
        corners = np.linspace(np.log1p(20 / 700), bins[-1], bank.bands + 2)
    else:  # triangles on the hertz axis, from 0 Hz
        taper = np.hanning(WINDOW + 1)[:-1]
        bins = hertz
        corners = 700 * np.expm1(np.linspace(0, np.log1p(hertz[-1] / 700), bank.bands + 2))
    rising = (bins[:, None] - corners[:-2]) / np.diff(corners)[:-1]
    falling = (corners[2:] - bins[:, None]) / np.diff(corners)[1:]
    triangles = np.maximum(0, np.minimum(rising, falling))
    return taper.astype(np.float32), triangles.astype(np.float32)
