"""The cache: used while it holds, made again when it does not, and never in the way."""

import contextlib
import io
import os
import subprocess
import sys

import containers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from containers import assert_whole

import workbench as wb
from workbench.cli import main
from workbench.corpus.resolver.draft import Draft
from workbench.formats import index

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def readings(monkeypatch):
    """The files that were really read. Every corpus is large enough for an index."""
    found, finish = [], Draft.finish
    monkeypatch.setattr(index, "FEWEST_ITEMS", 1)
    monkeypatch.setattr(Draft, "finish", lambda it: found.append(it.path.name) or finish(it))
    return found


def same(a, b):
    assert (a.digest, repr(a), a.kind, a.target_unit) == (b.digest, repr(b), b.kind, b.target_unit)
    assert a.to_frame().equals(b.to_frame())


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_every_real_format_comes_back_from_its_index_as_it_was_read(shared, monkeypatch):
    rows = (shared / "formats/expected.tsv").read_text().splitlines()[1:]
    paths = [shared / "formats" / row.split("\t")[0] for row in rows]
    plain = {}
    for path in paths:
        with contextlib.suppress(wb.WorkbenchError):  # some are there to be refused
            plain[path] = wb.read(path)
    monkeypatch.setattr(index, "FEWEST_ITEMS", 1)
    for path, corpus in plain.items():
        same(corpus, wb.read(path))
        same(corpus, wb.read(path))
    assert len(wb.cache.entries()) >= len(plain) > 10


def test_only_a_changed_shard_is_indexed_again(tmp_path, readings):
    pattern = containers.webdataset(tmp_path).with_name("*.tar")
    wb.read(pattern), readings.clear()
    path = tmp_path / "shard-001.tar"
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_bytes(path.read_bytes().replace(b"mero ", b"MERO "))
    os.utime(path, ns=times)
    assert wb.read(pattern).texts[3] == "núMERO 3" and readings == ["shard-001.tar"]
    (tmp_path / "shard-002.tar").unlink()
    assert len(wb.read(pattern)) == 6 and readings == ["shard-001.tar"]


def test_an_index_knows_what_lay_beside_its_manifest(put, clip, tmp_path, readings):
    put("wav.scp", f"a {clip('a.wav')}\n")
    assert wb.read(tmp_path).texts is None and len(wb.read(tmp_path)) == len(readings) == 1
    put("text", "a hello\n")
    assert wb.read(tmp_path).texts[0] == "hello"
    clip("a.wav", seconds=2)
    assert wb.read(tmp_path).input_lengths[0] == 198
    manifest = put("m/m.jsonl", [{"audio_filepath": "b.wav", "duration": 1.0}])
    assert "absent" in wb.read(manifest).notes[-1]
    clip("m/b.wav")
    assert "absent" not in wb.read(manifest).notes[-1]
    assert wb.read(manifest, unit="minutes").input_lengths[0] == 6000


def test_a_warning_is_given_again(put, readings):
    path = put("m.jsonl", [{"duration": 1.5}, {"duration": 67108.73}])
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning, match="placeholders"):
            wb.read(path)
    assert len(readings) == 1


@pytest.mark.parametrize("spoil", [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: x[::-1]])
def test_a_damaged_cache_is_made_again(spoil, tmp_path):
    pattern = containers.webdataset(tmp_path, "tar.gz")
    wb.read(pattern)
    for path in wb.cache.folder().rglob("*.*"):
        path.write_bytes(spoil(path.read_bytes()))
    assert_whole(wb.read(pattern))


def test_an_index_with_other_content_is_made_again(tmp_path):
    wb.read(pattern := containers.webdataset(tmp_path))
    for path in wb.cache.folder().rglob("*.file*"):
        path.write_bytes(path.read_bytes().replace(b"mero", bytes(4)))
    assert_whole(wb.read(pattern))


def test_it_can_be_seen_and_cleared_while_in_use(tmp_path, capsys):
    corpus = wb.read(containers.webdataset(tmp_path, "tar.gz"))
    (own := wb.cache.folder() / "notes.txt").write_text("mine")
    entries = wb.cache.entries()
    assert entries["kind"].value_counts().to_dict() == {"index": 4, "unpacked": 3}
    assert main(["cache"]) == 0 and "unpacked: 3 files" in capsys.readouterr().out
    assert wb.cache.clear() == entries["bytes"].sum()
    assert list(wb.cache.folder().iterdir()) == [own]
    assert_whole(corpus)


def test_reading_goes_on_where_the_cache_cannot_be_written(tmp_path, put):
    wb.cache.set_folder(put("file", "x") / "cache")
    with pytest.warns(wb.WorkbenchWarning, match="cannot keep indexes"):
        assert_whole(wb.read(containers.webdataset(tmp_path)))
    with pytest.raises(wb.WorkbenchError, match=r"cannot unpack .*WORKBENCH_CACHE"):
        wb.read(containers.webdataset(tmp_path, "tar.gz"))


def test_ranks_that_start_at_once_share_the_work(tmp_path):
    script = (
        "import sys, workbench as wb; from workbench.storage.tar import GzippedTar as G;"
        "real = G.unpack_into; G.unpack_into = lambda *a: print('unpacking') or real(*a);"
        "c = wb.read(sys.argv[1]); print(c.digest, [c.audio(i).sum() for i in range(9)])"
    )
    command = [sys.executable, "-c", script, containers.webdataset(tmp_path, "tar.gz")]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    said = [rank.communicate()[0].splitlines() for rank in ranks]
    assert len({lines[-1] for lines in said}) == 1 and sum(map(len, said)) == 4 + 3


