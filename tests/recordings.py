"""A signal whose every stretch differs from the others, in each format that is read."""

import functools
import io

import av
import numpy as np
import soundfile

RATE = 16_000
#: Noise substitution draws other noise after a seek, so samples could not be compared.
_AAC = {"aac_pns": "0", "aac_coder": "fast"}
_QUICK = {"compression_level": "9"}
#: The container, the codec, and the options of each.
BY_FFMPEG = {
    "cbr.mp3": ("mp3", "libmp3lame", {}, _QUICK),
    "bare-cbr.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}, _QUICK),
    "bare-vbr.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}, _QUICK | {"abr": "1"}),
    "mp3.wav": ("wav", "libmp3lame", {}, _QUICK | {"abr": "1"}),
    "a.m4a": ("ipod", "aac", {}, _AAC),
    "alac.m4a": ("ipod", "alac", {}, {"compression_level": "0"}),
    "fragments.mp4": ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "500000"}, _AAC),
    "a.aac": ("adts", "aac", {}, _AAC),
    "a.webm": ("webm", "libopus", {}, {"compression_level": "0"}),
    "aac.mka": ("matroska", "aac", {}, _AAC),
    "a.wma": ("asf", "wmav2", {}, {}),
    "flac.oga": ("ogg", "flac", {}, {}),
}
BY_LIBSNDFILE = {
    "a.mp3": ("MP3", None),
    "a.ogg": ("OGG", "VORBIS"),
    "a.opus": ("OGG", "OPUS"),
    "a.sph": ("NIST", None),
    "a.aiff": ("AIFF", None),
    "a.au": ("AU", None),
    "a.caf": ("CAF", None),
    "a.w64": ("W64", None),
    "rf64.wav": ("RF64", None),
    "a.wav": ("WAV", None),
    "a.flac": ("FLAC", None),
}


def signal(seconds, rate=RATE, channels=1):
    """Channels × samples: a rising tone in each, and noise for the first half second."""
    t = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, len(t)) * (t < 0.5)
    tones = [0.3 * np.sin(2 * np.pi * (300 + 600 * k + 5 * t) * t) for k in range(channels)]
    return (np.stack(tones) + noise).astype(np.float32)


@functools.cache
def made(name, seconds=3, rate=RATE, channels=1):
    samples, file = signal(seconds, rate, channels), io.BytesIO()
    if name in BY_LIBSNDFILE:
        container, codec = BY_LIBSNDFILE[name]
        soundfile.write(file, samples.T, rate, codec, format=container)
        return file.getvalue()
    container, codec, options, codec_options = BY_FFMPEG[name]
    layout = "mono" if channels == 1 else "stereo"
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate, codec_options, layout=layout, bit_rate=48_000)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def without_xing(mp3):
    """From its first frame of audio on."""
    starts = (packet.pos for packet in av.open(io.BytesIO(mp3)).demux())
    return mp3[next(starts) :]


def id3(size):
    """A tag with so many bytes of cover art, which look like MP3 frames."""
    picture = b"\0image/jpeg\0\3\0" + b"\xff\xfb\x90\x64" * (size // 4)
    body = b"APIC" + len(picture).to_bytes(4) + b"\0\0" + picture
    return b"ID3\3\0\0" + bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0)) + body
