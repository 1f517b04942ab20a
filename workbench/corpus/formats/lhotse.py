"""Lhotse manifests: cuts, supervisions and recordings."""

import dataclasses
import itertools
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from workbench.arrays import strings
from workbench.corpus.columns import Column, Columns, of_values
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import shar
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.lengths import to_frames
from workbench.corpus.manifests.manifest import Manifest, column_of
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.shard_sources import ShardAudio
from workbench.corpus.manifests.sources import LilcomMatrices, StoredAudio, StoredMatrices
from workbench.errors import WorkbenchError, require_choice
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.storage.jsonl import line_of, records_in
from workbench.storage.lines import blocks
from workbench.storage.watching import rely_on
from workbench.units import SAMPLE_RATE

Where = Callable[[int], str]
_CUTS = ("MonoCut", "MultiCut", "PaddingCut", "Cut")
_RENDER = "which only Lhotse can load; write it out with CutSet.save_audios and read that"


class _Source(Struct, gc=False):
    type: str
    channels: list[int]
    source: str


class _Transform(Struct, gc=False):
    name: str
    kwargs: dict[str, Any] = {}


class _Features(Struct, gc=False):
    storage_type: str
    storage_path: str | None = None
    storage_key: Any = ""
    start: float = 0.0
    num_frames: int = 0
    frame_shift: float | None = None


class _Track(Struct, gc=False):
    cut: "_Record"
    type: str = ""
    offset: float = 0.0


class _Record(Struct, gc=False):
    """A cut, a supervision or a recording. Each has some of these fields."""

    id: str | int = ""
    type: str = ""
    start: float = 0.0
    duration: float | None = None
    channel: int | list[int] | None = None
    text: str | None = None
    speaker: Any = None
    language: Any = None
    gender: Any = None
    custom: Any = None
    recording_id: str | int | None = None
    supervisions: "tuple[_Record, ...]" = ()
    recording: "_Record | None" = None
    features: _Features | None = None
    tracks: tuple[_Track, ...] = ()
    sources: tuple[_Source, ...] = ()
    transforms: tuple[_Transform, ...] | None = None


class _Item(Struct, gc=False):
    id: str | int
    duration: float
    text: str | None = None
    start: float = 0.0
    seconds: float = math.nan
    audio: str = ""
    channel: float = -1
    speed: float = 1.0
    before: float = 0.0
    after: float = 0.0
    refusal: str = ""
    in_shar: bool = False
    #: How its features are stored, their file and key, and which of their frames it has.
    storage: str = ""
    matrix: str = ""
    key: str = ""
    first: float = 0
    frames: float = math.nan
    shift: float = 0.01
    speaker: Any = None
    language: Any = None
    gender: Any = None
    custom: Any = None


_SMALL_FIELDS = ("speaker", "language", "gender")
_TEXT_FIELDS = ("id", "text", "audio", "refusal", "storage", "matrix", "key", *_SMALL_FIELDS)
_LILCOM = ("lilcom_chunky", "lilcom_files")
_CHUNKS = re.compile(r"\d{1,18}(,\d{1,18})+", re.ASCII)
_IN_SHAR = "shar"
_BOTH = Message(
    "its audio is loaded; for its stored features, pass ", Option("input_column", "features")
)
_MOST_CUSTOM = 200
_DECODER = msgspec.json.Decoder(_Record, strict=False)


def is_lhotse(record: dict[str, Any]) -> bool:
    if "supervisions" in record or "tracks" in record or record.get("type") in _CUTS:
        return True
    supervision = {"recording_id", "start", "duration", "id"} <= record.keys()
    has_audio = not record.keys().isdisjoint(("audio_filepath", "wav", "audio", "path"))
    return (supervision and not has_audio) or {"sources", "sampling_rate"} <= record.keys()


def read_jsonl(path: Path, options: Options) -> Corpus:
    return _read(path, _decoded(path), lambda row: line_of(path, row), options)


def read_list(path: Path, records: list[dict[str, Any]], where: Where, options: Options) -> Corpus:
    return _read(path, [_converted(records, where)], where, options)


def _decoded(path: Path) -> Iterator[list[_Record]]:
    done = 0
    for number, block in progress(blocks(path), "Reading megabytes of cuts"):
        try:
            records = _DECODER.decode_lines(block)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            plain = records_in(path, number, block)
            records = _converted(plain, lambda row: line_of(path, row), done)
        done += len(records)
        yield records


def _converted(records: list[dict[str, Any]], where: Where, first: int = 0) -> list[_Record]:
    typed = []
    for row, record in enumerate(records, first):
        try:
            typed.append(msgspec.convert(record, _Record, strict=False))
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise _malformed(where(row), error) from error
    return typed


