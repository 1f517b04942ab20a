"""MP3 files. Most state their length in a Xing header, and libsndfile can be trusted with those."""

import contextlib
import struct

from workbench.arrays import Floats
from workbench.storage.audio_av import PRE_ROLL, Mp3
from workbench.storage.audio_bytes import AudioBytes, Decoder
from workbench.storage.audio_sndfile import Sndfile

_ID3V1_BYTES = 128
_HAS_FRAMES_AND_BYTES = 3
#: libsndfile walks over all earlier frames to seek. From here on, an index is quicker.
_INDEX_FROM_SECONDS = 60


class _Stated(Sndfile):
    """FFmpeg takes 10 times as long to measure a clip, and 1.4 times as long to decode it."""

    _slack = 2304

    def read(self, first: int, count: int, channel: int) -> Floats:
        if first < _INDEX_FROM_SECONDS * self.rate:
            return super().read(first, count, channel)
        with contextlib.closing(Mp3(self._file)) as decoder:
            return decoder.read(first, count, channel)

    def _decode_from(self, first: int) -> int:
        return first - PRE_ROLL


def open_mp3(file: AudioBytes) -> Decoder:
    """A file that was cut short, or joined to another, does not have the size that it states."""
    at = max(file.head.find(mark, 0, 44) for mark in (b"Xing", b"Info"))
    flags, frames, size = struct.unpack(">III", file.peek(at + 4, 12).ljust(12))
    is_stated = at > 0 and flags & _HAS_FRAMES_AND_BYTES == _HAS_FRAMES_AND_BYTES and frames
    return _Stated(file) if is_stated and file.size - size in (0, _ID3V1_BYTES) else Mp3(file)
