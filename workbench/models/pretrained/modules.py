"""Each family's loss as a sum, and its decoding."""

import contextlib
import copy
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config.schema import Config, Decoding
from workbench.errors import WorkbenchError, warn
from workbench.features.fbank import WINDOW
from workbench.loading.collate import Batch
from workbench.models.base import Loss, Model
from workbench.models.ctc import alignable, ctc_decode, ctc_losses
from workbench.models.layers.basic import real_frames
from workbench.models.pretrained.collators import IGNORED
from workbench.models.pretrained.families import Family
from workbench.models.pretrained.hub import library, quiet
from workbench.models.pretrained.weights import base_of, require_all_in_adapter
from workbench.models.search.prefixes import Fusion

#: In an adapter's checkpoint, what stands for the weights that are left out.
_FROZEN = "checksum of the frozen weights"
#: The longest transcript, where a model has no limit of its own.
_MOST_TOKENS = 1024


class PretrainedModule(Model):
    uses_all_weights = False  # layers may be dropped at random

    def __init__(self, config: Config, family: Family, module: nn.Module) -> None:
        super().__init__(config)
        self.family, self.module = family, module
        weights = module.named_parameters("module", remove_duplicate=False)
        adapted = config.model.lora is not None
        frozen = {name: w for name, w in weights if adapted and not w.requires_grad}
        self._left_out, self._checksum = set(frozen), 0
        for name in sorted(frozen):
            content = frozen[name].detach().flatten().view(torch.uint8).numpy()
            self._checksum = zlib.crc32(content.data, self._checksum)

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
                f"the frozen weights of {self.family.name} are not those that the adapter was "
                "trained on; restore them, or name their revision"
            )
        state |= {name: own[name] for name in self._left_out}
        return super().load_state_dict(state, *args, **options)

    @contextlib.contextmanager
    def heaviest(self) -> Iterator[None]:
        owners = [m for m in self.net.modules() if "layerdrop" in vars(m)]
        configs = (getattr(m, "config", None) for m in self.net.modules())
        owners += [config for config in configs if hasattr(config, "layerdrop")]
        with _setting(owners, "layerdrop", 0.0):
            yield

    def export(self, folder: Path, merge: bool) -> None:
        module: Any = self.module
        options = {}
        if self.net is not module and merge:
            module = module.merge_and_unload()
        elif self.net is not module:
            require_all_in_adapter(module)
            module.active_peft_config.base_model_name_or_path = self.family.name
            if not self.net.can_generate():  # peft would look for embeddings, which CTC lacks
                options["save_embedding_layers"] = False
        with quiet():
            module.save_pretrained(folder, **options)
        for name, content in self.family.parts.files().items():
            if name != "config.json":
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
        if prefix := self.family.options.get("prefix"):
            warn(f"transformers adds no prefix by itself: start each input with {prefix!r}")

    def arguments(self, batch: Batch) -> dict[str, Tensor]:
        """The inputs under the model's names. A mask goes only to a model that wants one."""
        inputs, extractor = batch.inputs, self.family.parts.extractor
        # Filler rows have no labels, but attention needs something to attend to.
        lengths = batch.input_lengths.where(batch.input_lengths > 0, inputs.shape[1])
        mask = real_frames(lengths, inputs.shape[1]).long()
        if extractor is None:
            return {"input_ids": inputs, "attention_mask": mask}
        masked = extractor.return_attention_mask
        if self.family.collator.widths.fixed[0]:
            # Whisper has the mel bins first, and looks at a mask only to place SpecAugment's.
            inputs, masked = inputs.mT, masked or self.net.config.apply_spec_augment
        named = {extractor.model_input_names[0]: inputs.to(self.net.dtype)}
        return named | ({"attention_mask": mask} if masked else {})


