"""Mean and variance normalisation, by a corpus's statistics or by an utterance's own."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.files import PathLike, replacing
from workbench.progress import progress
from workbench.storage.kaldi import Place, read_matrix, scan_archive, write_matrix
from workbench.storage.reading import StoredFile

#: Keeps a constant feature at 0, where dividing by its spread would blow up rounding errors.
MIN_STD = 1e-5


class Scaling:
    """Takes a mean away and divides by a standard deviation, for all features or for each."""

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self.mean: Floats = np.asarray(mean, np.float32)
        self.std: Floats = np.asarray(std, np.float32)

    def __call__(self, x: ArrayLike) -> Floats:
        x = np.asarray(x, np.float32)
        if self.mean.ndim and x.shape[-1:] != self.mean.shape:
            raise WorkbenchError(
                f"these statistics are for {len(self.mean)} features, but the matrix has shape "
                f"{x.shape}; measure them again with wb.CMVN(corpus)"
            )
        scaled: Floats = (x - self.mean) / self.std
        return scaled


class CMVN(Scaling):
    """Scales every feature to zero mean and unit variance. Call it on a frames × features matrix.

    Args:
        data: a corpus, or any iterable of matrices, to take the statistics from.

    Attributes:
        mean, std: one value for each feature.
        frames: how many frames they were measured on.

    >>> cmvn = CMVN([np.array([[0.0], [4.0]])])
    >>> cmvn(np.array([[2.0], [6.0]])).tolist()
    [[0.0], [2.0]]
    """

    def __init__(self, data: Any) -> None:
        if hasattr(data, "features"):
            data = map(data.features, progress(range(len(data)), "Measuring features"))
        if isinstance(data, str) or not isinstance(data, Iterable):
            raise WorkbenchError(
                f"CMVN needs a corpus or matrices, got {data!r:.60}; open saved statistics with "
                "wb.CMVN.load(path), or measure wb.CMVN(wb.read(path))"
            )
        self._set_statistics(_total(map(_statistics, data), "the data"), "the data")

    def _set_statistics(self, statistics: NDArray[np.float64], origin: object) -> None:
        self._statistics = statistics
        self.frames = float(statistics[0, -1])
        if not (self.frames > 0 and np.isfinite(statistics).all()):
            raise WorkbenchError(f"cannot normalise by {origin}: no frames, or NaN or infinity")
        mean, square = statistics[:, :-1] / self.frames
        super().__init__(mean, np.sqrt(np.maximum(square - mean**2, MIN_STD**2)))

    @classmethod
    def load(cls, path: PathLike) -> "CMVN":
        """Open Kaldi statistics: one matrix, ``file.ark:offset``, or an archive to add up."""
        place = Place.parse(str(path))
        with StoredFile(place.path) as file:
            single = place.offset or file.peek(0, 16).lstrip().startswith((b"\0B", b"["))
        offsets = [place.offset] if single else [at for _, at, _ in scan_archive(place.path)]
        parts = [read_matrix(place.path, Place(place.path, at)) for at in offsets]
        for part in parts:
            if len(part) != 2 or part.shape[1] < 2:
                raise WorkbenchError(
                    f"{path} holds a matrix of shape {part.shape}; CMVN statistics have two rows, "
                    "as compute-cmvn-stats writes them"
                )
        cmvn = cls.__new__(cls)
        cmvn._set_statistics(_total(parts, path), path)
        return cmvn

    def save(self, path: PathLike) -> None:
        """Write the statistics as Kaldi's ``compute-cmvn-stats`` does."""
        with replacing(path) as file:
            write_matrix(file, self._statistics)

    def __repr__(self) -> str:
        return f"<CMVN: {len(self.mean)} features, {self.frames:,.0f} frames>"


def normalize_utterance(x: ArrayLike) -> Floats:
    """`x` with zero mean and unit variance in each feature. One that never varies becomes 0."""
    x = np.asarray(x, np.float32)
    if not len(x):
        return x
    # Taking the first frame away makes a constant feature exactly 0, however the mean is rounded.
    centred: Floats = x - x[0]
    centred -= centred.mean(axis=0)
    centred /= np.maximum(np.sqrt(np.einsum("tb,tb->b", centred, centred) / len(x)), MIN_STD)
    return centred


def _statistics(matrix: ArrayLike) -> NDArray[np.float64]:
    """Kaldi's layout: sums then the count, over sums of squares then 0."""
    x = np.asarray(matrix, np.float64)
    if x.ndim != 2:
        raise WorkbenchError(f"CMVN needs frames × features matrices, got one of shape {x.shape}")
    return np.array([np.append(x.sum(axis=0), len(x)), np.append(np.square(x).sum(axis=0), 0)])


def _total(parts: Iterable[NDArray[Any]], origin: object) -> NDArray[np.float64]:
    total = np.zeros((2, 1))
    for number, part in enumerate(parts):
        if not part[0, -1]:
            continue
        if not np.isfinite(part).all():
            raise WorkbenchError(f"matrix {number} of {origin} holds NaN or infinity")
        if total.shape[1] not in (1, part.shape[1]):
            raise WorkbenchError(
                f"matrix {number} of {origin} has {part.shape[1] - 1} features, but earlier ones "
                f"have {total.shape[1] - 1}; wb.check(corpus) lists the odd ones"
            )
        total = total + part
    return total
