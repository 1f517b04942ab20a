"""A corpus whose items are each played at a speed of their own."""

from dataclasses import dataclass

import numpy as np

from workbench.arrays import Floats, Ints, Reals
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source, read_checked
from workbench.features.speed import at_speed, frames_at_speed


def at_speeds(corpus: Corpus, speeds: Reals) -> Corpus:
    """`speeds` has one for each item."""
    lengths = frames_at_speed(corpus.input_lengths, speeds, corpus.filterbank.extra_frames)
    changed = corpus.with_table(input_length=lengths)
    if corpus.source is not None:
        by_row = np.ones(len(corpus.source))
        by_row[corpus.rows] = speeds
        changed = changed.changed(source=_AtSpeeds(corpus.source, by_row))
    return corpus.model.retimed(changed, corpus.input_lengths) if corpus.model else changed


@dataclass(frozen=True, eq=False)
class _AtSpeeds(Source):
    kind = "audio"
    audio: Source
    speeds: Reals

    def __len__(self) -> int:
        return len(self.audio)

    def read(self, rows: Ints) -> list[Floats]:
        clips = read_checked(self.audio, rows, lambda _: "its audio")
        return list(map(at_speed, clips, self.speeds[rows]))
