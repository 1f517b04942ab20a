"""JSON manifests: a record on each line, a list of records, or an object of them by id."""

import functools
import itertools
import json
from pathlib import Path
from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import key_of
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve, unneeded_fields
from workbench.errors import WorkbenchError
from workbench.formats import espnet, json_tables, lhotse, nemo
from workbench.formats.json_tables import TOO_DEEP, Record
from workbench.storage.lines import head, text_chunks

MAX_DOCUMENT_CHARACTERS = 4 << 30


class _Repeats(dict[str, Any]):
    """An object in which a key occurs twice, which a plain dict would hide."""

    pairs: list[tuple[str, Any]]


def read_json(path: Path, options: Options) -> Corpus:
    if path.is_dir():
        path = path / "data.json"
    start = head(path, 1 << 20).lstrip()
    if not _is_one_a_line(path, start):
        return _read_document(path, options)
    first = next(json_tables.each_record(path), None)
    if first is None:
        raise WorkbenchError(f"{path} is empty; a manifest has a record for each item")
    if lhotse.is_lhotse(first):
        return lhotse.read_jsonl(path, options)
    if espnet.is_utterance(first):
        return espnet.read_utterances(path, _named([*json_tables.each_record(path)]), None, options)
    where = functools.partial(json_tables.line_of, path)
    table = json_tables.read_lines(
        path, lambda x: unneeded_fields(Manifest(x, path, where), options)
    )
    return resolve(nemo.with_tars(Manifest(table, path, where), options), options)


def _is_one_a_line(path: Path, start: str) -> bool:
    """Whether the file is JSON Lines, whatever its name: NeMo calls those .json."""
    first, _, rest = start.partition("\n")
    first, rest = first.strip(), rest.lstrip()
    if first.startswith("[") or first == "{":
        return False
    if ".jsonl" in path.suffixes or not first:
        return True
    return rest.startswith("{") or (first.endswith("}") and bool(rest) and rest[0] not in ',}"')


def _read_document(path: Path, options: Options) -> Corpus:
    document = _document(path)
    if isinstance(document, dict) and "utts" in document:
        if not isinstance(document["utts"], dict):
            raise WorkbenchError(f'{path}: "utts" must be an object of utterances by id')
        cache = document.get(espnet.CACHE_KEY)
        return espnet.read_utterances(path, _pairs(document["utts"]), cache, options)
    if isinstance(document, dict):
        document = _unwrapped(document, options)
    pairs = _pairs(document) if isinstance(document, dict) else None
    records = document if pairs is None else [value for _, value in pairs]
    if not isinstance(records, list) or not records:
        raise WorkbenchError(f"{path} holds no records; a manifest has one for each item")

    def where(row: int) -> str:
        return f"{path}, record {row + 1 if pairs is None else pairs[row][0]}"

    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise WorkbenchError(f"{where(row)}: expected an object, found {str(record)[:40]!r}")
    if lhotse.is_lhotse(records[0]):
        return lhotse.read_list(path, records, where, options)
    if espnet.is_utterance(records[0]):
        return espnet.read_utterances(path, pairs or _named(records), None, options)
    manifest = Manifest(json_tables.table_of(records), path, where)
    if pairs is not None:
        own_ids = [name for name in manifest.fields if key_of(name) == "id"]
        manifest = manifest.changed(table=manifest.table.drop_columns(own_ids))
        manifest = manifest.with_field(
            "id", json_tables.column_from([key for key, _ in pairs]), "its keys"
        )
    return resolve(manifest, options)


def _unwrapped(document: Record, options: Options) -> Any:
    """The records of a top-level object, as a list or as an object of them by id."""
    values = list(document.values())
    lists_of_records = [value for value in values if _lists_records(value)]
    objects = [value for value in values if isinstance(value, dict)]
    if options.describes_items(document):
        are_columns = all(isinstance(x, list) for x in values) and len(set(map(len, values))) == 1
        if are_columns and len(lists_of_records) < len(values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        if len(objects) < len(values):
            if options.describes_items(k for k, x in document.items() if not _lists_records(x)):
                return [document]
        elif not any(map(options.describes_items, objects)):
            # A column under each name and a value under each row's label, as pandas writes.
            return [{key: column.get(row) for key, column in document.items()} for row in values[0]]
    if len(lists_of_records) == 1:
        return lists_of_records[0]
    if {*map(type, values)} in ({float}, {int, float}):
        return [{"id": key, "duration": value} for key, value in _pairs(document)]
    return document if 2 * len(objects) > len(values) else [document]


def _lists_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _named(records: list[Record]) -> list[tuple[str, Any]]:
    return [(str(x.get("utt", x.get("id", row))), x) for row, x in enumerate(records)]


def _document(path: Path) -> Any:
    def keep_repeats(pairs: list[tuple[str, Any]]) -> Record:
        plain = dict(pairs)
        if len(plain) == len(pairs):
            return plain
        repeats = _Repeats(plain)
        repeats.pairs = pairs
        return repeats

    text = "".join(itertools.islice(text_chunks(path), (MAX_DOCUMENT_CHARACTERS >> 20) + 1))
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise WorkbenchError(
            f"{path} is over the limit of {MAX_DOCUMENT_CHARACTERS >> 30} GiB for one JSON value; "
            "write it as JSON Lines"
        )
    try:
        return json.loads(text, object_pairs_hook=keep_repeats)
    except json.JSONDecodeError as error:
        raise WorkbenchError(
            f"{path}, line {error.lineno}, offset {error.pos}: {error.msg}; "
            "the file is truncated or is not valid JSON"
        ) from error
    except RecursionError:
        raise WorkbenchError(f"{path}: {TOO_DEEP}") from None
    except ValueError as error:
        raise WorkbenchError(f"{path} is not valid JSON: {error}") from error


def _pairs(mapping: Record) -> list[tuple[str, Any]]:
    return mapping.pairs if isinstance(mapping, _Repeats) else list(mapping.items())
