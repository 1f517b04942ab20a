import io

import av
import numpy as np
import pytest
import soundfile
from recordings import BY_FFMPEG, BY_LIBSNDFILE, RATE, id3, made, signal, without_xing

import workbench as wb
from workbench.storage import audio_av, audio_mp3, audio_sndfile
from workbench.storage.audio import AudioFile, read_audio, read_header

NAMES = [*BY_FFMPEG, *BY_LIBSNDFILE]
#: These do not say where the encoder's delay ends or its padding begins.
PADDED = ["bare-cbr.mp3", "bare-vbr.mp3", "mp3.wav", "fragments.mp4", "a.aac", "aac.mka", "a.wma"]
if int(av.__version__.partition(".")[0]) >= 19:  # which writes too short a delay into its header
    PADDED.append("cbr.mp3")
ID3V1 = b"TAG" + b"title".ljust(125)


@pytest.fixture
def early_seeks(monkeypatch):
    """Short recordings are read as long ones are."""
    monkeypatch.setattr(audio_mp3, "_INDEX_FROM_SECONDS", 1)
    monkeypatch.setattr(audio_av, "_SEEK_FROM_SECONDS", 1)
    monkeypatch.setattr(audio_av, "_SECONDS_BETWEEN_MARKS", 0.5)


def with_comment(name, seconds, comment):
    file, (container, codec) = io.BytesIO(), BY_LIBSNDFILE[name]
    with soundfile.SoundFile(file, "w", RATE, 1, codec, format=container) as output:
        output.comment = comment
        output.write(signal(seconds)[0])
    return file.getvalue()


def heard(content, *arguments, **options):
    return read_audio(AudioFile("clip", content), *arguments, **options)


@pytest.mark.parametrize("name", NAMES)
def test_a_length_is_what_decodes_whatever_the_file_is_called(name, put):
    sound = AudioFile(str(put("misnamed.flac", made(name))))
    header, samples = read_header(sound), read_audio(sound)
    assert header.samples * RATE / header.rate == len(samples)
    assert np.array_equal(samples, heard(made(name)))
    if name in PADDED:
        assert abs(len(samples) - 3 * RATE) < 2048
    else:
        np.testing.assert_allclose(samples[RATE:-400], signal(3)[0, RATE:-400], atol=0.1)


def test_a_tag_that_is_not_utf_8_does_no_harm():
    content = made("a.webm")
    assert b"Lavf" in content
    assert np.array_equal(heard(content.replace(b"Lavf", b"L\xe9\xffv")), heard(content))


@pytest.mark.parametrize("name", ["a.mp3", "bare-vbr.mp3", "a.m4a", "alac.m4a", "a.webm"])
def test_a_channel_is_chosen(name):
    for channel, hertz in enumerate((310, 910)):
        second = heard(made(name, 2, channels=2), 0.5, 1, channel=channel)
        assert abs(np.abs(np.fft.rfft(second)).argmax() - hertz) <= 6


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        *((name, RATE) for name in BY_FFMPEG if name != "a.webm"),
        *(("a.mp3", RATE), ("a.opus", RATE), ("a.webm", 48_000), ("a.ogg", 44_100)),
    ],
)
def test_a_part_has_the_samples_of_the_whole(name, rate, early_seeks):
    content, speed = made(name, 8, rate), RATE / rate  # at this speed nothing is resampled
    whole = heard(content, speed=speed)
    for first in (77, 2 * rate, 5 * rate + 123, len(whole) - 9000, len(whole) - 1000):
        part = heard(content, first / RATE, 0.25, speed=speed)
        noise = 0.02 if name == "a.wma" else 1e-4  # WMA always fills bands with drawn noise
        np.testing.assert_allclose(part, whole[first : first + 4000], atol=noise)
    with pytest.raises(wb.WorkbenchError, match=r"ends at .* before the item's start"):
        heard(content, 9)


@pytest.mark.parametrize("name", NAMES)
def test_a_start_after_the_end_of_a_clip_is_refused(name):
    with pytest.raises(wb.WorkbenchError, match=r"ends at [23]\.\d\d s, before the item's start"):
        heard(made(name), 4)


