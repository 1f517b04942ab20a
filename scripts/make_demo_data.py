"""Remake the synthetic demo corpora and the length histograms in data/.

python scripts/make_demo_data.py speech translation     # needs espeak-ng
python scripts/make_demo_data.py lengths                # needs WORKBENCH_TEST_DATA
"""

import argparse
import io
import json
import os
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

DATA = Path(__file__).parent.parent / "data"
RATE = 16_000

# name: espeak-ng voice, words a minute, pitch
VOICES = {
    "train": {
        "v01": ("en-us+m1", 190, 45),
        "v02": ("en-us+f1", 205, 60),
        "v03": ("en-gb+m2", 200, 40),
        "v04": ("en-gb+f2", 185, 55),
        "v05": ("en-us+m4", 215, 35),
        "v06": ("en-gb-x-rp+f4", 195, 50),
        "v07": ("en-gb-x-rp+m6", 210, 55),
        "v08": ("en-us+f5", 180, 65),
        "v09": ("en-029+m7", 200, 50),
        "v10": ("en-gb+m5", 220, 60),
    },
    "test": {"v11": ("en-us+m3", 200, 50), "v12": ("en-gb+f3", 205, 55)},
}
UTTERANCES = {"train": 1200, "test": 160}
PAIRS = {"train": 4000, "test": 200}

# A robot's commands, in English and German.
VERBS = {"move": "bewege", "push": "schiebe", "lift": "hebe", "paint": "streiche", "find": "finde"}
THINGS = {
    "ball": ("den", "ball"),
    "chair": ("den", "stuhl"),
    "table": ("den", "tisch"),
    "box": ("die", "kiste"),
    "lamp": ("die", "lampe"),
    "window": ("das", "fenster"),
    "picture": ("das", "bild"),
}
LOOKS = {
    "red": "rot",
    "green": "grün",
    "blue": "blau",
    "yellow": "gelb",
    "small": "klein",
    "heavy": "schwer",
}
WAYS = {"left": "links", "right": "rechts", "forward": "vorne", "back": "hinten"}
NUMBERS = {
    "two": "zwei",
    "three": "drei",
    "four": "vier",
    "five": "fünf",
    "six": "sechs",
    "seven": "sieben",
    "eight": "acht",
    "nine": "neun",
}
MANNERS = {"slowly": "langsam", "quickly": "schnell", "now": "jetzt", "again": "nochmal"}
REPLIES = {"yes": "ja", "no": "nein", "stop": "halt", "good": "gut"}
JOINS = {"and": "und", "then": "dann"}


def pick(rng: random.Random, table: dict) -> tuple:
    return rng.choice(list(table.items()))


def clause(rng: random.Random) -> tuple[list[str], list[str]]:
    kind = rng.choices(["act", "go", "turn", "wait"], [6, 2, 1, 1])[0]
    if kind == "act":
        (verb, german), (thing, (article, noun)) = pick(rng, VERBS), pick(rng, THINGS)
        looks = rng.sample(list(LOOKS), rng.choice([0, 1, 1, 2]))
        ending = "en" if article == "den" else "e"
        en = [verb, "the", *looks, thing]
        de = [german, article, *(LOOKS[look] + ending for look in looks), noun]
    else:
        (number, zahl), (way, richtung) = pick(rng, NUMBERS), pick(rng, WAYS)
        en, de = {
            "go": (["go", way, number, "steps"], ["gehe", zahl, "schritte", "nach", richtung]),
            "turn": (["turn", way], ["drehe", "dich", "nach", richtung]),
            "wait": (["wait", number, "seconds"], ["warte", zahl, "sekunden"]),
        }[kind]
    if rng.random() < 0.25:
        manner, art = pick(rng, MANNERS)
        en.append(manner)
        de.insert(2 if kind == "turn" else 1, art)
    return en, de


