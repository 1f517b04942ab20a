"""The figures that describe an epoch, for a plan of ours or anyone's batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches
from workbench.batching.strategy import ATTENTION_LENGTH
from workbench.corpus.corpus import Corpus

Metrics = dict[str, Any]


def bare_shapes(corpus: Corpus, batches: Batches) -> Ints:
    """(n, T, U) without BOS and EOS tokens, which are neither data nor padding."""
    bare: Ints = np.maximum(0, batches.shapes - np.array([0, *corpus.widths.added]))
    return bare


def measure(
    corpus: Corpus,
    batches: Batches,
    costs: NDArray[np.float64],
    *,
    budget: int | None,
    following: Batches | None,
) -> Metrics:
    """`costs` is steps × ranks. `following` is the next epoch's batches."""
    n, t, u = bare_shapes(corpus, batches).T.astype(float)
    members = batches.flat()
    seen = np.bincount(members, minlength=len(corpus))
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    largest = int((batches.shapes[:, 0] * batches.shapes[:, 1]).max(initial=0))
    slowest = costs.max(axis=1, initial=0).sum()
    distinct = int(np.count_nonzero(seen))
    real = inputs * seen
    useful = real.sum() + np.einsum("i,i", real, inputs, dtype=float) / ATTENTION_LENGTH
    return {
        "input_padding": _rest(real.sum(), (n * t).sum()),
        "target_padding": None if targets is None else _rest(int(targets @ seen), (n * u).sum()),
        "peak": largest / budget if budget else None,
        "max_padded": largest,
        "repeat": None if following is None else _repeat(len(corpus), batches, members, following),
        "idle": _rest(costs.sum() / costs.shape[1], slowest),
        "waste": _rest(useful, costs.shape[1] * slowest),
        "batches": len(batches),
        "steps": len(costs),
        "shapes": _distinct_rows(batches.shapes),
        "dropped": len(corpus) - distinct,
        "repeated": len(members) - distinct,
    }


def _rest(part: float, whole: float) -> float:
    return max(0.0, 1 - float(part) / float(whole)) if whole else 0.0


def _distinct_rows(shapes: Ints) -> int:
    ordered = shapes[np.lexsort(shapes.T)]
    return int(np.diff(ordered, axis=0).any(axis=1).sum()) + bool(len(shapes))


def _repeat(count: int, now: Batches, members: Ints, following: Batches) -> float:
    """Of the pairs that share a batch now, the share that do so in the following epoch."""
    pairs = int((now.sizes * (now.sizes - 1)).sum()) // 2
    if not pairs:
        return 0.0
    kind: Any = np.int32 if (len(now) + 1) * (len(following) + 1) < 2**31 else np.int64
    later = np.full(count, -1, kind)
    later[following.flat()] = np.repeat(np.arange(len(following), dtype=kind), following.sizes)
    goes_to = later[members]
    routes = np.repeat(np.arange(len(now), dtype=kind) * len(following), now.sizes) + goes_to
    routes = np.sort(routes[goes_to >= 0])
    together = np.diff(
        np.flatnonzero(routes[1:] != routes[:-1]), prepend=-1, append=len(routes) - 1
    )
    return int((together * (together - 1)).sum()) / 2 / pairs
