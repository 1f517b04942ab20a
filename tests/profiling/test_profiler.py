"""Measuring a step. Times come from a clock that the step moves, never from a real one."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from workbench.loading.collate import Packing
from workbench.loading.collators import FeatureCollator
from workbench.models.build import task_of
from workbench.profiling import trial
from workbench.training.group import Group
from workbench.training.optimizers import Optimizers
from workbench.training.update import Updater

QUICK = {"shapes": 12, "repeats": 1}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def short():
    return wb.Corpus.from_lengths(np.arange(40, 200), np.arange(40, 200) // 20)


class Simulated:
    """A step that allocates 4·n·T·(U + 8) bytes and takes a known time."""

    def __init__(self, seconds, memory=np.inf, first_sight=0.0):
        self.seconds, self.memory, self.first_sight = seconds, memory, first_sight
        self.now, self.seen = 0.0, []

    def __call__(self, n, t, u):
        self.now += self.seconds(n, t, u) + self.first_sight * ((n, t, u) not in self.seen)
        self.seen.append((n, t, u))
        if 4 * n * t * (u + 8) > self.memory:
            raise torch.OutOfMemoryError("CUDA out of memory")
        torch.empty(n, t, u + 8)

    def profile(self, corpus, budget, **options):
        return wb.profile(self, corpus, budget, clock=lambda: self.now, **options)


class Small(nn.Module):
    def __init__(self, input_size=8, vocab_size=5):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(input_size), nn.Dropout(0.1)
        self.out = nn.Linear(input_size, vocab_size)

    def forward(self, inputs, lengths):
        return self.out(self.drop(self.norm(inputs.mT).mT)), lengths


def test_a_step_s_known_costs_predict_any_plan(known, speech):
    step = Simulated(known.seconds)
    cost = step.profile(speech, 10_000)
    assert (cost.name, cost.device) == ("Simulated", "cpu")
    assert "tensor allocations" in cost.memory_source
    assert max(n * t for n, t, _ in step.seen) <= 10_000
    for strategy in (wb.Balanced(10_000), wb.FixedSize(3), wb.Adaptive(16, 800, 150)):
        n, t, u = (plan := wb.plan(speech, strategy)).shapes.T
        assert cost.seconds(plan) == pytest.approx(known.seconds(n, t, u).sum(), rel=0.01)
        assert cost.peak_bytes(plan) == pytest.approx((4 * n * t * (u + 8)).max(), rel=0.01)


def test_what_a_cpu_pays_for_each_new_shape_is_in_the_time(known, speech):
    cost = Simulated(known.seconds, first_sight=0.05).profile(speech, 10_000)
    assert cost.seconds_at(4, 500, 60) == pytest.approx(known.seconds(4, 500, 60) + 0.05, rel=0.02)


def test_a_slow_spell_does_not_move_the_fit(known, speech):
    step = Simulated(lambda *shape: known.seconds(*shape) * (9 if 60 < len(step.seen) < 80 else 1))
    cost = step.profile(speech, 10_000)
    assert cost.seconds_at(4, 500, 60) == pytest.approx(known.seconds(4, 500, 60), rel=0.03)


def test_running_out_of_memory_is_survived_and_recorded(known, speech):
    cost = Simulated(known.seconds, memory=10**6).profile(speech, 10_000)
    assert cost.out_of_memory
    assert all(4 * n * t * (u + 8) > 10**6 for n, t, u in cost.out_of_memory)
    assert cost.bytes_at(4, 2000, 200) == pytest.approx(4 * 4 * 2000 * 208, rel=0.01)


def test_running_out_of_memory_only_while_timing_is_survived(known, short):
    calls = itertools.count()

    def seconds(*shape):
        if next(calls) == 20:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return known.seconds(*shape)

    cost = Simulated(seconds).profile(short, 2000, shapes=12)
    assert (len(cost.measurements), len(cost.out_of_memory)) == (11, 1)


def test_a_step_that_never_fits_is_explained(known, short):
    with pytest.raises(wb.WorkbenchError, match=r"only 0 shapes.*use a smaller model"):
        Simulated(known.seconds, memory=0).profile(short, 2000)


def test_shapes_that_would_exhaust_the_host_are_not_tried(known, speech, monkeypatch):
    monkeypatch.setattr(trial, "host_memory", lambda: 2 * 10**6)
    (step := Simulated(known.seconds)).profile(speech, 10_000)
    assert 10**5 < max(4 * n * t * (u + 8) for n, t, u in step.seen) < 2 * 10**6


def test_another_error_comes_through_with_its_shape(short):
    with pytest.raises(ZeroDivisionError, match=r"while profiling \(n, T, U\)"):
        wb.profile(lambda n, t, u: n / 0, short, 2000)


@pytest.mark.parametrize("device", DEVICES)
def test_memory_counts_weights_gradients_and_optimiser_state_and_no_other_tensor(short, device):
    bystander = torch.zeros(10**6, device=device)
    weight = nn.Parameter(torch.ones(250_000, device=device))
    optimizer = torch.optim.Adam([weight], fused=True)

    def step(n, t, u):
        (weight.sum() + torch.ones(n, t, device=device).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()

    cost = wb.profile(step, short, 2000, **QUICK)
    assert cost.bytes_at(1, 40) == pytest.approx(4 * weight.nbytes, rel=0.03)
    assert ("CUDA" in cost.memory_source) == bystander.is_cuda


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_and_the_random_state_are_left_as_they_were(short, device):
    model = Small().to(device).eval()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        cost = wb.profile(model, short, 1000, input_size=8, device=device, **QUICK)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not model.training
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.get_rng_state().equal(state)
    assert cost.bytes_at(5, 200, 10) > cost.bytes_at(1, 40, 2)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("mixed", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)],
)
def test_the_profiler_runs_training_s_update_at_its_precision(short, precision, dtype, monkeypatch):
    model, seen, steps = wb.build_model("tiny-ctc", set={"precision": precision}), set(), []
    model.output.register_forward_hook(lambda _, __, out: seen.add(out.dtype))
    update = Updater.__call__
    monkeypatch.setattr(Updater, "__call__", lambda *a, **k: steps.append(update(*a, **k)))
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    cost = wb.profile(model, short, 400, device="cpu", shapes=8, repeats=1)
    assert seen == {dtype} and len(steps) > 2 * len(cost.measurements)
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_the_optimiser_is_measured_even_if_no_made_up_batch_can_be_aligned(short):
    crowded = wb.Corpus.from_lengths(short.input_lengths, short.input_lengths)
    weights = sum(weight.nbytes for weight in wb.build_model("tiny-ctc").parameters())
    assert wb.profile("tiny-ctc", crowded, 400, **QUICK).bytes_at(1, 40, 40) > 4 * weights


def test_a_model_that_runs_out_of_memory_is_profiled_where_it_fits(short):
    class Limited(Small):
        def forward(self, inputs, lengths):
            found = super().forward(inputs, lengths)
            if inputs.shape[:2].numel() > 600:
                raise torch.OutOfMemoryError
            return found

    options = {"input_size": 8, "vocab_size": 5, "shapes": 20, "repeats": 1}
    limited, free = (wb.profile(kind, short, 2000, **options) for kind in (Limited, Small))
    assert limited.out_of_memory
    assert limited.bytes_at(4, 150, 7) == pytest.approx(free.bytes_at(4, 150, 7), rel=0.05)


def train(preset, shapes, device):
    model = wb.build_model(preset).to(device).train()
    (optimizer,) = Optimizers(model).parts
    for shape in shapes:
        model.loss(task_of(model.config).example(shape).to(device)).total.backward()
        optimizer.step()
        optimizer.zero_grad()


def peak_by_torch(work, device):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as record:
        work()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "preset", ["tiny-ctc", "tiny-transducer", "tiny-seq2seq", "tiny-translation", "tiny-lm"]
)
def test_the_predicted_peak_is_within_a_tenth_of_torch_s_own_count(short, preset, device):
    corpus, budget = {
        "tiny-translation": (wb.demo.lengths("multi30k", 100), 200),
        "tiny-lm": (wb.Corpus.from_lengths(np.arange(200) % 30 + 1, unit="tokens"), 400),
    }.get(preset, (short, 800))
    cost = wb.profile(preset, corpus, budget, device=device, shapes=14, repeats=1)
    plan = wb.plan(corpus, wb.Balanced(budget), num_batches=2)
    real = peak_by_torch(lambda: train(preset, plan.shapes.tolist() * 2, device), device)
    assert cost.peak_bytes(plan) == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_packed_plan_s_peak_is_predicted_from_packed_batches(device):
    frames = np.geomspace(30, 600, 60).astype(int) * (8 if device == "cuda" else 1)
    corpus, budget = wb.Corpus.from_lengths(frames, frames // 30), 3 * int(frames.max())
    encoder = {"arch": "conformer", "blocks": 1, "width": 32, "subsampling_filters": [8]}
    config = {"model": {"encoder": encoder}, "tokenizer": {"size": 200}}
    cost = wb.profile(config, corpus, budget, device=device, shapes=16, repeats=1)
    plan = wb.plan(corpus, wb.Packed(budget))

    def epoch():
        update = Updater(wb.build_model(config).to(device), Group())
        for items in plan.batches:
            inputs = [np.ones((n, 80), np.float32) for n in frames[items]]
            labels = [1 + np.arange(n // 30) for n in frames[items]]
            batch = FeatureCollator().pack(items, inputs, labels, Packing(np.array([len(items)])))
            update([batch.cloned()], 0.0)

    assert cost.peak_bytes(plan) == pytest.approx(peak_by_torch(epoch, device), rel=0.1)
    assert cost.reach(plan) < 1.5 and cost.packed.measurements != cost.measurements


def test_a_model_that_refuses_its_first_packed_batch_is_profiled_without(short):
    refused = []

    class Refusing(Small):
        takes_packed = True

        def loss(self, batch):
            if hasattr(batch, "segments"):
                refused.append(batch)
                raise wb.WorkbenchError("items leak")
            return self(batch.inputs, None)[0].sum(), 1

    assert wb.profile(Refusing(), short, 1000, input_size=8, **QUICK).packed is None
    assert len(refused) == 1


@pytest.mark.gpu
def test_a_real_cuda_out_of_memory_error_is_survived(short):
    total = torch.cuda.get_device_properties(0).total_memory

    def step(n, t, u):
        torch.empty(n * t * (total // 1000), dtype=torch.uint8, device="cuda")

    before = torch.cuda.memory_allocated()
    cost = wb.profile(step, short, 2000)
    assert cost.out_of_memory
    assert cost.device == torch.cuda.get_device_name(0)
    assert torch.cuda.memory_allocated() == before


def test_a_corpus_of_one_length_still_gives_a_fit(known):
    corpus = wb.Corpus.from_lengths([1000] * 500, [100] * 500)
    cost = Simulated(known.seconds).profile(corpus, 20_000)
    assert cost.seconds_at(20, 1000, 100) == pytest.approx(known.seconds(20, 1000, 100), rel=0.01)


def test_a_corpus_without_targets_is_pointed_out(short):
    with pytest.warns(wb.WorkbenchWarning, match="one label an item"):
        wb.profile(Small(), wb.Corpus.from_lengths(short.input_lengths), 500, input_size=8, **QUICK)


@pytest.mark.parametrize(
    ("step", "changes", "message"),
    [
        ("tiny-ctc", {"budget": 0}, "budget must be a whole number"),
        ("tiny-ctc", {"shapes": 3}, "shapes must be a whole number of at least 8"),
        ("tiny-ctc", {"corpus": [100, 200]}, "expected a corpus"),
        ("tiny-ctc", {"device": "tpu"}, "cannot profile on device='tpu'"),
        ("tiny-ctc", {"vocab_size": 9}, "come from this model's config"),
        ("tiny-translation", {}, "reads text, but .* counts frames"),
        ("tiny-cct", {}, "tiny-ctc"),
        (lambda n, t, u: None, {"device": "cpu"}, "for a model, not a step"),
        (lambda n, t, u: None, {"budget": 2}, "raise the budget"),
        (Small, {}, "tokenizer|transcripts|vocab"),
    ],
)
def test_a_bad_request_is_refused_with_the_fix(short, step, changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.profile(step, **{"corpus": short, "budget": 1000} | changes)


def test_profiling_within_torch_s_profiler_is_refused(short):
    with torch.profiler.profile(), pytest.raises(wb.WorkbenchError, match="outside of it"):
        wb.profile(lambda n, t, u: None, short, 1000)


def test_the_size_of_the_gradients_is_found_and_saved(short, tmp_path):
    layer = torch.nn.Linear(8, 4)
    layer.bias.requires_grad_(False)
    cost = wb.profile(
        lambda n, t, u: layer(torch.ones(n, t, 8)).sum().backward(), short, 500, **QUICK
    )
    cost.save(tmp_path / "cost.json")
    assert wb.CostModel.load(tmp_path / "cost.json").overhead_bytes(2) == 8 * 4 * 4
    assert cost.overhead_bytes(1) == 0


def test_recommend_measures_the_model_that_it_is_given():
    advice = wb.recommend(wb.demo.speech("test").select(slice(20)), "1GiB", model="tiny-transducer")
    assert advice.strategy.cost.name == "tiny-transducer" and advice.peak_bytes < 2**30
