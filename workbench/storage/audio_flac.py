"""FLAC files. Mono with 16 bits, as most corpora are, has a quicker decoder than libsndfile."""

import contextlib

import miniaudio

from workbench.arrays import Floats
from workbench.storage.audio_bytes import AudioBytes, Decoder, pcm16_samples
from workbench.storage.audio_sndfile import Sndfile

_MONO_16_BITS = 15
_MOST_SAMPLES = 1 << 25


class _Miniaudio(Decoder):
    """libsndfile takes 1.5 times as long on a whole clip, and gives the same samples."""

    channels, holds_floats = 1, False

    def __init__(self, file: AudioBytes, rate: int, length: int) -> None:
        self._file, self.rate, self._length = file, rate, length

    def length(self) -> int:
        return self._length

    def read(self, first: int, count: int, channel: int) -> Floats:
        if first == 0 and self._length <= 1.5 * count:
            with contextlib.suppress(miniaudio.MiniaudioError):
                pcm = miniaudio.flac_read_s16(self._file.peek(0, self._file.size)).samples
                # It passes over a frame whose checksum is wrong, which leaves the clip short.
                if len(pcm) == self._length:
                    return pcm16_samples(pcm)[:count]
        # libsndfile can seek, and says what is wrong with a damaged file.
        with contextlib.closing(Sndfile(self._file)) as decoder:
            return decoder.read(first, count, channel)


def open_flac(file: AudioBytes) -> Decoder:
    # 20 bits of rate, 3 of channels less one, 5 of sample bits less one, and 36 of length.
    info = int.from_bytes(file.head[18:26])
    rate, layout, length = info >> 44, info >> 36 & 0xFF, info & (1 << 36) - 1
    if layout == _MONO_16_BITS and 0 < length <= _MOST_SAMPLES:
        return _Miniaudio(file, rate, length)
    return Sndfile(file)
