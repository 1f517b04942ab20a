"""Every container gives the same items, for planning, loading and checking."""

import pickle

import containers
import numpy as np
import pandas as pd
import pytest
from containers import SPEAKERS, assert_whole

import workbench as wb
from workbench.storage import reading

WRITERS = {
    "parquet folder": containers.parquet,
    "parquet glob": lambda to: containers.parquet(to, durations=True) / "data/*.parquet",
    "save_to_disk": containers.saved,
    "dataset": lambda _: containers.dataset(),
    "table": lambda _: containers.dataset(durations=True).data.table,
    "frame": lambda to: pd.read_parquet(containers.parquet(to) / "data"),
    "webdataset range": containers.webdataset,
    "webdataset folder": lambda to: containers.webdataset(to, durations=True).parent,
    "gzipped tars": lambda to: containers.webdataset(to, "tar.gz"),
    "list of tars": lambda to: sorted(containers.webdataset(to).parent.iterdir()),
    "wenet list": containers.wenet,
    "wenet folder": lambda to: containers.wenet(to).parent,
    "nemo folder": containers.nemo,
    "nemo manifest": lambda to: containers.nemo(to) / "tarred_audio_manifest.json",
    "nemo tars": lambda to: containers.nemo(to, sharded=False) / "audio__OP_0..2_CL_.tar",
    "nemo manifests": lambda to: containers.nemo(to) / "sharded_manifests/manifest_(0..2).json",
    "shar folder": containers.shar,
    "shar cuts": lambda to: containers.shar(to) / "cuts.*.jsonl.gz",
    "shar everything": lambda to: containers.shar(to) / "*",
}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("name", WRITERS)
def test_a_container_reads_as_its_clips(name, tmp_path):
    source = WRITERS[name](tmp_path)
    before = listing(tmp_path)
    first, again = wb.read(source), wb.read(source)
    assert (first.digest, first.notes, first.name) == (again.digest, again.notes, again.name)
    for corpus in (first, pickle.loads(pickle.dumps(again))):
        assert_whole(corpus)
        assert "wenet" in name or corpus.columns["speaker"].tolist() == SPEAKERS
    assert_whole(first.select([7, 2]), [7, 2])
    assert wb.check(first).empty and len(set(first.ids)) == len(first)
    batches = wb.Loader(again, wb.Balanced(300), collation="waveform")
    assert sorted(i for batch in batches for i in batch.indices) == list(range(9))
    assert listing(tmp_path) == before


def test_workers_read_shards_of_any_kind(tmp_path):
    names = ("parquet glob", "dataset", "gzipped tars")
    mixed = wb.mix({name: wb.read(WRITERS[name](tmp_path / name)) for name in names})
    alone, ahead = (list(wb.Loader(mixed, wb.Balanced(600), num_workers=n)) for n in (0, 2))
    assert len(alone) == len(ahead) > 2
    assert all(a.inputs.equal(b.inputs) for a, b in zip(alone, ahead, strict=True))


@pytest.mark.parametrize("name", ["webdataset folder", "nemo folder", "webdataset range"])
def test_indexing_a_tar_reads_no_more_than_headers(name, tmp_path, monkeypatch):
    source, sizes = WRITERS[name](tmp_path), []
    read_at = reading.read_at

    def counted(file, offset, size):
        content = read_at(file, offset, size)
        is_end_marker = not content.strip(b"\0")
        if file.name.endswith(".tar") and not is_end_marker:
            sizes.append(size)
        return content

    monkeypatch.setattr(reading, "read_at", counted)
    wb.plan(wb.read(source), wb.Balanced(300))
    has_durations = "range" not in name
    assert np.median(sizes) <= 512 and sum(size > 4096 for size in sizes) == 9 * (not has_durations)
    sizes.clear()
    wb.read(source)
    assert sizes == []


def test_patterns_and_lists_of_plain_manifests(put, tmp_path):
    for k in (1, 2, 10):
        put(f"m{k}.jsonl", [{"id": f"u{k}", "duration": k + 0.5, "lang": "de"}])
    put("other.csv", "id,duration,snr\nv,2.5,7\n")
    for source in ("m*.jsonl", "m{1,2,10}.jsonl"):
        assert wb.read(tmp_path / source).ids.tolist() == ["u1", "u2", "u10"]
    joined = wb.read([tmp_path / "m{1..2}.jsonl", tmp_path / "other.csv"])
    assert joined.columns["language"].tolist() == ["de", "de", ""]
    assert np.array_equal(joined.columns["snr"], [np.nan, np.nan, 7], equal_nan=True)
    for source, said in (
        ("m{1..3}.jsonl", "m3.jsonl, which .* does not exist"),
        ("x*.jsonl", "matches no file"),
        ("m{1,1}.jsonl", "named twice"),
        ("m{1..3.jsonl", "not a range"),
    ):
        with pytest.raises(wb.WorkbenchError, match=said):
            wb.read(tmp_path / source)


def test_a_file_whose_name_looks_like_a_pattern_is_itself(put):
    path = put("[a] {1..2}/[b].jsonl", [{"duration": 1.5}])
    assert len(wb.read(path)) == len(wb.read(path.with_name("*.jsonl"))) == 1


def test_files_of_which_only_some_have_transcripts_are_refused(put):
    files = [put("a.jsonl", [{"duration": 1.5, "text": "x"}]), put("b.jsonl", [{"duration": 1.5}])]
    with pytest.raises(wb.WorkbenchError, match=r"no transcripts .*b\.jsonl"):
        wb.read(files)


def test_parallel_text_in_several_files(put, tmp_path):
    for name, text in {"1.de": "a b\n", "2.de": "c\n", "1.en": "x\n", "2.en": "y z\n"}.items():
        put(name, text)
    corpus = wb.read(tmp_path / "*.de", tmp_path / "*.en")
    assert (corpus.sentences.tolist(), corpus.texts.tolist()) == (["a b", "c"], ["x", "y z"])
    with pytest.raises(wb.WorkbenchError, match="is 2 files, but the target is 1"):
        wb.read(tmp_path / "*.de", tmp_path / "1.en")


def test_a_glob_of_clips_finds_their_transcripts(clip, put, tmp_path):
    clip("a.wav"), clip("b.wav"), clip("c.flac"), put("a.txt", "one"), put("b.txt", "two")
    assert wb.read(tmp_path / "*.wav").texts.tolist() == ["one", "two"]


def test_loose_audio_is_not_hidden_by_the_archive_that_it_came_in(clip, tmp_path):
    containers.write_tar(tmp_path / "download.tar.gz", {"x.txt": "x"}, "w:gz")
    clip("unpacked/a.wav")
    assert wb.read(tmp_path).ids.tolist() == ["unpacked/a"]
