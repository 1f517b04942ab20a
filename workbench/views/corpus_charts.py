"""The charts of a corpus: its lengths, as a whole or by a column, and a mixture's shares."""

from typing import Any

import numpy as np

from workbench.arrays import Ints, groups
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, require_choice
from workbench.views.chart import (
    ACCENT,
    INK,
    REAL,
    TARGET,
    Axis,
    Boxes,
    Chart,
    Line,
    Numbers,
    Rule,
    shorten,
)

COLOURS = {"input": REAL, "target": TARGET}
#: Lengths get a log scale once the longest is more than this many times the median.
_LONG_TAIL = 6
#: A bar that holds any item is at least this share of the tallest, so that it can be seen.
_LEAST_BAR = 0.02
_MOST_ROWS = 15
#: A column with more distinct numbers than fit is cut into so many ranges of equal counts.
_RANGES = 8


def sides_of(corpus: Corpus) -> list[str]:
    """The sides that a corpus has lengths for. It must have items."""
    require_corpus(corpus)
    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items, so there is nothing to show")
    return ["input"] if corpus.target_lengths is None else ["input", "target"]


def lengths_of(corpus: Corpus, side: str, step: int = 1) -> tuple[Ints, str]:
    """One side's lengths and their unit. Inputs count rows after an LFR of this `step`."""
    require_choice(f"side of {corpus.name}", side, sides_of(corpus))
    if side == "target":
        assert corpus.target_lengths is not None
        return corpus.target_lengths, corpus.target_unit
    if step > 1:
        return -(-corpus.input_lengths // step), "rows after LFR"
    return corpus.input_lengths, corpus.unit


def bars(
    edges: Numbers, heights: Numbers, colour: str, label: str = "", opacity: float = 1.0
) -> Boxes:
    gap = np.diff(edges) * 0.07 * (len(heights) <= 64)
    return Boxes(edges[:-1] + gap, edges[1:] - gap, 0, heights, colour, label, opacity)


def has_long_tail(lengths: Ints) -> bool:
    return bool(lengths.max() > _LONG_TAIL * max(2.0, float(np.median(lengths))))


def bin_edges(lengths: Ints, bins: int) -> Ints:
    """About so many bins of whole widths, since others would alias against whole lengths.

    With a long tail they widen in proportion to the length, and start at 1 at the least.
    """
    longest = int(lengths.max())
    if not has_long_tail(lengths):
        width = -(-(longest + 1) // bins)
        return np.arange(0, longest + width + 1, width)
    edges = [max(1, int(lengths.min()))]
    growth = (longest / edges[0]) ** (1 / bins) - 1
    while edges[-1] <= longest:
        edges.append(edges[-1] + max(1, round(edges[-1] * growth)))
    return np.array(edges)


def histogram(corpus: Corpus, side: str = "input", step: int = 1) -> Chart:
    """Bars for the share of the items at each length, and a line for their share of the hours."""
    lengths, unit = lengths_of(corpus, side, step)
    edges = bin_edges(lengths, 48)
    bins = (np.searchsorted(edges, lengths, side="right") - 1).clip(0)
    items = np.bincount(bins) / len(lengths)
    amount = np.bincount(bins, lengths) / max(1, lengths.sum())
    top = max(items.max(), amount.max())
    seconds = corpus.frame_shift * step if side == "input" and corpus.unit == "frames" else 0
    log, x = has_long_tail(lengths), edges - 0.5
    tail = np.percentile(lengths, 99, method="inverted_cdf")
    marked = {int(tail): "99%:", round(np.median(lengths)): "median:"}
    return Chart(
        f"{side.capitalize()} lengths",
        Axis(
            f"{unit}, up to {lengths.max():,}" + (" (log scale)" if log else ""),
            x[0],
            x[-1],
            "log" if log else "count",
            seconds=seconds,
        ),
        Axis("share", 0, top * 1.3, "share"),
        [
            bars(x, np.maximum(items, (items > 0) * top * _LEAST_BAR), COLOURS[side], "items"),
            Line(np.repeat(x, 2)[1:-1], np.repeat(amount, 2), ACCENT, "hours" if seconds else unit),
            *(Rule(max(at, x[0]), f"{name} {at:,}") for at, name in sorted(marked.items())),
        ],
    )


def lengths_by(corpus: Corpus, column: str, side: str) -> Chart:
    """A box for each value. Those with the least input share the last."""
    lengths, unit = lengths_of(corpus, side)
    names, rows = _rows(corpus, column)
    spread = np.array([np.quantile(lengths[items], [0, 0.25, 0.5, 0.75, 1]) for items in rows])
    label, end = f"{unit}: range, quartiles and median", max(1, spread.max()) * 1.03
    if has_long_tail(lengths):
        spread = spread.clip(1)
        x = Axis(label, spread.min() / 1.03, end, "log")
        hair = spread[:, 2] * np.log(x.stop / x.start) / 300
    else:
        x, hair = Axis(label, 0, end), end / 300
    least, low, median, high, most = spread.T
    y = np.arange(len(rows))
    colour = COLOURS[side]
    return Chart(
        f"{side.capitalize()} lengths by {column}",
        x,
        Axis("", len(rows) - 0.4, -0.6, names=names if side == "input" else ()),
        [
            Boxes(least, most, y - 0.04, y + 0.04, colour, opacity=0.6),
            Boxes(low, high, y - 0.3, y + 0.3, colour),
            Boxes(median - hair, median + hair, y - 0.38, y + 0.38, ACCENT),
        ],
    )


def _rows(corpus: Corpus, column: str) -> tuple[list[str], list[Any]]:
    values, codes = corpus.columns.coded(column)
    rows_by_name = {_named(values[code]): items for code, items in groups(codes)}
    if len(rows_by_name) > _MOST_ROWS and values.dtype.kind == "f":
        numbers = values[codes]
        edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _RANGES + 1)))
        ranges = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges[1:-1]))
        rows_by_name = {
            "(none)" if k < 0 else f"{edges[k]:.4g} to {edges[k + 1]:.4g}": items
            for k, items in groups(ranges)
        }
    elif len(rows_by_name) > _MOST_ROWS or values.dtype.kind == "T":
        ranked = sorted(rows_by_name.items(), key=lambda row: -corpus.input_lengths[row[1]].sum())
        rows_by_name = dict(ranked[: _MOST_ROWS - 1] if len(ranked) > _MOST_ROWS else ranked)
        if rest := [items for _, items in ranked[len(rows_by_name) :]]:
            rows_by_name[f"{len(rest):,} others"] = np.concatenate(rest)
    labels = [f"{shorten(name, 20)} ({len(own):,})" for name, own in rows_by_name.items()]
    return labels, [*rows_by_name.values()]


