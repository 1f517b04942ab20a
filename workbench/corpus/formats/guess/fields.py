"""From the columns of a table, or the keys of records, to items with lengths and files."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from workbench.arrays import Reals, Strings, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess.names import (
    DURATIONS,
    ENDS,
    FILE_SIZE,
    IDS,
    LENGTHS,
    PATHS,
    RATES,
    SOURCES,
    STARTS,
    TARGET_LENGTHS,
    TEXTS,
)
from workbench.corpus.formats.guess.small_fields import columns_of, set_aside
from workbench.corpus.formats.guess.units import infer_unit, scale_between, usual_rate
from workbench.corpus.lengths import LENGTH_TOLERANCE
from workbench.corpus.manifests.builder import CorpusBuilder, assumed, text_corpus
from workbench.corpus.manifests.lengths import first_rate, per_second, to_frames
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.sources import Clips, Stored, StoredAudio, StoredMatrices
from workbench.corpus.origin import Origin
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, some, suggest
from workbench.lazy import as_array
from workbench.messages import Message, Option
from workbench.storage.audio import MAX_RATE, MIN_RATE, SUFFIXES
from workbench.storage.kaldi import Place
from workbench.storage.reading import StoredFile
from workbench.units import SAMPLE_RATE

STATED_UNIT = re.compile(
    r"(^|_)(s|secs?|seconds?|ms|msec|millis|milliseconds|mins?|minutes|n?samples?)(_|$)"
)
_WAV_HEADER_BYTES = 44
_AUDIO_MAGIC = (b"RIFF", b"fLaC", b"OggS", b"AUDIO", b"ID3")
_MATRIX_SUFFIXES = (".ark", ".ark.gz", ".npy", ".mat")
#: Sentences have about as many tokens as their translations, and rarely more than this.
_LONGEST_MEDIAN_SENTENCE = 60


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


def interpret(manifest: Manifest, options: Options) -> Corpus:
    manifest = with_input(manifest, options)
    return (
        describe(manifest, options).finish()
        if _is_speech(manifest, options)
        else _text(manifest, options)
    )


def with_input(manifest: Manifest, options: Options) -> Manifest:
    """With the column that `input_column` names as its only one of paths or source sentences."""
    if (name := _chosen(manifest, options.input_column, ())) is None:
        return manifest
    rivals = [x for x in (*PATHS, *SOURCES) if x in manifest.columns and x != name]
    manifest = set_aside(manifest, rivals)
    if name not in PATHS:
        manifest.columns["source"] = manifest.columns.pop(name)
    return manifest


def source_of(manifest: Manifest, options: Options) -> Stored | None:
    """The files that the manifest names, if it names any."""
    if (name := _path_column(manifest)) is None:
        return None
    locator = Locator.near(manifest.path.parent if manifest.path else None, options)
    entries = manifest.texts(name)
    return (StoredAudio if names_audio(entries, locator) else StoredMatrices)(entries, locator)


def text_column(manifest: Manifest, options: Options) -> str | None:
    return _chosen(manifest, options.text_column, TEXTS)


def describe(manifest: Manifest, options: Options, source: Source | None = None) -> CorpusBuilder:
    """The items of a manifest that has lengths, or paths to measure.

    A `source` that is given stands for those paths, and is not asked what unit a length has.
    """
    builder = CorpusBuilder(
        path=manifest.path, frames=np.full(len(manifest), np.nan), where=manifest.where
    )
    if text := text_column(manifest, options):
        builder.texts = manifest.texts(text)
    if name := manifest.first(TARGET_LENGTHS):
        if (blank := np.isnan(counts := manifest.counts(name))).any():
            raise manifest.bad(int(blank.argmax()), name, "give every item one, or 0")
        builder.target_lengths = counts.astype(np.int64)
    builder.source = source_of(manifest, options) if source is None else source
    paths = _path_column(manifest)
    if isinstance(builder.source, Stored):
        builder.ids = as_array(builder.source.entries)

    manifest = _with_file_sizes(manifest, options, builder)
    length = _length_column(manifest, options, builder.source)
    in_samples = "samples" in (options.unit, LENGTHS.get(length or ""))
    rate = _rates(
        manifest, options, builder.source if source is None or in_samples else None, length
    )
    # A part of a recording says nothing about the unit when it is compared with the whole.
    whole_files = None if manifest.first(STARTS) or source is not None else builder.source
    seconds, unit = _lengths(manifest, options, length, rate, builder, whole_files)
    starts, spans = _span(manifest, options, unit, rate, builder)
    if spans is not None:
        frames = to_frames(manifest, manifest.first(ENDS) or "", spans, "seconds", rate)
        if (differ := np.abs(builder.frames - frames) > LENGTH_TOLERANCE).any():
            builder.notes.append(
                f"{length} disagrees with the start and end of {differ.sum():,} items, and was "
                "used for planning; remove that column to plan by their starts and ends"
            )
        builder.frames = np.where(np.isnan(builder.frames), frames, builder.frames)
        seconds = np.where(np.isnan(spans), seconds, spans)
    if builder.source is None and (blank := np.isnan(builder.frames)).any():
        name = length or manifest.first(ENDS) or ""
        raise manifest.bad(int(blank.argmax()), name, "give every item a length")
    if starts is not None and isinstance(builder.source, Clips):
        builder.source = dataclasses.replace(builder.source, starts=starts, seconds=seconds)
    if name := manifest.first(IDS):
        builder.ids = manifest.texts(name)
    elif starts is not None and builder.ids is not None and (starts > 0).any():
        builder.ids = builder.ids + strings(
            f"@{at:.10g}" if at > 0 else "" for at in starts.tolist()
        )
    used = [*map(manifest.first, (IDS, TARGET_LENGTHS, STARTS, ENDS, RATES)), text, paths, length]
    builder.columns = columns_of(manifest, used)
    return builder


def _is_speech(manifest: Manifest, options: Options) -> bool:
    if _path_column(manifest) or (manifest.first(STARTS) and manifest.first(ENDS)):
        return True
    length = _chosen(manifest, options.length_column, LENGTHS)
    if (
        options.unit
        or options.length_column
        or not (manifest.first(SOURCES) and manifest.first(TEXTS))
    ):
        return length is not None
    # The sentences of a pair say more than a count of their tokens, and can be loaded.
    return length is not None and LENGTHS[length] not in ("length", "tokens")


def _text(manifest: Manifest, options: Options) -> Corpus:
    source, text = manifest.first(SOURCES), text_column(manifest, options)
    ids = manifest.texts(name) if (name := manifest.first(IDS)) else None
    columns = columns_of(manifest, [name, source, text])
    if source and text:
        sources, targets = (manifest.texts(side).tolist() for side in (source, text))
        return text_corpus(manifest.path, sources, targets, ids, columns)
    only_text = len(manifest.header) == 1 + (ids is not None)
    if text and (options.unit == "tokens" or (only_text and options.unit is None)):
        return text_corpus(manifest.path, manifest.texts(text).tolist(), None, ids, columns)
    as_text = Message(
        ", or pass ", Option("unit", "tokens"), " to read its text for a language model"
    )
    raise WorkbenchError(
        f"{manifest} has no length, duration or audio among its columns "
        f"({some(manifest.header, most=20) or 'none'}); name one with ",
        Option("length_column"),
        " and ",
        Option("unit"),
        as_text if text else "",
    )


def _chosen(manifest: Manifest, given: str | None, names: Iterable[str]) -> str | None:
    if given is not None and column_key(given) not in manifest.columns:
        raise WorkbenchError(
            f"{manifest} has no column {given!r}; {suggest(given, manifest.header)}"
        )
    return manifest.first(names) if given is None else column_key(given)


def _path_column(manifest: Manifest) -> str | None:
    for name in filter(manifest.columns.__contains__, (*PATHS, *SOURCES)):
        if names_files(manifest, name) or (name in PATHS and _first_value(manifest, name)):
            return name
    return None


def names_files(manifest: Manifest, name: str) -> bool:
    """Whether a column's values end as the names of audio or features do."""
    first = re.sub(r"(:\d+)+$", "", _first_value(manifest, name).lower())
    return first.endswith((*SUFFIXES, *_MATRIX_SUFFIXES, ".zip"))


