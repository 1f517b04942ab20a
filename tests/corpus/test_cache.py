import json
import os
import shutil

import kaldiio
import numpy as np
import pytest
import soundfile

import workbench as wb
from workbench.features.fbank import Filterbank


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


def test_copies_of_an_item_are_refused(tmp_path, corpus):
    with pytest.raises(wb.WorkbenchError, match="repeats the ids c"):
        wb.cache_features(corpus.select([2, 2]), tmp_path / "cache")


@pytest.fixture
def many(put, clip, tmp_path):
    for n in range(20):
        clip(f"many/{n}.wav", 0.2, seed=n)
    return wb.read(put("many/a.csv", "wav,text\n" + "".join(f"{n}.wav,hi\n" for n in range(20))))


@pytest.fixture
def computed(monkeypatch):
    """The clips whose features were computed. They differ in their last bits from call to call."""
    clips, real, rng = [], Filterbank.__call__, np.random.default_rng(0)

    def call(bank, audio):
        clips.append(audio)
        x = real(bank, audio)
        return np.nextafter(x, x + rng.integers(-1, 2, x.shape).astype(np.float32))

    monkeypatch.setattr(Filterbank, "__call__", call)
    return clips


def as_version_1(folder):
    manifest = json.loads((folder / "data.json").read_text())
    manifest["workbench"] = {"version": 1, "fingerprint": "0" * 16, "target_unit": "characters"}
    for record in manifest["utts"].values():
        del record["id"]
    (folder / "data.json").write_text(json.dumps(manifest))
    (folder / "checksums.json").unlink()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("compress", [False, True])
def test_a_change_to_one_sample_of_any_clip_is_noticed(tmp_path, many, compress, version):
    wb.cache_features(many, tmp_path / "cache", compress=compress)
    if version == 1:
        as_version_1(tmp_path / "cache")
    status = (path := tmp_path / "many/13.wav").stat()
    samples, rate = soundfile.read(path, dtype="int16")
    samples[800] //= 2
    soundfile.write(path, samples, rate)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(wb.WorkbenchError, match=r"item 13\.wav differ"):
        wb.cache_features(many, tmp_path / "cache", compress=compress)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("compress", [False, True])
def test_a_moved_cache_of_a_copied_corpus_is_reopened_without_computing(
    tmp_path, many, computed, compress, version
):
    wb.cache_features(many, tmp_path / "cache", compress=compress)
    folder = (tmp_path / "cache").rename(tmp_path / "moved")
    copy = wb.read(shutil.copytree(tmp_path / "many", tmp_path / "copy") / "a.csv")
    if version == 1:
        as_version_1(folder)
        wb.cache_features(copy, folder, compress=compress)
    computed.clear()
    assert len(wb.cache_features(copy, folder, compress=compress)) == 20 and not computed
    with pytest.raises(wb.WorkbenchError, match="never overwritten"):
        wb.cache_features(copy, folder, compress=not compress)


class Rows(wb.Source):
    kind = "features"

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def read(self, rows):
        return self.rows[rows]


def test_a_source_may_differ_by_rounding_and_no_more(tmp_path):
    rows = np.random.default_rng(0).random((20, 5, 3), np.float32)
    for same in (rows, np.nextafter(rows, 2)):
        wb.cache_features(wb.Corpus.from_source(Rows(same)), tmp_path / "cache")
    rows[13, 2, 1] += 0.001
    with pytest.raises(wb.WorkbenchError, match="item 13 differ"):
        wb.cache_features(wb.Corpus.from_source(Rows(rows)), tmp_path / "cache")


def test_other_times_texts_or_tokens_are_noticed(tmp_path, put, clip):
    def segment(start=0.0, text="a b"):
        row = {"id": "u", "wav": "a.wav", "offset": start, "duration": 0.2, "text": text}
        return wb.read(put("a.jsonl", [row]))

    clip("a.wav")
    wb.cache_features(segment(), tmp_path / "cache")
    words = segment().with_tokenizer(wb.Tokenizer.train(["a b"], kind="word"))
    for other in (segment(start=0.5), segment(text="b a"), words):
        with pytest.raises(wb.WorkbenchError, match="never overwritten"):
            wb.cache_features(other, tmp_path / "cache")


def test_a_damaged_archive_is_not_taken_for_the_features(tmp_path, many):
    wb.cache_features(many, tmp_path / "cache")
    archive = tmp_path / "cache/feats.1.ark"
    archive.write_bytes(archive.read_bytes()[:-8] + bytes(8))
    with pytest.raises(wb.WorkbenchError, match=r"item 19\.wav differ"):
        wb.cache_features(many, tmp_path / "cache")


def test_a_rank_takes_the_cache_that_another_has_just_finished(tmp_path, many, monkeypatch):
    wb.cache_features(many, tmp_path / "first")
    monkeypatch.setattr(
        "workbench.formats.feature_cache.make_private",
        lambda _: (tmp_path / "first").rename(tmp_path / "cache"),
    )
    assert len(wb.cache_features(many, tmp_path / "cache")) == 20
    assert sorted(os.listdir(tmp_path)) == ["cache", "many"]
