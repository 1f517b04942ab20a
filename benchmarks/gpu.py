"""Feeding, the race and the cost model on one GPU, with no outside data. It prints tables.

    python benchmarks/gpu.py [feeding] [strategies] [--budget 40000] [--items 4000] [--rehearse]

Each run trains for two epochs, and the second is timed. "feeding" reads FLAC, with features from
workers and from the GPU. In "strategies", each gets the largest setting whose predicted peak memory
stays within that of Balanced. --rehearse runs a tiny version on the CPU, which tries the script and
measures nothing of use.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import soundfile
import torch
from sounds import noises, rooms
from speed import made_up, matched

import workbench as wb
from workbench.loading.workers import workers_beside_a_gpu
from workbench.models.build import task_of
from workbench.profiling.memory import Meter
from workbench.training.devices import gpu_kernels, release_gpu_memory
from workbench.training.group import Group
from workbench.training.update import Updater

WORDS = [f"w{number}" for number in range(255)]
TOKENIZER = wb.Tokenizer.train(WORDS, kind="word")


class Noise(wb.Source):
    kind = "features"

    def __init__(self, frames):
        self.frames = frames
        self.noise = np.random.default_rng(0).standard_normal((frames.max(), 80), np.float32)

    def __len__(self):
        return len(self.frames)

    def read(self, rows):
        return [self.noise[: self.frames[row]] for row in rows]


def text_for(item, frames):
    """About four tokens a second."""
    return " ".join(WORDS[(item + k) % 255] for k in range(frames // 25))


def noise(items, longest):
    frames = wb.demo.lengths("ami").input_lengths
    frames = frames[(frames >= 50) & (frames <= longest)][:items]
    texts = [text_for(i, n) for i, n in enumerate(frames)]
    corpus = wb.Corpus.from_source(Noise(frames), frames, texts=texts)
    return corpus.with_tokenizer(TOKENIZER)


def measured_bytes(model, plan, cost, device):
    """The peak of training's update over the five batches that are predicted to need most."""
    task, config = task_of(model.config), model.config
    update = Updater(task.build().to(device), Group(), skip_nonfinite=False)
    largest = (
        (cost.packed if plan.strategy.packs else cost).bytes_at(*plan.work_shapes.T).argsort()[-5:]
    )
    batches = (made_up(plan, b, task.collator()) for b in largest)
    steps = [lambda batch=batch: update([batch], 0.0) for batch in batches]
    with gpu_kernels(config):
        return max(map(Meter(steps[0]).peak, steps))


def second_epoch(config, corpus, keys, **options):
    """The seconds of training's second epoch, and the share of them spent waiting for data."""
    keys = keys | {"epochs": 2, "log_every": 1, "keep_epochs": 0, "checkpoint_every": 10**6}
    with tempfile.TemporaryDirectory() as out:
        metrics = wb.launch(config, train=corpus, set=keys, out=out, **options).wait().metrics()
    timed = metrics.assign(seconds=metrics["seconds"].diff())[metrics["epoch"] == 1]
    return timed["seconds"].sum(), timed["wait_seconds"].sum() / timed["seconds"].sum()


