"""How long a manifest's items are."""

from typing import NamedTuple

import numpy as np

from workbench.arrays import Reals
from workbench.corpus import tables
from workbench.corpus.notes import assumed
from workbench.corpus.resolver import names, units
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import key_of
from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.storage.audio import MAX_RATE, MIN_RATE
from workbench.units import SAMPLE_RATE, USUAL_SHIFT

_WAV_HEADER_BYTES = 44
#: In seconds.
_LONGEST_FRAME = 0.05
#: Sentences have about as many tokens as their translations, and rarely more than this.
_LONGEST_MEDIAN_SENTENCE = 60
#: With a median beyond these, a duration (in whole numbers, or with decimals) may not be seconds.
_LONGEST_MEDIAN_CLIP = {True: 60, False: 600}


class Lengths(NamedTuple):
    """The field that gave them; None if they come from times or headers."""

    field: str | None = None
    unit: str | None = None
    seconds: Reals | None = None


def length_field(manifest: Manifest, options: Options) -> str | None:
    return manifest.chosen(options.length_column, names.LENGTHS)


def suggested_unit(name: str) -> str:
    return names.LENGTHS.get(key_of(name), "length")


def _stated_unit(name: str) -> str | None:
    """fairseq's `n_frames` may be samples, and anyone's `duration` milliseconds."""
    suggested = suggested_unit(name)
    is_doubtful = suggested in ("length", "frames") or key_of(name) in names.DURATIONS
    return None if is_doubtful else suggested


def take_lengths(
    draft: Draft, manifest: Manifest, options: Options, *, in_shard: bool, are_parts: bool
) -> Lengths:
    """`are_parts` says that items are cut from longer recordings, whose headers tell nothing."""
    name = length_field(manifest, options)
    if name is None:
        return _from_file_sizes(draft, manifest, options)
    if in_shard and not (options.unit or options.length_column):
        # Checking a few headers would unpack the shard, after which all are at hand.
        certain = (x for x in manifest.all(names.LENGTHS) if _is_certain(draft, manifest, x))
        doubtful, name = name, next(certain, None)
        if name is None:
            draft.notes.append(assumed(f"lengths come from headers, not from {doubtful}", "unit"))
            return Lengths()
    unit = options.unit or _stated_unit(name)
    suggested = unit or suggested_unit(name)
    whole = None if suggested == "length" else suggested not in ("seconds", "minutes")
    values = manifest.numbers(name, whole=whole)

    # What the items are known to last, to hold the values against.
    durations = _durations(manifest) if suggested in ("frames", "samples") else None
    seconds, evidence = durations, "the durations"
    if unit is None and seconds is None and draft.inputs and not (in_shard or are_parts):
        seconds, evidence = units.sampled_seconds(draft.inputs, values > 0), "the files' headers"

    may_be_other_frames = unit is None and suggested == "frames" and not options.length_column
    if may_be_other_frames and _counts_other_frames(draft, name, values, seconds):
        duration = manifest.first(names.DURATIONS)
        if duration is None:
            return Lengths()
        options = options.changed(length_column=duration)
        return take_lengths(draft, manifest, options, in_shard=in_shard, are_parts=are_parts)

    scale = None if seconds is None else units.scale_between(values, seconds)
    rate: float | Reals = SAMPLE_RATE
    if unit == "samples" or (unit is None and (values > MIN_RATE).any()):
        told = None if durations is None else units.usual_rate(scale)
        rate = sample_rates(draft, manifest, options, told)
    why = ""
    if unit is None:
        unit = units.unit_at(scale, float(np.median(rate)))
        why = f", which agrees with {evidence}" if unit not in (None, suggested) else ""
    if unit is None:
        unit, why = _unchecked_unit(draft, manifest, name, values)
    if unit == "frames":
        draft.seconds = _durations(manifest)
    return _taken(draft, manifest, options, name, values, unit, rate, why)


def _counts_other_frames(draft: Draft, name: str, values: Reals, seconds: Reals | None) -> bool:
    """Whether they are another front end's frames, which are not the audio's. It is noted."""
    if seconds is None or not draft.audio:
        return False
    shift = units.shift_between(values, seconds)
    if shift == USUAL_SHIFT or shift >= _LONGEST_FRAME:
        return False
    note = f"{name} counts frames of {shift * 1000:g} ms, so it was not used"
    draft.notes.append(assumed(note, "length_column"))
    return True


