"""Loading from shards against loose files and the containers' own libraries, and opening again."""

import argparse
import io
import json
import math
import os
import random
import tempfile
import time
from pathlib import Path
from unittest import mock

import datasets
import lhotse
import numpy as np
import soundfile
import torch
import webdataset
from common import shared
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_audio

import workbench as wb

BUDGET, PER_SHARD, POOL = 20_000, 200, 1000


def write(folder: Path, corpus: wb.Corpus, kind: str, hours: float) -> None:
    """The corpus's clips, over and over, as files of this kind and in each container."""
    (loose := folder / "loose").mkdir(parents=True)
    rows, items = [], round(len(corpus) * hours / corpus.hours)
    for i in range(items):
        path, samples = loose / f"{i}.{kind}", corpus.audio(i % len(corpus))
        soundfile.write(path, samples, 16_000, "PCM_16")
        text = corpus.texts[i % len(corpus)]
        rows.append(
            {"id": str(i), "audio": str(path), "duration": len(samples) / 16e3, "text": text}
        )
    (folder / "loose.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("tar", "shar"):
        (folder / name).mkdir()
    with webdataset.ShardWriter(f"{folder}/tar/%04d.tar", PER_SHARD, verbose=0) as writer:
        for row in rows:
            about = {"duration": row["duration"], "text": row["text"]}
            writer.write(
                {"__key__": row["id"], kind: Path(row["audio"]).read_bytes(), "json": about}
            )
    for start in range(0, items, PER_SHARD):
        part = [
            row | {"audio": {"bytes": Path(row["audio"]).read_bytes(), "path": None}}
            for row in rows[start : start + PER_SHARD]
        ]
        table = datasets.Dataset.from_list(part).cast_column("audio", datasets.Audio(decode=False))
        table.to_parquet(folder / f"parquet/{start:06}.parquet")
    cuts = [lhotse.Recording.from_file(row["audio"]).to_cut() for row in rows]
    for cut, row in zip(cuts, rows, strict=True):
        cut.supervisions = [
            lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=row["text"])
        ]
    lhotse.CutSet.from_cuts(cuts).to_shar(folder / "shar", {"recording": kind}, PER_SHARD)


def padded(clips: list[bytes]) -> tuple[torch.Tensor, int]:
    decoded = [torch.from_numpy(soundfile.read(io.BytesIO(x), dtype="float32")[0]) for x in clips]
    return torch.nn.utils.rnn.pad_sequence(decoded, batch_first=True), sum(map(len, decoded))


def in_pools(items):
    """Batches of (seconds, bytes) under the budget, from sorted pools, as streaming recipes do."""
    items = iter(items)
    while pool := sorted((x for _, x in zip(range(POOL), items, strict=False)), key=lambda x: x[0]):
        batches = [[]]
        for seconds, clip in pool:
            if batches[-1] and (len(batches[-1]) + 1) * seconds * 100 > BUDGET:
                batches.append([])
            batches[-1].append(clip)
        random.shuffle(batches)
        yield from batches


def epochs(folder: Path, kind: str) -> dict:
    """Functions that each deliver one shuffled epoch as padded tensors, and count its samples."""

    def ours(path):
        loader = wb.Loader(wb.read(path), wb.Balanced(BUDGET), collation="waveform")
        return lambda: sum(int(batch.input_lengths.sum()) for batch in loader)

    on_one_thread = mock.patch.dict(os.environ, OMP_NUM_THREADS="1")

    def shar():
        cuts = lhotse.CutSet.from_shar(in_dir=folder / "shar", shuffle_shards=True)
        options = {"max_duration": BUDGET / 100, "shuffle": True, "duration_bins": bins}
        return sum(int(collate_audio(x)[1].sum()) for x in DynamicBucketingSampler(cuts, **options))

    def tars():
        stream = webdataset.WebDataset(sorted(map(str, folder.glob("tar/*"))), shardshuffle=100)
        items = ((json.loads(x["json"])["duration"], x[kind]) for x in stream.shuffle(POOL))
        return sum(padded(batch)[1] for batch in in_pools(items))

    def mapped():
        return sum(padded([x["bytes"] for x in table[b]["audio"]])[1] for b in plan.batches)

    def streamed():
        stream = datasets.IterableDataset.from_parquet(files).shuffle(seed=0, buffer_size=POOL)
        items = ((row["duration"], row["audio"]["bytes"]) for row in stream)
        return sum(padded(batch)[1] for batch in in_pools(items))

    plan = wb.plan(wb.read(folder / "loose.jsonl"), wb.Balanced(BUDGET))
    bins = np.unique(np.quantile(plan.corpus.input_lengths / 100, np.arange(1, 10) / 10)).tolist()
    files = sorted(map(str, folder.glob("parquet/*")))
    table = datasets.Dataset.from_parquet(files, cache_dir=str(folder / "datasets"))
    return {
        "loose files": ours(folder / "loose.jsonl"),
        "WebDataset tars": ours(folder / "tar"),
        "Shar": ours(folder / "shar"),
        "Parquet": ours(folder / "parquet"),
        "a Dataset": ours(table),
        "loose files, one thread": on_one_thread(ours(folder / "loose.jsonl")),
        "tars, one thread": on_one_thread(ours(folder / "tar")),
        "Parquet, one thread": on_one_thread(ours(folder / "parquet")),
        "peer: Lhotse Shar": shar,
        "peer: webdataset": tars,
        "peer: datasets": mapped,
        "peer: datasets, streamed": streamed,
    }


