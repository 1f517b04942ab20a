"""Packed attention in one call: on a GPU by its kernels, and on a CPU by stand-ins for them."""

import contextlib
import types
from unittest import mock

import attention_kernels
import numpy as np
import pytest
import torch
from models import test_packed as packed

import workbench as wb
from workbench.loading.collate import Packing
from workbench.models.build import task_of
from workbench.models.layers import kernels
from workbench.models.layers.attention import Attention
from workbench.models.layers.kernels import Kind, kernel_for
from workbench.models.layers.layout import EndToEnd, Layout
from workbench.runs.pulse import Pulse
from workbench.training.dry_run import DryRun
from workbench.training.group import Group
from workbench.training.update import Updater

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")
CPU = torch.device("cpu")
HALF = Kind(torch.bfloat16, 2, 1, 8, 8, causal=True)
#: Each model's attention layers.
CALLS = {"conformer": 2, "absolute": 2, "efficient": 3, "speech encoder-decoder": 6}
CALLS |= {"translation": 6, "transformer lm": 2, "relative lm": 2}


def some_items(device=CPU):
    return EndToEnd(np.array([5, 0, 9]), device)


@pytest.mark.parametrize("device", attention_kernels.DEVICES)
@pytest.mark.parametrize("name", CALLS)
def test_a_model_has_the_grouped_loss_and_gradient_with_one_call_a_layer(name, device):
    model, collator = packed.built(name)
    inputs, labels = packed.items(collator, [61, 1, 130, 0, 33, 2])
    batch = collator.pack(np.arange(6), inputs, labels, Packing(np.array([2, 4])))

    def work(batch):
        total, _ = model.loss(batch)
        gradients = torch.autograd.grad(total, list(model.parameters()))  # DDP needs them all
        return torch.cat([total.detach()[None], *map(torch.flatten, gradients)]).cpu()

    model.float()
    grouped = work(batch)
    model.to(device)
    with attention_kernels.counted(device) as calls, torch.backends.cudnn.flags(allow_tf32=False):
        at_once = work(batch.to(device))
    assert len(calls) == CALLS[name]
    torch.testing.assert_close(at_once, grouped, rtol=1e-3, atol=1e-3)


LAYERS = {
    "plain": (32, 2),
    "relative": (24, 4, True),
    "an odd width": (9, 3, True),
    "heads across frames": (20, 4, True, 3),
    "even groups": (8, 2, True, 2),
    "groups alone": (8, 2, False, 3),
    "wide": (360, 4, True),
}


@pytest.mark.parametrize("device", attention_kernels.DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_each_item_what_it_has_alone(name, dtype, device):
    torch.manual_seed(0)
    layer, lengths = Attention(*LAYERS[name]).to(device), [40, 1, 0, 17]
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.5 if weight.ndim == 1 else layer.width**-0.5)
    x = torch.randn(1, sum(lengths), layer.width, device=device, requires_grad=True)
    items = [one for one in x.split(lengths, 1) if one.numel()]
    rows = (Layout(torch.tensor([one.shape[1]], device=device), one.shape[1]) for one in items)
    alone = torch.cat([layer.within(*pair) for pair in zip(items, rows, strict=True)], 1)
    with attention_kernels.counted(device) as calls:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            at_once = layer.within(x, EndToEnd(np.array(lengths), x.device)).float()
        found, true = (
            torch.cat([out, *torch.autograd.grad(out, x, x.detach())]) for out in (at_once, alone)
        )
    assert len(calls) == 1
    assert (found - true).norm() < max(1e-4, 2 * torch.finfo(dtype).eps) * true.norm()


def test_padded_causal_attention_needs_no_mask():
    model, collator = packed.built("transformer lm")
    attend = torch.nn.functional.scaled_dot_product_attention
    with mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=attend) as noted:
        model.loss(collator(np.arange(2), *packed.items(collator, [9, 4])))
    masks = [(call.kwargs["attn_mask"], call.kwargs["is_causal"]) for call in noted.mock_calls]
    assert masks == [(None, True)] * 2


def leaking(q, k, v, of_q, of_k, *rest, **named):
    whole = of_q[[0, -1]], of_k[[0, -1]], len(q), len(k)
    return attention_kernels.flash(q, k, v, *whole, *rest[2:], **named)


def without_the_window(*given, scale, **window):
    return attention_kernels.flash_backward(*given, scale=scale)


def with_other_dropout(*given, **named):
    return attention_kernels.flash_backward(*given[:-2], given[-2] + 1, None, **named)


