"""Kaldi data directories, script files and archives, and ESPnet2's shape files."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Reals, Strings, strings
from workbench.corpus.columns import Column, Columns, of_cells
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess.channels import take_channels
from workbench.corpus.formats.guess.inputs import names_audio
from workbench.corpus.formats.guess.targets import choice_among
from workbench.corpus.formats.guess.units import unit_of_shapes
from workbench.corpus.manifests.builder import CorpusBuilder, alerted, assumed, text_corpus
from workbench.corpus.manifests.lengths import first_rate, to_frames
from workbench.corpus.manifests.manifest import Manifest, by_line
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.sources import StoredAudio, StoredMatrices
from workbench.corpus.origin import Origin
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, some
from workbench.progress import progress
from workbench.storage.kaldi import scan_archive
from workbench.storage.lines import read_keyed, read_rows
from workbench.storage.watching import rely_on
from workbench.units import SAMPLE_RATE, USUAL_SHIFT

#: Files of lengths, the most exact first.
_LENGTH_FILES = {"utt2num_frames": "frames", "utt2num_samples": "samples", "utt2dur": "seconds"}
_COLUMN_FILE = re.compile(r"(utt|spk)2(?!utt$|dur$|num_)([A-Za-z_]+)")
_COLUMN_NAMES = {"spk": "speaker", "lang": "language"}
#: Files that can say which items a data directory holds, in order of authority.
LISTS = ("feats.scp", "segments", "wav.scp", *_LENGTH_FILES)
SHAPES = ("speech_shape", "feats_shape", "speech_mix_shape", "src_text_shape", "text_shape")
_TEXT_FILE = re.compile(r"(\w+_)?text(?!_shape)([._].+)?|transcripts?|trans")
_RENAMED_LIST = re.compile(r"utt2(dur|num_frames|num_samples)(?![a-z])|^segments(?=\.\d+$)")


def present(folder: Path, *names: str) -> Path | None:
    """The first of these files that `folder` holds, gzipped or not."""
    for path in (f"{folder}/{name}{ending}" for name in names for ending in ("", ".gz")):
        rely_on(path)
        if os.path.isfile(path):
            return Path(path)
    return None


def kind_of(path: Path) -> str:
    """The usual name of a list, which may be a job's share such as ``utt2dur.3``."""
    name = path.name.removesuffix(".gz")
    return match[0] if (match := _RENAMED_LIST.search(name)) else name


def read_transcripts(path: Path, _options: Options) -> Corpus:
    """A data directory's ``text``, as sentences for a language model."""
    ids = (manifest := _keyed(path)).texts("id")
    sentences, columns = manifest.texts("value").tolist(), _columns(path.parent, ids)
    return text_corpus(path, sentences, None, ids, columns, fields=("what follows each id", ""))


def read_directory(path: Path, options: Options) -> Corpus:
    """A data directory, one of its lists with the rest as companions, or a lone script file."""
    listing = present(path, *LISTS) if path.is_dir() else path
    if listing is None:
        raise WorkbenchError(f"{path} is not a Kaldi data directory: it has no {some(LISTS)}")
    folder, name = listing.parent, kind_of(listing)
    if name == "wav.scp" and (segments := present(folder, "segments")):
        listing, name = segments, "segments"
    items, locator = _keyed(listing), Locator.near(folder, options)
    ids, values = items.texts("id"), items.texts("value")
    builder = CorpusBuilder(path=path, ids=ids, frames=np.full(len(ids), np.nan), where=items.where)
    spans, recordings = None, ids
    if name == "segments":
        builder.source, spans, recordings = _segments(items, folder, locator)
        builder.took(input="wav.scp and segments" if builder.source else "")
        if isinstance(builder.source, StoredAudio) and builder.source.channels is not None:
            builder.took(channel="the fifth column of segments, counted from 0")
    elif name not in _LENGTH_FILES:
        if (empty := values == "").any():
            raise WorkbenchError(
                f"{items.where(int(empty.argmax()))}: expected an id and then a path or command"
            )
        audio = name == "wav.scp" or (name != "feats.scp" and names_audio(values, locator))
        builder.source = (StoredAudio if audio else StoredMatrices)(values, locator)
        builder.took(input=listing.name)
    if name in _LENGTH_FILES:
        _fill_lengths(builder, items, name, options)
    elif listing.name.removesuffix(".gz") in LISTS:
        _declared_lengths(builder, folder, options)
    if name in LISTS:
        if spans is not None:
            if not builder.origin.length:
                builder.took(length="segments", unit="seconds")
            builder.frames = np.where(np.isnan(builder.frames), spans, builder.frames)
        builder.columns = _columns(folder, ids)
    _take_texts(builder, folder, options, by_default=name in LISTS)
    if isinstance(source := builder.source, StoredAudio):
        named = name in LISTS and source.channels is None
        take_channels(builder, options, _sides(folder, source, recordings) if named else None, 1)
    elif name in LISTS or name in _LENGTH_FILES:
        _take_frame_shift(builder, folder)
    return builder.finish()


