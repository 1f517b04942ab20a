"""How many planted faults wb.suspects finds, and what dropping them gains.

    python benchmarks/suspects.py [an4] [wav2vec2] [multi30k] [race] [--seeds 3]

The judge is a short run on the faulty corpus itself, or wav2vec2. All runs have one thread.
"""

import argparse
import tempfile
import time
import warnings

import numpy as np
import torch
from common import shared

import workbench as wb

PARTS = ("an4", "wav2vec2", "multi30k", "race")
FAULTY, NOISY = 0.05, 0.2
JUDGES = {"an4-ctc": {"epochs": 6}, "multi30k-transformer": {"epochs": 3}}
RACE_EPOCHS = 12


def swapped(corpus, share, rng):
    """Chosen items exchange their texts in pairs, each with one of about their length."""
    texts, pairs = corpus.texts.tolist(), []
    order = rng.permutation(len(texts)).tolist()
    order.sort(key=lambda item: len(texts[item]))
    neighbours = np.reshape(order[: len(order) // 2 * 2], (-1, 2))
    for first, second in rng.permutation(neighbours).tolist():
        if texts[first] != texts[second] and 2 * len(pairs) + 2 <= share * len(texts):
            texts[first], texts[second] = texts[second], texts[first]
            pairs.append((first, second))
    return corpus.with_table(text=texts), np.ravel(pairs)


def cut_off(corpus, share, rng):
    """Chosen items lose the second half of their words."""
    words = [text.split() for text in corpus.texts.tolist()]
    long = [item for item, own in enumerate(words) if len(own) > 1]
    chosen = rng.choice(long, int(share * len(words)), replace=False)
    for item in chosen:
        words[item] = words[item][: (len(words[item]) + 1) // 2]
    return corpus.with_table(text=[" ".join(own) for own in words]), chosen


def trained(preset, corpus, seed, keys, **options):
    keys = keys | {"threads": 1, "keep_epochs": 0}
    return wb.launch(
        preset, train=corpus, seed=seed, set=keys, out=tempfile.mkdtemp(), **options
    ).wait()


def ranked(judge, corpus, seed):
    """The items from the worst on, and the seconds of training and of ranking."""
    began = time.perf_counter()
    keys = JUDGES.get(judge)
    model = trained(judge, corpus, seed, keys) if keys else wb.pretrained(judge)
    ready = time.perf_counter()
    order = wb.suspects(model, corpus)["index"].to_numpy()
    return order, ready - began, time.perf_counter() - ready


def report(title, judge, corpus, plant, seeds):
    rows = []
    for seed in range(seeds):
        faulty, wrong = plant(corpus, FAULTY, np.random.default_rng(seed))
        order, *seconds = ranked(judge, faulty, seed)
        worst = (order[: int(share * len(order))] for share in (FAULTY, 2 * FAULTY))
        rows.append([*(100 * np.isin(wrong, items).mean() for items in worst), *seconds])
    each = ", ".join(f"{row[0]:.0f}" for row in rows)
    first, second, training, ranking = np.mean(rows, axis=0)
    print(
        f"| {title} | {judge} | {first:.0f} ({each}) | {second:.0f} | {training:.0f} s "
        f"| {ranking:.0f} s |",
        flush=True,
    )


def race(corpus, seeds):
    """Each side takes about as many updates, so one with fewer items takes more epochs."""
    test, errors = wb.read(shared("corpora/an4/test")), {}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        noisy, wrong = swapped(corpus, NOISY, rng)
        order, *_ = ranked("an4-ctc", noisy, seed)
        print(f"seed {seed}: {np.isin(wrong, order[: len(wrong)]).mean():.0%} found", flush=True)
        sides = {
            "No cleaning": noisy,
            "A random fifth dropped": noisy.select(np.sort(rng.permutation(order)[len(wrong) :])),
            "The worst fifth dropped": noisy.select(np.sort(order[len(wrong) :])),
        }
        for name, own in sides.items():
            epochs = round(RACE_EPOCHS * noisy.hours / own.hours)
            run = trained("an4-ctc", own, seed, {"epochs": epochs, "valid_every": 99}, valid=test)
            last = run.metrics().iloc[-1]
            errors.setdefault(name, []).append((last["step"], last["valid/wer"]))
    for name, rows in errors.items():
        steps, rates = np.transpose(rows)
        error = rates.std(ddof=1) / len(rates) ** 0.5 if seeds > 1 else np.nan
        print(f"| {name} | {steps.mean():,.0f} | {rates.mean():.1f} ± {error:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=3, help="for AN4's own runs; others have one")
    options, an4 = parser.parse_args(), wb.read(shared("corpora/an4/train"))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", wb.WorkbenchWarning)
    print("| Fault | Judge | In the worst 5% | In the worst 10% | Training | Ranking |")
    judges = {"an4": ("an4-ctc", options.seeds), "wav2vec2": ("facebook/wav2vec2-base-960h", 1)}
    for judge, seeds in (judges[part] for part in options.parts if part in judges):
        report("AN4, swapped", judge, an4, swapped, seeds)
        report("AN4, cut off", judge, an4, cut_off, seeds)
    if "multi30k" in options.parts:
        folder = shared("corpora/multi30k")
        pairs = wb.read(folder / "train.en", folder / "train.de")
        report("Multi30k, misaligned", "multi30k-transformer", pairs, swapped, 1)
    if "race" in options.parts:
        race(an4, options.seeds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        main()
