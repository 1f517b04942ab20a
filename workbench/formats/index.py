"""A corpus as it was read, kept in the cache until anything that it was read from changes.

An index is the corpus's table and its source's, as Arrow streams, and then a description in JSON.
Opening one runs nothing, and cannot allow commands that the present call does not.
"""

import contextlib
import dataclasses
import functools
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Counting
from workbench.corpus.durations import Origin
from workbench.corpus.files import Files
from workbench.corpus.location import Container
from workbench.corpus.resolver.layouts import LAYOUTS, WITHOUT_HEADER
from workbench.corpus.sources import Kind
from workbench.errors import WorkbenchError, warn
from workbench.messages import Message, Part, parts_of
from workbench.storage import cache
from workbench.storage.arrow import ColumnShard
from workbench.storage.paths import Locator
from workbench.storage.shards import Shard
from workbench.storage.tar import GzippedTar
from workbench.storage.watching import Dependencies, Stamp, dependencies, stamp_of, watching
from workbench.text.tokenizer import from_saved

#: A corpus of fewer items is read again in a tenth of a second, even from its headers.
FEWEST_ITEMS = 1000
#: Beyond so many files that were not found, looking for them again is the whole reading.
_MOST_MISSING = 1000
_ROWS_A_STREAM = 1 << 20
_SHARDS = {kind.__name__: kind for kind in (Shard, GzippedTar, ColumnShard)}


class _Description(msgspec.Struct):
    """What a corpus has beside its tables, and what it was read from."""

    name: str
    notes: list[tuple[Part, ...]]
    unit: str
    target_unit: str
    frame_shift: float
    origin: Origin
    tokenizer: str | None
    given_ids: bool
    kind: Kind | None
    #: Each one's locator, and the class and fields of its shard.
    containers: list[tuple[Locator | None, str | None, list[Any]]]
    #: The column is then stored once.
    ids_are_paths: bool
    stamps: dict[str, Stamp]
    missing: list[tuple[Locator, str]]
    workdir: str | None
    warnings: list[tuple[Part, ...]]


_DECODER = msgspec.json.Decoder(_Description)


def indexed(
    source: str,
    options: object,
    read: Callable[[], Corpus],
    *,
    files: object = None,
    sharded: bool = False,
    allow_commands: bool = False,
) -> Corpus:
    """What `read` gives, from the index of this source and options if that still holds.

    Args:
        files: those that the source stands for, if they are several.
        sharded: index it however few items it has.
        allow_commands: whether the caller of `read` does.
    """
    cache.keep_private()
    path = cache.entry(cache.key_of(source, options), "file" if files is None else "files")
    recipe = cache.key_of(_readers(), LAYOUTS, WITHOUT_HEADER, files)
    corpus = _load(path, recipe, allow_commands)
    if corpus is not None:
        return corpus
    with cache.locked(path) if sharded else contextlib.nullcontext():
        corpus = _load(path, recipe, allow_commands) if sharded else None
        if corpus is not None:  # another rank was first
            return corpus
        with watching() as depends:
            corpus = read()
        in_shards = isinstance(corpus.source, Files) and any(
            x.shard for x in corpus.source.containers
        )
        is_worthwhile = sharded or in_shards or len(corpus) >= FEWEST_ITEMS
        is_storable = isinstance(corpus.source, Files | None) and corpus.mixture is None
        is_checkable = not depends.ran_commands and len(depends.missing) <= _MOST_MISSING
        if is_worthwhile and is_storable and is_checkable:
            _store(path, source, recipe, corpus, depends)
            # Arrow would keep what writing took, some hundred megabytes that NumPy cannot use.
            pa.default_memory_pool().release_unused()
        return corpus


def _store(path: str, source: str, recipe: str, corpus: Corpus, depends: Dependencies) -> None:
    files = corpus.source if isinstance(corpus.source, Files) else None
    where = files.where if files else pa.table({})
    ids, paths = tables.get(corpus.table, "id"), tables.get(where, "path")
    ids_are_paths = ids is not None and paths is not None and ids.equals(paths)
    description = _Description(
        name=corpus.name,
        notes=[*map(parts_of, corpus.notes)],
        unit=corpus.unit,
        target_unit=corpus.target_unit,
        frame_shift=corpus.frame_shift,
        origin=corpus.origin,
        tokenizer=corpus.tokenizer.to_bytes().decode() if corpus.counting.tokenizers else None,
        given_ids=corpus.counting.given_ids,
        kind=files.kind if files else None,
        containers=[
            (
                locator,
                type(shard).__name__ if shard else None,
                [*dataclasses.astuple(shard)] if shard else [],
            )
            for locator, shard in (files.containers if files else ())
        ],
        ids_are_paths=ids_are_paths,
        stamps=depends.stamps,
        missing=depends.missing,
        workdir=depends.workdir,
        warnings=[*map(parts_of, depends.warnings)],
    )
    try:
        with cache.writing(path) as file:
            items = corpus.table.drop_columns(["id"] if ids_are_paths else [])
            described = msgspec.json.encode(description)
            parts = {
                "items": [_write(file, stream) for stream in _streams(items)],
                "where": [_write(file, stream) for stream in _streams(where)],
                "about": [_write(file, described)],
            }
            cache.seal(file, source, recipe=recipe, parts=parts)
    except UnicodeError:  # a file's name is not UTF-8
        return
    except (OSError, WorkbenchError):
        warn(f"cannot keep indexes in {cache.root()}, so reading stays slow; {cache.ELSEWHERE}")


