"""Attention within items that lie end to end, as one call of a GPU's variable-length kernel.

No kernel is used before it has given the grouped path's outputs and gradients on that device, for
that kind of attention. Tensors are 1 × frames × heads × size.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.nn import functional as F

from workbench.errors import warn
from workbench.models.layers.basic import causal_mask, in_eights
from workbench.models.layers.layout import EndToEnd

#: The items of a comparison: one of several tiles, a single frame, an empty one and two others.
_QUERIES, _OTHER_KEYS = (150, 1, 0, 37, 70), (33, 140, 0, 1, 70)
#: A short window and much dropout make a mistake in either plain.
_WINDOW, _DROPOUT = 8, 0.5
_LEAST_ROUNDING = 5e-3  # the grouped path may use TF32
_WIDEST_FLASH_HEAD = 256


class Kind(NamedTuple):
    """What a layer asks of a kernel."""

    dtype: torch.dtype
    heads: int
    key_heads: int
    size: int
    value_size: int
    causal: bool
    #: The keys that a causal query sees, with its own; 0 for all.
    window: int = 0
    dropout: float = 0.0


class _Call(NamedTuple):
    kind: Kind
    queries: EndToEnd
    keys: EndToEnd

    @property
    def items(self) -> tuple[Tensor, Tensor, int, int]:
        return self.queries.bounds, self.keys.bounds, self.queries.longest, self.keys.longest


#: Of a query, a key, a value and the scale of the scores.
Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]
_Kernel = Callable[[_Call, Tensor, Tensor, Tensor, float], Tensor]


def _flash(call: _Call, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The operator behind torch's `varlen_attn`, which is newer and has no dropout."""
    kind = call.kind
    if kind.size != kind.value_size or kind.size > _WIDEST_FLASH_HEAD:
        raise NotImplementedError("it does not take such heads")
    window = {"window_size_left": kind.window - 1, "window_size_right": 0} if kind.window else {}
    tensors = (part.squeeze(0) for part in (query, key, value))
    mixed: Tensor = torch.ops.aten._flash_attention_forward(
        *tensors, *call.items, kind.dropout, kind.causal, False, scale=scale, **window
    )[0]
    return mixed[None]


def _efficient(call: _Call, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The operator behind attention over nested tensors, for fp32, wide heads and older GPUs."""
    kind = call.kind
    if kind.window or kind.dropout:  # its backward pass forgets the one, and draws the other anew
        raise NotImplementedError("it has no right gradients for a window or dropout")
    if kind.heads > kind.key_heads:
        key, value = (x.repeat_interleave(kind.heads // kind.key_heads, 2) for x in (key, value))
    mixed: Tensor = torch.ops.aten._efficient_attention_forward(
        query, key, value, None, *call.items, 0.0, int(kind.causal), True, scale=scale
    )[0]
    return mixed


#: By the type of device, the quickest first.
_KERNELS: dict[str, dict[str, _Kernel]] = {"cuda": {"flash": _flash, "efficient": _efficient}}
_trusted: dict[tuple[Kind, torch.device], _Kernel] = {}
#: The kinds that go by groups in this process, and why.
_refused: dict[Kind, str] = {}


def kernel_for(kind: Kind, queries: EndToEnd, keys: EndToEnd) -> Attend | None:
    """What attends from each item of one layout to that of the other; None to go by groups."""
    if queries.device.type not in _KERNELS:
        return None
    # Kernels leave a query without keys undefined, and treat single queries as a search's.
    if queries.longest == 1 or not np.array_equal(queries.counts > 0, keys.counts > 0):
        return None
    kernel = _trusted_kernel(kind, queries.device)
    return kernel and functools.partial(_attend, kernel, _Call(kind, queries, keys))


def refusals() -> dict[Kind, str]:
    """The kinds of attention for which no kernel passed its comparison, and why."""
    return dict(_refused)


def refuse(others: Iterable[dict[Kind, str]]) -> None:
    """Take over other processes' `refusals`. Those have warned of them."""
    for own in others:
        _refused.update(own)


# What was compared is what runs, so neither is compiled. Unlike `torch.compiler.disable`, this
# decorator imports the compiler only at a call.
@_disable_dynamo
def _attend(
    kernel: _Kernel, call: _Call, query: Tensor, key: Tensor, value: Tensor, scale: float
) -> Tensor:
    tensors = (in_eights(part.to(call.kind.dtype)).contiguous() for part in (query, key, value))
    query, key, value = tensors
    mixed = kernel(call, query, key, value, scale)
    return mixed[..., : call.kind.value_size]


@_disable_dynamo
def _trusted_kernel(kind: Kind, device: torch.device) -> _Kernel | None:
    if kind not in _refused and (kind, device) not in _trusted:
        faults = []
        for name, kernel in _KERNELS[device.type].items():
            if not (fault := _fault(kernel, kind, device)):
                _trusted[kind, device] = kernel
                return kernel
            faults.append(f"{name} attention: {fault}")
        _refused[kind] = "; ".join(faults)
        warn(
            "packed items attend in groups of like length, which is exact but slower, since no "
            f"variable-length kernel serves {kind.heads} heads of {kind.size} in {kind.dtype} "
            f"({_refused[kind]})"
        )
    return None if kind in _refused else _trusted[kind, device]


def _fault(kernel: _Kernel, kind: Kind, device: torch.device) -> str | None:
    """Why a kernel cannot be used. This runs within a forward pass, and must leave no trace."""
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),  # a backward pass may be running
            torch.autocast(device.type, enabled=False),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach),  # checkpoints
        ):
            error = _error(kernel, kind, device)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as refusal:
        return str(refusal).partition("\n")[0].partition(". ")[0]
    if error <= max(_LEAST_ROUNDING, 4 * torch.finfo(kind.dtype).eps):
        return None
    return f"it differs from the grouped path by {error:.1%}"


