"""A causal language model on items that lie end to end, each of which attends only to itself.

Without flash attention, transformers would mask one square as large as all the items together.
"""

import contextvars
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.loading.collate import Packing
from workbench.loading.packed import PackedBatch, packed_tokens
from workbench.models.layers.layout import EndToEnd
from workbench.models.pretrained.hub import library, quiet

_NAME = "workbench_sdpa"
_TRIED_LENGTHS, _ROUNDING = (5, 3, 4), 1e-3
#: Of the items in the forward pass that is under way, if they are packed.
_LONGEST = contextvars.ContextVar("longest", default=0)


def run_packed(net: Any, batch: PackedBatch) -> Any:
    """The model's outputs. Its attention stays switched, since checkpointing runs it again."""
    if net.config._attn_implementation != _NAME:
        library().AttentionInterface.register(_NAME, _attention)
        library().AttentionMaskInterface.register(_NAME, _mask)
        with quiet():
            net.set_attn_implementation(_NAME)
    given = batch.padding_free()
    given = {name: given[name] for name in ("input_ids", "labels", "position_ids", "use_cache")}
    layout, before = EndToEnd(batch.segments.lengths, net.device), _LONGEST.set(batch.max_seqlen)
    try:  # given a mask of its padding, the model does not look for items in the positions
        return net(**given, attention_mask=layout.real.long(), packed_layout=layout)
    finally:
        _LONGEST.reset(before)


def _mask(**options: Any) -> Any:
    """For packed items, the mask that the longest has alone: causal, with any window or chunks."""
    if longest := _LONGEST.get():
        options |= {"q_length": longest, "kv_length": longest, "attention_mask": None}
    return library().masking_utils.sdpa_mask(**options)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    """Tensors come as batch × heads × time × size, and go as batch × time × heads × size."""
    usual = library().integrations.sdpa_attention.sdpa_attention_forward
    if (layout := options.pop("packed_layout", None)) is None:
        return usual(module, query, key, value, attention_mask, **options)
    parts = []
    for group in zip(*(layout.padded(x.transpose(1, 2)) for x in (query, key, value)), strict=True):
        # Padding follows the items, so causal attention never reaches it.
        q, k, v = (x.transpose(1, 2) for x, _ in group)
        mask = None if attention_mask is None else attention_mask[..., : q.shape[2], : q.shape[2]]
        parts.append(usual(module, q, k, v, mask, **options)[0])
    return layout.joined(parts), None


def obstacle(net: Any) -> str | None:
    """What its class and config say against exact packing."""
    config = net.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ()) - {
        "full_attention",
        "sliding_attention",
    }
    if kinds:
        return f"its {min(kinds)} layers would reach from one item to the next"
    if getattr(config, "attn_logit_softcapping", None) or not (
        net._supports_sdpa and net._supports_attention_backend
    ):
        return "its attention cannot be replaced"
    return None


@torch.no_grad()
def keeps_items_apart(net: Any) -> bool:
    """Whether a few made-up items get the logits that they have alone."""
    size, was_training = net.get_input_embeddings().num_embeddings, net.training
    items = [np.random.default_rng(n).integers(size, size=n) for n in _TRIED_LENGTHS]
    packing = Packing(np.array([len(items)]))
    batch = packed_tokens(np.arange(len(items)), items, items, packing, (0, 0)).to(net.device)
    net.eval()
    try:
        with torch.autocast(net.device.type, enabled=False):
            each = [net(input_ids=x[None], use_cache=False).logits for x in batch.item_inputs()]
            alone = torch.cat(each, 1)
            packed = run_packed(net, batch).logits
    except (RuntimeError, TypeError, IndexError) as error:  # as where it makes masks of its own
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return False
    finally:
        net.train(was_training)
    rounding = max(_ROUNDING, 8 * torch.finfo(alone.dtype).eps)
    return bool((packed - alone).abs().max() <= rounding * alone.abs().max())