def _unchecked_unit(draft: Draft, manifest: Manifest, name: str, values: Reals) -> tuple[str, str]:
    """And the reason, for a note."""
    suggested = suggested_unit(name)
    if suggested == "length" and _are_like_targets(draft, values):
        return "tokens", ", as they are about as long as the targets"
    if suggested == "length" and draft.audio:
        suggested = "length of audio"
    unit = units.usual_unit(manifest, name, values, suggested)
    if unit != "samples":
        return unit, ""
    characters = 0 if draft.texts is None else tables.character_counts(draft.texts).sum()
    if characters > 100 * np.nansum(values) / SAMPLE_RATE:  # more of them than there are frames
        raise units.unknown_unit(manifest, name, values)
    return unit, ", as they are too large for frames"


def _are_like_targets(draft: Draft, values: Reals) -> bool:
    if draft.inputs is not None or draft.target_lengths is None or not units.is_whole(values):
        return False
    median, target = np.median(values), np.median(draft.target_lengths)
    return bool(median <= _LONGEST_MEDIAN_SENTENCE and 2 / 3 * target <= median <= 1.5 * target)


def _taken(
    draft: Draft,
    manifest: Manifest,
    options: Options,
    name: str,
    values: Reals,
    unit: str,
    rate: float | Reals,
    why: str = "",
) -> Lengths:
    draft.lengths = units.to_frames(manifest, name, values, unit, rate)
    one_rate = int(np.max(rate)) if unit == "samples" and not np.ptp(rate) else 0
    draft.record(length=manifest.label(name), unit=unit, sample_rate=one_rate)
    if unit == "tokens":
        draft.unit, draft.inputs = "tokens", None
    note = f"column {name} was read as {unit}"
    if unit == "samples" and not (options.unit and options.sample_rate):
        at = f"{one_rate:,} Hz" if one_rate else "each item's rate"
        draft.notes.append(assumed(f"{note} at {at}{why}", "unit", "sample_rate"))
    elif options.unit is None:
        draft.notes.append(assumed(note + " of 10 ms" * (unit == "frames") + why, "unit"))
    return Lengths(name, unit, values / units.per_second(unit, rate))


def _from_file_sizes(draft: Draft, manifest: Manifest, options: Options) -> Lengths:
    """Only if the files are not there to be measured."""
    name = manifest.first(names.FILE_SIZES)
    if name is None or draft.first_rate():
        return Lengths()
    draft.notes.append(f"samples were counted from {name}, as if it is 16-bit mono WAV")
    samples = np.maximum(0, manifest.counts(name) - _WAV_HEADER_BYTES) // 2
    rate = sample_rates(draft, manifest, options)
    return _taken(draft, manifest, options, name, samples, "samples", rate)


def _is_certain(draft: Draft, manifest: Manifest, name: str) -> bool:
    if not draft.audio:  # stored frames need not last 10 ms
        return False
    if key_of(name) not in names.DURATIONS or not tables.is_number(manifest.table[name].type):
        return _stated_unit(name) not in (None, "tokens")
    values = manifest.numbers(name)
    values = values[values >= 0]
    return bool(len(values) and np.median(values) <= _LONGEST_MEDIAN_CLIP[units.is_whole(values)])


def _durations(manifest: Manifest) -> Reals | None:
    name = manifest.first(names.DURATIONS)
    try:
        return manifest.numbers(name) if name else None
    except WorkbenchError:  # a field that is not used need not be sound
        return None


def sample_rates(
    draft: Draft, manifest: Manifest, options: Options, told: int | None = None
) -> float | Reals:
    """`told` is the rate that durations show."""
    name = manifest.first(names.RATES)
    if options.sample_rate or name is None:
        return options.sample_rate or told or draft.first_rate() or SAMPLE_RATE
    rates = np.nan_to_num(manifest.counts(name), nan=SAMPLE_RATE)
    fix = "give it in Hz, or pass ", Option("sample_rate")
    manifest.refuse((rates < MIN_RATE) | (rates > MAX_RATE), name, *fix)
    return rates
