"""Which decoder reads a file, by its content.

libsndfile reads all that it can be trusted with, so that lengths and samples are the same with and
without PyAV.
"""

import contextlib

from workbench.errors import WorkbenchError
from workbench.storage import audio_av, audio_sndfile
from workbench.storage.audio_bytes import Encoded, Recording
from workbench.storage.audio_headers import container_of, xing_of
from workbench.storage.audio_sndfile import MP3_SLACK_SAMPLES, GuessedMp3

#: libsndfile walks over all earlier frames to seek in an MP3. From here on, an index is quicker.
_INDEX_FROM_SECONDS = 60


def recording_of(
    encoded: Encoded, stack: contextlib.ExitStack, start: float = 0.0, first: int = 0
) -> Recording:
    """It stays open as long as the stack, to be read `start` seconds after sample `first`."""
    if (container := container_of(encoded)) == "mp3":
        return _mp3(encoded, stack, start, first)
    if container:
        return stack.enter_context(audio_av.opened(encoded, container))
    return _other(encoded, stack)


def _mp3(encoded: Encoded, stack: contextlib.ExitStack, start: float, first: int) -> Recording:
    if (xing := xing_of(encoded)) is None:
        return _counted_mp3(encoded, "mp3", stack)
    stated = stack.enter_context(audio_sndfile.opened(encoded))
    if xing.bytes_agree:
        if start + first / stated.rate >= _INDEX_FROM_SECONDS and audio_av.library():
            indexed = stack.enter_context(audio_av.opened(encoded, "mp3"))
            if indexed.claimed_length == stated.length():  # so both leave out the same delay
                indexed.end = stated.length()
                return indexed
        return stated
    counted = _counted_mp3(encoded, "mp3", stack)
    if abs(missing := stated.length() - counted.length()) <= MP3_SLACK_SAMPLES:
        return stated
    if missing > 0:
        seconds = (one.length() / one.rate for one in (stated, counted))
        counted.truncation = "its header claims {:.2f} s, but it has {:.2f} s".format(*seconds)
    return counted


def _counted_mp3(encoded: Encoded, container: str, stack: contextlib.ExitStack) -> Recording:
    if audio_av.library():
        return stack.enter_context(audio_av.opened(encoded, container))
    return stack.enter_context(audio_sndfile.opened(encoded, GuessedMp3))


def _other(encoded: Encoded, stack: contextlib.ExitStack) -> Recording:
    head = encoded.head[:4]
    try:
        recording = stack.enter_context(audio_sndfile.opened(encoded))
    except WorkbenchError:
        # FLAC or Speex in Ogg, or an MP3 with padding after its tag.
        container = "ogg" if head == b"OggS" else "mp3" if head.startswith(b"ID3") else None
        if not (container and audio_av.library()):
            raise
        return stack.enter_context(audio_av.opened(encoded, container))
    if recording.is_mpeg:  # within a WAV file, or beginning in the middle of a frame
        return _counted_mp3(encoded, "wav" if head == b"RIFF" else "mp3", stack)
    return recording
