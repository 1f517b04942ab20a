"""Where a manifest's items start and end in their recordings."""

import re
from typing import NamedTuple

import numpy as np

from workbench.arrays import Reals
from workbench.corpus import tables
from workbench.corpus.notes import assumed
from workbench.corpus.resolver import names, units
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.lengths import Lengths, sample_rates
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import key_of, unit_in
from workbench.corpus.resolver.options import Options
from workbench.corpus.sources import LENGTH_TOLERANCE
from workbench.errors import WorkbenchError
from workbench.messages import Message, Option
from workbench.storage.audio import MIN_RATE

_SAMPLED = 1000
_LIKE_A_START = re.compile(r"(^|_)t?(start|begin|beg|from|onset)(_|$)|^t0$")
_LIKE_AN_END = re.compile(r"(^|_)t?(end|stop|to)(_|$)|^t1$")


class Times(NamedTuple):
    """The names of those two fields."""

    start: str | None = None
    end: str | None = None


def time_fields(manifest: Manifest, options: Options) -> Times:
    if options.time_columns is not None:
        return Times(*map(manifest.chosen, options.start_and_end))
    starts = manifest.all(names.STARTS)
    offset = next((name for name in starts if key_of(name).startswith("offset")), None)
    other = next((name for name in starts if not key_of(name).startswith("offset")), None)
    if offset and other and key_of(other).replace("onset", "offset") == key_of(offset):
        return Times(other, offset)
    if offset and other and manifest.sample(offset, _SAMPLED) != manifest.sample(other, _SAMPLED):
        raise WorkbenchError(
            f"{manifest} has both {other} and {offset}, which is a start to some and an end to "
            "others; name the start, and any end, with ",
            Option("time_columns", f"{other},{manifest.first(names.ENDS) or offset}"),
        )
    if not starts:
        return Times()
    stop = manifest.first(["stop"]) if key_of(starts[0]) == "start" else None
    return Times(starts[0], stop or manifest.first(names.ENDS))


def take_times(
    draft: Draft, manifest: Manifest, options: Options, times: Times, lengths: Lengths
) -> Reals:
    """Cut the draft's audio by the times, and fill in its lengths. Returns the starts."""
    assert times.start is not None
    if times.end is None:
        starts, seconds = _starts(draft, manifest, options, times.start, lengths), lengths.seconds
    else:
        starts, seconds = _spans(draft, manifest, options, times.start, times.end, lengths)
        frames = units.to_frames(manifest, times.end, seconds, "seconds", 1)
        differing = np.count_nonzero(np.abs(draft.lengths - frames) > LENGTH_TOLERANCE)
        if differing:
            draft.notes.append(
                f"{lengths.field} disagrees with the start and end of {differing:,} items, and was "
                "used for planning; remove that column to plan by their starts and ends"
            )
        draft.lengths = np.where(np.isnan(draft.lengths), frames, draft.lengths)
        if lengths.seconds is not None:
            seconds = np.where(np.isnan(seconds), lengths.seconds, seconds)
    if draft.audio and not options.time_columns and _were_cut_already(draft, starts, seconds):
        draft.notes.append(
            "each file is as long as its item, so it is taken whole, whatever its start"
        )
    elif draft.audio:
        draft.inputs = draft.audio.with_where(start=starts, seconds=seconds)
    return starts


def _starts(
    draft: Draft, manifest: Manifest, options: Options, name: str, lengths: Lengths
) -> Reals:
    """Whole offsets share the unit of their lengths, and those with decimals are seconds."""
    unit = unit_in(key_of(name))
    starts = manifest.numbers(name, whole=unit in ("frames", "samples", "milliseconds"))
    if unit is None and lengths.unit in ("milliseconds", "samples") and units.is_whole(starts):
        unit = lengths.unit
    if unit is None or unit == "seconds":
        return starts
    draft.notes.append(f"{manifest.label(name)} was read as {unit}")
    return starts / units.per_second(unit, sample_rates(draft, manifest, options))


