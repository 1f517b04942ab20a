"""A causal language model's loss and decoding, with or without audio in its prompts."""

import copy
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Decoding
from workbench.corpus.counting import IGNORED
from workbench.corpus.labels import learnt_counts
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch
from workbench.models.base import Loss, labels_in
from workbench.models.layers.basic import real_frames
from workbench.models.pretrained.causal.packing import keeps_items_apart, run_packed
from workbench.models.pretrained.causal.task import Causal, is_prompted
from workbench.models.pretrained.hub import quiet
from workbench.models.pretrained.modules import PretrainedModule
from workbench.models.search import Fusion
from workbench.models.tasks import cannot_pack

#: Unless `decoding.max_tokens` is set, an answer may have so many, or four for each of its prompt.
_MOST_TOKENS = 256


class CausalModule(PretrainedModule):
    """A sentence's first token is given, unless the tokenizer puts a BOS token before it."""

    task: Causal

    def loss(self, batch: Batch) -> Loss:
        if isinstance(batch, PackedBatch) and not self._packs_exactly:
            raise cannot_pack(
                self.task.name, "items do not get the logits there that they have alone"
            )
        if batch.labels is not None:
            return self._loss_of_answers(batch, batch.labels)
        if isinstance(batch, PackedBatch):
            row = batch.padding_free()
            labels = row["labels"]
            mean = run_packed(self.net, batch, row, labels=labels).loss
        else:
            labels = self._labels(batch)
            mean = self.net(**self._unmasked(batch), labels=labels, use_cache=False).loss
        count = (labels[:, 1:] != IGNORED).sum()
        return Loss(mean.where(count > 0, 0) * count, count)

    def losses_per_token(self, batch: Batch) -> Tensor:
        assert batch.labels is not None
        outputs, labels, places = self._answers(batch, batch.labels)
        each = F.cross_entropy(outputs.logits[0].float(), labels, reduction="none")
        sums = each.new_zeros(len(batch.inputs)).index_add(0, places // batch.inputs.shape[1], each)
        return sums / batch.target_lengths.clamp(min=1)

    def _loss_of_answers(self, batch: Batch, labels: Tensor) -> Loss:
        outputs, learnt, _ = self._answers(batch, labels)
        total = F.cross_entropy(outputs.logits[0].float(), learnt, reduction="sum")
        balance = getattr(outputs, "aux_loss", None)  # of a mixture of experts
        if balance is not None:
            weight = self.net.config.get_text_config().router_aux_loss_coef
            total = total + len(learnt) * weight * balance
        return Loss(total, len(learnt))

    def _answers(self, batch: Batch, labels: Tensor) -> tuple[Any, Tensor, Tensor]:
        """The model's outputs, the learnt tokens, and their places in the flattened batch.

        Logits take much of the memory, so only those before a learnt token are computed.
        """
        count = int(batch.host_target_lengths.sum())
        row = batch.padding_free() if isinstance(batch, PackedBatch) else {"labels": labels}
        following = row["labels"].roll(-1, 1).flatten()
        # Unlike `nonzero`, sorting does not wait for a GPU.
        places = (following == IGNORED).byte().argsort(stable=True)[:count]

        def select(head: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0].flatten(0, 1)[places][None]

        with self.net.get_output_embeddings().register_forward_pre_hook(select):
            if isinstance(batch, PackedBatch):
                audio = self._packed_audio(batch, row["input_ids"])
                outputs = run_packed(self.net, batch, row, **audio)
            else:
                outputs = self.net(**self._unmasked(batch), use_cache=False)
        return outputs, following[places], places

    def _unmasked(self, batch: Batch) -> dict[str, Tensor]:
        """Padding follows the tokens, so only the experts' balance needs the square of a mask."""
        given = {"input_ids": batch.inputs}
        if getattr(self.net.config.get_text_config(), "output_router_logits", False):
            given["attention_mask"] = real_frames(batch.input_lengths, batch.inputs.shape[1]).long()
        return given | (self._in_its_type(batch.audio.groups[0]) if batch.audio else {})

    def _in_its_type(self, group: dict[str, Tensor]) -> dict[str, Tensor]:
        return {k: x.to(self.dtype) if x.is_floating_point() else x for k, x in group.items()}

    def _packed_audio(self, batch: PackedBatch, ids: Tensor) -> dict[str, Any]:
        """Clips of unlike lengths go through the encoder apart, so that none is padded much."""
        groups = [self._in_its_type(one) for one in batch.audio.groups] if batch.audio else [{}]
        if batch.audio is None or len(groups) == 1:
            return groups[0]
        heard = torch.cat([self.net.get_audio_features(**one).pooler_output for one in groups])
        group_of = torch.from_numpy(np.repeat(batch.audio.group_of, batch.segments.lengths))
        is_audio = ids[0] == self.net.config.audio_token_id
        order = group_of.to(self.net.device).where(is_audio, len(groups))
        embeddings = self.net.get_input_embeddings()(ids)
        places = order.argsort(stable=True)[: len(heard)]
        embeddings = embeddings.index_copy(1, places, heard[None].to(embeddings.dtype))
        return {"input_ids": None, "inputs_embeds": embeddings}

    @functools.cached_property
    def _packs_exactly(self) -> bool:
        return not self.task.packing_obstacle() and keeps_items_apart(self.net)

    def count_in(self, plan: Plan) -> float:
        if not is_prompted(plan.corpus):
            return float(plan.batches.sums(learnt_counts(plan.corpus, 1)).sum())
        shared_ends = plan.batches.joints.sum() if plan.corpus.widths.window else 0
        return labels_in(plan) - float(shared_ends)

    def item_results(self, batch: Batch) -> list[str]:
        """Each sentence's log probability."""
        logits = self.net(**self._unmasked(batch), use_cache=False).logits
        rows = zip(logits, self._labels(batch), strict=True)
        each = (F.cross_entropy(x[:-1].float(), y[1:], reduction="sum") for x, y in rows)
        return [f"{-value:.4f}" for value in each]

    def item_counts(self, batch: Batch) -> list[int]:
        return (self._labels(batch)[:, 1:] != IGNORED).sum(1).tolist()

    def _labels(self, batch: Batch) -> Tensor:
        real = real_frames(batch.input_lengths, batch.inputs.shape[1])
        return batch.inputs.where(real, IGNORED) if batch.labels is None else batch.labels

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        """The answer to each row, which holds a prompt."""
        if fusion:
            raise WorkbenchError(f"{self.task.name} cannot be searched with decoding.lm")
        lengths = batch.input_lengths[: len(batch.indices)].tolist()
        prompts = [batch.inputs[row, :length] for row, length in enumerate(lengths)]
        audio = self._in_its_type(batch.audio.groups[0]) if batch.audio else {}
        if options.beam_size > 1 and any(len(x) != len(prompts) for x in audio.values()):
            raise WorkbenchError(
                "transformers' beam search mixes up the windows of a clip that has several; split "
                "the long clips, or set decoding.beam_size to 1"
            )
        positions = self.task.positions(True) or 2**31
        usual = (options.max_tokens or max(_MOST_TOKENS, 4 * length) for length in lengths)
        limits = [max(1, min(x, positions - n)) for x, n in zip(usual, lengths, strict=True)]
        if audio or max(lengths) + max(limits) <= positions:
            return self._generate(prompts, audio, limits, options)
        # Together, the longest prompt would run out of positions while the others go on.
        pairs = zip(prompts, limits, strict=True)
        return [self._generate([prompt], {}, [limit], options)[0] for prompt, limit in pairs]

    def _generate(
        self, prompts: list[Tensor], audio: dict[str, Tensor], limits: list[int], options: Decoding
    ) -> list[list[int]]:
        stops, pad = self.task.format.stops, self.task.format.stops[0]
        search = copy.deepcopy(self.net.generation_config)
        search.do_sample, search.use_cache, search.repetition_penalty = False, True, 1.0
        search.num_beams, search.length_penalty = options.beam_size, options.length_penalty
        search.max_new_tokens, search.max_length = max(limits), None
        search.eos_token_id, search.pad_token_id = stops, pad
        ids, mask = (
            torch.nn.utils.rnn.pad_sequence(rows, True, value, "left")
            for rows, value in ((prompts, pad), ([torch.ones_like(x) for x in prompts], 0))
        )
        head = self.net.get_output_embeddings()  # Qwen2-Audio would score all of a prompt
        with quiet(), head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:]):
            found = self.net.generate(
                input_ids=ids, attention_mask=mask, **audio, generation_config=search
            )
        rows = zip(found[:, ids.shape[1] :].tolist(), limits, strict=True)
        return [self.task.format.answer_in(row[:limit]) for row, limit in rows]
