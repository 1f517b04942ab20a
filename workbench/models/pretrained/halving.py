"""Frozen weights in 16 bits, while a model is on a GPU under mixed precision.

Autocast would round a linear layer's weight for every batch, and keep that copy for the backward
pass. Rounding it once gives the same products in a third of the memory. The tokens' embeddings are
rounded too, being large and often tied to the output layer. Norms, biases, convolutions, position
tables and buffers stay in fp32, and so do the sums that run from layer to layer.
"""

import contextlib
import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from workbench.models.pretrained.hub import library


class _Halved(nn.Module):
    """Mixed into a layer whose weight is stored in 16 bits. Its state stays unrounded."""

    #: The weight as it was, on the CPU. None if rounding changed nothing.
    original: Tensor | None

    @property
    def stored(self) -> nn.Parameter:
        weight = self._parameters["weight"]
        assert weight is not None
        return weight

    @property
    def weight(self) -> Tensor:
        """Checks of a model, as of its packing, run without autocast and need fp32's accuracy."""
        return self.stored if self._is_autocast() else self.stored.float()

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if not self._is_autocast():  # the backward pass would keep every layer's fp32 weight
            return checkpoint(
                super().forward, *inputs, use_reentrant=False, preserve_rng_state=False, **options
            )
        output = super().forward(*inputs, **options)
        return output.float() if isinstance(self, nn.Embedding) else output

    def _is_autocast(self) -> bool:
        return torch.is_autocast_enabled(self.stored.device.type)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self.original is not None:
            state[f"{prefix}weight"] = self.original

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        super()._load_from_state_dict(state, prefix, *more)
        if (given := state.get(f"{prefix}weight")) is not None:
            self.original = _unless_exact(given, self.stored.dtype)


@functools.cache
def _halved_class(kind: type[nn.Module]) -> type:
    return type(kind.__name__, (_Halved, kind), {})


def _unless_exact(weight: Tensor, half: torch.dtype) -> Tensor | None:
    """Most large models were released in 16 bits, and so need no second copy."""
    return None if torch.equal(weight.to(half).to(weight.dtype), weight) else weight.detach().cpu()


def halve_frozen(net: Any, half: torch.dtype) -> None:
    """Before a transformers model leaves the CPU."""
    for weight, layers in _roundable(net).items():
        original = _unless_exact(weight, half)
        weight.data = weight.to(half)
        for layer in layers:
            layer.__class__ = _halved_class(layer.__class__)
            layer.original = original


def restore_frozen(net: nn.Module) -> None:
    """Undo `halve_frozen` exactly, once the model is back on the CPU."""
    for layer in net.modules():
        if isinstance(layer, _Halved):
            original = vars(layer).pop("original")
            layer.stored.data = layer.stored.float() if original is None else original
            _, layer.__class__ = type(layer).__bases__


def _roundable(net: Any) -> dict[Tensor, list[Any]]:
    """The weights to round, each with all the layers that it is tied between."""
    linear = nn.Linear, library().pytorch_utils.Conv1D  # GPT-2 has the second
    large = {layer.weight for layer in net.modules() if type(layer) in linear}
    with contextlib.suppress(NotImplementedError, AttributeError):  # it reads no tokens
        large.add(net.get_input_embeddings().weight)
    # Such as the routers of experts, which some models compute without autocast.
    delicate = net._keep_in_fp32_modules_strict or ()
    owners, spared = defaultdict(list), set()
    for path, layer in net.named_modules():
        if hasattr(layer, "get_param"):  # peft adds an adapter for `target_parameters` into it
            spared.add(layer.get_param())
        is_known = type(layer) in linear or isinstance(layer, nn.Embedding)
        for name, weight in layer.named_parameters(path, recurse=False):
            owners[weight].append(layer)
            if not is_known or any(part in name.replace(".base_layer", "") for part in delicate):
                spared.add(weight)
    return {
        weight: layers
        for weight, layers in owners.items()
        if weight in large and weight not in spared
        if weight.dtype == torch.float32 and not weight.requires_grad
    }
