"""A transformers module as a `Model`: what all share, and then each family's loss and decoding."""

import contextlib
import copy
import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Decoding
from workbench.errors import WorkbenchError, from_extra, warn
from workbench.features.fbank import WINDOW
from workbench.loading.collate import Batch
from workbench.loading.packed import IGNORED, PackedBatch
from workbench.models.base import Loss, Model, checksum_of_tensors, labels_in
from workbench.models.ctc import alignable, ctc_decode, ctc_losses
from workbench.models.layers.basic import real_frames
from workbench.models.pretrained.hub import library, quiet
from workbench.models.pretrained.packing import keeps_items_apart, run_packed
from workbench.models.pretrained.task import Pretrained
from workbench.models.pretrained.weights import base_of, require_all_in_adapter, starts_at_random
from workbench.models.search import Fusion
from workbench.models.tasks import cannot_pack
from workbench.units import SAMPLE_RATE

#: The longest transcript, where a model has no limit of its own.
_MOST_TOKENS = 1024
#: Outputs that differ by less than this share of the largest count as the same.
_ROUNDING = 1e-3
#: In an adapter's checkpoint, what stands for the weights that are left out.
_FROZEN = "checksum of the frozen weights"


class PretrainedModule(Model):
    uses_all_weights = False  # layers may be dropped at random
    takes_packed = True  # as far as its collator packs

    def __init__(self, task: Pretrained, module: nn.Module) -> None:
        super().__init__(task.config)
        self.task, self.module = task, module
        frozen = {}
        if task.config.model.lora is not None:
            for name, weight in module.named_parameters("module", remove_duplicate=False):
                if not (weight.requires_grad or starts_at_random(name)):
                    frozen[name] = weight
        self._left_out = set(frozen)
        self._checksum = checksum_of_tensors(frozen[name] for name in sorted(frozen))

    @property
    def net(self) -> Any:
        return base_of(self.module)

    def unwrapped(self) -> nn.Module:
        return self.module

    def state_dict(self, *args: Any, **options: Any) -> Any:
        state = super().state_dict(*args, **options)
        if not self._left_out:
            return state
        kept = {name: value for name, value in state.items() if name not in self._left_out}
        return kept | {_FROZEN: torch.tensor(self._checksum)}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        state, own = dict(state_dict), super().state_dict()
        if state.pop(_FROZEN, 0) != self._checksum:
            raise RuntimeError(
                f"the frozen weights of {self.task.name} are not those that the adapter was "
                "trained on; restore them, or name their revision"
            )
        state |= {name: own[name] for name in self._left_out}
        return super().load_state_dict(state, *args, **options)

    @contextlib.contextmanager
    def heaviest(self) -> Iterator[None]:
        owners = [m for m in self.net.modules() if "layerdrop" in vars(m)]
        configs = (getattr(m, "config", None) for m in self.net.modules())
        owners += [config for config in configs if hasattr(config, "layerdrop")]
        with overridden(owners, "layerdrop", 0.0):
            yield

    @torch.no_grad()
    def blend(self, original: Model, share: float) -> None:
        """Adapters are merged first, since the product of two blended factors is no blend."""
        assert isinstance(original, PretrainedModule)
        self.module, before = _merged(self.module), _merged(original.module).state_dict()
        for name, weight in [*self.module.named_parameters(), *self.module.named_buffers()]:
            if name in before and weight.is_floating_point():
                weight.copy_(before[name].float().lerp(weight.float(), share))

    def export(self, folder: Path, merge: bool) -> None:
        module: Any = self.module
        options = {}
        if merge:
            module = _merged(module)
        elif self.net is not module:
            require_all_in_adapter(module)
            module.active_peft_config.base_model_name_or_path = self.task.name
            module.active_peft_config.revision = self.config.model.revision
            if not self.net.can_generate():  # peft would look for embeddings, which CTC lacks
                options["save_embedding_layers"] = False
        try:
            with quiet():
                module.save_pretrained(folder, **options)
        except from_extra("safetensors", "pretrained").SafetensorError as error:
            raise OSError(str(error)) from error  # its own kind of error for a full disk
        for name, content in self.task.parts.files().items():
            if name != "config.json":
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
        if prefix := self.task.options.get("prefix"):
            warn(f"transformers adds no prefix by itself: start each input with {prefix!r}")

    def arguments(self, batch: Batch) -> dict[str, Tensor]:
        """The inputs under the model's names. A mask goes only to a model that wants one."""
        inputs, extractor = batch.inputs, self.task.parts.extractor
        # Filler rows have no labels, but attention needs something to attend to.
        lengths = batch.input_lengths.where(batch.input_lengths > 0, inputs.shape[1])
        mask = real_frames(lengths, inputs.shape[1]).long()
        if extractor is None:
            return {"input_ids": inputs, "attention_mask": mask}
        masked = extractor.return_attention_mask
        if self.task.collator().widths.fixed[0]:
            # Whisper has the mel bins first, and looks at a mask only to place SpecAugment's.
            inputs, masked = inputs.mT, masked or self.net.config.apply_spec_augment
        named = {extractor.model_input_names[0]: inputs.to(self.net.dtype)}
        return named | ({"attention_mask": mask} if masked else {})


def _merged(module: Any) -> Any:
    return module if base_of(module) is module else module.merge_and_unload()


@contextlib.contextmanager
def overridden(owners: list[Any], name: str, value: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner in owners:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class _Searching(PretrainedModule):
    """A clip's transcript does not depend on its neighbours in a batch."""

    @abstractmethod
    def _search(
        self, batch: Batch, options: Decoding, fusion: Fusion | None
    ) -> list[list[int]]: ...

    @abstractmethod
    def _encoded(self, batch: Batch) -> Tensor: ...

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        parts = [batch]
        if self._hears_padding:
            parts = [self._alone(batch, row) for row in range(len(batch.indices))]
        return [ids for part in parts for ids in self._search(part, options, fusion)]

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

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        """The likeliest token after each one, given the true ones."""
        best = self._logits(batch).argmax(-1).tolist()
        return [best[row][: batch.input_lengths[row]] for row in range(len(batch.indices))]

    def _logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.net(**self.arguments(batch), use_cache=False).logits
        return logits

    def _labels(self, batch: Batch) -> Tensor:
        return batch.inputs.where(real_frames(batch.input_lengths, batch.inputs.shape[1]), IGNORED)