@pytest.mark.parametrize("name", ["cbr.mp3", "bare-vbr.mp3", "a.m4a", "a.aac", "aac.mka"])
def test_a_late_part_is_not_decoded_from_the_start(name, early_seeks, monkeypatch):
    heard(content := made(name, 8, RATE), 7)
    frames_from, positions = audio_av.Ffmpeg._frames_from, []

    def watched(self, position):
        frames = frames_from(self, position)
        positions.append(frames.position)
        return frames

    monkeypatch.setattr(audio_av.Ffmpeg, "_frames_from", watched)
    assert len(heard(content, 7.5, 0.25)) == 4000
    assert min(positions) > 3 * RATE


@pytest.mark.parametrize("name", ["a.mp3", "a.opus", "a.ogg", "a.aiff"])
def test_there_is_no_glitch_where_one_block_ends(name, monkeypatch):
    whole = heard(made(name))
    np.testing.assert_allclose(whole, soundfile.read(io.BytesIO(made(name)))[0], atol=1e-5)
    for module in (audio_av, audio_sndfile):
        monkeypatch.setattr(module, "BLOCK_SAMPLES", 5000)
    np.testing.assert_array_equal(heard(made(name)), whole)


def test_an_mp3_without_a_xing_frame_is_planned_and_loaded_whole(put):
    path = put("loud_first/a.mp3", without_xing(made("a.mp3")))
    assert soundfile.info(path).duration < 2
    corpus = wb.read(path.parent)
    assert corpus.input_lengths.tolist() == [len(corpus.features(0))] == [308]
    listed = wb.read(put("loud_first/m.jsonl", [{"audio_filepath": "a.mp3", "duration": 3.0}]))
    assert len(listed.features(0)) == 300 and len(listed.audio(0)) == 49_536
    assert wb.check(listed, decode=True).empty


def test_an_offset_into_an_mp3_is_exact(put):
    put("r.mp3", made("a.mp3"))
    items = [{"audio_filepath": "r.mp3", "offset": at, "duration": 3.0 - at} for at in (0, 2)]
    corpus = wb.read(put("m.jsonl", items))
    np.testing.assert_allclose(corpus.audio(1), corpus.audio(0)[32_000:48_000], atol=1e-6)


@pytest.mark.parametrize("name", ["a.mp3", "bare-cbr.mp3"])
def test_tags_and_cover_art_change_nothing(name):
    plain = heard(made(name))
    tagged = AudioFile("tagged", id3(100_000) + made(name) + ID3V1)
    assert read_header(tagged).samples == len(plain)
    np.testing.assert_allclose(read_audio(tagged), plain, atol=1e-5)


def test_joined_mp3s_are_read_to_the_end():
    joined = AudioFile("joined", made("cbr.mp3") + ID3V1 + made("cbr.mp3"))
    assert 6 * RATE <= read_header(joined).samples == len(read_audio(joined)) < 6.2 * RATE


def test_joined_mp3s_may_differ_in_channels_but_not_in_rate():
    joined = AudioFile("joined", made("cbr.mp3") + made("cbr.mp3", channels=2))
    assert 6 * RATE <= read_header(joined).samples == len(read_audio(joined)) < 6.2 * RATE
    with pytest.raises(wb.WorkbenchError, match="sample rate changes"):
        heard(made("cbr.mp3") + made("cbr.mp3", rate=48_000))


def test_an_mp3_whose_length_is_guessed_too_long_is_not_called_truncated():
    quiet = np.concatenate([np.zeros(3 * RATE), np.tile(signal(0.5)[0], 6)])
    soundfile.write(file := io.BytesIO(), quiet, RATE, format="MP3")
    content = without_xing(file.getvalue())
    assert av.open(io.BytesIO(content)).duration > 7e6
    assert (
        6 * RATE < read_header(AudioFile("clip", content)).samples == len(heard(content)) < 7 * RATE
    )


def test_an_mp3_may_begin_with_padding_or_in_the_middle_of_a_frame():
    plain = made("bare-cbr.mp3")
    np.testing.assert_array_equal(heard(id3(8) + bytes(300) + plain), heard(plain))
    assert len(heard(plain[100:])) == len(heard(plain)) - 576


@pytest.mark.parametrize(
    "content", [b"", b"text\n" * 999, bytes(9999), made("a.wav")[44:], made("a.wav")[:30]], ids=len
)
def test_what_is_no_audio_file_is_refused(content):
    with pytest.raises(wb.WorkbenchError, match="cannot decode clip"):
        heard(content)


