"""Kaldi data directories, script files and archives, and ESPnet2's shape files."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Reals
from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import Origin
from workbench.corpus.notes import assumed
from workbench.corpus.resolver import small_fields, units
from workbench.corpus.resolver.channels import ChannelField, take_channels
from workbench.corpus.resolver.draft import Draft, with_small_fields
from workbench.corpus.resolver.inputs import files_at
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.sentences import corpus_of_sentences
from workbench.corpus.resolver.targets import choice_among
from workbench.corpus.sources import Kind
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, some
from workbench.formats.cells import read_keyed
from workbench.progress import progress
from workbench.storage.kaldi import scan_archive
from workbench.storage.lines import read_rows
from workbench.storage.paths import Locator, is_command
from workbench.storage.reading import names_in, present
from workbench.units import SAMPLE_RATE, USUAL_SHIFT

#: Files of lengths, the most exact first.
_LENGTH_FILES = {"utt2num_frames": "frames", "utt2num_samples": "samples", "utt2dur": "seconds"}
_SCRIPTS: dict[str, Kind] = {"wav.scp": "audio", "feats.scp": "features"}
_COLUMN_FILE = re.compile(r"(utt|spk)2(?!utt$|dur$|num_)([A-Za-z_]+)")
_COLUMN_NAMES = {"spk": "speaker", "lang": "language"}
#: Files that can say which items a data directory holds, in order of authority.
LISTS = ("feats.scp", "segments", "wav.scp", *_LENGTH_FILES)
SHAPES = ("speech_shape", "feats_shape", "speech_mix_shape", "src_text_shape", "text_shape")
_TEXT_FILE = re.compile(r"(\w+_)?text(?!_shape)([._].+)?|transcripts?|trans")
_RENAMED_LIST = re.compile(r"utt2(dur|num_frames|num_samples)(?![a-z])|^segments(?=\.\d+$)")


def kind_of(path: Path) -> str:
    """The usual name of a list, which may be a job's share such as ``utt2dur.3``."""
    name = path.name.removesuffix(".gz")
    match = _RENAMED_LIST.search(name)
    return match[0] if match else name


def read_transcripts(path: Path, _options: Options) -> Corpus:
    """A data directory's ``text``, as sentences for a language model."""
    lines = read_keyed(path)
    corpus = corpus_of_sentences(path, lines.texts("value"), None, ("what follows each id", ""))
    return with_small_fields(
        corpus.with_table(id=lines.texts("id")), _columns(path.parent, lines.texts("id"))
    )


def read_directory(path: Path, options: Options) -> Corpus:
    """A data directory, one of its lists with the rest as companions, or a lone script file."""
    listing = present(path, *LISTS) if path.is_dir() else path
    if listing is None:
        raise WorkbenchError(f"{path} is not a Kaldi data directory: it has no {some(LISTS)}")
    folder = listing.parent
    if kind_of(listing) == "wav.scp":
        listing = present(folder, "segments") or listing
    name, items, locator = kind_of(listing), read_keyed(listing), options.locator(folder)
    ids = recordings = items.texts("id")
    draft = Draft(path=path, ids=ids, lengths=np.full(len(ids), np.nan), where=items.where)
    spans = None
    if name == "segments":
        spans, recordings = _take_segments(draft, items, locator)
    elif name in _LENGTH_FILES:
        _fill_lengths(draft, items, name, options)
    else:
        _take_script(draft, items, locator)
    if name not in _LENGTH_FILES and listing.name.removesuffix(".gz") in LISTS:
        _take_declared_lengths(draft, folder, options, are_segments=spans is not None)
    if spans is not None:
        if not draft.origin.length:
            draft.record(length="segments", unit="seconds")
        draft.lengths = np.where(np.isnan(draft.lengths), spans, draft.lengths)
    has_companions = name in LISTS
    draft.columns = _columns(folder, ids) if has_companions else {}
    _take_texts(draft, folder, options, by_default=has_companions)
    if draft.audio is not None:
        named = has_companions and not draft.origin.channel
        take_channels(draft, options, _sides(draft, folder, recordings) if named else None)
    elif has_companions:
        _take_frame_shift(draft, folder)
    return draft.finish()


def _take_script(draft: Draft, items: Manifest, locator: Locator) -> None:
    assert items.path is not None
    blank = tables.is_blank(items.texts("value"))
    if blank.any():
        place = items.where(int(blank.argmax()))
        raise WorkbenchError(f"{place}: expected an id and then a path or command")
    draft.inputs = files_at(items.texts("value"), locator, _SCRIPTS.get(kind_of(items.path)))
    draft.record(input=items.path.name)


