"""A batch of tensors, and what a collator declares about the batches that it makes.

torch is imported only once a tensor is made, so that a run is prepared without waiting for it.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.augmentation.distortion import Distort
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import SPEECH_WIDTHS, Widths
from workbench.errors import WorkbenchError, some

if TYPE_CHECKING:
    from torch import Tensor, device

    from workbench.features.on_device import FrontEnd

Arrays = Sequence[NDArray[Any]]
InputKind = Literal["features", "waveform", "tokens"]
#: A plan's (n, T, U): T in frames before LFR, and text with its BOS or EOS token.
Shape = tuple[int, int, int]


class Clips(NamedTuple):
    """A batch's audio, as a speech LLM's own processor prepares it."""

    #: The model's arguments, for each group of clips that are padded together.
    groups: "list[dict[str, Tensor]]"
    #: Each item's group, its frames, and the frames that its clip is padded to alone.
    group_of: Ints
    lengths: Ints
    widths: Ints


class Deferred(NamedTuple):
    """A batch's inputs are ``compute(given)``, once those tensors and arrays are on its device."""

    compute: "Callable[[dict[str, Tensor]], Tensor]"
    #: Small ones are arrays, which leave a worker more cheaply than tensors do.
    given: dict[str, Any]


class Extracted(NamedTuple):
    """What a feature extractor has made of a clip, and how many of its positions are real."""

    row: Floats
    length: int


@dataclass(frozen=True, eq=False)
class Batch:
    """What a `Loader` yields.

    Attributes:
        indices: the corpus index of each real row. Rows after those are filler of length 0.
        inputs: features (n × T × m·D, after LFR), samples or token ids.
        targets: the labels.
        decoder_inputs: for translation, BOS and then the target; for Whisper, the token before
            each label.
        labels: for a causal model that learns only some tokens, `inputs` with −100 for the others.
        audio: for a speech LLM, whose `inputs` are token ids. ``audio.groups`` lists the model's
            further arguments: one dict, or for packed clips one for each range of lengths.
        deferred: under `features_on_device`, the audio. `inputs` is n × T × 0 until `to`.
    """

    indices: Ints
    inputs: "Tensor"
    input_lengths: "Tensor"
    targets: "Tensor"
    target_lengths: "Tensor"
    decoder_inputs: "Tensor | None" = None
    labels: "Tensor | None" = None
    audio: Clips | None = None
    deferred: Deferred | None = None

    def to(self, device: "device | str") -> Self:
        """The same batch on a device, which computes any features that were left to it."""
        batch = self.copied_to(device)
        if batch.deferred:
            object.__setattr__(batch, "inputs", batch.deferred.compute(batch.deferred.given))
            object.__setattr__(batch, "deferred", None)
        return batch

    def copied_to(self, device: "device | str") -> Self:
        import torch

        to_gpu = torch.device(device).type == "cuda"
        moved = self._map(lambda tensor: tensor.to(device, non_blocking=to_gpu))
        if to_gpu:
            object.__setattr__(moved, "_host", self.host_target_lengths)
        return moved

    @property
    def host_target_lengths(self) -> "Tensor":
        """`target_lengths` as they were before `to`, so that reading them waits for no GPU."""
        lengths: Tensor = getattr(self, "_host", self.target_lengths)
        return lengths

    @property
    def tensors(self) -> dict[str, "Tensor"]:
        groups = enumerate(self.audio.groups if self.audio else ())
        more = {f"{name} {k}": x for k, one in groups for name, x in one.items()}
        return self._fields | more | self._given

    @property
    def _given(self) -> dict[str, "Tensor"]:
        given = self.deferred.given if self.deferred else {}
        return {k: as_tensor(x) if isinstance(x, np.ndarray) else x for k, x in given.items()}

    @property
    def _fields(self) -> dict[str, "Tensor"]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if hasattr(value, "is_pinned")}

    def pin_memory(self) -> Self:
        return self._map(lambda tensor: tensor.pin_memory())

    def cloned(self) -> Self:
        """In memory that torch accounts for, as it does not for an array's."""
        return self._map(lambda tensor: tensor.clone())

    def _map(self, change: "Callable[[Tensor], Tensor]") -> Self:
        changed: dict[str, Any] = {name: change(value) for name, value in self._fields.items()}
        if self.audio:
            groups = [{name: change(x) for name, x in one.items()} for one in self.audio.groups]
            changed["audio"] = self.audio._replace(groups=groups)
        if self.deferred:
            given = {name: change(x) for name, x in self._given.items()}
            changed["deferred"] = self.deferred._replace(given=given)
        return dataclasses.replace(self, **changed)