def sentence(rng: random.Random, most_clauses: int) -> tuple[str, str]:
    """Mostly short, now and then very long, as spontaneous speech is."""
    if rng.random() < 0.2:
        return pick(rng, REPLIES)
    en, de = clause(rng)
    if rng.random() < 0.2:
        en, de = ["please", *en], ["bitte", *de]
    for _ in range(min(most_clauses, int(rng.paretovariate(1.6))) - 1):
        (join, und), (more_en, more_de) = pick(rng, JOINS), clause(rng)
        en, de = [*en, join, *more_en], [*de, und, *more_de]
    return " ".join(en), " ".join(de)


def spoken(word: str, voice: str, speed: int, pitch: int) -> np.ndarray:
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), word]
    audio, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
    audio = soxr.resample(audio, rate, RATE)
    loud = np.flatnonzero(np.abs(audio) > 0.005)
    return 0.7 * audio[loud[0] : loud[-1] + 1]


def speech() -> None:
    folder, rng = DATA / "speech", random.Random(1)
    folder.mkdir(exist_ok=True)
    words = set()
    for split, voices in VOICES.items():
        lines = ["id\tvoice\ttext"]
        for i in range(UTTERANCES[split]):
            voice, text = list(voices)[i % len(voices)], sentence(rng, 12)[0]
            words.update(text.split())
            lines.append(f"{voice}-{i:04}\t{voice}\t{text}")
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n")
    spans = {}
    for name, voice in (VOICES["train"] | VOICES["test"]).items():
        clips = [spoken(word, *voice) for word in sorted(words)]
        silence = np.zeros(RATE // 20)
        starts = np.cumsum([0] + [len(clip) + len(silence) for clip in clips]).tolist()
        spans[name] = {
            word: [start, len(clip)]
            for word, start, clip in zip(sorted(words), starts, clips, strict=False)
        }
        joined = np.concatenate([part for clip in clips for part in (clip, silence)])
        soundfile.write(folder / f"{name}.opus", joined, RATE, format="OGG", subtype="OPUS")
    (folder / "words.json").write_text(json.dumps(spans, separators=(",", ":")) + "\n")


def translation() -> None:
    folder, rng = DATA / "translation", random.Random(2)
    folder.mkdir(exist_ok=True)
    pairs: dict[tuple[str, str], None] = {}
    while len(pairs) < sum(PAIRS.values()):  # distinct, so no test sentence is trained on
        pairs[sentence(rng, 5)] = None
    shuffled = rng.sample(list(pairs), len(pairs))
    for split, count in PAIRS.items():
        chosen, shuffled = shuffled[:count], shuffled[count:]
        for side, language in enumerate(("en", "de")):
            text = "".join(pair[side] + "\n" for pair in chosen)
            (folder / f"{split}.{language}").write_text(text, encoding="utf-8")


def lengths() -> None:
    """Joint histograms, with bins 3% wide for inputs and 10% for targets, or one length."""
    source = Path(os.environ.get("WORKBENCH_TEST_DATA", "../shared")) / "lengths"
    tables = {
        "librispeech": ("librispeech_train_clean_100", "frames"),
        "librispeech-dev": ("librispeech_dev_clean", "frames"),
        "ami": ("ami", "frames"),
        "commonvoice": ("commonvoice_ru", "frames"),
        "multi30k": ("multi30k", "tokens"),
    }
    (DATA / "lengths").mkdir(exist_ok=True)
    for name, (table, unit) in tables.items():
        columns = np.loadtxt(source / f"{table}.tsv", int, skiprows=1, ndmin=2).T
        edges, bins = [], []
        for column, width in zip(columns, (0.03, 0.1 if unit == "frames" else 0), strict=False):
            own = [int(column.min())]
            while own[-1] <= column.max():
                own.append(min(own[-1] + max(1, int(own[-1] * width)), int(column.max()) + 1))
            edges.append(own)
            bins.append(np.searchsorted(own, column, side="right") - 1)
        cells, counts = np.unique(bins, axis=1, return_counts=True)
        histogram = {
            "unit": unit,
            "edges": edges,
            "cells": cells.tolist(),
            "counts": counts.tolist(),
        }
        text = json.dumps(histogram, separators=(",", ":"))
        (DATA / "lengths" / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    makers = {"speech": speech, "translation": translation, "lengths": lengths}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=makers)
    for part in parser.parse_args().parts:
        makers[part]()
