"""A test set's clips as long recordings, and how well segments end where those clips do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.arrays import Floats, Ints, Reals, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source
from workbench.features.fbank import frames_of_samples
from workbench.models.scores import ScoreGroup
from workbench.text.languages import has_spaces
from workbench.text.subtitles import Segment
from workbench.units import SAMPLE_RATE

#: A recording lasts about so many of the model's windows.
_WINDOWS = 3
#: A segment that ends within so many seconds of a clip has found its end.
NEAR = 0.5


@dataclass(frozen=True, eq=False)
class Recordings(Source):
    """Each row is some clips of a corpus, end to end."""

    kind = "audio"
    clips: Corpus
    members: Sequence[Ints]

    def __len__(self) -> int:
        return len(self.members)

    def read(self, rows: Ints) -> list[Floats]:
        return [np.concatenate(self.clips.read_audio(self.members[row])) for row in rows.tolist()]


def joined(clips: Corpus, groups: list[ScoreGroup]) -> tuple[Corpus, list[Reals]]:
    """The recordings of a counted corpus, and the times in each at which a clip with words ends.

    The clips stay in their order, and only those that are scored alike share a recording.
    """
    seconds, members = _WINDOWS * clips.widths.fixed[0] * clips.frame_shift, list[Ints]()
    for group in groups:
        count = math.ceil(clips.seconds(group.items).sum() / seconds)
        members += np.array_split(group.items, min(max(1, count), len(group.items)))
    samples = [np.cumsum([len(x) for x in clips.read_audio(own)]) for own in members]
    columns = clips.columns.take(np.array([own[0] for own in members]))
    prompts = {name: columns[name] for name in ("language", "task") if name in columns}
    spaces = [" "] * len(members)
    if "language" in prompts and "task" not in prompts:
        spaces = [" " * has_spaces(language) for language in prompts["language"].tolist()]
    # As its labels spell them, without any times of their own.
    texts = [strings(clips.tokenizer.decode(clips.labels(i)) for i in own) for own in members]
    recordings = Corpus.from_source(
        Recordings(clips, members),
        [frames_of_samples(own[-1]) for own in samples],
        texts=[space.join(own.tolist()) for space, own in zip(spaces, texts, strict=True)],
        name=f"{clips.name}, joined",
    )
    ends = [own[text != ""] / SAMPLE_RATE for own, text in zip(samples, texts, strict=True)]
    return recordings.with_columns(**prompts), ends


def end_errors(ends: Sequence[Reals], segments: Sequence[Sequence[Segment]]) -> Reals:
    """For each clip, the seconds from its end to the nearest end of a segment, if there is any."""
    errors = (
        np.abs(own[:, None] - [one.end for one in found]).min(axis=1, initial=np.inf)
        for own, found in zip(ends, segments, strict=True)
    )
    return np.concatenate(list(errors))
