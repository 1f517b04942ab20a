"""A user's own torch module, trained by the same loop as ours."""

import dataclasses
from collections.abc import Callable
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from workbench.config.schema import Config, Decoding
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.models.base import Loss, Model
from workbench.models.ctc import ctc_decode, ctc_loss
from workbench.models.layers.basic import real_frames
from workbench.models.search.prefixes import Fusion

#: A module, or a class or function that builds one from (input_size, vocab_size).
ModelLike = nn.Module | Callable[[int, int], nn.Module]


class Custom(Model):
    """A module with ``loss(batch) -> (sum, count)``, and optionally ``decode(batch) -> ids``.

    One without `loss` is a CTC model: ``forward(inputs, lengths) -> (logits, lengths)``.
    """

    def __init__(self, config: Config, module: nn.Module) -> None:
        super().__init__(config)
        self.module: Any = module
        #: Corpus indices that CTC could not align, for the loop to report.
        self.unaligned: set[int] = set()

    @property
    def decodes(self) -> bool:
        return hasattr(self.module, "decode") or not self._has_loss

    @property
    def _has_loss(self) -> bool:
        own = getattr(self.module, "loss", None)
        return callable(own) and not isinstance(own, nn.Module)

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        out = self.module(inputs, lengths)
        if not (isinstance(out, tuple) and len(out) == 2 and out[0].ndim == 3):
            raise WorkbenchError(
                f"{type(self.module).__name__}.forward(inputs, lengths) must return logits "
                "(batch × time × vocabulary) and their lengths; or give it a loss(batch) method"
            )
        return out

    def loss(self, batch: Batch) -> Loss:
        if not self._has_loss:
            return self._ctc_loss(batch)
        out = self.module.loss(batch)
        if not (isinstance(out, tuple) and len(out) == 2):
            raise WorkbenchError(
                f"{type(self.module).__name__}.loss(batch) must return the loss summed over the "
                "batch, and the count of utterances or tokens to divide it by"
            )
        return Loss(*out)

    def _ctc_loss(self, batch: Batch) -> Loss:
        """Its output lengths are known only now, so items with too few frames are left out here."""
        logits, lengths = self(batch.inputs, batch.input_lengths)
        labels, sizes = batch.targets, batch.target_lengths
        repeats = (labels[:, 1:] == labels[:, :-1]) & real_frames(sizes, labels.shape[1])[:, 1:]
        fits = lengths.to(sizes.device) >= sizes + repeats.sum(1)
        if not fits.all():
            self.unaligned.update(batch.indices[~fits[: len(batch.indices)].cpu().numpy()].tolist())
        kept = fits & (batch.input_lengths > 0)
        batch = dataclasses.replace(batch, target_lengths=sizes * kept)
        return Loss(ctc_loss(logits, lengths.to(kept.device) * kept, batch), kept.sum())

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        if hasattr(self.module, "decode"):
            found = [[int(token) for token in row] for row in self.module.decode(batch)]
        else:
            logits, lengths = self(batch.inputs, batch.input_lengths)
            found = ctc_decode(logits, lengths, options, fusion)
        return found[: len(batch.indices)]


def as_model(
    model: ModelLike, input_size: int, vocab_size: int = 32, config: Config | None = None
) -> Model:
    """Ours as it is; anyone else's wrapped, and built first if it is a class or a function."""
    if not callable(model):
        raise WorkbenchError(f"model must be a torch module or build one, got {model!r}")
    module = model if isinstance(model, nn.Module) else model(input_size, vocab_size)
    if not isinstance(module, nn.Module):
        raise WorkbenchError(
            f"model(input_size, vocab_size) must return a torch module: {module!r}"
        )
    if isinstance(module, Model):
        return module
    config = config or Config()
    sized = msgspec.structs.replace(config.model, input_size=input_size, vocab_size=vocab_size)
    return Custom(msgspec.structs.replace(config, model=sized), module)
