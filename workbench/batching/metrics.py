"""The figures that describe an epoch, for a plan of ours or anyone's batches."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals, by_update
from workbench.batching.batches import Batches
from workbench.batching.strategy import ATTENTION_LENGTH
from workbench.corpus.corpus import Corpus

Metrics = dict[str, Any]


def bare_shapes(corpus: Corpus, batches: Batches) -> Ints:
    """(n, T, U) without BOS and EOS tokens, which are neither data nor padding."""
    bare: Ints = np.maximum(0, batches.shapes - np.array([0, *corpus.widths.added]))
    return bare


def cells_of(corpus: Corpus, batches: Batches) -> Ints:
    """Each batch's (input, target) cells that are data or padding."""
    (t, u), window = corpus.widths.added, corpus.widths.window
    bare = bare_shapes(corpus, batches)
    joints = batches.joints[:, None] * np.array([t, window.joint if window else u])
    cells: Ints = np.maximum(0, bare[:, :1] * bare[:, 1:] - joints)
    return cells


def input_padding(corpus: Corpus, batches: Batches) -> float:
    real = batches.sums(corpus.input_lengths).sum()
    return _share_beyond(real, cells_of(corpus, batches)[:, 0].sum())


def largest_shape(shapes: Ints) -> tuple[int, int, int]:
    """The (n, T, U) with the most padded input."""
    n, t, u = shapes[(shapes[:, 0] * shapes[:, 1]).argmax()].tolist()
    return n, t, u


def work_shapes(corpus: Corpus, batches: Batches, *, bare: bool = False) -> NDArray[Any]:
    """For each batch, an (n, T, U) without packing that takes the same work. `bare` is as above.

    Exactly packed items cost what they do alone: so many of one length as have the same sums of
    lengths and of squared lengths. A fixed window costs the same whatever it holds.
    """
    targets = corpus.target_lengths
    if batches.heads is None or corpus.widths.fixed[0]:
        shapes = bare_shapes(corpus, batches) if bare else batches.shapes
        if corpus.widths.skips_padded_targets and targets is not None:
            return np.column_stack([shapes[:, :2], -(-batches.sums(targets) // shapes[:, 0])])
        return shapes
    added = (0, 0) if bare else corpus.widths.added
    inputs = corpus.widths.blocks.width_of(corpus.input_lengths) + added[0]
    total = batches.sums(inputs)
    t = batches.sums(inputs * inputs) / total.clip(1)
    n = np.maximum(1, total / t.clip(1))
    u = np.zeros_like(n) if targets is None else batches.sums(targets + added[1]) / n
    return np.column_stack([n, t, u])


def work_shape_of(inputs: NDArray[Any], targets: NDArray[Any]) -> tuple[float, float, float]:
    """A row of `work_shapes`, for one batch of exactly packed items with these widths."""
    t = max(1, inputs @ inputs / max(1, inputs.sum()))
    n = max(1, inputs.sum() / t)
    return float(n), float(t), float(targets.sum() / n)


def whole_shape(work: NDArray[Any]) -> tuple[int, int, int]:
    """A row of `work_shapes` in whole numbers, with no less input, attention or target."""
    n, t, u = work.tolist()
    rows = math.floor(n + 1e-9)
    return rows, math.ceil(n * t / rows - 1e-9), math.ceil(n * u / rows - 1e-9)


def measure(
    corpus: Corpus,
    batches: Batches,
    costs: Reals,
    updates: Ints,
    *,
    accumulate: int,
    budget: int | None,
    following: Batches | None,
) -> Metrics:
    """`costs` is steps × ranks, and `updates` each batch's. `following` is the next epoch."""
    input_cells, target_cells = cells_of(corpus, batches).sum(axis=0, dtype=float)
    members = batches.flat()
    seen = np.bincount(members, minlength=len(corpus))
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    largest = int((batches.shapes[:, 0] * batches.shapes[:, 1]).max(initial=0))
    slowest = by_update(costs, accumulate).max(axis=1, initial=0).sum()
    distinct = int(np.count_nonzero(seen))
    originals, repeated = members, len(members) - distinct
    if (rows := corpus.selected_rows) is not None:  # a corpus may list one item several times
        originals = rows[members]
        repeated = len(members) - int(np.count_nonzero(np.bincount(rows[seen > 0])))
    examples = lengths = inputs[members]
    if corpus.widths.window and len(members):  # what it joins is one example
        examples = np.add.reduceat(examples, batches.row_starts())
    useful = examples.sum() + np.einsum("i,i", examples, examples, dtype=float) / ATTENTION_LENGTH
    target_padding = None if targets is None else _share_beyond(int(targets @ seen), target_cells)
    return {
        "input_padding": _share_beyond(examples.sum(), input_cells),
        "target_padding": target_padding,
        "peak": largest / budget if budget else None,
        "max_padded": largest,
        "repeat": None if following is None else _repeat(len(corpus), batches, members, following),
        "idle": _share_beyond(costs.sum() / costs.shape[1], slowest),
        "waste": _share_beyond(useful, costs.shape[1] * slowest),
        "batches": len(batches),
        "steps": len(costs),
        "shapes": _distinct_rows(batches.shapes),
        "dropped": len(corpus) - distinct,
        "repeated": repeated,
        "copies_together": _with_copies(originals, batches.sizes) if repeated else 0.0,
        "mixing": mixing_of(lengths, batches.sizes, updates),
    }


def mixing_of(lengths: Ints, sizes: Ints, updates: Ints) -> float:
    """The share of the variance of log length that lies within updates; 1 if there is none."""
    if not len(lengths) or max(1, lengths.min()) == lengths.max(initial=1):
        return 1.0
    logs = np.log(lengths.clip(1), dtype=float)
    logs -= logs.mean()
    sums = np.bincount(updates, np.add.reduceat(logs, np.cumsum(sizes) - sizes))
    between = (sums * sums / np.bincount(updates, sizes).clip(1)).sum()
    return _share_beyond(between, np.einsum("i,i", logs, logs))


def _with_copies(members: Ints, sizes: Ints) -> float:
    """The share of batches that hold an item twice."""
    span = int(members.max()) + 1
    keys = np.repeat(np.arange(len(sizes)) * span, sizes) + members
    keys.sort()
    return len(np.unique(keys[1:][keys[1:] == keys[:-1]] // span)) / len(sizes)


def _share_beyond(part: float, whole: float) -> float:
    return max(0.0, 1 - float(part) / float(whole)) if whole else 0.0


def _distinct_rows(shapes: Ints) -> int:
    ordered = shapes[np.lexsort(shapes.T)]
    return int(np.diff(ordered, axis=0).any(axis=1).sum()) + bool(len(shapes))


def _repeat(count: int, now: Batches, members: Ints, following: Batches) -> float:
    """Of the pairs that share a batch now, the share that do so in the following epoch."""
    pairs = int((now.sizes * (now.sizes - 1)).sum()) // 2
    if not pairs:
        return 0.0
    dtype: Any = np.int32 if (len(now) + 1) * (len(following) + 1) < 2**31 else np.int64
    later = np.full(count, -1, dtype)
    later[following.flat()] = np.repeat(np.arange(len(following), dtype=dtype), following.sizes)
    goes_to = later[members]
    routes = np.repeat(np.arange(len(now), dtype=dtype) * len(following), now.sizes) + goes_to
    routes = np.sort(routes[goes_to >= 0])
    together = np.diff(
        np.flatnonzero(routes[1:] != routes[:-1]), prepend=-1, append=len(routes) - 1
    )
    return int((together * (together - 1)).sum()) / 2 / pairs
