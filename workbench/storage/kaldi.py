"""Kaldi matrices: float, double, text and the three compressed kinds. NumPy files too.

kaldiio only writes here. Its reader runs commands and unpickles entries, so it is given nothing.
"""

import io
import re
import struct
import tempfile
import tokenize
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.reading import StoredFile

MAX_KEY_BYTES = 4096
MAX_TEXT_MATRIX_BYTES = 1 << 30
_HEADER_BYTES = 24
_DTYPES: dict[str, np.dtype[Any]] = {
    "FM": np.dtype("<f4"),
    "DM": np.dtype("<f8"),
    "CM": np.dtype("u1"),
    "CM2": np.dtype("<u2"),
    "CM3": np.dtype("u1"),
}
# A CM byte is a point on three straight lines between four percentiles of its column.
_PERCENTILE_WEIGHTS = np.array(
    [np.interp(np.arange(256), [0, 64, 192, 255], corner) for corner in np.eye(4)], np.float32
)
_KEY = re.compile(rb"\s*([^\s\0]+)[ \t]")
_RANGE = re.compile(r"(?:(\d{1,10}):(\d{1,10})|:)?(?:,(?:(\d{1,10}):(\d{1,10})|:))?", re.ASCII)
#: Kaldi lets a row range overrun by this much, because segment times are rounded.
_RANGE_SLACK = 3


class Place(NamedTuple):
    """Where an item lies: ``path``, ``path:offset`` or ``path:offset:size``, then any range."""

    path: str
    offset: int = 0
    size: int | None = None
    rows: slice | None = None
    columns: slice | None = None

    @classmethod
    def parse(cls, entry: str) -> "Place":
        rows = columns = None
        if entry.endswith("]") and "[" in entry:
            entry, _, inside = entry[:-1].rpartition("[")
            if not (match := _RANGE.fullmatch(inside.replace(" ", ""))):
                raise WorkbenchError(f"[{inside}] is not a range; write [first:last,first:last]")
            rows, columns = (
                slice(int(match[k]), int(match[k + 1]) + 1) if match[k] else None for k in (1, 3)
            )
        numbers: list[int] = []
        while len(numbers) < 2:
            head, _, tail = entry.rpartition(":")
            if not (head and tail.isdecimal() and len(tail) < 19):
                break
            entry, numbers = head, [int(tail), *numbers]
        offset, size = numbers[0] if numbers else 0, numbers[1] if numbers[1:] else None
        return cls(entry, offset, size, rows, columns)


class _MatrixHeader(NamedTuple):
    kind: str
    rows: int
    columns: int
    dtype: np.dtype[Any]
    start: int
    end: int
    low: float = 0.0
    span: float = 0.0


def read_matrix(path: str, place: Place) -> NDArray[Any]:
    """The matrix at `place` in the file `path`, in its stored precision. It may be read-only."""
    with StoredFile(path) as file:
        return matrix_in(file, place)


def matrix_in(file: StoredFile, place: Place) -> NDArray[Any]:
    header = _header(file, place.offset)
    x = _decode(file, header)
    if place.rows or place.columns:
        x = x[_within(place, header)]
    return x


def shape_in(file: StoredFile, place: Place) -> tuple[int, int]:
    """Rows and columns, from the header alone."""
    header = _header(file, place.offset)
    rows, columns = _within(place, header)
    return len(range(header.rows)[rows]), len(range(header.columns)[columns])


def scan_archive(path: str) -> Iterator[tuple[str, int, int]]:
    """The key, offset and row count of each matrix in an archive."""
    with StoredFile(path) as file:
        at = 0
        while (head := file.peek(at, MAX_KEY_BYTES)).strip():
            if not (match := _KEY.match(head)):
                raise file.corrupt(at, f"expected a key and a space, found {head[:16]!r}")
            key, offset = match[1].decode(errors="replace"), at + match.end()
            try:
                header = _header(file, offset)
            except WorkbenchError as error:
                raise WorkbenchError(f"key {key}: {error}") from error
            yield key, offset, header.rows
            at = header.end


def write_matrix(file: BinaryIO, x: NDArray[Any], key: str = "", *, compress: bool = False) -> int:
    """Append `x`, under `key` if the file is an archive, and return its offset."""
    import kaldiio

    if key:
        file.write(key.encode() + b" ")
    offset = file.tell()
    # Kaldi's automatic method; a matrix without any spread has no scale to be coded on.
    method = 1 if compress and x.size and np.ptp(x) > 0 else None
    kaldiio.save_mat(file, np.ascontiguousarray(x), compression_method=method)
    return offset


def as_compressed(x: NDArray[Any]) -> NDArray[Any]:
    """What is read back of `x` once it has been written with `compress`."""
    with tempfile.NamedTemporaryFile() as file:
        write_matrix(file.file, x, compress=True)  # type: ignore[arg-type]
        file.flush()
        return read_matrix(file.name, Place(file.name))


def _header(file: StoredFile, offset: int) -> _MatrixHeader:
    head = file.peek(offset, _HEADER_BYTES)
    if head.startswith(b"\0B"):
        header = _binary_header(file, offset, head)
    elif head.startswith(b"\x93NUMPY"):
        header = _numpy_header(file, offset)
    elif head.startswith(b"NPY") and len(head) > 3:  # kaldiio's wrapper, then the length's size
        header = _numpy_header(file, offset + 4 + head[3])
    elif head.lstrip().startswith(b"["):
        header = _text_header(file, offset)
    elif head.startswith((b"PKL", b"\x80")):
        raise _not_a_matrix(file, offset, "a pickle, which is never loaded")
    elif head.startswith((b"RIFF", b"AUDIO", b"fLaC")):
        raise _not_a_matrix(file, offset, "audio (which belongs in a wav.scp)")
    elif re.fullmatch(rb"-?\d+\s.*", head, re.DOTALL):
        raise _not_a_matrix(file, offset, "integers")
    else:
        found = repr(head[:12]) if head else f"the end of the file at {file.size:,}"
        raise file.corrupt(offset, f"expected a matrix, found {found}")
    if min(header.rows, header.columns) < 0 or (header.rows and not header.columns):
        raise file.corrupt(offset, f"its header claims {header.rows} × {header.columns} values")
    file.require(header.start, header.end - header.start, offset)
    return header


