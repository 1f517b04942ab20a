"""The source of every corpus that was read from disk: a function of its "where" columns."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Floats, Ints
from workbench.corpus.location import Container, Location
from workbench.corpus.sources import Kind, Source
from workbench.corpus.tables import Column, concatenated, get, updated, whole
from workbench.features.fbank import frames_of_samples
from workbench.storage.checksums import Checksums
from workbench.storage.kaldi_fast import OpenArchives, UnreadMatrix
from workbench.storage.paths import is_command
from workbench.storage.shards import Shard

_MOST_ARCHIVES = 4096


@dataclass(frozen=True, eq=False)
class Files(Source):
    """Audio or features, in files or in shards.

    Attributes:
        where: a row for each item, with any of the fields of `Location`. Its `part` is a place
            in `containers`.
    """

    kind: Kind  # type: ignore[misc]
    where: pa.Table
    containers: tuple[Container, ...]
    thread_safe = _finite = True

    @classmethod
    def of(cls, kind: Kind, container: Container, **where: Any) -> "Files":
        return cls(kind, updated(None, where), (container,))

    @classmethod
    def joined(cls, parts: Sequence["Files"]) -> "Files":
        """Of one kind, end to end."""
        containers: list[Container] = []
        wheres = []
        for part in parts:
            numbers = get(part.where, "part")
            if numbers is None:
                numbers = np.full(len(part), len(containers), np.int32)
            elif containers:
                numbers = pc.add(numbers, pa.scalar(len(containers), pa.int32()))
            wheres.append(updated(part.where, {"part": numbers}))
            containers += part.containers
        return cls(parts[0].kind, concatenated(wheres), (*containers,))

    def with_where(self, **columns: Any) -> "Files":
        return dataclasses.replace(self, where=updated(self.where, columns))

    def __len__(self) -> int:
        return int(self.where.num_rows)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.kind, self.where, self.containers)

    @property
    def _threads_help(self) -> bool:  # type: ignore[override]
        return self.kind == "audio"

    @functools.cached_property
    def _columns(self) -> list[tuple[str, Column]]:
        columns = zip(self.where.column_names, self.where.columns, strict=True)
        # A cell of an array takes half as long to get as one of a chunked array.
        return [(name, whole(own) if own.num_chunks == 1 else own) for name, own in columns]

    @functools.cached_property
    def _parts(self) -> Ints:
        column = get(self.where, "part")
        return np.zeros(len(self), np.int32) if column is None else np.asarray(column)

    def location(self, row: int) -> Location:
        fields = {}
        for name, column in self._columns:
            value = column[row].as_py()
            if value is not None:
                fields[name] = value
        return Location(self.containers[fields.get("part", 0)], **fields)

    def read(self, rows: Ints) -> list[Any]:
        locations = map(self.location, rows.tolist())
        if self.kind == "audio":
            return [location.audio() for location in locations]
        archives = OpenArchives()
        return [self._matrix(location, archives) for location in locations]

    def header(self, row: int) -> Source.Header:
        location = self.location(row)
        if self.kind == "features":
            shape = location.matrix_shape()
            return Source.Header(shape[0], width=shape[-1])
        samples, header = location.audio_header()
        return Source.Header(
            int(frames_of_samples(samples)),
            header.rate,
            # What a command writes to a pipe is read to its end, so its header does not matter.
            placeholder=header.placeholder and not is_command(location.path),
            segment=location.seconds < math.inf,
        )

    @functools.cached_property
    def _plain_archives(self) -> dict[tuple[object, str], str]:
        """Where the archives were found that have given an uncompressed matrix."""
        return {}

    def _matrix(self, location: Location, archives: OpenArchives) -> Floats | UnreadMatrix:
        """One that needs no decoding is left for the collator to read."""
        written, _, offset = location.path.rpartition(":")
        if not offset.isdecimal() or ":" in written[-19:] or written.endswith(".gz"):
            return location.matrix()
        path = self._plain_archives.get((location.part, written))
        unread = path and archives.matrix(path, int(offset))
        if unread:
            return unread
        x, locator = location.matrix(), location.container.locator
        if locator and not x.flags.writeable and len(self._plain_archives) < _MOST_ARCHIVES:
            self._plain_archives[location.part, written] = locator.find(written)
        return x

    def _location(self, row: int) -> Location:
        return self.location(row)

    def _checksum(self, row: int, checksums: Checksums) -> str:
        if self.kind != "audio":
            return super()._checksum(row, checksums)
        own = self.location(row)
        file = own.audio_file()
        taken = tuple(map(float, (own.start, own.seconds, own.channel, own.speed, *own.silence)))
        return f"{checksums.of_audio(file)} {file.part} {taken}{own.tracks}"

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        containers: Sequence[Container] = self.containers
        if rows is not None and len(containers) > 1:
            containers = [containers[k] for k in np.unique(self._parts[rows]).tolist()]
        return (shard for _, shard in containers if isinstance(shard, Shard))
