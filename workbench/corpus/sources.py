"""Where a corpus gets an item's input from. Readers subclass these; rows are in file order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from workbench.corpus.columns import Strings
from workbench.features.fbank import Floats


class MatrixSource(ABC):
    """Features that are stored as they are used."""

    @abstractmethod
    def matrix(self, row: int) -> Floats:
        """Frames × features. It may be a read-only view."""


class AudioSource(ABC):
    """Audio, of which the corpus computes filterbanks."""

    @abstractmethod
    def audio(self, row: int) -> Floats:
        """Mono samples at 16 kHz, between −1 and 1."""


@dataclass(frozen=True, eq=False)
class TextSource:
    """Source sentences of a translation corpus, or the sentences of a language model's."""

    sentences: Strings


Source = MatrixSource | AudioSource | TextSource
