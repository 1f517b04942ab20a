"""Audio files: their headers, and their samples as mono at 16 kHz."""

import contextlib
import io
import math
import subprocess
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import HEAD_BYTES, AudioBytes, Decoder
from workbench.storage.audio_formats import open_decoder
from workbench.storage.audio_wav import plain_clip
from workbench.storage.reading import Span, StoredFile
from workbench.units import SAMPLE_RATE

SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".w64", ".m4a", ".mp4", ".aac", ".webm", ".wma", ".mka"),
)
MIN_RATE, MAX_RATE = 1_000, 768_000
#: Clipping and resampling overshoot 1 a little. Samples beyond this are on a scale of integers.
LOUDEST = 16
#: The square of a sample beyond this may overflow in a filterbank.
_OVERFLOWING = 1e10
_ALL = 1 << 60
_MOST_FETCHED_BYTES = 64 << 20


class AudioFile(NamedTuple):
    """A file, or its content in memory, under the name that messages give it."""

    name: str
    content: bytes | None = None
    #: Only these samples of the file: the first, and how many.
    part: tuple[int, int] | None = None
    #: Where it lies within a shard.
    span: Span | None = None


class AudioHeader(NamedTuple):
    samples: int
    rate: int
    #: The header has no true length, so `samples` comes from the size of the file.
    placeholder: bool = False
    channels: int = 1


def embedded(path: str, offset: int, size: int | None) -> AudioFile:
    """Audio inside a Kaldi archive, or inside an uncompressed zip file as fairseq writes it.

    Within an audio file, as in ``talk.wav:16000:48000``, the two numbers count samples.
    """
    if size is not None and path.lower().endswith(SUFFIXES):
        return AudioFile(path, part=(offset, size))
    name = f"{path}:{offset}"
    with StoredFile(path) as file:
        head = file.peek(offset, 16)
        if size is None and head.startswith(b"RIFF"):
            size = 8 + int.from_bytes(head[4:8], "little")
        elif size is None and head.startswith(b"AUDIO") and len(head) > 5:
            size = int.from_bytes(head[6 : 6 + head[5]], "little")
            offset += 6 + head[5]
        elif size is None:
            raise file.corrupt(offset, f"expected audio, found {head[:8]!r}")
        return AudioFile(name, file.read(offset, size))