def _named(value: Any) -> str:
    return "(none)" if value != value or value == "" else str(value)


def shares(table: Any, epochs: float | None = None) -> list[Chart]:
    """From `Corpus.shares`: each corpus's size, its shares, and how often it is seen."""
    y = np.arange(len(table))
    size = "hours" if "hours" in table else "tokens"
    names = [shorten(str(name), 20) for name in table.index]
    named, bare = (Axis("", len(y) - 0.4, -0.6, names=own) for own in (names, ()))

    def chart(title: str, unit: str, kind: Any, rows: Axis, *bars: tuple[str, str, str]) -> Chart:
        """Each of `bars` is a column of the table, a colour and a label."""
        height, marks = 0.7 / len(bars), []
        for k, (key, colour, label) in enumerate(bars):
            low = y - 0.35 + k * height
            marks.append(Boxes(0, table[key].to_numpy(float), low, low + height, colour, label))
        end = 1.05 * max(table[key].max() for key, _, _ in bars) or 1
        return Chart(title, Axis(unit, 0, end, kind), rows, marks)

    seen = [("seen_per_epoch", REAL, "epoch" if epochs else "")]
    seen += [("seen_in_run", TARGET, "run")] if epochs else []
    times = f"times, in a run of {epochs:g} epochs" if epochs else "times an epoch"
    both = ("share_of_data", INK, "data"), ("share_of_epoch", REAL, "epoch")
    return [
        chart("Size", size, "number", named, (size, INK, "")),
        chart("Share", "of input length", "share", bare, *both),
        chart("Seen", times, "number", bare, *seen).with_marks(Rule(1)),
    ]
