"""The time and memory of planning one epoch, beside np.lexsort and other toolkits' samplers.

AMI-like lengths with targets, a budget of 20,000 frames, 8 ranks. Times are process CPU seconds,
the best of several interleaved runs. A peer that is not installed is left out. fairseq needs only
its `data_utils_fast` extension: --fairseq names a folder in which that was built.

    python benchmarks/planning.py [--items N] [--runs N] [--fairseq DIR]
"""

import argparse
import importlib
import multiprocessing
import resource
import sys
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import Job, best_seconds

import workbench as wb

BUDGET, RANKS = 20_000, 8


def planning(corpus: wb.Corpus, **options) -> Job:
    return lambda: wb.plan(corpus, wb.Balanced(BUDGET, **options), world_size=RANKS)


def lexsort(corpus: wb.Corpus) -> Job:
    permutation = np.random.default_rng(0).permutation(len(corpus))
    return lambda: np.lexsort((permutation, -corpus.input_lengths))


def fairseq(corpus: wb.Corpus, folder: Path | None) -> Job:
    """Its speech-to-text dataset's order, and its compiled batching."""
    if folder:
        sys.path.append(str(folder))
    fast = importlib.import_module("data_utils_fast" if folder else "fairseq.data.data_utils_fast")
    lengths, rng = corpus.input_lengths, np.random.default_rng(0)

    def run() -> object:
        order = np.lexsort((rng.permutation(len(lengths)), -lengths))
        return fast.batch_by_size_vec(order, lengths[order], BUDGET, -1, 1)

    return run


def espnet(corpus: wb.Corpus, folder: Path) -> Job:
    """It takes lengths only from a shape file, so reading that is part of its time."""
    from espnet2.samplers.length_batch_sampler import LengthBatchSampler

    shapes = folder / "speech_shape"
    shapes.write_text("".join(f"u{i} {n}\n" for i, n in enumerate(corpus.input_lengths.tolist())))
    return lambda: list(LengthBatchSampler(BUDGET, [str(shapes)]))


def lhotse(corpus: wb.Corpus) -> Job:
    """One rank's pass, in which it forms all ranks' batches. The cuts are in memory already."""
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    cuts = CutSet.from_cuts(
        MonoCut(f"u{i}", 0, n / 100, 0) for i, n in enumerate(corpus.input_lengths.tolist())
    )
    options = {"num_buckets": 30, "buffer_size": 20_000, "world_size": RANKS, "rank": 0}
    return lambda: sum(
        1 for _ in DynamicBucketingSampler(cuts, max_duration=BUDGET / 100, shuffle=True, **options)
    )


def tenfold(corpus: wb.Corpus) -> wb.Corpus:
    return wb.Corpus.from_lengths(
        np.tile(corpus.input_lengths, 10), np.tile(corpus.target_lengths, 10)
    )


def peak_bytes(items: int) -> tuple[int, int]:
    """What planning ten times so many allocates, and the peak of the whole process."""
    job = planning(tenfold(wb.demo.lengths("ami", items)))
    tracemalloc.start()
    job()
    unit = 1 if sys.platform == "darwin" else 1024
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return tracemalloc.get_traced_memory()[1], resident


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=10**6)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--fairseq", type=Path)
    args = parser.parse_args()
    # First, and in a process of its own: a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        allocated, resident = pool.submit(peak_bytes, args.items).result()

    corpus = wb.demo.lengths("ami", args.items)
    quick = {
        "Balanced": planning(corpus),
        "Balanced, ten times the items": planning(tenfold(corpus)),
        "Balanced, both knobs at 0": planning(corpus, randomness=0, target_weight=0),
        "Balanced with target_budget": planning(corpus, target_budget=3000, oversize="alone"),
        "np.lexsort": lexsort(corpus),
    }
    try:
        quick["fairseq"] = fairseq(corpus, args.fairseq)
    except ImportError as error:
        print(f"fairseq is left out: {error}")
    seconds = best_seconds(quick, args.runs)
    with tempfile.TemporaryDirectory() as folder:
        slow = {
            "ESPnet2, length": lambda: espnet(corpus, Path(folder)),
            "Lhotse, 30 buckets": lambda: lhotse(corpus),
        }
        for name, prepare in slow.items():
            try:
                seconds |= best_seconds({name: prepare()}, runs=2)
            except ImportError as error:
                print(f"{name} is left out: {error}")

    ours = seconds["Balanced"]
    print(f"\n| {args.items:,} items | CPU seconds | × Balanced |\n|---|---|---|")
    for name, value in seconds.items():
        print(f"| {name} | {value:.3f} | {value / ours:.1f} |")
    print(
        f"\nBalanced takes {ours / seconds['np.lexsort']:.2f} of the time of np.lexsort. "
        f"Ten times the items allocate {allocated / 1e6:,.0f} MB, "
        f"in a process that peaks at {resident / 1e6:,.0f} MB with the corpus."
    )


if __name__ == "__main__":
    main()
