"""The CPU time that a batch of 40,000 frames costs a worker, plain and augmented.

    python benchmarks/feeding.py [features] [augmentation] [--rounds 5]

The audio is LibriSpeech's, as FLAC and as WAV. All work is on one thread, and the sides take turns.
"""

import argparse
import math
import os
import random
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import psutil
import soundfile
from common import shared
from sounds import noises, rooms

import workbench as wb

BUDGET, BATCHES = 40_000, 5
MASKS = {"band_masks": 2, "band_width": 27, "time_masks": 5}
SPEEDS, SNR = (0.9, 1.0, 1.1), (5, 20)


def repeated(corpus):
    times = math.ceil(BATCHES * BUDGET / corpus.input_lengths.sum())
    return corpus.select(np.tile(np.arange(len(corpus)), times))


def written(corpus, folder, suffix):
    (folder := folder / f"{len(corpus)}-{suffix}").mkdir()
    for i in range(len(corpus)):
        soundfile.write(folder / f"{i}.{suffix}", corpus.audio(i), 16_000, "PCM_16")
    return repeated(wb.read(folder))


def each(work, batches):
    """What times the work on all the batches."""

    def seconds():
        began = time.process_time()
        for batch in batches:
            work(batch)
        return time.process_time() - began

    return seconds


def decoding(plan):
    return each(plan.corpus.read_audio, plan.batches)


def in_a_worker(corpus, strategy, **options):
    """The worker's own CPU time for an epoch, with handing its batches over."""
    before = set(psutil.Process().children())
    loader = wb.Loader(corpus, strategy, num_workers=1, **options)
    list(loader)
    worker = max(set(psutil.Process().children()) - before, key=lambda one: one.cpu_times().user)

    def seconds():
        began = sum(worker.cpu_times()[:2])
        for _ in loader:
            pass
        return sum(worker.cpu_times()[:2]) - began

    return seconds


def report(title, jobs, rounds, per):
    """Against the first job."""
    best = dict.fromkeys(jobs, math.inf)
    for _ in range(rounds):
        best = {name: min(best[name], job()) for name, job in jobs.items()}
    first = next(iter(best.values()))
    print(f"\n| {title} | CPU ms | Ratio |\n|---|--:|--:|")
    for name, seconds in best.items():
        print(f"| {name} | {1000 * seconds / per:,.0f} | {seconds / first:.2f} |")


def features(folder, rounds):
    long = wb.read(shared("corpora/LibriSpeech/train-clean-100"))
    short = wb.read(shared("corpora/an4/test"))
    for title, source, suffix in [
        ("LibriSpeech, FLAC", long, "flac"),
        ("LibriSpeech, WAV", long, "wav"),
        ("AN4, FLAC", short, "flac"),
    ]:
        corpus, strategy = written(source, folder, suffix), wb.Balanced(BUDGET)
        options = {"normalize": "utterance", "augment": wb.Augment(**MASKS), "lfr": (4, 3)}
        plan = wb.plan(corpus, strategy)
        later = list(wb.Loader(corpus, strategy, features_on_device=True, **options))
        jobs = {
            "Decoding alone": decoding(plan),
            "A worker, with features": in_a_worker(corpus, strategy, **options),
            "A worker, without": in_a_worker(corpus, strategy, features_on_device=True, **options),
            "The device's part, on the CPU": each(lambda batch: batch.to("cpu"), later),
        }
        report(title, jobs, rounds, corpus.input_lengths.sum() / BUDGET)

    corpus = written(long.select(slice(1, None)), folder, "flac")
    corpus = corpus.for_model(wb.pretrained("openai/whisper-tiny", language="en"))
    strategy = wb.Packed(3000, rows=16)
    plan = wb.plan(corpus, strategy)
    jobs = {
        "Decoding alone": decoding(plan),
        "A worker, with features": in_a_worker(corpus, strategy),
        "A worker, without": in_a_worker(corpus, strategy, features_on_device=True),
    }
    report("Whisper, FLAC", jobs, rounds, corpus.input_lengths.sum() / BUDGET)


def augmentation(folder, rounds):
    """Lhotse gets our batches, and applies the transforms that its recipes give their dataset."""
    import lhotse
    from lhotse.dataset import CutMix, PerturbSpeed, ReverbWithImpulseResponse
    from lhotse.dataset.collation import collate_audio

    def recordings(path):
        return [lhotse.Recording.from_file(one) for one in sorted(path.rglob("*.*[cv]"))]

    speech = shared("corpora/LibriSpeech/train-clean-100")
    corpus, noise, room = repeated(wb.read(speech)), noises(folder, speech), rooms(folder)
    by_name = {one.id: one.to_cut() for one in recordings(speech)}
    cuts = [by_name[name].with_id(str(i)) for i, name in enumerate(corpus.ids.tolist())]
    batches = wb.plan(corpus, wb.Balanced(BUDGET)).batches
    noise_cuts = lhotse.CutSet([one.to_cut() for one in recordings(noise)])
    parts = {
        "speed": ({"speed": SPEEDS}, PerturbSpeed([0.9, 1.1], 2 / 3, random.Random(0))),
        "reverb": (
            {"reverb": wb.read(room), "reverb_share": 1},
            ReverbWithImpulseResponse(recordings(room), 1),
        ),
        "noise": (
            {"noise": wb.read(noise), "snr": SNR, "noise_share": 1},
            CutMix(noise_cuts, SNR, 1, pad_to_longest=False, random_mix_offset=True),
        ),
    }
    for names in [*([name] for name in parts), list(parts)]:
        augment = wb.Augment(**{k: v for name in names for k, v in parts[name][0].items()})
        loader = wb.Loader(corpus, wb.Balanced(BUDGET), augment=augment, collation="waveform")

        def theirs(batch, names=names):
            own = lhotse.CutSet([cuts[i] for i in batch])
            for name in names:
                own = parts[name][1](own)
            collate_audio(own)

        jobs = {"Ours": each(id, loader), "Lhotse": each(theirs, batches)}
        report(", ".join(names), jobs, rounds, corpus.input_lengths.sum() / BUDGET)


def main():
    parts = {"features": features, "augmentation": augmentation}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options.rounds)


if __name__ == "__main__":
    main()
