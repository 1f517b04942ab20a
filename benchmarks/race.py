"""Error against time and updates for each way of batching, within the same peak memory.

    python benchmarks/race.py [demo] [an4] [multi30k] --out DIR [--parallel 2] [--plots DIR]

Each strategy's size and learning rate are chosen on a part of the training data, and the test set
is then scored once for each seed. Finished trainings are kept in DIR, so a race goes on from there.
Lhotse's batches are those of wb.from_toolkit, which the tests hold to the real sampler's.
"""

import argparse
import contextlib
import dataclasses
import functools
import io
import itertools
import json
import multiprocessing
import os
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from common import largest, shared

import workbench as wb
from workbench.evaluation.decoding import validate
from workbench.launching.supervisor import RANK_ENVIRONMENT
from workbench.preparing.prepare import prepare
from workbench.profiling.memory import Meter
from workbench.runs.folder import RunFolder
from workbench.training.group import Group
from workbench.training.loop import Training


class Course(NamedTuple):
    preset: str
    keys: dict
    budget: int
    epochs: int
    rate: float
    seeds: int
    tuning_seeds: int


SMALL = {
    f"model.{side}.{k}": v
    for side in ("encoder", "decoder")
    for k, v in (("width", 64), ("ff_ratio", 2))
}
ADAMW = {"optimizer.kind": "AdamW"}
PLAIN = {"augment.stretch": 1, "optimizer.weight_decay": 0.1}
COURSES = {
    "demo": Course("tiny-ctc", ADAMW, 8000, 4, 6e-3, 8, 2),
    "an4": Course("an4-ctc", ADAMW | PLAIN, 4000, 12, 4e-3, 3, 1),
    "multi30k": Course("multi30k-transformer", ADAMW | SMALL, 1200, 1, 5e-3, 3, 1),
}
OTHERS, OURS = ("Fixed size", "Lhotse"), ("Balanced", "Mixed updates", "Packed")
#: Shares of a strategy's largest size that fits, and multiples of the preset's learning rate.
SIZES, RATES = (1, 0.5), (1, 2)
#: For a short run, by what the size is divided by: the share of the epochs that leaves room for
#: the extra updates' overhead within two thirds of the time.
SHORT = {2: 0.66, 4: 0.55}
MIXED_OVER = 2
SCORINGS = 6
LHOTSE = type(wb.from_toolkit("lhotse", {"max_duration": 1}))


@functools.cache
def data(name, out):
    """The training set, the test set, and which training items are held out to choose settings."""
    if name == "multi30k":
        folder = shared("corpora/multi30k")
        sets = [wb.read(folder / f"{part}.en", folder / f"{part}.de") for part in ("train", "val")]
        tokenizer = wb.Tokenizer.train([*sets[0].sentences, *sets[0].texts], 1000)
        return *(one.with_tokenizer(tokenizer) for one in sets), np.arange(len(sets[0])) % 29 == 0
    sets = [
        wb.demo.speech(part) if name == "demo" else wb.read(shared(f"corpora/an4/{part}"))
        for part in ("train", "test")
    ]
    speakers = sets[0].columns["speaker"].tolist()
    held_out = set(sorted(set(speakers))[2::5])
    tokenizer = wb.Tokenizer.train(sets[0].texts, kind="word")
    sets = [  # with their features computed beforehand, so that the times are of training
        wb.cache_features(one.with_filterbank(40), out / f"{name}-{k}").with_tokenizer(tokenizer)
        for k, one in enumerate(sets)
    ]
    return *sets, np.array([speaker in held_out for speaker in speakers])


class LhotseOnText(LHOTSE):
    """The same bucketing, with a token in place of each 10 ms, as under its TokenConstraint."""

    def _seconds(self, items):
        return np.maximum(items.input_widths, items.target_widths) / 100


def items_in(name, out):
    return len(data(name, out)[0])


def strategy_of(kind, size, text):
    if kind == "Lhotse":
        setting = {"max_duration": size / 100, "num_buckets": 10, "shuffle": True}
        return (LhotseOnText if text else LHOTSE)(**setting)
    if kind == "Packed":
        return wb.Packed(size, target_length=size if text else None, oversize="alone")
    if kind in ("Fixed size", "Random"):
        return wb.FixedSize(size)
    steps = MIXED_OVER if kind == "Mixed updates" else None
    budget = size // (steps or 1)
    caps = {"target_budget": budget if text else None, "oversize": "alone"}
    return wb.Balanced(budget, mix_updates=steps, **caps)


def training(name, strategy, keys, **sets):
    return prepared(COURSES[name].preset, COURSES[name].keys | keys, strategy=strategy, **sets)


