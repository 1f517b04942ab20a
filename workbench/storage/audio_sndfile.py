"""The formats that libsndfile decodes."""

import re
from collections.abc import Iterator

import soundfile

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import BLOCK_SAMPLES, AudioBytes, Decoder, mono
from workbench.storage.audio_containers import (
    is_placeholder,
    ogg_truncation,
    require_ogg_pages,
    shortfall,
)

_UNKNOWN_SAMPLES = 1 << 60
#: libsndfile shortens a size that the file cannot hold, and tells only its log.
_SHORTENED = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
#: A seek in Ogg may decode so many bytes on its way, besides those that it has read ahead.
_OGG_SEEK_BYTES = 1 << 17
#: The first page of audio, from which all samples are counted, starts within these.
_OGG_FIRST_BYTES = 1 << 14


class _SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Or soundfile would seek after every read, which is slow, and inexact in Ogg."""
        return False


class Sndfile(Decoder):
    #: So many samples may be missing from the end of a file that is whole.
    _slack = 0

    def __init__(self, file: AudioBytes) -> None:
        self._file, self._stream = file, file.stream()
        self._sndfile = _SoundFile(self._stream)
        #: The offset in the file that a seek led to.
        self._sought = 0
        self.rate, self.channels = self._sndfile.samplerate, self._sndfile.channels
        self.holds_floats = not self._sndfile.subtype.startswith("PCM")
        if self.length() >= _UNKNOWN_SAMPLES:
            raise WorkbenchError(
                f"{file.name} has no usable length in its header; "
                "it is truncated or was written to a pipe, so encode it again"
            )

    def close(self) -> None:
        self._sndfile.close()

    def length(self) -> int:
        return int(self._sndfile.frames)

    def read(self, first: int, count: int, channel: int) -> Floats:
        count = max(0, min(count, self.length() - first))
        if first and count:
            start = max(0, self._decode_from(first))
            if start:
                self._sndfile.seek(start)
                self._sought = self._stream.tell()
            if start < first:
                self._sndfile.read(first - start, "float32")
        samples = mono(self._blocks(count), channel)
        if len(samples) < count - self._slack:
            raise self._file.truncated(f"{count - len(samples):,} samples are missing or damaged")
        return samples

    def truncation(self, length: int) -> str:
        for sizes in _SHORTENED.findall(self._sndfile.extra_info):
            declared, found = map(int, sizes)
            if declared > found + 8 and not is_placeholder(declared):  # some count a chunk's header
                return shortfall(declared, found)
        return ""

    def _decode_from(self, first: int) -> int:
        """Where to seek, for exact samples from `first` on."""
        return first

    def _blocks(self, count: int) -> Iterator[Floats]:
        for done in range(0, count, BLOCK_SAMPLES):
            yield self._sndfile.read(min(count - done, BLOCK_SAMPLES), "float32", always_2d=True)


class Sphere(Sndfile):
    def truncation(self, length: int) -> str:
        match = re.search(rb"\nsample_count -i (\d{1,18})", self._file.peek(0, 4096))
        declared = int(match[1]) if match else 0
        if declared == length * self.channels:  # some writers count all channels together
            return ""
        return shortfall(declared, length, "samples")


class _Ogg(Sndfile):
    #: Encoders differ in how they count their padding.
    _slack = 2304

    def __init__(self, file: AudioBytes) -> None:
        super().__init__(file)
        self._truncation = ogg_truncation(file)

    def truncation(self, length: int) -> str:
        return self._truncation

    def read(self, first: int, count: int, channel: int) -> Floats:
        samples = super().read(first, count, channel)
        require_ogg_pages(self._file, max(0, self._sought - _OGG_SEEK_BYTES), self._stream.tell())
        if self._sought > _OGG_SEEK_BYTES:
            require_ogg_pages(self._file, 0, _OGG_FIRST_BYTES)
        return samples


class Opus(_Ogg):
    def _decode_from(self, first: int) -> int:
        """Each frame is predicted from those before, so a wrong start takes a while to fade."""
        return first - 2 * self.rate


class Vorbis(_Ogg):
    def _decode_from(self, first: int) -> int:
        """libsndfile misses a seek into the last page, which has up to 255 packets of 4,096."""
        return min(first, self.length() - 257 * 4096)
