"""The batches and the stored files of commit 09d349d, described through the public interface alone.

`stored/` and the JSON files that these functions describe are never recorded again: a later release
adds files of its own, as `samples.py` does.
"""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import torch

import workbench as wb

HERE = Path(__file__).parent
STORED = HERE / "stored"

STRATEGIES = [
    "wb.Balanced(900)",
    "wb.Balanced(900, randomness=0, target_weight=0)",
    "wb.Balanced(900, randomness=1, target_weight=1, max_items=12)",
    "wb.Balanced(900, target_budget=150, round_to=(2, 8, 4))",
    "wb.Balanced(900, max_shapes=3)",
    "wb.Balanced(900, pad_to=(160, 32))",
    "wb.Balanced(100, oversize='alone')",
    "wb.Balanced(100, oversize='skip')",
    "wb.Balanced(cost=lambda n, t, u: n * t * (u + 1), max_cost=20_000)",
    "wb.Balanced(cost=wb.CostModel.load(STORED / 'cost.json'), memory=60_000)",
    "wb.FixedSize(7)",
    "wb.FixedSize(7, shuffle_items=False, drop_last=True, max_length=120)",
    "wb.Adaptive(8, 50, 10)",
    "wb.FrameSum(600)",
    "wb.TokenBudget(900)",
    "wb.TokenBudget(900, sort='pool', pool_size=40, max_length=140, min_length=3)",
    "wb.TokenBudget(900, sort='none')",
    "wb.Bucketed((30, 90, 200), (12, 8, 4))",
    "wb.from_toolkit('lhotse', {'max_duration': 9, 'num_buckets': 4, 'shuffle': True})",
    "wb.from_toolkit('lhotse', 'SimpleCutSampler(cuts, max_duration=9, shuffle=True)')",
    "wb.from_toolkit('nemo', {'use_lhotse': True, 'batch_duration': 9, 'use_bucketing': True})",
    "wb.from_toolkit('nemo', {'use_lhotse': False, 'batch_size': 6, 'shuffle': True})",
    "wb.from_toolkit('espnet2', {'batch_type': 'length', 'batch_bins': 1500})",
    "wb.from_toolkit('espnet2', {'batch_type': 'sorted', 'batch_size': 12})",
    "wb.from_toolkit('speechbrain', {'max_batch_length': 9, 'num_buckets': 5, 'shuffle': True})",
    "wb.from_toolkit('fairseq', '--max-tokens 900')",
]
OPTIONS = [
    {},
    {"seed": 7, "epoch": 3},
    {"world_size": 3, "seed": 1},
    {"world_size": 4, "tail": "empty", "shuffle": False},
    {"world_size": 4, "tail": "drop", "stretch": 1.1},
    {"world_size": 4, "tail": "repeat_batch", "num_batches": 9},
    {"world_size": 4, "tail": "repeat_items", "start_index": 2},
]
#: For a setting in seconds, the digest that 43eb78c gave on audio, which outlasts its frames.
ON_AUDIO = {
    ("lhotse", "{max_duration: 30, duration_bins: [1.5, 2.25], shuffle: true}"): "9f8bc1fe6037",
    ("lhotse", "SimpleCutSampler(cuts, max_duration=30, shuffle=True)"): "76d9991966aa",
    ("nemo", "{batch_duration: 30, use_bucketing: true, max_duration: 3}"): "5bb3337ed0d8",
    ("speechbrain", "{max_batch_length: 30, num_buckets: 40}"): "e3b14dc4a6f6",
    ("espnet2", "{batch_type: length, batch_bins: 400000, feats_type: raw}"): "df9de00901fe",
}
LOADERS = {
    "features": ("cache", {"lfr": (4, 3)}),
    "waveform": ("audio/list.jsonl", {"collation": "waveform"}),
    "translation": ("text.en", {}),
    "lm": ("text.de", {}),
}


def read(name):
    return json.loads((HERE / f"{name}.json").read_text("utf-8"))


def corpora():
    """Their lengths come from arithmetic, so they are the same under any version of NumPy."""
    i = np.arange(300)
    inputs, targets = 2 + (i * i * 31 + 7 * i) % 139, 1 + i * 13 % 29
    return {
        "speech": wb.Corpus.from_lengths(inputs, targets),
        "speech without targets": wb.Corpus.from_lengths(inputs),
        "parallel text": wb.Corpus.from_lengths(inputs, targets, unit="tokens"),
        "plain text": wb.Corpus.from_lengths(inputs, unit="tokens"),
    }


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def batches(code):
    """For each corpus, a digest of the plan under each of OPTIONS; None where it is refused."""

    def one(corpus, options):
        try:
            plan = wb.plan(corpus, strategy, **options)
        except wb.WorkbenchError:
            return None
        items = [batch.tolist() for batch in plan.batches]
        return digest([items, plan.shapes.tolist(), plan.to_frame()["closed_by"].tolist()])

    strategy = eval(code)
    found = {name: [one(corpus, o) for o in OPTIONS] for name, corpus in corpora().items()}
    sampler = wb.Sampler(corpora()["speech"], strategy, rank=1, world_size=2, epochs=5)
    return found | {"repr": repr(strategy), "sampler": digest(list(sampler))}


def stored_corpus(name):
    return wb.read(STORED / name, STORED / "text.de" if name == "text.en" else None)


def loader(collation, **options):
    name, own = LOADERS[collation]
    corpus = stored_corpus(name)
    strategy = wb.Balanced(4 * int(corpus.input_lengths.max()), round_to=(2, 4, 2))
    return wb.Loader(corpus, strategy, seed=5, **own, **options)


def tensors(batches):
    names = ("indices", "inputs", "input_lengths", "targets", "target_lengths", "decoder_inputs")
    values = (getattr(batch, name) for batch, name in itertools.product(batches, names))
    return digest([None if x is None else [str(x.dtype), x.tolist()] for x in values])


class Mine(torch.nn.Module):
    def __init__(self, input_size, vocab_size):
        super().__init__()
        self.output = torch.nn.Linear(input_size, vocab_size)

    def forward(self, inputs, lengths):
        return self.output(inputs), lengths


#: For each stored run: its corpus, and the user's model that it trained, if any.
RUNS = {
    "ctc": ("cache", None),
    "transducer": ("cache", None),
    "seq2seq": ("cache", None),
    "own": ("cache", Mine),
    "translation": ("text.en", None),
    "renamed-specials": ("text.en", None),
    "lm": ("text.de", None),
}
