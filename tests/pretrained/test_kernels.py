"""Causal models' packed attention in one call a layer."""

import attention_kernels
import pytest
import torch
from pretrained import test_packed as packed
from pretrained import tiny

import workbench as wb

WINDOWED = {"sliding window", "a window in the mask alone", "two kinds of layer"}


def batch_and_module(name, device):
    model = packed.CAUSAL[name]()
    corpus = tiny.text(packed.SENTENCES).for_model(model)
    (batch,) = wb.Loader(corpus, wb.Packed(2 * int(corpus.input_lengths.max()), 3, gap=1))
    module = packed.module_of(model).to(device).train(name == "checkpointed lora")
    for weight_name, weight in module.named_parameters():
        if any(part in weight_name for part in ("q_proj", "k_proj", "c_attn")):
            weight.data *= 20  # or attention would be uniform, whatever its scale
    assert module._packs_exactly
    return batch.to(device), module


@pytest.mark.parametrize("device", attention_kernels.DEVICES)
@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("name", packed.CAUSAL)
@pytest.mark.filterwarnings("ignore:packed items attend in groups")  # the calls are counted
def test_the_loss_and_gradient_are_the_grouped_path_s(name, half, device):
    batch, module = batch_and_module(name, device)
    with torch.autocast(device, torch.bfloat16, enabled=half):
        with attention_kernels.grouped():
            grouped = packed.loss_and_gradient(module, batch)[2:]
        with attention_kernels.counted(device) as calls:
            at_once = packed.loss_and_gradient(module, batch)[2:]
    assert (at_once - grouped).norm() < (0.03 if half else 1e-4) * grouped.norm()
    layers = module.net.config.num_hidden_layers
    if name in WINDOWED and not half:  # only flash attention has windows
        layers = name == "two kinds of layer"
    assert len(calls) == layers * (2 if name == "checkpointed lora" else 1)


@pytest.mark.parametrize("device", attention_kernels.DEVICES)
def test_attention_dropout_reaches_the_kernel(device):
    model = packed.causal("llama", **packed.SIZES | packed.HEADS, attention_dropout=0.5)
    (batch,) = wb.Loader(tiny.text(packed.SENTENCES).for_model(model), wb.Packed(999))
    module = packed.module_of(model).to(device)
    assert module._packs_exactly
    with attention_kernels.counted(device) as calls, torch.autocast(device, torch.bfloat16):
        first, second = (packed.loss_and_gradient(module, batch.to(device)) for _ in range(2))
    assert [call.kind.dropout for call in calls] == [0.5] * 4 and not first.equal(second)


def test_a_padded_batch_needs_no_mask(monkeypatch):
    model, masks = packed.CAUSAL["gpt2"](), set()
    attend = torch.nn.functional.scaled_dot_product_attention

    def noting(*tensors, attn_mask, is_causal, **options):
        masks.add((attn_mask, is_causal))
        return attend(*tensors, attn_mask, is_causal=is_causal, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    (batch,) = wb.Loader(tiny.text(packed.SENTENCES).for_model(model), wb.FixedSize(6))
    packed.module_of(model).loss(batch)
    assert masks == {(None, True)}
