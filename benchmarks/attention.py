"""Packed updates on a GPU, with one attention call a layer and by groups, against padded ones.

    python benchmarks/attention.py [PRESET] [--budget 40000] [--batches 12] [--table] [--rehearse]

The batches have AMI's lengths and random features, and each is timed on its first use, as in an
epoch. --table adds torch's profile of a packed update. --rehearse tries the script on a CPU.
"""

import argparse
import contextlib
import sys
import time
from unittest import mock

import torch
from speed import made_up

import workbench as wb
from workbench.models.build import task_of
from workbench.models.layers import kernels
from workbench.training.devices import gpu_kernels
from workbench.training.group import Group
from workbench.training.update import Updater

WARM_UP = 2


def paths(budget):
    """Each one's strategy, and what it runs under."""
    return {
        "Padded": (wb.Balanced(budget), contextlib.nullcontext()),
        "Packed, one call": (wb.Packed(budget), contextlib.nullcontext()),
        "Packed, by groups": (wb.Packed(budget), mock.patch.dict(kernels._KERNELS, clear=True)),
    }


def seconds_of(update, batches):
    start = time.perf_counter()
    for batch in batches:
        update([batch], 0.0)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", nargs="?", default="EfficientConformerCTCSmall")
    parser.add_argument("--budget", type=int, default=40_000, help="frames a batch")
    parser.add_argument("--batches", type=int, default=12, help="to time, of each path")
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    device, longest = "cuda", 3000
    if options.rehearse:
        device, longest, options.budget, options.batches = "cpu", 200, 400, 1
    elif not torch.cuda.is_available():
        sys.exit("torch finds no GPU; to try the script on the CPU, pass --rehearse")

    frames = wb.demo.lengths("ami").input_lengths
    frames = frames[(frames >= 50) & (frames <= longest)]
    corpus = wb.Corpus.from_lengths(frames, frames // 25)
    model = wb.build_model(options.preset, set={"model.vocab_size": 256}).to(device).train()
    update, first = Updater(model, Group(), skip_nonfinite=False), None
    collator = task_of(model.config).collator()
    print("| Path | ms an update | Frames a second | Time a frame | Peak (MiB) |")
    print("|---|--:|--:|--:|--:|")
    with gpu_kernels(model.config):
        for epoch, (name, (strategy, context)) in enumerate(paths(options.budget).items()):
            plan = wb.plan(corpus, strategy, epoch=epoch)
            count = WARM_UP + options.batches
            batches = [made_up(plan, b, collator).to(device) for b in range(count)]
            if not options.rehearse:
                torch.cuda.reset_peak_memory_stats()
            with context:
                seconds_of(update, batches[:WARM_UP])
                seconds = seconds_of(update, batches[WARM_UP:])
            speed = sum(frames[batch.indices].sum() for batch in batches[WARM_UP:]) / seconds
            first = first or speed
            print(
                f"| {name} | {1000 * seconds / options.batches:.1f} | {speed:,.0f} "
                f"| {first / speed:.2f}× | {torch.cuda.max_memory_allocated() / 2**20:,.0f} |",
                flush=True,
            )
        if options.table:
            with torch.profiler.profile() as profile:
                seconds_of(update, batches[-1:])
            for key in "self_device_time_total", "self_cpu_time_total":
                print(profile.key_averages().table(key, 15, max_name_column_width=45))


if __name__ == "__main__":
    main()
