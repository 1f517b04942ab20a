"""A causal language model on items that lie end to end, each of which attends only to itself.

Without flash attention, transformers would mask one square as large as all the items together.
"""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.loading.collate import Packing
from workbench.loading.packed import PackedBatch, packed_tokens
from workbench.models.layers.basic import causal_mask
from workbench.models.layers.kernels import Kind, kernel_for
from workbench.models.layers.layout import EndToEnd
from workbench.models.pretrained.hub import library, quiet

_NAME = "workbench_sdpa"
_TRIED_LENGTHS, _ROUNDING = (3, 5, 4), 1e-3
#: Of the items in the forward pass that is under way, if they are packed.
_LONGEST = contextvars.ContextVar("longest", default=0)


@dataclass(frozen=True)
class _Window:
    """Stands for a causal mask by which a token sees so many keys, or all for 0."""

    size: int


def language_model(net: Any) -> Any:
    """Without a speech LLM's encoder, which keeps its own attention."""
    return net.get_decoder() if hasattr(net.config, "audio_config") else net


def run_packed(net: Any, batch: PackedBatch, row: dict[str, Any], **more: Any) -> Any:
    """The model's outputs for `row`, which is `batch.padding_free()`.

    Its attention stays switched, since checkpointing runs it again.
    """
    if language_model(net).config._attn_implementation != _NAME:
        library().AttentionInterface.register(_NAME, _attention)
        library().AttentionMaskInterface.register(_NAME, _mask)
        with quiet():
            language_model(net).set_attn_implementation(_NAME)
    given = {name: row[name] for name in ("input_ids", "position_ids", "use_cache")} | more
    layout = EndToEnd(batch.segments.lengths, net.device)
    before = _LONGEST.set(batch.max_seqlen)
    try:  # given a mask of its padding, the model does not look for items in the positions
        return net(**given, attention_mask=layout.real.long(), packed_layout=layout)
    finally:
        _LONGEST.reset(before)


def _mask(**options: Any) -> Any:
    """For packed items, the mask that the longest has alone: causal, with any window or chunks."""
    if longest := _LONGEST.get():
        window = getattr(options.get("config"), "sliding_window", None)
        has_no_overlay = options.get("allow_is_causal_skip")
        if has_no_overlay and window and options.get("local_size") == window:
            return _Window(window if window < longest else 0)
        options |= {"q_length": longest, "kv_length": longest, "attention_mask": None}
    return library().masking_utils.sdpa_mask(**options)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    """Tensors come as batch × heads × time × size, and go as batch × time × heads × size."""
    usual = library().integrations.sdpa_attention.sdpa_attention_forward
    layout = options.pop("packed_layout", None)
    if layout is None:
        return usual(module, query, key, value, attention_mask, **options)
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    window = 0
    if isinstance(attention_mask, _Window):
        window, attention_mask = attention_mask.size, None
    is_causal = options.get("is_causal") is not False and getattr(module, "is_causal", True)
    if is_causal and attention_mask is None and options.get("position_bias") is None:
        dtype, (heads, size) = value.dtype, query.shape[2:]
        if torch.is_autocast_enabled(value.device.type):
            dtype = torch.get_autocast_dtype(value.device.type)
        dropout = options.get("dropout", 0.0)
        kind = Kind(dtype, heads, key.shape[2], size, value.shape[3], True, window, dropout)
        if attend := kernel_for(kind, layout, layout):
            scale = options.get("scaling") or size**-0.5
            return attend(query, key, value, scale).contiguous(), None
    if window:
        attention_mask = causal_mask(layout.longest, layout.longest, query.device, window)
    parts = []
    for group in zip(*(layout.padded(x) for x in (query, key, value)), strict=True):
        # Padding follows the items, so causal attention never reaches it.
        q, k, v = (x.transpose(1, 2) for x, _ in group)
        mask = None if attention_mask is None else attention_mask[..., : q.shape[2], : q.shape[2]]
        parts.append(usual(module, q, k, v, mask, **options)[0])
    return layout.joined(parts), None


