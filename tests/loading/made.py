"""Corpora that can be loaded, of any lengths, with features that tell their item."""

from dataclasses import dataclass, field

import numpy as np

import workbench as wb
from workbench.arrays import Ragged


@dataclass(eq=False)
class Numbered(wb.Source):
    """Item i's features are all i + 1. `reads` lists what this process has read."""

    lengths: np.ndarray
    reads: list[int] = field(default_factory=list)

    kind = "features"

    def __len__(self):
        return len(self.lengths)

    def read(self, rows):
        self.reads += rows.tolist()
        return [np.full((self.lengths[row], 2), row + 1, np.float32) for row in rows]


@dataclass(eq=False)
class Given(wb.Source):
    matrices: list

    kind = "features"

    def __len__(self):
        return len(self.matrices)

    def read(self, rows):
        return [self.matrices[row] for row in rows]


def loadable(corpus):
    """A corpus of these lengths with features or sentences, and labels where it has targets."""
    if corpus.unit == "tokens":
        corpus = corpus.with_table(sentence=["w " * n for n in corpus.input_lengths.tolist()])
    else:
        corpus = corpus.changed(source=Numbered(corpus.input_lengths))
    if corpus.target_lengths is not None:
        token = "w " if corpus.unit == "tokens" else "w"
        corpus = corpus.with_table(text=[token * n for n in corpus.target_lengths.tolist()])
    return corpus


def speech(count=60):
    """Its lengths come from arithmetic, so they are the same under any version of NumPy."""
    i = np.arange(count)
    return loadable(wb.Corpus.from_lengths(5 + (i * i * 31 + 7 * i) % 97, 1 + i * 13 % 17))


def of_matrices(matrices, labels):
    corpus = wb.Corpus.from_lengths([len(x) for x in matrices], [len(y) for y in labels])
    corpus = corpus.with_table(text=[str(y) for y in labels], target_ids=Ragged.of(labels))
    return corpus.changed(source=Given(matrices))


def indices(batches):
    return [batch.indices.tolist() for batch in batches]
