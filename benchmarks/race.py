"""Balanced against shuffled fixed-size batches and Lhotse's bucketing, at the same peak memory.

    python benchmarks/race.py [speed] [demo] [longer] [an4] [--parallel 2] [--plots DIR]

Each strategy gets the largest setting whose predicted peak memory stays within that of Balanced.
Lhotse's batches are those of wb.from_toolkit, which the tests hold to the real sampler's.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import shared

import workbench as wb
from workbench.models.build import task_of
from workbench.training.optim import build_optimizer

PARTS = ("speed", "demo", "longer", "an4")
CONFORMER = {
    "model": {"encoder": {"arch": "conformer", "blocks": 2, "width": 96, "kernel": 15}},
    "tokenizer": {"size": 256},
}


def profiled(model, corpus, budget):
    return wb.profile(model, corpus, 2 * budget, shapes=16, device="cpu")


def matched(corpus, cost, budget, buckets, epochs):
    def peak(strategy):
        return max(cost.peak_bytes(wb.plan(corpus, strategy, epoch=e)) for e in range(epochs))

    def largest(make, most):
        fitting, failing = 1, most
        while failing - fitting > 1:
            middle = (fitting + failing) // 2
            fitting, failing = (
                (middle, failing) if peak(make(middle)) <= limit else (fitting, middle)
            )
        return make(fitting)

    def lhotse(seconds):
        setting = {"max_duration": seconds, "num_buckets": buckets, "shuffle": True}
        return wb.from_toolkit("lhotse", setting)

    limit = peak(wb.Balanced(budget))
    strategies = {
        "Balanced": wb.Balanced(budget),
        "FixedSize": largest(wb.FixedSize, budget),
        "Lhotse": largest(lhotse, budget // 50),
    }
    for name, strategy in strategies.items():
        print(f"{name}: {strategy!r}, peak {peak(strategy) / 2**20:.1f} MiB")
    return strategies


def speed(name, frames, samples=30):
    """An epoch's real frames over its time, from a sample of batches evenly spaced by size."""
    corpus = wb.Corpus.from_lengths(frames, frames // 20 + 1)  # about five tokens a second
    model = wb.build_model(CONFORMER)
    optimizer = build_optimizer(model, model.config.optimizer)
    optimizer.param_groups[0]["lr"] = 0.0
    strategies = matched(corpus, profiled(model, corpus, 20_000), 20_000, 30, 2)
    plans = {name: wb.plan(corpus, strategy) for name, strategy in strategies.items()}
    seconds = dict.fromkeys(plans, 0.0)
    for share in np.random.default_rng(0).permutation((np.arange(samples) + 0.5) / samples):
        for key, plan in plans.items():
            chosen = np.argsort(plan.rank_costs()[:, 0])[int(share * len(plan))]
            batch, began = (
                task_of(model.config).example(plan.shapes[chosen].tolist()),
                time.process_time(),
            )
            model.loss(batch).total.backward()
            optimizer.step()
            optimizer.zero_grad()
            seconds[key] += (time.process_time() - began) * len(plan) / samples
    for key, plan in plans.items():
        print(
            f"| {name} | {key} | {len(plan):,} | {plan.metrics()['input_padding']:.1%} "
            f"| {frames.sum() / seconds[key]:,.0f} | {seconds[key] / seconds['Balanced']:.2f}× |"
        )


def race(name, preset, train, valid, budget, epochs, options, only=None):
    tokenizer = wb.Tokenizer.train(train.texts, kind="word")
    train, settings = train.with_tokenizer(tokenizer), {"epochs": epochs, "augment.stretch": 1}
    model = wb.build_model(preset, set={"model.vocab_size": len(tokenizer)})
    strategies = matched(train, profiled(model, train, budget), budget, 10, epochs)
    if only:
        strategies = {only: strategies[only]}
    table = wb.race(
        preset, strategies, train=train, valid=valid, set=settings, parallel=options.parallel
    )
    last = table.groupby(["strategy", "seed"], sort=False).last()
    for key, rows in last.groupby("strategy", sort=False):
        rates = ", ".join(f"{rate:.2f}" for rate in rows["error"])
        print(
            f"| {name} | {key} | {rows['step'].mean():,.0f} | {rows['seconds'].mean():.0f} s "
            f"| {rows['frames_per_second'].mean():,.0f} | {rows['error'].mean():.2f} ({rates}) |",
            flush=True,
        )
    if options.plots and not only:
        axes = wb.plot.race(table, label="WER (%)")
        for one in axes:
            one.set_ylim(0, min(100, 5 * last["error"].max()))
        axes[0].figure.savefig(options.plots / f"race-{name.lower()}.png", dpi=110, facecolor="w")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--parallel", type=int, default=1, help="trainings at a time")
    parser.add_argument("--plots", type=Path, help="a folder for the curves")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if "speed" in options.parts:
        for name, file in (("LibriSpeech-100", "librispeech_train_clean_100"), ("AMI", "ami")):
            frames = pd.read_csv(shared(f"lengths/{file}.tsv"), sep="\t")["input_len"].to_numpy()
            speed(name, frames[frames <= 3000])
    demo = "tiny-ctc", wb.demo.speech(), wb.demo.speech("test"), 8000
    if "demo" in options.parts:
        race("Demo", *demo, 5, options)
    if "longer" in options.parts:  # the time that Balanced saves, spent on more epochs
        race("Demo, 15 epochs", *demo, 15, options, only="Balanced")
    if "an4" in options.parts:
        train, test = (wb.read(shared(f"corpora/an4/{split}")) for split in ("train", "test"))
        race("AN4", "an4-ctc", train, test, 4000, 25, options)


if __name__ == "__main__":
    main()
