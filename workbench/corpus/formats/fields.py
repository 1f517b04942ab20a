"""What the columns of a table or the keys of a record mean, under the names that toolkits use."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from workbench.corpus.columns import Strings, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.draft import Draft
from workbench.corpus.formats.options import Options
from workbench.corpus.formats.paths import Locator, is_command
from workbench.corpus.formats.sheet import Sheet, column_key
from workbench.corpus.formats.stored import Reals, Stored, StoredAudio, StoredMatrices
from workbench.corpus.formats.text import text_corpus
from workbench.corpus.formats.units import first_rate, infer_unit, per_second, to_frames
from workbench.errors import WorkbenchError, some, suggest
from workbench.features.audio import MAX_RATE, MIN_RATE, SUFFIXES
from workbench.features.fbank import SAMPLE_RATE
from workbench.features.kaldi import Place
from workbench.features.storage import StoredFile


def _names(listing: str) -> tuple[str, ...]:
    return tuple(listing.split())


def _times(stems: str, units: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{unit}" for stem in stems.split() for unit in units.split())


_TIMES = "duration dur length len time audio_duration audio_length duration_in length_in"
# Within each list, the first name that a manifest has wins.
IDS = _names("id utt_id uttid utterance_id utt key audio_id segment_id uid name")
PATHS = _names(
    "feat feats feature_file features audio_filepath wav audio audio_path wav_path audio_file "
    "wav_file wav_filename path filepath file_path file_name filename file clip"
)
#: Columns that hold a path in some toolkits and a sentence in others.
SOURCES = _names("source src src_text source_text")
TEXTS = _names(
    "tgt_text text txt wrd words transcript transcription sentence normalized_text "
    "raw_transcription trg tgt target_text translation target"
)
TARGET_LENGTHS = _names(
    "target_len target_length target_lengths tgt_len tgt_length trg_len output_len output_length "
    "olen label_len label_length text_len text_length target_tokens tgt_tokens"
)
STARTS, ENDS = _names("offset start start_time begin begin_time"), _names("end end_time stop")
RATES = _names("sample_rate sampling_rate samplerate sr")
#: Length columns and the unit that their name suggests; "length" suggests none.
LENGTHS = {
    name: unit
    for unit, names in (
        ("frames", _names("n_frames num_frames nframes frames frame_count num_frame")),
        ("samples", _names("num_samples n_samples nsamples samples sample_count")),
        ("frames", _times(_TIMES, "frames")),
        ("samples", _times(_TIMES, "samples")),
        ("milliseconds", (*_times(_TIMES, "ms msec millis milliseconds"), "ms", "milliseconds")),
        ("seconds", (*_times(_TIMES, "s sec secs seconds"), "seconds", "secs")),
        ("seconds", _names("duration durations dur audio_duration")),
        ("length", _names("input_len input_length input_lengths ilen source_len")),
        ("length", _names("length lengths len audio_length audio_len wav_len speech_length")),
        ("tokens", _names("src_len src_length source_length src_tokens source_tokens")),
        ("tokens", _names("num_tokens n_tokens num_words n_words")),
    )
    for name in names
}
NUMERIC = frozenset((*LENGTHS, *TARGET_LENGTHS, *STARTS, *ENDS, *RATES))
_KNOWN = NUMERIC.union(IDS, PATHS, SOURCES, TEXTS)
_STATED_UNIT = re.compile(r"(^|_)(s|secs?|seconds|ms|msec|millis|milliseconds|n?samples?)(_|$)")
_AUDIO_MAGIC = (b"RIFF", b"fLaC", b"OggS", b"AUDIO", b"ID3")
_MATRIX_SUFFIXES = (".ark", ".ark.gz", ".npy", ".mat")
#: Sentences have about as many tokens as their translations, and rarely more than this.
_LONGEST_MEDIAN_SENTENCE = 60


def wanted(options: Options) -> frozenset[str]:
    """The columns worth keeping."""
    return _KNOWN.union(column_key(n) for n in (options.length_column, options.text_column) if n)


def describes_items(keys: Iterable[str], options: Options) -> bool:
    """Whether these column keys are those of a header."""
    chosen = column_key(options.length_column or "")
    return any(key in LENGTHS or key in PATHS or key in ENDS or key == chosen != "" for key in keys)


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

    rate = _rates(sheet, options, draft.source)
    starts, spans = _span(sheet, options, rate, draft)
    # A part of a recording says nothing about the unit when it is compared with the whole.
    seconds = _lengths(sheet, options, rate, draft, draft.source if starts is None else None)
    if spans is not None:
        frames = to_frames(sheet, sheet.first(ENDS) or "", spans, "seconds", rate)
        draft.frames = np.where(np.isnan(draft.frames), frames, draft.frames)
        seconds = np.where(np.isnan(spans), seconds, spans)
    if draft.source is None and (blank := np.isnan(draft.frames)).any():
        name = _chosen(sheet, options.length_column, LENGTHS) or sheet.first(ENDS) or ""
        raise sheet.bad(int(blank.argmax()), name, "give every item a length")
    if starts is not None and isinstance(draft.source, StoredAudio):
        draft.source = dataclasses.replace(draft.source, starts=starts, seconds=seconds)
    if name := sheet.first(IDS):
        draft.ids = sheet.texts(name)
    elif starts is not None and draft.ids is not None and (starts > 0).any():
        draft.ids = draft.ids + strings(f"@{at:.10g}" if at > 0 else "" for at in starts.tolist())
    return draft


def _is_speech(sheet: Sheet, options: Options) -> bool:
    timed = sheet.first(STARTS) and sheet.first(ENDS)
    return bool(_chosen(sheet, options.length_column, LENGTHS) or _path_column(sheet) or timed)


def _text(sheet: Sheet, options: Options) -> Corpus:
    source, text = sheet.first(SOURCES), _chosen(sheet, options.text_column, TEXTS)
    ids = sheet.texts(name) if (name := sheet.first(IDS)) else None
    if source and text:
        return text_corpus(
            sheet.path, sheet.texts(source).tolist(), sheet.texts(text).tolist(), ids
        )
    if text and options.unit == "tokens":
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


def _rates(sheet: Sheet, options: Options, source: Stored | None) -> float | Reals:
    if options.sample_rate or not (name := sheet.first(RATES)):
        return options.sample_rate or first_rate(source) or SAMPLE_RATE
    rates = np.nan_to_num(sheet.counts(name), nan=SAMPLE_RATE)
    if (wrong := (rates < MIN_RATE) | (rates > MAX_RATE)).any():
        raise sheet.bad(int(wrong.argmax()), name, "give it in Hz, or pass sample_rate=")
    return rates


def _lengths(
    sheet: Sheet, options: Options, rate: float | Reals, draft: Draft, source: Stored | None
) -> Reals:
    """Set the draft's lengths from the length column, and return them in seconds."""
    name = _chosen(sheet, options.length_column, LENGTHS)
    if name is None or not len(sheet):
        return draft.frames
    named, unit, why = LENGTHS.get(name, "length"), options.unit, ""
    whole = None if (unit or named) == "length" else (unit or named) != "seconds"
    values = sheet.numbers(name, whole=whole)
    if unit is None and (named == "tokens" or (named != "length" and _STATED_UNIT.search(name))):
        unit = named
    elif unit is None and named == "length" and _like_sentences(values, draft):
        unit, why = "tokens", ", as they are about as long as the targets"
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
    return values / per_second(unit, rate)


