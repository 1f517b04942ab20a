"""An encoder-decoder's loss and decoding."""

import copy
from typing import Any

import torch
from torch import Tensor

from workbench.batching.plan import Plan
from workbench.config.schema import Decoding
from workbench.corpus.counting import IGNORED
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.models.base import Loss, labels_in, mean_cross_entropies
from workbench.models.pretrained.hub import library, quiet
from workbench.models.pretrained.modules import Searching
from workbench.models.search import Fusion

#: The longest transcript, where a model has no limit of its own.
_MOST_TOKENS = 1024


class EncoderDecoderModule(Searching):
    def loss(self, batch: Batch) -> Loss:
        count = (batch.targets != IGNORED).sum()
        return Loss(self._outputs(batch).loss * count, count)

    def _losses_per_token(self, batch: Batch) -> Tensor:
        return mean_cross_entropies(self._outputs(batch).logits, batch.targets)

    def _outputs(self, batch: Batch) -> Any:
        labels, given = batch.targets, self.arguments(batch)
        if batch.decoder_inputs is not None:
            given["decoder_input_ids"] = batch.decoder_inputs
        elif shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            filled = labels.clone()  # mBART starts from a row's last label, which fillers lack
            filled[:, 0].masked_fill_(batch.target_lengths == 0, self.task.target.tail[-1])
            given["decoder_input_ids"] = shift(filled)
        return self.net(**given, labels=labels, use_cache=False)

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
        prompt = self._prompts(batch)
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

    def _prompts(self, batch: Batch) -> Tensor:
        """What each row's decoder is given in training before the text's first token."""
        target, rows = self.task.target, len(batch.indices)
        labels = batch.targets[:rows]
        if not (self.task.reads_columns and labels.shape[1]):  # they name no language
            labels = batch.targets.new_tensor([[*target.head, *target.tail]] * rows)
        if shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            shifted: Tensor = shift(labels)
            return shifted[:, : 1 + len(target.head)]
        starts = labels.new_full((rows, 1), self.net.config.decoder_start_token_id)
        return torch.cat([starts, labels[:, : len(target.head)]], 1)