class MinShape(NamedTuple):
    """The least rows and widths to emit, for static shapes, in a plan's units."""

    rows: int = 0
    inputs: int = 0
    targets: int = 0


NO_MINIMUM = MinShape()


class Packing(NamedTuple):
    """How items share rows, in a plan's units."""

    #: How many consecutive items each row holds.
    rows: Ints
    size: MinShape = NO_MINIMUM
    gap: int = 0
    align: int = 1


class Collator(ABC):
    """Pads items into a `Batch`. Padding goes on the right, and every sort is stable."""

    input_kind: ClassVar[InputKind]
    #: The tokens that it adds and any fixed width, which the loader's plan allows for.
    widths: Widths = SPEECH_WIDTHS
    #: Whether it has `pack`.
    packs: ClassVar[bool] = False
    #: Whether its rows come from the template of the model that the corpus was counted for.
    takes_examples: ClassVar[bool] = False
    #: The arguments of `Augment` that it can apply to its features.
    distortions: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def __call__(
        self, indices: Ints, inputs: Sequence[Any], labels: Arrays, size: MinShape = NO_MINIMUM
    ) -> Batch: ...

    def pack(self, indices: Ints, inputs: Sequence[Any], labels: Arrays, packing: Packing) -> Batch:
        """With several items in a row, in the given order."""
        raise NotImplementedError

    def require_distortions(self, asked: Sequence[str]) -> None:
        if others := [name for name in asked if name not in self.distortions]:
            can = ", ".join(["speed", "noise", "reverb", "waveform", *self.distortions])
            raise WorkbenchError(
                f"augment's {some(others)} cannot be applied to this model's inputs, which take "
                f"only {can}; leave the others out, or set them to their defaults"
            )

    def distorted(self, clip: Floats, distort: Distort) -> Extracted:
        """An input in place of the clip, where it makes features of clips itself."""
        raise NotImplementedError

    def on_device(self, corpus: Corpus, normalize: object) -> "tuple[FrontEnd, Collator] | None":
        """What computes its features in torch, if anything can; and what collates their numbers."""
        return None

    @property
    def stride(self) -> float:
        """The frames or tokens that one position of `Batch.inputs` stands for."""
        return 1

    def shape_of(self, batch: Batch) -> Shape:
        rows, width = batch.inputs.shape[:2]
        return rows, round(width * self.stride), batch.targets.shape[1]

    def fill_of(self, batch: Batch) -> tuple[float, float]:
        """The frames or tokens of its input that are real, and all that it has room for."""
        rows, width = batch.inputs.shape[:2]
        return self.stride * int(batch.input_lengths.sum()), self.stride * rows * width

    def example(self, shape: Shape, vocab_size: int, blank: int = 0, packed: bool = False) -> Batch:
        """A made-up batch of this shape, without padding. If `packed`, its items share a row."""

        def tokens(count: int) -> Ints:  # without repeats, so that CTC can align them
            return (blank + 1 + np.arange(count) % max(1, vocab_size - 1)) % vocab_size

        (n, t, u), added = shape, self.widths.added
        one = self._example_input(t - added[0], tokens)
        return self._repeated(n, one, tokens(u - added[1]), packed)

    def _repeated(self, count: int, one: Any, labels: Ints, packed: bool) -> Batch:
        items = np.arange(count), [one] * count, [labels] * count
        exactly = packed and not self.widths.window
        batch = self.pack(*items, Packing(np.array([count]))) if exactly else self(*items)
        return batch.cloned()

    def _example_input(self, length: int, tokens: Callable[[int], Ints]) -> NDArray[Any]:
        return tokens(length)

    def for_empty_batch(self, corpus: Corpus) -> "Collator":
        """Itself, knowing what it would otherwise learn from a batch's items."""
        return self


def as_tensor(array: NDArray[Any]) -> "Tensor":
    import torch

    return torch.from_numpy(array)


def padded(
    rows: Arrays, value: int, count: int, width: int, dtype: Any = np.int64
) -> "tuple[Tensor, Tensor]":
    """The rows as a tensor of at least `count` × `width`, and their lengths."""
    lengths = [len(row) for row in rows]
    array = np.empty((max(count, len(rows)), max([0, width, *lengths])), dtype)
    array[:, min(lengths, default=0) :] = array[len(rows) :] = value
    for at, row in enumerate(rows):
        array[at, : lengths[at]] = row
    return as_tensor(array), lengths_tensor(lengths, count)


def lengths_tensor(lengths: list[int], count: int) -> "Tensor":
    return as_tensor(np.array(lengths + [0] * (count - len(lengths)), np.int64))
