"""The collators for features, waveforms, translation and language models."""

import collections
import contextlib
import dataclasses
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from workbench.arrays import Floats, Ints
from workbench.augmentation.augment import FEATURE_KEYS
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import IGNORED, TEXT_WIDTHS
from workbench.corpus.tolerance import Features
from workbench.errors import WorkbenchError
from workbench.features.cmvn import CMVN, Scaling, normalize_utterance
from workbench.features.fbank import HOP, frames_of_samples, most_samples
from workbench.features.lfr import lfr_into
from workbench.loading.collate import (
    NO_MINIMUM,
    Arrays,
    Batch,
    Collator,
    MinShape,
    Packing,
    Shape,
    as_tensor,
    lengths_tensor,
    padded,
)
from workbench.loading.packed import PackedBatch, Side, packed_tokens
from workbench.storage.kaldi_fast import loaded
from workbench.text.tokenizer import SpecialIds

if TYPE_CHECKING:
    from workbench.features.on_device import FrontEnd

_SPARE: collections.deque[Floats] = collections.deque(maxlen=2)


@dataclass(frozen=True)
class FeatureCollator(Collator):
    """Longest first after LFR. Features are padded with 0 and labels with −1."""

    input_kind, packs, distortions = "features", True, FEATURE_KEYS
    lfr: tuple[int, int, int] = (1, 1, 0)
    #: The features of a frame, if they are known. A batch may have no item to tell them.
    width: int = 0

    def __call__(
        self, indices: Ints, inputs: Sequence[Features], labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch:
        m, n, left = self.lfr
        lengths, width = self._sizes(inputs)
        order = _longest_first(lengths)
        longest = max([-(-size.inputs // n), *lengths])
        stacked = _recycled((max(size.rows, len(order)), longest, width))
        batch = Batch(
            indices[order],
            as_tensor(stacked),
            lengths_tensor([lengths[i] for i in order], size.rows),
            *padded([labels[i] for i in order], -1, size.rows, size.targets),
        )
        # The copying comes last and all at once, since it empties the processor's caches. An
        # unread matrix is stacked while it is still in them.
        for row, i in zip(stacked, order, strict=False):
            length = lengths[i]
            lfr_into(row[:length], loaded(inputs[i]), m, n, left)
            row[length:] = 0
        stacked[len(order) :] = 0
        return batch

    def pack(
        self, indices: Ints, inputs: Sequence[Features], labels: Arrays, packing: Packing
    ) -> Batch:
        """LFR stacks each item's frames alone."""
        lengths, width = self._sizes(inputs)
        source = Side.of_inputs(lengths, packing, self.lfr[1])
        target = Side([len(y) for y in labels], packing.rows, packing.size.targets)
        stacked = _recycled((*source.shape, width))
        flat, end = stacked.reshape(math.prod(source.shape), width), 0
        for x, length, start in zip(inputs, lengths, source.segments.starts.tolist(), strict=True):
            flat[end:start], end = 0, start + length
            lfr_into(flat[start:end], loaded(x), *self.lfr)
        flat[end:] = 0
        targets, places = target.tokens(labels, -1), source.fields() | target.fields("target_")
        return PackedBatch(indices, inputs=as_tensor(stacked), targets=targets, **places)

    def _sizes(self, inputs: Sequence[Features]) -> tuple[list[int], int]:
        """The items' lengths and their one width, after LFR."""
        shapes = [x.shape for x in inputs]
        lengths = [-(-frames // self.lfr[1]) for frames, _ in shapes]
        widths = {w for frames, w in shapes if frames} or {w for _, w in shapes} or {self.width}
        if self.width and len(widths) == 1 and widths != {self.width} and any(lengths):
            raise WorkbenchError(f"found {widths.pop()} features a frame, not {self.width}")
        if len(widths) > 1:
            raise WorkbenchError(
                f"one batch has features of widths {sorted(widths)}; "
                "wb.check(corpus) lists the items"
            )
        return lengths, self.lfr[0] * widths.pop()

    @property
    def stride(self) -> float:
        return self.lfr[1]

    def on_device(self, corpus: Corpus, normalize: object) -> "tuple[FrontEnd, Collator] | None":
        from workbench.features.on_device import Filterbanks

        is_known = normalize in (None, normalize_utterance) or type(normalize) in (CMVN, Scaling)
        if not (corpus.has_audio and is_known):
            return None
        scaling = normalize if isinstance(normalize, Scaling) else None
        if scaling:  # which refuses statistics of another width
            scaling(np.empty((0, corpus.filterbank.bands)))
        front_end = Filterbanks(corpus.filterbank, scaling, normalize is normalize_utterance)
        return front_end, FeatureCollator(self.lfr)

    def for_empty_batch(self, corpus: Corpus) -> Collator:
        return dataclasses.replace(self, width=self.width or _width_of(corpus))

    def _example_input(self, length: int, tokens: Callable[[int], Ints]) -> Floats:
        return np.random.default_rng(0).random((length, self.width), np.float32)


@dataclass(frozen=True)
class WaveformCollator(Collator):
    """Longest first. Samples and labels are both padded with 0."""

    input_kind = "waveform"

    def __call__(
        self, indices: Ints, inputs: Arrays, labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch:
        order = _longest_first([len(x) for x in inputs])
        samples = size.inputs and most_samples(size.inputs)
        return Batch(
            indices[order],
            *padded([inputs[i] for i in order], 0, size.rows, samples, np.float32),
            *padded([labels[i] for i in order], 0, size.rows, size.targets),
        )

    @property
    def stride(self) -> float:
        return 1 / HOP

    def shape_of(self, batch: Batch) -> Shape:
        rows, samples = batch.inputs.shape
        return rows, int(frames_of_samples(samples)), batch.targets.shape[1]

    def _example_input(self, length: int, tokens: Callable[[int], Ints]) -> Floats:
        return np.random.default_rng(0).random(most_samples(length), np.float32) - 0.5


@dataclass(frozen=True)
class TranslationCollator(Collator):
    """In the given order: source + EOS, BOS + target, and target + EOS as n × U × 1 labels."""

    input_kind, packs = "tokens", True
    widths = TEXT_WIDTHS
    source: SpecialIds
    target: SpecialIds

    def __call__(
        self, indices: Ints, inputs: Arrays, labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch:
        source, target, (rows, t, u) = self.source, self.target, size
        ended = padded([np.append(x, source.eos) for x in inputs], source.pad, rows, t)
        targets, lengths = padded([np.append(y, target.eos) for y in labels], target.pad, rows, u)
        shifted, _ = padded([np.append(target.bos, y) for y in labels], target.pad, rows, u)
        return Batch(indices, *ended, targets[..., None], lengths, shifted)

    def pack(self, indices: Ints, inputs: Arrays, labels: Arrays, packing: Packing) -> Batch:
        source, target = self.source, self.target
        sides = (
            [np.append(x, source.eos) for x in inputs],
            [np.append(y, target.eos) for y in labels],
        )
        shifted = [np.append(target.bos, y) for y in labels]
        batch = packed_tokens(indices, *sides, packing, (source.pad, target.pad), shifted)
        return dataclasses.replace(batch, targets=batch.targets[..., None])


@dataclass(frozen=True)
class LanguageModelCollator(Collator):
    """Longest first. Inputs are padded with 0; targets are the tokens and `end`, padded with −1.

    A token that the labels mask is −1 among the targets too.
    """

    input_kind, packs = "tokens", True
    widths = TEXT_WIDTHS
    end: int = 0

    def __call__(
        self, indices: Ints, inputs: Arrays, labels: Arrays = (), size: MinShape = NO_MINIMUM
    ) -> Batch:
        order = _longest_first([len(x) for x in inputs])
        targets = self._targets(inputs, labels)
        return Batch(
            indices[order],
            *padded([inputs[i] for i in order], 0, size.rows, size.inputs - 1),
            *padded([targets[i] for i in order], -1, size.rows, size.inputs),
        )

    def pack(self, indices: Ints, inputs: Arrays, labels: Arrays, packing: Packing) -> Batch:
        """Each input begins with `end`, so that it lies exactly where its targets do."""
        side = Side.of_inputs([len(x) + 1 for x in inputs], packing)
        tokens = side.tokens([np.append(self.end, x) for x in inputs], 0)
        targets = side.tokens(self._targets(inputs, labels), -1)
        return PackedBatch(
            indices,
            inputs=tokens,
            targets=targets,
            labels=tokens.where(targets.roll(1, 1) >= 0, IGNORED),
            **side.fields() | side.fields("target_"),
        )

    def _targets(self, inputs: Arrays, labels: Arrays) -> list[Ints]:
        targets = [np.append(x, self.end) for x in inputs]
        for own, given in zip(targets, labels, strict=False):
            own[np.flatnonzero(given == IGNORED)] = -1
        return targets

    def shape_of(self, batch: Batch) -> Shape:
        rows, width = batch.targets.shape
        return rows, width, width


def _width_of(corpus: Corpus) -> int:
    """By the first item that can be read, since bad ones may be what has emptied the batch."""
    for i in range(len(corpus) - 1):
        with contextlib.suppress(Exception):
            return int(corpus.features(i).shape[1])
    return int(corpus.features(-1).shape[1])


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
