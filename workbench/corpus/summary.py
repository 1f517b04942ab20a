"""A corpus in a few lines: its size, and what was taken for what."""

from typing import Any, NamedTuple

import numpy as np

from workbench.corpus.sources import Whereabouts
from workbench.errors import plural
from workbench.messages import Message

_MOST_CHARACTERS = 60


class Part(NamedTuple):
    """A part of every item: the field or file that gave it, and what that is for the first item."""

    name: str
    taken_from: str
    example: str


def summary_of(corpus: Any) -> Message:
    size = f"{corpus.input_lengths.sum():,} tokens"
    if (hours := corpus.hours) is not None:
        size = f"{hours:,.2f} h" if hours >= 0.1 else f"{hours * 3600:.0f} s"
    lines = [f"{corpus.name}: {len(corpus):,} items, {size}"]
    for side, lengths, unit in (
        ("inputs", corpus.input_lengths, corpus.unit),
        ("targets", corpus.target_lengths, corpus.target_unit),
    ):
        if lengths is not None and len(lengths):
            lines.append(
                f"  {side}: {lengths.min():,} to {lengths.max():,} {unit}, "
                f"median {np.median(lengths):,.0f}"
            )
    if corpus.columns:
        lines.append(f"  columns: {', '.join(corpus.columns)}")
    if (mixture := corpus._mixture) and mixture.is_weighted:
        shares = mixture.shares(mixture.totals(corpus.input_lengths))
        named = (f"{x:.1%} {name}" for name, x in zip(mixture.names, shares, strict=True))
        lines.append(f"  an epoch: {', '.join(named)}")
    if corpus._model:
        lines.append(f"  counted for {corpus._model}")
    if parts := parts_of(corpus):
        first, second = (max(len(part[k]) for part in parts) for k in (0, 1))
        lines += (f"  {a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in parts)
    notes = (Message("\n  note: ", note) for note in (*corpus.notes, *corpus._model_notes))
    return Message("\n".join(lines), *notes)


def parts_of(corpus: Any) -> list[Part]:
    """A heading, and then a row for each part. Empty unless the corpus was read from files."""
    if not len(corpus) or not (origin := corpus._origin).length:
        return []
    row, source, speech = corpus._row(0), corpus._source, corpus.unit == "frames"
    name = row if corpus._ids is None else corpus._ids[0]
    parts = [Part("part", "taken from", f"in item {_short(str(name))}")]
    if corpus.kind == "text":
        parts.append(Part("input", origin.input, _short(source.read(np.array([row]))[0])))
    elif source is not None:
        where = source._whereabouts(row)
        parts.append(Part(corpus.kind, origin.input, _place(where)))
        if corpus.has_audio:
            channel = (
                "the mean of all" if where.channel < 0 else f"{where.channel}, counting from 0"
            )
            parts.append(Part("channel", origin.channel or "nothing names one", channel))
    length = int(corpus.input_lengths[0])
    example = plural(length, corpus.unit[:-1])
    if speech:
        example += f", {corpus._seconds(slice(1))[0]:.2f} s"
    unit = origin.unit
    if unit == "frames":
        unit += f" of {corpus.frame_shift * 1000:.4g} ms"
    elif origin.sample_rate:
        unit += f" at {origin.sample_rate:,} Hz"
    parts.append(Part("length", origin.length + (f", in {unit}" if unit else ""), example))
    target = ""
    if corpus.has_texts:
        target = _short(corpus._texts[0])
    elif corpus.target_lengths is not None:
        target = plural(int(corpus.target_lengths[0]), corpus.target_unit[:-1])
    if speech or corpus.target_lengths is not None:
        parts.append(Part("target", origin.target or "nothing", target))
    return parts


def _place(where: Whereabouts) -> str:
    """The last two parts of its path, or the start of its command."""
    name = where.name if where.name.endswith("|") else "/".join(where.name.split("/")[-2:])
    return _short(name) + (f", from {where.start:g} s" if where.start else "")


def _short(text: str) -> str:
    """On one line, and without the codes that a terminal would act on."""
    shown = "".join(x if x.isprintable() else " " for x in text[:_MOST_CHARACTERS])
    return shown + ("…" if len(text) > _MOST_CHARACTERS else "")