def evict(folder: Path) -> None:
    """Drop the files from the page cache. Those that `datasets` has mapped stay in it."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(job) -> tuple[float, object]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def loading(root: Path, folder: Path, kind: str, runs: int, cold: bool) -> None:
    jobs = epochs(folder, kind)
    best, samples = dict.fromkeys(jobs, math.inf), {}
    for run in range(runs):
        for name, job in jobs.items():
            if run > 1 and best[name] > 3 * max(1, best["loose files"]):
                continue  # far behind, and slow to repeat
            if cold:
                evict(root)
            seconds, samples[name] = timed(job)
            best[name] = min(best[name], seconds)
    if len(set(samples.values())) > 1:
        raise SystemExit(f"they did not deliver the same audio: {samples}")
    hours = samples["loose files"] / 16_000 / 3600
    print(f"\n{kind}, {hours:.1f} h, {'from disk' if cold else 'from the page cache'}")
    for name, seconds in best.items():
        print(f"  {name:36} {seconds:6.2f} s  {best['loose files'] / seconds:5.2f} × loose files")


def write_manifests(root: Path, lines: int) -> None:
    lengths, texts = (
        wb.demo.lengths("librispeech", lines).input_lengths,
        wb.demo.translation().texts,
    )
    with (root / "large.jsonl").open("w") as jsonl, (root / "large.tsv").open("w") as tsv:
        tsv.write("path\tduration\tspeaker\ttext\n")
        for i, frames in enumerate(lengths.tolist()):
            row = {"audio_filepath": f"audio/{i:08}.flac", "duration": frames / 100}
            row |= {"speaker": f"s{i // 120}", "text": texts[i % len(texts)].replace('"', "")}
            jsonl.write(json.dumps(row) + "\n")
            tsv.write("\t".join(map(str, row.values())) + "\n")


def opening(root: Path, lines: int) -> None:
    write_manifests(root, lines)
    print("\nopening: first, again, ratio")
    for name in ("flac/tar", "flac/shar", "flac/parquet", "wav/loose", "large.jsonl", "large.tsv"):
        firsts, laters = [], []
        for _ in range(3):
            wb.cache.clear()
            firsts.append(timed(lambda name=name: wb.read(root / name))[0])
            laters.append(timed(lambda name=name: wb.read(root / name))[0])
        first, again = min(firsts), min(laters)
        print(f"  {name:26} {first:7.3f} s {again:8.4f} s  {again / first:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=3)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--keep", type=Path, help="write the data here, or use what is here")
    given = parser.parse_args()
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        root = given.keep or Path(scratch)
        wb.cache.set_folder(root / "cache")
        for kind, name in (("flac", "LibriSpeech/train-clean-100"), ("wav", "an4/train")):
            if not (root / kind).exists():
                write(root / kind, wb.read(shared(f"corpora/{name}")), kind, given.hours)
            for cold in (False, True):
                loading(root, root / kind, kind, given.runs if not cold else 3, cold)
        opening(root, given.lines)


if __name__ == "__main__":
    main()
