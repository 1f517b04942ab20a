"""Reading from several workers: their memory, their file descriptors and their batches."""

import multiprocessing
import os
import subprocess
import sys

import kaldiio
import numpy as np
import psutil
import pytest

import workbench as wb
from workbench.storage.kaldi_fast import OpenArchives

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

MANY_ARCHIVES = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
import workbench as wb

corpus = wb.read(sys.argv[1])
held = [corpus.features(i) for i in range(len(corpus))]  # before the fork, and all at once
seen = 0
for batch in wb.Loader(corpus, wb.FixedSize(200), num_workers=4):
    assert batch.inputs[:, -1, -1].tolist() == batch.indices.tolist()
    seen += len(batch.indices)
print(seen)
"""


def test_2000_archives_need_few_descriptors(tmp_path, put):
    """Every read is right in four workers, so no file position is shared across a fork."""
    for i in range(2000):
        kaldiio.save_ark(str(tmp_path / f"{i}.ark"), {"k": np.full((3, 2), i, np.float32)})
    path = put("feats.scp", "".join(f"u{i} {i}.ark:2\n" for i in range(2000)))
    assert subprocess.check_output([sys.executable, "-c", MANY_ARCHIVES, path]).strip() == b"2000"


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers share memory")
def test_workers_do_not_copy_a_million_rows(archive, put):
    archive("a", [(2, 2)])
    line = '{{"id": "utterance-{0:020}", "feat": "a.ark:3", "n_frames": 2, "text": "{0}"}}\n'
    corpus = wb.read(put("a.jsonl", "".join(map(line.format, range(1_000_000)))))
    others = set(multiprocessing.active_children())
    private = []
    loader = wb.Loader(corpus, wb.FixedSize(100), num_workers=4)
    # 60,000 shuffled items touch nearly every page: Python strings would cost each worker 100 MB.
    for step, _ in zip(range(601), loader, strict=False):
        if step in (12, 600):
            workers = sorted(child.pid for child in set(multiprocessing.active_children()) - others)
            private.append([psutil.Process(pid).memory_full_info().uss for pid in workers])
    loader.close()
    assert np.shape(private) == (2, 4)
    # Copying would show in all workers alike, whereas a single one may gain a few MB by chance.
    assert np.median(np.diff(private, axis=0)) < 5e6


def test_a_batch_is_never_overwritten_while_any_view_of_it_lives(tmp_path, archive):
    matrices = list(archive("feats", [(6, 3)] * 12).values())
    kept = []
    for step, batch in enumerate(wb.Loader(wb.read(tmp_path), wb.FixedSize(1))):
        if step % 3 == 0:
            view = batch.inputs[0] if step % 2 else batch.inputs.numpy()[0]
            kept.append((batch.indices[0], view))
    assert len(kept) == 4
    for i, view in kept:
        assert np.array_equal(view, matrices[i])


def test_later_epochs_take_the_short_way_to_the_same_batches(tmp_path, archive, put):
    matrices = list(archive("feats", [(9, 3), (4, 3), (7, 3), (1, 3)]).values())
    put("utt2num_frames", "u0 9\nu1 3\nu2 8\nu3 1\n")  # one too short, and one too long
    matrices[1] = matrices[1][:3]
    chosen = [2, 1, 3, 0]
    loader = wb.Loader(wb.read(tmp_path).select(chosen), wb.FixedSize(4), lfr=(4, 3))
    for _ in range(2):
        (batch,) = loader
        for i, x, length in zip(batch.indices, batch.inputs, batch.input_lengths, strict=True):
            assert np.array_equal(x[:length], wb.lfr(matrices[chosen[i]], 4, 3))
            assert not x[length:].any()


def test_an_archive_that_shrinks_during_a_run_is_an_error(tmp_path, archive):
    archive("feats", [(9, 3), (9, 3)])
    loader = wb.Loader(wb.read(tmp_path), wb.FixedSize(2))
    assert len(list(loader)) == 1
    unread = OpenArchives().matrix(str(tmp_path / "feats.ark"), 129)
    os.truncate(tmp_path / "feats.ark", 200)
    with pytest.raises(wb.WorkbenchError, match=r"feats\.ark changed .* offset 129"):
        unread.load()
    with pytest.raises(wb.WorkbenchError, match=r"item u1.*feats\.ark is truncated.* offset 129"):
        list(loader)
