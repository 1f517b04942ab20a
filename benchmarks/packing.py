"""How well and how fast `Packed` and `mix_updates` plan, on real lengths.

    python benchmarks/packing.py [quality] [peers] [time]

The peer in time is TRL's pack_dataset, if trl and datasets are installed.
"""

import argparse
import bisect

import numpy as np
import pandas as pd
from common import best_seconds, shared

import workbench as wb

RANKS, LONGEST = 8, 3000
SPEECH = ("ami", "commonvoice_ru", "librispeech_train_clean_100", "librispeech_dev_clean")


def read(name):
    table = pd.read_csv(shared(f"lengths/{name}.tsv"), sep="\t").to_numpy()
    unit = "frames" if name in SPEECH else "tokens"
    return wb.Corpus.from_lengths(*table[table[:, 0] <= LONGEST].T, unit=unit)


def best_fit_decreasing(widths, room):
    """The number of rows that it takes."""
    rooms = []
    for width in np.sort(widths)[::-1].tolist():
        at = bisect.bisect_left(rooms, width)
        bisect.insort(rooms, (rooms.pop(at) if at < len(rooms) else room) - width)
    return len(rooms)


def quality():
    print("| Lengths | Strategy | Rows unfilled (BFD) | Padding | Repeat | Mixing | Idle |")
    for name in (*SPEECH, "multi30k", "wmt_10k"):
        corpus = read(name)
        widths = corpus.input_lengths + corpus.widths.added[0]
        strategies = [wb.Packed(3000, 7), wb.Packed(20_000), wb.Balanced(5000, mix_updates=4)]
        for strategy in strategies if name in SPEECH else [wb.Packed(512, 8)]:
            one, many = (wb.plan(corpus, strategy, world_size=w) for w in (1, RANKS))
            unfilled, shown = "", many.metrics()
            if strategy.packs:  # one rank's batch alone is the harder test of mixing
                counts = one.shapes[:, 0].sum(), best_fit_decreasing(widths, strategy.row_length)
                ours, theirs = (1 - widths.sum() / (n * strategy.row_length) for n in counts)
                unfilled, shown["mixing"] = f"{ours:.1%} ({theirs:.1%})", one.metrics()["mixing"]
            print(
                f"| {name} | `{strategy!r}` | {unfilled} | {shown['input_padding']:.1%} "
                f"| {shown['repeat']:.3f} | {shown['mixing']:.2f} | {shown['idle']:.1%} |"
            )


def peers():
    """Every sampler on all of AMI. The others' batches are those of wb.from_toolkit."""
    table = pd.read_csv(shared("lengths/ami.tsv"), sep="\t").to_numpy()
    corpus = wb.Corpus.from_lengths(*table[np.random.default_rng(0).permutation(len(table))].T)
    settings = {
        "lhotse": {"max_duration": 200, "num_buckets": 30, "buffer_size": 20_000, "shuffle": True},
        "nemo": wb.to_toolkit(wb.Balanced(20_000), corpus, "nemo", world_size=RANKS).setting,
        "speechbrain": {"max_batch_length": 200, "num_buckets": 200, "shuffle": True},
        "espnet2": {
            "batch_type": "length",
            "batch_bins": RANKS * 20_000,
            "feats_type": "extracted",
        },
        "fairseq": "--max-tokens 20000 --required-batch-size-multiple 1 --grouped-shuffling",
    }
    ours = (
        wb.Balanced(20_000),
        wb.Balanced(5000, mix_updates=4, oversize="alone"),
        wb.Packed(20_000),
    )
    strategies = {repr(one): one for one in ours}
    strategies |= {name: wb.from_toolkit(name, own) for name, own in settings.items()}
    shown = ["input_padding", "target_padding", "max_padded", "repeat", "mixing", "idle", "dropped"]
    print(wb.compare(corpus, strategies, world_size=RANKS)[shown].round(3).to_string())


def trl(lengths, room):
    """It moves the tokens too, so each item is given a tenth of its frames, of one byte each."""
    import datasets
    import pyarrow as pa
    from trl.data_utils import pack_dataset

    datasets.disable_progress_bars()
    ends = np.append(0, np.cumsum(-(-lengths // 10))).astype(np.int32)
    table = pa.table({"input_ids": pa.ListArray.from_arrays(ends, np.zeros(ends[-1], np.int8))})
    data = datasets.Dataset(table, fingerprint="lengths")
    return lambda: pack_dataset(data, room // 10, "bfd")


def timing(items=1_000_000, runs=5):
    for name in SPEECH[0], SPEECH[2]:
        rng, whole = np.random.default_rng(0), read(name)
        corpus = whole.select(rng.integers(len(whole), size=items))
        keys = rng.permutation(items), -corpus.input_lengths
        jobs = {"np.lexsort": lambda keys=keys: np.lexsort(keys)}
        for s in wb.Packed(3000, 7), wb.Packed(20_000):
            jobs[repr(s)] = lambda s=s, corpus=corpus: wb.plan(corpus, s, world_size=RANKS)
        try:
            jobs["TRL's pack_dataset"] = trl(corpus.input_lengths, LONGEST)
        except ImportError as error:
            print(f"TRL is left out: {error}")
        best = best_seconds(jobs, runs)
        for key, seconds in best.items():
            print(f"| {name} | {key} | {seconds:.3f} s | {seconds / best['np.lexsort']:.2f}× |")


if __name__ == "__main__":
    parts = {"quality": quality, "peers": peers, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
