"""JSON manifests: a record on each line, a list of records, or an object of them by id."""

import itertools
import json
from pathlib import Path
from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import espnet, lhotse, nemo, segments
from workbench.corpus.formats.guess import fields, inputs, names
from workbench.corpus.formats.record_columns import lines_manifest, manifest_of
from workbench.corpus.manifests.builder import noted
from workbench.corpus.manifests.manifest import column_key, column_of
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError
from workbench.storage.jsonl import TOO_DEEP, line_of, records_in
from workbench.storage.lines import blocks, decode, head, utf8_chunks

MAX_DOCUMENT_BYTES = 4 << 30
_SNIFFED_BYTES = 1 << 20


class _Repeats(dict[str, Any]):
    """An object in which a key occurs twice, which a plain dict would hide."""

    pairs: list[tuple[str, Any]]


def read_json(path: Path, options: Options) -> Corpus:
    if path.is_dir():
        path = path / "data.json"
    if _one_a_line(path):
        lines = (r for n, block in blocks(path) for r in records_in(path, n, block))
        if not (firsts := [*itertools.islice(lines, 100)]):
            raise WorkbenchError(f"{path} is empty; a manifest has a record for each item")
        if lhotse.is_lhotse(firsts[0]):
            return lhotse.read_jsonl(path, options)
        if espnet.is_utterance(firsts[0]):
            return espnet.read_utterances(path, _named([*firsts, *lines]), None, options)
        if field := segments.field_of_items(firsts, options):
            return segments.read(
                path, [*firsts, *lines], lambda x: line_of(path, x), field, options
            )
        named = inputs.with_audio_field(firsts[0], options)
        manifest = lines_manifest(path, named)
        tarred = nemo.read_tarred(manifest, named)
        corpus = fields.interpret(manifest, named) if tarred is None else tarred
        return noted(corpus, *segments.unused(firsts, options))

    document = _document(path)
    if isinstance(document, dict) and "utts" in document:
        if not isinstance(document["utts"], dict):
            raise WorkbenchError(f'{path}: "utts" must be an object of utterances by id')
        cache = document.get(espnet.CACHE_KEY)
        return espnet.read_utterances(path, _pairs(document["utts"]), cache, options)
    if isinstance(document, dict):
        document = _unwrapped(document, options)
    pairs = _pairs(document) if isinstance(document, dict) else None
    listed = document if pairs is None else [value for _, value in pairs]
    if not isinstance(listed, list) or not listed:
        raise WorkbenchError(f"{path} holds no records; a manifest has one for each item")

    def where(row: int) -> str:
        return f"{path}, record {row + 1 if pairs is None else pairs[row][0]}"

    for row, record in enumerate(listed):
        if not isinstance(record, dict):
            raise WorkbenchError(f"{where(row)}: expected an object, found {str(record)[:40]!r}")
    if lhotse.is_lhotse(listed[0]):
        return lhotse.read_list(path, listed, where, options)
    if espnet.is_utterance(listed[0]):
        return espnet.read_utterances(path, pairs or _named(listed), None, options)
    if field := segments.field_of_items(listed, options):
        return segments.read(path, listed, where, field, options)
    manifest = manifest_of(
        path, listed, where, named := inputs.with_audio_field(listed[0], options)
    )
    if pairs is not None:
        manifest.columns["id"] = column_of([key for key, _ in pairs], numeric=False)
    return noted(fields.interpret(manifest, named), *segments.unused(listed, options))


def _unwrapped(document: dict[str, Any], options: Options) -> Any:
    """The records of a top-level object, as a list or as an object of them by id."""
    values = list(document.values())
    if names.describes_items(map(column_key, document), options):
        columns = all(isinstance(v, list) for v in values) and len(set(map(len, values))) == 1
        if columns and not all(map(_lists_records, values)):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        own = (key for key, value in document.items() if not _lists_records(value))
        if not all(isinstance(v, dict) for v in values):
            if names.describes_items(map(column_key, own), options):
                return [document]
        elif not any(names.describes_items(map(column_key, v), options) for v in values):
            # A column under each name and a value under each row's label, as pandas writes.
            return [{key: v.get(row) for key, v in document.items()} for row in values[0]]
    if len(lists := [*filter(_lists_records, values)]) == 1:
        return lists[0]
    if all(type(v) in (int, float) for v in values) and float in map(type, values):
        return [{"id": key, "duration": value} for key, value in _pairs(document)]
    return document if any(isinstance(v, dict) for v in values) else [document]


def _lists_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _named(records: list[dict[str, Any]]) -> list[tuple[str, Any]]:
    return [(str(r.get("utt", r.get("id", row))), r) for row, r in enumerate(records)]


def _one_a_line(path: Path) -> bool:
    """Whether the file is JSON Lines, whatever its name: NeMo calls those .json."""
    first, _, rest = head(path, _SNIFFED_BYTES).lstrip().partition("\n")
    first, rest = first.strip(), rest.lstrip()
    if first.startswith("[") or first == "{":
        return False
    if ".jsonl" in path.suffixes or not first:
        return True
    return rest.startswith("{") or (first.endswith("}") and bool(rest) and rest[0] not in ',}"')


def _document(path: Path) -> Any:
    def keep_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(plain := dict(pairs)) == len(pairs):
            return plain
        repeats = _Repeats(plain)
        repeats.pairs = pairs
        return repeats

    content = bytearray()
    for chunk in utf8_chunks(path):
        content += chunk
        if len(content) > MAX_DOCUMENT_BYTES:
            raise WorkbenchError(
                f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 30} GiB for one JSON value; "
                "write it as JSON Lines"
            )
    try:
        return json.loads(decode(path, content), object_pairs_hook=keep_repeats)
    except json.JSONDecodeError as error:
        raise WorkbenchError(
            f"{path}, line {error.lineno}, offset {error.pos}: {error.msg}; "
            "the file is truncated or is not valid JSON"
        ) from error
    except RecursionError:
        raise WorkbenchError(f"{path}: {TOO_DEEP}") from None
    except ValueError as error:
        raise WorkbenchError(f"{path} is not valid JSON: {error}") from error


def _pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    return mapping.pairs if isinstance(mapping, _Repeats) else list(mapping.items())
