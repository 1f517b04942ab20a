"""JSON records as the columns of a manifest."""

import itertools
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.corpus.columns import Column, is_small, joined_column, of_values
from workbench.corpus.formats.guess import names
from workbench.corpus.formats.guess.targets import LANGUAGE
from workbench.corpus.manifests.manifest import Manifest, column_key, column_of
from workbench.corpus.manifests.options import Options
from workbench.progress import progress
from workbench.storage.jsonl import line_of, records_in
from workbench.storage.lines import blocks

Columns = dict[str, NDArray[Any]]
Others = dict[str, Column | None]
Values = dict[str, list[Any]]
#: Each key that records have had, and whether it is still worth decoding.
Keys = dict[str, bool]
#: Records with more distinct keys than this are not worth a decoder of their own.
_MOST_KEYS = 200
#: Keys of a nested audio object: SpeechBrain's segments, and Hugging Face's clips.
_NESTED_FILES = ("file", "path", "files")
_NESTED_KEYS = frozenset((*names.STARTS, *names.ENDS, *names.RATES))


def manifest_of(
    path: Path, records: list[dict[str, Any]], where: Callable[[int], str], options: Options
) -> Manifest:
    columns, others = _columns(records, keys := Keys(), options)
    return Manifest(path, columns, where, tuple(keys), others, len(records))


def _columns(records: list[dict[str, Any]], keys: Keys, options: Options) -> tuple[Columns, Others]:
    """The columns of any records. Their keys are added to `keys`."""
    known, values, others = names.wanted(options), dict[str, list[Any]](), dict[str, list[Any]]()
    for key in dict.fromkeys(itertools.chain.from_iterable(records)):
        keys.setdefault(key, len(keys) < _MOST_KEYS)
        if (name := column_key(key)) in known:
            before = values.get(name, [None] * len(records))
            values[name] = [r.get(key, old) for r, old in zip(records, before, strict=True)]
        elif keys[key]:
            others[key] = [record.get(key) for record in records]
    return _finished(values, others, keys)


def _finished(values: Values, others: Values, keys: Keys) -> tuple[Columns, Others]:
    _unnest(values, others)
    for key in others:
        keys.setdefault(key, True)
        # One channel may be given as a list of one.
        if column_key(key) in (*names.CHANNELS, *names.COUNTS_OR_CHANNELS):
            others[key] = [x[0] if isinstance(x, list) and len(x) == 1 else x for x in others[key]]
    columns = {name: column_of(v, numeric=name in names.NUMERIC) for name, v in values.items()}
    return columns, _small(others, keys)


def _small(values: dict[str, list[Any]], keys: Keys) -> Others:
    """A field that is not small here is not decoded again."""
    found = {key: of_values(own) for key, own in values.items()}
    keys.update({key: own is not None and is_small(own) for key, own in found.items()})
    return {key: own if keys[key] else None for key, own in found.items()}


def _unnest(values: Values, others: Values) -> None:
    """Take apart the objects among the fields that mean something."""
    if shapes := values.get("feat_shape"):
        values["feat_shape"] = [s[0] if isinstance(s, list) and s else s for s in shapes]
    for name in [name for name in values if name not in names.NUMERIC]:
        if not (kinds := set(map(type, values[name]))) & {dict, list}:
            continue
        nested = [x if isinstance(x, dict) else {"file": x} for x in values[name]]
        inner = dict.fromkeys(key for x in values[name] if isinstance(x, dict) for key in x)
        if name == "translation" and inner:  # a sentence under each language's code
            del values[name]
            values |= {LANGUAGE + key: [x.get(key) for x in nested] for key in inner}
        elif (name in names.PATHS and dict in kinds) or (
            not inner.keys().isdisjoint(_NESTED_FILES) and name not in names.TEXTS
        ):
            values[name] = [next(filter(None, map(x.get, _NESTED_FILES)), None) for x in nested]
            for key in (key for key in inner if key not in _NESTED_FILES):
                part = [x.get(key) for x in nested]
                if column_key(key) in names.CHANNELS:
                    others[key] = part
                elif column_key(key) in _NESTED_KEYS and any(x is not None for x in part):
                    values[column_key(key)] = part
        elif name not in (*names.IDS, *names.COLUMN_NAMES) and any(
            map(_holds_objects, values[name])
        ):
            others[name] = values.pop(name)  # such as words with their times, which are no text


def _holds_objects(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


class _FastDecoder:
    """Decodes a block straight into columns, provided that it has no key that is new."""

    def __init__(self, keys: Keys, options: Options) -> None:
        known, self._keys = names.wanted(options), keys
        slots = {f"slot{number}": key for number, key in enumerate(keys)}
        self._kept = {name: s for s, key in slots.items() if (name := column_key(key)) in known}
        if (
            len(self._kept) < sum(column_key(key) in known for key in keys)
            or len(keys) > _MOST_KEYS
        ):
            raise ValueError("two keys mean the same, or there are too many")
        self._others = {k: s for s, k in slots.items() if keys[k] and column_key(k) not in known}
        decoded = {*self._kept.values(), *self._others.values()}
        types = [(slot, Any if slot in decoded else msgspec.Raw, None) for slot in slots]
        record = msgspec.defstruct(
            "Record", types, rename=slots, forbid_unknown_fields=True, gc=False
        )
        self._decoder = msgspec.json.Decoder(record)

    def __call__(self, block: bytes) -> tuple[int, Columns, Others]:
        records = self._decoder.decode_lines(block)
        wanted = {key: slot for key, slot in self._others.items() if self._keys[key]}
        values, others = (
            {name: list(map(operator.attrgetter(slot), records)) for name, slot in slots.items()}
            for slots in (self._kept, wanted)
        )
        return len(records), *_finished(values, others, self._keys)


def _decoded(path: Path, keys: Keys, options: Options) -> Iterator[tuple[int, Columns, Others]]:
    fast = None
    for number, block in progress(blocks(path), "Reading megabytes of records"):
        if fast is not None:
            try:
                yield fast(block)
                continue
            except (msgspec.MsgspecError, ValueError, RecursionError):
                pass  # The general path below copes, or says which line is at fault.
        records = records_in(path, number, block)
        yield len(records), *_columns(records, keys, options)
        try:
            fast = _FastDecoder(keys, options)
        except ValueError:
            fast = None


def lines_manifest(path: Path, options: Options) -> Manifest:
    keys = Keys()
    parts = [part for part in _decoded(path, keys, options) if part[0]]
    columns = {}
    for name in dict.fromkeys(name for _, part, _ in parts for name in part):
        pieces = [part.pop(name, np.full(count, np.nan)) for count, part, _ in parts]
        if any(piece.dtype.kind == "T" for piece in pieces):
            pieces = [Manifest(path, {name: piece}, str).texts(name) for piece in pieces]
        columns[name] = np.concatenate(pieces)
    counts = [count for count, _, _ in parts]
    others = {
        key: joined_column([own.get(key) for _, _, own in parts], counts) if keys[key] else None
        for key in dict.fromkeys(key for _, _, own in parts for key in own)
    }
    return Manifest(path, columns, lambda row: line_of(path, row), tuple(keys), others, sum(counts))