@contextlib.contextmanager
def _setting(owners: list[Any], name: str, value: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner in owners:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class CTCModule(PretrainedModule):
    def loss(self, batch: Batch) -> Loss:
        """Where the model takes no mask, its own loss runs over the padding too."""
        config, given = self.net.config, self.arguments(batch)
        frames = self._frames(torch.tensor(batch.inputs.shape[1]))
        # transformers refuses to draw a time mask that is longer than the batch.
        with _setting([config] if frames < config.mask_time_length else [], "mask_time_prob", 0.0):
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

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        given, samples = self.arguments(batch), batch.input_lengths[: len(batch.indices)]
        if "attention_mask" in given:
            logits = self.net(**given).logits[: len(samples)]
            return ctc_decode(logits, self._frames(samples), options, fusion, self.blank)
        # Padding would change what it hears, so each clip goes alone.
        (inputs,), found = given.values(), []
        for row, count in zip(inputs, samples.clamp(min=WINDOW), strict=False):
            logits = self.net(row[None, :count]).logits
            found += ctc_decode(logits, self._frames(count[None]), options, fusion, self.blank)
        return found

    def _frames(self, samples: Tensor) -> Tensor:
        frames: Tensor = self.net._get_feat_extract_output_lengths(samples)
        return frames.long()


class EncoderDecoderModule(PretrainedModule):
    def loss(self, batch: Batch) -> Loss:
        labels, count = batch.targets, batch.target_lengths.sum()
        given = self.arguments(batch)
        if shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            filled = labels.clone()  # mBART starts from a row's last label, which fillers lack
            filled[:, 0].masked_fill_(batch.target_lengths == 0, self.family.target.tail[-1])
            given["decoder_input_ids"] = shift(filled)
        mean = self.net(**given, labels=labels, use_cache=False).loss
        return Loss(mean * count, count)

    @torch.no_grad()
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: Fusion | None = None
    ) -> list[list[int]]:
        if fusion:
            raise WorkbenchError(f"{self.family.name} cannot be searched with decoding.lm")
        options, rows = options or Decoding(), len(batch.indices)
        given = {name: value[:rows] for name, value in self.arguments(batch).items()}
        search = copy.deepcopy(self.net.generation_config)
        search.do_sample, search.use_cache = False, True
        search.num_beams, search.length_penalty = options.beam_size, options.length_penalty
        if batch.inputs.shape[1] > self.family.collator.widths.fixed[0] > 0:
            return self._decode_long(given, batch.input_lengths[:rows], search)
        prompt = self._prompt().to(batch.inputs.device).expand(rows, -1)
        search.decoder_start_token_id = int(prompt[0, 0])  # or it would put its own before that
        limit = (self.family.positions(True) or _MOST_TOKENS) - prompt.shape[1]
        most = [limit] * rows
        if "input_ids" in given:  # each item's own, so that its neighbours make no difference
            most = (4 * batch.input_lengths[:rows] + 32).clamp(max=limit).tolist()
        # One more, since a model may force an EOS token in the last place.
        search.max_new_tokens, search.max_length = min(max(most) + 1, limit), None
        with quiet():  # not the model's own method, which for Whisper would choose a prompt
            found = library().GenerationMixin.generate(
                self.net, **given, decoder_input_ids=prompt, generation_config=search
            )
        return [ids[:n] for ids, n in zip(found[:, prompt.shape[1] :].tolist(), most, strict=True)]

    def _prompt(self) -> Tensor:
        """What the decoder is given in training before the text's first token."""
        target = self.family.target
        if shift := getattr(self.net, "prepare_decoder_input_ids_from_labels", None):
            shifted: Tensor = shift(torch.tensor([[*target.head, *target.tail]]))
            return shifted[:, : 1 + len(target.head)]
        return torch.tensor([[self.net.config.decoder_start_token_id, *target.head]])

    def _decode_long(
        self, given: dict[str, Tensor], lengths: Tensor, search: Any
    ) -> list[list[int]]:
        """Whisper's own way through a long recording: window by window, led by its timestamps."""
        if not hasattr(search, "no_timestamps_token_id"):
            raise WorkbenchError(f"{self.family.name} cannot decode audio beyond its window")
        given["attention_mask"] = real_frames(lengths, given["input_features"].shape[-1]).long()
        with quiet():
            found = self.net.generate(**given, generation_config=search, return_timestamps=True)
        return list(found.tolist())


class CausalModule(PretrainedModule):
    """A sentence's first token is given, unless the tokenizer puts a BOS token before it."""

    def loss(self, batch: Batch) -> Loss:
        labels = self._labels(batch)
        count = (labels[:, 1:] != IGNORED).sum()
        mean = self.net(**self.arguments(batch), labels=labels, use_cache=False).loss
        return Loss(mean.where(count > 0, 0) * count, count)

    def item_results(self, batch: Batch) -> list[str]:
        """Each sentence's log probability."""
        rows = zip(self._logits(batch), self._labels(batch), strict=True)
        each = (F.cross_entropy(x[:-1].float(), y[1:], reduction="sum") for x, y in rows)
        return [f"{-value:.4f}" for value in each]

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