@contextlib.contextmanager
def prepared(preset, keys, **options):
    """A run's own loop, in this process, which spares hundreds of starts."""
    quiet = {"keep_epochs": 0, "dry_run": False, "checkpoint_every": 10**9}
    with (
        tempfile.TemporaryDirectory() as out,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        job = prepare(preset, RunFolder(out), overrides=quiet | keys, **options)
        job.folder.take(job.identity)
        yield Training(job, Group(), threading.Event(), validate)


def sizes_within_memory(name, out):
    """Each strategy's largest size that fits, and the measured peak of its heaviest batches."""
    train, budget = data(name, out)[0], COURSES[name].budget
    text = train.unit == "tokens"
    with training(name, wb.Balanced(budget), {}, train=train) as run:
        first = next(iter(run.loader))
        meter = Meter(lambda: run.update([first], 0))

        @functools.cache
        def peak(kind, size):
            loader = wb.Loader(
                run.job.corpus, strategy_of(kind, size, text), collation=run.collator
            )
            n, t, u = loader.plan.work_shapes.T
            state, found = loader.state_dict(), []
            for b in {int(one.argmax()) for one in (n * t, n * t * t, n * u, n * (t + u))}:
                loader.load_state_dict(state | {"done": [[1, b]]})
                batches = [next(iter(loader))] * loader.plan.accumulate
                found.append(meter.peak(functools.partial(run.update, batches, 0)))
            return max(found)

        limit, sizes = peak("Balanced", budget), {"Balanced": budget, "Mixed updates": budget}
        for kind, most, step in (
            ("Fixed size", 128, 1),
            ("Lhotse", 32, budget // 20),
            ("Packed", 32, budget // 20),
        ):
            sizes[kind] = step * largest(
                lambda k, kind=kind, step=step: peak(kind, k * step) <= limit, most
            )
        return {kind: [size, peak(kind, size)] for kind, size in sizes.items()}


def trained(entry, out):
    """One training's curve. `share` is of the course's epochs, over which the schedule runs."""
    name, course = entry["corpus"], COURSES[entry["corpus"]]
    train, test, held_out = data(name, out)
    if entry["tuning"]:
        train, test = train.select(~held_out), train.select(held_out)
    strategy = strategy_of(entry["kind"], entry["size"], train.unit == "tokens")
    strategy = dataclasses.replace(strategy, shortest_first=entry.get("first", 0))
    plans = [wb.plan(train, strategy, seed=entry["seed"], epoch=e) for e in range(course.epochs)]
    updates = round(entry.get("share", 1) * sum(plan.updates for plan in plans))
    schedule = {"kind": "Cosine", "lr_max": course.rate * entry["rate"], "end_step": updates}
    keys = {"schedule": schedule | {"warmup_steps": round(0.15 * updates)}, "max_steps": updates}
    keys |= {"valid_steps": -(-updates // (1 if entry["tuning"] else SCORINGS))}
    keys |= {"seed": entry["seed"], "divide_by": "mean"} | entry.get("keys", {})
    with training(name, strategy, keys, train=train, valid=test) as run:
        run.run()
        table = wb.Run(run.job.folder.path).metrics()
    table["error"] = table["valid/wer"] if "valid/wer" in table else 100 - table["valid/bleu"]
    return table.dropna(subset="error")[["step", "seconds", "error"]].to_dict("records")


def paces(name, settings, out, rounds=20):
    """The seconds that an update of each takes. They run by turns, since a core's speed drifts."""
    train = data(name, out)[0]
    with contextlib.ExitStack() as stack:
        runs, times = {}, {label: [] for label in settings}
        for label, own in settings.items():
            strategy = strategy_of(own["kind"], own["size"], train.unit == "tokens")
            runs[label] = stack.enter_context(
                training(name, strategy, own.get("keys", {}), train=train)
            )
            runs[label].feed.start_epoch()
        for turn in range(-2, rounds):  # the first two warm up
            for label, run in runs.items():
                for _ in range(min(10, -(-run.loader.plan.updates // 10))):
                    if not run.feed.left:
                        run.end_epoch()
                    began = time.process_time()
                    run.step()
                    times[label] += [time.process_time() - began] * (turn >= 0)
    return {label: float(np.mean(own)) for label, own in times.items()}


class Race:
    def __init__(self, name, options, pool):
        self.name, self.course, self.out, self.pool = name, COURSES[name], options.out, pool
        self.file = self.out / f"{name}.jsonl"
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        self.done = dict(map(json.loads, lines))

    def keep(self, key, value):
        self.done[key] = value
        with self.file.open("a") as file:
            file.write(json.dumps([key, value]) + "\n")

    def run(self, settings, seeds, tuning):
        """Seed by seed, so that a machine that slows down meanwhile favours no strategy."""
        entries = {
            (label, seed): json.dumps(
                {"corpus": self.name, "tuning": tuning, "seed": seed} | own, sort_keys=True
            )
            for seed in range(seeds)
            for label, own in settings.items()
        }
        new = [key for key in dict.fromkeys(entries.values()) if key not in self.done]
        work = functools.partial(trained, out=self.out)
        for key, curve in zip(new, self.pool.map(work, map(json.loads, new)), strict=True):
            self.keep(key, curve)
        return pd.DataFrame(
            row | {"strategy": label, "seed": seed}
            for (label, seed), key in entries.items()
            for row in self.done[key]
        )

    def sizes(self):
        if "sizes" not in self.done:
            self.keep("sizes", self.pool.submit(sizes_within_memory, self.name, self.out).result())
        return self.done["sizes"]

    def tune(self):
        """Each strategy's best setting, and its error on the held-out part."""
        grid = {
            f"{kind}, {share} of its size, {rate} × the rate": {
                "kind": kind,
                "size": int(size * share),
                "rate": rate,
            }
            for kind, (size, _) in self.sizes().items()
            for share, rate in itertools.product(SIZES, RATES)
            if kind != "Fixed size" or share == 1  # whose batches are the smallest already
        }
        table = summary(self.run(grid, self.course.tuning_seeds, tuning=True))
        show(f"{self.name}: choosing settings", table)
        best = table["error"].groupby(lambda label: grid[label]["kind"]).idxmin()
        return {kind: (grid[best[kind]], table["error"][best[kind]]) for kind in OTHERS + OURS}

    def hurried(self, size, usual_rate):
        """The best setting of `Packed` for two thirds of the time, on the held-out part."""
        grid = {
            f"size {size // part}, {rate} × the rate, shortest_first={first}": {
                "kind": "Packed",
                "size": size // part,
                "rate": rate,
                "first": first,
                "share": SHORT[part],
            }
            for part, rate, first in itertools.product(
                SHORT, (usual_rate, 2 * usual_rate), range(min(2, self.course.epochs))
            )
        }
        table = summary(self.run(grid, self.course.tuning_seeds, tuning=True))
        show(f"{self.name}: choosing settings for a short run", table)
        return grid[table["error"].idxmin()]

    def final(self):
        tuned, seeds = self.tune(), self.course.seeds
        settings = {kind: setting for kind, (setting, _) in tuned.items()}
        short = self.hurried(self.sizes()["Packed"][0], settings["Packed"]["rate"])
        table = summary(self.run(settings, seeds, tuning=False))
        # Random batches with as many updates as the best of ours, whatever memory they need.
        best = min(OURS, key=lambda kind: tuned[kind][1])
        items = self.pool.submit(items_in, self.name, self.out).result() * self.course.epochs
        settings["Random"] = settings[best] | {
            "kind": "Random",
            "size": round(items / table["step"][best]),
        }
        settings["Packed, short"] = short
        curves = self.run(settings, seeds, tuning=False)
        if (key := json.dumps(settings)) not in self.done:
            self.keep(key, self.pool.submit(paces, self.name, settings, self.out).result())
        curves["seconds"] = curves["step"] * curves["strategy"].map(self.done[key])
        print(f"\nPeak MiB: { {k: round(v[1] / 2**20, 1) for k, v in self.sizes().items()} }")
        print(*(f"{label}: {setting}" for label, setting in settings.items()), sep="\n")
        show(
            f"{self.name}: the test set, {seeds} seeds; the best of ours was {best}",
            summary(curves),
        )
        return curves

    def divisors(self):
        """`Balanced`, whose counts vary the most, at its full size, on the held-out part."""
        settings = {
            f"{choice}, clip {clip}": {"kind": "Balanced", "size": self.course.budget, "rate": 1}
            | (
                {"keys": {"divide_by": choice, "clip": clip}}
                if (choice, clip) != ("mean", 5)
                else {}
            )
            for clip in ((5, None) if self.name == "demo" else (5,))
            for choice in ("update", "mean")
        }
        table = summary(self.run(settings, max(2, self.course.seeds * 3 // 4), tuning=True))
        show(f"{self.name}: what the loss is divided by", table)


def summary(curves):
    last = curves.groupby(["strategy", "seed"], sort=False).last().groupby("strategy", sort=False)
    return last.mean().assign(error_se=last["error"].sem())


def show(title, table):
    print(f"\n{title}\n")
    for label, row in table.iterrows():
        print(
            f"| {label} | {row['step']:,.0f} | {row['seconds']:.1f} s "
            f"| {row['error']:.2f} ± {row['error_se']:.2f} |".replace(" ± nan", ""),
            flush=True,
        )


def workers(options):
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(RANK_ENVIRONMENT | {"OMP_NUM_THREADS": "1"})
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(options.parallel, spawn, torch.set_num_threads, (1,))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="*", default=list(COURSES), help=", ".join(COURSES))
    parser.add_argument("--out", type=Path, required=True, help="a folder for what is done")
    parser.add_argument("--parallel", type=int, default=1, help="trainings at a time")
    parser.add_argument("--plots", type=Path, help="a folder for the curves")
    parser.add_argument("--divisors", action="store_true", help="compare divide_by instead")
    options = parser.parse_args()
    with workers(options) as pool:
        for name in options.corpora:
            race = Race(name, options, pool)
            if options.divisors:
                race.divisors()
                continue
            curves = race.final()
            if options.plots:
                axes = wb.plot.race(curves, label="100 − BLEU" if name == "multi30k" else "WER (%)")
                errors = summary(curves)["error"]
                for one in axes:
                    one.set_ylim(
                        0.8 * errors.min() * (name == "multi30k"), min(100, 5 * errors.max())
                    )
                axes[0].figure.savefig(options.plots / f"race-{name}.png", dpi=110, facecolor="w")


if __name__ == "__main__":
    main()
