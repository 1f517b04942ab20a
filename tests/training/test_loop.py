import json
import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from torch import nn
from toys import SMALL

import workbench as wb
from workbench.config.schema import Data, Schedule
from workbench.preparing.schedule import learning_rate_at

PLAIN = {"augment": {"band_masks": 0, "time_masks": 0, "stretch": 1.0}, "clip": None}


def test_a_run_learns_and_its_folder_describes_it(trained):
    run = wb.Run(trained)
    metrics = run.metrics()
    assert run.scores["valid"]["wer"] < 20
    assert metrics["loss"].tail(5).mean() < metrics["loss"].head(5).mean() / 3
    assert metrics["step"].tolist() == list(range(1, len(metrics) + 1))
    assert (metrics[["rate", "frames_per_second", "wait_seconds"]] > 0).all().all()
    assert metrics["padding"].between(0, 0.7).all() and run.progress == 1
    assert metrics["valid/wer"].notna().sum() == 8
    record = json.loads((trained / "run.json").read_text())
    assert record["version"] == 1 and torch.__version__.startswith(record["versions"]["torch"])
    assert json.loads((trained / "config.json").read_text())["model"]["vocab_size"] == 5
    assert len(wb.Tokenizer.load(trained / "tokenizer.model")) == 5
    files = sorted((trained / "checkpoints").iterdir())
    assert len(files) == 3 and torch.load(files[-1], weights_only=True)["version"] == 1


@pytest.mark.parametrize("accumulate", [1, 3])
def test_stopping_anywhere_and_going_on_gives_the_same_weights(tmp_path, speech, accumulate):
    options = {"accumulate": accumulate}
    whole = toys.train(SMALL, tmp_path / "whole", options, train=speech, valid=speech)
    for step in range(1, whole.model.updates + 1):
        toys.train(SMALL, tmp_path / "cut", options | {"max_steps": step}, train=speech)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "cut")
    first, second = (wb.Run(tmp_path / name).metrics() for name in ("whole", "cut"))
    assert first["loss"].tolist() == second["loss"].tolist()


def test_workers_do_not_change_a_resumed_run(tmp_path, speech):
    toys.train(SMALL, tmp_path / "whole", train=speech)
    toys.train(SMALL, tmp_path / "cut", {"max_steps": 5, "data.workers": 4}, train=speech)
    toys.train(SMALL, tmp_path / "cut", train=speech)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "cut")


def test_a_finished_run_does_nothing_more(tmp_path, speech):
    toys.train(SMALL, tmp_path, train=speech, valid=speech)
    before = (tmp_path / "metrics.jsonl").read_bytes()
    assert toys.training(SMALL, tmp_path, train=speech, valid=speech).run()
    assert (tmp_path / "metrics.jsonl").read_bytes() == before


def test_a_request_to_stop_saves_the_update_under_way(tmp_path, speech):
    stop = threading.Event()
    stop.set()
    assert not toys.training(SMALL, tmp_path, stop=stop, train=speech).run()
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000001.pt"]


def test_uneven_accumulated_batches_give_the_gradient_of_one(tmp_path, speech):
    options = PLAIN | {"optimizer.kind": "SGD", "max_steps": 1}
    one = {"strategy": wb.FixedSize(40), "model": toys.Frames, "train": speech}
    toys.train(SMALL, tmp_path / "one", options, **one)
    many = one | {"strategy": wb.Balanced(120)}
    toys.train(SMALL, tmp_path / "many", options | {"accumulate": 100}, **many)
    torch.testing.assert_close(toys.weights(tmp_path / "one"), toys.weights(tmp_path / "many"))


def test_clipping_bounds_the_update(tmp_path, speech):
    schedule = {"kind": "Constant", "lr_value": 1.0}
    options = {"optimizer": {"kind": "SGD", "weight_decay": 0}, "schedule": schedule}
    one = toys.training(SMALL, tmp_path, options | {"clip": 0.01, "max_steps": 1}, train=speech)
    before = nn.utils.parameters_to_vector(one.model.parameters()).detach()
    one.run()
    moved = nn.utils.parameters_to_vector(one.model.parameters()).detach() - before
    assert float(moved.norm()) == pytest.approx(0.01, rel=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer.kind": "Adam"},
        {"optimizer": {"kind": "SGD", "momentum": 0.9}},
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"features.normalize": "global"},
        {"features": {"normalize": "fixed", "mean": 0.1, "std": 0.3, "lfr": [2, 1]}},
        {"batching.max_shapes": 2},
        {"batching": {"strategy": "FrameSum", "batch_frames": 100}},
    ],
    ids=str,
)
def test_each_option_trains_and_resumes(tmp_path, speech, options):
    options = options | {"epochs": 4}
    toys.train(SMALL, tmp_path, options | {"max_steps": 3}, train=speech)
    toys.train(SMALL, tmp_path, options, train=speech)
    loss = wb.Run(tmp_path).metrics()["loss"].dropna()
    assert loss.tail(5).mean() < loss.head(5).mean() / 1.5
    assert wb.evaluate(tmp_path, speech).ids[0] == "u000"


