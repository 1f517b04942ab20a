"""Which field of a manifest names the audio, the features or the source sentence."""

import dataclasses
import re
from collections.abc import Iterable, Mapping

import numpy as np

from workbench.arrays import Strings, strings
from workbench.corpus.formats.guess.names import IDS, PATHS, SOURCES
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.sources import Stored, StoredAudio, StoredMatrices
from workbench.errors import WorkbenchError, suggest
from workbench.storage.audio import SUFFIXES
from workbench.storage.kaldi import Place
from workbench.storage.reading import StoredFile

_AUDIO_MAGIC = (b"RIFF", b"fLaC", b"OggS", b"AUDIO", b"ID3")
_MATRIX_SUFFIXES = (".ark", ".ark.gz", ".npy", ".mat")
_NEXT_FILE = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\s+(?=\S)", re.IGNORECASE)


def chosen(manifest: Manifest, given: str | None, names: Iterable[str]) -> str | None:
    """The column that the caller named, else the first of these."""
    if given is not None and column_key(given) not in manifest.columns:
        if column_key(given) in map(column_key, manifest.others):
            raise WorkbenchError(
                f"{manifest}: {given} holds objects; write the part that you want as a field"
            )
        raise WorkbenchError(
            f"{manifest} has no column {given!r}; {suggest(given, manifest.header)}"
        )
    return manifest.first(names) if given is None else column_key(given)


def with_audio_field(record: Mapping[str, object], options: Options) -> Options:
    """Options that name the one field of a first record that is audio, whatever it is called."""
    keys = {*map(column_key, record)}
    if options.input_column or options.unit == "tokens" or not keys.isdisjoint((*PATHS, *SOURCES)):
        return options
    found = [key for key, x in record.items() if _is_audio(x) and not _is_id(column_key(key))]
    return dataclasses.replace(options, input_column=found[0]) if len(found) == 1 else options


def _is_id(key: str) -> bool:
    return key in IDS or key.endswith("_id")


def _is_audio(value: object) -> bool:
    path = value.get("file", value.get("path")) if isinstance(value, dict) else value
    return isinstance(path, str) and path.strip().lower().endswith(SUFFIXES)


def with_input(manifest: Manifest, options: Options) -> Manifest:
    """With the column that `input_column` names as its only one of paths or source sentences."""
    if (name := chosen(manifest, options.input_column, ())) is None:
        return manifest
    rivals = [x for x in (*PATHS, *SOURCES) if x in manifest.columns and x != name]
    manifest = set_aside(manifest, rivals)
    if name in IDS:
        return with_files_by_id(manifest, options) or manifest.renamed(name, "source")
    return manifest if name in PATHS else manifest.renamed(name, "source")


def with_files_by_id(manifest: Manifest, options: Options) -> Manifest | None:
    """With a column of paths, if there is audio that is named after the items' ids."""
    if (name := manifest.first(IDS)) is None:
        return None
    if (files := files_of(manifest.texts(name), locator_of(manifest, options))) is None:
        return None
    return manifest.with_column("path", files, f"files named after {manifest.written(name)}")


def files_of(stems: Strings, locator: Locator) -> Strings | None:
    """The audio files of names that lack their ending; None if the first few have none."""
    for stem in filter(None, stems[:3].tolist()):
        # VoxPopuli has a folder for each year, with which its ids begin.
        for year in ("", f"{stem[:4]}/") if stem[:4].isdecimal() else ("",):
            endings = ("", *SUFFIXES) if _is_audio(stem) else SUFFIXES  # CVSS has x.mp3.wav
            if found := [ending for ending in endings if locator.holds(year + stem + ending)]:
                return (np.strings.slice(stems, 4) + "/" if year else "") + stems + found[0]
    return None


def locator_of(manifest: Manifest, options: Options) -> Locator:
    return Locator.near(manifest.path.parent if manifest.path else None, options)


def source_of(manifest: Manifest, options: Options) -> Stored | None:
    """The files that the manifest names, if it names any."""
    if (name := path_column(manifest)) is None:
        return None
    locator, entries = locator_of(manifest, options), manifest.texts(name)
    if not names_audio(entries, locator):
        return StoredMatrices(entries, locator)
    first = first_value(manifest, name)
    if not (is_command(first) or re.search(r":\d+$|://", first) or locator.holds(first)):
        entries = entries if (files := files_of(entries, locator)) is None else files
    return StoredAudio(entries, locator)


def files_in(entry: str) -> list[str]:
    """ESPnet and NeMo may list a file for each channel. A name may also hold spaces."""
    return [entry] if is_command(entry) or not _is_audio(entry) else _split(entry)


def _split(entry: str) -> list[str]:
    return _NEXT_FILE.sub("\\1\n", entry).split("\n")


def nth_files(entries: Strings, number: int) -> Strings:
    """Of entries that list several files, this one; "" where there are fewer."""
    return strings("".join(files_in(entry)[number : number + 1]) for entry in entries.tolist())


def names_audio(entries: Strings, locator: Locator) -> bool:
    """Whether entries point at audio rather than at matrices, going by the first."""
    entry = next(filter(None, entries[:100].tolist()), "")
    if is_command(entry):
        return not re.search(r"-feats|-matrix|\bark\b", entry)
    try:
        place = Place.parse(entry)
        if place.path == entry or place.path.lower().endswith(SUFFIXES):
            return not place.path.endswith(_MATRIX_SUFFIXES)
        with StoredFile(locator.find(place.path)) as file:
            return file.peek(place.offset, 8).startswith(_AUDIO_MAGIC)
    except WorkbenchError:
        return any(suffix in entry for suffix in SUFFIXES)


def path_column(manifest: Manifest) -> str | None:
    return next(iter(path_columns(manifest)), None)


def path_columns(manifest: Manifest) -> list[str]:
    return [
        name
        for name in filter(manifest.columns.__contains__, (*PATHS, *SOURCES))
        if names_files(manifest, name) or (name in PATHS and first_value(manifest, name))
    ]


def audio_fields(manifest: Manifest) -> list[str]:
    """Every field that names audio files, as it is written."""
    known = [manifest.written(x) for x in path_columns(manifest) if names_files(manifest, x)]
    others = manifest.others.items()
    return known + [name for name, x in others if x is not None and len(x) and _is_audio(x[0])]


def names_files(manifest: Manifest, name: str) -> bool:
    """Whether a column's values end as the names of audio or features do."""
    first = re.sub(r"(:\d+)+$", "", first_value(manifest, name).lower())
    return first.endswith((*SUFFIXES, *_MATRIX_SUFFIXES, ".zip"))


def first_value(manifest: Manifest, name: str) -> str:
    return next(filter(None, manifest.texts(name)[:100].tolist()), "").strip()
