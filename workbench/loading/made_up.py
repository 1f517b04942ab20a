"""Made-up packed batches with the lengths of real ones, for measuring time and memory."""

import dataclasses
import math

import numpy as np
import torch

from workbench.arrays import Ints
from workbench.batching.strategy import items_of
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Template
from workbench.loading.collate import Clips
from workbench.loading.packed import PackedBatch, Side

#: Items whose inputs are within this factor are made together, with their mean lengths.
_ALIKE = 1.2


def packs_exactly(corpus: Corpus) -> bool:
    """Whether packed items cost what their lengths do. A window always costs the same."""
    return not (corpus.widths.window or corpus.widths.fixed[0])


def item_widths(corpus: Corpus) -> Ints:
    """Items × 2: each one's T and U, as a plan counts them."""
    items = items_of(corpus)
    return np.column_stack([items.input_widths.clip(1), items.target_widths])


def thinned(widths: Ints, count: int) -> Ints:
    """So many items with the same spread of lengths, the longest among them."""
    ordered = widths[np.argsort(-widths[:, 0], stable=True)]
    return ordered[np.arange(count) * len(widths) // count]


def packed_example(template: Template, widths: Ints) -> PackedBatch:
    """One row that holds items of about these `item_widths`."""
    ranges = np.log(widths[:, 0]) // math.log(_ALIKE)
    parts = []
    for own in (widths[ranges == one] for one in np.unique(ranges)):
        t, u = own.mean(0).round().astype(int).tolist()
        parts.append(template.example((len(own), t, max(1, u)), packed=True))
    fields = {}
    for name in "inputs", "targets", "decoder_inputs", "labels":
        if getattr(parts[0], name) is not None:
            fields[name] = torch.cat([getattr(part, name) for part in parts], 1)
    for prefix in "", "target_":
        lengths = np.concatenate([getattr(part, f"{prefix}segments").lengths for part in parts])
        fields |= Side(lengths.tolist(), np.array([len(widths)])).fields(prefix)
    audio = None
    if clips := [part.audio for part in parts if part.audio]:  # each has one group
        audio = Clips(
            [one.groups[0] for one in clips],
            np.repeat(np.arange(len(clips)), [len(one.lengths) for one in clips]),
            np.concatenate([one.lengths for one in clips]),
            np.concatenate([one.widths for one in clips]),
        )
    batch: PackedBatch = dataclasses.replace(
        parts[0], indices=np.arange(len(widths)), audio=audio, **fields
    )
    return batch
