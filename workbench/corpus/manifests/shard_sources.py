"""The sources behind a corpus whose items lie within shards or within a table."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.corpus.manifests.sources import Clips, StoredAudio
from workbench.corpus.sources import Source, Whereabouts
from workbench.storage.arrow import clips_in
from workbench.storage.audio import Sound
from workbench.storage.kaldi import Place, matrix_in, shape_in
from workbench.storage.lilcom import read_lilcom
from workbench.storage.reading import MissingFileError, Span
from workbench.storage.shards import Shard
from workbench.storage.tar import Member


@dataclass(frozen=True, eq=False)
class Places:
    """Each row's shard, and its place and size there."""

    shards: tuple[Shard, ...]
    places: NDArray[Any]
    sizes: NDArray[Any]
    #: None if there is one shard.
    which: NDArray[Any] | None = None

    @classmethod
    def of_members(cls, shard: Shard, members: Sequence[Member]) -> "Places":
        offsets, sizes = np.array([member[1:] for member in members], np.int64).reshape(-1, 2).T
        return cls(
            (shard,), *(x.astype(np.min_scalar_type(x.max(initial=0))) for x in (offsets, sizes))
        )

    def __len__(self) -> int:
        return len(self.places)

    def find(self, row: int) -> tuple[str, Span | None]:
        """A row's name for a message, and its bytes."""
        shard = self.shards[0 if self.which is None else self.which.item(row)]
        place = self.places.item(row)
        return shard.name_of(place), shard.span(place, self.sizes.item(row))

    def shard_name(self, row: int) -> str:
        return self.shards[0 if self.which is None else self.which.item(row)].path

    def holding(self, rows: Ints | None) -> Iterator[Shard]:
        if rows is None or self.which is None:
            return iter(self.shards)
        return (self.shards[k] for k in np.unique(self.which[rows]).tolist())


@dataclass(frozen=True, eq=False)
class ShardAudio(Clips):
    places: Places
    #: For the rows that hold a path instead of their bytes.
    loose: StoredAudio | None = None

    def __len__(self) -> int:
        return len(self.places)

    def _whereabouts(self, row: int) -> Whereabouts:
        return super()._whereabouts(row)._replace(name=self.places.shard_name(row))

    def _file(self, row: int) -> Sound:
        name, span = self.places.find(row)
        return Sound(name, span=span) if span else _loose(self.loose, row, name)

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        return self.places.holding(rows)


@dataclass(frozen=True, eq=False)
class ShardMatrices(Source):
    """Each a NumPy file, or compressed by lilcom."""

    kind = "features"
    thread_safe = True
    places: Places
    lilcom: bool

    def __len__(self) -> int:
        return len(self.places)

    def read(self, rows: Ints) -> list[Floats]:
        return [self._matrix(row) for row in rows.tolist()]

    def _whereabouts(self, row: int) -> Whereabouts:
        return Whereabouts(self.places.shard_name(row))

    def _span(self, row: int) -> Span:
        name, span = self.places.find(row)
        if not span or not span.size:
            raise MissingFileError(f"{name} has no features")
        return span

    def _matrix(self, row: int) -> Floats:
        opened, offset, size = self._span(row)
        with opened() as file:
            if self.lilcom:
                return read_lilcom(file, (offset, offset + size), self.places.find(row)[0])
            return matrix_in(file, Place(file.path, offset, size))

    def header(self, row: int) -> Source.Header:
        opened, offset, size = self._span(row)
        with opened() as file:
            place = Place(file.path, offset, size)
            shape = self._matrix(row).shape if self.lilcom else shape_in(file, place)
        return Source.Header(shape[0], width=shape[-1])

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        return self.places.holding(rows)


@dataclass(frozen=True, eq=False)
class TableAudio(Clips):
    """A column of a pyarrow table, or of a dataset's, which ranks get as its files' names."""

    table: Any
    column: str
    rows: Ints
    rate: int
    loose: StoredAudio | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _cells(self) -> Any:
        return self.table.column(self.column)

    def __len__(self) -> int:
        return len(self.rows)

    def _file(self, row: int) -> Sound:
        clip = next(clips_in(self._cells.slice(self.rows.item(row), 1), self.rate))
        name = f"{self.column} in row {row}"
        return _loose(self.loose, row, name) if clip is None else Sound(name, clip)


def _loose(files: StoredAudio | None, row: int, name: str) -> Sound:
    if files is None or not files.entries[row]:
        raise MissingFileError(f"{name} has no audio")
    return files._file(row)