def strategies(model, config, keys, options):
    device = keys["device"]
    corpus = noise(options.items, 600 if options.rehearse else 3000)
    cost = wb.profile(model, corpus, 2 * options.budget, shapes=24, device=device)
    print(
        f"\n{len(corpus):,} items with AMI's lengths, as features in memory.\n\n"
        "| Strategy | Steps | Padding | Frames a second | Epoch time | Waiting for data "
        "| Error of predicted time | Peak (MiB) | Error of predicted peak |\n"
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    first = None
    for name, strategy in matched(corpus, cost, options.budget, 30, 2).items():
        plan = wb.plan(corpus, strategy, epoch=1)
        peak = measured_bytes(model, plan, cost, device)
        release_gpu_memory()
        seconds, waiting = second_epoch(config, corpus, keys, strategy=strategy)
        first = first or seconds
        print(
            f"| {name} | {plan.steps:,} | {plan.metrics()['input_padding']:.1%} "
            f"| {corpus.input_lengths.sum() / seconds:,.0f} | {seconds / first:.2f}× "
            f"| {waiting:.0%} | {cost.seconds(plan) / seconds - 1:+.1%} "
            f"| {peak / 2**20:,.0f} | {cost.peak_bytes(plan) / peak - 1:+.1%} |",
            flush=True,
        )


def flac(folder, frames, longest):
    """Files of the demo's voices with LibriSpeech's lengths, listed until they have the frames."""
    demo = wb.demo.speech("test")
    voices = np.concatenate([demo.audio(i) for i in range(len(demo))])
    lengths = wb.demo.lengths("librispeech").input_lengths[:200].clip(max=longest)
    folder.mkdir()
    for i, length in enumerate(lengths):
        clip = np.resize(np.roll(voices, 50_000 * i), 160 * length)
        soundfile.write(folder / f"{i}.flac", clip, 16_000, "PCM_16")
        (folder / f"{i}.txt").write_text(text_for(i, length))
    corpus = wb.read(folder, tokenizer=TOKENIZER)
    return corpus.select(np.arange(round(frames / lengths.mean())) % len(corpus))


def feeding(model, config, keys, options):
    masks = {"band_masks": 2, "time_masks": 5}
    print(
        "\nFLAC with LibriSpeech's lengths, and SpecAugment.\n\n"
        "| Features | Workers | Batches a second | Speed | Waiting for data |\n"
        "|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        speech, longest = Path(folder, "speech"), 300 if options.rehearse else 1598
        corpus = flac(speech, options.items // 50 * options.budget, longest)
        sounds = {"noise": noises(Path(folder), speech), "reverb": rooms(Path(folder))}
        augment = wb.Augment(
            **masks, speed=(0.9, 1, 1.1), **{k: wb.read(x) for k, x in sounds.items()}
        )
        first, strategy = None, wb.Balanced(options.budget)
        for name, on_device, workers, own in [
            ("In workers", False, 2, wb.Augment(**masks)),
            ("On the GPU", True, 2, wb.Augment(**masks)),
            ("On the GPU, with speed, noise and rooms", True, None, augment),
        ]:
            settings = keys | {"data.features_on_device": on_device, "data.workers": workers}
            seconds, waiting = second_epoch(
                config, corpus, settings, strategy=strategy, augment=own
            )
            rate = wb.plan(corpus, strategy, epoch=1, augment=own).steps / seconds
            first = first or rate
            print(
                f"| {name} | {workers or workers_beside_a_gpu()} | {rate:.1f} "
                f"| {rate / first:.2f}× | {waiting:.0%} |",
                flush=True,
            )


def main():
    parts = {"feeding": feeding, "strategies": strategies}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--budget", type=int, default=40_000, help="Balanced's padded frames")
    parser.add_argument("--items", type=int, default=4000)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    preset, device = "EfficientConformerCTCSmall", "cuda"
    if options.rehearse:
        preset, device, options.budget, options.items = "tiny-ctc", "cpu", 2000, 150
    elif not torch.cuda.is_available():
        sys.exit("torch finds no GPU; to try the script on the CPU, pass --rehearse")

    keys = {"precision": "mixed", "device": device, "accumulate": 1}
    model = wb.build_model(preset, set=keys | {"model.vocab_size": len(WORDS) + 1})
    # Only the preset's model and schedule, since it also names data.
    config = msgspec.to_builtins({"model": model.config.model, "schedule": model.config.schedule})
    name = "the CPU" if options.rehearse else torch.cuda.get_device_name()
    print(
        f"{preset} on {name}, torch {torch.__version__}, mixed precision, {options.budget:,} frames"
    )
    for part in options.parts:
        parts[part](model, config, keys, options)


if __name__ == "__main__":
    main()