def _malformed(place: str, error: Exception) -> WorkbenchError:
    return WorkbenchError(
        f"{place}: not a Lhotse cut, supervision or recording ({error}); write the manifest again"
    )


def _read(path: Path, parts: Iterable[list[_Record]], where: Where, options: Options) -> Corpus:
    recordings, items = _recordings(path), list[_Item]()
    try:
        for record in itertools.chain.from_iterable(parts):
            items.append(_item(record, recordings))
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise _malformed(where(len(items)), error) from error
    # A column in which every item has the default is left out, to save its memory.
    blank, columns = _Item("", math.nan), {}
    for name in _Item.__struct_fields__:
        values = list(map(operator.attrgetter(name), items))
        if name == "custom":
            custom = _custom_fields(values)
        elif name == "in_shar":
            continue
        elif name in ("id", "duration") or values.count(getattr(blank, name)) < len(values):
            columns[name] = column_of(values, numeric=name not in _TEXT_FIELDS)
    manifest = Manifest(path, columns, where)

    frames = to_frames(manifest, "duration", manifest.numbers("duration"), "seconds", SAMPLE_RATE)
    builder = CorpusBuilder(
        path=path, where=where, ids=columns["id"], frames=frames, texts=columns.get("text")
    )
    small = {name: columns[name] for name in _SMALL_FIELDS if name in columns}
    custom |= shar.fields_of(path, columns["id"])
    builder.columns = Columns.of_small(small).beside(Columns.of_small(custom))
    if options.input_column is not None:
        require_choice("input_column of cuts", options.input_column, ("recording", "features"))
    storage = {item.storage for item in items}
    held = (x for x in ("recording", "features") if _in_shar(items, x))
    tars = {x: tar for x in held if (tar := shar.tar_of(path, x, columns["id"][0]))}
    if tars:
        field = options.input_column or next(iter(tars))
        if (tar := tars.get(field)) is None:
            raise WorkbenchError(f"{path} has no tar of {field} beside it")
        builder.source = shar.source_of(tar, columns["id"])
        if isinstance(builder.source, ShardAudio):
            builder.source = dataclasses.replace(builder.source, **_parts(manifest))
        else:
            builder.frames = np.where(columns["storage"] == "shar", manifest.counts("frames"), 0)
        if len(tars) > 1 and not options.input_column:
            builder.notes.append(_BOTH)
        return builder.finish()
    if "refusal" in columns:
        columns["refusal"][columns["refusal"] == _IN_SHAR] = f"the Shar tar of {path} is missing"
    locator = Locator.near(path.parent, options)
    if storage == {"numpy_files"} and options.input_column != "recording":
        spans = zip(items, manifest.counts("frames").astype(int).tolist(), strict=True)
        ranges = (f"{x.matrix}[{x.first}:{x.first + frames - 1}]" for x, frames in spans)
        builder.source = StoredMatrices(strings(ranges), locator)
        builder.frame_shift = items[0].shift
        builder.frames = manifest.counts("frames")
    elif storage and storage <= set(_LILCOM) and _wants_lilcom(items[0], locator, options, builder):
        builder.frames = manifest.counts("frames")
        firsts = columns.get("first", 0 * builder.frames).astype(np.int64)
        keys = columns.get("key", np.zeros_like(columns["id"]))
        counts = builder.frames.astype(np.int64)
        builder.source = LilcomMatrices(columns["matrix"], locator, keys, firsts, counts)
    elif options.input_column == "features":
        raise WorkbenchError(f"not every cut of {path} has NumPy or lilcom features outside HDF5")
    elif "audio" in columns or "refusal" in columns:
        entries = columns.get("audio", np.zeros_like(columns["id"]))
        builder.source = StoredAudio(
            entries, locator, refusals=columns.get("refusal"), **_parts(manifest)
        )
    return builder.finish()


def _parts(manifest: Manifest) -> dict[str, Any]:
    """The fields of `Clips` that say what to take of each recording."""
    names = {"start": "starts", "seconds": "seconds", "channel": "channels", "speed": "speeds"}
    names |= {"before": "silence_before", "after": "silence_after"}
    return {
        field: manifest.numbers(name, least=-1 if name == "channel" else 0)
        for name, field in names.items()
        if name in manifest.columns
    }


def _in_shar(items: list[_Item], field: str) -> bool:
    return any(x.storage == "shar" if field == "features" else x.in_shar for x in items)


def _wants_lilcom(first: _Item, locator: Locator, options: Options, builder: CorpusBuilder) -> bool:
    """Cuts that have both are read as audio, unless only their features are at hand."""
    if options.input_column:
        return options.input_column == "features"
    if not first.audio or first.refusal:
        return True
    if is_command(first.audio) or not locator.holds(first.audio):
        usable = is_command(first.audio) and options.allow_commands
        return not usable and locator.holds(first.matrix)
    builder.notes.append(_BOTH)
    return False


