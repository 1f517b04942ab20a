"""The loader, in every collation, and `check` agree on which lengths are near enough."""

import numpy as np
import pytest
from recordings import made

import workbench as wb


def loaders(corpus):
    yield wb.Loader(corpus, wb.FixedSize(4), collation="features")
    yield wb.Loader(corpus, wb.Packed(3000))
    if corpus.has_audio:
        yield wb.Loader(corpus, wb.FixedSize(4), collation="waveform")


def assert_loads(corpus):
    assert "length mismatch" not in wb.check(corpus, decode=True).problem.tolist()
    for loader in loaders(corpus):
        assert sum(len(batch.indices) for batch in loader) == len(corpus)


def assert_refused(corpus, name, message, problem="length mismatch"):
    assert wb.check(corpus)[["id", "problem"]].values.tolist() == [[name, problem]]
    for loader in loaders(corpus):
        with pytest.raises(wb.WorkbenchError, match=f"item {name}.*{message}"):
            list(loader)


@pytest.fixture
def listed(put, clip):
    def read(*pairs, name="m.jsonl", **more):
        """Of true and declared seconds."""
        items = [
            {"id": f"u{i}", "audio_filepath": str(clip(f"{true}.wav", true)), "duration": declared}
            for i, (true, declared) in enumerate(pairs)
        ]
        return wb.read(put(name, [item | more for item in items]))

    return read


@pytest.mark.parametrize(
    "pair", [(2.0, 1.9), (2.01, 2.1), (0.11, 0.2), (2.0, 2.23), (29.0, 29.27)], ids=str
)
def test_rounding_padding_and_estimates_are_allowed(listed, pair):
    assert_loads(listed(pair))


@pytest.mark.parametrize(
    ("pair", "frames"),
    [((10, 1), 998), ((2, 1.85), 198), ((2, 2.25), 198), ((0.2, 0.4), 18), ((1.5, 2), 148)],
    ids=str,
)
def test_any_other_difference_is_an_error_with_both_lengths(listed, pair, frames, tmp_path):
    message = rf"has {frames} frames, but .* declares {round(100 * pair[1]):,}; .*wb\.clean"
    assert_refused(corpus := listed(pair), "u0", message)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.cache_features(corpus, tmp_path / "cache")


def test_whole_seconds_may_be_rounded_up_only_where_the_others_are(listed):
    rounded = listed((1.2, 2), (0.4, 1), (2.95, 3), (2.5, 3), name="rounded.jsonl")
    exact = listed((1.2, 2), (2, 2), (1, 1), (3, 3))
    assert_loads(rounded)
    assert_refused(exact, "u0", "118 frames")
    assert_refused(listed((1.2, 2), (0.4, 1), (1.9, 3)), "u2", "188 frames")
    assert wb.check(wb.mix({"a": rounded, "b": exact}))["index"].tolist() == [4]


def test_a_segment_may_end_half_a_second_after_its_recording(listed):
    assert_loads(listed((4, 2.5), offset=2))
    assert_refused(listed((4, 2.6), offset=2), "u0", "198 frames")


def test_the_centred_filterbank_has_the_same_room(listed):
    assert_loads(listed((2.0, 1.9), (2.0, 2.23)).with_filterbank(80, "centred"))


def test_stored_features_that_are_too_short_are_an_error(tmp_path, archive, put):
    archive("feats", [(200, 4), (90, 4)])
    put("utt2num_frames", "u0 200\nu1 200\n")
    assert_refused(wb.read(tmp_path), "u1", "has 90 frames, but .* declares 200")


def test_a_source_s_short_audio_is_an_error():
    class Clips(wb.Source):
        kind = "audio"

        def __len__(self):
            return 2

        def read(self, rows):
            return [np.zeros(16_000 // (1 + row), np.float32) for row in rows]

    assert_refused(wb.Corpus.from_source(Clips(), [98, 98]), "1", "48 frames")


@pytest.mark.parametrize(
    "name",
    [
        "a.opus",
        "a.mp3",
        "bare-cbr.mp3",
        "a.ogg",
        "a.sph",
        "a.aiff",
        "a.w64",
        "a.caf",
        "a.au",
        "a.m4a",
    ],
)
def test_a_clip_that_was_cut_after_its_manifest_was_written(name, put):
    put(name, made(name)[: len(made(name)) * 3 // 4])
    corpus = wb.read(put("m.jsonl", [{"id": "cut", "audio_filepath": name, "duration": 3.0}]))
    if name.startswith("bare"):  # it states no length of its own
        assert_refused(corpus, "cut", "declares 300; copy it again")
    else:
        assert_refused(corpus, "cut", "copy it again", "unreadable file")


def test_a_cut_clip_in_a_folder_is_not_taken_for_a_short_one(put):
    put("clips/whole.opus", made("a.opus"))
    path = put("clips/cut.opus", made("a.opus")[:-1000])
    with pytest.warns(wb.WorkbenchWarning, match=r"could not be measured.*cut\.opus is truncated"):
        assert wb.read(path.parent).input_lengths.tolist() == [0, 298]
