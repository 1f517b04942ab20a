"""What wb.race's search finds on AN4, and whether that holds for other seeds and speakers.

    python benchmarks/search.py [--budget 16000] [--epochs 12] [--seeds 3]

The search starts from the preset at this budget. It has one seed, and chooses on every fifth
training speaker. Its setting and the one it began with are then trained in turns with new seeds,
and scored on the test set. All runs have one thread.
"""

import argparse
import tempfile
import time

import numpy as np
from common import shared
from optimizers import split

import workbench as wb

PRESET = "an4-ctc"


def outcome(train, test, seed, options):
    """The updates, the seconds of training and the WER."""
    run = wb.launch(PRESET, train=train, valid=test, seed=seed, out=tempfile.mkdtemp(), **options)
    return run.wait().metrics().iloc[-1][["step", "seconds", "valid/wer"]].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budget", type=int, default=16_000, help="the preset has 4,000")
    parser.add_argument("--epochs", type=int, default=12, help="of the preset's own run")
    parser.add_argument("--seeds", type=int, default=3)
    options, sets, test = parser.parse_args(), split(PRESET), wb.read(shared("corpora/an4/test"))
    keys = {"epochs": options.epochs, "threads": 1, "valid_every": 1000}
    keys["batching.budget"] = options.budget
    began = time.perf_counter()
    best = wb.race(PRESET, **sets, set=keys).best
    print(f"The search took {time.perf_counter() - began:.0f} s, and found:\n{best}", flush=True)
    sides = {"As given": {"set": keys}, "The search's": best.options}
    rows = [
        [outcome(sets["train"], test, seed, own) for own in sides.values()]
        for seed in range(1, options.seeds + 1)
    ]
    print("| Setting | Updates | Time | WER (%) |")
    for name, (steps, seconds, errors) in zip(sides, np.transpose(rows, (1, 2, 0)), strict=True):
        each = ", ".join(f"{error:.1f}" for error in errors)
        cost = f"{steps.mean():,.0f} | {seconds.mean():.0f} s"
        print(f"| {name} | {cost} | {errors.mean():.1f} ({each}) |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        main()