def _custom_fields(values: list[Any]) -> dict[str, Column | None]:
    records = [value if isinstance(value, dict) else {} for value in values] if any(values) else []
    keys = itertools.islice(dict.fromkeys(itertools.chain.from_iterable(records)), _MOST_CUSTOM)
    return {key: of_values([record.get(key) for record in records]) for key in keys}


def _recordings(supervisions: Path) -> dict[object, _Record]:
    """The recordings that Lhotse's recipes write beside a file of supervisions."""
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    rely_on(path)
    if path == supervisions or ".jsonl" not in path.suffixes or not path.is_file():
        return {}
    return {record.id: record for records in _decoded(path) for record in records}


def _item(record: _Record, recordings: dict[object, _Record]) -> _Item:
    if record.tracks:
        return _mixed(record)
    if record.duration is None:
        raise ValueError("it has no duration")
    text = record.text
    if spoken := record.supervisions:
        text = spoken[0].text if len(spoken) == 1 else _joined((s.start, s.text) for s in spoken)
    item = _Item(record.id, record.duration, text, record.start, record.duration)
    first = spoken[0] if spoken else record
    item.speaker, item.language, item.gender = first.speaker, first.language, first.gender
    both = isinstance(first.custom, dict) and isinstance(record.custom, dict)
    item.custom = first.custom | record.custom if both else record.custom or first.custom
    if record.features:
        _add_features(item, record.features)
    recording = record if record.sources else record.recording
    if recording := recording or recordings.get(record.recording_id):
        _add_audio(item, recording, record.channel)
    return item


def _joined(texts: Iterable[tuple[float, str | None]]) -> str | None:
    """Texts in the order of their start times."""
    said = [text for _, text in sorted(texts, key=operator.itemgetter(0)) if text is not None]
    return " ".join(said) if said else None


def _add_features(item: _Item, features: _Features) -> None:
    shift = features.frame_shift
    kind, folder, key = features.storage_type, features.storage_path or "", features.storage_key
    if kind != "numpy_files" or not shift:
        item.refusal = _IN_SHAR if kind == "shar" else f"its features are {kind}, {_RENDER}"
    if kind not in ("numpy_files", "shar", *_LILCOM) or not shift:
        return
    item.storage, item.shift = kind, shift
    item.first = round((item.start - features.start) / shift)
    item.frames = min(int(item.duration / shift + 0.5), features.num_frames - item.first)
    if kind == "lilcom_chunky" and not _CHUNKS.fullmatch(key):
        raise ValueError(f"its storage_key is {key!r:.40}")
    item.matrix, item.key = (
        (folder, key) if kind == "lilcom_chunky" else (os.path.join(folder, key), "")
    )


def _add_audio(item: _Item, recording: _Record, channel: int | list[int] | None) -> None:
    wanted, sources = [channel] if isinstance(channel, int) else channel, recording.sources
    if wanted and len(sources) > 1:
        sources = tuple(s for s in sources if not set(wanted).isdisjoint(s.channels))
    source, item.refusal = sources[0], ""
    item.audio = f"{source.source} |" if source.type == "command" else source.source
    if wanted and len(wanted) == 1 and len(source.channels) > 1:
        item.channel = source.channels.index(wanted[0])
    for transform in recording.transforms or ():
        if transform.name == "Speed":
            item.speed *= float(transform.kwargs["factor"])
            if not 0.1 <= item.speed <= 10:
                raise ValueError(f"its speed is {item.speed}")
        elif transform.name != "Resample":
            item.refusal = f"it has a {transform.name} transform, {_RENDER}"
    if len(sources) > 1 or source.type not in ("file", "command", "url"):
        item.audio = ""
        item.refusal = f"its audio is in memory or in several files, {_RENDER}"
    if source.type == "shar":
        item.in_shar, item.refusal = True, _IN_SHAR


def _mixed(record: _Record) -> _Item:
    """A mixed cut lasts until its last track ends. One with only padding added can be loaded."""
    parts = [(track, _item(track.cut, {})) for track in record.tracks]
    duration = round(max(track.offset + item.duration for track, item in parts), 8)
    real = [(t.offset, item) for t, item in parts if "PaddingCut" not in (t.type, t.cut.type)]
    if len(real) != 1 or not real[0][1].audio:
        text = _joined((offset, item.text) for offset, item in real)
        return _Item(record.id, duration, text, refusal=f"it is a mixture of cuts, {_RENDER}")
    offset, item = real[0]
    item.before += offset
    item.after += max(0.0, duration - offset - item.duration)
    item.id, item.duration, item.storage = record.id, duration, ""
    return item