def test_joined_ogg_files_are_refused():
    with pytest.raises(wb.WorkbenchError, match="several Ogg streams"):
        heard(made("a.ogg") + made("a.ogg", 1))


def test_a_well_formed_mp3_has_its_exact_length_without_being_decoded(monkeypatch):
    content = made("a.mp3", 1.234, 44_100)
    monkeypatch.delattr(audio_av.Ffmpeg, "_blocks")
    monkeypatch.delattr(audio_av.Ffmpeg, "_rewound")
    assert read_header(AudioFile("clip", content)) == (54_419, 44_100, False, 1)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"bare-cbr.mp3", "bare-vbr.mp3", "a.flac"}))
def test_a_file_that_was_cut_short_is_known_by_its_header(name):
    cut = AudioFile("half", made(name)[: len(made(name)) * 3 // 4 + 1])
    for read in (read_header, read_audio):
        with pytest.raises(wb.WorkbenchError, match=r"half is truncated|cannot decode half"):
            read(cut)


def test_a_cut_mp3_gives_the_length_that_its_header_claims():
    with pytest.raises(wb.WorkbenchError, match=r"truncated: its header claims 3\.00 s"):
        read_header(AudioFile("half", made("a.mp3")[:4000]))


@pytest.mark.parametrize("name", ["a.mp3", "a.opus", "a.sph", "a.aiff"])
def test_what_comes_before_the_cut_can_be_read(name):
    cut = AudioFile("most", made(name)[:-1000])
    assert read_header(cut, until=1).rate == RATE
    np.testing.assert_allclose(read_audio(cut, 0.5, 0.5), heard(made(name), 0.5, 0.5), atol=1e-5)
    with pytest.raises(wb.WorkbenchError, match="truncated"):
        read_audio(cut, 1, 2)


@pytest.mark.parametrize(
    ("name", "at", "size"), [("a.au", 8, 2**32 - 1), ("a.aiff", 42, 0x7F000008)]
)
def test_a_size_that_a_pipe_left_is_no_truncation(name, at, size):
    piped = made(name)[:at] + size.to_bytes(4) + made(name)[at + 4 :]
    assert np.array_equal(heard(piped), heard(made(name)))


def test_a_playlist_is_never_followed(put, clip):
    playlist = put("a.m4a", f"ffconcat version 1.0\nfile {clip('b.wav').name}\n")
    with pytest.raises(wb.WorkbenchError, match="cannot decode"):
        read_audio(AudioFile(str(playlist)))


def test_damage_gives_no_other_kind_of_error():
    rng, refused = np.random.default_rng(0), 0
    for name in ("bare-vbr.mp3", "a.m4a", "a.aac", "a.webm", "a.wma", "a.ogg"):
        for _ in range(8):
            content = np.frombuffer(made(name), np.uint8).copy()
            content[rng.integers(-900, 900, 20)] = rng.integers(256, size=20)
            try:
                assert np.isfinite(heard(content.tobytes())).all()
            except wb.WorkbenchError:
                refused += 1
    assert refused


@pytest.mark.parametrize("name", ["a.opus", "a.ogg"])
@pytest.mark.parametrize("comment", ["short", "long " * 1000], ids=len)
@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_a_damaged_ogg_page_never_moves_the_audio_after_it(name, share, comment, monkeypatch):
    monkeypatch.setattr(audio_sndfile, "_OGG_SEEK_BYTES", 1 << 15)
    whole = with_comment(name, 20, comment)
    at = len(comment) + int(share * (len(whole) - len(comment)))
    damaged, refused = whole[:at] + b"\1" * 300 + whole[at + 300 :], 0
    for start in range(0, 20, 2):
        try:
            np.testing.assert_array_equal(heard(damaged, start, 1), heard(whole, start, 1))
        except wb.WorkbenchError:
            refused += 1
    assert refused
    with pytest.raises(wb.WorkbenchError, match="clip"):
        heard(damaged)


@pytest.mark.parametrize("name", ["a.opus", "a.ogg"])
def test_a_damaged_last_ogg_page_does_not_shorten_the_audio(name):
    damaged = bytearray(made(name, 20))
    damaged[-20] ^= 16
    with pytest.raises(wb.WorkbenchError, match=r"Ogg page .* is damaged"):
        heard(bytes(damaged))