def run_command(command: str, folder: str) -> bytes:
    """What a shell command writes. Only for callers who were given `allow_commands=True`."""
    done = subprocess.run(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode or not done.stdout:
        stderr = " ".join(done.stderr.decode(errors="replace").split())[-1000:]
        outcome = f"failed with status {done.returncode}" if done.returncode else "wrote nothing"
        raise WorkbenchError(f"the command `{command}` {outcome} in {folder}; stderr: {stderr}")
    return done.stdout


def as_wav(samples: NDArray[Any], rate: int) -> bytes:
    """Mono samples as a file. Integers of any width are taken to have 16 bits."""
    if samples.dtype.kind in "iu":
        dtype, subtype, loudest = "int16", "PCM_16", 2**15
    else:
        dtype, subtype, loudest = "float32", "FLOAT", LOUDEST
    peak = np.abs(samples.astype(np.float32)).max(initial=0)
    if peak > loudest:
        raise WorkbenchError(f"samples reach {peak:g}; scale audio to between −1 and 1")
    file = io.BytesIO()
    soundfile.write(file, samples.astype(dtype), rate, subtype, format="WAV")
    return file.getvalue()


def read_header(audio: AudioFile, until: float = math.inf) -> AudioHeader:
    """A truncated file is an error, unless it holds the seconds up to `until`."""
    with _opened(audio) as (decoder, file):
        first, most = audio.part or (0, _ALL)
        length = decoder.length()
        if length < first + round(min(most, until * decoder.rate)):
            _require_whole(decoder, file, length)
        samples = max(0, min(most, length - first))
        return AudioHeader(samples, decoder.rate, decoder.placeholder, decoder.channels)


def read_audio(
    audio: AudioFile,
    start: float = 0.0,
    seconds: float = math.inf,
    *,
    channel: int = -1,
    or_mono: bool = False,
    speed: float = 1.0,
) -> Floats:
    """Samples from `start` on, of one channel or the mean of all.

    Times refer to the audio once it is played at `speed`. With `or_mono`, a mono file stands for
    any channel.
    """
    if not (start or audio.part):
        audio = _fetched(audio, seconds)
        clip = plain_clip(audio.content) if audio.content and channel <= 0 and speed == 1 else None
        if clip is not None:
            return clip[: round(min(len(clip), seconds * SAMPLE_RATE))]
    with _opened(audio) as (decoder, file):
        if channel >= decoder.channels and not (or_mono and decoder.channels == 1):
            raise WorkbenchError(f"{audio.name} has no channel {channel}; channels count from 0")
        rate = decoder.rate * speed
        first, most = audio.part or (0, _ALL)
        skipped = round(start * rate)
        first += skipped
        count = round(max(0, min(most - skipped, seconds * rate)))
        samples = decoder.read(first, count, channel)
        if len(samples) < count:
            length = first + len(samples) if len(samples) else decoder.length()
            _require_whole(decoder, file, length)
        if first and not len(samples) and (skipped >= most or first >= decoder.length()):
            raise WorkbenchError(
                f"{audio.name} ends at {decoder.length() / rate:.2f} s, before the item's start "
                f"at {start:g} s; correct the start"
            )
    if decoder.holds_floats and not is_finite(samples):
        raise not_finite(samples, audio.name)
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def is_finite(samples: Floats) -> bool:
    """And small enough for its features to be."""
    return bool(-_OVERFLOWING < samples.min(initial=0) <= samples.max(initial=0) < _OVERFLOWING)


def not_finite(samples: Floats, name: str) -> WorkbenchError:
    at = int((np.abs(samples) < _OVERFLOWING).argmin())
    return WorkbenchError(
        f"{name} holds NaN, infinity or a huge value (sample {at:,} is {samples[at]:g}); "
        "write it again, or drop it with wb.clean(corpus, decode=True)"
    )


def _require_whole(decoder: Decoder, file: AudioBytes, length: int) -> None:
    if truncation := decoder.truncation(length):
        raise file.truncated(truncation)


def _fetched(audio: AudioFile, seconds: float) -> AudioFile:
    """A clip in memory, by one read instead of many. A long recording stays in its file."""
    if audio.content is not None:
        return audio
    with audio.span.open() if audio.span else StoredFile(audio.name) as stored:
        start, size = audio.span[1:] if audio.span else (0, stored.size)
        if size > min(_MOST_FETCHED_BYTES, 4 * SAMPLE_RATE * seconds):
            return audio
        return AudioFile(audio.name, stored.read(start, size))


@contextlib.contextmanager
def _opened(audio: AudioFile) -> Iterator[tuple[Decoder, AudioBytes]]:
    with _bytes_of(audio) as file:
        try:
            with contextlib.closing(open_decoder(file)) as decoder:
                if not MIN_RATE <= decoder.rate <= MAX_RATE:
                    raise file.undecodable(f"its sample rate is {decoder.rate} Hz")
                yield decoder, file
        except soundfile.LibsndfileError as error:
            raise file.undecodable(error.error_string) from error
        except av.FFmpegError as error:
            raise file.undecodable(error.strerror) from error


@contextlib.contextmanager
def _bytes_of(audio: AudioFile) -> Iterator[AudioBytes]:
    if audio.content is not None:
        yield AudioBytes(audio.name, len(audio.content), audio.content)
        return
    with audio.span.open() if audio.span else StoredFile(audio.name) as stored:
        start, size = audio.span[1:] if audio.span else (0, stored.size)

        def fetch(offset: int, most: int) -> bytes:
            return stored.peek(start + offset, most)

        head = fetch(0, min(size, HEAD_BYTES))
        yield AudioBytes(audio.name, size, head, fetch, (start, stored.stamp))