def _first_value(manifest: Manifest, name: str) -> str:
    return next(filter(None, manifest.texts(name)[:100].tolist()), "").strip()


def _with_file_sizes(manifest: Manifest, options: Options, builder: CorpusBuilder) -> Manifest:
    """Lengths from the sizes of WAV files, if there are neither lengths nor files."""
    if FILE_SIZE not in manifest.columns or _chosen(manifest, options.length_column, LENGTHS):
        return manifest
    if first_rate(builder.source):
        return manifest
    builder.notes.append(f"samples were counted from {FILE_SIZE}, as if it is 16-bit mono WAV")
    samples = np.maximum(0, manifest.counts(FILE_SIZE) - _WAV_HEADER_BYTES) // 2
    return dataclasses.replace(manifest, columns={**manifest.columns, "samples": samples})


def _per_duration(manifest: Manifest, name: str | None) -> float | None:
    """How many of a column's frames or samples make a second of the duration beside it."""
    duration = manifest.first(DURATIONS)
    if not (name and duration and LENGTHS.get(name) in ("frames", "samples")):
        return None
    try:
        return scale_between(manifest.numbers(name, whole=True), manifest.numbers(duration))
    except WorkbenchError:  # a column that is not used need not be sound
        return None


def _length_column(manifest: Manifest, options: Options, source: Source | None) -> str | None:
    name = _chosen(manifest, options.length_column, LENGTHS)
    if options.length_column or options.unit or source is None or source.kind != "audio":
        return name
    # Frames of 20 or 12.5 ms are another front end's, and fewer than this one will compute.
    return manifest.first(DURATIONS) if 20 < (_per_duration(manifest, name) or 0) < 90 else name


