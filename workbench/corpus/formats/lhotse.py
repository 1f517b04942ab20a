"""Lhotse manifests: cuts, supervisions and recordings."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.arrays import strings
from workbench.corpus.columns import Column, Columns, of_values
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import shar
from workbench.corpus.formats.guess.channels import take_channels
from workbench.corpus.formats.guess.targets import (
    choice_among,
    is_sentence,
    is_translation,
    may_be_translated,
)
from workbench.corpus.formats.lhotse_items import ALL, IN_SHAR, LILCOM, Item, Record, item_of
from workbench.corpus.formats.supervisions import custom_texts
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.lengths import to_frames
from workbench.corpus.manifests.manifest import Manifest, column_of
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.shard_sources import ShardAudio
from workbench.corpus.manifests.sources import LilcomMatrices, StoredAudio, StoredMatrices
from workbench.errors import WorkbenchError, plural, require_choice, some
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.storage.jsonl import line_of, records_in
from workbench.storage.lines import blocks
from workbench.storage.watching import rely_on
from workbench.units import SAMPLE_RATE

Where = Callable[[int], str]
_CUTS = ("MonoCut", "MultiCut", "PaddingCut", "Cut")


_SMALL_FIELDS = ("speaker", "language", "gender")
_TEXT_FIELDS = ("id", "text", "audio", "refusal", "storage", "matrix", "key", *_SMALL_FIELDS)
_BOTH = Message(
    "its audio is loaded; for its stored features, pass ", Option("input_column", "features")
)
_MOST_CUSTOM = 200
_SAMPLED = 100
_DECODER = msgspec.json.Decoder(Record, strict=False)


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


def _decoded(path: Path) -> Iterator[list[Record]]:
    done = 0
    for number, block in progress(blocks(path), "Reading megabytes of cuts"):
        try:
            records = _DECODER.decode_lines(block)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            plain = records_in(path, number, block)
            records = _converted(plain, lambda row: line_of(path, row), done)
        done += len(records)
        yield records


def _converted(records: list[dict[str, Any]], where: Where, first: int = 0) -> list[Record]:
    typed = []
    for row, record in enumerate(records, first):
        try:
            typed.append(msgspec.convert(record, Record, strict=False))
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise _malformed(where(row), error) from error
    return typed


def _malformed(place: str, error: Exception) -> WorkbenchError:
    return WorkbenchError(
        f"{place}: not a Lhotse cut, supervision or recording ({error}); write the manifest again"
    )


def _read(path: Path, parts: Iterable[list[Record]], where: Where, options: Options) -> Corpus:
    recordings, items = _recordings(path), list[Item]()
    try:
        for record in itertools.chain.from_iterable(parts):
            items.append(item_of(record, recordings, options.text_column))
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise _malformed(where(len(items)), error) from error
    # A column in which every item has the default is left out, to save its memory.
    blank, columns = Item("", math.nan), {}
    for name in Item.__struct_fields__:
        if name in ("in_shar", "shift", "named_text", "cut_through", "overlapped"):
            continue
        values = list(map(operator.attrgetter(name), items))
        if name == "custom":
            custom = _custom_fields(values)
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
    builder.took(length="duration", unit="seconds", input="recording")
    _take_inputs(builder, path, manifest, items, options)
    _take_texts(builder, path, items, options)
    if builder.source is None:
        builder.took(input="")
    elif builder.source.kind == "features":
        builder.took(input="features", length="num_frames", unit="frames")
        builder.frame_shift = _frame_shift(builder, items)
    elif "channel" in columns:
        builder.took(channel="channel, among the recording's")
    take_channels(builder, options)
    return builder.finish()


def _take_texts(builder: CorpusBuilder, path: Path, items: list[Item], options: Options) -> None:
    """From the supervisions, or from the custom field that is named."""
    offered = custom_texts(items[0].custom) if items else {}
    taken = None if builder.texts is None else ALL if options.text_column == ALL else "text"
    if options.text_column and any(item.named_text is not None for item in items):
        builder.texts = column_of([item.named_text for item in items], numeric=False)
        taken = options.text_column
    likely = [x for x in offered if taken is None or "translat" in x.lower()]
    if taken and not options.text_column and (translations := _translations(items)):
        builder.caution(may_be_translated(taken, translations))
    else:
        builder.notes += choice_among(path, taken, likely, options)
    builder.took(
        target={"text": "text of its own supervisions", ALL: "text of all its supervisions"}.get(
            taken or "", taken or ""
        )
    )
    cut_through = np.flatnonzero([item.cut_through for item in items])
    if len(cut_through):
        detail = "the cut holds only a part of a supervision, so its text and audio differ"
        builder.faults = (("cut supervision", cut_through, detail),)
        builder.caution(
            f"an edge runs through a supervision in {plural(len(cut_through), 'cut')}, whose text "
            "and audio therefore differ; wb.check lists them"
        )
    if overlapped := sum(item.overlapped for item in items):
        said = f"a neighbour's supervision was left out of {plural(overlapped, 'cut')}"
        builder.notes.append(Message(f"{said}; to join all, pass ", Option("text_column", ALL)))


def _translations(items: list[Item]) -> list[str]:
    """The custom fields that have the name of one, and sentences other than the cut's own."""
    found = (
        name
        for item in items[:: len(items) // _SAMPLED + 1]
        for name, text in custom_texts(item.custom).items()
        if is_translation(name) and is_sentence(text) and text != item.text
    )
    return [*dict.fromkeys(found)]


def _frame_shift(builder: CorpusBuilder, items: list[Item]) -> float:
    if len(shifts := {item.shift for item in items if item.storage}) == 1:
        return shifts.pop()
    builder.caution(f"its features have different frame shifts: {some(sorted(shifts))} s")
    return float(np.mean([item.shift for item in items]))


def _take_inputs(
    builder: CorpusBuilder, path: Path, manifest: Manifest, items: list[Item], options: Options
) -> None:
    if options.input_column is not None:
        require_choice("input_column of cuts", options.input_column, ("recording", "features"))
    columns = manifest.columns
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
        return
    if "refusal" in columns:
        columns["refusal"][columns["refusal"] == IN_SHAR] = f"the Shar tar of {path} is missing"
    locator = Locator.near(path.parent, options)
    if storage == {"numpy_files"} and options.input_column != "recording":
        spans = zip(items, manifest.counts("frames").astype(int).tolist(), strict=True)
        ranges = (f"{x.matrix}[{x.first}:{x.first + frames - 1}]" for x, frames in spans)
        builder.source = StoredMatrices(strings(ranges), locator)
        builder.frames = manifest.counts("frames")
    elif storage and storage <= set(LILCOM) and _wants_lilcom(items[0], locator, options, builder):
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


def _parts(manifest: Manifest) -> dict[str, Any]:
    """The fields of `Clips` that say what to take of each recording."""
    names = {"start": "starts", "seconds": "seconds", "channel": "channels", "speed": "speeds"}
    names |= {"before": "silence_before", "after": "silence_after"}
    return {
        field: manifest.numbers(name, least=-1 if name == "channel" else 0)
        for name, field in names.items()
        if name in manifest.columns
    }


def _in_shar(items: list[Item], field: str) -> bool:
    return any(x.storage == "shar" if field == "features" else x.in_shar for x in items)


def _wants_lilcom(first: Item, locator: Locator, options: Options, builder: CorpusBuilder) -> bool:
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


def _recordings(supervisions: Path) -> dict[object, Record]:
    """The recordings that Lhotse's recipes write beside a file of supervisions."""
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    rely_on(path)
    if path == supervisions or ".jsonl" not in path.suffixes or not path.is_file():
        return {}
    return {record.id: record for records in _decoded(path) for record in records}