def _binary_header(file: StoredFile, offset: int, head: bytes) -> _MatrixHeader:
    kind = head[2:6].partition(b" ")[0].decode("latin-1")
    if kind in ("FV", "DV"):
        raise _not_a_matrix(file, offset, f"a vector ({kind})")
    if head[2:3] == b"\4":
        raise _not_a_matrix(file, offset, "integers (lengths or alignments)")
    if kind not in _DTYPES:
        raise file.corrupt(offset, f"{kind!r} is not one of the types {', '.join(_DTYPES)}")
    at, dtype, low, span = 3 + len(kind), _DTYPES[kind], 0.0, 0.0
    start = offset + at + (10 if dtype.kind == "f" else 16)
    file.require(start, 0, offset)
    if dtype.kind == "f":
        row_bytes, rows, column_bytes, columns = struct.unpack_from("<bibi", head, at)
        if (row_bytes, column_bytes) != (4, 4):
            raise file.corrupt(offset, "its header does not hold two 4-byte sizes")
    else:
        low, span, rows, columns = struct.unpack_from("<ffii", head, at)
    size = rows * columns * dtype.itemsize + (8 * columns if kind == "CM" else 0)
    return _MatrixHeader(kind, rows, columns, dtype, start, start + size, low, span)


def _numpy_header(file: StoredFile, offset: int) -> _MatrixHeader:
    stream = io.BytesIO(file.peek(offset, 1024))
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, by_column, dtype = np.lib.format.read_array_header_2_0(stream)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise file.corrupt(offset, f"its NumPy header is unreadable ({error})") from error
    if len(shape) != 2 or dtype.kind not in "fiu":
        raise _not_a_matrix(file, offset, f"an array of {dtype} with shape {shape}")
    start, (rows, columns) = offset + stream.tell(), shape
    end = start + rows * columns * dtype.itemsize
    return _MatrixHeader("by column" if by_column else "by row", rows, columns, dtype, start, end)


def _text_header(file: StoredFile, offset: int) -> _MatrixHeader:
    start = end = offset + file.peek(offset, _HEADER_BYTES).index(b"[") + 1
    while (found := (chunk := file.peek(end, 1 << 16)).find(b"]")) < 0:
        end += len(chunk)
        if not chunk or end - start > MAX_TEXT_MATRIX_BYTES:
            raise file.corrupt(offset, "its text matrix has no closing ]")
    body = file.read(start, end + found - start)
    if b"[" in body:
        raise file.corrupt(offset, "its text matrix has no closing ]")
    if body.strip() and b"\n" not in body:
        raise _not_a_matrix(file, offset, "a vector")
    rows = [line for line in body.split(b"\n") if line.strip()]
    columns = len(rows[0].split()) if rows else 0
    return _MatrixHeader("text", len(rows), columns, _DTYPES["DM"], start, end + found + 1)


def _not_a_matrix(file: StoredFile, offset: int, found: str) -> WorkbenchError:
    return WorkbenchError(
        f"{file.path} holds {found} at offset {offset}, not a matrix; "
        "point at an archive of frames × features matrices"
    )


def _decode(file: StoredFile, header: _MatrixHeader) -> NDArray[Any]:
    kind, rows, columns, dtype, start, end, low, span = header
    if not rows:
        return np.empty((0, columns), np.float32)
    content = file.read(start, end - start)
    if kind == "text":
        try:
            return np.loadtxt(io.BytesIO(content[:-1]), dtype, comments=None, ndmin=2)
        except ValueError as error:
            raise file.corrupt(start, str(error).partition(";")[0]) from error
    if kind == "CM":
        return _expand(content, header)
    x = np.ndarray((rows, columns), dtype, content, order="F" if kind == "by column" else "C")
    if kind in ("CM2", "CM3"):
        x = x * np.float32(span / np.iinfo(dtype).max) + np.float32(low)
    return x


def _expand(content: bytes, header: _MatrixHeader) -> Floats:
    """Decode a CM matrix through a table of the 256 values that each column can take."""
    rows, columns = header.rows, header.columns
    percentiles = np.ndarray((columns, 4), "<u2", content) * np.float32(header.span / 65535)
    table = (percentiles + np.float32(header.low)) @ _PERCENTILE_WEIGHTS
    codes = np.ndarray((columns, rows), np.uint8, content, 8 * columns)
    places = np.add(codes.T, np.arange(0, 256 * columns, 256), order="C")
    x: Floats = table.take(places, mode="wrap")
    return x


def _within(place: Place, header: _MatrixHeader) -> tuple[slice, slice]:
    for part, size, slack, what in (
        (place.rows, header.rows, _RANGE_SLACK, "rows"),
        (place.columns, header.columns, 0, "columns"),
    ):
        if part and not (part.start < min(part.stop, size) and part.stop <= size + slack):
            raise WorkbenchError(
                f"{place.path} has {size} {what} at offset {place.offset}, so the range "
                f"{part.start}:{part.stop - 1} does not fit; ranges count from 0, ends included"
            )
    return place.rows or slice(None), place.columns or slice(None)