def _like_sentences(values: Reals, draft: Draft) -> bool:
    if draft.target_lengths is None or draft.source is not None or (values % 1 > 0).any():
        return False
    median, target = np.median(values), np.median(draft.target_lengths)
    return bool(median <= _LONGEST_MEDIAN_SENTENCE and 2 / 3 * target <= median <= 1.5 * target)


def _span(
    sheet: Sheet, options: Options, rate: float | Reals, draft: Draft
) -> tuple[Reals | None, Reals | None]:
    """Where each item starts in its recording and how long it lasts, in seconds."""
    start, end = sheet.first(STARTS), sheet.first(ENDS)
    if start is None:
        return None, None
    if start == "start" and "stop" in sheet.columns:
        end = "stop"
    starts = sheet.numbers(start)
    if end is None:
        return starts, None
    ends = sheet.numbers(end, least=-1)
    spans = np.where(ends < 0, np.nan, ends - starts)
    if (backwards := spans < 0).any():
        raise sheet.bad(int(backwards.argmax()), end, f"it must not come before {start}")
    if options.unit and not _chosen(sheet, options.length_column, LENGTHS):
        unit = options.unit
    elif end == "stop" and not (ends % 1 > 0).any() and (spans > MIN_RATE).any():
        unit = "samples"  # SpeechBrain's convention
    else:
        unit, _ = infer_unit(
            sheet, end, spans, "seconds", float(np.median(rate)), None, draft.texts
        )
    draft.notes.append(f"{start} and {end} were read as {unit}")
    return starts / per_second(unit, rate), spans / per_second(unit, rate)
