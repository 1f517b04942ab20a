"""Lhotse manifests: cuts, supervisions and recordings."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import CUT_SUPERVISION
from workbench.corpus.resolver import small_fields, targets, units
from workbench.corpus.resolver.channels import take_channels
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.inputs import files_at
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, plural, require_choice, some
from workbench.formats import shar
from workbench.formats.json_tables import DECODE_ERRORS, column_from, fields_of, line_of, records_in
from workbench.formats.lhotse_items import ALL, IN_SHAR, LILCOM, Item, Record, item_of
from workbench.formats.lhotse_texts import custom_texts
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.storage.lines import blocks
from workbench.storage.paths import Locator, is_command
from workbench.storage.watching import rely_on

Where = Callable[[int], str]
_CUTS = ("MonoCut", "MultiCut", "PaddingCut", "Cut")
#: The fields of an `Item` that say what to take of its recording, by their names in a `Location`.
_PARTS = {name: name for name in ("start", "seconds", "channel", "speed")}
_PARTS |= {"silence_before": "before", "silence_after": "after"}
_BOTH = Message(
    "its audio is loaded; for its stored features, pass ", Option("input_column", "features")
)
_SAMPLED = 100
_DECODER = msgspec.json.Decoder(Record, strict=False)
_BLANK = Item("", -1)


def is_lhotse(record: dict[str, Any]) -> bool:
    if "supervisions" in record or "tracks" in record or record.get("type") in _CUTS:
        return True
    supervision = {"recording_id", "start", "duration", "id"} <= record.keys()
    has_audio = not record.keys().isdisjoint(("audio_filepath", "wav", "audio", "path"))
    return (supervision and not has_audio) or {"sources", "sampling_rate"} <= record.keys()


def read_jsonl(path: Path, options: Options) -> Corpus:
    return _read(path, _decoded(path), functools.partial(line_of, path), options)


def read_list(path: Path, records: list[dict[str, Any]], where: Where, options: Options) -> Corpus:
    return _read(path, [_converted(records, where)], where, options)


def _decoded(path: Path) -> Iterator[list[Record]]:
    done = 0
    for number, block in progress(blocks(path), "Reading megabytes of cuts"):
        try:
            records = _DECODER.decode_lines(block)
        except DECODE_ERRORS:
            plain = records_in(path, number, block)
            records = _converted(plain, functools.partial(line_of, path), done)
        done += len(records)
        yield records


def _converted(records: list[dict[str, Any]], where: Where, first: int = 0) -> list[Record]:
    typed = []
    for row, record in enumerate(records, first):
        try:
            typed.append(msgspec.convert(record, Record, strict=False))
        except DECODE_ERRORS as error:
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
    manifest = Manifest(pa.table({"duration": _field(items, "duration", always=True)}), path, where)
    lengths = units.to_frames(manifest, "duration", manifest.numbers("duration"), "seconds", 0)
    ids = tables.as_text(_field(items, "id", always=True))
    draft = Draft(path=path, where=where, ids=ids, lengths=lengths)
    draft.columns = _columns(path, items, ids)
    _take_inputs(draft, path, items, manifest, options)
    _take_texts(draft, path, items, options)
    if draft.inputs is not None and draft.inputs.kind == "features":
        draft.record(input="features", length="num_frames", unit="frames")
        draft.frame_shift = _frame_shift(draft, items)
    else:
        draft.record(input="recording" if draft.inputs else "", length="duration", unit="seconds")
    take_channels(draft, options)
    return draft.finish()


def _field(items: list[Item], name: str, *, always: bool = False) -> Column | None:
    """None if every item has the default, to save its memory."""
    values = list(map(operator.attrgetter(name), items))
    is_blank = not always and values.count(getattr(_BLANK, name)) == len(values)
    return None if is_blank else column_from(values, levels=1)


def _columns(path: Path, items: list[Item], ids: Column) -> dict[str, Column | None]:
    usual = {name: _field(items, name) for name in ("speaker", "language", "gender")}
    fields = {
        name: tables.as_text(own)
        for name, own in usual.items()
        if own and not pa.types.is_nested(own.type)
    }
    custom = [item.custom if isinstance(item.custom, dict) else {} for item in items]
    others = (fields_of(custom, levels=1) if any(custom) else {}) | shar.fields_of(path, ids)
    return small_fields.all_kept(fields | {k: own for k, own in others.items() if k not in fields})


def _take_texts(draft: Draft, path: Path, items: list[Item], options: Options) -> None:
    """From the supervisions, or from the custom field that is named."""
    texts, taken = _field(items, "text"), ALL if options.text_column == ALL else "text"
    if options.text_column and _field(items, "named_text"):
        texts, taken = _field(items, "named_text"), options.text_column
    if texts:
        draft.texts = tables.as_text(texts)
        labels = {"text": "text of its own supervisions", ALL: "text of all its supervisions"}
        draft.record(target=labels.get(taken, taken))
    translations = _translations(items) if texts and not options.text_column else []
    if translations:
        draft.warn(targets.may_be_translated(taken, translations))
    else:
        offered = custom_texts(items[0].custom) if items else {}
        likely = [name for name in offered if not texts or "translat" in name.lower()]
        draft.notes += targets.choice_among(
            path, taken if texts else None, likely, options.text_column
        )
    cut_through = np.array([item.cut_through for item in items])
    if cut_through.any():
        draft.mark(cut_through, CUT_SUPERVISION)
        draft.warn(
            f"an edge runs through a supervision in {plural(cut_through.sum(), 'cut')}, whose text "
            "and audio therefore differ; wb.check lists them"
        )
    overlapped = sum(item.overlapped for item in items)
    if overlapped:
        note = f"a neighbour's supervision was left out of {plural(overlapped, 'cut')}"
        draft.notes.append(Message(f"{note}; to join all, pass ", Option("text_column", ALL)))


def _translations(items: list[Item]) -> list[str]:
    """The custom fields that have the name of one, and sentences other than the cut's own."""
    found = (
        name
        for item in items[:: len(items) // _SAMPLED + 1]
        for name, text in custom_texts(item.custom).items()
        if targets.is_translation(name) and targets.is_sentence(text) and text != item.text
    )
    return [*dict.fromkeys(found)]


def _frame_shift(draft: Draft, items: list[Item]) -> float:
    shifts = {item.shift for item in items if item.storage}
    if len(shifts) == 1:
        return shifts.pop()
    draft.warn(f"its features have different frame shifts: {some(sorted(shifts))} s")
    return float(np.mean([item.shift for item in items]))


def _take_inputs(
    draft: Draft, path: Path, items: list[Item], manifest: Manifest, options: Options
) -> None:
    asked = options.input_column
    if asked is not None:
        require_choice("input_column of cuts", asked, ("recording", "features"))
    storage = {item.storage for item in items}
    in_shar = {"recording": any(item.in_shar for item in items), "features": "shar" in storage}
    tars = {
        x: shar.tar_of(path, x, str(items[0].id)) for x, is_there in in_shar.items() if is_there
    }
    tars = {field: tar for field, tar in tars.items() if tar}
    if tars:
        tar = tars.get(asked or next(iter(tars)))
        if tar is None:
            raise WorkbenchError(f"{path} has no tar of {asked} beside it")
        draft.inputs = shar.files_of(tar, draft.ids)
        draft.notes += [_BOTH] if len(tars) > 1 and not asked else []
    else:
        _take_files(draft, path, items, storage, options)
    if draft.audio:
        parts = {column: _field(items, name) for column, name in _PARTS.items()}
        given = manifest.changed(table=tables.updated(None, parts))
        for name in given.fields:  # which refuses a negative time
            given.numbers(name, least=-1 if name == "channel" else 0)
        draft.inputs = draft.audio.with_where(**parts, tracks=_field(items, "tracks"))
        draft.record(channel="channel, among the recording's" if parts["channel"] else "")
    elif draft.inputs:
        frames = manifest.with_field(
            "num_frames", column_from([item.frames or 0 for item in items]), ""
        )
        draft.lengths = frames.counts("num_frames")


def _take_files(
    draft: Draft, path: Path, items: list[Item], storage: set[str], options: Options
) -> None:
    locator = options.locator(path.parent)
    if storage == {"numpy_files"} and options.input_column != "recording":
        ranges = [f"{x.matrix}[{x.first}:{x.first + (x.frames or 0) - 1}]" for x in items]
        draft.inputs = files_at(column_from(ranges), locator, "features")
    elif storage <= set(LILCOM) and _wants_lilcom(draft, items[0], locator, options):
        draft.inputs = files_at(
            _field(items, "matrix", always=True), locator, "features"
        ).with_where(
            lilcom=np.ones(len(items), bool),
            chunks=_field(items, "key"),
            first_frame=_field(items, "first"),
            frames=_field(items, "frames"),
        )
    elif options.input_column == "features":
        raise WorkbenchError(f"not every cut of {path} has NumPy or lilcom features outside HDF5")
    elif any(item.audio or item.refusal for item in items):
        refusals = _field(items, "refusal")
        if refusals:
            missing = f"the Shar tar of {path} is missing"
            refusals = tables.coded(pc.if_else(pc.equal(refusals, IN_SHAR), missing, refusals))
        draft.inputs = files_at(_field(items, "audio", always=True), locator, "audio").with_where(
            refusal=refusals
        )


def _wants_lilcom(draft: Draft, first: Item, locator: Locator, options: Options) -> bool:
    """Cuts that have both are read as audio, unless only their features are at hand."""
    if options.input_column:
        return options.input_column == "features"
    if not first.audio or first.refusal:
        return True
    if is_command(first.audio) or not locator.holds(first.audio):
        usable = is_command(first.audio) and options.allow_commands
        return not usable and locator.holds(first.matrix)
    draft.notes.append(_BOTH)
    return False


def _recordings(supervisions: Path) -> dict[object, Record]:
    """The recordings that Lhotse's recipes write beside a file of supervisions."""
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    rely_on(path)
    if path == supervisions or ".jsonl" not in path.suffixes or not path.is_file():
        return {}
    return {record.id: record for records in _decoded(path) for record in records}
