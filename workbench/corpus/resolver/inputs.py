"""Which field of a manifest holds or names each item's audio or features."""

import dataclasses
import re

import numpy as np
import pyarrow.compute as pc

from workbench.corpus import tables
from workbench.corpus.files import Files
from workbench.corpus.location import Container
from workbench.corpus.notes import assumed
from workbench.corpus.resolver import names
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.manifest import Embedded, Manifest
from workbench.corpus.resolver.names import key_of
from workbench.corpus.resolver.nested import is_audio
from workbench.corpus.resolver.options import Options
from workbench.corpus.sources import Kind
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, some
from workbench.messages import Option
from workbench.storage.audio import SUFFIXES
from workbench.storage.kaldi import Place
from workbench.storage.paths import Locator, is_command
from workbench.storage.reading import StoredFile
from workbench.units import SAMPLE_RATE

_AUDIO_MAGIC = (b"RIFF", b"fLaC", b"OggS", b"AUDIO", b"ID3")
_MATRIX_SUFFIXES = (".ark", ".ark.gz", ".npy", ".mat")


def input_field(manifest: Manifest, options: Options) -> str | None:
    """None if no field holds or names any."""
    if options.input_column:
        name = manifest.chosen(options.input_column)
        assert name is not None
        return name if name in manifest.embedded or _holds_paths(manifest, name) else None
    if len(manifest.embedded) > 1 and "audio" not in manifest.embedded:
        raise WorkbenchError(
            f"{manifest} has audio in {some([*manifest.embedded])}; choose one with ",
            Option("input_column", next(iter(manifest.embedded))),
        )
    if manifest.embedded:
        return "audio" if "audio" in manifest.embedded else next(iter(manifest.embedded))
    usual = manifest.all((*names.PATHS, *names.SOURCES))
    if usual:
        return next((name for name in usual if _holds_paths(manifest, name)), None)
    others = [
        x for x in audio_fields(manifest) if key_of(x) not in names.IDS and not x.endswith("_id")
    ]
    return others[0] if len(others) == 1 else None


def _holds_paths(manifest: Manifest, name: str) -> bool:
    return names_files(manifest, name) or (
        key_of(name) in names.PATHS and bool(manifest.sample(name))
    )


def names_files(manifest: Manifest, name: str) -> bool:
    """Whether a field's values end as the names of audio or features do."""
    first = re.sub(r"(:\d+)+$", "", "".join(manifest.sample(name)[:1]).lower())
    return first.endswith((*SUFFIXES, *_MATRIX_SUFFIXES, ".zip"))


def audio_fields(manifest: Manifest) -> list[str]:
    return [name for name in manifest.fields if is_audio(manifest.table[name])]


def is_clip(manifest: Manifest, name: str | None) -> bool:
    """Whether each row holds its item whole, as `datasets` and tar shards have it."""
    if name is not None and name in manifest.embedded:
        return not manifest.embedded[name].are_recordings
    return f"{name}.bytes" in manifest.fields and not manifest.is_unnested


def with_files_by_id(manifest: Manifest, options: Options) -> Manifest | None:
    """With a field `audio`, if there is audio that is named after the items' ids."""
    name = manifest.chosen(options.input_column, names.IDS)
    if name is None or key_of(name) not in names.IDS:
        return None
    paths = with_endings(manifest.texts(name), options.locator(manifest.folder))
    if paths is None:
        return None
    return manifest.with_field("audio", paths, f"files named after {manifest.label(name)}")


def with_endings(stems: Column, locator: Locator) -> Column | None:
    """The audio files of names that lack their ending; None if the first few have none."""
    for stem in filter(None, stems[:3].to_pylist()):
        ending = locator.ending_of(stem)
        if ending is not None:
            return tables.joined_texts(stems, ending)
        # VoxPopuli has a folder for each year, with which its ids begin.
        ending = locator.ending_of(f"{stem[:4]}/{stem}") if stem[:4].isdecimal() else None
        if ending is not None:
            return tables.joined_texts(pc.utf8_slice_codeunits(stems, 0, 4), "/", stems, ending)
    return None


