"""Where a corpus gets its items' inputs from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from workbench.arrays import Ints, Strings, strings
from workbench.corpus.location import Location
from workbench.errors import WorkbenchError
from workbench.features.fbank import frames_of_samples
from workbench.progress import progress
from workbench.storage.audio import LOUDEST, is_finite, not_finite
from workbench.storage.checksums import Checksums, checksum
from workbench.storage.kaldi_fast import UnreadMatrix, loaded
from workbench.storage.shards import Shard
from workbench.threads import read_on_threads
from workbench.units import SAMPLE_RATE

MAX_LENGTH = 2**31 - 1
#: Frames by which an item may outrun its declared length and be cut to it, as rounding explains.
LENGTH_TOLERANCE = 10
Kind = Literal["audio", "features", "text"]
#: For each kind of array: its axes, NumPy's kinds of number that it may have, and that in words.
_ARRAYS = {
    "audio": (1, "f", "a flat array of floats between −1 and 1"),
    "features": (2, "fiub", "a matrix of frames × features"),
}


class Source(ABC):
    """Subclass it, and give an instance to `Corpus.from_source`. Rows count from 0.

    A source is pickled for a run's ranks and perhaps for a loader's workers, so it should open its
    files or connections when it first reads.

    Attributes:
        kind: what a row is. "audio" is mono samples at 16 kHz between −1 and 1, "features" is a
            matrix of frames × features, and "text" is a sentence.
        thread_safe: whether `read` and `header` may be called from several threads at once. If so,
            ``wb.check(corpus, decode=True)`` reads in parallel.
    """

    kind: ClassVar[Kind]
    thread_safe = False
    # Whether reading one batch gains by several threads.
    _threads_help = False
    # Whether its audio is known to hold no NaN or infinity.
    _finite = False

    class Header(NamedTuple):
        """A row's frames of 10 ms; the sample rate of audio as stored, or a matrix's width."""

        frames: int
        rate: int = 0
        width: int = 0
        #: The file states no true length, so `frames` comes from its size.
        placeholder: bool = False
        #: It is cut from a recording by its times, whose end may lie a little past the recording's.
        segment: bool = False

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def read(self, rows: Ints) -> Sequence[Any] | Strings:
        """The inputs of these rows, in their order. A loader asks for a batch at a time."""

    def header(self, row: int) -> Header | None:
        """A row's length, for `from_source` and `check`. By default the row is read for it."""
        return measured(self, row)

    def _location(self, row: int) -> Location | None:
        """Where a row is stored; None for a user's own source. Nothing is opened for it."""
        return None

    def _checksum(self, row: int, checksums: Checksums) -> str:
        """Rows of any source with the same one have the same input. Stored audio is not decoded."""
        x = loaded(read_checked(self, np.array([row]), lambda _: f"row {row}")[0])
        return f"{x.shape} {checksum(x.tobytes())}"

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        """The shards that these rows, or all, lie in. Some may have to be unpacked."""
        return iter(())


@dataclass(frozen=True, eq=False)
class TextSource(Source):
    """Sentences that are at hand."""

    kind = "text"
    sentences: Strings

    def __len__(self) -> int:
        return len(self.sentences)

    def read(self, rows: Ints) -> Strings:
        return self.sentences[rows]


def read_checked(source: Source, rows: Ints, name_of: Callable[[int], str]) -> Any:
    """The rows as strings or float32 arrays. `name_of(k)` names the item of rows[k] in an error."""
    try:
        if source._threads_help and len(rows) > 3:
            found: Any = read_on_threads(source.read, rows)
        else:
            found = source.read(rows) if len(rows) else []
    except Exception as error:
        if len(rows) > 1:  # one at a time, to tell which is at fault
            for k in range(len(rows)):
                read_checked(source, rows[k : k + 1], lambda _: name_of(k))  # noqa: B023
            raise
        if isinstance(error, WorkbenchError):
            raise WorkbenchError(f"{name_of(0)}: ", error) from error
        error.add_note(f"while reading {name_of(0)}")
        raise
    if not hasattr(found, "__len__") or len(found) != len(rows):
        raise WorkbenchError(
            f"{type(source).__name__}.read(rows) must return a list with an input for each of its "
            f"{len(rows):,} rows, got {found!r:.60}"
        )
    if source.kind == "text":
        return require_strings(f"the rows of {type(source).__name__}", found)
    return [
        x if isinstance(x, UnreadMatrix) else _checked_array(source, x, k, name_of)
        for k, x in enumerate(found)
    ]


