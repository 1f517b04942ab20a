"""Loaders as people write them, and a clock that a pretended step moves."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

_RNG = np.random.default_rng(0)
FRAMES = _RNG.lognormal(4.6, 0.7, 240).astype(int).clip(10, 600)
TOKENS = (FRAMES / 12 * _RNG.uniform(0.7, 1.3, 240)).astype(int) + 1
ITEMS = [(torch.ones(t, 4), torch.ones(u).long()) for t, u in zip(FRAMES, TOKENS, strict=True)]


def padded(items):
    """Features, their lengths, labels and theirs. Many collators sort, so this does."""
    features, labels = zip(*sorted(items, key=lambda item: -len(item[0])), strict=True)
    sizes = [torch.tensor([*map(len, side)]) for side in (features, labels)]
    return pad_sequence(features, True), sizes[0], pad_sequence(labels, True), sizes[1]


def loader_of(shape=lambda *batch: batch, items=ITEMS, **options):
    options = {"batch_size": 8, "shuffle": "sampler" not in options} | options
    return DataLoader(items, collate_fn=lambda own: shape(*padded(own)), **options)


def real(lengths, tensor):
    return torch.arange(tensor.shape[1]) < lengths[:, None]


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now

    monotonic = perf_counter

    def spend(self, rows, frames):
        self.now += 0.002 + 1e-5 * rows * frames * (1 + frames / 1000)

    def step(self, batch):
        self.spend(*batch[0].shape[:2])

    def epoch(self, loader, step=None):
        began = self.now
        for batch in loader:
            (step or self.step)(batch)
        return self.now - began


def pasted(audit, **names):
    import workbench

    names["wb"] = workbench
    exec(audit.code, names)
    return names