def test_texts_stay_encoded_from_the_index_to_the_batch(tmp_path):
    shards = wb.read(containers.webdataset(tmp_path))
    mixed = wb.mix({"a": shards, "b": shards.select([1, 2])}, temperature=3)
    loader = wb.Loader(mixed, wb.Balanced(300))
    next(iter(loader)), loader.state_dict()
    assert not any("texts" in vars(one) for one in (shards, mixed, loader.plan.corpus))


def test_any_text_comes_back_from_an_index_and_a_join(put, readings):
    texts = ["", "a\0b", "é\n", "z", "a\0b"]
    files = [put(f"{k}.jsonl", [{"duration": 1.5, "text": x} for x in texts]) for k in range(3)]
    wb.read(files)
    corpus, rows = wb.read(files), np.random.default_rng(0).integers(15, size=40)
    assert corpus.texts.tolist() == texts * 3 and len(readings) == 3
    assert corpus.select(rows).texts.tolist() == [texts[i % 5] for i in rows]


def flip_a_bit(path, content):
    """In place, and with the same times, as a failing disk does it."""
    whole, status = bytearray(path.read_bytes()), path.stat()
    whole[whole.index(content) + len(content) // 2] ^= 16
    path.write_bytes(whole)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def packed(kind, folder):
    """A shard that has to be unpacked, and bytes of its fifth item that no decoder checks."""
    clips = [containers.encoded(x, "WAV") for x in containers.SAMPLES]
    if kind == "parquet":
        rows = [{"audio": {"bytes": clip}, "text": "a"} for clip in clips]
        pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
        return folder / "a.parquet", clips[4][-64:]
    if kind == "npy":
        for i, x in enumerate(containers.SAMPLES):
            np.save(file := io.BytesIO(), x.reshape(-1, 80))
            clips[i] = file.getvalue()
    members = {f"{i}.{kind}": clip for i, clip in enumerate(clips)}
    return containers.write_tar(folder / "a.tar.gz", members, "w:gz"), clips[4][2000:2064]


@pytest.mark.parametrize("kind", ["wav", "npy", "parquet"])
def test_a_damaged_copy_is_made_again_before_anything_is_read_from_it(kind, tmp_path):
    path, content = packed(kind, tmp_path)
    corpus = wb.read(path)
    expected = corpus.features(4)
    (copy,) = wb.cache.folder().rglob("*.unpacked")
    sound = copy.read_bytes()
    flip_a_bit(copy, content)
    assert np.array_equal(corpus.features(4), expected) and copy.read_bytes() == sound
    flip_a_bit(copy, content)
    wb.check(corpus, decode=True)
    assert copy.read_bytes() == sound
    flip_a_bit(copy, content)
    path.unlink()
    assert 4 in wb.check(corpus, decode=True).query("problem == 'missing file'")["index"].tolist()


def test_no_transcript_is_indexed_from_a_damaged_copy(tmp_path):
    wb.read(pattern := containers.webdataset(tmp_path, "tar.gz"))
    for path in wb.cache.folder().rglob("*.file*"):
        path.unlink()
    for path in wb.cache.folder().rglob("*.unpacked"):
        flip_a_bit(path, b"mero")
    assert_whole(wb.read(pattern))


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]


def test_the_cache_is_private_whatever_the_umask(tmp_path):
    wb.cache.set_folder(tmp_path / "cache")
    pattern, umask = containers.webdataset(tmp_path, "tar.gz"), os.umask(0)
    try:
        features = wb.cache_features(wb.read(pattern), tmp_path / "features")
    finally:
        os.umask(umask)
    assert len(wb.cache.entries()) == 7 and len(features) == 9
    assert open_to_others(tmp_path / "cache") + open_to_others(tmp_path / "features") == []


def test_entries_that_lie_open_are_closed_and_a_shared_folder_stays_shared(tmp_path, put):
    wb.cache.set_folder(shared := tmp_path / "shared")
    put("shared/workbench-v1/ab/ab.unpacked", "private").chmod(0o644)
    put("shared/notes.txt", "public").chmod(0o644)
    shared.chmod(0o1777)
    wb.read(put("small.txt", "one line\n"))
    assert open_to_others(shared) == [shared, shared / "notes.txt"]


def test_a_folder_that_another_user_has_prepared_is_neither_read_nor_written(
    tmp_path, monkeypatch, readings
):
    pattern = containers.webdataset(tmp_path)
    wb.read(pattern), readings.clear()
    (folder,) = wb.cache.folder().iterdir()
    user = os.geteuid() + 1
    folder = folder.rename(folder.with_name(folder.name.replace(f"user{user - 1}", f"user{user}")))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    monkeypatch.setattr(os, "geteuid", lambda: user)
    with pytest.warns(wb.WorkbenchWarning, match="cannot keep indexes"):
        wb.read(pattern)
    assert len(readings) == 3 and wb.cache.clear() == 0
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_an_index_does_not_allow_commands_for_a_call_that_does_not(put, tmp_path, readings):
    put("wav.scp", "a touch ran |\n"), put("utt2dur", "a 1\n")
    wb.read(tmp_path)
    (plain,) = wb.cache.folder().rglob("*.file")
    wb.read(tmp_path, allow_commands=True)
    (trusting,) = set(wb.cache.folder().rglob("*.file")) - {plain}
    trusting.replace(plain)
    with pytest.raises(wb.WorkbenchError, match="commands are not run"):
        wb.read(tmp_path).audio(0)
