"""The source of several corpora that are joined."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arrays import Floats, Ints, groups
from workbench.corpus.files import Files
from workbench.corpus.location import Location
from workbench.corpus.sources import Source, read_checked
from workbench.features.fbank import Filterbank
from workbench.storage.checksums import Checksums
from workbench.storage.shards import Shard


def joined(sources: Sequence[Source]) -> Source:
    """The rows of sources of one kind, end to end."""
    files = [source for source in sources if isinstance(source, Files)]
    return Files.joined(files) if len(files) == len(sources) else _Joined(sources)


class _Joined(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        self.kind = parts[0].kind  # type: ignore[misc]
        self.thread_safe = all(part.thread_safe for part in parts)
        self._threads_help = all(part._threads_help for part in parts)
        self._parts = tuple(parts)

    @functools.cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *map(len, self._parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _holder(self, row: int) -> tuple[Source, int]:
        k = bisect.bisect(self._starts.data, row) - 1
        return self._parts[k], row - self._starts.item(k)

    def _by_part(self, rows: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
        """Each part that holds some of the rows, their places in `rows`, and its own rows."""
        for k, places in groups(self._starts.searchsorted(rows, "right") - 1):
            yield self._parts[k], places, rows[places] - self._starts[k]

    def read(self, rows: Ints) -> list[Any]:
        inputs: list[Any] = [None] * len(rows)
        for part, places, own_rows in self._by_part(rows):
            for place, one in zip(places.tolist(), part.read(own_rows), strict=True):
                inputs[place] = one
        return inputs

    def header(self, row: int) -> Source.Header | None:
        part, own_row = self._holder(row)
        return part.header(own_row)

    def _location(self, row: int) -> Location | None:
        part, own_row = self._holder(row)
        location = part._location(own_row)
        return location and location._replace(part=(row - own_row, location.part))

    def _checksum(self, row: int, checksums: Checksums) -> str:
        part, own_row = self._holder(row)
        return part._checksum(own_row, checksums)

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        if rows is None:
            return (shard for part in self._parts for shard in part._shards(None))
        return (shard for part, _, own in self._by_part(rows) for shard in part._shards(own))


@dataclass(frozen=True, eq=False)
class Computed(Source):
    """The features of audio, to stand beside stored ones."""

    kind = "features"
    audio: Source
    filterbank: Filterbank

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.audio.thread_safe

    def __len__(self) -> int:
        return len(self.audio)

    def read(self, rows: Ints) -> list[Floats]:
        return [self.filterbank(x) for x in read_checked(self.audio, rows, lambda _: "its audio")]

    def header(self, row: int) -> Source.Header | None:
        return self.audio.header(row)

    def _location(self, row: int) -> Location | None:
        return self.audio._location(row)

    def _checksum(self, row: int, checksums: Checksums) -> str:
        return f"{self.audio._checksum(row, checksums)} {self.filterbank}"

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        return self.audio._shards(rows)
