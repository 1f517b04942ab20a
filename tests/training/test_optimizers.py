"""Muon and users' own optimisers: what they step, and that they resume bit for bit."""

import collections
import copy
import functools

import pytest
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.training import muon
from workbench.training.optimizers import Optimizers

CONFORMER = {"model.encoder.arch": "conformer"}


class Counting(torch.optim.Optimizer):
    """Keeps a count beside its state, and state of another type than its weights'."""

    def __init__(self, weights, lr=1e-3):
        super().__init__(weights, {"lr": lr})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for group in self.param_groups:
            for weight in group["params"]:
                total = self.state[weight].setdefault("total", torch.zeros_like(weight).double())
                total += weight.grad.double() / 3
                weight -= group["lr"] * (total / self.steps).float()


def in_two(model, lr):
    matrices = [weight for weight in model.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if weight.ndim != 2]
    return [torch.optim.Muon(matrices, lr), torch.optim.Adagrad(others, lr / 10)]


@pytest.mark.parametrize("options", [{}, {"adjust_lr_fn": "match_rms_adamw", "nesterov": False}])
def test_our_muon_takes_the_steps_of_torch_s_but_for_its_rounding(options, monkeypatch):
    monkeypatch.setattr(muon, "_MOST_NUMBERS", 400)
    torch.manual_seed(0)
    first = [torch.randn(shape) for shape in [(8, 24)] * 3 + [(24, 8), (6, 40), (5, 5)]]
    ours, theirs = copy.deepcopy(first), copy.deepcopy(first)
    both = muon.Muon(ours, 0.1, **options), torch.optim.Muon(theirs, 0.1, **options)
    for _ in range(3):
        for one, other in zip(ours[:-1], theirs[:-1], strict=True):
            one.grad = other.grad = torch.randn_like(one)
        for optimizer in both:
            optimizer.step()
    for start, one, other in zip(first, ours, theirs, strict=True):
        assert (one - other).norm() <= 0.04 * (other - start).norm()
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in both))


@pytest.mark.parametrize(
    ("preset", "left"),
    [
        ("an4-ctc", ["output.weight"]),
        ("tiny-translation", ["decoder.embedding.weight"]),
        ("an4-transducer", ["decoder.embedding.weight", "output.weight", "ctc.weight"]),
    ],
)
def test_muon_leaves_embeddings_and_output_layers_to_adamw(preset, left):
    width = wb.build_model(preset).encoder.width  # which a vocabulary's size may happen to be
    model = wb.build_model(preset, set={"optimizer.kind": "Muon", "model.vocab_size": width})
    names = {weight: name for name, weight in model.named_parameters()}
    hidden, rest = (part.param_groups[0]["params"] for part in Optimizers(model).parts)
    assert len(hidden) + len(rest) == len(names)
    assert (
        {*left}
        <= {names[one] for one in rest if one.ndim == 2}
        <= {*left, "encoder.project.weight"}
    )


@pytest.mark.parametrize("optimizer", ["Muon", torch.optim.RMSprop, Counting, in_two])
def test_a_resumed_run_ends_with_the_same_weights(speech, tmp_path, optimizer):
    train = functools.partial(toys.train, SMALL, train=speech, optimizer=optimizer)
    train(tmp_path / "whole", CONFORMER)
    for steps in (3, 7, None):
        train(tmp_path / "parts", CONFORMER | {"max_steps": steps})
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    loss = wb.Run(tmp_path / "whole").metrics()["loss"]
    assert loss.iloc[-3:].mean() < loss.iloc[0]


def test_muon_resumes_on_two_ranks_and_a_function_is_asked_for_again(speech, tmp_path):
    options = {"train": speech, "nproc": 2, "optimizer": in_two, "set": CONFORMER}
    wb.launch(SMALL, out=tmp_path / "whole", **options).wait()
    run = wb.launch(SMALL, out=tmp_path / "parts", max_steps=2, **options).wait()
    with pytest.raises(wb.WorkbenchError, match=r"resume\(optimizer=\.\.\.\)"):
        wb.Run(run.folder).resume()
    run.resume(max_steps=None).wait()
    toys.assert_same_weights(tmp_path / "whole", run.folder)
    assert wb.evaluate(run, speech).scores["wer"] <= 100


@pytest.mark.parametrize(
    ("optimizer", "peaks"),
    [
        (torch.optim.RMSprop, [0.02]),
        (functools.partial(torch.optim.RMSprop, lr=0.001), [0.001]),
        (lambda weights: torch.optim.SGD(weights, 0.5), [0.5]),
        (lambda weights, **more: torch.optim.SGD(weights, **more), [0.02]),
        (in_two, [0.02, 0.002]),
        (torch.optim.Muon, [0.02, 0.02]),
    ],
)
def test_each_group_follows_the_schedule_up_to_its_own_peak(speech, tmp_path, optimizer, peaks):
    one = toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, optimizer=optimizer)
    rates = [group["lr"] for group in one.update.optimizers.param_groups]
    assert rates == pytest.approx([0.04 * peak for peak in peaks])
    assert wb.Run(tmp_path).metrics()["rate"][0] == pytest.approx(rates[0])


def test_another_optimiser_cannot_resume_a_run(speech, tmp_path):
    train = functools.partial(toys.train, SMALL, tmp_path, train=speech)
    train({"max_steps": 1}, optimizer=torch.optim.RMSprop)
    with pytest.raises(wb.WorkbenchError, match=r"alpha=0\.99.*now has.*alpha=0\.5"):
        train(optimizer=functools.partial(torch.optim.RMSprop, alpha=0.5))
    with pytest.raises(wb.WorkbenchError, match=r"optimizer\.kind was"):
        train()


class Queueing(Counting):
    def step(self):
        self.state[self.param_groups[0]["params"][0]]["last"] = collections.deque()


class Swapping(Counting):
    def eval(self):
        pass


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("Moun", "unknown optimiser 'Moun'; did you mean"),
        (torch.optim.SGD([torch.zeros(1)]), "each rank builds its own"),
        (lambda net: torch.optim.SGD(net.parameters()), "first argument is named `model`"),
        (lambda weights: torch.optim.SGD(weights[:-1]), "no optimiser has output.bias"),
        (lambda weights: [torch.optim.SGD(weights)] * 2, "stepped twice"),
        (lambda weights: None, "built a NoneType"),
        (torch.optim.LBFGS, "computes the loss again"),
        (Swapping, "swaps the model's weights"),
        (Queueing, "holds deque"),
    ],
)
def test_what_would_train_or_resume_wrongly_is_refused(speech, tmp_path, optimizer, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        toys.train(SMALL, tmp_path, train=speech, optimizer=optimizer)


@pytest.mark.parametrize("key", ["schedule.lr_max", "optimizer.weight_decay"])
def test_a_key_that_the_function_would_ignore_is_refused(speech, key):
    fixed = functools.partial(torch.optim.SGD, lr=1)
    with pytest.raises(wb.WorkbenchError, match="would do nothing"):
        wb.launch(SMALL, train=speech, optimizer=fixed, set={key: 0.1})
