"""Opening Parquet and Arrow files, and getting at the audio in a column."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workbench.arrays import Ints
from workbench.errors import WorkbenchError
from workbench.progress import progress
from workbench.storage.audio import AudioFile, as_wav
from workbench.storage.reading import Span, StoredFile, mapped, open_binary
from workbench.storage.shards import DamagedShardError, PackedShard

#: The fields of a struct that hold its audio: an encoded file, or samples.
CONTENT_FIELDS = ("bytes", "array")
#: An unpacked copy begins with an (offset, size) for each row. For a row that was lost,
#: they are those of the reason, with the offset negated.
_PLACE = struct.Struct("<qq")
_PAGE_BYTES = 4096
_ROWS_AT_ONCE = 32


def is_parquet(path: str) -> bool:
    with StoredFile(path) as file:
        return file.peek(0, 4) == b"PAR1"


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise DamagedShardError(
            f"{what} is truncated or damaged ({reason:.200}); copy or write it again"
        ) from error


@contextlib.contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    with open_binary(path) as file:
        with reading(path):
            parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        yield parquet


def row_groups(path: str, file: pq.ParquetFile) -> Iterator[tuple[int, range, str]]:
    """Each one's number, its rows, and its name for a message."""
    start = 0
    for group in range(file.num_row_groups):
        stop = start + file.metadata.row_group(group).num_rows
        yield group, range(start, stop), f"row group {group} (rows {start} to {stop - 1}) of {path}"
        start = stop


def open_arrow(path: str) -> tuple[pa.Table, pa.Buffer]:
    """The table of a stream or a Feather file, and the mapped file that its columns lie in."""
    with reading(path):
        content = pa.py_buffer(mapped(path))
        if content[:6].to_pybytes() == b"ARROW1":
            return pa.ipc.open_file(content).read_all(), content
        table = pa.ipc.open_stream(content).read_all()
        table.validate()
    if content[-4:].to_pybytes() != bytes(4):  # a stream may be cut between two batches
        raise DamagedShardError(f"{path} is truncated after row {len(table) - 1}; copy it again")
    return table, content


def field_of(column: Any, *names: str) -> Any:
    """The first of these fields that a column of structs has; None if it has none."""
    held = column.type.names if pa.types.is_struct(column.type) else []
    return next((column.flatten()[held.index(name)] for name in names if name in held), None)


def content_of(column: Any) -> Any:
    """The encoded bytes or the samples of a column of audio, and not its paths or rates."""
    content = field_of(column, *CONTENT_FIELDS)
    return column if content is None else content


def clips_in(column: Any, rate: int) -> Iterator[bytes | None]:
    """Each row as an audio file. `rate` is for samples that state none."""
    rates = field_of(column, "sampling_rate")
    for row, cell in enumerate(content_of(column)):
        if cell.is_valid and isinstance(cell, pa.ListScalar):
            own_rate = None if rates is None else rates[row].as_py()
            yield as_wav(cell.values.to_numpy(zero_copy_only=False), int(own_rate or rate))
        else:
            yield cell.as_py()


def places_in(column: pa.ChunkedArray, file: pa.Buffer) -> tuple[Ints, Ints] | None:
    """Each row's offset and size (−1 for none) in a file; None unless its bytes lie there as is."""
    content = content_of(column)
    offset_type = {pa.binary(): "<i4", pa.large_binary(): "<i8"}.get(content.type)
    if offset_type is None:
        return None
    offsets, sizes = [], []
    for chunk in filter(len, content.chunks):
        _, index, data = chunk.buffers()
        start = data.address - file.address if data is not None and data.size else 0
        if not 0 <= start < file.size:
            return None
        edges = np.frombuffer(index, offset_type)[chunk.offset :][: len(chunk) + 1]
        offsets.append(start + edges[:-1].astype(np.int64))
        sizes.append(np.where(np.asarray(chunk.is_null()), -1, np.diff(edges)))
    return np.concatenate(offsets), np.concatenate(sizes)


@dataclass(frozen=True, eq=False)
class ColumnInMemory:
    """The audio of a pyarrow table, or of a dataset's, which ranks get as its files' names."""

    table: Any
    column: str
    rate: int

    def __reduce__(self) -> tuple[type, tuple[Any, str, int]]:
        return type(self), (self.table, self.column, self.rate)

    @functools.cached_property
    def _cells(self) -> pa.ChunkedArray:
        return self.table.column(self.column)

    def name_of(self, place: int) -> str:
        return f"{self.column} in row {place}"

    def member(self, place: int, size: int) -> AudioFile | None:
        clip = next(clips_in(self._cells.slice(place, 1), self.rate))
        return None if clip is None else AudioFile(self.name_of(place), clip)

    def first_member(self, place: int, size: int) -> AudioFile | None:
        return self.member(place, size)


@functools.lru_cache(maxsize=1024)
def _page(shard: PackedShard, number: int) -> bytes:
    """Of the places that a shard's copy begins with."""
    with shard.open() as file:
        return file.peek(number * _PAGE_BYTES, _PAGE_BYTES)


@dataclass(frozen=True)
class ColumnShard(PackedShard):
    """A column of audio that is compressed or holds samples. Its places are row numbers."""

    column: str
    rows: int
    rate: int
    size: int

    @property
    def part(self) -> object:
        return self.column, self.rate

    def unpacked_bytes(self) -> int:
        return self.size

    def name_of(self, place: int) -> str:
        return f"row {place} of {self.path}"

    def member(self, place: int, size: int) -> AudioFile | None:
        page, at = divmod(place * _PLACE.size, _PAGE_BYTES)
        offset, size = _PLACE.unpack_from(_page(self, page), at)
        if offset < 0:
            with self.open() as file:
                raise DamagedShardError(file.read(-offset, size).decode())
        if size >= 0:
            return AudioFile(self.name_of(place), span=Span(self.open, offset, size))
        return None

    def first_member(self, place: int, size: int) -> AudioFile | None:
        """Without unpacking the others."""
        for _, clips in self._groups():
            clip = next(clips, None)
            return None if clip is None else AudioFile(self.name_of(0), clip)
        return None

    def unpack_into(self, file: BinaryIO) -> None:
        places = np.zeros((self.rows, 2), "<i8")
        file.seek(places.nbytes)
        for rows, clips in progress(self._groups(), "Unpacking row groups"):
            try:
                for row, clip in zip(rows, clips, strict=True):
                    places[row] = file.tell(), -1 if clip is None else file.write(clip)
            except (WorkbenchError, ValueError) as error:
                reason = error if isinstance(error, WorkbenchError) else f"{self.path} is damaged"
                places[rows] = -file.tell(), file.write(str(reason).encode(errors="replace"))
        file.seek(0)
        file.write(places.data)

    def _groups(self) -> Iterator[tuple[range, Iterator[bytes | None]]]:
        if not is_parquet(self.path):
            yield range(self.rows), clips_in(open_arrow(self.path)[0][self.column], self.rate)
            return
        with open_parquet(self.path) as file:
            for group, rows, name in row_groups(self.path, file):
                yield rows, self._clips(file, group, name)

    def _clips(self, file: pq.ParquetFile, group: int, name: str) -> Iterator[bytes | None]:
        with reading(name):
            batches = file.iter_batches(_ROWS_AT_ONCE, [group], [self.column], use_threads=False)
            for batch in batches:
                yield from clips_in(batch[self.column], self.rate)
