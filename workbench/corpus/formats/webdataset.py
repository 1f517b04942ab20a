"""A tar shard as WebDataset and WeNet write it: the members of one item share a key."""

import collections
import dataclasses
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.arrays import strings
from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.formats import record_columns, typed
from workbench.corpus.formats.guess import names
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.shard_sources import Places, ShardAudio, ShardMatrices
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, some, suggest
from workbench.messages import Option
from workbench.storage import tar
from workbench.storage.audio import SUFFIXES
from workbench.storage.lines import MAX_LINE_BYTES
from workbench.storage.reading import StoredFile
from workbench.storage.shards import DamagedShardError
from workbench.storage.tar import Member

#: An item's members, by what follows its key.
Sample = dict[str, Member]
_MATRICES = (".npy", ".llc")
_TEXTS = (".txt", ".text", ".transcript", ".json")
_PICKLES = (".pyd", ".pkl", ".pickle", ".pth", ".pt")
#: A member of any other name, such as KEY.speaker, is a field if it is text of so few bytes.
_MOST_FIELD_BYTES = 1024


def read_shard(path: Path, options: Options) -> Corpus:
    shard = tar.shard_of(path)
    with shard.open() as file:
        if not (samples := _samples(tar.members(shard, file))):
            return changed(Corpus.from_lengths([]), name=path.name)
        counts = collections.Counter(field for _, sample in samples for field in sample)
        heard = _input_field(path, samples, [*counts], options)
        said = [field for field in counts if _ends(field, _TEXTS)]
        small = [field for field in counts if not _ends(field, SUFFIXES + _MATRICES + _PICKLES)]
        _require_members(path, samples, [[field] for field in said] + ([heard] if heard else []))
        unread = set(counts) - set(small) - set(heard)
        rows = [_record(path, file, sample, small, unread) for _, sample in samples]
    keys = strings(key for key, _ in samples)
    manifest = record_columns.manifest_of(
        path, rows, lambda row: f"{path}, item {keys[row]}", options
    )
    if "id" in manifest.columns and not np.array_equal(manifest.texts("id"), keys):
        manifest = set_aside(manifest, ["id"])
    manifest.columns["id"] = keys
    notes = [f"members that end in {some(sorted(unread))} are not read"] if unread else []
    if not heard:
        if not manifest.first(names.TEXTS) and not options.text_column:
            raise WorkbenchError(
                f"{path} holds no audio, features or text, only {some([*counts], most=12)}; "
                "nothing is unpickled, and a field of text with an unusual name needs ",
                Option("text_column"),
            )
        corpus = typed.text(typed.without_provenance(manifest, options), options)
        return changed(corpus, notes=(*corpus.notes, *notes))
    members = [next(sample[field] for field in heard if field in sample) for _, sample in samples]
    places = Places.of_members(shard, members)
    source: Source = ShardAudio(places)
    if _ends(heard[0], _MATRICES):
        source = ShardMatrices(places, lilcom=heard[0].endswith("llc"))
    field = f"members that end in {some(heard)}"
    builder = typed.speech(manifest, source, field, dataclasses.replace(options, input_column=None))
    builder.notes += notes
    builder.where = None  # its messages name the item by its key
    return builder.finish()


def _ends(field: str, suffixes: tuple[str, ...]) -> bool:
    return f".{field}".endswith(suffixes)


def _samples(members: list[Member]) -> list[tuple[str, Sample]]:
    """A key ends at the first dot of a name. WeNet's may hold dots, and end at the last."""
    named = []
    for member in members:
        folder, slash, name = member.name.rpartition("/")
        if "." in name and not name.startswith((".", "__")):
            named.append((folder + slash, name, member))
    dotted = {n.rpartition(".")[0] for _, n, _ in named if n.count(".") > 1 and _is_audio(n)}
    others = [name for _, name, _ in named if not _is_audio(name)] if dotted else []
    at_last = bool(dotted) and (not others or any(n.rpartition(".")[0] in dotted for n in others))
    samples, by_key = [], dict[str, Sample]()
    for folder, name, member in named:
        stem, _, field = name.rpartition(".") if at_last else name.partition(".")
        sample, field = by_key.get(key := folder + stem), field.lower()
        if sample is None or field in sample:
            by_key[key] = sample = {}
            samples.append((key, sample))
        sample[field] = member
    return samples


def _is_audio(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _input_field(
    path: Path, samples: list[tuple[str, Sample]], fields: list[str], options: Options
) -> list[str]:
    """The fields that hold the input, of which an item has one: some clips may be WAV, some MP3."""
    audio, matrices = ([f for f in fields if _ends(f, ends)] for ends in (SUFFIXES, _MATRICES))
    if options.input_column and (audio or matrices):
        wanted = options.input_column.lower()
        if not (chosen := [f for f in audio + matrices if wanted in (f, f.rpartition(".")[0])]):
            raise WorkbenchError(f"{path} has no {wanted!r}; {suggest(wanted, audio + matrices)}")
        return chosen
    if len(found := audio or matrices) > 1:
        for key, sample in samples:
            if len(held := [field for field in found if field in sample]) > 1:
                raise WorkbenchError(
                    f"{path}: the item {key} has {' and '.join(held)}; choose one with ",
                    Option("input_column", held[0]),
                )
    return found


def _require_members(
    path: Path, samples: list[tuple[str, Sample]], needed: list[list[str]]
) -> None:
    for either in needed:
        for key, sample in samples:
            if sample.keys().isdisjoint(either):
                raise DamagedShardError(
                    f"{path}: the member {key}.{either[0]} is missing, though other items have "
                    "one. Write the shard again; or, if this is an ordinary archive, unpack it"
                )


def _record(
    path: Path, file: StoredFile, sample: Sample, fields: list[str], unread: set[str]
) -> dict[str, Any]:
    """An item's small members. The fields of those that are not read are added to `unread`."""
    record: dict[str, Any] = {}
    for field in filter(sample.__contains__, fields):
        name, offset, size = sample[field]
        is_text = _ends(field, _TEXTS)
        try:
            if size > (MAX_LINE_BYTES if is_text else _MOST_FIELD_BYTES):
                raise ValueError(f"it has {size:,} bytes")
            content = file.read(offset, size)
            value = (
                _json(content) if field.endswith("json") else content.decode("utf-8-sig").strip()
            )
        except (ValueError, RecursionError) as error:
            if is_text:
                raise DamagedShardError(
                    f"{path}: cannot read the member {name}: {error}"
                ) from error
            unread.add(field)
            continue
        if isinstance(value, dict):
            record = value | record
        else:
            record[field.rpartition(".")[0] if is_text and "." in field else field] = value
    return record


def _json(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:
        return json.loads(content)  # it takes the NaN that Python writes
