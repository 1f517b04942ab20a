"""A tar shard as WebDataset and WeNet write it: the members of one item share a key."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.corpus.resolver import names
from workbench.corpus.resolver.manifest import Embedded, Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve
from workbench.errors import WorkbenchError, some, suggest
from workbench.formats.json_tables import table_of
from workbench.messages import Option
from workbench.storage import tar
from workbench.storage.audio import SUFFIXES
from workbench.storage.lines import MAX_LINE_CHARACTERS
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
#: The fields that this reader adds.
_KEY, _INPUT = "member name", "member"


def read_shard(path: Path, options: Options) -> Corpus:
    shard = tar.shard_of(path)
    with shard.open() as file:
        samples = _samples(tar.members(shard, file))
        if not samples:
            return Corpus.from_lengths([]).changed(name=path.name)
        fields = [*dict.fromkeys(field for _, sample in samples for field in sample)]
        inputs = _input_field(path, samples, fields, options)
        texts = [field for field in fields if _ends(field, _TEXTS)]
        small = [field for field in fields if not _ends(field, SUFFIXES + _MATRICES + _PICKLES)]
        _require_members(path, samples, [[field] for field in texts] + ([inputs] if inputs else []))
        unread = set(fields) - set(small) - set(inputs)
        records = [_record(path, file, sample, small, unread) for _, sample in samples]
    keys = [key for key, _ in samples]
    if [record.get("id") for record in records] == keys:
        records = [{name: x for name, x in record.items() if name != "id"} for record in records]
    manifest = Manifest(
        table_of(records), path, lambda row: f"{path}, item {keys[row]}", id_field=_KEY
    )
    manifest = manifest.with_field(_KEY, keys, "the members' names")
    if unread:
        manifest = manifest.with_notes(f"members that end in {some(sorted(unread))} are not read")
    if not inputs:
        if not manifest.first(names.TEXTS) and not options.text_column:
            raise WorkbenchError(
                f"{path} holds no audio, features or text, only {some(fields, most=12)}; "
                "nothing is unpickled, and a field of text with an unusual name needs ",
                Option("text_column"),
            )
        return resolve(manifest, options)
    members = [next(sample[field] for field in inputs if field in sample) for _, sample in samples]
    embedded = Embedded(
        (shard,),
        np.array([member.offset for member in members]),
        np.array([member.size for member in members]),
        kind="features" if _ends(inputs[0], _MATRICES) else "audio",
        lilcom=inputs[0].endswith("llc"),
    )
    manifest = manifest.with_field(
        _INPUT, np.arange(len(keys)), f"members that end in {some(inputs)}"
    )
    return resolve(
        manifest.changed(embedded={_INPUT: embedded}), options.changed(input_column=None)
    )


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
        key, field = folder + stem, field.lower()
        sample = by_key.get(key)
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
        chosen = [
            field for field in audio + matrices if wanted in (field, field.rpartition(".")[0])
        ]
        if not chosen:
            raise WorkbenchError(f"{path} has no {wanted!r}; {suggest(wanted, audio + matrices)}")
        return chosen
    found = audio or matrices
    if len(found) > 1:
        for key, sample in samples:
            held = [field for field in found if field in sample]
            if len(held) > 1:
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
            if size > (MAX_LINE_CHARACTERS if is_text else _MOST_FIELD_BYTES):
                raise ValueError(f"it has {size:,} bytes")
            content = file.read(offset, size)
            if field.endswith("json"):
                value = json.loads(content)
            else:
                value = content.decode("utf-8-sig").strip()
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
