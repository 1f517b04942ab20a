"""Tar shards as they really come, and as they come when something went wrong."""

import io
import json
import pickle
import shutil
import tarfile

import containers
import numpy as np
import pytest
from containers import SAMPLES, assert_whole, encoded, write_tar

import workbench as wb

CLIP = encoded(SAMPLES[0])


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_any_order(dialect, tmp_path):
    a, b = (f"{'folder/' * 14}{name}" for name in ("größe", "b"))
    members = {f"./{a}.FLAC": CLIP, f"{b}.txt": "﻿two\r\n", f"{a}.txt": "one", f"{b}.flac": CLIP}
    members |= {"._hidden.flac": b"junk", "README": "x"}
    corpus = wb.read(write_tar(tmp_path / "t.tar", members, format=dialect))
    assert (corpus.ids.tolist(), corpus.texts.tolist()) == ([a, b], ["one", "two"])


def test_wenet_s_keys_may_hold_dots(tmp_path):
    members = {"s.1.txt": "one", "s.1.wav": CLIP, "s.2.txt": "two", "s.2.mp3": CLIP}
    assert wb.read(write_tar(tmp_path / "t.tar", members)).ids.tolist() == ["s.1", "s.2"]


def test_several_clips_of_one_item_need_a_choice(tmp_path):
    members = {
        "a.noisy.wav": CLIP,
        "a.clean.wav": encoded(SAMPLES[1]),
        "a.txt": "x",
        "a.lang": "de",
    }
    path = write_tar(tmp_path / "t.tar", members)
    with pytest.raises(wb.WorkbenchError, match=r"noisy\.wav and clean\.wav; choose"):
        wb.read(path)
    corpus = wb.read(path, input_column="clean")
    assert (len(corpus.audio(0)), corpus.columns["language"][0]) == (len(SAMPLES[1]), "de")


def test_features_and_sentence_pairs(tmp_path):
    np.save(file := io.BytesIO(), x := np.arange(12, dtype=np.float32).reshape(4, 3))
    speech = wb.read(write_tar(tmp_path / "f.tar", {"a.npy": file.getvalue(), "a.txt": "x"}))
    assert np.array_equal(speech.features(0), x)
    text = wb.read(write_tar(tmp_path / "t.tar", {"a.src.txt": "b c", "a.tgt.txt": "d"}))
    assert (text.sentences[0], text.texts[0]) == ("b c", "d")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_extracted_or_unpickled(tmp_path, own_cache, monkeypatch):
    (work := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(work)
    members = {"../up.flac": CLIP, "../up.pyd": pickle.dumps(Touch(tmp_path / "ran"))}
    corpus = wb.read(write_tar(work / "t.tgz", members, "w:gz"))
    assert len(corpus.audio(0)) == 8000 and "pyd are not read" in corpus.notes[0]
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["t.tgz"]
    np.save(file := io.BytesIO(), np.array([[Touch(tmp_path / "ran")]]))
    with pytest.raises(wb.WorkbenchError, match="array of object"):
        wb.read(write_tar(work / "o.tar", {"a.npy": file.getvalue()}))


@pytest.mark.parametrize("lost", ["b.flac", "b.txt"])
def test_a_missing_member_is_named(lost, tmp_path):
    members = {"a.flac": CLIP, "a.txt": "x", "b.flac": CLIP, "b.txt": "y"}
    del members[lost]
    with pytest.raises(wb.WorkbenchError, match=f"t.tar: the member {lost} is missing"):
        wb.read(write_tar(tmp_path / "t.tar", members))


@pytest.mark.parametrize("how", ["within", "between", "zeros", "header", "gzip"])
def test_a_damaged_tar_is_never_a_shorter_one(how, tmp_path):
    members = {f"{key}.flac": CLIP for key in "abc"}
    path = write_tar(tmp_path / "t.tar", members, "w:gz" if how == "gzip" else "w")
    content, second = path.read_bytes(), 512 + -(-len(CLIP) // 512) * 512
    content, near = {
        "within": (content[: second + 2000], "b.flac"),
        "between": (content[:second], "a.flac"),
        "zeros": (content[:second] + bytes(1024) + content[second + 1024 :], "a.flac"),
        "header": (content[:second] + b"x" + content[second + 1 :], "a.flac"),
        "gzip": (content[:5000], "a.flac"),
    }[how]
    path.write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=f"t.tar .*member {near}"):
        wb.read(path)


def test_a_shard_that_changes_after_it_was_opened_is_not_misread(tmp_path):
    corpus = wb.read(containers.webdataset(tmp_path))
    shutil.copy(tmp_path / "shard-002.tar", tmp_path / "shard-001.tar")
    with pytest.raises(wb.WorkbenchError, match=r"item utt3 .*shard-001\.tar has changed"):
        corpus.audio(3)
    assert_whole(wb.read(tmp_path), [0, 1, 2, 6, 7, 8, 6, 7, 8])


@pytest.mark.parametrize("sharded", [True, False])
def test_nemo_s_range_chooses_shards_and_its_losses_are_named(sharded, tmp_path):
    containers.nemo(tmp_path, sharded=sharded)
    assert_whole(wb.read(tmp_path / "audio__OP_1..2_CL_.tar"), range(3, 9))
    write_tar(tmp_path / "audio_2.tar", {"_d_utt6.wav": CLIP})
    with pytest.raises(wb.WorkbenchError, match=r"audio_2\.tar has no member _d_utt7\.wav"):
        wb.read(tmp_path)
    (tmp_path / "audio_1.tar").unlink()
    with pytest.raises(wb.WorkbenchError, match=r"_d_utt3\.wav lies in .*audio_1\.tar"):
        wb.read(tmp_path)
    for path in tmp_path.glob("*.tar"):
        path.unlink()
    assert len(wb.read(tmp_path / "tarred_audio_manifest.json")) == 9  # for planning


def test_nemo_s_parts_of_one_recording(put, tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"talk.wav": encoded(SAMPLES[8], "WAV")})
    rows = [("talk.wav", 0), ("talk-sub1.wav", 0.5)]
    lines = [{"audio_filepath": n, "offset": at, "duration": 0.5, "shard_id": 0} for n, at in rows]
    corpus = wb.read(put("tarred_audio_manifest.json", lines))
    assert np.array_equal(corpus.audio(1), SAMPLES[8][8000:16_000] / 32768)


