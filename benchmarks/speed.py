"""Real frames a second of each strategy on real lengths, within the same peak memory.

    python benchmarks/speed.py [--batches N]

Each strategy gets the largest setting whose predicted peak memory stays within that of Balanced.
Lhotse's batches are those of wb.from_toolkit, which the tests hold to the real sampler's.
"""

import argparse
import functools
import time

import numpy as np
import pandas as pd
import torch
from common import largest, shared

import workbench as wb
from workbench.loading.collate import Packing
from workbench.loading.collators import FeatureCollator
from workbench.profiling.memory import Meter
from workbench.training.group import Group
from workbench.training.update import Updater

BUDGET = 20_000
CONFORMER = {
    "model": {"encoder": {"arch": "conformer", "blocks": 2, "width": 96, "kernel": 15}},
    "tokenizer": {"size": 256},
}


def matched(corpus, cost, budget, buckets, epochs):
    def peak(strategy):
        return max(cost.peak_bytes(wb.plan(corpus, strategy, epoch=e)) for e in range(epochs))

    def fitting(make, most):
        return make(largest(lambda size: peak(make(size)) <= limit, most))

    def lhotse(seconds):
        setting = {"max_duration": seconds, "num_buckets": buckets, "shuffle": True}
        return wb.from_toolkit("lhotse", setting)

    limit = peak(wb.Balanced(budget))
    return {
        "Balanced": wb.Balanced(budget),
        "FixedSize": fitting(wb.FixedSize, budget),
        "Lhotse": fitting(lhotse, budget // 50),
        "Packed": wb.Packed(budget),
    }


def made_up(plan, b, collator=None, symbols=256):
    """Batch b with its own lengths, and noise for features."""
    rng, corpus, collator = (
        np.random.default_rng(b),
        plan.corpus,
        collator or FeatureCollator(width=80),
    )
    inputs = [rng.random((n, collator.width), np.float32) for n in corpus.input_lengths[plan[b]]]
    labels = [1 + np.arange(length) % (symbols - 1) for length in corpus.target_lengths[plan[b]]]
    if not plan.strategy.packs:
        return collator(plan[b], inputs, labels)
    return collator.pack(plan[b], inputs, labels, Packing(np.array([*map(len, plan.rows(b))])))


def speed(name, frames, samples):
    """An epoch's real frames over its time, from a sample of batches evenly spaced by cost."""
    corpus = wb.Corpus.from_lengths(frames, frames // 20 + 1)  # about five tokens a second
    model = wb.build_model(CONFORMER)
    cost = wb.profile(model, corpus, BUDGET, shapes=12, repeats=1, device="cpu")
    plans = {k: wb.plan(corpus, s) for k, s in matched(corpus, cost, BUDGET, 30, 2).items()}
    update, seconds = Updater(model, Group(), skip_nonfinite=False), dict.fromkeys(plans, 0.0)

    def step(plan, b):
        return functools.partial(update, [made_up(plan, b)], 0.0)

    meter = Meter(step(plans["Balanced"], 0))
    for share in np.random.default_rng(0).permutation((np.arange(samples) + 0.5) / samples):
        for key, plan in plans.items():
            work = step(plan, np.argsort(plan.rank_costs()[:, 0])[int(share * len(plan))])
            began = time.process_time()
            work()
            seconds[key] += (time.process_time() - began) * len(plan) / samples
    for key, plan in plans.items():
        peak = meter.peak(step(plan, cost.bytes_at(*plan.work_shapes.T).argmax()))
        print(
            f"| {name} | `{plan.strategy!r}` | {len(plan):,} "
            f"| {plan.metrics()['input_padding']:.1%} | {peak / 2**20:.0f} "
            f"({cost.peak_bytes(plan) / 2**20:.0f}) | {frames.sum() / seconds[key]:,.0f} "
            f"| {seconds['Balanced'] / seconds[key]:.2f}× |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", type=int, default=30, help="to time, of each plan")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name, file in (("AMI", "ami"), ("LibriSpeech-100", "librispeech_train_clean_100")):
        frames = pd.read_csv(shared(f"lengths/{file}.tsv"), sep="\t")["input_len"].to_numpy()
        speed(name, frames[frames <= 3000], options.batches)


if __name__ == "__main__":
    main()
