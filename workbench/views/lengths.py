"""The distribution of a corpus's lengths, on a scale that shows its tail."""

import numpy as np

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.views.chart import ACCENT, Axis, Chart, Line, Rule
from workbench.views.pictures import COLOURS, bars, lengths_of

#: Lengths get a log scale once the longest is more than this many times the median.
_LONG_TAIL = 6
#: A bar that holds any item is at least this share of the tallest, so that it can be seen.
_LEAST_BAR = 0.02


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
