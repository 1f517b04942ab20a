"""The race and the cost model on one GPU, with no outside data. It prints a table for the docs.

    python benchmarks/gpu.py [--budget 40000] [--items 4000] [--rehearse]

Each strategy gets the largest setting whose predicted peak memory stays within that of Balanced,
and trains for two epochs on random features with AMI's lengths. The second is timed. --rehearse
runs a tiny version on the CPU, which tries the script and measures nothing of use.
"""

import argparse
import sys
import tempfile

import msgspec
import numpy as np
import torch
from speed import matched

import workbench as wb
from workbench.batching.metrics import whole_shape
from workbench.models.build import task_of
from workbench.profiling.memory import Meter
from workbench.training.devices import gpu_kernels, release_gpu_memory
from workbench.training.group import Group
from workbench.training.update import Updater

WORDS = [f"w{number}" for number in range(255)]


class Noise(wb.Source):
    kind = "features"

    def __init__(self, frames):
        self.frames = frames
        self.noise = np.random.default_rng(0).standard_normal((frames.max(), 80), np.float32)

    def __len__(self):
        return len(self.frames)

    def read(self, rows):
        return [self.noise[: self.frames[row]] for row in rows]


def noise(items, longest):
    """About four tokens a second."""
    frames = wb.demo.lengths("ami").input_lengths
    frames = frames[(frames >= 50) & (frames <= longest)][:items]
    texts = [" ".join(WORDS[(i + k) % 255] for k in range(n // 25)) for i, n in enumerate(frames)]
    corpus = wb.Corpus.from_source(Noise(frames), frames, texts=texts)
    return corpus.with_tokenizer(wb.Tokenizer.train(WORDS, kind="word"))


def measured_bytes(model, plan, cost, device):
    """The peak of training's update over the five batches that are predicted to need most."""
    task, config = task_of(model.config), model.config
    update = Updater(task.build().to(device), Group(), skip_nonfinite=False)
    largest = plan.work_shapes[cost.bytes_at(*plan.work_shapes.T).argsort()[-5:]]
    batches = (task.example(whole_shape(shape), plan.strategy.packs) for shape in largest)
    steps = [lambda batch=batch: update([batch], 0.0) for batch in batches]
    with gpu_kernels(config):
        return max(map(Meter(steps[0]).peak, steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=int, default=40_000, help="Balanced's padded frames")
    parser.add_argument("--items", type=int, default=4000)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    preset, device, longest = "EfficientConformerCTCSmall", "cuda", 3000
    if options.rehearse:
        preset, device, longest, options.budget, options.items = "tiny-ctc", "cpu", 600, 2000, 60
    elif not torch.cuda.is_available():
        sys.exit("torch finds no GPU; to try the script on the CPU, pass --rehearse")

    corpus = noise(options.items, longest)
    keys = {"precision": "mixed", "device": device, "accumulate": 1, "augment.stretch": 1}
    model = wb.build_model(preset, set=keys | {"model.vocab_size": len(WORDS) + 1})
    cost = wb.profile(model, corpus, 2 * options.budget, shapes=24, device=device)
    keys |= {"epochs": 2, "log_every": 1, "keep_epochs": 0}
    # Only the preset's model and schedule, since it also names data.
    config = msgspec.to_builtins({"model": model.config.model, "schedule": model.config.schedule})
    rows, first = [], None
    for name, strategy in matched(corpus, cost, options.budget, 30, 2).items():
        plan = wb.plan(corpus, strategy, epoch=1)
        peak = measured_bytes(model, plan, cost, device)
        release_gpu_memory()
        with tempfile.TemporaryDirectory() as out:
            run = wb.launch(config, train=corpus, strategy=strategy, set=keys, out=out)
            metrics = run.wait().metrics()
        seconds = metrics["seconds"].diff()[metrics["epoch"] == 1].sum()
        waited = metrics["wait_seconds"][metrics["epoch"] == 1].sum()
        first = first or seconds
        rows.append(
            f"| {name} | {plan.steps:,} | {plan.metrics()['input_padding']:.1%} "
            f"| {corpus.input_lengths.sum() / seconds:,.0f} | {seconds / first:.2f}× "
            f"| {waited / seconds:.0%} | {cost.seconds(plan) / seconds - 1:+.1%} "
            f"| {peak / 2**20:,.0f} | {cost.peak_bytes(plan) / peak - 1:+.1%} |"
        )
    print(
        f"\n{preset} on {cost.device}, torch {torch.__version__}, mixed precision, "
        f"{len(corpus):,} items, a budget of {options.budget:,} frames.\n\n"
        "| Strategy | Steps | Padding | Frames a second | Epoch time | Waiting for data "
        "| Error of predicted time | Peak (MiB) | Error of predicted peak |\n"
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