def _rates(
    manifest: Manifest, options: Options, source: Source | None, length: str | None
) -> float | Reals:
    if options.sample_rate or not (name := manifest.first(RATES)):
        told = options.sample_rate or usual_rate(_per_duration(manifest, length))
        return told or first_rate(source) or SAMPLE_RATE
    rates = np.nan_to_num(manifest.counts(name), nan=SAMPLE_RATE)
    if (wrong := (rates < MIN_RATE) | (rates > MAX_RATE)).any():
        raise manifest.bad(
            int(wrong.argmax()), name, "give it in Hz, or pass ", Option("sample_rate")
        )
    return rates


def _lengths(
    manifest: Manifest,
    options: Options,
    name: str | None,
    rate: float | Reals,
    builder: CorpusBuilder,
    source: Source | None,
) -> tuple[Reals, str | None]:
    """Set the builder's lengths from the column `name`. Return them in seconds, and its unit."""
    if name is None or not len(manifest):
        return builder.frames, None
    named, unit, why = LENGTHS.get(name, "length"), options.unit, ""
    whole = None if (unit or named) == "length" else (unit or named) not in ("seconds", "minutes")
    values = manifest.numbers(name, whole=whole)
    if unit is None and (named == "tokens" or (named != "length" and STATED_UNIT.search(name))):
        unit = named
    elif unit is None and named == "length" and _like_sentences(values, builder):
        unit, why = "tokens", ", as they are about as long as the targets"
    elif unit is None and usual_rate(_per_duration(manifest, name)):
        unit, why = "samples", ", which agrees with the durations"
    elif unit is None:
        unit, why = infer_unit(
            manifest, name, values, named, float(np.median(rate)), source, builder.texts
        )
    builder.frames = to_frames(manifest, name, values, unit, rate)
    one_rate = int(np.max(rate)) if unit == "samples" and not np.ptp(rate) else 0
    builder.origin = Origin(length=name, unit=unit, sample_rate=one_rate)
    if unit == "tokens":
        builder.unit, builder.source = "tokens", None
    said, fix = "frames of 10 ms" if unit == "frames" else unit, ["unit"]
    if unit == "samples":
        said += " at each item's rate" if np.ptp(rate) else f" at {np.max(rate):,.0f} Hz"
        fix.append("sample_rate")
    if options.unit is None or (unit == "samples" and options.sample_rate is None):
        builder.notes.append(assumed(f"column {name} was read as {said}{why}", *fix))
    return values / per_second(unit, rate), unit


def _like_sentences(values: Reals, builder: CorpusBuilder) -> bool:
    if builder.source is not None or (values % 1 > 0).any():
        return False
    if builder.target_lengths is None:
        texts = [] if builder.texts is None else builder.texts[:100].tolist()
        return bool(values[:100].tolist() == [len(text.split()) for text in texts])
    median, target = np.median(values), np.median(builder.target_lengths)
    return bool(median <= _LONGEST_MEDIAN_SENTENCE and 2 / 3 * target <= median <= 1.5 * target)


def _span(
    manifest: Manifest,
    options: Options,
    length_unit: str | None,
    rate: float | Reals,
    builder: CorpusBuilder,
) -> tuple[Reals | None, Reals | None]:
    """Where each item starts in its recording and how long it lasts, in seconds."""
    start, end = manifest.first(STARTS), manifest.first(ENDS)
    if start is None:
        return None, None
    if start == "start" and "stop" in manifest.columns:
        end = "stop"
    stated = STARTS[start] or ENDS.get(end or "")
    whole = stated in ("frames", "samples", "milliseconds")
    starts = manifest.numbers(start, whole=whole)
    if end is None:
        # Whole offsets share the unit of their lengths; those with decimals are seconds.
        counted = length_unit in ("milliseconds", "samples") and not (starts % 1 > 0).any()
        unit = stated or (length_unit if length_unit and counted else "seconds")
        if unit != "seconds":
            builder.notes.append(f"{start} was read as {unit}")
        return starts / per_second(unit, rate), None
    ends = manifest.numbers(end, whole=whole, least=-1)
    spans = np.where(ends < 0, np.nan, ends - starts)
    if (backwards := spans < 0).any():
        raise manifest.bad(int(backwards.argmax()), end, f"it must not come before {start}")
    if options.unit and length_unit is None:
        unit = options.unit
    elif stated:
        unit = stated
    elif end == "stop" and not (ends % 1 > 0).any() and (spans > MIN_RATE).any():
        unit = "samples"  # SpeechBrain's convention
    else:
        unit, _ = infer_unit(
            manifest, end, spans, "seconds", float(np.median(rate)), None, builder.texts
        )
    builder.notes.append(f"{start} and {end} were read as {unit}")
    return starts / per_second(unit, rate), spans / per_second(unit, rate)