def test_a_compiled_model_trains_as_the_plain_one_does(tmp_path, speech, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, _):  # tracing is ours to get right; generating code is torch's
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend=backend))
    options = {"max_steps": 3, "batching.max_shapes": 1, "model.encoder.dropout": 0}
    options["optimizer.kind"] = "SGD"  # Adam would magnify the rounding of gradients that are 0
    for name in ("plain", "compiled"):
        toys.train(SMALL, tmp_path / name, options | {"compile": name != "plain"}, train=speech)
    assert graphs
    torch.testing.assert_close(*(toys.weights(tmp_path / name) for name in ("plain", "compiled")))


class Poisoned(toys.Frames):
    def __init__(self, input_size, vocab_size):
        super().__init__(input_size, vocab_size)
        self.norm = nn.BatchNorm1d(input_size)

    def loss(self, batch):
        inputs = batch.inputs * (math.nan if 7 in batch.indices else 1)
        return self.output(self.norm(inputs.flatten(0, 1))).square().sum(), len(batch.indices)


def test_a_non_finite_loss_names_its_items_and_spoils_nothing(tmp_path, speech):
    with pytest.warns(wb.WorkbenchWarning, match="non-finite loss and is skipped.*u007"):
        toys.train(SMALL, tmp_path / "skip", train=speech, model=Poisoned)
    assert all(value.isfinite().all() for value in toys.weights(tmp_path / "skip").values())
    with pytest.raises(wb.WorkbenchError, match=r"non-finite loss.*u007"):
        toys.train(SMALL, tmp_path / "error", {"nonfinite": "error"}, train=speech, model=Poisoned)


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_a_run_that_has_diverged_ends(tmp_path, speech):
    class Hopeless(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(inputs) * math.inf, lengths

    with pytest.raises(wb.WorkbenchError, match="10th time in a row"):
        toys.train(SMALL, tmp_path, train=speech, model=Hopeless)


class Quadratic(toys.Frames):
    """Out of memory by n·T², which a scan of the largest n·T would not find."""

    def forward(self, inputs, lengths):
        if len(inputs) * inputs.shape[1] ** 2 > 6000:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(inputs, lengths)


@pytest.mark.parametrize(("dry_run", "where"), [(True, "the dry run"), (False, "update")])
def test_out_of_memory_names_the_shape_and_a_budget_that_works(tmp_path, speech, dry_run, where):
    # With this seed, the first batch that is too large is one of the longest items.
    options = PLAIN | {"dry_run": dry_run, "seed": 0}
    with pytest.raises(wb.WorkbenchError, match=f"in {where}.* items × 50 frames") as caught:
        toys.train(SMALL, tmp_path / "a", options, train=speech, model=Quadratic)
    assert '"batching.budget": 100' in str(caught.value)
    assert not (dry_run and wb.Run(tmp_path / "a").metrics().size)
    toys.train(
        SMALL, tmp_path / "b", options | {"batching.budget": 100}, train=speech, model=Quadratic
    )


def test_the_budget_advised_for_short_items_also_holds_for_the_longest(tmp_path, speech):
    one = toys.training(SMALL, tmp_path, PLAIN, train=speech, model=Quadratic)
    error = one.dry_run.explain((20, 20, 2), "a test", "u000", one.loader.plan)
    assert "15 such items fit, and 2 of the longest, so a budget of 100 " in str(error)


def test_the_dry_run_changes_nothing(tmp_path, speech):
    for dry_run in (True, False):
        toys.train(SMALL, tmp_path / str(dry_run), {"dry_run": dry_run}, train=speech)
    toys.assert_same_weights(tmp_path / "True", tmp_path / "False")


def test_unlearnable_items_are_left_out_by_name(tmp_path):
    folder = toys.write_speech(tmp_path / "data", 10)
    lines = (folder / "text").read_text().splitlines()
    lines[1], lines[2] = "u001", "u002" + " red" * 30
    (folder / "text").write_text("\n".join(lines))
    with pytest.warns(wb.WorkbenchWarning) as caught:
        one = toys.train(SMALL, tmp_path / "run", train=folder)
    said = [str(warning.message) for warning in caught]
    assert "empty input or target: u001" in said[0] and "for CTC: u002" in said[1]
    assert len(one.job.corpus) == 8


def test_training_takes_the_batches_of_a_preview(tmp_path, speech):
    corpus, strategy = wb.read(speech), wb.Balanced(150, target_weight=1)
    options = PLAIN | {"epochs": 1, "dry_run": False, "seed": 3}
    model = toys.Witness(tmp_path / "seen")
    toys.train(SMALL, tmp_path / "run", options, train=corpus, strategy=strategy, model=model)
    seen = np.loadtxt(tmp_path / "seen", int).tolist()
    for batch in wb.plan(corpus, strategy, seed=3).batches:
        assert sorted(seen[: len(batch)]) == sorted(batch)
        del seen[: len(batch)]
    with pytest.warns(wb.WorkbenchWarning, match="differ from a preview: augmentation"):
        toys.training(SMALL, tmp_path / "other", train=corpus, strategy=strategy)


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"kind": "Constant", "lr_value": 0.5}, {1: 0.5, 99: 0.5}),
        ({"kind": "ConstantWithDecay", "lr_values": (3, 2), "decay_steps": (4,)}, {5: 3, 6: 2}),
        (
            {"kind": "Transformer", "K": 2, "schedule_dim": 16, "warmup_steps": 4},
            {1: 1 / 16, 4: 0.25, 16: 0.125},
        ),
        (
            {
                "kind": "ExpDecayTransformer",
                "lr_max": 1,
                "warmup_steps": 2,
                "end_step": 6,
                "alpha": 0.01,
            },
            {1: 0.5, 2: 1, 4: 0.1, 6: 0.01},
        ),
        (
            {
                "kind": "Cosine",
                "K": 8,
                "schedule_dim": 4,
                "warmup_steps": 4,
                "end_step": 8,
                "lr_min": 1,
            },
            {2: 1, 4: 2, 6: 1.5, 8: 1, 12: 1},
        ),
    ],
)
def test_schedules(keys, rates):
    assert {step: learning_rate_at(Schedule(**keys), step, 0) for step in rates} == pytest.approx(
        rates
    )


