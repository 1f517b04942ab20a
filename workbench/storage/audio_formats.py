"""The table of audio formats: how a file of each one begins, and which decoder reads it.

libsndfile opens a file sooner than FFmpeg, so it reads all that it can be trusted with. That leaves
out an MP3 that does not state its length, which it would guess, and then silently return
a third of the audio.
"""

import re
from collections.abc import Callable
from functools import partial

from workbench.storage import audio_av, audio_sndfile
from workbench.storage.audio_bytes import AudioBytes, Decoder
from workbench.storage.audio_flac import open_flac
from workbench.storage.audio_mp3 import open_mp3
from workbench.storage.audio_wav import open_wav

#: The first pattern that matches the start of a file, after any ID3 tags, chooses its decoder.
FORMATS: dict[bytes, Callable[[AudioBytes], Decoder]] = {
    rb"RIFF": open_wav,
    rb"fLaC": open_flac,
    rb"FORM|\.snd|dns\.|caff|riff|RF64|RIFX": audio_sndfile.Sndfile,  # AIFF, AU, CAF, W64
    rb"NIST": audio_sndfile.Sphere,
    rb"OggS.{24}OpusHead": audio_sndfile.Opus,
    rb"OggS.{24}\x01vorbis": audio_sndfile.Vorbis,
    rb"OggS": partial(audio_av.Ffmpeg, demuxer="ogg"),  # with FLAC or Speex
    rb".{4}(ftyp|styp|moov|moof|mdat|free|wide)": audio_av.Mp4,
    rb"\x1a\x45\xdf\xa3": partial(audio_av.Ffmpeg, demuxer="matroska"),
    rb"\x30\x26\xb2\x75": partial(audio_av.Ffmpeg, demuxer="asf"),
    rb"\xff[\xf0\xf1\xf8\xf9]": partial(audio_av.Bare, demuxer="aac"),
    rb"\xff[\xe0-\xff]": open_mp3,
}
_COMPILED = [(re.compile(pattern, re.DOTALL), decoder) for pattern, decoder in FORMATS.items()]


def open_decoder(file: AudioBytes) -> Decoder:
    while file.head.startswith(b"ID3") and file.size >= 10:
        file = file.part(_id3_bytes(file.head), file.size)
    for pattern, decoder in _COMPILED:
        if pattern.match(file.head):
            return decoder(file)
    # An MP3 may also begin with padding, or in the middle of a frame.
    return audio_av.Mp3(file, confirm=True)


def _id3_bytes(tag: bytes) -> int:
    """A header of 10 bytes, which ends with the size in digits of 7 bits, and perhaps a footer."""
    size = sum(digit << 7 * k for k, digit in enumerate(reversed(tag[6:10])))
    footer = 10 if tag[5] & 0x10 else 0
    return 10 + size + footer
