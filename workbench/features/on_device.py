"""The features of a whole batch, in torch. A worker lays out the audio, and a device does the rest.

Nothing here waits for the device.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from workbench.arrays import Floats, Ints
from workbench.features.cmvn import MIN_STD, Scaling
from workbench.features.fbank import FFT, HOP, PRE_EMPHASIS, WINDOW, Filterbank

#: cuFFT makes a plan for each number of windows, so that is a multiple of the first. The second
#: bounds the memory of their spectra, to about 200 MB.
_WINDOWS_A_BLOCK, _WINDOWS_AT_ONCE = 2**11, 2**14
_FULL_SCALE = 2**15
#: So many samples stay in the processor's cache.
_PIECE = 2**15
Tensors = dict[str, Tensor]


class FrontEnd(ABC):
    """Clips lie end to end, each from a multiple of the hop, and every window is transformed.

    The *spans* count a clip's windows, then the few that straddle it and the next, and so on.
    """

    @property
    def width(self) -> int:
        """The frames that it makes of any clip, if that is fixed. The last is repeated for them."""
        return 0

    def takes(self, clip: Floats) -> bool:
        return True

    def real_frames(self, clip: Floats, count: int) -> int:
        """Of the `count` that are computed."""
        return count

    @property
    @abstractmethod
    def tables(self) -> dict[str, Floats]:
        """The window's `taper`, the `triangles` of FFT bins × mel bins, and any more."""

    @abstractmethod
    def padded(self, clip: Floats) -> Floats:
        """With all that its windows reach."""

    @abstractmethod
    def _logs(self, windows: Tensor, given: Tensors) -> Tensor: ...

    @abstractmethod
    def _normalized(self, x: Tensor, given: Tensors, span_of: Tensor) -> Tensor: ...

    def laid_out(self, clips: Sequence[Floats], most: Ints) -> tuple[Tensor, Ints]:
        """The samples and their spans. No clip gets more than its `most` frames."""
        clips = [self.padded(clip) for clip in clips]
        sizes = np.array([len(clip) for clip in clips])
        counts = np.minimum(most, np.maximum(0, 1 + (sizes - WINDOW) // HOP))
        hops = 1 + sizes // HOP
        hops[-1] += -hops.sum() % _WINDOWS_A_BLOCK
        starts, size = np.cumsum(hops[:-1]) * HOP, (int(hops.sum()) - 1) * HOP + WINDOW
        samples = _for_sending(size, torch.int16)  # handing a batch over costs by its bytes
        if not all(map(_put_in_16_bits, np.split(samples.numpy(), starts), clips)):
            samples = _for_sending(size, torch.float32)
            for place, clip in zip(np.split(samples.numpy(), starts), clips, strict=True):
                place[: len(clip)], place[len(clip) :] = clip, 0
        return samples, np.column_stack([counts, hops - counts]).ravel()

    def __call__(self, given: Tensors) -> Tensor:
        """A batch's inputs, from its `samples` and `spans`, the `tables`, and these places.

        `frames` is rows × positions × the frames that LFR stacks. Any `bands` are clips × mel bins.
        Both count from 1, with 0 for a mask or padding, and fractions are interpolated.
        """
        samples = given["samples"]
        with torch.autocast(samples.device.type, enabled=False):
            samples = samples if samples.is_floating_point() else samples.float() / _FULL_SCALE
            windows = samples.unfold(0, WINDOW, HOP)
            span_of = torch.repeat_interleave(given["spans"], output_size=len(windows))
            x = torch.cat([self._logs(part, given) for part in windows.split(_WINDOWS_AT_ONCE)])
            x = self._normalized(x, given, span_of)
            if "bands" in given:
                x = _sampled(F.pad(x, (1, 0)), given["bands"][span_of // 2], along_time=False)
            return _sampled(F.pad(x, (0, 0, 1, 0)), given["frames"], along_time=True).flatten(2)


@dataclass(frozen=True, eq=False)
class Filterbanks(FrontEnd):
    bank: Filterbank
    scaling: Scaling | None
    by_utterance: bool

    @property
    def tables(self) -> dict[str, Floats]:
        tables = dict(zip(("taper", "triangles"), self.bank.tables, strict=True))
        if self.scaling:
            tables["scaling"] = np.array([self.scaling.mean, self.scaling.std], np.float32)
        return tables

    def padded(self, clip: Floats) -> Floats:
        return self.bank.padded(clip)

    def _logs(self, windows: Tensor, given: Tensors) -> Tensor:
        if self.bank.kind == "centred":
            return _energies(windows, given, FFT).add_(1e-9).log_()
        windows = (windows - windows.mean(1, keepdim=True)).mul_(_FULL_SCALE)
        before = torch.cat([windows[:, :1], windows[:, :-1]], 1)
        windows = windows.sub_(before, alpha=PRE_EMPHASIS)
        return _energies(windows, given, FFT).clamp_(min=torch.finfo(torch.float32).eps).log_()

    def _normalized(self, x: Tensor, given: Tensors, span_of: Tensor) -> Tensor:
        if self.by_utterance:
            spans = given["spans"]
            x = x - x[(spans.cumsum(0) - spans)[span_of]]  # as `normalize_utterance` does
            x = x - _by_span(x, "mean", spans)[span_of]
            return x / _by_span(x * x, "mean", spans).sqrt().clamp(min=MIN_STD)[span_of]
        return (x - given["scaling"][0]) / given["scaling"][1] if self.scaling else x


@dataclass(frozen=True, eq=False)
class WhisperMels(FrontEnd):
    """Of the silence that fills a window, only the start is computed: its frames are all alike."""

    triangles: Floats
    window_samples: int

    @property
    def width(self) -> int:
        return self.window_samples // HOP

    def takes(self, clip: Floats) -> bool:
        return len(clip) <= self.window_samples

    def real_frames(self, clip: Floats, count: int) -> int:
        return -(-len(clip) // HOP)

    @property
    def tables(self) -> dict[str, Floats]:
        taper = np.hanning(WINDOW + 1)[:-1]
        return {"taper": taper.astype(np.float32), "triangles": self.triangles}

    def padded(self, clip: Floats) -> Floats:
        """With some silence after it, and then mirrored at both ends, in a single copy."""
        half, size = WINDOW // 2, min(len(clip) + WINDOW + HOP, self.window_samples)
        x = np.empty(size + WINDOW, np.float32)
        x[half : half + len(clip)], x[half + len(clip) :] = clip, 0
        x[:half], x[-half:] = x[WINDOW:half:-1], x[size + half - 2 : size - 2 : -1]
        return x

    def _logs(self, windows: Tensor, given: Tensors) -> Tensor:
        return _energies(windows, given, WINDOW).clamp_(min=1e-10).log10_()

    def _normalized(self, x: Tensor, given: Tensors, span_of: Tensor) -> Tensor:
        loudest = _by_span(x.amax(1, keepdim=True), "max", given["spans"])[span_of]
        return (torch.maximum(x, loudest - 8) + 4) / 4


def _energies(windows: Tensor, given: Tensors, size: int) -> Tensor:
    spectrum: Tensor = torch.fft.rfft(windows * given["taper"], size)
    return (spectrum.real.square() + spectrum.imag.square()) @ given["triangles"]


def _by_span(x: Tensor, reduction: str, spans: Tensor) -> Tensor:
    """Checking the spans would wait for the device."""
    return torch.segment_reduce(x, reduction, lengths=spans, unsafe=True)


def _sampled(x: Tensor, places: Tensor, *, along_time: bool) -> Tensor:
    def at(whole: Tensor) -> Tensor:
        return x[whole.long()] if along_time else x.gather(1, whole.long())

    if not places.is_floating_point():
        return at(places)
    share = places.frac().float()
    return at(places).lerp(at(places.ceil()), share[..., None] if along_time else share)


@np.errstate(invalid="ignore")
def _put_in_16_bits(place: NDArray[np.int16], clip: Floats) -> bool:
    """Returns whether that has changed no sample."""
    place[len(clip) :] = 0
    for first in range(0, len(clip), _PIECE):
        scaled = clip[first : first + _PIECE] * _FULL_SCALE
        piece = place[first : first + len(scaled)]
        piece[:] = scaled
        if (piece != scaled).any():
            return False
    return True


def _for_sending(size: int, dtype: torch.dtype) -> Tensor:
    """In a worker it is in shared memory from the start, as torch's own batches are."""
    if torch.utils.data.get_worker_info() is None:
        return torch.empty(size, dtype=dtype)
    return torch.empty(0, dtype=dtype).set_(torch.UntypedStorage._new_shared(size * dtype.itemsize))
