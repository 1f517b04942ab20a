"""torch's two variable-length attention operators for a CPU, item by item, with CUDA's limits.

They are registered as the operators themselves, so torch's own gradient formulas call them.
"""

import contextlib
import itertools
from unittest import mock

import pytest
import torch

from workbench.models.layers import kernels

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def _item(query, key, value, causal, scale, left, dropout, seed):
    """The heads, in fp32 at least; each query's weights; and what dropout multiplies those by."""
    kind = torch.promote_types(query.dtype, torch.float32)
    query, key, value = (
        x.to(kind).repeat_interleave(query.shape[1] // x.shape[1], 1).transpose(0, 1)
        for x in (query, key, value)
    )
    scores = query @ key.mT * scale
    behind = torch.arange(query.shape[1])[:, None] - torch.arange(key.shape[1])
    hidden = (behind < 0) & bool(causal) | (behind > (behind.max() if left is None else left))
    draws = torch.rand(scores.shape, generator=torch.Generator().manual_seed(int(seed)))
    kept = (draws >= dropout) / (1 - dropout)
    return query, key, value, scores.masked_fill(hidden, -torch.inf).softmax(-1), kept


def _items(query, key, value, bounds, longest):
    assert all(x.shape[-1] % 8 == 0 and x.stride(-1) == 1 for x in (query, key, value))
    assert query.dtype == key.dtype == value.dtype
    for own, most, x in zip(bounds, longest, (query, key), strict=True):
        assert own.dtype == torch.int32 and own[-1] == len(x)
        assert own.diff().min() > 0 and own.diff().max() <= most <= len(x)
    sides = (itertools.starmap(slice, itertools.pairwise(own.tolist())) for own in bounds)
    return zip(*sides, strict=True)


@torch.autocast("cpu", enabled=False)
def _forward(query, key, value, bounds, longest, *options):
    parts = []
    for rows, columns in _items(query, key, value, bounds, longest):
        *_, v, weights, kept = _item(query[rows], key[columns], value[columns], *options)
        parts.append((weights * kept @ v).transpose(0, 1))
    return torch.cat(parts).to(query.dtype)


@torch.autocast("cpu", enabled=False)
def _backward(upstream, query, key, value, bounds, longest, causal, scale, *more):
    found = [torch.empty_like(x) for x in (query, key, value)]
    for rows, columns in _items(query, key, value, bounds, longest):
        own = query[rows], key[columns], value[columns]
        q, k, v, weights, kept = _item(*own, causal, scale, *more)
        above = upstream[rows].to(q.dtype).transpose(0, 1)
        of_weights = above @ v.mT * kept
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
        parts = of_scores @ k, of_scores.mT @ q, (weights * kept).mT @ above
        for whole, span, part in zip(found, (rows, columns, columns), parts, strict=True):
            whole[span] = part.unflatten(0, (whole.shape[1], -1)).sum(1).transpose(0, 1)
    return found


def flash(q, k, v, of_q, of_k, most_q, most_k, dropout, causal, _, *, scale, **window):
    if q.dtype not in (torch.bfloat16, torch.float16):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    assert q.shape[-1] == v.shape[-1] <= 256
    seed = torch.randint(2**31, ()) if dropout else torch.tensor(0)
    options = causal, scale, window.get("window_size_left"), dropout, seed
    mixed = _forward(q, k, v, (of_q, of_k), (most_q, most_k), *options)
    return mixed, torch.empty(0), seed, torch.empty(0), torch.empty(0)


def flash_backward(upstream, q, k, v, _, __, *rest, scale, **window):
    *items, dropout, causal, seed, _ = rest
    options = causal, scale, window.get("window_size_left"), dropout, seed
    return tuple(_backward(upstream, q, k, v, items[:2], items[2:], *options))


def efficient(q, k, v, bias, of_q, of_k, most_q, most_k, dropout, causal, keeps_sums, *, scale):
    assert len(q) == 1 and q.shape[2] == k.shape[2] and keeps_sums and bias is None and not dropout
    mixed = _forward(q[0], k[0], v[0], (of_q, of_k), (most_q, most_k), causal, scale, None, 0, 0)
    return mixed[None], torch.empty(0), torch.empty(0), torch.empty(0), most_q, most_k


def efficient_backward(upstream, q, k, v, _, __, *rest, scale):
    tensors, options = (x[0] for x in (upstream, q, k, v)), (rest[-2], scale, None, 0, 0)
    return *(x[None] for x in _backward(*tensors, rest[:2], rest[2:4], *options)), None


@contextlib.contextmanager
def on_the_cpu(device="cpu", **others):
    """Meanwhile this type of device has kernels, none yet compared. `others` replace those above.

    It yields a list that gets the name of each forward operator that is called.
    """
    calls = []

    def noting(name, operator):
        return lambda *given, **named: (calls.append(name), operator(*given, **named))[1]

    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch.dict(kernels._KERNELS, {device: kernels._KERNELS["cuda"]}),
        mock.patch.multiple(kernels, _trusted={}, _refused={}),
    ):
        operators = globals() | others
        for name in "flash", "efficient":
            library.impl(f"_{name}_attention_forward", noting(name, operators[name]), "CPU")
            library.impl(f"_{name}_attention_backward", operators[f"{name}_backward"], "CPU")
        yield calls


@contextlib.contextmanager
def counted(device):
    """Meanwhile a GPU has its kernels or a CPU those above, none yet compared.

    It yields a list of the layers' calls, without those of the comparisons.
    """
    calls, attend = [], kernels._attend

    def noting(kernel, call, *rest):
        if tuple(call.queries.counts) != kernels._QUERIES:
            calls.append(call)
        return attend(kernel, call, *rest)

    with (
        on_the_cpu() if device == "cpu" else contextlib.nullcontext(),
        mock.patch.multiple(kernels, _attend=noting, _trusted={}, _refused={}),
    ):
        yield calls


def grouped():
    """Meanwhile no device has a kernel."""
    return mock.patch.dict(kernels._KERNELS, clear=True)
