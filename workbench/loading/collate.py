"""Padding items into tensors. Padding goes on the right, and every sort is stable."""

import collections
import contextlib
import dataclasses
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workbench.arrays import Floats, Ints
from workbench.errors import WorkbenchError
from workbench.features.lfr import lfr_into
from workbench.storage.kaldi_fast import PlainMatrix

Rows = Sequence[NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Batch:
    """What a `Loader` yields.

    Attributes:
        indices: the corpus index of each real row. Rows after those are filler of length 0.
        inputs: features (n × T × m·D, after LFR), samples or token ids.
        targets: the labels.
        decoder_inputs: for translation, the start mark and then the target.
    """

    indices: Ints
    inputs: Tensor
    input_lengths: Tensor
    targets: Tensor
    target_lengths: Tensor
    decoder_inputs: Tensor | None = None

    def to(self, device: torch.device | str) -> "Batch":
        """The same batch on a device."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        tensors: dict[str, Any] = {
            name: change(value) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return dataclasses.replace(self, **tensors)


class MinShape(NamedTuple):
    """The least rows and widths to emit, for static shapes. Inputs count frames before LFR."""

    rows: int = 0
    inputs: int = 0
    targets: int = 0


NO_MINIMUM = MinShape()
_SPARE: collections.deque[Floats] = collections.deque(maxlen=2)


def collate_features(
    indices: Ints,
    features: Sequence[NDArray[Any] | PlainMatrix],
    labels: Rows,
    lfr: tuple[int, int, int],
    size: MinShape = NO_MINIMUM,
    width: int = 0,
) -> Batch:
    """Longest first after LFR. Features are padded with 0 and labels with −1.

    `width` is that of the features, for a batch without any.
    """
    m, n, left = lfr
    lengths = [-(-x.shape[0] // n) for x in features]
    order = _longest_first(lengths)
    shapes = [x.shape for x in features]
    widths = {w for frames, w in shapes if frames} or {w for _, w in shapes} or {width}
    if len(widths) > 1:
        raise WorkbenchError(
            f"one batch has features of widths {sorted(widths)}; wb.check(corpus) lists the items"
        )
    longest = max([-(-size.inputs // n), *lengths])
    inputs = _recycled((max(size.rows, len(order)), longest, m * widths.pop()))
    batch = Batch(
        indices[order],
        torch.from_numpy(inputs),
        _lengths([lengths[i] for i in order], size.rows),
        *_pad([labels[i] for i in order], -1, size.rows, size.targets),
    )
    # The copying comes last and in one stretch, since it empties the processor's caches. An unread
    # matrix is stacked while it is still in them.
    for padded, i in zip(inputs, order, strict=False):
        x, length = features[i], lengths[i]
        lfr_into(padded[:length], x.load() if isinstance(x, PlainMatrix) else x, m, n, left)
        padded[length:] = 0
    inputs[len(order) :] = 0
    return batch


def collate_waveforms(
    indices: Ints, audio: Rows, labels: Rows, size: MinShape = NO_MINIMUM
) -> Batch:
    """Longest first. Samples and labels are both padded with 0; `size.inputs` counts samples."""
    order = _longest_first([len(x) for x in audio])
    return Batch(
        indices[order],
        *_pad([audio[i] for i in order], 0, size.rows, size.inputs, np.float32),
        *_pad([labels[i] for i in order], 0, size.rows, size.targets),
    )


def collate_translation(
    indices: Ints,
    sources: Rows,
    targets: Rows,
    source_marks: tuple[int, int, int],
    target_marks: tuple[int, int, int],
    size: MinShape = NO_MINIMUM,
) -> Batch:
    """In the given order: source + end, start + target, and target + end as n × U × 1 labels.

    Marks are the (start, end, padding) ids. Lengths count the one mark.
    """
    (_, source_end, source_pad), (start, end, pad) = source_marks, target_marks
    inputs = _pad([np.append(x, source_end) for x in sources], source_pad, size.rows, size.inputs)
    labels, lengths = _pad([np.append(y, end) for y in targets], pad, size.rows, size.targets)
    shifted, _ = _pad([np.append(start, y) for y in targets], pad, size.rows, size.targets)
    return Batch(indices, *inputs, labels[..., None], lengths, shifted)


def collate_lm(indices: Ints, sentences: Rows, size: MinShape = NO_MINIMUM) -> Batch:
    """Longest first. Inputs are padded with 0; targets are the tokens and a 0, padded with −1."""
    order = _longest_first([len(x) for x in sentences])
    return Batch(
        indices[order],
        *_pad([sentences[i] for i in order], 0, size.rows, size.inputs - 1),
        *_pad([np.append(sentences[i], 0) for i in order], -1, size.rows, size.inputs),
    )


def _recycled(shape: tuple[int, ...]) -> Floats:
    """An uninitialised array, in the memory of an earlier batch that nothing refers to any more.

    Fresh memory has to be mapped and zeroed by the system, which costs about as much as filling it.
    """
    size, memory = math.prod(shape), None
    with contextlib.suppress(IndexError):
        memory = _SPARE.pop()
    if memory is None or not size <= len(memory) <= 2 * size:
        memory = np.empty(size + size // 8 + 16, np.float32)
        memory = memory[-memory.ctypes.data % 64 // 4 :]  # on a cache line, as torch's tensors are
    # Through a memoryview, so that views of the array keep the array alive, not just its memory.
    array = np.frombuffer(memory.data, np.float32, size)
    weakref.finalize(array, _SPARE.append, memory)
    return array.reshape(shape)


def _longest_first(lengths: list[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lambda i: -lengths[i])


def _pad(
    rows: Rows, value: int, count: int, width: int, dtype: Any = np.int64
) -> tuple[Tensor, Tensor]:
    lengths = [len(row) for row in rows]
    padded = np.full((max(count, len(rows)), max([0, width, *lengths])), value, dtype)
    for at, row in enumerate(rows):
        padded[at, : lengths[at]] = row
    return torch.from_numpy(padded), _lengths(lengths, count)


def _lengths(lengths: list[int], count: int) -> Tensor:
    return torch.from_numpy(np.array(lengths + [0] * (count - len(lengths)), np.int64))
