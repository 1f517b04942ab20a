"""Batches as a pretrained model takes them. Labels hold its special tokens already."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from workbench.arrays import Floats, Ints
from workbench.augmentation.distortion import Distort, Distortion
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import IGNORED, Blocks, Widths, Window
from workbench.errors import WorkbenchError, warn
from workbench.features.fbank import HOP, WINDOW, frames_of_samples, most_samples
from workbench.loading.collate import (
    NO_MINIMUM,
    Arrays,
    Batch,
    Collator,
    Extracted,
    MinShape,
    Shape,
    as_tensor,
    lengths_tensor,
    padded,
)
from workbench.models.pretrained.hub import library
from workbench.units import SAMPLE_RATE

if TYPE_CHECKING:
    from workbench.features.on_device import FrontEnd

#: The spectrum of a long recording takes gigabytes an hour, so it is taken in pieces of this size.
_PIECE = 600 * SAMPLE_RATE


@dataclass(frozen=True)
class TokenCollator(Collator):
    input_kind, takes_examples = "tokens", True
    pad: int

    def __call__(
        self, indices: Ints, inputs: Arrays, labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch:
        sources = padded(inputs, self.pad, size.rows, size.inputs)
        return Batch(indices, *sources, *padded(labels, IGNORED, size.rows, size.targets))


@dataclass(frozen=True)
class ExtractorCollator(Collator):
    """The model's feature extractor takes each clip alone, so that no padding is normalised.

    Inputs are n × T × features. The subclasses are for the other two layouts.
    """

    input_kind, takes_examples = "waveform", True
    distortions: ClassVar[tuple[str, ...]] = ("band_masks", "time_masks", "warp")
    extractor: Any
    #: The frames of 10 ms that one position of the inputs stands for.
    step: int = 1
    blocks: Blocks = Blocks()  # noqa: RUF009 (frozen)

    @property
    def widths(self) -> Widths:  # type: ignore[override]
        return Widths(blocks=self.blocks)

    def with_true_widths(self) -> Self:
        """Its plans allow for a last position that is filled up, and for centred frames."""
        overhang = len(self.extract(np.zeros(most_samples(100), np.float32))) * self.step - 100
        return dataclasses.replace(self, blocks=Blocks(self.step, overhang))

    def __call__(
        self, indices: Ints, inputs: Sequence[Any], labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch:
        made = [x if isinstance(x, Extracted) else self._masked(x) for x in inputs]
        rows, lengths = [row for row, _ in made], [length for _, length in made]
        like = rows[0] if rows else self.extract(np.zeros(SAMPLE_RATE, np.float32))
        width = max([self._least_width(size.inputs), *map(len, rows)])
        shape = max(size.rows, len(rows)), width, *like.shape[1:]
        stacked = np.full(shape, self.extractor.padding_value, np.float32)
        for into, row in zip(stacked, rows, strict=False):
            into[: len(row)] = row
        targets = padded(labels, IGNORED, size.rows, size.targets)
        return Batch(indices, as_tensor(stacked), lengths_tensor(lengths, size.rows), *targets)

    def extract(self, clip: Floats, **options: Any) -> Floats:
        return self._extracted(clip, **options)[0]

    def distorted(self, clip: Floats, distort: Distort) -> Extracted:
        """Masks in time fall on what is real. An extractor may stack frames, as LFR does."""
        row, length = self._masked(clip)
        frames = row.reshape(-1, self.extractor.feature_size)
        real = length * len(frames) // len(row)
        times, bands = distort(real, frames.shape[1])
        whole = Distortion(np.append(times, np.arange(real, len(frames))), bands)
        return Extracted(whole(frames).reshape(row.shape), length)

    def _masked(self, clip: Floats) -> Extracted:
        """An extractor may mask a last position."""
        row, mask = self._extracted(clip)
        return Extracted(row, len(row) if mask is None else max(1, int(np.asarray(mask[0]).sum())))

    def _extracted(self, clip: Floats, **options: Any) -> tuple[Floats, Any]:
        shortest = WINDOW + HOP * (self.step - 1)
        if len(clip) < shortest:
            clip = np.pad(clip, (0, shortest - len(clip)))
        made = self.extractor(clip, sampling_rate=SAMPLE_RATE, **options)
        features = np.asarray(made[self.extractor.model_input_names[0]][0], np.float32)
        return features, made.get("attention_mask")

    @property
    def stride(self) -> float:
        return self.step

    def _least_width(self, frames: int) -> int:
        return -(-frames // self.step)

    def _example_input(self, length: int, tokens: Callable[[int], Ints]) -> Floats:
        samples = most_samples(max(1, length - self.blocks.overhang))
        return np.random.default_rng(0).random(samples, np.float32) - 0.5


class SampleCollator(ExtractorCollator):
    """Inputs are n × samples."""

    distortions = ()

    @property
    def stride(self) -> float:
        return 1 / HOP

    def shape_of(self, batch: Batch) -> Shape:
        rows, samples = batch.inputs.shape
        return rows, int(frames_of_samples(samples)), batch.targets.shape[1]

    def _least_width(self, frames: int) -> int:
        return frames and most_samples(frames)


@dataclass(frozen=True, kw_only=True)
class WindowCollator(ExtractorCollator):
    """Inputs are n × the window's frames × mel bins. A longer clip stays whole, for decoding.

    A packed row comes as one example, so `indices` may outnumber the rows.
    """

    #: What the template does to the sizes of labels, as `Widths` and `Window` have it.
    added: int = 0
    joint: int = 0
    context: int = 0
    most_tokens: int | None = None

    @property
    def widths(self) -> Widths:  # type: ignore[override]
        overhang = -(-(most_samples(1) - HOP) // HOP)
        window = Window(overhang, self.joint, self.most_tokens, self.context)
        return Widths((0, self.added), (self.extractor.n_samples // HOP, 0), window)

    def extract(self, clip: Floats, **options: Any) -> Floats:
        over = len(clip) - self.extractor.n_samples
        if len(clip) >= 2 * _PIECE:
            pieces = np.split(clip, range(_PIECE, len(clip) - _PIECE + 1, _PIECE))
            return np.concatenate([self.extract(piece) for piece in pieces])
        if over >= WINDOW:
            options = {"truncation": False, "padding": "longest"}
        elif over > 0:  # lengths are known to a frame, and these samples make none
            warn("a clip outlasts the model's window by under 25 ms, and loses that much")
        return super().extract(clip, **options).T

    def _least_width(self, frames: int) -> int:
        return self.widths.fixed[0]

    def _masked(self, clip: Floats) -> Extracted:
        row = self.extract(clip)
        return Extracted(row, min(len(row), -(-len(clip) // HOP)))

    def on_device(self, corpus: Corpus, normalize: object) -> "tuple[FrontEnd, Collator] | None":
        from workbench.features.on_device import WhisperMels

        own = self.extractor
        if type(own) is not library().WhisperFeatureExtractor:
            return None
        is_usual = (own.n_fft, own.hop_length, own.dither, own.padding_value) == (WINDOW, HOP, 0, 0)
        if not (is_usual and own.padding_side == "right"):
            return None
        return WhisperMels(own.mel_filters.astype(np.float32), own.n_samples), self

    def _example_input(self, length: int, tokens: Callable[[int], Ints]) -> Floats:
        return super()._example_input(length, tokens)[: self.extractor.n_samples]


def collator_for(extractor: Any, model: str) -> ExtractorCollator:
    """By what it makes of one second and of two."""
    if extractor.sampling_rate != SAMPLE_RATE:
        raise WorkbenchError(
            f"{model} takes audio at {extractor.sampling_rate:,} Hz; only 16 kHz is supported"
        )
    noise = np.random.default_rng(0).random(2 * SAMPLE_RATE, np.float32) - 0.5
    one, two = (ExtractorCollator(extractor).extract(x) for x in (noise[:SAMPLE_RATE], noise))
    if one.shape == (SAMPLE_RATE,):
        return SampleCollator(extractor)
    if one.shape == two.shape and one.shape[-1] * HOP == getattr(extractor, "n_samples", None):
        return WindowCollator(extractor)
    if one.ndim == 2 and len(two) > len(one) and 100 % (len(two) - len(one)) == 0:
        return ExtractorCollator(extractor, 100 // (len(two) - len(one)))
    raise WorkbenchError(f"the {type(extractor).__name__} of {model} is not supported")
