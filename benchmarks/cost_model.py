"""Predicted against measured epochs, for three kinds of model under several strategies.

    python benchmarks/cost_model.py [--items 300] [--longest 3000] [--rounds 5]

In a round, a model is profiled and its epochs are timed, on random features with AMI's lengths.
A row shows the round with the median error in time, and the range over all. The memory is measured
in one more epoch, under torch's profiler.
"""

import argparse
import os
import sys
import time

import numpy as np
import pandas as pd
import torch
from common import shared
from speed import made_up

import workbench as wb
from workbench.models.build import task_of
from workbench.training.optimizers import Optimizers

# AMI's targets are characters. A narrow joint keeps the Transducer's lattice quick on a CPU.
SYMBOLS = 30
CHARACTERS = {"model.vocab_size": SYMBOLS}
MODELS = {
    "CTC": ("tiny-ctc", CHARACTERS),
    "Transducer": ("tiny-transducer", CHARACTERS | {"model.joint.width": 8}),
    "Encoder-decoder": ("tiny-seq2seq", CHARACTERS),
}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
TIME_TARGET, MEMORY_TARGET = 0.15, 0.10


def ami(items, longest, seed):
    table = pd.read_csv(shared("lengths/ami.tsv"), sep="\t").query("input_len <= @longest")
    table = table.sample(items, random_state=seed)
    return wb.Corpus.from_lengths(table.input_len, table.target_len)


def build(kind):
    preset, changes = MODELS[kind]
    torch.manual_seed(0)
    return wb.build_model(preset, set=changes)


def trainer(kind):
    """A function that trains on one batch, and the collator for those."""
    model = build(kind).train()
    (optimizer,) = Optimizers(model).parts
    optimizer.param_groups[0]["lr"] = 1e-5

    def train(batch):
        total, count = model.loss(batch)
        (total / count).backward()
        if not total.isfinite():  # characters can outnumber the frames that CTC has left
            model.zero_grad(set_to_none=False)
        torch.nn.utils.clip_grad_norm_(model.parameters(), model.config.clip)
        optimizer.step()
        optimizer.zero_grad()

    return train, task_of(model.config).collator()


def measured_seconds(kind, plan, clock):
    train, collator = trainer(kind)
    batches = [made_up(plan, k, collator, SYMBOLS) for k in range(len(plan))]
    train(batches[-1])  # the optimiser's state is made once a run, not once an epoch
    start = clock()
    for batch in batches:
        train(batch)
    return clock() - start


def measured_bytes(kind, plan):
    """The model is built under the profiler too, so every byte is one that it saw allocated."""
    tally = Tally()
    train, collator = tally.record(trainer, kind)
    for k in [0, *range(len(plan))]:
        tally.record(lambda batch: train(batch.cloned()), made_up(plan, k, collator, SYMBOLS))
    return tally.peak


class Tally:
    """The bytes that torch's profiler has seen allocated, and not yet released."""

    held = peak = 0

    def record(self, work, *arguments):
        with torch.profiler.profile(profile_memory=True) as profiler:
            result = work(*arguments)
        events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
        for event in sorted(events, key=lambda e: e.start_ns()):
            self.held += event.nbytes()
            self.peak = max(self.peak, self.held)
        return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=300, help="the size of the random subset")
    parser.add_argument("--longest", type=int, default=3000, help="leave out longer items (frames)")
    parser.add_argument("--budget", type=int, default=6000, help="padded frames a batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--model", choices=MODELS, action="append", help="by default all")
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.set_num_threads(1)

    corpus, budget = ami(options.items, options.longest, options.seed), options.budget
    lhotse = {"max_duration": budget / 100, "num_buckets": 10, "shuffle": True}
    strategies = {
        "Balanced": wb.Balanced(budget),
        "FixedSize": wb.FixedSize(max(1, budget // int(corpus.input_lengths.max()))),
        "Lhotse": wb.from_toolkit("lhotse", lhotse),
        "Packed": wb.Packed(budget),
    }
    print(
        f"{len(corpus)} random AMI segments of up to {options.longest / 100:g} s, a budget of "
        f"{budget:,} frames, one thread, {options.clock} time.\n\n"
        "| Model | Strategy | Epoch (s) | Predicted | Error | Range | Peak (MiB) | Predicted "
        "| Error |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    clock, errors = CLOCKS[options.clock], []
    for kind in options.model or MODELS:
        plans = {name: wb.plan(corpus, strategy) for name, strategy in strategies.items()}
        if task_of(build(kind).config).packing_obstacle():
            del plans["Packed"]
        rounds = {name: [] for name in plans}
        for _ in range(options.rounds):
            cost = wb.profile(build(kind), corpus, budget, device="cpu", clock=clock)
            for name, plan in plans.items():
                seconds = measured_seconds(kind, plan, clock)
                rounds[name].append((cost.seconds(plan) / seconds - 1, seconds, cost))
        for name, plan in plans.items():
            ordered = sorted(rounds[name], key=lambda one: one[0])
            (_, seconds, cost), peak = ordered[len(ordered) // 2], measured_bytes(kind, plan)
            errors.append((cost.seconds(plan) / seconds - 1, cost.peak_bytes(plan) / peak - 1))
            print(
                f"| {kind} | {name} | {seconds:.2f} | {cost.seconds(plan):.2f} "
                f"| {errors[-1][0]:+.1%} | {ordered[0][0]:+.0%} to {ordered[-1][0]:+.0%} "
                f"| {peak / 2**20:.1f} | {cost.peak_bytes(plan) / 2**20:.1f} "
                f"| {errors[-1][1]:+.1%} |",
                flush=True,
            )
    late, large = np.abs(errors).max(axis=0)
    print(
        f"\nThe worst errors are {late:.1%} in time (target {TIME_TARGET:.0%}) and {large:.1%} in "
        f"memory (target {MEMORY_TARGET:.0%})."
    )
    sys.exit(int(late > TIME_TARGET or large > MEMORY_TARGET))


if __name__ == "__main__":
    main()
