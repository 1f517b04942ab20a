"""NeMo's tarred sets, and the `input_cfg` that lists the corpora of a mixture."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.arrays import groups
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.corpus.resolver import names
from workbench.corpus.resolver.manifest import Embedded, Manifest
from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError, require_between, some
from workbench.messages import Option
from workbench.progress import progress
from workbench.storage import tar
from workbench.storage.reading import names_in, present
from workbench.storage.shards import DamagedShardError, Shard

MANIFEST, SHARDED = "tarred_audio_manifest.json", "sharded_manifests"
TAR = re.compile(r"audio_(\d+)\.tar(\.gz)?")
_AUDIO = "audio_filepath"
#: Further parts of one recording are listed as NAME-sub1.wav and so on.
_PART = re.compile(r"-sub\d+(?=(\.\w+)?$)")
#: For each `type` of an `input_cfg`, the keys of its files: the inputs, and then any targets.
_FILE_KEYS = {
    "nemo": ("manifest_filepath",),
    "nemo_tarred": ("manifest_filepath",),
    "lhotse": ("cuts_path",),
    "lhotse_shar": ("shar_path",),
    "txt": ("paths",),
    "txt_pair": ("source_paths", "target_paths"),
}


def manifests_of(tars: Sequence[Path]) -> list[tuple[Path, tuple[int, ...] | None]] | None:
    """For tars of one folder: manifests, with the shards to take of each. None if it has none."""
    matches = [TAR.fullmatch(path.name) for path in tars]
    folder, numbers = tars[0].parent, [int(match[1]) for match in matches if match]
    if len(numbers) < len(tars):
        return None
    own = [present(folder / SHARDED, f"manifest_{number}.json") for number in numbers]
    if all(own):
        return [(path, None) for path in own if path]
    whole = present(folder, MANIFEST)
    return [(whole, tuple(numbers))] if whole else None


def with_tars(manifest: Manifest, options: Options) -> Manifest:
    """Where `shard_id` says which ``audio_N.tar`` holds each file.

    A set of which no tar is at hand stays as it is, since it can still be planned.
    """
    if not {"shard_id", _AUDIO} <= {*manifest.fields} or manifest.folder is None:
        return manifest
    if (
        not pa.types.is_integer(manifest.table["shard_id"].type)
        or manifest.table["shard_id"].null_count
    ):
        return manifest
    if options.shards is not None:
        manifest = manifest.take(
            np.flatnonzero(np.isin(manifest.table["shard_id"], options.shards))
        )
    assert manifest.folder is not None
    folder = options.root or (
        manifest.folder.parent if manifest.folder.name == SHARDED else manifest.folder
    )
    rows_of = dict(groups(np.asarray(manifest.table["shard_id"])))
    paths = [present(folder, f"audio_{number}.tar") for number in rows_of]
    if not any(paths) and not any(map(TAR.fullmatch, names_in(folder))):
        return manifest
    entries, shards = manifest.texts(_AUDIO).to_pylist(), list[Shard]()
    places, sizes, parts = np.zeros((3, len(entries)), np.int64)
    for path, (number, rows) in progress(
        [*zip(paths, rows_of.items(), strict=True)], "Indexing shards"
    ):
        if path is None:
            raise DamagedShardError(
                f"{manifest.where(rows[0])}: {entries[rows[0]]} lies in "
                f"{folder}/audio_{number}.tar, which does not exist; copy it, or read a range of "
                "the tars that you have"
            )
        parts[rows] = len(shards)
        shards.append(tar.shard_of(path))
        with shards[-1].open() as file:
            members = {member.name: member for member in tar.members(shards[-1], file)}
        for row in rows.tolist():
            member = members.get(entries[row]) or members.get(_PART.sub("", entries[row]))
            if member is None:
                raise DamagedShardError(
                    f"{manifest.where(row)}: {path} has no member {entries[row]}; "
                    "write the shard again"
                )
            places[row], sizes[row] = member.offset, member.size
    if not manifest.first(names.IDS):
        manifest = manifest.with_field("id", manifest.texts(_AUDIO), _AUDIO)
    manifest = manifest.with_field(
        _AUDIO, np.arange(len(entries)), f"{_AUDIO}, in the tar of shard_id"
    )
    return manifest.changed(
        embedded={_AUDIO: Embedded((*shards,), places, sizes, parts, are_recordings=True)}
    )


def is_input_cfg(document: Any) -> bool:
    entries = document.get("input_cfg") if isinstance(document, dict) else document
    return isinstance(entries, list) and all(
        isinstance(x, dict) and "type" in x for x in entries or [0]
    )


def read_input_cfg(
    path: Path, document: Any, options: Options, read: Callable[..., Corpus]
) -> Corpus:
    """`read` takes the files of one corpus, any files of its targets, and the options."""
    entries = document["input_cfg"] if isinstance(document, dict) else document
    corpora, weights = dict[str, Corpus](), dict[str, float | None]()
    for entry, weight in _corpora_in(path, entries, 1.0, {}):
        keys = _FILE_KEYS.get(str(entry["type"]))
        if keys is None or not all(entry.get(key) for key in keys):
            if keys:
                needed = f"needs {some(keys)}"
            else:
                needed = f"is not read; choose from group, {some([*_FILE_KEYS], most=9)}"
            raise WorkbenchError(f"{path}: an entry of the type {entry['type']} {needed}")
        own, tars = options, entry.get("tarred_audio_filepaths")
        if tars:
            own = options.changed(root=Path(_located(path, tars, options)[0]).parent)
        if entry.get("text_field"):
            own = own.changed(text_column=options.text_column or str(entry["text_field"]))
        corpus = read(own, *(_located(path, entry[key], options) for key in keys))
        name = corpus.name if corpus.name not in corpora else f"{corpus.name} ({len(corpora) + 1})"
        tags = {_column_name(tag): [value] * len(corpus) for tag, value in entry["tags"].items()}
        corpora[name], weights[name] = corpus.with_columns(**tags), weight
    if None not in weights.values():
        note = "its weights are shares of the input length, whereas in NeMo they are of the items"
        return mix(corpora, weights={name: x or 0 for name, x in weights.items()}).with_notes(note)
    if any(weights.values()):
        raise WorkbenchError(f"{path}: only some entries have a weight; give one to all or to none")
    return mix(corpora)


def _corpora_in(
    path: Path, entries: Any, share: float | None, tags: dict[str, Any]
) -> Iterator[tuple[Any, float | None]]:
    """Each entry that is no group, with all its tags, and its share of the whole if it has one."""
    if not is_input_cfg(entries):
        raise WorkbenchError(f"{path}: an input_cfg must list entries that each have a type")
    weights = [_weight(path, entry.get("weight")) for entry in entries]
    total = sum(filter(None, weights)) or 1
    for entry, weight in zip(entries, weights, strict=True):
        if weight is None and len(entries) == 1 and (share != 1 or entry["type"] == "group"):
            own_share = share  # which it divides with no other
        else:
            own_share = None if weight is None or share is None else share * weight / total
        if weight is not None and share is None:
            raise WorkbenchError(
                f"{path}: a group without a weight has entries with one; give it one too"
            )
        own_tags = tags | (entry["tags"] if isinstance(entry.get("tags"), dict) else {})
        if entry["type"] == "group":
            yield from _corpora_in(path, entry.get("input_cfg"), own_share, own_tags)
        else:
            yield entry | {"tags": own_tags}, own_share


def _weight(path: Path, written: Any) -> float | None:
    try:
        if written is None:
            return None
        return require_between(f"{path}: a weight", float(written), 0, 1e300)
    except (TypeError, ValueError):
        raise WorkbenchError(f"{path}: a weight must be a number, got {written!r:.40}") from None


def _column_name(tag: str) -> str:
    role = names.ROLE_OF.get(names.key_of(tag), "")
    return role if role in names.COLUMNS else tag


def _located(path: Path, written: Any, options: Options) -> list[str]:
    """Paths or patterns, from the first folder in which their own folder or file is."""
    found = []
    for name in map(str, written if isinstance(written, list) else [written]):
        bases = [Path(base, name) for base in options.locator(path.parent).bases]
        there = [x for x in bases if x.exists()] or [x for x in bases if x.parent.is_dir()]
        if not there:
            raise WorkbenchError(
                f"{path}: cannot find {name}; give the folder that it starts from as ",
                Option("root"),
            )
        found.append(str(there[0]))
    return found
