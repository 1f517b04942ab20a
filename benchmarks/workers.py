"""What a large corpus adds to the memory of each worker, by how workers are started. For Linux."""

import argparse
import multiprocessing
import re
import tempfile
from pathlib import Path
from unittest import mock

import kaldiio
import numpy as np
from torch.utils.data import DataLoader

import workbench as wb

LINE = '{{"id": "utterance-{0:020}", "feat": "a.ark:2", "n_frames": 4, "text": "{1}"}}\n'
TEXT = "a transcript of about the length that is usual for a clip of read speech"
BATCHES = 200


def corpus_of(folder: Path, rows: int) -> wb.Corpus:
    """All its rows name one small matrix."""
    with (folder / f"{rows}.jsonl").open("w") as file:
        file.writelines(LINE.format(row, TEXT) for row in range(rows))
    corpus = wb.read(file.name)
    return corpus.with_tokenizer(corpus.tokenizer)


def own_megabytes(corpus: wb.Corpus) -> float:
    """The larger of two workers' written pages that no other process shares."""
    loader, most = wb.Loader(corpus, wb.FixedSize(50), num_workers=2), 0
    for _ in zip(range(BATCHES), loader, strict=False):
        pass
    for worker in multiprocessing.active_children():
        memory = Path(f"/proc/{worker.pid}/smaps_rollup").read_text()
        most = max(most, int(re.search(r"Private_Dirty:\s*(\d+)", memory)[1]))
    loader.close()
    return most * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wb.cache.set_folder(folder / "cache")
        kaldiio.save_ark(str(folder / "a.ark"), {"k": np.ones((4, 2), np.float32)})
        small, large = corpus_of(folder, 100 * BATCHES), corpus_of(folder, rows)
        size = (large.table.nbytes + large.source.where.nbytes) / 1e6
        print(f"{rows:,} items in tables of {size:.0f} MB")

        def measure(label: str) -> None:
            base, full = own_megabytes(small), own_megabytes(large)
            print(f"  {label}: {base:.0f} MB, and {full - base:.0f} MB more for the large corpus")

        for method in ("fork", "forkserver", "spawn"):
            multiprocessing.set_start_method(method, force=True)
            measure(method)
        with mock.patch("workbench.loading.spawning.PortableLoader", DataLoader):
            measure("spawn, with torch's own DataLoader")


if __name__ == "__main__":
    main()
