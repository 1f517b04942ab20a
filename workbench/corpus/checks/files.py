"""The checks that open each item's file: by its header, or by decoding it as a loader does."""

import contextlib
import statistics
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import PLACEHOLDER, Finding
from workbench.corpus.sources import Source, read_checked
from workbench.corpus.tolerance import frames_in
from workbench.errors import WorkbenchError, cause_of
from workbench.messages import Message
from workbench.progress import progress
from workbench.storage.kaldi_fast import loaded
from workbench.storage.paths import NotAllowedError
from workbench.storage.reading import MissingFileError
from workbench.storage.shards import DamagedShardError, Shard
from workbench.threads import each_on_threads

MISSING, UNREADABLE, UNLOADABLE = "missing file", "unreadable file", "cannot be loaded"
MISMATCH = "length mismatch"
#: A length that is taken from a duration is up to so many frames above that of stored features.
_STORED_SHORTFALL = 3
#: By the id of a source, the rows that failed when they were last decoded. Later checks decode
#: these again, and so neither miss them nor list one that has been mended.
_FAILED_ROWS: dict[int, set[int]] = {}


class _Inspection(NamedTuple):
    findings: list[Finding]
    rate: int = 0
    width: int = 0


def problems_in_files(corpus: Corpus, decode: bool) -> Iterator[Finding]:
    source = corpus.source
    if source is None:
        return
    inspector = _Inspector(corpus, source, decode, _failed_rows(source))
    inspector.unpack()
    items = range(len(corpus))
    parallel = decode and source.thread_safe
    results = each_on_threads(inspector, items) if parallel else (inspector(i) for i in items)
    rates, widths = np.zeros((2, len(corpus)), np.int64)
    with contextlib.closing(results):
        shown = progress(results, "Decoding" if decode else "Checking files", len(corpus))
        for i, (findings, rate, width) in enumerate(shown):
            rates[i], widths[i] = rate, width
            yield from findings
    # The corpora of a mixture may each have a sample rate, but not a width, of their own.
    everything = np.arange(len(corpus))
    for part in corpus.mixture.parts().values() if corpus.mixture else [everything]:
        yield from _unusual(rates, part, "mixed sample rate", "Hz")
    yield from _unusual(widths, everything, "mixed feature width", "features")


def _unusual(values: Ints, items: Ints, problem: str, unit: str) -> Iterator[Finding]:
    items = items[values[items] > 0]
    usual = statistics.mode(values[items].tolist() or [0])
    for i in items[values[items] != usual].tolist():
        yield Finding(i, problem, f"{values[i]:,} {unit}, where most have {usual:,}")


def _failed_rows(source: Source) -> set[int]:
    if id(source) not in _FAILED_ROWS:
        weakref.finalize(source, _FAILED_ROWS.pop, id(source), None)
    return _FAILED_ROWS.setdefault(id(source), set())


@dataclass
class _Inspector:
    corpus: Corpus
    source: Source
    decode: bool
    failed_rows: set[int]
    _damaged: dict[Shard, DamagedShardError] = field(default_factory=dict)

    def unpack(self) -> None:
        """A shard that cannot be unpacked is tried once, and not for each of its items."""
        try:
            self.corpus.unpack()
        except DamagedShardError:
            for shard in dict.fromkeys(self.source._shards(self.corpus.selected_rows)):
                try:
                    shard.open().close()
                except DamagedShardError as error:
                    self._damaged[shard] = error
                except MissingFileError:
                    continue

    def __call__(self, i: int) -> _Inspection:
        row = self.corpus.row_of(i)
        decode = self.decode or row in self.failed_rows
        try:
            inspection = self._inspect(i, row, decode)
        except MemoryError:
            raise
        except Exception as error:  # a user's source may raise anything
            # A corpus that is only planned may well name URLs and commands.
            excused = isinstance(error, NotAllowedError) and not decode
            detail = Message(error if isinstance(error, WorkbenchError) else cause_of(error))
            inspection = _Inspection([] if excused else [Finding(i, _problem_of(error), detail)])
        if decode and inspection.findings:
            self.failed_rows.add(row)
        return inspection

    def _inspect(self, i: int, row: int, decode: bool) -> _Inspection:
        for shard in self.source._shards(np.array([row])) if self._damaged else ():
            if shard in self._damaged:
                raise DamagedShardError(self._damaged[shard])
        header = self.source.header(row)
        if decode and type(self.source).header is not Source.header:  # which reads the row itself
            header = self._decoded(row, header or Source.Header(0))
        if header is None:
            return _Inspection([])
        findings = list(self._against(i, header))
        return _Inspection(findings, header.rate, header.width if header.frames else 0)

    def _decoded(self, row: int, header: Source.Header) -> Source.Header:
        name = f"row {row} of {type(self.source).__name__}"
        try:
            x = loaded(read_checked(self.source, np.array([row]), lambda _: name)[0])
        except WorkbenchError as error:
            # The table names the item already.
            cause = error.__cause__
            if isinstance(cause, WorkbenchError):
                raise cause from cause.__cause__
            raise
        if x.ndim == 1:
            return header._replace(frames=frames_in(x))
        finite = np.isfinite(x).all(axis=1)
        if not finite.all():
            raise WorkbenchError(f"frame {finite.argmin():,} holds NaN or infinity")
        return header._replace(frames=len(x), width=x.shape[1])

    def _against(self, i: int, header: Source.Header) -> Iterator[Finding]:
        tolerance, declared = self.corpus.checker.tolerance, int(self.corpus.input_lengths[i])
        if header.placeholder:
            yield Finding(i, PLACEHOLDER, "its WAV header does not hold its true size")
        # Stored frames are exact, so any other count is listed, though the loader may take it.
        stored = self.source.kind == "features" and not header.rate
        inexact = stored and not 0 <= declared - header.frames <= _STORED_SHORTFALL
        if declared and (inexact or not tolerance.allows(i, header.frames)):
            frames = tolerance.counted(header.frames)
            detail = f"{declared:,} frames are declared, but the file has {frames:,}"
            yield Finding(i, MISMATCH, detail)


def _problem_of(error: Exception) -> str:
    if isinstance(error, MissingFileError | FileNotFoundError):
        return MISSING
    lacks_library = isinstance(error.__cause__ or error, ModuleNotFoundError)
    return UNLOADABLE if lacks_library or isinstance(error, NotAllowedError) else UNREADABLE
