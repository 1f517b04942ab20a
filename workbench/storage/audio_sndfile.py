"""Recordings that libsndfile decodes."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import soundfile

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage import audio_headers
from workbench.storage.audio_av import needs_av
from workbench.storage.audio_bytes import MAX_RATE, MIN_RATE, PRE_ROLL, Encoded, Recording

#: Reading goes in blocks, so that a header that lies cannot decide how much is allocated.
_BLOCK_SAMPLES = 1 << 20
_UNKNOWN_SAMPLES = 1 << 60
_LONGEST_VORBIS_BLOCK = 8192
#: Its decoder predicts each frame from those before, and forgets a wrong start slowly.
_OPUS_PRE_ROLL_SECONDS = 2
#: A seek in Ogg may decode so many bytes on its way, besides those that it has read ahead.
_OGG_SEEK_BYTES = 1 << 17
#: The first page of audio, from which all samples are counted, starts within these.
_OGG_FIRST_BYTES = 1 << 14
#: Encoders differ in whether they count an MP3's first frame and its padding.
MP3_SLACK_SAMPLES = 2 * 1152


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Or soundfile would seek after every read, which spoils the next frames of an MP3."""
        return False


class Sndfile(Recording):
    def __init__(self, encoded: Encoded, file: soundfile.SoundFile, placeholder: bool) -> None:
        self._encoded, self._file, self.placeholder = encoded, file, placeholder
        self.rate, self.channels = file.samplerate, file.channels
        mark = encoded.head[:4]
        self._codec = "PCM" if mark == b"fLaC" else file.subtype
        self.is_mpeg = self._codec.startswith("MPEG")
        self.holds_floats = not self._codec.startswith("PCM")
        if mark == b"OggS":
            self.truncation = audio_headers.ogg_truncation(encoded)
        elif mark == b"NIST":
            self.truncation = audio_headers.sphere_truncation(encoded, file.frames, self.channels)
        elif mark != b"fLaC" and not (mark == b"RIFF" and b"data" in encoded.head):  # seen already
            self.truncation = audio_headers.logged_truncation(file.extra_info)
        if file.frames >= _UNKNOWN_SAMPLES or not MIN_RATE <= self.rate <= MAX_RATE:
            raise WorkbenchError(
                f"{encoded.name} has no usable length or sample rate in its header; "
                "it is truncated or was written to a pipe, so encode it again"
            )

    def length(self) -> int:
        return int(self._file.frames)

    def blocks(self, first: int, count: int) -> Iterator[Floats]:
        left = max(0, min(count, self._file.frames - first))
        for block in self._decoded(first, left):
            left -= len(block)
            yield block
        lossy = self.is_mpeg or self._codec in ("OPUS", "VORBIS")
        if left > (MP3_SLACK_SAMPLES if lossy else 0):
            raise self._encoded.truncated(f"{left:,} samples are missing or damaged")

    def _decoded(self, first: int, count: int) -> Iterator[Floats]:
        file = self._file
        is_ogg, sought = self._encoded.head.startswith(b"OggS"), 0
        if count and first:
            early = min(first, self._pre_roll(first))
            if first > early:
                file.seek(first - early)
                sought = max(0, file.name.tell() - _OGG_SEEK_BYTES) if is_ogg else 0
            if early:
                file.read(early, "float32")
        while count and len(x := file.read(min(count, _BLOCK_SAMPLES), "float32", always_2d=True)):
            count -= len(x)
            yield x
        if is_ogg:
            audio_headers.require_ogg_pages(self._encoded, sought, file.name.tell())
            if sought:
                audio_headers.require_ogg_pages(self._encoded, 0, _OGG_FIRST_BYTES)

    def _pre_roll(self, first: int) -> int:
        if self._codec == "OPUS":
            return _OPUS_PRE_ROLL_SECONDS * self.rate
        if self._codec != "VORBIS":
            return PRE_ROLL if self.is_mpeg else 0
        # libsndfile lands on the wrong sample within the last page of Vorbis.
        last = audio_headers.last_ogg_page_samples(self._encoded) + _LONGEST_VORBIS_BLOCK
        return max(0, first - (self.length() - last))


class GuessedMp3(Sndfile):
    """An MP3 whose length cannot be taken from its header, where PyAV is not installed.

    libsndfile guesses the length from the first frame, and stops there even if audio follows.
    """

    def __init__(self, encoded: Encoded, file: soundfile.SoundFile, placeholder: bool) -> None:
        super().__init__(encoded, file, placeholder)
        tag_at = encoded.size - audio_headers.ID3V1_BYTES
        self._end = tag_at if encoded.peek(max(0, tag_at), 3) == b"TAG" else encoded.size

    def length(self) -> int:
        if "length" not in (memo := self._encoded.memo()):
            with opened(self._encoded, GuessedMp3) as again:
                memo["length"] = sum(map(len, again.blocks(0, _UNKNOWN_SAMPLES)))
        return int(memo["length"])

    def blocks(self, first: int, count: int) -> Iterator[Floats]:
        guess, at = self._file.frames, first
        for block in self._decoded(first, max(0, min(count, guess - first))):
            at += len(block)
            yield block
        stream = self._file.name
        if first <= guess <= at < first + count and stream.tell() < self._end:
            raise needs_av(self._encoded, "an MP3 whose header does not give its length")


@contextlib.contextmanager
def opened(encoded: Encoded, kind: type[Sndfile] = Sndfile) -> Iterator[Sndfile]:
    stream: Any = encoded.whole
    if size_at := audio_headers.wav_placeholder_at(encoded):
        stream = _with_true_sizes(encoded, size_at).stream()
    elif kind is GuessedMp3 or encoded.head.startswith(b"OggS") or not isinstance(stream, str):
        stream = encoded.stream()  # which tells how far the decoder has read
    try:
        with _Sequential(stream) as file:
            yield kind(encoded, file, bool(size_at))
    except (soundfile.SoundFileError, TypeError) as error:
        raise encoded.undecodable(getattr(error, "error_string", error)) from error


def _with_true_sizes(encoded: Encoded, size_at: int) -> Encoded:
    """In place of a WAV's placeholders."""
    head = bytearray(encoded.head[: size_at + 4])
    for at in (4, size_at):
        struct.pack_into("<I", head, at, min(encoded.size - at - 4, 2**32 - 1))

    def peek(offset: int, most: int) -> bytes:
        mended = bytes(head[offset : offset + most])
        return mended + encoded.peek(offset + len(mended), most - len(mended))

    return encoded._replace(peek=peek, whole=None)
