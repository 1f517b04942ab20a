"""A transformers module as a `Model`: what the families share."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from workbench.config.schema import Decoding
from workbench.errors import from_extra, warn
from workbench.features.fbank import WINDOW
from workbench.loading.collate import Batch
from workbench.models.base import Model, checksum_of_tensors
from workbench.models.layers.basic import real_frames
from workbench.models.precision import half_type
from workbench.models.pretrained.ctc.adapters import save_language_adapter
from workbench.models.pretrained.halving import halve_frozen, restore_frozen
from workbench.models.pretrained.hub import quiet
from workbench.models.pretrained.task import Pretrained
from workbench.models.pretrained.weights import base_of, require_all_in_adapter, starts_at_random
from workbench.models.search import Fusion
from workbench.units import SAMPLE_RATE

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
        # A model that was loaded in 16 bits would round away the updates of a part trained in full.
        if any(weight.requires_grad and weight.itemsize < 4 for weight in module.parameters()):
            module.float()
        #: What it computes in without autocast, also while its frozen weights are in 16 bits.
        self.dtype: torch.dtype = self.net.dtype

    @property
    def net(self) -> Any:
        return base_of(self.module)

    def unwrapped(self) -> nn.Module:
        return self.module

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move between devices comes here. Weights are rounded before they reach a GPU."""
        target = convert(torch.empty(0, dtype=self.dtype, device=self.net.device))
        half = half_type(self.config, target.device)
        if half and target.is_cuda:
            halve_frozen(self.net, half)
        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        if not target.is_cuda:
            restore_frozen(self.net)
        self.dtype = target.dtype
        return self

    def train(self, mode: bool = True) -> Self:
        """A frozen batch norm keeps its statistics too, which no adapter would take along."""
        super().train(mode)
        for layer in self.modules():
            is_norm = isinstance(layer, nn.modules.batchnorm._BatchNorm)
            if is_norm and not any(weight.requires_grad for weight in layer.parameters()):
                layer.eval()
        return self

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
            if module is base_of(module):
                save_language_adapter(module, self.task.parts.tokenizer, folder)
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
        named = {extractor.model_input_names[0]: inputs.to(self.dtype)}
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


class Searching(PretrainedModule):
    """A clip's transcript does not depend on its neighbours in a batch."""

    @abstractmethod
    def _search(
        self, batch: Batch, options: Decoding, fusion: Fusion | None
    ) -> list[list[int]]: ...

    @abstractmethod
    def _encoded(self, batch: Batch) -> Tensor: ...

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        return [ids for part in self._apart(batch) for ids in self._search(part, options, fusion)]

    @abstractmethod
    def _losses_per_token(self, batch: Batch) -> Tensor: ...

    def losses_per_token(self, batch: Batch) -> Tensor:
        return torch.cat([self._losses_per_token(part) for part in self._apart(batch)])

    def _apart(self, batch: Batch) -> list[Batch]:
        if self._hears_padding:
            return [self._alone(batch, row) for row in range(len(batch.indices))]
        return [batch]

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

    def _alone(self, batch: Batch, row: int) -> Batch:
        one, length = slice(row, row + 1), int(batch.input_lengths[row])
        if batch.inputs.ndim == 2:
            length = max(WINDOW, length)
        else:  # the extractor may have made one more position, under its mask
            after = batch.inputs[row, length : length + 1]
            length = max(1, length + int((after != self.task.parts.extractor.padding_value).any()))
        inputs = batch.inputs[one, :length]
        targets = batch.targets[one], batch.target_lengths[one]
        shifted = None if batch.decoder_inputs is None else batch.decoder_inputs[one]
        return Batch(batch.indices[one], inputs, batch.input_lengths[one], *targets, shifted)
