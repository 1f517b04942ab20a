"""Lhotse Shar: ``cuts.N.jsonl.gz``, with a tar or a list of the same number for each field."""

import functools
import os
import re
from pathlib import Path

import numpy as np

from workbench.corpus.files import Files
from workbench.corpus.location import Container
from workbench.corpus.tables import Column
from workbench.formats.json_tables import column_from, each_record
from workbench.storage import tar
from workbench.storage.reading import present
from workbench.storage.shards import DamagedShardError
from workbench.storage.watching import Stamp, stamp_of

#: The number is absent from a corpus of one shard.
FILE = re.compile(r"(?P<field>\w+)(?P<number>\.\d+|)\.(?P<ending>tar|jsonl)(\.gz)?")


def cuts_of(path: Path) -> Path | None:
    """The cuts that a file of a Shar folder belongs to."""
    match = FILE.fullmatch(path.name)
    if not match or not (match["number"] or match["field"] in ("recording", "features")):
        return None
    return present(path.parent, f"cuts{match['number']}.jsonl")


def tar_of(cuts: Path, field: str, first_id: str) -> Path | None:
    """None if the folder has no tars of this field at all: its cuts can still be planned."""
    match = FILE.fullmatch(cuts.name)
    if match is None:
        return None
    name = f"{field}{match['number']}.tar"
    found = present(cuts.parent, name)
    if not found and field in _fields(str(cuts.parent), "tar", stamp_of(cuts.parent)):
        raise DamagedShardError(
            f"the cut {first_id} lies in {cuts.parent / name}, which does not exist; copy it, or "
            "name the cuts whose tars you have"
        )
    return found


def files_of(path: Path, ids: Column) -> Files:
    """For a tar of recordings or features. Each cut has a member of data, then one of metadata."""
    shard = tar.shard_of(path)
    with shard.open() as file:
        data = [m for m in tar.members(shard, file) if not m.name.endswith((".json", ".nometa"))]
    keys, wanted = [member.name.rpartition(".")[0] for member in data], ids.to_pylist()
    if keys != wanted:  # cuts were filtered or sorted after they were written
        by_key = dict(zip(keys, data, strict=True))
        for key in wanted:
            if key not in by_key:
                raise DamagedShardError(f"{path} has no member for the cut {key}; write it again")
        data = [by_key[key] for key in wanted]
    are_lilcom = any(member.name.endswith(".llc") for member in data)
    return Files.of(
        "features" if path.name.startswith("features") else "audio",
        Container(shard=shard),
        place=np.array([member.offset for member in data]),
        size=np.array([member.size for member in data]),
        lilcom=np.ones(len(data), bool) if are_lilcom else None,
    )


def fields_of(cuts: Path, ids: Column) -> dict[str, Column]:
    """Custom fields that were added to the folder in lists of their own."""
    match, fields = FILE.fullmatch(cuts.name), {}
    if match is None or not match["number"]:
        return {}
    for field in _fields(str(cuts.parent), "jsonl", stamp_of(cuts.parent)):
        path = present(cuts.parent, f"{field}{match['number']}.jsonl")
        if path:
            values = {str(row.get("cut_id")): row.get(field) for row in each_record(path)}
            fields[field] = column_from([values.get(key) for key in ids.to_pylist()], levels=1)
    return fields


@functools.lru_cache(maxsize=8)
def _fields(folder: str, ending: str, _stamp: Stamp) -> list[str]:
    files = filter(None, map(FILE.fullmatch, os.listdir(folder)))
    return sorted({file["field"] for file in files if file["ending"] == ending} - {"cuts"})
