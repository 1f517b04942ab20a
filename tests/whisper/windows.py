"""A tiny Whisper with every kind of token, recordings for it, and its windows as text."""

import json
import re

import numpy as np
import soundfile
import toys
from pretrained import tiny

import workbench as wb
from workbench.loading.rows import example_with

SECONDS = 4
FRAMES = 100 * SECONDS
SEGMENT = re.compile(r"<\|([\d.]+)\|>([^<]+)<\|([\d.]+)\|>")


def built(**changes):
    return tiny.built("whisper", **{"seconds": SECONDS, "whole": True} | changes)


def model(changes=None, **options):
    module, processor = built(**changes or {})
    return wb.pretrained(module, processor=processor, **options)


def clips(texts=40, **columns):
    tones = toys.Tones(texts if isinstance(texts, int) else len(texts))
    corpus = wb.Corpus.from_source(tones, texts=tones.texts if isinstance(texts, int) else texts)
    return corpus.with_columns(**columns)


def spelt(corpus, ids):
    return corpus.tokenizer.spelt([int(i) for i in ids if i >= 0])


def labels(corpus):
    return [spelt(corpus, corpus.labels(i)) for i in range(len(corpus))]


def examples(corpus, strategy, **options):
    """Each row of an epoch, with its example."""
    plan = wb.plan(corpus, strategy, **options)
    return [example_with(plan, b, row[0]) for b in range(len(plan)) for row in plan.rows(b)]


def segments(text):
    return [(float(start), float(end), words) for start, words, end in SEGMENT.findall(text)]


def cut_off(text):
    found = re.search(r"\|><\|([\d.]+)\|><\|endoftext\|>$", text)
    return float(found[1]) if found and segments(text) else None


def usual_times(count=40, seed=0):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(np.column_stack([rng.integers(0, 30, count), rng.integers(15, 70, count)]))
    return (edges.reshape(-1, 2) / 50).tolist()


def recording(folder, times, name="talk", **fields):
    """Its samples count up, so any part of it says where it is from. Segment k says "wk"."""
    samples = np.arange(round(16_000 * (max(end for _, end in times) + 1))) / 2**22
    soundfile.write(folder / f"{name}.wav", samples, 16_000, "FLOAT")
    rows = [
        {"id": f"{name}{k}", "audio_filepath": f"{name}.wav", "text": f"w{k}"}
        | {"offset": start, "duration": round(end - start, 2)}
        | {field: values[k] for field, values in fields.items()}
        for k, (start, end) in enumerate(times)
    ]
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return wb.read(path)


def span_of(audio):
    """The times in its recording of a part of one."""
    first = round(float(audio[0]) * 2**22)
    assert np.array_equal(audio * 2**22, first + np.arange(len(audio)))
    return first / 16_000, (first + len(audio)) / 16_000
