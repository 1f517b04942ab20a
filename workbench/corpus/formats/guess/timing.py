"""How long a manifest's items are, and where they lie in their recordings."""

import dataclasses
import re

import numpy as np

from workbench.arrays import Reals
from workbench.corpus.formats.guess.inputs import chosen
from workbench.corpus.formats.guess.names import DURATIONS, ENDS, FILE_SIZE, LENGTHS, RATES, STARTS
from workbench.corpus.formats.guess.times import note_rival_starts, were_cut_already
from workbench.corpus.formats.guess.units import SURELY_SAMPLES, infer_unit, usual_rate
from workbench.corpus.lengths import LENGTH_TOLERANCE
from workbench.corpus.manifests.builder import CorpusBuilder, assumed
from workbench.corpus.manifests.frame_shift import sampled_seconds, scale_between, shift_between
from workbench.corpus.manifests.lengths import first_rate, per_second, to_frames
from workbench.corpus.manifests.manifest import Manifest
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.sources import Clips
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.storage.audio import MAX_RATE, MIN_RATE
from workbench.units import SAMPLE_RATE, USUAL_SHIFT

STATED_UNIT = re.compile(
    r"(^|_)(s|secs?|seconds?|ms|msec|millis|milliseconds|mins?|minutes|n?samples?)(_|$)"
)
_WAV_HEADER_BYTES = 44
#: Sentences have about as many tokens as their translations, and rarely more than this.
_LONGEST_MEDIAN_SENTENCE = 60


def take_lengths(
    builder: CorpusBuilder, manifest: Manifest, options: Options, *, ask_files: bool
) -> tuple[str | None, Reals | None]:
    """Set the builder's lengths, and its source's spans. Returns the length column, and any starts.

    `ask_files` says whether the source's headers may be read to tell a unit.
    """
    manifest = _with_file_sizes(manifest, options, builder)
    # A part of a recording says nothing about the unit when it is compared with the whole.
    whole_files = builder.source if ask_files and not manifest.first(STARTS) else None
    length = _length_column(manifest, options, builder, whole_files)
    in_samples = "samples" in (options.unit, LENGTHS.get(length or ""))
    rate = _rates(manifest, options, builder.source if ask_files or in_samples else None, length)
    seconds, unit = _lengths(manifest, options, length, rate, builder, whole_files)
    if unit == "frames":
        builder.seconds = durations_in(manifest)
    note_rival_starts(builder, manifest)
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
        parts = dataclasses.replace(builder.source, starts=starts, seconds=seconds)
        if options.time_columns or not were_cut_already(builder, builder.source, parts):
            builder.source = parts
    return length, starts


def _with_file_sizes(manifest: Manifest, options: Options, builder: CorpusBuilder) -> Manifest:
    """Lengths from the sizes of WAV files, if there are neither lengths nor files."""
    if FILE_SIZE not in manifest.columns or chosen(manifest, options.length_column, LENGTHS):
        return manifest
    if first_rate(builder.source):
        return manifest
    builder.notes.append(f"samples were counted from {FILE_SIZE}, as if it is 16-bit mono WAV")
    samples = np.maximum(0, manifest.counts(FILE_SIZE) - _WAV_HEADER_BYTES) // 2
    return manifest.with_column("samples", samples, manifest.written(FILE_SIZE))


def durations_in(manifest: Manifest) -> Reals | None:
    try:
        return manifest.numbers(name) if (name := manifest.first(DURATIONS)) else None
    except WorkbenchError:  # a column that is not used need not be sound
        return None


def _per_duration(manifest: Manifest, name: str | None) -> float | None:
    """How many of a column's frames or samples make a second of the duration beside it."""
    if not name or LENGTHS.get(name) not in ("frames", "samples"):
        return None
    try:
        seconds = durations_in(manifest)
        return (
            None if seconds is None else scale_between(manifest.numbers(name, whole=True), seconds)
        )
    except WorkbenchError:
        return None


def _length_column(
    manifest: Manifest, options: Options, builder: CorpusBuilder, whole_files: Source | None
) -> str | None:
    """Frames of 20 or 12.5 ms are another front end's, and not those that audio will give here."""
    name = chosen(manifest, options.length_column, LENGTHS)
    heard = builder.source is not None and builder.source.kind == "audio"
    if options.length_column or options.unit or not heard or LENGTHS.get(name or "") != "frames":
        return name
    assert name is not None
    frames, seconds = manifest.numbers(name, whole=True), durations_in(manifest)
    if seconds is None and whole_files is not None:
        seconds = sampled_seconds(whole_files, frames)
    if (
        seconds is None
        or not 0.004 < (shift := shift_between(frames, seconds)) < 0.05
        or shift == USUAL_SHIFT
    ):
        return name
    said = f"{manifest.written(name)} counts frames of {shift * 1000:g} ms, so it was not used"
    builder.notes.append(assumed(said, "length_column"))
    return manifest.first(DURATIONS)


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
    builder.took(length=manifest.written(name), unit=unit, sample_rate=one_rate)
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


def _agreed_unit(spans: Reals, seconds: Reals) -> tuple[str, float] | None:
    """The unit of a start and an end, and any sample rate, by the durations beside them."""
    scale = scale_between(spans, seconds) or 0
    if rate := usual_rate(scale):
        return "samples", rate
    return ("milliseconds", 0) if 950 < scale < 1050 else None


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
            builder.notes.append(f"{manifest.aliases.get(start, start)} was read as {unit}")
        return starts / per_second(unit, rate), None
    ends = manifest.numbers(end, whole=whole, least=-1)
    if (blank := np.isnan(starts) & (ends >= 0)).any():
        place = manifest.where(int(blank.argmax()))
        builder.caution(f"{start} is blank for {blank.sum():,} items ({place}), and taken as 0")
        starts = np.where(blank, 0, starts)
    spans = np.where(ends < 0, np.nan, ends - starts)
    if (backwards := spans < 0).any():
        raise manifest.bad(int(backwards.argmax()), end, f"it must not come before {start}")
    if options.unit and length_unit is None:
        unit = options.unit
    elif stated:
        unit = stated
    elif length_unit and (agreed := _agreed_unit(spans, builder.frames / 100)):
        unit, rate = agreed
    elif end == "stop" and not (ends % 1 > 0).any() and (spans > MIN_RATE).any():
        unit = "samples"  # SpeechBrain's convention
        if length_unit is None and np.nanmedian(spans) < SURELY_SAMPLES:
            said = "start and stop count samples, as in SpeechBrain; if not, pass "
            builder.caution(said, Option("unit", "milliseconds"))
    else:
        unit, _ = infer_unit(
            manifest, end, spans, "seconds", float(np.median(rate)), None, builder.texts
        )
    first, last = manifest.aliases.get(start, start), manifest.aliases.get(end, end)
    said, guessed = f"{first} and {last} were read as {unit}", not (stated or options.unit)
    builder.notes.append(assumed(said, "unit") if guessed and length_unit is None else said)
    if length_unit is None:
        builder.took(length=f"{manifest.written(start)} to {manifest.written(end)}", unit=unit)
    return starts / per_second(unit, rate), spans / per_second(unit, rate)
