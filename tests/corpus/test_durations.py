"""Frames become the seconds that the clips last, however they were counted."""

import json

import numpy as np
import pytest
import soundfile

import workbench as wb

SAMPLES = np.random.default_rng(0).integers(3000, 12_000, 120)
SECONDS = SAMPLES.sum() / 16_000


def close_to(seconds):
    """Within a millisecond a clip."""
    return pytest.approx(seconds, abs=len(SAMPLES) / 1000)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for k, samples in enumerate(SAMPLES):
        soundfile.write(folder / f"{k:03}.wav", np.zeros(samples), 16_000)
    return folder


def listed(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return wb.read(path)


@pytest.fixture
def measured(clips, tmp_path):
    return listed(tmp_path / "a.jsonl", ({"audio": str(x)} for x in sorted(clips.iterdir())))


@pytest.fixture
def declared(clips, tmp_path):
    pairs = zip(sorted(clips.iterdir()), (SAMPLES / 16_000).round(2), strict=True)
    return listed(tmp_path / "b.jsonl", ({"audio": str(x), "duration": d} for x, d in pairs))


@pytest.mark.parametrize("kind", ["kaldi", "centred"])
def test_hours_are_those_of_the_audio_under_any_filterbank(measured, declared, kind):
    for corpus in (measured, declared):
        assert corpus.with_filterbank(kind=kind).hours * 3600 == close_to(SECONDS)


@pytest.mark.parametrize("kind", ["kaldi", "centred"])
def test_stored_features_last_as_long_as_their_audio(measured, tmp_path, kind):
    for _ in "written", "found":
        cache = wb.cache_features(measured.with_filterbank(kind=kind), tmp_path / "cache")
        assert cache.hours * 3600 == close_to(SECONDS)


def test_counts_of_samples_at_another_rate(tmp_path):
    rows = ({"num_samples": n // 2, "sample_rate": 8000} for n in SAMPLES.tolist())
    assert listed(tmp_path / "a.jsonl", rows).hours * 3600 == close_to(SECONDS)


def test_nothing_is_added_to_an_empty_item_or_to_bare_lengths(tmp_path):
    corpus = listed(tmp_path / "a.jsonl", ({"num_samples": n} for n in (0, 0, 16_000)))
    assert corpus.hours * 3600 == pytest.approx(1)
    assert wb.Corpus.from_lengths([0, 360_000]).hours == 1


def test_the_summary_percentiles_and_shares_agree(measured):
    assert f"120 items, {SECONDS:.0f} s" in repr(measured)
    ends = measured.percentiles([0, 100])["seconds"]
    assert ends.tolist() == pytest.approx(np.sort(SAMPLES)[[0, -1]] / 16_000, abs=0.005)
    mixed = wb.mix({"all": measured, "again": measured}, temperature=2)
    for corpus in (mixed, mixed.with_filterbank(kind="centred")):
        assert (corpus.shares()["hours"] * 3600).tolist() == close_to([SECONDS, SECONDS])


def test_each_corpus_of_a_mixture_keeps_its_hours(measured, declared, tmp_path):
    mixed = wb.mix({"measured": measured, "declared": declared})
    cached = wb.cache_features(mixed, tmp_path / "cache")
    for corpus in (mixed, mixed.with_filterbank(kind="centred"), cached):
        assert (corpus.shares()["hours"] * 3600).tolist() == close_to([SECONDS, SECONDS])
    assert mixed.select(slice(120)).hours == pytest.approx(measured.hours)
    assert wb.mix({"both": mixed}).hours == pytest.approx(mixed.hours)
