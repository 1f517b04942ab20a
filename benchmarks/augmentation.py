"""What augmenting the audio does to the WER of `an4-ctc`, on clean and on noisy speech.

    python benchmarks/augmentation.py [--seeds 3] [--out runs/augmentation]

It trains on nine tenths of AN4's training speakers, and scores the others and the test set. The
noisy copies have other noises, voices and rooms than training has. Finished runs are reused.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import shared
from sounds import noises, rooms

import workbench as wb

PRESET = "an4-ctc"
ADAMW = {"optimizer.kind": "AdamW", "optimizer.weight_decay": 0.1, "epochs": 45, "threads": 1}
#: The preset's own.
MASKS = {"band_masks": 2, "band_width": 5, "time_masks": 1, "time_share": 0.04, "warp": 0.08}


class Clips(wb.Source):
    kind = "audio"

    def __init__(self, clips):
        self.clips = clips

    def __len__(self):
        return len(self.clips)

    def read(self, rows):
        return [self.clips[row] for row in rows]


def changed(corpus, augment):
    clips = [augment.sound(corpus.audio(i), np.random.default_rng(i)) for i in range(len(corpus))]
    return wb.Corpus.from_source(Clips(clips), texts=corpus.texts, ids=corpus.ids)


def recipes(folder):
    noise = wb.read(noises(folder, shared("corpora/LibriSpeech/train-clean-100")))
    speed = MASKS | {"speed": (0.9, 1.0, 1.1)}
    sounds = speed | {"noise": noise, "reverb": wb.read(rooms(folder))}
    return {
        "The preset": wb.Augment(**MASKS, stretch=1.15),
        "Speed": wb.Augment(**speed),
        "Half in noise, half in rooms": wb.Augment(**sounds, noise_share=0.5, reverb_share=0.5),
        "All in noise and rooms": wb.Augment(**sounds, noise_share=1, reverb_share=1),
    }


def conditions(folder):
    noise = wb.read(noises(folder, shared("corpora/LibriSpeech/test-clean"), seed=1))
    noisy = {"noise": noise, "snr": 10, "noise_share": 1}
    in_a_room = wb.Augment(**noisy, reverb=wb.read(rooms(folder, seed=1)), reverb_share=1)
    return {"clean": wb.Augment(), "10 dB": wb.Augment(**noisy), "10 dB, room": in_a_room}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/augmentation"))
    options = parser.parse_args()
    train, held_out = wb.read(shared("corpora/an4/train")).hold_out(0.1)
    parts = {"held out": held_out, "test": wb.read(shared("corpora/an4/test"))}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        ways, trained = conditions(Path(folder)), recipes(Path(folder))
        sets = {f"{a}, {b}": changed(parts[a], ways[b]) for a in parts for b in ways}
        for seed in range(options.seeds):
            for number, (name, augment) in enumerate(trained.items()):
                settings = {"seed": seed, "out": options.out / f"{number}-{seed}"}
                run = wb.launch(PRESET, train=train, augment=augment, set=ADAMW, **settings)
                scores = {
                    key: wb.evaluate(run.wait(), one).scores["wer"] for key, one in sets.items()
                }
                rows.append({"training": name, **scores})
                print(seed, rows[-1], flush=True)
    by_recipe = pd.DataFrame(rows).groupby("training", sort=False)
    cells = by_recipe.mean().map("{:.1f}".format) + by_recipe.std().map(" ± {:.1f}".format)
    print(cells.to_string())


if __name__ == "__main__":
    main()
