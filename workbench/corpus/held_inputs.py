"""A batch's inputs as every collator gets them: finite, and of the lengths that were planned."""

import functools
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints, Strings
from workbench.corpus.tolerance import USUAL_SHORTFALL, Tolerance
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP, WINDOW, Filterbank, most_samples
from workbench.storage.kaldi_fast import UnreadMatrix, loaded

Features = NDArray[Any] | UnreadMatrix


class _Items(Protocol):
    """A `Corpus`."""

    @property
    def name(self) -> str: ...

    @property
    def ids(self) -> Strings: ...

    @property
    def _tolerance(self) -> Tolerance: ...


def frames_in(samples: Floats) -> int:
    """As `frames_of_samples`, without NumPy's cost for a single clip."""
    return max(1, 1 + (len(samples) - WINDOW) // HOP) if len(samples) else 0


def held_matrices(corpus: _Items, items: Ints, matrices: list[Features]) -> list[Features]:
    declared = corpus._tolerance.declared[items].tolist()
    for k, (i, x, most) in enumerate(zip(items.tolist(), matrices, declared, strict=True)):
        if isinstance(x, UnreadMatrix):
            matrices[k] = UnreadMatrix(*x[:-1], functools.partial(_require_finite, corpus, i))
        else:
            _require_finite(corpus, i, x)
        if not 0 <= most - x.shape[0] <= USUAL_SHORTFALL:
            _require_fit(corpus, i, x.shape[0])
            matrices[k] = loaded(matrices[k])[:most]
    return matrices


def _require_finite(corpus: _Items, i: int, x: NDArray[Any]) -> None:
    if not np.isfinite(x).all():
        frame = np.isfinite(x).all(axis=1).argmin()
        raise WorkbenchError(
            f"item {corpus.ids[i]} holds NaN or infinity, in frame {frame:,} of its features in "
            f"{corpus.name}; compute them again, or drop it with wb.clean(corpus, decode=True)"
        )


def held_clips(corpus: _Items, items: Ints, clips: list[Floats]) -> list[Floats]:
    for i, x in zip(items.tolist(), clips, strict=True):
        _require_fit(corpus, i, frames_in(x))
    declared = corpus._tolerance.declared[items].tolist()
    return [x[: most_samples(most)] for x, most in zip(clips, declared, strict=True)]


def held_filterbanks(
    corpus: _Items, items: Ints, clips: list[Floats], filterbank: Filterbank
) -> list[Features]:
    declared = corpus._tolerance.declared[items].tolist()
    held = zip(held_clips(corpus, items, clips), declared, strict=True)
    return [filterbank(x)[:most] for x, most in held]


def _require_fit(corpus: _Items, i: int, frames: int) -> None:
    if not (tolerance := corpus._tolerance).allows(i, frames):
        frames, declared = tolerance.counted(frames), int(tolerance.declared[i])
        fix = "correct its length"
        if frames < declared:
            fix = f"copy it again if it was cut short, {fix}"
        raise WorkbenchError(
            f"item {corpus.ids[i]} has {frames:,} frames, but {corpus.name} declares "
            f"{declared:,}; {fix}, or drop it with wb.clean(corpus, decode=True)"
        )