@pytest.fixture(scope="module")
def featured(tmp_path_factory):
    """Cuts of over one lilcom chunk, by the way that their features are stored."""
    lhotse, folder = pytest.importorskip("lhotse"), tmp_path_factory.mktemp("lhotse")
    cuts = containers.cuts(folder, [np.tile(x, 20) for x in SAMPLES[:3]])
    return {
        kind: cuts.compute_and_store_features(lhotse.Fbank(), folder / kind, storage_type=writer)
        for kind, writer in (
            ("chunky", lhotse.LilcomChunkyWriter),
            ("files", lhotse.LilcomFilesWriter),
        )
    }


def assert_features(corpus, cuts):
    for i, cut in enumerate(cuts):
        assert corpus.input_lengths[i] == cut.num_frames
        np.testing.assert_allclose(corpus.features(i), cut.load_features(), atol=1e-5)


@pytest.mark.parametrize("kind", ["chunky", "files"])
def test_lilcom_features_are_lhotse_s(kind, featured, tmp_path):
    whole = featured[kind]
    parts = [whole[2].truncate(offset=at, duration=2.5) for at in (0.3, 4.0, 5.0, 10.2)]
    cuts, path = whole + type(whole).from_cuts(parts), tmp_path / "cuts.jsonl"
    cuts.to_file(path)
    both = wb.read(path)
    assert both.has_audio and 'input_column="features"' in both.notes[0]
    assert_features(wb.read(path, input_column="features"), cuts)
    path.write_text(path.read_text().replace("/wav/", "/gone/"))
    assert_features(wb.read(path), cuts)


@pytest.mark.parametrize("kind", ["lilcom", "numpy"])
def test_shar_features_and_custom_fields(kind, featured, tmp_path):
    featured["chunky"].drop_recordings().to_shar(tmp_path, {"features": kind}, shard_size=2)
    cuts = list(type(featured["chunky"]).from_shar(in_dir=tmp_path))
    for k, own in enumerate((cuts[:2], cuts[2:])):
        lines = (json.dumps({"cut_id": cut.id, "grade": "good"}) + "\n" for cut in own)
        (tmp_path / f"grade.00000{k}.jsonl").write_text("".join(lines))
    assert_features(corpus := wb.read(tmp_path), cuts)
    assert corpus.columns["snr"].tolist() == [10, 11, 12] and set(corpus.columns["grade"]) == {
        "good"
    }


def test_shar_s_losses_are_named(tmp_path):
    folder = containers.shar(tmp_path)
    shutil.copy(folder / "recording.000000.tar", folder / "recording.000001.tar")
    with pytest.raises(wb.WorkbenchError, match=r"000001\.tar has no member for the cut utt3"):
        wb.read(folder)
    (folder / "recording.000001.tar").unlink()
    with pytest.raises(wb.WorkbenchError, match=r"cut utt3 lies in .*recording\.000001\.tar"):
        wb.read(folder)
    for path in folder.glob("*.tar"):
        path.unlink()
    with pytest.raises(wb.WorkbenchError, match=r"item utt3 .*cuts\.000001\.jsonl\.gz is missing"):
        wb.read(folder).audio(3)