def _error(kernel: _Kernel, kind: Kind, device: torch.device) -> float:
    """The worst of its output and its three gradients, as a share of the largest true value."""
    lengths = _QUERIES, _QUERIES if kind.causal else _OTHER_KEYS
    queries, keys = (EndToEnd(np.array(own), device) for own in lengths)
    generator, scale = torch.Generator().manual_seed(0), kind.size**-0.5

    def noise(layout: EndToEnd, heads: int, size: int) -> Tensor:
        values = torch.randn(*layout.real.shape, heads, size, generator=generator, device="cpu")
        return values.to(device, kind.dtype).float().requires_grad_()

    query, key = noise(queries, kind.heads, kind.size), noise(keys, kind.key_heads, kind.size)
    value = noise(keys, kind.key_heads, kind.value_size)
    upstream = noise(queries, kind.heads, kind.value_size)
    call = _Call(kind._replace(window=kind.window and _WINDOW, dropout=0.0), queries, keys)
    found, true = (
        [mixed, *torch.autograd.grad(mixed, (query, key, value), upstream)]
        for mixed in (
            _attend(kernel, call, query, key, value, scale).float(),
            _grouped(call, query, key, value, scale),
        )
    )
    errors = [(a - b).abs().max() / b.abs().max() for a, b in zip(found, true, strict=True)]
    if kind.dropout:
        # The output is linear in the values, so these sums agree if both passes drop the same.
        call = call._replace(kind=call.kind._replace(dropout=_DROPOUT))
        with torch.random.fork_rng([device] if query.is_cuda else []):
            mixed = _attend(kernel, call, query, key, value, scale).float()
        (gradient,) = torch.autograd.grad(mixed, value, mixed)
        errors.append(((gradient * value).sum() / mixed.square().sum() - 1).abs())
    return float(torch.stack(errors).detach().max())


def _grouped(call: _Call, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    kind, queries, keys = call
    parts = []
    groups = queries.padded(query, keys), keys.padded(key), keys.padded(value)
    for (q, _), (k, real), (v, _) in zip(*groups, strict=True):
        allowed = None if real is None else real[:, None, None]
        if kind.causal:
            allowed = causal_mask(q.shape[1], k.shape[1], q.device, kind.window)
        q, k, v = (x.repeat_interleave(kind.heads // x.shape[2], 2) for x in (q, k, v))
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        # An empty item's padding may attend to nothing, so the mask is finite.
        bias = None if allowed is None else torch.where(allowed, q.new_zeros(()), -1e4)
        parts.append(F.scaled_dot_product_attention(q, k, v, bias, scale=scale).transpose(1, 2))
    return queries.joined(parts, keys)
