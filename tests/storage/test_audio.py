import contextlib
import io
import struct

import numpy as np
import pytest
import soundfile
import soxr

import workbench as wb
from workbench.features.fbank import Filterbank, frames_of_samples
from workbench.storage.audio import AudioFile, read_audio, read_header


def encoded(samples, rate=16_000, kind="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind)
    return file.getvalue()


def tone(samples, rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(samples) / rate)


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000])
def test_resampling_keeps_the_tone_and_the_planned_length(rate):
    audio = read_audio(AudioFile("tone", encoded(tone(rate, rate), rate)))
    np.testing.assert_allclose(audio[200:-200], tone(16_000, 16_000)[200:-200], atol=1e-3)
    for samples in range(rate // 10, rate // 10 + 500, 37):
        audio = read_audio(AudioFile("tone", encoded(tone(samples, rate), rate)))
        assert 0 <= frames_of_samples(samples, rate) - len(Filterbank()(audio)) <= 1


def test_channels_are_averaged_or_chosen():
    sound = AudioFile("stereo", encoded(np.tile([0.5, -0.25], (100, 1))))
    assert read_audio(sound).tolist() == [0.125] * 100
    assert read_audio(sound, channel=1).tolist() == [-0.25] * 100
    with pytest.raises(wb.WorkbenchError, match="no channel 2"):
        read_audio(sound, channel=2)


def test_one_sample_gives_one_frame():
    assert Filterbank()(read_audio(AudioFile("click", encoded([0.5])))).shape == (1, 80)


def test_a_part_is_cut_at_the_right_samples():
    sound = AudioFile("tone", encoded(tone(16_000, 16_000), kind="FLAC"))
    assert np.array_equal(read_audio(sound, 0.25, 0.5), read_audio(sound)[4_000:12_000])
    with pytest.raises(wb.WorkbenchError, match=r"ends at 1\.00 s"):
        read_audio(sound, 2.0)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT", "ULAW"])
def test_a_wav_segment_has_libsndfile_s_samples(subtype, put):
    plain = encoded(np.random.default_rng(0).uniform(-1, 1, (9000, 2)), subtype=subtype)
    expected = soundfile.read(io.BytesIO(plain), dtype="float32")[0][4000:, 1]
    junk = b"JUNK" + struct.pack("<I", 20_001) + bytes(20_002)
    sound = AudioFile(str(put("a.wav", plain[:12] + junk + plain[12:] + b"LIST\4\0\0\0INFO")))
    assert read_header(sound) == (9000, 16_000, False, 2)
    assert np.array_equal(read_audio(sound, 0.25, channel=1), expected)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_placeholder_size_gives_way_to_the_real_one(size, subtype):
    whole = encoded(tone(1000, 16_000), subtype=subtype)
    sound = AudioFile("piped", whole[:40] + struct.pack("<I", size) + whole[44:])
    assert read_header(sound) == (1000, 16_000, True, 1)
    assert np.array_equal(read_audio(sound), read_audio(AudioFile("whole", whole)))


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_truncated_audio_is_an_error(kind):
    whole = encoded(np.random.default_rng(0).uniform(-1, 1, 32_000), kind=kind)
    with pytest.raises(wb.WorkbenchError, match="half"):
        read_audio(AudioFile("half", whole[: len(whole) // 2]))


@pytest.mark.parametrize("seconds", [np.inf, 0.8, 0.01])
@pytest.mark.parametrize("rate", [8000, 16_000])
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_the_fast_decoders_give_libsndfile_s_samples(name, rate, seconds, clip, monkeypatch):
    path = clip(name, rate=rate)
    expected = soundfile.read(path, dtype="float32")[0]
    expected = expected[: round(min(len(expected), seconds * rate))]
    if seconds > 0.01:  # for a small part of a FLAC file, libsndfile is quicker
        monkeypatch.delattr(soundfile.SoundFile, "read")
    samples = read_audio(AudioFile(str(path)), 0, seconds)
    assert np.array_equal(
        samples, soxr.resample(expected, rate, 16_000) if rate < 16_000 else expected
    )


def test_a_damaged_flac_never_gives_other_samples(clip):
    content, rng = clip("a.flac").read_bytes(), np.random.default_rng(0)
    whole = read_audio(AudioFile("whole", content))
    for at in rng.integers(26, len(content), 200):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]):
            with contextlib.suppress(wb.WorkbenchError):
                assert np.array_equal(read_audio(AudioFile("damaged", damaged)), whole)
