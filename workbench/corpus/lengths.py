"""Checks on the lengths that a user or a source gives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints, Strings
from workbench.corpus.sources import Source, measured, read_checked
from workbench.errors import WorkbenchError
from workbench.progress import progress

MAX_LENGTH = 2**31 - 1
#: Frames by which an item may outrun its declared length and be cut to it, as rounding explains.
LENGTH_TOLERANCE = 10


def source_lengths(source: Source, given: ArrayLike | None, name: str) -> Ints:
    """Lengths are held against the first row, to catch another unit or sample rate."""
    rows = np.arange(len(source))
    if source.kind == "text":
        if given is not None:
            raise WorkbenchError("the lengths of text are counted; leave input_lengths out")
        return word_counts(read_checked(source, rows, lambda row: f"row {row} of {name}"))
    asked = progress(rows.tolist(), "Reading lengths") if given is None else rows[:1].tolist()
    headers = [source.header(row) for row in asked]
    if not all(isinstance(header, Source.Header) for header in headers):
        raise WorkbenchError(f"{name}.header(row) must return a wb.Source.Header(frames)")
    if given is None:
        given = [header.frames for header in headers if header]
    lengths = checked_lengths("input_lengths", copied("input_lengths", given))
    if len(lengths) != len(rows):
        raise WorkbenchError(f"{len(lengths):,} input lengths for the {len(rows):,} rows of {name}")
    if len(rows) and abs((frames := measured(source, 0).frames) - lengths[0]) > LENGTH_TOLERANCE:
        raise WorkbenchError(
            f"the first row of {name} has {frames:,} frames, but its length is given as "
            f"{lengths[0]:,}; lengths count frames, which for audio are 160 samples at 16 kHz"
        )
    return lengths


def word_counts(texts: Strings) -> Ints:
    return np.fromiter(map(len, map(str.split, texts)), np.int64, len(texts))


def copied(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        return np.array(values)
    except ValueError as error:
        raise WorkbenchError(f"{name} must be a flat list of numbers: {error}") from error


def checked_lengths(name: str, values: ArrayLike) -> Ints:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iuf"):
        raise WorkbenchError(
            f"{name} must be a flat list of numbers, got shape {array.shape} of {array.dtype}"
        )
    wrong = ~((array >= 0) & (array <= MAX_LENGTH))
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if wrong.any():
        at = int(wrong.argmax())
        raise WorkbenchError(
            f"{name}[{at}] is {array[at]}; lengths are whole numbers of frames or tokens, "
            f"from 0 to {MAX_LENGTH:,} (a second is 100 frames)"
        )
    lengths = array.astype(np.int64, copy=False)
    lengths.flags.writeable = False
    return lengths