def _take_texts(
    builder: CorpusBuilder, folder: Path, options: Options, *, by_default: bool
) -> None:
    """ESPnet keeps each language and each normalisation in a file such as ``text.lc.rm.de``."""
    assert builder.ids is not None
    rely_on(folder)
    files = sorted({name.removesuffix(".gz") for name in os.listdir(folder)})
    offered = [x for x in files if _TEXT_FILE.fullmatch(x) and present(folder, x)]
    wanted = [x for x in (options.text_column, "text" if by_default else None) if x in files]
    if path := present(folder, *filter(None, wanted)):
        manifest = _keyed(path)
        builder.texts = _join(builder.ids, manifest, manifest.texts("value"), "")
        builder.took(target=path.name.removesuffix(".gz"))
        if builder.path == folder and len(manifest) > len(builder.ids):
            counts = f"{path.name} has {len(manifest):,} lines, but only {len(builder.ids):,} items"
            builder.notes.append(alerted(folder, f"{counts} have an input; the rest are left out"))
    builder.notes += choice_among(folder, builder.origin.target or None, offered, options)


def _sides(folder: Path, audio: StoredAudio, recordings: Strings) -> tuple[str, Column] | None:
    """The side of the call that each recording is. A command has chosen that already."""
    path = present(folder, "reco2file_and_channel")
    if path is None or not len(audio) or is_command(audio.entries[0]):
        return None
    manifest = _keyed(path)
    sides = strings("".join(value.split()[1:2]) for value in manifest.texts("value").tolist())
    return path.name, _join(recordings, manifest, sides, "")


def _take_frame_shift(builder: CorpusBuilder, folder: Path) -> None:
    assert builder.ids is not None
    if builder.source is None and builder.origin.unit != "frames":
        return
    builder.frame_shift = _frame_shift(folder)
    if builder.frame_shift is None and (path := present(folder, "utt2dur")):
        with contextlib.suppress(WorkbenchError):  # a list that is not used need not be sound
            manifest = _keyed(path)
            builder.seconds = _join(builder.ids, manifest, manifest.numbers("value"), np.nan)


def _columns(folder: Path, ids: Strings) -> Columns:
    """A column for each ``utt2NAME``, and through the speakers for each ``spk2NAME``."""
    rely_on(folder)
    files = {name.removesuffix(".gz") for name in os.listdir(folder)}
    found: dict[str, Column | None] = {}
    keys = {"utt": ids}
    for file in sorted(files, key=lambda name: (name != "utt2spk", name)):
        match = _COLUMN_FILE.fullmatch(file)
        if not (match and match[1] in keys and (path := present(folder, file))):
            continue
        try:
            manifest = _keyed(path)
        except WorkbenchError:
            if match[2] in _COLUMN_NAMES:
                raise
            continue  # it is no list of text
        values = _join(keys[match[1]], manifest, manifest.texts("value"), "")
        if file == "utt2spk":
            keys["spk"] = values
        usual = _COLUMN_NAMES.get(match[2])
        found[usual or match[2]] = values if usual else of_cells(values)
    return Columns.of_small(found)


