"""WAV files: where their audio lies, and the decoder for the codec within."""

import struct

from workbench.arrays import Floats
from workbench.storage.audio_av import Mp3
from workbench.storage.audio_bytes import BLOCK_SAMPLES, AudioBytes, Decoder, mono, pcm16_samples
from workbench.storage.audio_containers import is_placeholder, shortfall
from workbench.storage.audio_sndfile import Sndfile
from workbench.units import SAMPLE_RATE

_PCM, _MPEG = 1, (0x50, 0x55)
#: Of the "fmt " chunk: the codec, the channels, the rate, and the bits of a sample.
_FORMAT = struct.Struct("<HHI6xH")
#: The usual header of mono 16-bit audio, from after the file's size to before the audio's.
_PLAIN = struct.pack(
    "<8sIHHIIHH4s", b"WAVEfmt ", 16, _PCM, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16, b"data"
)


class _Pcm16(Decoder):
    """libsndfile takes several times as long on a header or a segment."""

    holds_floats = False

    def __init__(self, file: AudioBytes, start: int, size: int, channels: int, rate: int) -> None:
        self._file, self._start, self._size = file, start, size
        self.channels, self.rate = channels, rate

    def length(self) -> int:
        return self._size // (2 * self.channels)

    def read(self, first: int, count: int, channel: int) -> Floats:
        width = 2 * self.channels
        start = self._start + first * width
        end = self._start + min(first + count, self.length()) * width
        step = BLOCK_SAMPLES * width
        blocks = (self._block(at, min(step, end - at)) for at in range(start, end, step))
        return mono(blocks, channel)

    def _block(self, offset: int, size: int) -> Floats:
        pcm = self._file.peek(offset, size)
        if len(pcm) < size:
            raise self._file.truncated("it ends before its audio does")
        return pcm16_samples(pcm).reshape(-1, self.channels)


def plain_clip(content: bytes) -> Floats | None:
    """The samples of a usual 16 kHz WAV file. With a decoder, short clips load a tenth slower."""
    size = int.from_bytes(content[40:44], "little")
    if content[8:40] != _PLAIN or size != len(content) - 44 or size % 2:
        return None
    return pcm16_samples(memoryview(content)[44:])


def open_wav(file: AudioBytes) -> Decoder:
    """Refuses a truncated file."""
    (codec, channels, rate, bits), start, size = _header(file)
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


def _header(file: AudioBytes) -> tuple[tuple[int, ...], int, int]:
    """Its format, where its audio starts, and the size that it declares for that."""
    start, described = 20, None
    while start <= file.size:
        chunk = file.peek(start - 8, 24).ljust(24)
        name, size = struct.unpack_from("<4sI", chunk)
        if name == b"fmt ":
            described = _FORMAT.unpack_from(chunk, 8)
        elif name == b"data" and described:
            return described, start, size
        elif name == bytes(4):  # or a file of zeros would be walked to its end
            break
        start += size + size % 2 + 8
    raise file.undecodable("it has no format chunk with a data chunk after it")


def _with_sizes(file: AudioBytes, start: int, size: int) -> AudioBytes:
    """With the true sizes of the file and of its audio, in place of any placeholders."""
    head = bytearray(file.peek(0, start))
    struct.pack_into("<I", head, 4, min(file.size - 8, 2**32 - 1))
    struct.pack_into("<I", head, start - 4, min(size, 2**32 - 1))
    return file._replace(head=bytes(head) + file.head[start:])
