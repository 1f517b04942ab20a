"""What training, evaluation and profiling need of any model."""

import contextlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from math import inf
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Config, Decoding
from workbench.corpus.labels import label_lengths
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.models.search import Fusion

Work = Callable[[], object]


class Loss(NamedTuple):
    #: Summed over the batch's real rows.
    total: Tensor
    #: What it is to be divided by over a whole update: utterances or tokens.
    count: Tensor | int  # type: ignore[assignment]


class TimedTokens(NamedTuple):
    """A segment that a model has heard, in seconds."""

    start: float
    end: float
    tokens: list[int]


class Model(nn.Module, ABC):
    """A subclass has `loss`, and `_decode` or `decode`. The other members have defaults."""

    #: Whether every batch gives every weight a gradient, which saves DDP a search.
    uses_all_weights = True
    #: Whether `loss` takes what its collator's `pack` makes.
    takes_packed = False

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.blank = config, config.model.blank
        #: The updates so far, which training keeps current.
        self.updates = 0
        #: The rows that the last `loss` left out for having too few frames, as a mask.
        self.unaligned: Tensor | None = None

    @abstractmethod
    def loss(self, batch: Batch) -> Loss: ...

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        """The best token ids for each real row; greedy unless `options` sets a beam."""
        return self._decode(batch, options or Decoding(), fusion)[: len(batch.indices)]

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        """It may also give results for filler rows."""
        raise NotImplementedError

    def decode_timed(self, batch: Batch, options: Decoding) -> list[list[TimedTokens]]:
        """Each real row's segments, where its task `gives_timestamps`."""
        raise NotImplementedError

    def count_in(self, plan: Plan) -> float:
        """What the counts of `loss` sum to over an epoch; by default, its items."""
        return float(plan.batches.sizes.sum())

    @property
    def decodes(self) -> bool:
        return True

    def losses_per_token(self, batch: Batch) -> Tensor:
        """Each real row's, by which wrong targets are found. By default, each row goes alone."""
        found = []
        for row in range(len(batch.indices)):
            total, count = self.loss(row_of(batch, row))
            found.append(total / batch.target_lengths[row].clamp(min=1) if count else total + inf)
        return torch.stack(found)

    def item_results(self, batch: Batch) -> list[str]:
        """What stands for each row's hypothesis where the model is scored by its loss."""
        return [""] * len(batch.indices)

    def item_counts(self, batch: Batch) -> list[int]:
        """The tokens that each row predicts, if `item_results` are log probabilities."""
        return []

    def timed_parts(self, batch: Batch) -> dict[str, Work]:
        """The work of its "encoder" and its "decoder" on this batch, each ready to be timed."""
        return {}

    def fusion(self, weight: float, temperature: float) -> Fusion | None:
        """A language model as part of another model's search."""
        return None

    def heaviest(self) -> contextlib.AbstractContextManager[None]:
        """For measuring: meanwhile it skips no layer at random."""
        return contextlib.nullcontext()

    def blend(self, original: "Model", share: float) -> None:
        """Move its weights back, to this share of the way from those of its task's `original`."""
        raise NotImplementedError

    def export(self, folder: Path, merge: bool) -> None:
        """Write what its own library loads."""
        raise WorkbenchError(
            f"{self.config.name} is no pretrained model, so transformers could not load it; "
            "wb.load_model gives its torch module"
        )

    def unwrapped(self) -> nn.Module:
        """The module as its user knows it."""
        return self


def row_of(batch: Batch, row: int) -> Batch:
    """A batch of this item alone, without padding."""
    one, tokens = slice(row, row + 1), int(batch.target_lengths[row])
    shifted = None if batch.decoder_inputs is None else batch.decoder_inputs[one, :tokens]
    inputs = batch.inputs[one, : int(batch.input_lengths[row])], batch.input_lengths[one]
    targets = batch.targets[one, :tokens], batch.target_lengths[one]
    return Batch(batch.indices[one], *inputs, *targets, shifted)


def mean_cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    """Of each row, over its labels that are not negative."""
    rows = zip(logits, labels.clamp(min=-1), strict=True)
    return torch.stack([F.cross_entropy(x.float(), y, ignore_index=-1) for x, y in rows])


def labels_in(plan: Plan) -> float:
    """The target tokens of an epoch, without those that collation or the model adds."""
    lengths = label_lengths(plan.corpus)
    return 0.0 if lengths is None else float(plan.batches.sums(lengths).sum())


def vocab_size(config: Config) -> int:
    assert config.model.vocab_size is not None  # the task fills it in
    return config.model.vocab_size


def checksum_of_tensors(tensors: Iterable[Tensor]) -> int:
    """By which a stored run knows weights that it does not hold. They must be on the CPU."""
    checksum = 0
    for tensor in tensors:
        content = tensor.detach().flatten().view(torch.uint8).numpy()
        checksum = zlib.crc32(content.data, checksum)
    return checksum