def read_archive(path: Path, _options: Options) -> Corpus:
    found = list(progress(scan_archive(str(path)), "Reading headers"))
    entries = strings(f"{path.name}:{offset}" for _, offset, _ in found)
    return CorpusBuilder(
        path=path,
        ids=strings(key for key, _, _ in found),
        frames=np.array([rows for _, _, rows in found], np.float64),
        source=StoredMatrices(entries, Locator.within(path.parent)),
        origin=Origin(input=path.name),
    ).finish()


def read_shapes(path: Path, options: Options) -> Corpus:
    """ESPnet2's statistics: ``id length`` or ``id length,width`` on each line."""
    listing = (
        path if path.is_file() else next(filter(None, (_shape(path, n) for n in SHAPES)), None)
    )
    if listing is None:
        raise WorkbenchError(f"{path} has no shape file, such as {SHAPES[0]}")
    manifest, widths = _shapes(listing)
    ids, notes = manifest.texts("id"), list[str]()
    lengths = manifest.numbers("length")
    unit = "tokens" if "text" in listing.name else unit_of_shapes(lengths, widths)
    unit, rate = options.unit or unit, options.sample_rate or SAMPLE_RATE
    if unit == "samples":
        notes.append(
            assumed(f"{listing.name} was read as samples at {rate:,} Hz", "unit", "sample_rate")
        )
    elif options.unit is None:
        notes.append(assumed(f"{listing.name} was read as {unit}", "unit"))
    builder = CorpusBuilder(
        path=path,
        ids=ids,
        frames=to_frames(manifest, "length", lengths, unit, rate),
        unit="tokens" if unit == "tokens" else "frames",
        notes=notes,
        columns=_columns(listing.parent, ids),
        where=manifest.where,
        origin=Origin(length=listing.name, unit=unit, sample_rate=rate if unit == "samples" else 0),
    )
    if not listing.name.startswith("text_shape") and (text := _shape(listing.parent, "text_shape")):
        targets, _ = _shapes(text)
        counts = _join(ids, targets, targets.counts("length"), 0)
        builder.target_lengths = np.nan_to_num(counts).astype(np.int64)
        builder.took(target=text.name)
        notes.append(f"target lengths come from {text.name}")
    return builder.finish()


def _shape(folder: Path, name: str) -> Path | None:
    """Training reads the file that is named after its token type, so that one comes first."""
    return present(folder, *(f"{name}.{kind}" for kind in ("bpe", "char", "word", "phn")), name)


def _shapes(path: Path) -> tuple[Manifest, Reals]:
    keyed = _keyed(path)
    parts = [value.split(",") for value in keyed.texts("value").tolist()]
    columns = {
        "id": keyed.texts("id"),
        "length": strings(part[0] for part in parts),
        "width": strings(part[-1] if part[1:] else "1" for part in parts),
    }
    manifest = Manifest(path, columns, keyed.where)
    return manifest, manifest.numbers("width")


def _keyed(path: Path) -> Manifest:
    ids, values, numbers = read_keyed(path)
    return Manifest(path, {"id": strings(ids), "value": strings(values)}, by_line(path, numbers))


def _join(ids: Strings, manifest: Manifest, values: NDArray[Any], absent: object) -> NDArray[Any]:
    """The value of each id, where `values` has one for each row of `manifest`."""
    keys = manifest.texts("id")
    if np.array_equal(ids, keys):
        return values
    rows = {key: row for row, key in enumerate(keys.tolist())}
    padded = np.concatenate([values, np.array([absent], values.dtype)])
    return padded[np.array([rows.get(key, -1) for key in ids.tolist()], np.int64)]