def obstacle(net: Any) -> str | None:
    """What its class and config say against exact packing by `run_packed`."""
    net, config = language_model(net), net.config.get_text_config()
    replaceable = net._supports_sdpa and net._supports_attention_backend
    if not replaceable or getattr(config, "attn_logit_softcapping", None):
        return _reaching_layers(net) or "its attention cannot be replaced"
    return _reaching_layers(net)


def flattening_obstacle(net: Any) -> str | None:
    """What they say against it where transformers tells the items apart by their positions."""
    if "position_ids" not in inspect.signature(net.forward).parameters:
        return "it takes no position_ids, which would tell it where an item starts"
    return _reaching_layers(net)


def _reaching_layers(net: Any) -> str | None:
    kinds = set(getattr(net.config.get_text_config(), "layer_types", None) or ())
    kinds -= {"full_attention", "sliding_attention"}
    return f"its {min(kinds)} layers would reach from one item to the next" if kinds else None


def keeps_items_apart(net: Any) -> bool:
    """Under `run_packed`, on a few made-up items."""
    size = net.get_input_embeddings().num_embeddings
    items = [np.random.default_rng(n).integers(size, size=n) for n in _TRIED_LENGTHS]
    packing = Packing(np.array([len(items)]))
    batch = packed_tokens(np.arange(len(items)), items, items, packing, (0, 0)).to(net.device)
    first, second, _ = _TRIED_LENGTHS
    place = 0, slice(first, first + second)
    row = batch.padding_free()
    return stands_alone(net, lambda: run_packed(net, batch, row), batch.inputs, place)


def stands_alone(
    net: Any,
    run: Callable[[], Any],
    tokens: Tensor,
    place: tuple[int, slice],
    autocast: bool = False,
) -> bool:
    """Whether the item at this place in `tokens` gets from `run` the logits that it has alone.

    A leak can be smaller than the rounding, as in a fresh model or at half precision. So the
    gradient of those logits must also be exactly zero at every other item's embeddings.

    Args:
        run: gives the model's outputs for all the tokens.
        autocast: whether the model's `forward` goes to half precision by itself.
    """
    try:
        with _undisturbed(net), torch.autocast(net.device.type, enabled=False):
            with torch.no_grad():
                alone = net(input_ids=tokens[place][None], use_cache=False).logits[0]
            with torch.enable_grad(), _noting_embeddings(net) as embeddings:
                packed = run().logits[place]
                (gradient,) = torch.autograd.grad(
                    packed.float().logsumexp(-1).mean(), embeddings[0]
                )
            difference = (packed.detach() - alone).abs().max()
    except (RuntimeError, TypeError, IndexError, ValueError, AttributeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return False  # as where it makes masks of its own
    reached = gradient.ne(0).any(-1)
    reached[place] = False
    rounding = max(_ROUNDING, 8 * torch.finfo(torch.bfloat16 if autocast else alone.dtype).eps)
    return bool(difference <= rounding * alone.abs().max() and not reached.any())


@contextlib.contextmanager
def _undisturbed(net: Any) -> Iterator[None]:
    """Evaluate, and then put back each module's mode and torch's random state."""
    modes, device = {module: module.training for module in net.modules()}, net.device
    net.eval()
    try:
        with torch.random.fork_rng(
            [] if device.type == "cpu" else [device], device_type=device.type
        ):
            yield
    finally:
        for module, training in modes.items():  # parents come first
            module.train(training)


@contextlib.contextmanager
def _noting_embeddings(net: Any) -> Iterator[list[Tensor]]:
    """The tokens' embeddings, as tensors that take a gradient even if the weights are frozen."""
    embeddings: list[Tensor] = []

    def note(module: Any, inputs: Any, output: Tensor) -> Tensor:
        embeddings.append(output.detach().requires_grad_())
        return embeddings[-1].clone()  # a model may scale it in place

    with net.get_input_embeddings().register_forward_hook(note):
        yield embeddings
