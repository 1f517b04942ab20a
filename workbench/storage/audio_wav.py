"""WAV files: where their audio lies, and the decoder for the codec within."""

import struct
from collections.abc import Iterator

from workbench.arrays import Floats
from workbench.storage.audio_av import Mp3
from workbench.storage.audio_bytes import BLOCK_SAMPLES, AudioBytes, Decoder, mono
from workbench.storage.audio_containers import is_placeholder, shortfall
from workbench.storage.audio_fast import pcm16_samples
from workbench.storage.audio_sndfile import Sndfile

_PCM, _MPEG = 1, (0x50, 0x55)
#: Of the "fmt " chunk: the codec, the channels, the rate, and the bits of a sample.
_FORMAT = struct.Struct("<HHI6xH")


class _Pcm16(Decoder):
    """libsndfile takes a third longer for a header or a segment, with its many small reads."""

    holds_floats = False

    def __init__(self, file: AudioBytes, start: int, size: int, channels: int, rate: int) -> None:
        self._file, self._start, self._size = file, start, size
        self.channels, self.rate = channels, rate

    def length(self) -> int:
        return self._size // (2 * self.channels)

    def read(self, first: int, count: int, channel: int) -> Floats:
        return mono(self._blocks(first, min(first + count, self.length())), channel)

    def _blocks(self, first: int, stop: int) -> Iterator[Floats]:
        width = 2 * self.channels
        for at in range(first, stop, BLOCK_SAMPLES):
            size = min(stop - at, BLOCK_SAMPLES) * width
            pcm = self._file.peek(self._start + at * width, size)
            if len(pcm) < size:
                raise self._file.truncated("it ends before its audio does")
            yield pcm16_samples(pcm).reshape(-1, self.channels)


def open_wav(file: AudioBytes) -> Decoder:
    """Refuses a truncated file."""
    format_at, _ = _chunk(file, b"fmt ")
    start, size = _chunk(file, b"data")
    codec, channels, rate, bits = _FORMAT.unpack(file.peek(format_at, 16).ljust(16))
    left = file.size - start
    if size == 0:
        placeholder = file.peek(start, 4) not in (b"", b"LIST", b"id3 ")
    else:
        placeholder = size > left and is_placeholder(size)
    if placeholder:
        size = left
    if size > left:
        raise file.truncated(shortfall(size, left, "bytes of audio"))
    decoder: Decoder
    if codec == _PCM and bits == 16 and channels:
        decoder = _Pcm16(file, start, size, channels, rate)
    elif codec in _MPEG:
        decoder = Mp3(file.part(start, start + size))
    else:
        decoder = Sndfile(_with_sizes(file, start, size))
    decoder.placeholder = placeholder
    return decoder


def _chunk(file: AudioBytes, wanted: bytes) -> tuple[int, int]:
    """Where the content of the first such chunk starts, and the size that it declares."""
    start = 20
    while start <= file.size:
        name, size = struct.unpack("<4sI", file.peek(start - 8, 8).ljust(8))
        if name == wanted:
            return start, size
        if name == bytes(4):  # or a file of zeros would be walked to its end
            break
        start += size + size % 2 + 8
    raise file.undecodable(f"it has no {wanted.decode().strip()} chunk")


def _with_sizes(file: AudioBytes, start: int, size: int) -> AudioBytes:
    """With the true sizes of the file and of its audio, in place of any placeholders."""
    head = bytearray(file.peek(0, start))
    struct.pack_into("<I", head, 4, min(file.size - 8, 2**32 - 1))
    struct.pack_into("<I", head, start - 4, min(size, 2**32 - 1))
    return file._replace(head=bytes(head) + file.head[start:])
