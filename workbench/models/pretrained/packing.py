"""A causal language model on items that lie end to end, each of which attends only to itself.

Without flash attention, transformers would mask one square as large as all the items together.
"""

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


def packed_arguments(net: Any, batch: PackedBatch) -> dict[str, Any]:
    """The model's attention is switched for good, since checkpointing runs it again later."""
    if net.config._attn_implementation != _NAME:
        own = library()
        own.AttentionInterface.register(_NAME, _attention)
        own.AttentionMaskInterface.register(_NAME, own.masking_utils.sdpa_mask)
        with quiet():
            net.set_attn_implementation(_NAME)
    given, device = batch.padding_free(), batch.inputs.device
    return {name: given[name] for name in ("input_ids", "labels", "position_ids")} | {
        # With four axes it counts as made already, so the model makes no mask of its own.
        "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),
        "packed_layout": EndToEnd(batch.segments.lengths, device),
    }


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Tensors come as batch × heads × time × size, and go as batch × time × heads × size."""
    usual = library().integrations.sdpa_attention.sdpa_attention_forward
    if (layout := options.pop("packed_layout", None)) is None:
        found: tuple[Tensor, None] = usual(module, query, key, value, mask, **options)
        return found
    window, parts = options.get("sliding_window"), []
    for group in zip(*(layout.padded(x.transpose(1, 2)) for x in (query, key, value)), strict=True):
        # Padding follows the items, so causal attention never reaches it.
        (q, k, v), near = (x.transpose(1, 2) for x, _ in group), None
        if window and (size := q.shape[2]) > window:
            near = torch.ones(1, 1, size, size, dtype=torch.bool, device=q.device)
            near = near.tril().triu(1 - window)
        parts.append(usual(module, q, k, v, near, **options)[0])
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
            packed = net(**packed_arguments(net, batch), use_cache=False).logits
    finally:
        net.train(was_training)
    rounding = max(_ROUNDING, 8 * torch.finfo(alone.dtype).eps)
    return bool((packed - alone).abs().max() <= rounding * alone.abs().max())