def test_one_cycle_follows_the_epochs():
    rates = [learning_rate_at(Schedule(lr_max=1.0), 1, share) for share in (0, 0.15, 1, 2)]
    assert rates == pytest.approx([0.04, 1, 0.005, 0.005])


def test_a_plan_without_a_step_is_refused(tmp_path, speech):
    with pytest.raises(wb.WorkbenchError, match="leaves no step for 50 ranks"):
        wb.launch(SMALL, train=speech, out=tmp_path, nproc=50, set={"batching.tail": "drop"})


@pytest.mark.parametrize("tf32", [False, True])
def test_a_run_chooses_its_gpu_kernels_and_puts_the_settings_back(tmp_path, speech, tf32):
    # Importing SpeechBrain, as another test may have, turns this on.
    torch.backends.cuda.matmul.allow_tf32 = False

    def settings():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cuda.cudnn_sdp_enabled()

    before, seen = settings(), set()
    one = toys.training(SMALL, tmp_path, {"tf32": tf32, "max_steps": 1}, train=speech, valid=speech)
    one.model.output.register_forward_hook(lambda *_: seen.add(settings()))
    one.run()
    assert seen == {(tf32, False)} and settings() == before


@pytest.mark.parametrize(
    ("cores", "ranks", "shared_mb", "workers"),
    [(32, 8, 10**5, 3), (64, 1, 10**5, 8), (2, 2, 10**5, 0), (16, 1, 64, 1)],
)
def test_beside_a_gpu_the_spare_cores_read_ahead(
    tmp_path, speech, monkeypatch, cores, ranks, shared_mb, workers
):
    job = toys.training(SMALL, tmp_path, train=speech).job
    monkeypatch.setattr("workbench.loading.workers.cores", lambda: cores)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=shared_mb * 2**20))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    for data, gpu, wanted in (
        (Data(), True, workers),
        (Data(), False, 0),
        (Data(workers=0), True, 0),
    ):
        assert job.preprocessor.loader_options(data, gpu)["num_workers"] == wanted
