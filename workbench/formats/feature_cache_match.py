"""Whether a feature cache holds what would be written now for a corpus.

Features vary in their last bits with the number of threads, so they are compared within rounding,
and never hashed. Checksums spare that work: an item is not computed again while its stored input
and the cache's own files are as they were.
"""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import checksum_of
from workbench.errors import WorkbenchError
from workbench.files import short_digest, write_whole
from workbench.progress import progress
from workbench.storage.checksums import Checksums
from workbench.storage.kaldi import as_compressed

_FILE = "checksums.json"
#: Raise it also when a filterbank or a decoder comes to give other values.
_VERSION = 1
#: As shares of a matrix's largest value: the rounding of float32, and of a compressed one's scale.
_ROUNDING, _COMPRESSED_ROUNDING = 2e-6, 2e-4


class _Record(msgspec.Struct):
    version: int
    #: Of the cache's own files.
    files: str
    inputs: list[str]


def input_checksums(corpus: Corpus, compress: bool) -> list[str]:
    """For each item, of all that its features are made from."""
    source, checksums, found = corpus.source, Checksums(), []
    if source is None:
        raise WorkbenchError(
            f"{corpus.name} holds lengths only, so it has no features to cache; "
            "read a manifest that names audio or features"
        )
    corpus.unpack()
    settings = f"{corpus.filterbank if corpus.has_audio else None} {compress}"
    for i in progress(range(len(corpus)), "Reading inputs"):
        try:
            stored = checksum_of(source, corpus.row_of(i), checksums)
        except Exception:
            corpus.features(i)  # its error names the item
            raise
        found.append(short_digest(f"{stored} {corpus.input_lengths[i]} {settings}"))
    return found


def record_checksums(folder: Path, inputs: list[str]) -> None:
    record = _Record(_VERSION, _checksum_of_files(folder), inputs)
    write_whole(folder / _FILE, msgspec.json.encode(record))


def difference(
    folder: Path, cached: Corpus, corpus: Corpus, inputs: list[str], compress: bool
) -> str | None:
    """The first way in which the corpus that is `cached` in `folder` is not that of `corpus`."""
    if not np.array_equal(cached.ids, corpus.ids):
        return "it has other items"
    if not _same_targets(cached, corpus):
        return "it has other transcripts or tokens"
    recorded = _recorded_inputs(folder)
    if recorded == inputs:
        return None
    for i in progress(range(len(corpus)), "Comparing features"):
        if recorded[i : i + 1] != [inputs[i]] and not _holds(
            cached, i, corpus.features(i), compress
        ):
            return f"the features of item {corpus.ids[i]} differ"
    with contextlib.suppress(WorkbenchError):  # a folder that is read-only is compared each time
        record_checksums(folder, inputs)
    return None


def _same_targets(cached: Corpus, corpus: Corpus) -> bool:
    if cached.texts is None or corpus.texts is None:
        lengths: Any = cached.target_lengths, corpus.target_lengths
        return cached.has_texts == corpus.has_texts and np.array_equal(*lengths)
    return (
        np.array_equal(cached.texts, corpus.texts)
        and cached.tokenizer.tokens == corpus.tokenizer.tokens
        and all(np.array_equal(cached.labels(i), corpus.labels(i)) for i in range(len(corpus)))
    )


def _checksum_of_files(folder: Path) -> str:
    checksums, paths = Checksums(), [folder / "data.json", *sorted(folder.glob("feats.*.ark"))]
    return short_digest(" ".join(checksums.of_file(str(path)) for path in paths))


def _recorded_inputs(folder: Path) -> list[str]:
    """None at all, unless they were recorded for the files that the folder has now."""
    with contextlib.suppress(OSError, WorkbenchError, msgspec.MsgspecError):
        record = msgspec.json.decode((folder / _FILE).read_bytes(), type=_Record)
        if record.version == _VERSION and record.files == _checksum_of_files(folder):
            return record.inputs
    return []


def _holds(cached: Corpus, i: int, x: NDArray[Any], compress: bool) -> bool:
    try:
        stored = cached.features(i)
    except WorkbenchError:
        return False
    if stored.shape != x.shape:
        return False
    error, rounding = np.abs(stored - x), _ROUNDING
    if compress:  # a value halfway between two codes may get either, with the same error
        error, rounding = np.abs(error - np.abs(as_compressed(x) - x)), _COMPRESSED_ROUNDING
    return bool(error.max(initial=0) <= rounding * np.abs(x).max(initial=0))
