"""What a corpus's input lengths are in the seconds and samples that toolkits count."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.batching.batches import Items
from workbench.corpus.corpus import Corpus, origin_of
from workbench.units import FRAMES_A_SECOND, SAMPLE_RATE

#: An utterance lasts up to one window longer than its frames say.
SLACK_FRAMES = 3


class Units(NamedTuple):
    frames_a_second: float = FRAMES_A_SECOND
    #: The field or file that gave the lengths and their rate, if it counted samples.
    samples_field: str = ""
    sample_rate: int = SAMPLE_RATE

    @classmethod
    def of(cls, corpus: Corpus) -> "Units":
        origin, rate = origin_of(corpus), 1 / corpus.frame_shift
        if origin.unit != "samples":
            return cls(rate)
        return cls(rate, origin.length, origin.sample_rate or SAMPLE_RATE)

    def frames_of(self, seconds: float) -> int:
        return max(1, int(round(seconds * self.frames_a_second, 6)))


@dataclass(frozen=True, eq=False)
class Counted(Items):
    """Items that know their units, since a strategy forms batches without seeing the corpus."""

    units: Units = Units()  # noqa: RUF009


def units_of(items: Items) -> Units:
    return items.units if isinstance(items, Counted) else Units()
