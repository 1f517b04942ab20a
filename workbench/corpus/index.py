"""A corpus as it was read, kept in the cache until anything that it was read from changes."""

import contextlib
import functools
import importlib.util
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from workbench.arrays import strings
from workbench.corpus import index_format
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, warn
from workbench.lazy import as_array
from workbench.storage import cache
from workbench.storage.watching import Reliance, reliance, stamp_of, watching

#: A corpus of fewer items is read again in a tenth of a second, even from its headers.
FEWEST_ITEMS = 1000
#: Beyond so many files that were not found, looking for them again is the whole reading.
_MOST_UNFOUND = 1000
_UNUSABLE = OSError, WorkbenchError, ValueError, LookupError


def indexed(
    source: str,
    options: object,
    read: Callable[[], Corpus],
    *,
    files: object = None,
    sharded: bool = False,
    allow_commands: bool = False,
    one_of_many: bool = False,
) -> Corpus:
    """What `read` gives, from the index of this source and options if that still holds.

    Args:
        files: those that the source stands for, if they are several.
        sharded: index it however few items it has.
        allow_commands: whether the caller of `read` does.
        one_of_many: it will be held beside thousands of others, so give it in its compact form.
    """
    cache.keep_private()
    path = cache.entry(cache.key_of(source, options), "file" if files is None else "files")
    # Files that could not be measured without PyAV can be once it is installed.
    recipe = cache.key_of(_readers(), files, bool(importlib.util.find_spec("av")))
    if (found := _load(path, recipe, allow_commands)) is not None:
        return found
    with cache.locked(path) if sharded else contextlib.nullcontext():
        if sharded and (found := _load(path, recipe, allow_commands)) is not None:
            return found  # another rank was first
        with watching() as relied:
            corpus = read()
        in_shards = corpus._source and any(corpus._source._shards(None))
        worthwhile = sharded or in_shards or len(corpus) >= FEWEST_ITEMS
        if not worthwhile or relied.ran_commands or len(relied.unfound) > _MOST_UNFOUND:
            return corpus
        if _store(path, source, recipe, corpus, relied) and one_of_many:
            with contextlib.suppress(*_UNUSABLE):  # from its index, it takes far less memory
                corpus = index_format.read(path, recipe, allow_commands)[1]
        return corpus


def _store(path: str, source: str, recipe: str, corpus: Corpus, relied: Reliance) -> bool:
    try:
        files = strings(relied.stamps), np.array([*relied.stamps.values()], np.int64).ravel()
        checks = *files, tuple(relied.unfound), relied.workdir, tuple(relied.warnings)
        index_format.write(path, source, recipe, (checks, corpus))
    except (index_format.UnstorableError, UnicodeError):
        return False
    except (OSError, WorkbenchError):
        warn(f"cannot keep indexes in {cache.root()}, so reading stays slow; {cache.ELSEWHERE}")
        return False
    return True


def _load(path: str, recipe: str, allow_commands: bool) -> Corpus | None:
    try:
        checks, corpus = index_format.read(path, recipe, allow_commands)
    except _UNUSABLE:
        return None
    names, stamps, unfound, workdir, warnings = checks
    now = {name: stamp_of(name) for name in as_array(names).tolist()}
    if workdir not in (None, os.getcwd()) or not np.array_equal(np.ravel([*now.values()]), stamps):
        return None
    if any(locator.holds(written) for locator, written in unfound):
        return None
    reliance().add(Reliance(now, [], workdir, list(warnings)))
    for said in warnings:
        warn(said)
    assert isinstance(corpus, Corpus)
    return corpus


@functools.cache
def _readers() -> int:
    """A checksum of the code that reads, so that no index outlives a correction to it."""
    package, checksum = Path(__file__).parents[1], 0
    for pattern in ("*.py", "corpus/**/*.py", "features/*.py", "storage/*.py"):
        for file in sorted(package.glob(pattern)):
            checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum
