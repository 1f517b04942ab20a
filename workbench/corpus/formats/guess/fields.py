"""From the columns of a table, or the keys of records, to items with lengths and files."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from workbench.arrays import Reals, Strings, strings
from workbench.corpus.corpus import LENGTH_TOLERANCE, Corpus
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
from workbench.corpus.formats.guess.units import infer_unit, scale_between, usual_rate
from workbench.corpus.manifests.builder import Draft, text_corpus
from workbench.corpus.manifests.lengths import first_rate, per_second, to_frames
from workbench.corpus.manifests.manifest import Sheet, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator, is_command
from workbench.corpus.manifests.sources import Stored, StoredAudio, StoredMatrices
from workbench.errors import WorkbenchError, some, suggest
from workbench.storage.audio import MAX_RATE, MIN_RATE, SUFFIXES
from workbench.storage.kaldi import Place
from workbench.storage.reading import StoredFile
from workbench.units import SAMPLE_RATE

_STATED_UNIT = re.compile(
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


def interpret(sheet: Sheet, options: Options) -> Corpus:
    return (
        describe(sheet, options).finish() if _is_speech(sheet, options) else _text(sheet, options)
    )


def describe(sheet: Sheet, options: Options) -> Draft:
    """The items of a sheet that has lengths, or paths to measure."""
    draft = Draft(path=sheet.path, frames=np.full(len(sheet), np.nan), where=sheet.where)
    if name := _chosen(sheet, options.text_column, TEXTS):
        draft.texts = sheet.texts(name)
    if name := sheet.first(TARGET_LENGTHS):
        if (blank := np.isnan(counts := sheet.counts(name))).any():
            raise sheet.bad(int(blank.argmax()), name, "give every item one, or 0")
        draft.target_lengths = counts.astype(np.int64)
    if name := _path_column(sheet):
        locator = Locator.near(sheet.path.parent if sheet.path else None, options)
        entries = sheet.texts(name)
        kind = StoredAudio if names_audio(entries, locator) else StoredMatrices
        draft.source, draft.ids = kind(entries, locator), entries

    sheet = _with_file_sizes(sheet, options, draft)
    length = _length_column(sheet, options, draft.source)
    rate = _rates(sheet, options, draft.source, length)
    # A part of a recording says nothing about the unit when it is compared with the whole.
    whole_files = None if sheet.first(STARTS) else draft.source
    seconds, unit = _lengths(sheet, options, length, rate, draft, whole_files)
    starts, spans = _span(sheet, options, unit, rate, draft)
    if spans is not None:
        frames = to_frames(sheet, sheet.first(ENDS) or "", spans, "seconds", rate)
        if (differ := np.abs(draft.frames - frames) > LENGTH_TOLERANCE).any():
            draft.notes.append(
                f"{length} disagrees with the start and end of {differ.sum():,} items, and was "
                "used for planning; remove that column to plan by their starts and ends"
            )
        draft.frames = np.where(np.isnan(draft.frames), frames, draft.frames)
        seconds = np.where(np.isnan(spans), seconds, spans)
    if draft.source is None and (blank := np.isnan(draft.frames)).any():
        name = length or sheet.first(ENDS) or ""
        raise sheet.bad(int(blank.argmax()), name, "give every item a length")
    if starts is not None and isinstance(draft.source, StoredAudio):
        draft.source = dataclasses.replace(draft.source, starts=starts, seconds=seconds)
    if name := sheet.first(IDS):
        draft.ids = sheet.texts(name)
    elif starts is not None and draft.ids is not None and (starts > 0).any():
        draft.ids = draft.ids + strings(f"@{at:.10g}" if at > 0 else "" for at in starts.tolist())
    return draft


def _is_speech(sheet: Sheet, options: Options) -> bool:
    if _path_column(sheet) or (sheet.first(STARTS) and sheet.first(ENDS)):
        return True
    length = _chosen(sheet, options.length_column, LENGTHS)
    if options.unit or options.length_column or not (sheet.first(SOURCES) and sheet.first(TEXTS)):
        return length is not None
    # The sentences of a pair say more than a count of their tokens, and can be loaded.
    return length is not None and LENGTHS[length] not in ("length", "tokens")


def _text(sheet: Sheet, options: Options) -> Corpus:
    source, text = sheet.first(SOURCES), _chosen(sheet, options.text_column, TEXTS)
    ids = sheet.texts(name) if (name := sheet.first(IDS)) else None
    if source and text:
        return text_corpus(
            sheet.path, sheet.texts(source).tolist(), sheet.texts(text).tolist(), ids
        )
    only_text = len(sheet.header) == 1 + (ids is not None)
    if text and (options.unit == "tokens" or (only_text and options.unit is None)):
        return text_corpus(sheet.path, sheet.texts(text).tolist(), None, ids)
    raise WorkbenchError(
        f"{sheet} has no length, duration or audio among its columns "
        f"({some(sheet.header, most=20) or 'none'}); name one with length_column= and unit="
        + (", or pass unit='tokens' to read its text for a language model" if text else "")
    )


def _chosen(sheet: Sheet, given: str | None, names: Iterable[str]) -> str | None:
    if given is not None and column_key(given) not in sheet.columns:
        raise WorkbenchError(f"{sheet} has no column {given!r}; {suggest(given, sheet.header)}")
    return sheet.first(names) if given is None else column_key(given)


def _path_column(sheet: Sheet) -> str | None:
    for name in filter(sheet.columns.__contains__, (*PATHS, *SOURCES)):
        first = next(filter(None, sheet.texts(name)[:100].tolist()), "").strip().lower()
        is_file = re.sub(r"(:\d+)+$", "", first).endswith((*SUFFIXES, *_MATRIX_SUFFIXES, ".zip"))
        if is_file or (first and name in PATHS):
            return name
    return None


def _with_file_sizes(sheet: Sheet, options: Options, draft: Draft) -> Sheet:
    """Lengths from the sizes of WAV files, if there are neither lengths nor files."""
    if FILE_SIZE not in sheet.columns or _chosen(sheet, options.length_column, LENGTHS):
        return sheet
    if first_rate(draft.source):
        return sheet
    draft.notes.append(f"samples were counted from {FILE_SIZE}, as if it is 16-bit mono WAV")
    samples = np.maximum(0, sheet.counts(FILE_SIZE) - _WAV_HEADER_BYTES) // 2
    return dataclasses.replace(sheet, columns={**sheet.columns, "samples": samples})


def _per_duration(sheet: Sheet, name: str | None) -> float | None:
    """How many of a column's frames or samples make a second of the duration beside it."""
    duration = sheet.first(DURATIONS)
    if not (name and duration and LENGTHS.get(name) in ("frames", "samples")):
        return None
    try:
        return scale_between(sheet.numbers(name, whole=True), sheet.numbers(duration))
    except WorkbenchError:  # a column that is not used need not be sound
        return None


def _length_column(sheet: Sheet, options: Options, source: Stored | None) -> str | None:
    name = _chosen(sheet, options.length_column, LENGTHS)
    if options.length_column or options.unit or not isinstance(source, StoredAudio):
        return name
    # Frames of 20 or 12.5 ms are another front end's, and fewer than this one will compute.
    return sheet.first(DURATIONS) if 20 < (_per_duration(sheet, name) or 0) < 90 else name


def _rates(
    sheet: Sheet, options: Options, source: Stored | None, length: str | None
) -> float | Reals:
    if options.sample_rate or not (name := sheet.first(RATES)):
        told = options.sample_rate or usual_rate(_per_duration(sheet, length))
        return told or first_rate(source) or SAMPLE_RATE
    rates = np.nan_to_num(sheet.counts(name), nan=SAMPLE_RATE)
    if (wrong := (rates < MIN_RATE) | (rates > MAX_RATE)).any():
        raise sheet.bad(int(wrong.argmax()), name, "give it in Hz, or pass sample_rate=")
    return rates


def _lengths(
    sheet: Sheet,
    options: Options,
    name: str | None,
    rate: float | Reals,
    draft: Draft,
    source: Stored | None,
) -> tuple[Reals, str | None]:
    """Set the draft's lengths from the column `name`. Return them in seconds, and its unit."""
    if name is None or not len(sheet):
        return draft.frames, None
    named, unit, why = LENGTHS.get(name, "length"), options.unit, ""
    whole = None if (unit or named) == "length" else (unit or named) not in ("seconds", "minutes")
    values = sheet.numbers(name, whole=whole)
    if unit is None and (named == "tokens" or (named != "length" and _STATED_UNIT.search(name))):
        unit = named
    elif unit is None and named == "length" and _like_sentences(values, draft):
        unit, why = "tokens", ", as they are about as long as the targets"
    elif unit is None and usual_rate(_per_duration(sheet, name)):
        unit, why = "samples", ", which agrees with the durations"
    elif unit is None:
        unit, why = infer_unit(
            sheet, name, values, named, float(np.median(rate)), source, draft.texts
        )
    draft.frames = to_frames(sheet, name, values, unit, rate)
    if unit == "tokens":
        draft.unit, draft.source = "tokens", None
    said, fix = "frames of 10 ms" if unit == "frames" else unit, "unit="
    if unit == "samples":
        said += f" at {rate:,} Hz" if np.ndim(rate) == 0 else " at each item's rate"
        fix = "unit= or sample_rate="
    if options.unit is None or (unit == "samples" and options.sample_rate is None):
        draft.notes.append(f"column {name} was read as {said}{why}; pass {fix} if that is wrong")
    return values / per_second(unit, rate), unit


def _like_sentences(values: Reals, draft: Draft) -> bool:
    if draft.source is not None or (values % 1 > 0).any():
        return False
    if draft.target_lengths is None:
        texts = [] if draft.texts is None else draft.texts[:100].tolist()
        return bool(values[:100].tolist() == [len(text.split()) for text in texts])
    median, target = np.median(values), np.median(draft.target_lengths)
    return bool(median <= _LONGEST_MEDIAN_SENTENCE and 2 / 3 * target <= median <= 1.5 * target)


def _span(
    sheet: Sheet, options: Options, length_unit: str | None, rate: float | Reals, draft: Draft
) -> tuple[Reals | None, Reals | None]:
    """Where each item starts in its recording and how long it lasts, in seconds."""
    start, end = sheet.first(STARTS), sheet.first(ENDS)
    if start is None:
        return None, None
    if start == "start" and "stop" in sheet.columns:
        end = "stop"
    stated = STARTS[start] or ENDS.get(end or "")
    whole = stated in ("frames", "samples", "milliseconds")
    starts = sheet.numbers(start, whole=whole)
    if end is None:
        # Whole offsets share the unit of their lengths; those with decimals are seconds.
        counted = length_unit in ("milliseconds", "samples") and not (starts % 1 > 0).any()
        unit = stated or (length_unit if length_unit and counted else "seconds")
        if unit != "seconds":
            draft.notes.append(f"{start} was read as {unit}")
        return starts / per_second(unit, rate), None
    ends = sheet.numbers(end, whole=whole, least=-1)
    spans = np.where(ends < 0, np.nan, ends - starts)
    if (backwards := spans < 0).any():
        raise sheet.bad(int(backwards.argmax()), end, f"it must not come before {start}")
    if options.unit and length_unit is None:
        unit = options.unit
    elif stated:
        unit = stated
    elif end == "stop" and not (ends % 1 > 0).any() and (spans > MIN_RATE).any():
        unit = "samples"  # SpeechBrain's convention
    else:
        unit, _ = infer_unit(
            sheet, end, spans, "seconds", float(np.median(rate)), None, draft.texts
        )
    draft.notes.append(f"{start} and {end} were read as {unit}")
    return starts / per_second(unit, rate), spans / per_second(unit, rate)
