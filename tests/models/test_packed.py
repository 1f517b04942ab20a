"""Packed items get the loss and the gradient that they have alone, at the cost that they have."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import workbench as wb
from workbench.loading.collate import Packing
from workbench.models.build import task_of
from workbench.models.layers import layout
from workbench.models.layers.basic import MaskedBatchNorm
from workbench.text.tokenizer import SpecialIds

SIZES = {"blocks": 2, "width": 8, "heads": 2, "dropout": 0.0}
ENCODER = SIZES | {"subsampling_filters": [4, 4]}
ATTENDING = SIZES | {"arch": "transformer"}
EFFICIENT = {"arch": "conformer", "blocks": 3, "width": [8, 12], "group_size": [3, 1], "kernel": 7}
EFFICIENT |= {"strided_blocks": [1], "expand_blocks": [1], "subsampling_filters": [4]}
MODELS = {
    "convolutions": {"encoder": ENCODER | {"subsampling_kernel": 5}},
    "conformer": {
        "encoder": ENCODER | {"arch": "conformer", "subsampling": "conv2d", "kernel": 31}
    },
    "absolute": {"encoder": ENCODER | {"arch": "transformer", "relative": False}},
    "efficient": {"type": "InterCTC", "interctc_blocks": [0], "encoder": ENCODER | EFFICIENT},
    "speech encoder-decoder": {
        "type": "EncoderDecoder",
        "ctc_weight": 0.3,
        "encoder": ENCODER | {"arch": "conformer"},
        "decoder": ATTENDING | {"relative": True},
    },
    "translation": {
        "type": "EncoderDecoder",
        "input": "tokens",
        "encoder": ATTENDING | {"relative": False, "subsampling_filters": []},
        "decoder": ATTENDING,
    },
    "lstm": {"type": "LM", "decoder": SIZES},
    "transformer lm": {"type": "LM", "decoder": ATTENDING},
    "relative lm": {"type": "LM", "decoder": ATTENDING | {"relative": True}},
}


def built(name, lfr=(1, 1)):
    torch.manual_seed(0)
    keys = {"model": MODELS[name], "tokenizer": {"size": 9}, "features": {"bands": 5, "lfr": lfr}}
    model, ids = wb.build_model(keys).double(), SpecialIds()
    for module in model.modules():
        module.training = not isinstance(module, MaskedBatchNorm)
    return model, task_of(model.config).collator(ids, ids)


def items(collator, lengths):
    rng = np.random.default_rng(0)
    labels = [rng.permutation(8)[: min(8, n // 30)] + 1 for n in lengths]
    if collator.input_kind == "tokens":
        return [rng.integers(1, 9, n) for n in lengths], labels
    return [rng.normal(size=(n, 5)).astype("f") for n in lengths], labels


def loss_and_gradient(model, batch):
    if batch.inputs.is_floating_point():
        object.__setattr__(batch, "inputs", batch.inputs.double())
    total, count = model.loss(batch)
    parts = torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)
    return torch.cat([total.detach()[None], torch.tensor([count]), *map(torch.flatten, parts)])


@pytest.mark.parametrize("wasted", [0, 20_000], ids=["many groups", "few groups"])
@pytest.mark.parametrize("spacing", [(0, 1), (4, 2)], ids=["tight", "gaps"])
@pytest.mark.parametrize("name", MODELS)
def test_each_item_has_the_loss_and_gradient_that_it_has_alone(name, spacing, wasted, monkeypatch):
    monkeypatch.setattr(layout, "_WASTED_PAIRS", wasted)
    model, collator = built(name, (3, 2) if spacing[0] else (1, 1))
    inputs, labels = items(collator, [61, 1, 130, 33, 97, 64, 2, 61])
    packing = Packing(np.array([3, 1, 4]), gap=spacing[0], align=spacing[1])
    packed = loss_and_gradient(model, collator.pack(np.arange(8), inputs, labels, packing))
    alone = sum(
        loss_and_gradient(model, collator(np.arange(1), [x], [y]))
        for x, y in zip(inputs, labels, strict=True)
    )
    assert packed.isfinite().all() and packed[0] > 0
    torch.testing.assert_close(packed, alone, rtol=1e-7, atol=1e-8)


def test_a_batch_may_have_no_labels_at_all():
    model, collator = built("speech encoder-decoder")
    given = np.arange(2), *items(collator, [20, 9])
    batches = collator(*given), collator.pack(*given, Packing(np.array([2])))
    torch.testing.assert_close(*(loss_and_gradient(model, batch) for batch in batches))


def test_batch_normalisation_sees_the_same_frames_as_in_a_padded_batch():
    model, collator = built("conformer")
    given = np.arange(4), *items(collator, [61, 130, 33, 97])
    batches = collator(*given), collator.pack(*given, Packing(np.array([2, 2]), gap=5))
    torch.testing.assert_close(*(loss_and_gradient(model.train(), batch) for batch in batches))


@pytest.mark.parametrize("name", ["absolute", "conformer", "translation", "relative lm"])
def test_attention_costs_the_sum_of_the_items_squares(name):
    model, collator = built(name)
    scale = 1 if collator.input_kind == "tokens" else 4
    inputs, labels = items(collator, scale * np.array([600, 300, 290, *[40] * 30]))

    def work(batch):
        with (
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            model.float().loss(batch)
        return counter.get_total_flops()

    packed = work(collator.pack(np.arange(33), inputs, labels, Packing(np.array([33]))))
    alone = sum(work(collator(np.arange(1), [x], [y])) for x, y in zip(inputs, labels, strict=True))
    assert packed < 1.15 * alone


def test_a_transducer_refuses_packed_rows():
    model = wb.build_model({"model": {"type": "Transducer"}})
    with pytest.raises(wb.WorkbenchError, match="mix_updates"):
        model.loss(task_of(model.config).example((2, 40, 3), packed=True))
