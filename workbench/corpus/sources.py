"""Where a corpus gets an item's input from. Readers subclass these; rows are in file order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from workbench.arrays import Floats, Strings
from workbench.storage.kaldi_fast import OpenArchives, PlainMatrix


class Header(NamedTuple):
    """What an item's header says. Audio has a `rate` in Hz, and a matrix has a `width`."""

    frames: int
    rate: int = 0
    width: int = 0
    #: The header's own length is made up, so `frames` comes from the size of the file.
    placeholder: bool = False


class _WithHeaders:
    def header(self, row: int) -> Header | None:
        """The header of the item's file; None for a source that has no files."""
        return None


class MatrixSource(_WithHeaders, ABC):
    """Features that are stored as they are used."""

    @abstractmethod
    def matrix(self, row: int) -> Floats:
        """Frames × features. It may be a read-only view."""

    def plain(self, row: int, archives: OpenArchives) -> PlainMatrix | None:
        """The same matrix, not yet read, if it is known to need no decoding."""
        return None


class AudioSource(_WithHeaders, ABC):
    """Audio, of which the corpus computes filterbanks."""

    @abstractmethod
    def audio(self, row: int) -> Floats:
        """Mono samples at 16 kHz, between −1 and 1."""


@dataclass(frozen=True, eq=False)
class TextSource:
    """Source sentences of a translation corpus, or the sentences of a language model's."""

    sentences: Strings


Source = MatrixSource | AudioSource | TextSource