def _declared_lengths(builder: CorpusBuilder, folder: Path, options: Options) -> None:
    names = list(_LENGTH_FILES)
    if builder.source is not None and builder.source.kind == "features":
        # Stored features need not have 100 frames a second, so their headers outrank durations.
        names = names[:1] if _readable(builder.source) else names
    elif isinstance(builder.source, StoredAudio):
        names = names if _frame_shift(folder) in (None, USUAL_SHIFT) else names[1:]
        names += ["reco2dur"] if builder.source.starts is None else []
    for name in names:
        if np.isnan(builder.frames).any() and (path := present(folder, name)):
            _fill_lengths(builder, _keyed(path), name, options)


def _fill_lengths(builder: CorpusBuilder, manifest: Manifest, name: str, options: Options) -> None:
    """Give the items that have no length yet the one in a list such as ``utt2dur``."""
    assert builder.ids is not None
    unit, rate = options.unit or _LENGTH_FILES.get(name, "seconds"), SAMPLE_RATE
    said, fix = unit, ["unit"]
    if unit == "samples":
        rate = options.sample_rate or first_rate(builder.source) or SAMPLE_RATE
        said, fix = f"samples at {rate:,} Hz", ["unit", "sample_rate"]
    values = manifest.numbers("value", whole=unit not in ("seconds", "minutes"))
    frames = _join(builder.ids, manifest, to_frames(manifest, "value", values, unit, rate), np.nan)
    builder.frames = np.where(np.isnan(builder.frames), frames, builder.frames)
    if not builder.origin.length:
        builder.took(length=name, unit=unit, sample_rate=rate if unit == "samples" else 0)
    builder.notes.append(assumed(f"lengths come from {name}, in {said}", *fix))


def _readable(source: Source) -> bool:
    try:
        return not len(source) or source.header(0) is not None
    except WorkbenchError:
        return False


def _frame_shift(folder: Path) -> float | None:
    if (path := present(folder, "frame_shift")) is None:
        return None
    written = "".join(read_rows(path)).strip()
    with contextlib.suppress(ValueError):
        if 0 < (shift := float(written)) <= 1:
            return shift
    raise WorkbenchError(f"{path} holds {written!r:.40}; write the seconds of a frame, as 0.01")


def _segments(
    items: Manifest, folder: Path, locator: Locator
) -> tuple[StoredAudio | None, Reals, Strings]:
    """The audio of each segment, its length in frames, and its recording."""
    rows = [value.split() for value in items.texts("value").tolist()]
    for row, fields in enumerate(rows):
        if len(fields) not in (3, 4):
            raise items.bad(row, "value", "after its id, a segment has a recording, start and end")
    columns = {
        name: strings(fields[k] if k < len(fields) else "" for fields in rows)
        for k, name in enumerate(("recording", "start", "end", "channel"))
    }
    manifest = Manifest(items.path, columns, items.where)
    starts, ends = manifest.numbers("start"), manifest.numbers("end", least=-1)
    ends[ends == -1] = np.nan  # to the end of the recording
    if (backwards := ends < starts).any():
        raise manifest.bad(int(backwards.argmax()), "end", "it must not come before the start")
    if np.isnan(ends).any() and (path := present(folder, "reco2dur")):
        known = _keyed(path)
        totals = _join(columns["recording"], known, known.numbers("value"), np.nan)
        ends = np.where(np.isnan(ends), np.maximum(starts, totals), ends)
    frames = to_frames(manifest, "end", ends - starts, "seconds", SAMPLE_RATE)
    if not (path := present(folder, "wav.scp")):
        return None, frames, columns["recording"]
    recordings = _keyed(path)
    if not rows and len(recordings.texts("id")):
        raise WorkbenchError(
            f"{items.path} is empty, though {path.name} lists recordings; write it again, "
            "or delete it to read each recording as one item"
        )
    entries = _join(columns["recording"], recordings, recordings.texts("value"), "")
    channels = manifest.counts("channel") if (columns["channel"] != "").any() else None
    audio = StoredAudio(entries, locator, starts=starts, seconds=ends - starts, channels=channels)
    return audio, frames, columns["recording"]
