"""Where a corpus's items lie in their recordings, and the audio around them."""

import itertools
from collections.abc import Hashable, Iterator

import numpy as np

from workbench.arrays import Floats
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.features.fbank import most_samples


def intervals_of(corpus: Corpus) -> Iterator[tuple[Hashable, int, int, int, int]]:
    """The `Interval`, row and item of each part of a recording. One that is left out is item −1."""
    if (source := corpus._source) is None:
        return
    rows, lengths = corpus._row_numbers, corpus.input_lengths
    left_out = np.setdiff1d(np.arange(len(source)), rows).tolist()
    for item, row in itertools.chain(enumerate(rows.tolist()), ((-1, row) for row in left_out)):
        if interval := source._interval(row):
            recording, start, stop = interval
            if stop is None:
                stop = 2**62 if item < 0 else start + most_samples(lengths.item(item))
            yield recording, start, stop, row, item


def read_around(corpus: Corpus, item: int, start: int, stop: int) -> Floats:
    """These samples of the recording that the item is part of."""
    assert corpus._source is not None
    try:
        return corpus._source._read_around(corpus._row(item), start, stop)
    except WorkbenchError as error:
        raise WorkbenchError(f"item {corpus.ids[item]} of {corpus.name}: ", error) from error
