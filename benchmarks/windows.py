"""whisper-tiny on AN4: what fine-tuning wins and loses, and what packing its windows gains.

    python benchmarks/windows.py preset             # the command an4-whisper, beside the original
    python benchmarks/windows.py race --out DIR     # packed against unpacked, at equal time
    python benchmarks/windows.py gain               # the clips that a window holds, by corpus

Test scores are of an export, decoded by transformers alone. A race keeps each result in DIR, and
goes on from there.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jiwer
import numpy as np
import pandas as pd
import torch
import transformers as hf
from common import shared, workbench
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import workbench as wb
from workbench.config.load import load_config

PRESET, ORIGINAL = "an4-whisper", "openai/whisper-tiny"
SEEDS, RECORDINGS = (0, 1, 2), 5
#: Windows a batch, and the peak learning rate. A search begins here, and goes by factors of two.
FIRST = 1, 5e-5


def test_scores(folder):
    processor = hf.AutoProcessor.from_pretrained(folder)
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    prompt, normalize = {"language": "en", "task": "transcribe"}, BasicTextNormalizer()

    def wer(references, found):
        hypotheses = [processor.decode(ids, skip_special_tokens=True) for ids in found]
        return 100 * jiwer.wer(*([normalize(x) for x in side] for side in (references, hypotheses)))

    def of_clips(corpus):
        found = []
        for part in np.array_split(np.arange(len(corpus)), 1 + len(corpus) // 8):
            given = processor([*map(corpus.audio, part)], sampling_rate=16_000, return_tensors="pt")
            found += model.generate(**given, **prompt)
        return wer(corpus.texts, found)

    test, references, found, errors, segments = wb.read(shared("corpora/an4/test")), [], [], [], 0
    for part in np.array_split(np.arange(len(test)), RECORDINGS):
        clips, whole = [*map(test.audio, part)], {"truncation": False, "padding": "longest"}
        given = processor(np.concatenate(clips), sampling_rate=16_000, return_tensors="pt", **whole)
        heard = model.generate(**given, **prompt, return_timestamps=True, return_segments=True)
        references.append(" ".join(test.texts[part]))
        found.append(heard["sequences"][0])
        ends = np.array([float(one["end"]) for one in heard["segments"][0]])
        errors += [np.abs(ends - end).min() for end in np.cumsum([*map(len, clips)]) / 16_000]
        segments += len(ends)
    return {
        "clips": of_clips(test),
        "joined": wer(references, found),
        "segments": segments,
        "ends": 100 * np.mean(np.array(errors) <= 0.5),
        "LibriSpeech": of_clips(wb.read(shared("corpora/LibriSpeech"))),
    }


def preset(folder):
    command = workbench(
        "train", PRESET, "--train", shared("corpora/an4/train"), "--out", folder / "run"
    )
    began = time.perf_counter()
    subprocess.run(command, check=True)
    print(f"the whole command took {time.perf_counter() - began:.0f} s", flush=True)
    run = wb.Run(folder / "run")
    models = {f"blend {x}": run.export(folder / f"blend-{x}", blend=x) for x in (1, 0.7)}
    for name, model in (models | {"original": ORIGINAL}).items():
        scores = ", ".join(f"{key} {value:.2f}" for key, value in test_scores(model).items())
        print(f"{name}: {scores}", flush=True)


def training_parts():
    """Every seventh speaker is held out, to choose settings by."""
    corpus = wb.read(shared("corpora/an4/train"))
    speakers = corpus.columns["speaker"]
    held_out = np.isin(speakers, np.unique(speakers)[::7])
    return corpus, corpus.select(~held_out), corpus.select(held_out)


class Side:
    """The runs of one way of batching. Each has one thread, and one of the other side beside it."""

    def __init__(self, out, packed):
        self.out, self.packed = out / ("packed" if packed else "unpacked"), packed
        torch.set_num_threads(1)

    def run(self, name, corpus, keys, score):
        if not (file := self.out / f"{name}.json").exists():
            shutil.rmtree(folder := self.out / name, ignore_errors=True)
            run = wb.launch(PRESET, train=corpus, out=folder, set=keys | {"threads": 1}).wait()
            last = run.metrics().iloc[-1]
            result = {"updates": int(last["step"]), "seconds": last["seconds"]} | score(run)
            file.write_text(json.dumps(result))
            shutil.rmtree(folder)
        return json.loads(file.read_text())

    def batching(self, size):
        if self.packed:
            return {"batching.rows": size}
        return {"batching.strategy": "FixedSize", "batching.batch_size": size}

    def pace(self, size):
        """The seconds of an update."""

        def median(run):
            return {"pace": run.metrics()["seconds"].diff().median()}

        keys = self.batching(size) | {"log_every": 1, "max_steps": 12}
        return self.run(f"pace-{size}", training_parts()[0], keys, median)["pace"]

    def keys(self, corpus, size, rate, window_seconds):
        """Packed runs take the preset's epochs, and the others as many batches as take as long."""
        keys = self.batching(size) | {"schedule.lr_max": rate}
        if self.packed:
            return keys
        plans = (
            wb.plan(counted(corpus), wb.Packed(3000), epoch=epoch) for epoch in range(epochs())
        )
        batches = round(sum(map(len, plans)) * window_seconds / self.pace(size))
        return keys | {"epochs": 1, "batching.shuffle_items": True, "batching.num_batches": batches}

    def search(self, window_seconds):
        """From a setting to the best of its neighbours, until none is better."""
        _, train, held_out = training_parts()

        def score(run):
            return {"held-out WER": wb.evaluate(run.folder, held_out).scores["wer"]}

        tried, best, centre = {}, FIRST, None
        while best != centre:
            size, rate = centre = best
            near = [centre, (size, 2 * rate), (size, rate / 2), (2 * size, rate), (size // 2, rate)]
            for one in (one for one in near if one[0]):
                keys = self.keys(train, *one, window_seconds)
                tried[one] = self.run("search-{}-{:g}".format(*one), train, keys, score)
            best = min(tried, key=lambda one: tried[one]["held-out WER"])
        return best, tried

    def final(self, setting, seed, window_seconds):
        corpus = training_parts()[0]
        keys = self.keys(corpus, *setting, window_seconds) | {"seed": seed}
        name = "final-{}-{:g}-{}".format(*setting, seed)
        return self.run(
            name, corpus, keys, lambda run: test_scores(run.export(run.folder / "export"))
        )


def counted(corpus):
    return corpus.for_model(wb.pretrained(ORIGINAL, language="en"))


def epochs():
    return load_config(PRESET).epochs


def call(out, packed, method, *arguments):
    return getattr(Side(out, packed), method)(*arguments)


def race(out):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:

        def both(method, *for_each):
            """Packed, and then unpacked."""
            calls = zip((True, False), for_each, strict=True)
            started = [pool.submit(call, out, packed, method, *own) for packed, own in calls]
            return [one.result() for one in started]

        window_seconds, _ = both("pace", [1], [1])
        searches = both("search", [window_seconds], [window_seconds])
        finals = [
            both("final", *([best, seed, window_seconds] for best, _ in searches)) for seed in SEEDS
        ]
    for name, (best, tried), runs in zip(
        ("Packed", "Unpacked"), searches, zip(*finals, strict=True), strict=True
    ):
        print(f"\n{name}, by (windows a batch, learning rate):")
        print(pd.DataFrame(tried).T.round(2).to_string())
        table = pd.DataFrame(runs, index=SEEDS)
        print(f"{best} on the test sets:")
        print(pd.concat([table, table.agg(["mean", "sem"])]).round(2).to_string())


def gain():
    """Windows of one clip, over windows that are packed. Tokens fill no window here."""
    an4 = counted(training_parts()[0])
    corpora = {"AN4": an4}
    for name in "commonvoice_ru", "librispeech_train_clean_100":
        lengths = pd.read_csv(shared(f"lengths/{name}.tsv"), sep="\t")["input_len"]
        corpora[name] = wb.Corpus.from_lengths(lengths[lengths <= 3000]).with_widths(an4.widths)
    for name, corpus in corpora.items():
        mean, windows = corpus.input_lengths.mean(), len(wb.plan(corpus, wb.Packed(3000)))
        print(f"| {name} | {mean / 100:.1f} s | {3000 / mean:.1f} | {len(corpus) / windows:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["preset", "race", "gain"])
    parser.add_argument("--out", type=Path, help="by default a temporary folder")
    given = parser.parse_args()
    hf.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        if given.what == "gain":
            gain()
        else:
            {"preset": preset, "race": race}[given.what](given.out or Path(scratch))
