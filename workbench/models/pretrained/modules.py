"""Each family's loss as a sum, and its decoding."""

import copy
import functools
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Decoding
from workbench.errors import WorkbenchError
from workbench.features.fbank import WINDOW
from workbench.loading.collate import Batch
from workbench.loading.packed import IGNORED, PackedBatch
from workbench.models.base import Loss, labels_in
from workbench.models.ctc import alignable, ctc_decode, ctc_losses
from workbench.models.layers.basic import real_frames
from workbench.models.pretrained.base import PretrainedModule, overridden
from workbench.models.pretrained.hub import library, quiet
from workbench.models.pretrained.packing import keeps_items_apart, run_packed
from workbench.models.search import Fusion
from workbench.models.tasks import cannot_pack
from workbench.units import SAMPLE_RATE

#: The longest transcript, where a model has no limit of its own.
_MOST_TOKENS = 1024
#: Outputs that differ by less than this share of the largest count as the same.
_ROUNDING = 1e-3


class _Searching(PretrainedModule):
    """A clip's transcript does not depend on its neighbours in a batch."""

    @abstractmethod
    def _search(
        self, batch: Batch, options: Decoding, fusion: Fusion | None
    ) -> list[list[int]]: ...

    @abstractmethod
    def _encoded(self, batch: Batch) -> Tensor: ...

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        parts = [batch]
        if self._hears_padding:
            parts = [self._alone(batch, row) for row in range(len(batch.indices))]
        return [ids for part in parts for ids in self._search(part, options or Decoding(), fusion)]

    @functools.cached_property
    def _hears_padding(self) -> bool:
        """As a model that takes no mask does, and one whose convolutions or norms pass it over."""
        collator, device = self.task.collator(), self.net.device
        if collator.input_kind == "tokens" or collator.widths.fixed[0]:
            return False
        noise = np.random.default_rng(0).random(2 * SAMPLE_RATE, np.float32) - 0.5
        pair = collator(np.arange(2), [noise[:SAMPLE_RATE], noise], [np.zeros(1, np.int64)] * 2)
        with torch.autocast(device.type, enabled=False):
            padded, alone = (self._encoded(x.to(device))[0] for x in (pair, self._alone(pair, 0)))
        return bool((padded[: len(alone)] - alone).abs().max() > _ROUNDING * alone.abs().max())

    @staticmethod
    def _alone(batch: Batch, row: int) -> Batch:
        one, fewest = slice(row, row + 1), WINDOW if batch.inputs.ndim == 2 else 1
        inputs = batch.inputs[one, : max(fewest, int(batch.input_lengths[row]))]
        targets = batch.targets[one], batch.target_lengths[one]
        return Batch(batch.indices[one], inputs, batch.input_lengths[one], *targets)


class CTCModule(_Searching):
    def loss(self, batch: Batch) -> Loss:
        """Where the model takes no mask, its own loss runs over the padding too."""
        config, given = self.net.config, self.arguments(batch)
        frames = self._frames(torch.tensor(batch.inputs.shape[1]))
        # transformers refuses to draw a time mask that is longer than the batch.
        with overridden(
            [config] if frames < config.mask_time_length else [], "mask_time_prob", 0.0
        ):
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
        samples = batch.input_lengths[: len(batch.indices)].clamp(min=WINDOW)
        logits = self._encoded(batch)[: len(samples)]
        return ctc_decode(logits, self._frames(samples), options, fusion, self.blank)

    def _encoded(self, batch: Batch) -> Tensor:
        logits: Tensor = self.net(**self.arguments(batch)).logits
        return logits

    def _frames(self, samples: Tensor) -> Tensor:
        frames: Tensor = self.net._get_feat_extract_output_lengths(samples)
        return frames.long()


