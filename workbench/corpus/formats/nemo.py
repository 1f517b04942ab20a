"""NeMo's tarred sets: a manifest whose `shard_id` says which ``audio_N.tar`` holds each file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workbench.arrays import groups
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess import fields, names
from workbench.corpus.formats.kaldi import present
from workbench.corpus.manifests.manifest import Manifest
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.shard_sources import Places, ShardAudio
from workbench.progress import progress
from workbench.storage import tar
from workbench.storage.shards import DamagedShardError, Shard

MANIFEST, SHARDED = "tarred_audio_manifest.json", "sharded_manifests"
TAR = re.compile(r"audio_(\d+)\.tar(\.gz)?")
#: Further parts of one recording are listed as NAME-sub1.wav and so on.
_PART = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def manifests_of(tars: Sequence[Path]) -> list[tuple[Path, tuple[int, ...] | None]] | None:
    """For tars of one folder: manifests, with the shards to take of each. None if it has none."""
    folder, found = tars[0].parent, [TAR.fullmatch(path.name) for path in tars]
    if len(ids := [int(match[1]) for match in found if match]) < len(tars):
        return None
    own = [present(folder / SHARDED, f"manifest_{number}.json") for number in ids]
    if all(own):
        return [(path, None) for path in own if path]
    whole = present(folder, MANIFEST)
    return [(whole, tuple(ids))] if whole else None


def read_tarred(manifest: Manifest, options: Options) -> Corpus | None:
    """None if this is no tarred set, or if none of its tars is at hand: it can still be planned."""
    numbers = manifest.others.get("shard_id")
    if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "i":
        return None
    if manifest.path is None or "audio_filepath" not in manifest.columns:
        return None
    parent = manifest.path.parent
    if options.shards is not None:
        kept = np.flatnonzero(np.isin(numbers, options.shards))
        manifest, numbers = manifest.take(kept), numbers[kept]
    folder = options.root or (parent.parent if parent.name == SHARDED else parent)
    rows_of = dict(groups(numbers))
    paths = [present(folder, f"audio_{number}.tar") for number in rows_of]
    if not any(paths) and not any(map(TAR.fullmatch, os.listdir(folder))):
        return None
    entries, shards = manifest.texts("audio_filepath"), list[Shard]()
    offsets, sizes = np.zeros((2, len(entries)), np.int64)
    which = np.zeros(len(entries), np.min_scalar_type(len(paths)))
    for path, (number, rows) in progress(
        [*zip(paths, rows_of.items(), strict=True)], "Indexing shards"
    ):
        if path is None:
            raise DamagedShardError(
                f"{manifest.where(rows[0])}: {entries[rows[0]]} lies in "
                f"{folder}/audio_{number}.tar, which does not exist; "
                "copy it, or read a range of the tars that you have"
            )
        which[rows] = len(shards)
        shards.append(shard := tar.shard_of(path))
        with shard.open() as file:
            members = {member.name: member for member in tar.members(shard, file)}
        listed = entries[rows].tolist()
        found = [members.get(name) or members.get(_PART.sub("", name)) for name in listed]
        if None in found:
            at = found.index(None)
            raise DamagedShardError(
                f"{manifest.where(rows[at])}: {path} has no member {listed[at]}; "
                "write the shard again"
            )
        offsets[rows], sizes[rows] = np.array([member[1:] for member in found if member]).T
    source = ShardAudio(Places(tuple(shards), offsets, sizes, which))
    if not manifest.first(names.IDS):
        manifest.columns["id"] = manifest.columns.pop("audio_filepath")
    return fields.describe(
        manifest, options, source, "audio_filepath, in the tar of shard_id"
    ).finish()
