"""Batches whose rows hold several items, and what tells those apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import runs
from workbench.batching.metrics import whole_shape, work_shape_of
from workbench.batching.sorting import round_up
from workbench.corpus.counting import IGNORED
from workbench.errors import WorkbenchError
from workbench.loading.collate import Arrays, Batch, Packing, Shape, as_tensor

if TYPE_CHECKING:
    from torch import Tensor


class Segments(NamedTuple):
    """Where the items lie on one side of a batch. These stay on the host."""

    lengths: Ints
    #: Each item's first place in the tensor's flattened rows.
    starts: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedBatch(Batch):
    """What a `Loader` yields under `Packed`. Rows are those of `Plan.rows`.

    `indices` lists the items row after row. `input_lengths` and `target_lengths` count the real
    positions of each row, and `targets` has each row's targets end to end.

    Attributes:
        segment_ids: rows × T. Each row's items count from 1, and gaps and padding are 0.
        position_ids: rows × T, from 0 in each item.
        cu_seqlens: 0 and the running sum of the items' lengths, as int32. It describes
            ``inputs[segment_ids > 0]``, which is what variable-length attention takes.
        target_segment_ids, target_position_ids, target_cu_seqlens: the same for `targets`.
    """

    segment_ids: "Tensor"
    position_ids: "Tensor"
    cu_seqlens: "Tensor"
    target_segment_ids: "Tensor"
    target_position_ids: "Tensor"
    target_cu_seqlens: "Tensor"
    segments: Segments
    target_segments: Segments

    @property
    def max_seqlen(self) -> int:
        """The longest item's input. Reading it waits for no GPU."""
        return int(self.segments.lengths.max(initial=0))

    @property
    def target_max_seqlen(self) -> int:
        return int(self.target_segments.lengths.max(initial=0))

    def padding_free(self) -> dict[str, Any]:
        """A causal language model's arguments, in the form of `DataCollatorWithFlattening`."""
        if self.inputs.ndim != 2 or self.decoder_inputs is not None:
            raise WorkbenchError("padding_free is for the batches of a language model")
        lengths, starts = self.segments
        places = as_tensor(runs(starts, lengths)).to(self.inputs.device, non_blocking=True)
        ids, positions = (x.flatten()[places][None] for x in (self.inputs, self.position_ids))
        labels = ids if self.labels is None else self.labels.flatten()[places][None]
        return {
            "input_ids": ids,
            "labels": labels.masked_fill(positions == 0, IGNORED),
            "position_ids": positions,
            **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), self.cu_seqlens),
            **dict.fromkeys(("max_length_q", "max_length_k"), self.max_seqlen),
            "use_cache": False,  # with a cache, transformers lets items attend to each other
        }

    def work_shape(self, stride: float) -> Shape:
        """As in `Plan.work_shapes`."""
        inputs, targets = self.segments.lengths * float(stride), self.target_segments.lengths
        if self.audio:
            inputs, targets = self.audio.widths.astype(float), self.segments.lengths
        return whole_shape(np.array(work_shape_of(inputs, targets)))


class Side:
    """The places of items of these lengths. `gap`, `align` and `least` count positions."""

    def __init__(
        self, lengths: Sequence[int], rows: Ints, least: int = 0, gap: int = 0, align: int = 1
    ) -> None:
        counts, self._row = np.array(lengths, np.int64), np.repeat(np.arange(len(rows)), rows)
        slots, firsts = round_up(counts, align) + gap, np.cumsum(rows) - rows
        before = np.cumsum(slots) - slots
        offsets = before - before[firsts[self._row]]
        self.shape = len(rows), max(least, int((offsets + slots - gap).max(initial=0)))
        self.segments = Segments(counts, self._row * self.shape[1] + offsets)
        self._number = np.arange(len(counts)) - firsts[self._row] + 1
        self._places = runs(self.segments.starts, counts)

    @classmethod
    def of_inputs(cls, lengths: Sequence[int], packing: Packing, stride: int = 1) -> "Side":
        least, align = -(-packing.size.inputs // stride), max(1, packing.align // stride)
        return cls(lengths, packing.rows, least, packing.gap // stride, align)

    def filled(self, values: NDArray[Any], pad: int) -> "Tensor":
        """The items' values, which come end to end, in their places."""
        array = np.full(self.shape, pad, np.int64)
        array.reshape(-1)[self._places] = values
        return as_tensor(array)

    def tokens(self, items: Arrays, pad: int) -> "Tensor":
        return self.filled(np.concatenate([np.empty(0, np.int64), *items]), pad)

    def fields(self, prefix: str = "") -> dict[str, Any]:
        """Those of a `PackedBatch`."""
        counts = self.segments.lengths
        by_row = np.bincount(self._row, counts, self.shape[0]).astype(np.int64)
        return {
            f"{prefix or 'input_'}lengths": as_tensor(by_row),
            f"{prefix}segment_ids": self.filled(np.repeat(self._number, counts), 0),
            f"{prefix}position_ids": self.filled(runs(0 * counts, counts), 0),
            f"{prefix}cu_seqlens": as_tensor(np.append(0, np.cumsum(counts)).astype(np.int32)),
            f"{prefix}segments": self.segments,
        }


def packed_tokens(
    indices: Ints,
    inputs: Arrays,
    labels: Arrays,
    packing: Packing,
    pads: tuple[int, int],
    shifted: Arrays | None = None,
) -> PackedBatch:
    """`shifted` are a decoder's inputs, each as long as its labels."""
    source = Side.of_inputs([len(x) for x in inputs], packing)
    target = Side([len(y) for y in labels], packing.rows, packing.size.targets)
    return PackedBatch(
        indices=indices,
        inputs=source.tokens(inputs, pads[0]),
        targets=target.tokens(labels, pads[1]),
        decoder_inputs=None if shifted is None else target.tokens(shifted, pads[1]),
        **source.fields(),
        **target.fields("target_"),
    )