def _checked_array(source: Source, given: Any, k: int, name_of: Callable[[int], str]) -> Any:
    axes, kinds, wanted = _ARRAYS[source.kind]
    if isinstance(given, tuple):
        raise WorkbenchError(f"{name_of(k)} is a tuple, but {source.kind} must be {wanted}")
    x = np.asarray(given)
    if x.ndim != axes or x.dtype.kind not in kinds:
        raise WorkbenchError(
            f"{name_of(k)} is {x.dtype} of shape {x.shape}, but {source.kind} must be {wanted}"
        )
    x = x.astype(np.float32, copy=False)
    if source.kind == "audio" and not source._finite and not is_finite(x):
        raise not_finite(x, name_of(k))
    return x


def measured(source: Source, row: int) -> Source.Header:
    """The header of a row of audio or features, by reading it."""
    name = f"row {row} of {type(source).__name__}"
    x = loaded(read_checked(source, np.array([row]), lambda _: name)[0])
    if not np.isfinite(x).all():
        raise WorkbenchError(f"{name} holds NaN or infinity")
    if source.kind == "features":
        return Source.Header(len(x), width=x.shape[1])
    peak = np.abs(x).max(initial=0)
    if peak > LOUDEST:
        raise WorkbenchError(f"{name} reaches {peak:g}; scale audio to between −1 and 1")
    return Source.Header(int(frames_of_samples(len(x))), SAMPLE_RATE)


def checksum_of(source: Source, row: int, checksums: Checksums) -> str:
    return source._checksum(row, checksums)


def require_strings(name: str, values: Any) -> Strings:
    """So that a missing value does not become the sentence "None"."""
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "TU"):
        values = list(values)
        wrong = [value for value in values if not isinstance(value, str)]
        if wrong:
            raise WorkbenchError(f"{name} must be strings, got {wrong[0]!r:.60}")
    return strings(values)


def speech_lengths(source: Source, given: ArrayLike | None, name: str) -> Ints:
    """Lengths are held against the first row, to catch another unit or sample rate."""
    rows = range(len(source))
    asked = progress(rows, "Reading lengths") if given is None else rows[:1]
    headers = [source.header(row) for row in asked]
    if not all(isinstance(header, Source.Header) for header in headers):
        raise WorkbenchError(f"{name}.header(row) must return a wb.Source.Header(frames)")
    if given is None:
        given = [header.frames for header in headers if header]
    lengths = checked_lengths("input_lengths", given)
    if len(lengths) != len(rows):
        raise WorkbenchError(f"{len(lengths):,} input lengths for the {len(rows):,} rows of {name}")
    frames = measured(source, 0).frames if rows else 0
    if rows and abs(frames - lengths[0]) > LENGTH_TOLERANCE:
        raise WorkbenchError(
            f"the first row of {name} has {frames:,} frames, but its length is given as "
            f"{lengths[0]:,}; lengths count frames, which for audio are 160 samples at 16 kHz"
        )
    return lengths


def checked_lengths(name: str, values: ArrayLike) -> Ints:
    """A copy of the lengths that a user gave."""
    try:
        array = np.array(values)
    except ValueError as error:
        raise WorkbenchError(f"{name} must be a flat list of numbers: {error}") from error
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
    return array.astype(np.int64, copy=False)
