"""The operations and memory of the parts that a GPU would launch most kernels for."""

import pytest
import torch
import toys
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.models.layers.basic import MaskedBatchNorm, real_frames
from workbench.models.transducer import rnnt_loss


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.results = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.results.append(result if isinstance(result, tuple) else (result,))
        return result


def test_the_rnnt_loss_takes_four_operations_a_label():
    def count(labels):
        logits = torch.randn(2, 9, labels + 1, 5, requires_grad=True)
        given = torch.tensor([9, 4]), torch.ones(2, labels, dtype=int), torch.tensor([labels, 1])
        with Operations() as seen:
            rnnt_loss(logits, *given).sum().backward()
        return len(seen.results)

    assert count(13) - count(3) == 4 * 10


def test_the_rnnt_losss_gradient():
    logits = torch.randn(4, 5, 4, 3, dtype=torch.double, generator=torch.manual_seed(0))
    given = torch.tensor([5, 2, 0, 1]), torch.tensor([[1, 2, 1]] * 4), torch.tensor([3, 1, 0, 0])
    assert torch.autograd.gradcheck(lambda x: rnnt_loss(x, *given), logits.requires_grad_())


@pytest.mark.parametrize("shape", [(3, 7, 4), (3, 7, 2, 4)])
def test_masked_batch_norm_is_torchs_on_the_real_frames(shape):
    torch.manual_seed(0)
    x = (torch.randn(shape, dtype=torch.double) + 3).requires_grad_()
    real, ours = real_frames(torch.tensor([7, 2, 0]), 7), MaskedBatchNorm(4).double()
    nn.init.normal_(ours.norm.weight)
    (theirs := nn.BatchNorm1d(4).double()).load_state_dict(ours.norm.state_dict())
    for training in (True, False):
        y = ours.train(training)(x, real)[real].reshape(-1, 4)
        torch.testing.assert_close(y, theirs.train(training)(x[real].reshape(-1, 4)))
        torch.testing.assert_close(ours.norm.state_dict(), theirs.state_dict())

    def normalized(x, weight, bias):
        return torch.func.functional_call(
            ours, {"norm.weight": weight, "norm.bias": bias}, (x, real)
        )

    ours.train()
    assert torch.autograd.gradcheck(normalized, (x, *ours.parameters()))


def test_masked_batch_norm_takes_few_operations_and_no_fp32_copy():
    x, norm = torch.randn(3, 50, 4).bfloat16().requires_grad_(), MaskedBatchNorm(4)
    real, gradient = real_frames(torch.tensor([50, 20, 0]), 50), torch.ones_like(x)
    with torch.autocast("cpu"), Operations() as seen:
        norm(x, real).backward(gradient)
    tensors = [one for some in seen.results for one in some if torch.is_tensor(one)]
    large = [one for one in tensors if one.numel() >= x.numel()]
    assert len(seen.results) <= 38 and {one.dtype for one in large} == {torch.bfloat16}


def test_a_compiled_transducer_with_weight_noise_is_not_compiled_at_every_update(
    tmp_path, speech, monkeypatch
):
    graphs, compile_ = [], torch.compile
    backend = lambda graph, _: (graphs.append(one.model.updates), graph.forward)[1]  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend=backend))
    model = {"type": "Transducer", "noise_start": 2, "noise_std": 0.01, "encoder": {"blocks": 0}}
    options = {"model": model, "compile": True, "batching.max_shapes": 1, "max_steps": 6}
    (one := toys.training(toys.SMALL, tmp_path, options, train=speech)).run()
    assert 0 in graphs and set(graphs) <= {0, 2}


def test_masked_batch_norm_compiles_as_one_graph():
    x, real = torch.randn(2, 5, 4, requires_grad=True), real_frames(torch.tensor([5, 2]), 5)
    norms = (
        MaskedBatchNorm(4),
        torch.compile(MaskedBatchNorm(4), fullgraph=True, backend="aot_eager"),
    )
    plain, compiled = (torch.autograd.grad(norm(x, real).sin().sum(), x) for norm in norms)
    torch.testing.assert_close(plain, compiled)
