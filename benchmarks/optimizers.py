"""Muon against AdamW in each of our presets, in no more time, on held-out training data.

    python benchmarks/optimizers.py [PRESET ...] --out DIR [--parallel 2]

AdamW takes the epochs that are listed here. Muon takes as many whole ones as fit into that time, by
updates of both that are timed in turns. Finished trainings are kept in DIR.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path

import numpy as np
from common import shared
from race import prepared, workers

import workbench as wb

#: By preset: AdamW's epochs, and the seeds.
PRESETS = {
    "an4-ctc": (45, 2),
    "an4-interctc": (45, 1),
    "an4-transducer": (60, 1),
    "an4-seq2seq": (45, 1),
    "an4-lm": (12, 3),
    "multi30k-transformer": (4, 1),
    **{
        f"tiny-{name}": (epochs, 2)
        for name, epochs in [
            *(("ctc", 5), ("interctc", 5), ("transducer", 7), ("seq2seq", 10)),
            *(("translation", 5), ("lm", 5), ("transformer-lm", 5)),
        ]
    },
}
#: On an4-ctc, both optimisers did better with more weight decay than these presets had.
DECAYING = ("an4-ctc", "an4-interctc", "an4-transducer", "an4-seq2seq")
KINDS = ("AdamW", "Muon")


def split(preset):
    """Every fifth speaker is held out, or every 29th sentence."""
    if preset.startswith("multi30k"):
        corpus = wb.read(*(shared(f"corpora/multi30k/train.{side}") for side in ("en", "de")))
    elif preset.startswith("an4"):
        corpus = wb.read(shared("corpora/an4/train"))
    elif preset.endswith("lm"):
        corpus = wb.demo.text()
    else:
        corpus = wb.demo.translation() if "translation" in preset else wb.demo.speech()
    held_out = np.arange(len(corpus)) % 29 == 0
    if "speaker" in corpus.columns:
        speakers = corpus.columns["speaker"]
        held_out = np.isin(speakers, np.unique(speakers)[2::5])
    return {"train": corpus.select(~held_out), "valid": corpus.select(held_out)}


def keys_of(preset, kind):
    decay = {"optimizer.weight_decay": 0.3} if preset in DECAYING else {}
    return {"optimizer.kind": kind, "valid_every": 1000} | decay


def slowness(preset):
    """The time of an update with Muon over one with AdamW, once the features are in memory."""
    with contextlib.ExitStack() as stack:
        sets = {"train": split(preset)["train"]}
        runs = [stack.enter_context(prepared(preset, keys_of(preset, x), **sets)) for x in KINDS]
        seconds = np.zeros(2)
        for run in runs:
            if run.job.corpus.has_audio:
                list(run.loader)
                run.loader.set_epoch(0)
            run.feed.start_epoch()
        for number in range(2 * 80):
            run = runs[number % 2]
            if not run.feed.left:
                run.end_epoch()
            began = time.process_time()
            run.step()
            seconds[number % 2] += (time.process_time() - began) * (number >= 10)
    return seconds[1] / seconds[0]


def error(preset, kind, epochs, seed):
    keys = keys_of(preset, kind) | {"epochs": epochs, "seed": seed}
    with prepared(preset, keys, **split(preset)) as run:
        run.run()
        scores = wb.Run(run.job.folder.path).scores["valid"]
    return scores.get("wer", scores.get("perplexity", 100 - scores.get("bleu", 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", default=list(PRESETS))
    parser.add_argument("--out", type=Path, required=True, help="a folder for what is done")
    parser.add_argument("--parallel", type=int, default=1, help="trainings at a time")
    options = parser.parse_args()
    file = options.out / "optimizers.jsonl"
    with workers(options) as pool:
        done = dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}

        def results(function, calls):
            keys = [repr((function.__name__, *call)) for call in calls]
            pairs = zip(keys, calls, strict=True)
            new = {key: pool.submit(function, *call) for key, call in pairs if key not in done}
            for key, future in new.items():
                done[key] = future.result()
                with file.open("a") as stream:
                    stream.write(json.dumps([key, done[key]]) + "\n")
            return [done[key] for key in keys]

        print("| Preset | Muon's update | Epochs | AdamW | Muon |")
        for preset in options.presets:
            epochs, seeds = PRESETS[preset]
            (ratio,) = results(slowness, [(preset,)])
            sides = dict(zip(KINDS, (epochs, min(epochs, int(epochs / ratio))), strict=True))
            calls = [(preset, *side, seed) for seed in range(seeds) for side in sides.items()]
            errors = np.reshape(results(error, calls), (seeds, 2)).T
            cells = " | ".join(", ".join(f"{value:.2f}" for value in own) for own in errors)
            print(f"| {preset} | {ratio:.2f} | {epochs}, {sides['Muon']} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