def files_at(paths: Column, locator: Locator, kind: Kind | None = None) -> Files:
    """Audio or features, as the first of the paths shows, unless `kind` says."""
    first = next(filter(None, paths[:100].to_pylist()), "")
    return Files.of(kind or _kind_of(first, locator), Container(locator), path=paths)


def _kind_of(entry: str, locator: Locator) -> Kind:
    if is_command(entry):
        return "features" if re.search(r"-feats|-matrix|\bark\b", entry) else "audio"
    try:
        place = Place.parse(entry)
        if place.path == entry or place.path.lower().endswith(SUFFIXES):
            return "features" if place.path.endswith(_MATRIX_SUFFIXES) else "audio"
        with StoredFile(locator.find(place.path)) as file:
            return "audio" if file.peek(place.offset, 8).startswith(_AUDIO_MAGIC) else "features"
    except WorkbenchError:
        return "audio" if any(suffix in entry for suffix in SUFFIXES) else "features"


def take_inputs(draft: Draft, manifest: Manifest, name: str | None, options: Options) -> None:
    if name is not None and name in manifest.embedded:
        draft.inputs = _embedded(draft, manifest, name, options)
    elif name is not None:
        draft.inputs = _loose(manifest.texts(name), options.locator(manifest.folder))
    draft.record(input=manifest.label(name or ""))
    others = [x for x in audio_fields(manifest) if x != name and key_of(x) not in names.IDS]
    if others and not options.input_column and name not in manifest.embedded:
        taken = f"the audio is {draft.origin.input}, not" if name else "no audio was taken from"
        draft.notes.append(assumed(f"{taken} {some(others)}", "input_column"))


def _loose(paths: Column, locator: Locator) -> Files:
    files = files_at(paths, locator)
    first = next(filter(None, paths[:100].to_pylist()), "").strip()
    is_plain_path = not (is_command(first) or re.search(r":\d+$|://", first))
    if files.kind != "audio" or not is_plain_path or locator.holds(first):
        return files
    completed = with_endings(paths, locator)
    return files if completed is None else files.with_where(path=completed)


def _embedded(draft: Draft, manifest: Manifest, name: str, options: Options) -> Files:
    embedded, rows = manifest.embedded[name], np.asarray(manifest.table[name])
    shards = embedded.shards
    if embedded.needs_rate:
        rate = _rate_of_samples(draft, manifest, name, options)
        shards = tuple(dataclasses.replace(shard, rate=rate) for shard in shards)
    where = {
        "place": embedded.places[rows],
        "size": embedded.sizes[rows],
        "part": _parts(embedded, rows),
    }
    locator = None
    if embedded.may_be_absent and f"{name}.path" in manifest.fields:
        where["path"], locator = manifest.texts(f"{name}.path"), options.locator(manifest.folder)
    if embedded.lilcom:
        where["lilcom"] = np.ones(len(rows), bool)
    containers = tuple(Container(locator, shard) for shard in shards)
    return Files(embedded.kind, tables.updated(None, where), containers)


def _parts(embedded: Embedded, rows: np.ndarray) -> np.ndarray | None:
    return None if embedded.parts is None else embedded.parts[rows].astype(np.int32)


def _rate_of_samples(draft: Draft, manifest: Manifest, name: str, options: Options) -> int:
    if options.sample_rate:
        return options.sample_rate
    field = manifest.first(names.RATES)
    if field is None:
        note = f"{name} was read as samples at {SAMPLE_RATE:,} Hz"
        draft.notes.append(assumed(note, "sample_rate"))
        return SAMPLE_RATE
    rates = np.unique(manifest.counts(field))
    if len(rates) > 1 or np.isnan(rates[0]):
        raise WorkbenchError(f"{manifest}: {field} differs between rows; move it into {name}")
    return int(rates[0])