def _spans(
    draft: Draft, manifest: Manifest, options: Options, start: str, end: str, lengths: Lengths
) -> tuple[Reals, Reals]:
    """Where each item starts, and how long it lasts, in seconds."""
    stated = unit_in(key_of(start)) or unit_in(key_of(end))
    whole = stated in ("frames", "samples", "milliseconds")
    starts = manifest.numbers(start, whole=whole)
    ends = manifest.numbers(end, whole=whole, least=-1)
    blank = np.isnan(starts) & (ends >= 0)
    if blank.any():
        place = manifest.where(int(blank.argmax()))
        draft.warn(f"{start} is blank for {blank.sum():,} items ({place}), and taken as 0")
        starts = np.where(blank, 0, starts)
    spans = np.where(ends < 0, np.nan, ends - starts)
    manifest.refuse(spans < 0, end, f"it must not come before {start}")

    unit = stated if lengths.field else options.unit or stated
    scale = units.scale_between(spans, draft.lengths / 100) if lengths.field and not unit else None
    rate: float | Reals | None = units.usual_rate(scale)
    if rate:
        unit = "samples"
    elif units.unit_at(scale, 1) == "milliseconds":
        unit = "milliseconds"
    elif not unit and key_of(end) == "stop" and units.is_whole(ends) and (spans > MIN_RATE).any():
        unit = "samples"  # SpeechBrain's convention
        if not lengths.field and np.nanmedian(spans) < units.SURELY_SAMPLES:
            raise units.unknown_unit(manifest, f"{start} to {end}", spans)
    elif not unit:
        unit = units.usual_unit(manifest, f"{start} to {end}", spans, "seconds")
    if unit == "samples" and not rate:
        rate = sample_rates(draft, manifest, options)

    first, last = manifest.label(start), manifest.label(end)
    note = f"{first} and {last} were read as {unit}"
    draft.notes.append(note if stated or options.unit or lengths.field else assumed(note, "unit"))
    if not lengths.field:
        draft.record(length=f"{first} to {last}", unit=unit)
    scale = units.per_second(unit, 1 if rate is None else rate)  # type: ignore[assignment]
    return starts / scale, spans / scale  # type: ignore[operator]


def _were_cut_already(draft: Draft, starts: Reals, seconds: Reals | None) -> bool:
    """Whether each file is as long as its item, whose times are then of an earlier recording."""
    assert draft.audio is not None
    paths = tables.get(draft.audio.where, "path")
    if paths is None or seconds is None or tables.repeats(paths[:_SAMPLED]):
        return False
    slack = LENGTH_TOLERANCE / 100
    whole = units.sampled_seconds(draft.audio, starts > 2 * slack)
    errors = np.abs(whole - seconds)[~np.isnan(whole)]
    return bool(len(errors) and (errors <= slack).all())


def check_whole_files(draft: Draft, manifest: Manifest) -> None:
    """Of audio files that nothing cuts: refuse, or say, if they may stand for segments."""
    assert draft.audio is not None
    numeric = [
        x for x, own in draft.columns.items() if own is not None and tables.is_number(own.type)
    ]
    start = next((name for name in numeric if _LIKE_A_START.search(key_of(name))), None)
    end = next((name for name in numeric if _LIKE_AN_END.search(key_of(name))), None)
    fix = Option("time_columns", f"{start},{end}" if start and end else None)
    clips = list(
        zip(*(own[:_SAMPLED].to_pylist() for own in draft.audio.where.columns), strict=True)
    )

    def distinct_with(column: tables.Column) -> int:
        return len(set(zip(clips, column[:_SAMPLED].to_pylist(), strict=True)))

    count = len(set(clips))
    if fix.value and distinct_with(manifest.table[start]) > count:
        raise WorkbenchError(
            f"{manifest}: several items name the same audio, but differ in {start}; if they "
            "are segments, pass ",
            fix,
            ", and to give each the whole file, pass ",
            Option("time_columns", "none"),
        )
    has_tasks = "task" in draft.columns  # for each of which a clip has a text
    if draft.texts is not None and not has_tasks and distinct_with(draft.texts) >= 2 * count:
        note = "several items name the same audio, and each gets all of it; if they are segments, "
        draft.warn(f"{note}name their start and end with ", fix)
    elif fix.value:
        note = f"each file is taken whole; to cut it from {start} to {end}, pass "
        draft.notes.append(Message(note, fix))
