"""Where a corpus's items lie in their recordings, and the audio around them."""

import itertools
import math
from collections.abc import Hashable, Iterator

import numpy as np

from workbench.arrays import Floats
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.features.fbank import most_samples
from workbench.units import SAMPLE_RATE


def intervals_of(corpus: Corpus) -> Iterator[tuple[Hashable, int, int, int, int]]:
    """For each part of a longer recording: that, its first and last sample, its row and its item.

    A part that was read but not selected is item −1. Nothing is opened.
    """
    source, rows = corpus.source, corpus.rows
    if source is None or not corpus.has_audio:
        return
    left_out = np.setdiff1d(np.arange(len(source)), rows).tolist()
    for item, row in itertools.chain(enumerate(rows.tolist()), ((-1, row) for row in left_out)):
        own = source._location(row)
        if own is None or own.is_composed or (not own.start and own.seconds == math.inf):
            continue
        start = round(own.start * SAMPLE_RATE)
        if own.seconds < math.inf:
            stop = round((own.start + own.seconds) * SAMPLE_RATE)
        else:
            stop = 2**62 if item < 0 else start + most_samples(corpus.input_lengths.item(item))
        file = (own.path, own.place) if own.name else row
        yield (own.part, file, own.channel, own.speed), start, stop, row, item


def read_around(corpus: Corpus, item: int, start: int, stop: int) -> Floats:
    """These samples of the recording that the item is part of."""
    location = corpus.source and corpus.source._location(corpus.row_of(item))
    assert location
    try:
        return location.recording(start / SAMPLE_RATE, (stop - start) / SAMPLE_RATE)
    except WorkbenchError as error:
        raise WorkbenchError(f"item {corpus.id_texts[item]} of {corpus.name}: ", error) from error


def read_excerpt(corpus: Corpus, item: int, first: int, count: int) -> Floats:
    """These samples of the item. Where it is a plain file or segment, no others are read."""
    location = corpus.source and corpus.source._location(corpus.row_of(item))
    if not location or location.is_composed:
        return corpus.audio(item)[first : first + count]
    start = round(location.start * SAMPLE_RATE) + first
    return read_around(corpus, item, start, start + count)