def _streams(table: pa.Table) -> Iterator[Any]:
    """A million rows at a time, so that the table is never in memory twice."""
    for start in range(0, len(table) or 1, _ROWS_A_STREAM):
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table.slice(start, _ROWS_A_STREAM).combine_chunks())
        yield stream.getvalue()


def _table_of(streams: list[Any]) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(pa.py_buffer(x)).read_all() for x in streams)


def _write(file: BinaryIO, content: Any) -> tuple[int, int]:
    """Returns its size and its checksum."""
    return file.write(content), _sum_of(content)


def _sum_of(content: Any) -> int:
    """Of its 64-bit words. A CRC would take longer than all the rest of opening an index."""
    words = len(content) // 8
    total = int(np.frombuffer(content, "<u8", words).sum())
    return (total + int.from_bytes(content[8 * words :], "little")) % 2**64


def _load(path: str, recipe: str, allow_commands: bool) -> Corpus | None:
    try:
        parts = _read_parts(path, recipe)
        about = _DECODER.decode(parts["about"][0])
    except (OSError, WorkbenchError, ValueError, LookupError):
        return None
    runs_commands = any(locator and locator.allow_commands for locator, _, _ in about.containers)
    if runs_commands and not allow_commands:
        return None
    if about.workdir not in (None, os.getcwd()):
        return None
    if any(stamp_of(name) != stamp for name, stamp in about.stamps.items()):
        return None
    if any(locator.holds(written) for locator, written in about.missing):
        return None
    warnings: list[str] = [Message(*parts) for parts in about.warnings]
    dependencies().add(Dependencies(about.stamps, [], about.workdir, warnings))
    for message in warnings:
        warn(message)
    return _corpus(path, about, _table_of(parts["items"]), _table_of(parts["where"]))


def _read_parts(path: str, recipe: str) -> dict[str, list[memoryview]]:
    """They are read, as a mapped file kills the process if another machine removes it."""
    with open(path, "rb") as file:
        sealed = cache.description_of(file)
        if sealed["recipe"] != recipe:
            raise LookupError(recipe)
        file.seek(0)
        return {name: [_read(file, *x) for x in own] for name, own in sealed["parts"].items()}


def _read(file: BinaryIO, size: int, checksum: int) -> memoryview:
    content = np.empty(size, np.uint8).data
    if file.readinto(content) != size or _sum_of(content) != checksum:  # type: ignore[attr-defined]
        raise ValueError(f"{file.name} is damaged")
    return content.toreadonly()


def _corpus(path: str, about: _Description, items: pa.Table, where: pa.Table) -> Corpus:
    containers = tuple(
        Container(
            locator, _SHARDS[kind](fields[0], tuple(fields[1]), *fields[2:]) if kind else None
        )
        for locator, kind, fields in about.containers
    )
    tokenizer = from_saved(path, json.loads(about.tokenizer)) if about.tokenizer else None
    return Corpus(
        table=items.append_column("id", where["path"]) if about.ids_are_paths else items,
        source=Files(about.kind, where, containers) if about.kind else None,
        name=about.name,
        notes=tuple(Message(*parts) for parts in about.notes),
        unit=about.unit,
        target_unit=about.target_unit,
        frame_shift=about.frame_shift,
        origin=about.origin,
        counting=Counting(None if tokenizer is None else (tokenizer, tokenizer), about.given_ids),
    )


@functools.cache
def _readers() -> int:
    """A checksum of the code that reads, so that no index outlives a correction to it."""
    package, checksum = Path(__file__).parents[1], 0
    for pattern in (
        "*.py",
        *(f"{x}/**/*.py" for x in ("storage", "text", "features", "corpus", "formats")),
    ):
        for file in sorted(package.glob(pattern)):
            checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum
