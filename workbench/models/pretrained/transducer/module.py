"""A pretrained transducer's loss and decoding."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Decoding
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.models.base import Loss, labels_in
from workbench.models.ctc import real_labels, utterances
from workbench.models.pretrained.hub import quiet
from workbench.models.pretrained.modules import Searching
from workbench.models.pretrained.transducer.task import Transducer
from workbench.models.search import Fusion
from workbench.models.transducer import rnnt_loss


class TransducerModule(Searching):
    """As in transformers, RNN-T's loss is per token, and TDT's the mean of each utterance's."""

    task: Transducer

    @property
    def _durations(self) -> Any:
        return getattr(self.net.config, "durations", None)

    def loss(self, batch: Batch) -> Loss:
        if self._durations is None:
            return Loss(self._losses(batch).sum(), batch.target_lengths.sum())
        each = self._losses_per_token(batch).where(batch.input_lengths > 0, 0)
        return Loss(each.sum(), utterances(batch))

    def _losses_per_token(self, batch: Batch) -> Tensor:
        return self._losses(batch) / batch.target_lengths.clamp(min=1)

    def _losses(self, batch: Batch) -> Tensor:
        labels, counts = real_labels(batch), batch.target_lengths
        if not labels.shape[1]:  # the model would squeeze that axis out
            labels = F.pad(labels, (0, 1))
        encoded = self.net.get_audio_features(**self.arguments(batch))
        before = F.pad(labels, (1, 0), value=self.blank)
        logits = self.net(encoder_outputs=encoded, decoder_input_ids=before).logits
        frames, is_real = encoded.attention_mask.sum(-1), batch.input_lengths > 0
        if self._durations is None:  # its own loss needs torchaudio
            return rnnt_loss(logits, frames * is_real, labels, counts, self.blank)
        size = self.net.config.vocab_size
        each: Tensor = self.net.loss_function(
            *(logits[..., :size], logits[..., size:], labels, frames, counts),
            blank_token_id=self.blank,
            durations=self._durations,
            reduction="none",
        )
        return each

    def count_in(self, plan: Plan) -> float:
        return super().count_in(plan) if self._durations else labels_in(plan)

    def _encoded(self, batch: Batch) -> Tensor:
        encoded = self.net.get_audio_features(**self.arguments(batch))
        states: Tensor = encoded.pooler_output[:, : encoded.attention_mask.sum(-1).max()]
        return states

    def _search(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        if fusion or options.beam_size > 1:
            raise WorkbenchError(
                f"transformers decodes {self.task.name} only greedily; leave decoding.beam_size "
                "and decoding.lm out"
            )
        given = self.arguments(batch)
        with quiet():
            found = self.net.generate(**given)
        # It goes on writing in a row that has ended, for as long as another has frames left.
        frames = self.task.frames_left(self.net, given["attention_mask"].sum(1))
        is_heard = found.durations.cumsum(1) - found.durations < frames[:, None]
        is_written = is_heard & (found.sequences != self.blank)
        return [ids[own].tolist() for ids, own in zip(found.sequences, is_written, strict=True)]
