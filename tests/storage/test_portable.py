"""Reading and planning with only what Windows has of `os`, and on several threads."""

import gzip
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import containers
import numpy as np
import pytest

import workbench as wb
from workbench.storage.kaldi_fast import OpenArchives
from workbench.storage.reading import StoredFile

POSIX_ONLY = (
    *("O_NONBLOCK", "O_CLOEXEC", "O_DIRECTORY", "O_NOFOLLOW", "O_SYNC", "pread", "preadv"),
    *("pwrite", "posix_fadvise", "fchmod", "chown", "fdatasync", "lockf", "statvfs", "getuid"),
    *("geteuid", "getgid", "uname", "sched_getaffinity", "sysconf", "fork", "mkfifo"),
)


@pytest.fixture
def remove_posix(monkeypatch, own_cache):
    def remove():
        whole = types.SimpleNamespace(**vars(os))
        for name, module in list(sys.modules.items()):
            # These have ways of their own for Windows, and chose when they were imported.
            if name.startswith(("filelock", "shutil", "tempfile")):
                for alias in vars(module).keys() & {"os", "_os"}:
                    monkeypatch.setattr(module, alias, whole)
        for name in POSIX_ONLY:
            monkeypatch.delattr(os, name, raising=False)
        for name in ("fcntl", "pwd", "grp", "resource"):
            monkeypatch.setitem(sys.modules, name, None)
        monkeypatch.setenv("USERNAME", "someone")

    return remove


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_shards_are_read_indexed_and_planned(tmp_path, remove_posix, ending):
    pattern = containers.webdataset(tmp_path, ending)
    remove_posix()
    for _ in range(2):
        corpus = wb.read(pattern)
        assert sorted(np.concatenate([*wb.plan(corpus, wb.Balanced(300))])) == [*range(9)]
        assert np.array_equal(corpus.audio(4) * 2**15, containers.SAMPLES[4])
    assert "index" in set(wb.cache.entries()["kind"])
    assert wb.cache.clear() > 0


def test_archives_and_folders_of_audio_are_read(tmp_path, remove_posix, archive, clip, put):
    matrices = archive("kaldi/feats", [(9, 3), (4, 3)])
    put("zipped/a.ark.gz", gzip.compress((tmp_path / "kaldi/feats.ark").read_bytes()))
    put("zipped/feats.scp", "u0 a.ark.gz:3\n")
    clip("audio/a.flac"), clip("audio/b.wav")
    remove_posix()
    for name in ("kaldi", "zipped"):
        corpus = wb.read(tmp_path / name)
        for _ in range(2):  # the second reading takes the short way
            assert np.array_equal(corpus.features(0), matrices["u0"])
    assert len(wb.clean(wb.read(tmp_path / "audio"), decode=True)) > 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="makes a named pipe")
def test_a_named_pipe_is_refused_and_not_waited_for(tmp_path, remove_posix):
    os.mkfifo(tmp_path / "list.jsonl")
    remove_posix()
    with pytest.raises(wb.WorkbenchError, match="is a folder, pipe or device"):
        wb.read(tmp_path / "list.jsonl")


def test_threads_share_an_archive_and_an_inflated_copy(tmp_path, archive, put):
    matrices = list(archive("feats", [(50, 3)] * 500).values())
    offsets = [int(line.rpartition(":")[2]) for line in (tmp_path / "feats.scp").open()]
    content = (tmp_path / "feats.ark").read_bytes()
    zipped, archives = put("feats.ark.gz", gzip.compress(content)), OpenArchives()
    unread = [archives.matrix(str(tmp_path / "feats.ark"), offset) for offset in offsets]

    def inflated(offset):
        with StoredFile(str(zipped)) as file:
            return file.read(offset, 100)

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal([*pool.map(lambda one: one.load(), unread)], matrices)
        assert [*pool.map(inflated, offsets)] == [content[at : at + 100] for at in offsets]
