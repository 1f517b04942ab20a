"""Audio files: their headers, and their samples as mono at 16 kHz."""

import contextlib
import io
import math
import subprocess
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import (
    HEAD_BYTES,
    MAX_RATE,
    MIN_RATE,
    Encoded,
    Recording,
    in_memory,
)
from workbench.storage.audio_decoders import recording_of
from workbench.storage.audio_fast import plain_samples
from workbench.storage.reading import Span, StoredFile
from workbench.units import SAMPLE_RATE

SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".w64", ".m4a", ".mp4", ".aac", ".webm", ".wma", ".mka"),
)
#: Clipping and resampling overshoot 1 a little. Samples beyond this are on a scale of integers.
LOUDEST = 16
#: The square of a sample beyond this may overflow in a filterbank.
_OVERFLOWING = 1e10
_ALL = 1 << 60
_MOST_FETCHED_BYTES = 64 << 20


class Sound(NamedTuple):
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


def embedded(path: str, offset: int, size: int | None) -> Sound:
    """Audio inside a Kaldi archive, or inside an uncompressed zip file as fairseq writes it.

    Within an audio file, as in ``talk.wav:16000:48000``, the two numbers count samples.
    """
    if size is not None and path.lower().endswith(SUFFIXES):
        return Sound(path, part=(offset, size))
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
        return Sound(name, file.read(offset, size))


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
    whole = samples.dtype.kind in "iu"
    if (peak := np.abs(samples.astype(np.float32)).max(initial=0)) > (2**15 if whole else LOUDEST):
        raise WorkbenchError(f"samples reach {peak:g}; scale audio to between −1 and 1")
    soundfile.write(
        file := io.BytesIO(),
        samples.astype(np.int16 if whole else np.float32),
        rate,
        "PCM_16" if whole else "FLOAT",
        format="WAV",
    )
    return file.getvalue()


def read_header(sound: Sound, until: float = math.inf) -> AudioHeader:
    """A truncated file is an error, unless it holds the seconds up to `until`."""
    with _opened(sound) as (recording, encoded):
        first, most = sound.part or (0, _ALL)
        length = recording.length()
        if recording.truncation and length < first + round(min(most, until * recording.rate)):
            raise encoded.truncated(recording.truncation)
        return AudioHeader(max(0, min(most, length - first)), recording.rate, recording.placeholder)


def read_audio(
    sound: Sound,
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
    if not (start or sound.part) and channel <= 0 and speed == 1:
        sound = _fetched(sound, seconds)
        plain = plain_samples(sound.content or b"", seconds)
        if plain and MIN_RATE <= plain[1] <= MAX_RATE:
            whole, own_rate = plain
            return _resampled(whole[: round(min(len(whole), seconds * own_rate))], own_rate)
    with _opened(sound, start * speed) as (recording, encoded):
        channel = 0 if or_mono and recording.channels == 1 else channel
        if channel >= recording.channels:
            raise WorkbenchError(f"{sound.name} has no channel {channel}; channels count from 0")
        rate = recording.rate * speed
        first, most = sound.part or (0, _ALL)
        skipped = round(start * rate)
        first, count = first + skipped, round(max(0, min(most - skipped, seconds * rate)))
        single = channel >= 0 or recording.channels == 1
        blocks = [
            x[:, max(channel, 0)] if single else x.mean(axis=1)
            for x in recording.blocks(first, count)
        ]
        if recording.truncation and sum(map(len, blocks)) < count:
            raise encoded.truncated(recording.truncation)
        if first and not blocks and (skipped >= most or first >= recording.length()):
            raise WorkbenchError(
                f"{sound.name} ends at {recording.length() / rate:.2f} s, before the item's start "
                f"at {start:g} s; correct the start"
            )
    samples = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
    samples = np.ascontiguousarray(samples)
    if recording.holds_floats and not is_finite(samples):
        raise not_finite(samples, sound.name)
    return _resampled(samples, rate)


def is_finite(samples: Floats) -> bool:
    """And small enough for its features to be."""
    return bool(-_OVERFLOWING < samples.min(initial=0) <= samples.max(initial=0) < _OVERFLOWING)


def not_finite(samples: Floats, name: str) -> WorkbenchError:
    at = int((np.abs(samples) < _OVERFLOWING).argmin())
    return WorkbenchError(
        f"{name} holds NaN, infinity or a huge value (sample {at:,} is {samples[at]:g}); "
        "write it again, or drop it with wb.clean(corpus, decode=True)"
    )


def _resampled(samples: Floats, rate: float) -> Floats:
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def _fetched(sound: Sound, seconds: float) -> Sound:
    """A shard's clip, or a WAV or FLAC file, in memory: one read, instead of many small ones."""
    if sound.content is not None or not (sound.span or sound.name.endswith((".wav", ".flac"))):
        return sound
    with sound.span.open() if sound.span else StoredFile(sound.name) as file:
        offset, size = sound.span[1:] if sound.span else (0, file.size)
        # Of a long recording, only the part that is wanted is read.
        most = min(_MOST_FETCHED_BYTES, 4 * SAMPLE_RATE * seconds)
        return Sound(sound.name, file.read(offset, size)) if size <= most else sound


@contextlib.contextmanager
def _opened(sound: Sound, start: float = 0.0) -> Iterator[tuple[Recording, Encoded]]:
    with contextlib.ExitStack() as stack:
        if sound.content is not None:
            encoded = in_memory(sound.name, sound.content)
        else:
            file = stack.enter_context(sound.span.open() if sound.span else StoredFile(sound.name))
            encoded = _stored(sound, file)
        yield recording_of(encoded, stack, start, sound.part[0] if sound.part else 0), encoded


def _stored(sound: Sound, file: StoredFile) -> Encoded:
    offset, size = sound.span[1:] if sound.span else (0, file.size)
    path = None if sound.span or file.path.endswith(".gz") else sound.name

    def peek(at: int, most: int) -> bytes:
        return file.peek(offset + at, max(0, min(most, size - at)))

    return Encoded(sound.name, size, peek, peek(0, HEAD_BYTES), path, (offset, file.stamp))
