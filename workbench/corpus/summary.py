"""Describing a corpus: in a few lines, by percentiles, or as a DataFrame."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from workbench.corpus.location import Location
from workbench.errors import WorkbenchError, plural, require_between
from workbench.messages import Message

if TYPE_CHECKING:
    import pandas as pd

USUAL_PERCENTILES = (0, 10, 50, 90, 99, 99.9, 100)
_MOST_CHARACTERS = 60


class Part(NamedTuple):
    """A part of every item: the field or file that gave it, and what that is for the first item."""

    name: str
    taken_from: str
    example: str


def summary_of(corpus: Any) -> Message:
    hours, size = corpus.hours, f"{corpus.input_lengths.sum():,} tokens"
    if hours is not None:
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
    if corpus.is_weighted:
        mixture = corpus.mixture
        shares = mixture.shares(mixture.totals(corpus.input_lengths))
        named = (f"{x:.1%} {name}" for name, x in zip(mixture.names, shares, strict=True))
        lines.append(f"  an epoch: {', '.join(named)}")
    if corpus.model:
        lines.append(f"  counted for {corpus.model}")
    parts = parts_of(corpus)
    if parts:
        first, second = (max(len(part[k]) for part in parts) for k in (0, 1))
        lines += (f"  {a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in parts)
    notes = (Message("\n  note: ", note) for note in corpus.all_notes)
    return Message("\n".join(lines), *notes)


def parts_of(corpus: Any) -> list[Part]:
    """A heading, and then a row for each part. Empty unless the corpus was read from files."""
    origin = corpus.origin
    if not len(corpus) or not origin.length:
        return []
    parts = [Part("part", "taken from", f"in item {_short(corpus.id_texts[0])}")]
    location = corpus.source and corpus.source._location(corpus.row_of(0))
    if corpus.input_texts:
        parts.append(Part("input", origin.input, _short(corpus.input_texts[0])))
    elif location:
        parts.append(Part(corpus.kind, origin.input, _place(location)))
    if location and corpus.has_audio:
        if location.channel >= 0:
            channel = f"{location.channel}, counting from 0"
        else:
            channel = "the mean of all"
        parts.append(Part("channel", origin.channel or "nothing names one", channel))
    parts.append(_length_part(corpus))
    if corpus.target_texts:
        parts.append(Part("target", origin.target or "nothing", _short(corpus.target_texts[0])))
    elif corpus.target_lengths is not None:
        count = plural(int(corpus.target_lengths[0]), corpus.target_unit[:-1])
        parts.append(Part("target", origin.target or "nothing", count))
    elif corpus.unit == "frames":
        parts.append(Part("target", origin.target or "nothing", ""))
    return parts


def _length_part(corpus: Any) -> Part:
    origin = corpus.origin
    example = plural(int(corpus.input_lengths[0]), corpus.unit[:-1])
    if corpus.unit == "frames":
        example += f", {corpus.seconds(slice(1))[0]:.2f} s"
    taken_from = f"{origin.length}, in {origin.unit}" if origin.unit else origin.length
    if origin.unit == "frames":
        taken_from += f" of {corpus.frame_shift * 1000:.4g} ms"
    elif origin.sample_rate:
        taken_from += f" at {origin.sample_rate:,} Hz"
    return Part("length", taken_from, example)


def _place(location: Location) -> str:
    """The last two parts of its path, or the start of its command."""
    name = location.name
    name = name if name.endswith("|") else "/".join(name.split("/")[-2:])
    return _short(name) + (f", from {location.start:g} s" if location.start else "")


def _short(text: str) -> str:
    """On one line, and without the codes that a terminal would act on."""
    shown = "".join(x if x.isprintable() else " " for x in text[:_MOST_CHARACTERS])
    return shown + ("…" if len(text) > _MOST_CHARACTERS else "")


def percentiles_of(corpus: Any, at: ArrayLike) -> "pd.DataFrame":
    from workbench.table import Table

    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items, so it has no percentiles")
    wanted = [require_between("a percentile", x, 0, 100) for x in np.ravel(at).tolist()]
    lengths = amounts = corpus.input_lengths
    inputs = np.percentile(lengths, wanted, method="inverted_cdf")
    columns: dict[str, Any] = {"percentile": wanted, "input_length": inputs}
    if corpus.unit == "frames":
        amounts = corpus.seconds()
        columns["seconds"] = np.percentile(amounts, wanted, method="inverted_cdf")
    total = amounts.sum() or 1
    columns["share_above"] = [amounts[lengths > length].sum() / total for length in inputs]
    targets = corpus.target_lengths
    if targets is not None:
        columns["target_length"] = np.percentile(targets, wanted, method="inverted_cdf")
    return Table(columns).set_index("percentile")


def frame_of(corpus: Any) -> "pd.DataFrame":
    import pandas as pd

    standard = {
        "id": corpus.ids,
        "input_length": corpus.input_lengths,
        "target_length": corpus.target_lengths,
        "source": corpus.sentences,
        "text": corpus.texts,
    }
    arrays = {name: values for name, values in standard.items() if values is not None}
    for name, values in corpus.columns.items():
        arrays[f"{name}_column" if name in arrays else name] = values
    return pd.DataFrame({k: x.tolist() if x.dtype.kind == "T" else x for k, x in arrays.items()})
