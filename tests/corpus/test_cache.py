import json
import os

import kaldiio
import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def corpus(put, clip):
    for n, seconds in enumerate((0.5, 0.05, 1.0)):
        clip(f"source/{n}.wav", seconds, seed=n)
    return wb.read(put("source/a.csv", "id,wav,text\na b,0.wav,hi there\né,1.wav,\nc,2.wav,ho\n"))


@pytest.mark.parametrize("kind", [None, "bpe"])
@pytest.mark.parametrize(("compress", "error"), [(False, 0), (True, 0.1)])
def test_a_moved_cache_gives_the_same_items(tmp_path, corpus, kind, compress, error):
    if kind:
        corpus = corpus.with_tokenizer(wb.Tokenizer.train(corpus.texts, 12, kind=kind))
    wb.cache_features(corpus, tmp_path / "cache", compress=compress, items_per_archive=2)
    cached = wb.read((tmp_path / "cache").rename(tmp_path / "moved"))
    assert cached.to_frame().equals(corpus.to_frame())
    assert (cached.target_unit, cached.tokenizer.tokens) == (
        corpus.target_unit,
        corpus.tokenizer.tokens,
    )
    for i in range(3):
        np.testing.assert_allclose(cached.features(i), corpus.features(i), atol=error)
        assert np.array_equal(cached.labels(i), corpus.labels(i))
    assert list(dict(kaldiio.load_ark(str(tmp_path / "moved/feats.1.ark")))) == ["a_b", "é"]


def test_a_failure_leaves_nothing(tmp_path, corpus, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(wb.WorkbenchError, match="No space left"):
        wb.cache_features(corpus, tmp_path / "cache")
    assert os.listdir(tmp_path) == ["source"]


def test_the_same_cache_is_reused_and_nothing_else_is_touched(tmp_path, corpus):
    folder = tmp_path / "cache"
    folder.mkdir()
    wb.cache_features(corpus, folder)
    written = (folder / "data.json").stat().st_mtime_ns
    assert len(wb.cache_features(corpus, folder)) == 3
    for other, place in (
        (corpus.select([0]), folder),
        (corpus.with_filterbank(40), folder),
        (corpus, tmp_path / "source"),
        (corpus, tmp_path / "source/a.csv"),
    ):
        with pytest.raises(wb.WorkbenchError, match="never overwritten"):
            wb.cache_features(other, place)
    assert (folder / "data.json").stat().st_mtime_ns == written


def test_a_later_format_is_refused(tmp_path, corpus, put):
    wb.cache_features(corpus, tmp_path / "cache")
    manifest = json.loads((tmp_path / "cache/data.json").read_text())
    manifest["workbench"]["version"] += 1
    with pytest.raises(wb.WorkbenchError, match="upgrade"):
        wb.read(put("cache/data.json", manifest))


def test_repeated_ids_are_refused(tmp_path, corpus):
    with pytest.raises(wb.WorkbenchError, match="repeats the ids c"):
        wb.cache_features(corpus.select([2, 2]), tmp_path / "cache")
