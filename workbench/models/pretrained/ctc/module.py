"""A CTC model's loss and decoding."""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional as F

from workbench.config.schema import Decoding
from workbench.features.fbank import WINDOW
from workbench.loading.collate import Batch
from workbench.models.base import Loss
from workbench.models.ctc import alignable, ctc_decode, ctc_losses
from workbench.models.pretrained.ctc.task import CTC
from workbench.models.pretrained.modules import Searching, overridden
from workbench.models.search import Fusion


class CTCModule(Searching):
    task: CTC

    def loss(self, batch: Batch) -> Loss:
        """Where the model takes no mask, its own loss runs over the padding too."""
        config, given = self.net.config, self.arguments(batch)
        frames = self._frames(torch.tensor(batch.inputs.shape[1]))
        # transformers refuses to draw a time mask that is longer than the batch.
        is_too_short = frames < getattr(config, "mask_time_length", 0)
        with overridden([config] if is_too_short else [], "mask_time_prob", 0.0):
            logits = self.net(**given).logits
        lengths = torch.full_like(batch.input_lengths, logits.shape[1])
        if "attention_mask" in given:
            lengths = self._frames(given["attention_mask"].sum(1))
        self.unaligned = ~alignable(lengths, batch)
        kept = ~self.unaligned & (batch.input_lengths > 0)
        each = ctc_losses(logits, lengths * kept, batch, self.blank)
        if config.ctc_loss_reduction == "mean":
            each = each / batch.target_lengths.clamp(min=1)
        return Loss(each.sum(), kept.sum())

    def _search(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        logits, frames = (side[: len(batch.indices)] for side in self._logits_and_frames(batch))
        return ctc_decode(logits, frames, options, fusion, self.blank)

    def _losses_per_token(self, batch: Batch) -> Tensor:
        """A model from fairseq ends the last word with a delimiter too, which no label has."""
        logits, frames = self._logits_and_frames(batch)
        losses, lengths = ctc_losses(logits, frames, batch, self.blank), batch.target_lengths
        delimiter = getattr(self.task.parts.tokenizer, "word_delimiter_token_id", None)
        if delimiter is not None:
            targets = F.pad(batch.targets, (0, 1)).scatter(1, lengths[:, None], delimiter)
            closed = dataclasses.replace(batch, targets=targets, target_lengths=lengths + 1)
            losses = losses.minimum(ctc_losses(logits, frames, closed, self.blank))
        return losses / lengths.clamp(min=1)

    def _logits_and_frames(self, batch: Batch) -> tuple[Tensor, Tensor]:
        lengths = batch.input_lengths
        lengths = lengths.clamp(min=WINDOW) if batch.inputs.ndim == 2 else lengths
        return self._encoded(batch), self._frames(lengths)

    def _encoded(self, batch: Batch) -> Tensor:
        logits: Tensor = self.net(**self.arguments(batch)).logits
        return logits

    def _frames(self, positions: Tensor) -> Tensor:
        frames: Tensor = self.task.frames_left(self.net, positions)
        return frames
