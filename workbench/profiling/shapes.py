"""Which shapes to measure."""

import numpy as np

from workbench.arrays import Ints
from workbench.batching.strategy import items_of
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.loading.collate import Shape

#: Shares of the budget. Full batches decide the peak; small ones show the overhead of a step.
_FILLS = (1, 0.5, 1, 0.25, 0.8, 0.08, 1)
#: Lengths this far apart still differ after the usual subsampling.
_STRIDE = 8
#: Enough for a fit in two pieces: the peak is in the encoder or, with many labels, in the loss.
_MOST_IN_A_WINDOW = 24


def choose_shapes(corpus: Corpus, budget: int, count: int) -> list[Shape]:
    """Shapes like those of any plan within the budget, smallest first.

    T follows where the items are, where their frames are, and the whole range. U is that of a
    typical item, of the longest in such a batch, or of the longest that could be in it.
    """
    items = items_of(corpus)
    if window := corpus.widths.fixed[0]:
        return _in_a_window(window, items.target_widths, budget, count)
    order = np.argsort(items.input_widths, kind="stable")
    inputs, targets = items.input_widths[order].clip(1), items.target_widths[order]
    longest, third = min(int(inputs[-1]), budget), count // 3
    shortest = min(inputs[len(inputs) // 100], max(longest / 8, min(longest, 16)))
    shares, frames = (np.arange(third) + 0.5) / third, np.cumsum(inputs)
    lengths = np.concatenate(
        [
            inputs[(shares * len(inputs)).astype(np.int64)],
            inputs[np.searchsorted(frames, shares * frames[-1])],
            np.geomspace(shortest, longest, count - 2 * third - 1),
            [longest],
        ]
    )
    chosen: set[Shape] = set()
    for k, t in enumerate(np.sort(lengths.round().clip(1, longest))[::-1].astype(int).tolist()):
        held = max(1, int(np.searchsorted(inputs, t, side="right")))
        n = max(1, int(min(budget // t, max(held, 64)) * _FILLS[k % len(_FILLS)]))
        near = targets[max(0, held - max(n, 8)) : held]
        u = (near.max(), targets[:held].max(), np.median(near))[k % 3] * t / inputs[held - 1]
        u = max(int(items.has_targets), min(round(u), int(targets.max())))
        while (n, t, u) in chosen and n > 1:
            n = n * 3 // 4
        chosen.add((n, t, u))
    return sorted(chosen, key=lambda shape: (shape[0] * shape[1], shape))


def _in_a_window(window: int, labels: Ints, budget: int, count: int) -> list[Shape]:
    """Only n and U vary, so a grid of a few of each will do."""
    if budget < window:
        raise WorkbenchError(f"a budget of {budget:,} holds no row: each is {window:,} frames")
    rows = np.unique(np.linspace(1, budget // window, 4).round().astype(int)).tolist()
    each = -(-min(count, _MOST_IN_A_WINDOW) // len(rows))
    fewest = max(1, int(labels.min()))
    widths = (
        np.linspace(fewest, max(labels.max(), fewest + each), each).round().astype(int).tolist()
    )
    return [(n, window, u) for n in rows for u in widths]


def neighbour(shape: Shape, distance: int, fixed_width: bool = False) -> Shape:
    """A slightly smaller shape that still differs after an encoder's subsampling."""
    n, t, u = shape
    if fixed_width:
        return n, t, max(1, u - distance)
    if n * _STRIDE > t and n > distance:
        return n - distance, t, u
    shorter = max(t - distance * _STRIDE, -(-t // 2), min(t, 2))
    return n, shorter, -(-u * shorter // t)
