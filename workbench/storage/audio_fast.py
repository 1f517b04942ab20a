"""Fast paths for whole clips of mono 16-bit WAV and FLAC, with the samples that libsndfile gives.

They are what keeps loading ahead of other libraries: libsndfile takes several times as long on a
short WAV, and 1.5 times on FLAC. Anything unusual or damaged is left to it.
"""

import struct
from typing import Any

import miniaudio
import numpy as np

from workbench.arrays import Floats

_WAV = struct.Struct("<4sI8sIHHIIHH4sI")
_MOST_FLAC_SAMPLES = 1 << 25
_MONO_16_BITS = 15


def plain_samples(content: bytes, seconds: float) -> tuple[Floats, int] | None:
    """The samples and their rate. `seconds` are those that are wanted."""
    decoded = _flac(content, seconds) if content.startswith(b"fLaC") else _wav(content)
    if decoded is None:
        return None
    pcm, rate = decoded
    return pcm16_samples(pcm), rate


def pcm16_samples(pcm: Any) -> Floats:
    samples = np.frombuffer(pcm, np.int16).astype(np.float32)
    samples *= 2.0**-15
    return samples


def _wav(content: bytes) -> tuple[Any, int] | None:
    size = len(content) - _WAV.size
    if size <= 0 or size % 2:
        return None
    header = _WAV.unpack_from(content)
    rate = header[6]
    usual = b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", size
    return (memoryview(content)[_WAV.size :], rate) if header == usual else None


def _flac(content: bytes, seconds: float) -> tuple[Any, int] | None:
    # 20 bits of rate, 3 of channels less one, 5 of sample bits less one, and 36 of length.
    info = int.from_bytes(content[18:26])
    rate, layout, count = info >> 44, info >> 36 & 0xFF, info & (1 << 36) - 1
    wanted = 0 < count <= min(_MOST_FLAC_SAMPLES, 1.5 * seconds * rate)
    if layout != _MONO_16_BITS or not wanted:
        return None
    try:
        decoded = miniaudio.flac_read_s16(content)
    except miniaudio.MiniaudioError:
        return None
    # It passes over a frame whose checksum is wrong, which leaves the clip short.
    return (decoded.samples, rate) if len(decoded.samples) == count else None