class EncoderDecoderModule(_Searching):
    def loss(self, batch: Batch) -> Loss:
        labels, count = batch.targets, (batch.targets != IGNORED).sum()
        given = self.arguments(batch)
        if batch.decoder_inputs is not None:
            given["decoder_input_ids"] = batch.decoder_inputs
        elif shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            filled = labels.clone()  # mBART starts from a row's last label, which fillers lack
            filled[:, 0].masked_fill_(batch.target_lengths == 0, self.task.target.tail[-1])
            given["decoder_input_ids"] = shift(filled)
        mean = self.net(**given, labels=labels, use_cache=False).loss
        return Loss(mean * count, count)

    def count_in(self, plan: Plan) -> float:
        """Utterances that share a window share its prompt and EOS token."""
        return labels_in(plan) - float(self.task.target.added * plan.batches.joints.sum())

    def _encoded(self, batch: Batch) -> Tensor:
        states: Tensor = self.net.get_encoder()(**self.arguments(batch))[0]
        return states

    def _search(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        rows = len(batch.indices)
        if batch.inputs.shape[1] > self.task.collator().widths.fixed[0] > 0:
            raise WorkbenchError(f"{self.task.name} cannot decode audio beyond its window")
        given = {name: value[:rows] for name, value in self.arguments(batch).items()}
        prompt = self._prompt().to(batch.inputs.device).expand(rows, -1)
        most = None
        if "input_ids" in given:  # each item's own, so that its neighbours make no difference
            most = 4 * batch.input_lengths[:rows] + 32
        return self._generate(given, prompt, self._search_config(options, fusion), most)

    def _search_config(self, options: Decoding, fusion: Fusion | None) -> Any:
        if fusion:
            raise WorkbenchError(f"{self.task.name} cannot be searched with decoding.lm")
        search = copy.deepcopy(self.net.generation_config)
        search.do_sample, search.use_cache = False, True
        search.num_beams, search.length_penalty = options.beam_size, options.length_penalty
        return search

    def _generate(
        self, given: dict[str, Tensor], prompt: Tensor, search: Any, most: Tensor | None = None
    ) -> list[list[int]]:
        """What follows each row's prompt, up to its `most` tokens."""
        search = copy.deepcopy(search)
        search.decoder_start_token_id = int(prompt[0, 0])  # or it would put its own before that
        limit = (self.task.positions(True) or _MOST_TOKENS) - prompt.shape[1]
        limits = [limit] * len(prompt) if most is None else most.clamp(max=limit).tolist()
        # One more, since a model may force an EOS token in the last place.
        search.max_new_tokens, search.max_length = min(max(limits) + 1, limit), None
        with quiet():  # not the model's own method, which for Whisper would choose a prompt
            found = library().GenerationMixin.generate(
                self.net, **given, decoder_input_ids=prompt, generation_config=search
            )
        return [
            ids[:n] for ids, n in zip(found[:, prompt.shape[1] :].tolist(), limits, strict=True)
        ]

    def _prompt(self) -> Tensor:
        """What the decoder is given in training before the text's first token."""
        target = self.task.target
        if shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            shifted: Tensor = shift(torch.tensor([[*target.head, *target.tail]]))
            return shifted[:, : 1 + len(target.head)]
        return torch.tensor([[self.net.config.decoder_start_token_id, *target.head]])


class CausalModule(PretrainedModule):
    """A sentence's first token is given, unless the tokenizer puts a BOS token before it."""

    def loss(self, batch: Batch) -> Loss:
        if not isinstance(batch, PackedBatch):
            labels = self._labels(batch)
            mean = self.net(**self.arguments(batch), labels=labels, use_cache=False).loss
            count = (labels[:, 1:] != IGNORED).sum()
        elif self._packs_exactly:
            mean, count = run_packed(self.net, batch).loss, (batch.position_ids > 0).sum()
        else:
            raise cannot_pack(
                self.task.name, "items do not get the logits there that they have alone"
            )
        return Loss(mean.where(count > 0, 0) * count, count)

    @functools.cached_property
    def _packs_exactly(self) -> bool:
        return not self.task.packing_obstacle() and keeps_items_apart(self.net)

    def count_in(self, plan: Plan) -> float:
        return float(plan.batches.sums((plan.corpus.input_lengths - 1).clip(0)).sum())

    def item_results(self, batch: Batch) -> list[str]:
        """Each sentence's log probability."""
        rows = zip(self._logits(batch), self._labels(batch), strict=True)
        each = (F.cross_entropy(x[:-1].float(), y[1:], reduction="sum") for x, y in rows)
        return [f"{-value:.4f}" for value in each]

    def item_counts(self, batch: Batch) -> list[int]:
        return (batch.input_lengths - 1).clip(0).tolist()

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        """The likeliest token after each one, given the true ones."""
        best = self._logits(batch).argmax(-1).tolist()
        return [best[row][: batch.input_lengths[row]] for row in range(len(batch.indices))]

    def _logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.net(**self.arguments(batch), use_cache=False).logits
        return logits

    def _labels(self, batch: Batch) -> Tensor:
        return batch.inputs.where(real_frames(batch.input_lengths, batch.inputs.shape[1]), IGNORED)
