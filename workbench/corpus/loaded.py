"""A batch's inputs as every collator gets them: finite, and of the lengths that were planned."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.corpus.tolerance import USUAL_SHORTFALL, Tolerance
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP, WINDOW, most_samples
from workbench.storage.kaldi_fast import UnreadMatrix, loaded

Features = NDArray[Any] | UnreadMatrix


def frames_in(samples: Floats) -> int:
    """As `frames_of_samples`, without NumPy's cost for a single clip."""
    return max(1, 1 + (len(samples) - WINDOW) // HOP) if len(samples) else 0


@dataclass(frozen=True)
class InputChecker:
    """It refuses an input that is too far from its declared length, and cuts the others to it."""

    corpus_name: str
    id_of: Callable[[int], str]
    tolerance: Tolerance

    def clips(self, items: Ints, clips: list[Floats]) -> list[Floats]:
        for i, x in zip(items.tolist(), clips, strict=True):
            self._require_fit(i, frames_in(x))
        declared = self.tolerance.declared[items].tolist()
        return [x[: most_samples(most)] for x, most in zip(clips, declared, strict=True)]

    def matrices(self, items: Ints, matrices: list[Features]) -> list[Features]:
        declared = self.tolerance.declared[items].tolist()
        checked = []
        for i, x, most in zip(items.tolist(), matrices, declared, strict=True):
            if isinstance(x, UnreadMatrix):
                x = UnreadMatrix(*x[:-1], check=functools.partial(self._require_finite, i))
            else:
                self._require_finite(i, x)
            if not 0 <= most - x.shape[0] <= USUAL_SHORTFALL:
                self._require_fit(i, x.shape[0])
                x = loaded(x)[:most]
            checked.append(x)
        return checked

    def _require_finite(self, i: int, x: NDArray[Any]) -> None:
        if not np.isfinite(x).all():
            frame = np.isfinite(x).all(axis=1).argmin()
            raise WorkbenchError(
                f"item {self.id_of(i)} holds NaN or infinity, in frame {frame:,} of its features "
                f"in {self.corpus_name}; compute them again, or drop it with "
                "wb.clean(corpus, decode=True)"
            )

    def _require_fit(self, i: int, frames: int) -> None:
        if self.tolerance.allows(i, frames):
            return
        frames, declared = self.tolerance.counted(frames), int(self.tolerance.declared[i])
        fix = "correct its length"
        if frames < declared:
            fix = f"copy it again if it was cut short, {fix}"
        raise WorkbenchError(
            f"item {self.id_of(i)} has {frames:,} frames, but {self.corpus_name} declares "
            f"{declared:,}; {fix}, or drop it with wb.clean(corpus, decode=True)"
        )