def with_nan(*given, **named):
    return tuple(x * torch.nan for x in attention_kernels.flash_backward(*given, **named))


def missing(*given, **named):
    raise RuntimeError("USE_FLASH_ATTENTION was not enabled for build")


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ({"flash": leaking}, "differs from the grouped path"),
        ({"flash_backward": without_the_window}, "differs from the grouped path"),
        ({"flash_backward": with_other_dropout}, "differs from the grouped path"),
        ({"flash_backward": with_nan}, "by nan%"),
        ({"flash": missing}, "not enabled for build"),
    ],
)
def test_a_faulty_kernel_is_never_used_and_the_log_says_why_once(broken, reason):
    kind, items = HALF._replace(window=100, dropout=0.1), some_items()
    with attention_kernels.on_the_cpu(**broken):
        with pytest.warns(wb.WorkbenchWarning, match=f"attend in groups.*{reason}"):
            assert kernel_for(kind, items, items) is None
        assert kernel_for(kind, items, items) is None


def test_without_flash_attention_the_other_kernel_serves():
    with attention_kernels.on_the_cpu(flash=missing):
        assert kernel_for(HALF, some_items(), some_items())


def test_running_out_of_memory_says_nothing_against_a_kernel():
    with attention_kernels.on_the_cpu(flash=mock.Mock(side_effect=torch.OutOfMemoryError)):
        with pytest.raises(torch.OutOfMemoryError):
            kernel_for(HALF, some_items(), some_items())
        assert not kernels.refusals()


def test_queries_without_keys_go_by_groups():
    with attention_kernels.on_the_cpu():
        assert kernel_for(HALF, EndToEnd(np.array([5, 2, 9]), CPU), some_items()) is None


@pytest.mark.parametrize("device", attention_kernels.DEVICES)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_the_comparison_runs_in_any_mode_and_draws_no_random_numbers(mode, device):
    random = torch.cuda if device == "cuda" else torch
    before, items = random.get_rng_state(), some_items(torch.device(device))
    with attention_kernels.counted(device), mode():
        assert kernel_for(HALF._replace(window=100, dropout=0.1), items, items)
    assert random.get_rng_state().equal(before)


def test_after_the_dry_run_no_rank_uses_a_kernel_that_another_refused():
    model = wb.build_model({"model": packed.MODELS["transformer lm"], "tokenizer": {"size": 9}})
    plan = wb.plan(wb.Corpus.from_lengths([5, 9, 3], unit="tokens"), wb.Packed(30))
    kind = Kind(torch.float32, 2, 2, 4, 4, causal=True)

    def dry_run(others):
        group = types.SimpleNamespace(size=2, connect=id, gather=lambda own: [own, others])
        DryRun(task_of(model.config), Updater(model, Group()), Pulse(), True).start(plan, group)

    with attention_kernels.on_the_cpu() as calls:
        dry_run({})
        assert calls and kernel_for(kind, some_items(), some_items())
        dry_run({kind: "it differs"})
        assert kernel_for(kind, some_items(), some_items()) is None


def test_the_dry_run_tries_a_packed_batch_s_own_lengths_and_advises_by_them():
    """The memory of a kernel's backward pass goes by the items times the longest."""
    model = wb.build_model({"model": packed.MODELS["transformer lm"], "tokenizer": {"size": 9}})
    plan = wb.plan(wb.Corpus.from_lengths([99, *[4] * 60], unit="tokens"), wb.Packed(400))

    def try_batch(batch):
        if len(batch.indices) * batch.max_seqlen > 3000:
            raise torch.OutOfMemoryError

    updater = mock.Mock(model=model, try_batch=try_batch)
    updater.optimizers.state_to_come.return_value = []
    with pytest.raises(wb.WorkbenchError, match=r"out of memory in the dry run.*budget of 1\d\d "):
        DryRun(task_of(model.config), updater, Pulse(), True).start(plan, Group())


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_packed_loss_waits_for_no_gpu(name):
    model, collator = packed.built(name)
    inputs, labels = packed.items(collator, [61, 130, 33])
    batch = collator.pack(np.arange(3), inputs, labels, Packing(np.array([3]))).to("cuda")
    model.float().cuda().loss(batch)  # compares the kernels
    torch.cuda.set_sync_debug_mode("error")
    try:
        # CTC's kernel waits by itself, in padded batches too.
        with mock.patch("torch._ctc_loss", lambda log_probs, *_: [log_probs.sum((0, 2))]):
            model.loss(batch).total.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
