"""Noise and reverberation, from corpora of noises and of rooms' impulse responses."""

import math
from collections import OrderedDict

import numpy as np

from workbench.arrays import Floats
from workbench.corpus.corpus import Corpus
from workbench.corpus.recordings import read_excerpt
from workbench.errors import AugmentError, WorkbenchError
from workbench.features.fbank import HOP
from workbench.features.levels import gain_for, power_of

#: Clips of up to 30 s are read whole, and kept. Of a longer noise, only what is needed is read.
_SHORT_FRAMES = 3000
_KEPT_BYTES = 64 * 10**6
_TRIES = 20


class Sounds:
    """Random clips of a corpus, by any weights that it has. `name` is its argument of `Augment`."""

    def __init__(self, corpus: Corpus, name: str) -> None:
        self._corpus, self._name = corpus, name
        lengths, mixture = corpus.input_lengths, corpus.mixture
        self._parts, self._shares = [np.flatnonzero(lengths)], None
        if mixture and mixture.is_weighted:
            self._shares = mixture.shares(mixture.totals(lengths))
            own = (mixture.members == k for k in range(len(self._shares)))
            self._parts = [np.flatnonzero(members * lengths) for members in own]
        self._kept: OrderedDict[int, Floats] = OrderedDict()
        self._bytes = 0

    def __reduce__(self) -> tuple[type, tuple[Corpus, str]]:
        return type(self), (self._corpus, self._name)

    def whole(self, rng: np.random.Generator) -> Floats:
        return self._clip(self._item(rng))

    def excerpt(self, size: int, rng: np.random.Generator) -> Floats:
        """So many samples from anywhere in one clip, and if possible not of digital silence."""
        for _ in range(_TRIES):
            samples = self._excerpt(self._item(rng), rng.random(), size)
            if samples.any():
                break
        return samples

    def _item(self, rng: np.random.Generator) -> int:
        items = self._parts[0]
        if len(self._parts) > 1:
            items = self._parts[rng.choice(len(self._parts), p=self._shares)]
        return int(items[rng.integers(len(items))])

    def _excerpt(self, item: int, place: float, size: int) -> Floats:
        """A clip that is too short is repeated."""
        frames = self._corpus.input_lengths.item(item)
        if frames > _SHORT_FRAMES and frames * HOP > size:
            clip = self._read(item, (int(place * (frames * HOP - size)), size))
            return clip if len(clip) == size else np.resize(clip, size)
        clip = self._clip(item)
        if len(clip) < size:
            return np.resize(np.roll(clip, int(place * len(clip))), size)
        return clip[int(place * (len(clip) - size + 1)) :][:size]

    def _clip(self, item: int) -> Floats:
        if item not in self._kept:
            while self._bytes > _KEPT_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes
            self._kept[item] = self._read(item)
            self._bytes += self._kept[item].nbytes
        return self._kept[item]

    def _read(self, item: int, part: tuple[int, int] | None = None) -> Floats:
        try:
            return read_excerpt(self._corpus, item, *part) if part else self._corpus.audio(item)
        except WorkbenchError as error:
            raise AugmentError(f"cannot read the augmentation's {self._name}: ", error) from error


def with_noise(speech: Floats, noise: Floats, snr: float) -> Floats:
    """`snr` is in decibels, between the mean powers of the two."""
    return speech + noise * np.float32(gain_for(power_of(speech), noise, snr))


def reverberated(speech: Floats, response: Floats) -> Floats:
    """As long and as loud as before. The direct sound stays where it was, and so do timestamps."""
    if not response.any():
        return speech
    direct = int(np.abs(response).argmax())
    response = response[: direct + len(speech)]
    # Overlap-add, in blocks that stay in the processor's cache.
    size = 2 ** math.ceil(math.log2(min(3 * len(response) + 4096, len(speech) + len(response))))
    step = size - len(response) + 1
    blocks = np.pad(speech, (0, -len(speech) % step)).reshape(-1, step)
    parts = np.fft.irfft(np.fft.rfft(blocks, size) * np.fft.rfft(response, size), size)
    wet = np.zeros(len(blocks) * step + size, np.float32)
    for number, part in enumerate(parts):
        wet[number * step :][:size] += part
    wet = wet[direct:][: len(speech)]
    return wet * np.float32(gain_for(power_of(speech), wet, 0))