def _take_segments(draft: Draft, items: Manifest, locator: Locator) -> tuple[Reals, Column]:
    """Give the draft its audio. Returns each segment's length in frames, and its recording."""
    assert items.folder is not None
    counts = np.asarray(pc.list_value_length(pc.utf8_split_whitespace(items.texts("value"))))
    items.refuse(
        (counts < 3) | (counts > 4),
        "value",
        "after its id, a segment has a recording, start and end",
    )
    segments = _split(items, ("recording", "start", "end", "channel"))
    recordings = segments.texts("recording")
    starts, ends = segments.numbers("start"), segments.numbers("end", least=-1)
    ends = np.where(ends == -1, np.nan, ends)  # to the end of the recording
    segments.refuse(ends < starts, "end", "it must not come before the start")
    durations = present(items.folder, "reco2dur") if np.isnan(ends).any() else None
    if durations:
        ends = np.where(
            np.isnan(ends), np.maximum(starts, _numbers_of(recordings, read_keyed(durations))), ends
        )
    script = present(items.folder, "wav.scp")
    if script:
        listed = read_keyed(script)
        if len(listed) and not len(items):
            raise WorkbenchError(
                f"{items.path} is empty, though {script.name} lists recordings; write it again, "
                "or delete it to read each recording as one item"
            )
        audio = files_at(_texts_of(recordings, listed), locator, "audio")
        draft.inputs = audio.with_where(start=starts, seconds=ends - starts)
        draft.record(input="wav.scp and segments")
        if (counts == 4).any():
            channels = tables.column_of(segments.counts("channel")).cast(pa.int64())
            draft.inputs = draft.inputs.with_where(channel=channels)
            draft.record(channel="the fifth column of segments, counted from 0")
    return units.to_frames(segments, "end", ends - starts, "seconds", SAMPLE_RATE), recordings


def _split(lines: Manifest, names: tuple[str, ...], separator: str | None = None) -> Manifest:
    """The parts of each line's value, under these names."""
    values = lines.texts("value")
    parts = pc.split_pattern(values, separator) if separator else pc.utf8_split_whitespace(values)
    padded = pc.list_slice(parts, 0, len(names), return_fixed_size_list=True)
    columns = {name: pc.list_element(padded, at) for at, name in enumerate(names)}
    return lines.changed(table=pa.table({"id": lines.texts("id"), **columns}))


def _texts_of(ids: Column, lines: Manifest, name: str = "value") -> Column:
    """For each id, what a list has for it; empty if nothing."""
    return tables.as_text(tables.looked_up(ids, lines.texts("id"), lines.texts(name)))


def _numbers_of(ids: Column, lines: Manifest, values: Reals | None = None) -> Reals:
    """For each id, the one of `values`, or else the number, that a list has for it; or NaN."""
    column = tables.column_of(lines.numbers("value") if values is None else values)
    return tables.to_reals(tables.looked_up(ids, lines.texts("id"), column))


def _take_declared_lengths(
    draft: Draft, folder: Path, options: Options, *, are_segments: bool
) -> None:
    names = list(_LENGTH_FILES)
    if draft.audio is not None:
        names = names if _frame_shift(folder) in (None, USUAL_SHIFT) else names[1:]
        names += [] if are_segments else ["reco2dur"]
    elif draft.inputs and not np.isnan(units.sampled_frames(draft.inputs, np.ones(1, bool))[0]):
        # Stored features need not have 100 frames a second, so their headers outrank durations.
        names = names[:1]
    for name in names:
        path = present(folder, name) if np.isnan(draft.lengths).any() else None
        if path:
            _fill_lengths(draft, read_keyed(path), name, options)


def _fill_lengths(draft: Draft, lines: Manifest, name: str, options: Options) -> None:
    """Give the items that have no length yet the one in a list such as ``utt2dur``."""
    unit, rate = options.unit or _LENGTH_FILES.get(name, "seconds"), 0
    note = assumed(f"lengths come from {name}, in {unit}", "unit")
    if unit == "samples":
        rate = options.sample_rate or draft.first_rate() or SAMPLE_RATE
        note = assumed(
            f"lengths come from {name}, in samples at {rate:,} Hz", "unit", "sample_rate"
        )
    values = lines.numbers("value", whole=unit not in ("seconds", "minutes"))
    frames = _numbers_of(draft.ids, lines, units.to_frames(lines, "value", values, unit, rate))
    draft.lengths = np.where(np.isnan(draft.lengths), frames, draft.lengths)
    if not draft.origin.length:
        draft.record(length=name, unit=unit, sample_rate=rate)
    draft.notes.append(note)


def _take_texts(draft: Draft, folder: Path, options: Options, *, by_default: bool) -> None:
    """ESPnet keeps each language and each normalisation in a file such as ``text.lc.rm.de``."""
    files = sorted({name.removesuffix(".gz") for name in names_in(folder)})
    offered = [name for name in files if _TEXT_FILE.fullmatch(name) and present(folder, name)]
    wanted = (options.text_column, "text" if by_default else None)
    path = present(folder, *(name for name in wanted if name in files))
    if path:
        lines = read_keyed(path)
        draft.texts = _texts_of(draft.ids, lines)
        draft.record(target=path.name.removesuffix(".gz"))
        if draft.path == folder and len(lines) > len(draft):
            counts = f"{path.name} has {len(lines):,} lines, but only {len(draft):,} items"
            draft.warn(f"{counts} have an input; the rest are left out")
    draft.notes += choice_among(folder, draft.origin.target or None, offered, options.text_column)


def _sides(draft: Draft, folder: Path, recordings: Column) -> ChannelField | None:
    """The side of the call that each recording is. A command has chosen that already."""
    path = present(folder, "reco2file_and_channel")
    if path is None or not draft.audio or is_command(draft.audio.location(0).path):
        return None
    sides = _split(read_keyed(path), ("file", "channel"))
    return ChannelField(path.name, _texts_of(recordings, sides, "channel"), first=1)


def _take_frame_shift(draft: Draft, folder: Path) -> None:
    if draft.inputs is None and draft.origin.unit != "frames":
        return
    draft.frame_shift = _frame_shift(folder)
    path = present(folder, "utt2dur") if draft.frame_shift is None else None
    if path:
        with contextlib.suppress(WorkbenchError):  # a list that is not used need not be sound
            draft.seconds = _numbers_of(draft.ids, read_keyed(path))


def _frame_shift(folder: Path) -> float | None:
    path = present(folder, "frame_shift")
    if path is None:
        return None
    written = "".join(read_rows(path)).strip()
    with contextlib.suppress(ValueError):
        if 0 < float(written) <= 1:
            return float(written)
    raise WorkbenchError(f"{path} holds {written!r:.40}; write the seconds of a frame, as 0.01")


def _columns(folder: Path, ids: Column) -> dict[str, Column | None]:
    """A column for each ``utt2NAME``, and through the speakers for each ``spk2NAME``."""
    files = {name.removesuffix(".gz") for name in names_in(folder)}
    columns: dict[str, Column | None] = {}
    keys = {"utt": ids}
    for file in sorted(files, key=lambda name: (name != "utt2spk", name)):
        match = _COLUMN_FILE.fullmatch(file)
        path = present(folder, file) if match and match[1] in keys else None
        if match is None or path is None:
            continue
        usual = _COLUMN_NAMES.get(match[2])
        try:
            values = _texts_of(keys[match[1]], read_keyed(path))
        except WorkbenchError:
            if usual:
                raise
            continue  # it is no list of text
        if file == "utt2spk":
            keys["spk"] = values
        columns[usual or match[2]] = values if usual else small_fields.kept(values, untyped=True)
    return columns


def read_archive(path: Path, _options: Options) -> Corpus:
    matrices = list(progress(scan_archive(str(path)), "Reading headers"))
    entries = tables.column_of([f"{path.name}:{offset}" for _, offset, _ in matrices])
    return Draft(
        path=path,
        ids=tables.column_of([key for key, _, _ in matrices]),
        lengths=np.array([rows for _, _, rows in matrices], np.float64),
        inputs=files_at(entries, Locator.within(path.parent), "features"),
        origin=Origin(input=path.name),
    ).finish()


def read_shapes(path: Path, options: Options) -> Corpus:
    """ESPnet2's statistics: ``id length`` or ``id length,width`` on each line."""
    in_folder = filter(None, (_shape_file(path, name) for name in SHAPES))
    listing = path if path.is_file() else next(in_folder, None)
    if listing is None:
        raise WorkbenchError(f"{path} has no shape file, such as {SHAPES[0]}")
    shapes = _split(read_keyed(listing), ("length", "width"), ",")
    ids, lengths = shapes.texts("id"), shapes.numbers("length")
    if "text" in listing.name:
        unit = "tokens"
    else:
        unit = units.unit_of_shapes(lengths, shapes.numbers("width"))
    unit = options.unit or unit
    rate = (options.sample_rate or SAMPLE_RATE) if unit == "samples" else 0
    draft = Draft(
        path=path,
        ids=ids,
        lengths=units.to_frames(shapes, "length", lengths, unit, rate),
        unit="tokens" if unit == "tokens" else "frames",
        columns=_columns(listing.parent, ids),
        where=shapes.where,
        origin=Origin(length=listing.name, unit=unit, sample_rate=rate),
    )
    if rate:
        draft.notes.append(
            assumed(f"{listing.name} was read as samples at {rate:,} Hz", "unit", "sample_rate")
        )
    elif options.unit is None:
        draft.notes.append(assumed(f"{listing.name} was read as {unit}", "unit"))
    if listing.name.startswith("text_shape"):
        text = None
    else:
        text = _shape_file(listing.parent, "text_shape")
    if text:
        targets = _split(read_keyed(text), ("length",), ",")
        draft.target_lengths = np.nan_to_num(
            _numbers_of(ids, targets, targets.counts("length"))
        ).astype(np.int64)
        draft.record(target=text.name)
        draft.notes.append(f"target lengths come from {text.name}")
    return draft.finish()


def _shape_file(folder: Path, name: str) -> Path | None:
    """Training reads the file that is named after its token type, so that one comes first."""
    return present(folder, *(f"{name}.{kind}" for kind in ("bpe", "char", "word", "phn")), name)
