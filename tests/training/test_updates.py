"""Training on packed rows and mixed updates, and what an update's loss is divided by."""

import json
import shutil

import pytest
import torch
import toys
from release import pins

import workbench as wb
from workbench.loading.packed import PackedBatch

SGD = {"optimizer": {"kind": "SGD", "weight_decay": 0}, "clip": None, "augment": {}}
SGD |= {"schedule": {"kind": "Constant", "lr_value": 1e-3}}


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return wb.read(toys.write_speech(tmp_path_factory.mktemp("speech")))


@pytest.mark.parametrize(
    "batching",
    [
        {"strategy": "Packed", "row_length": 100, "rows": 2, "shortest_first": 1},
        {"budget": 100, "mix_updates": 2},
    ],
    ids=["packed", "mixed"],
)
def test_a_run_learns_and_resumes_to_the_same_bits(speech, batching, tmp_path):
    config = toys.SMALL | {"batching": batching, "epochs": 8}
    toys.train(config, tmp_path / "whole", train=speech, valid=speech)
    toys.train(config, tmp_path / "parts", {"max_steps": 3}, train=speech)
    toys.train(
        tmp_path / "parts/config.json", tmp_path / "parts", {"max_steps": None}, train=speech
    )
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    assert wb.Run(tmp_path / "whole").scores["valid"]["wer"] < 20


def test_two_ranks_train_on_the_packed_plan(tmp_path):
    options = {"strategy": wb.Packed(100, 2), "nproc": 2, "set": {"epochs": 1}}
    run = wb.launch("tiny-lm", train=wb.demo.text("test"), out=tmp_path, **options).wait()
    assert run.state == "finished" and run.metrics()["step"].max() == run.plan.steps


def test_accumulation_comes_from_mix_updates(speech, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="replaces the config's accumulate=2"):
        strategy, keys = wb.Balanced(100, mix_updates=3), {"accumulate": 2, "epochs": 1}
        run = toys.train(
            toys.SMALL | {"augment": {}}, tmp_path, keys, train=speech, strategy=strategy
        )
    assert run.model.updates == run.job.plan(1).updates == -(-run.job.plan(1).steps // 3)


def test_lfr_aligns_packed_items_and_says_how_to_preview_that(speech, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match=r"preview that as Packed\(100, align=2\)"):
        keys = {
            "features.lfr": [2, 2],
            "model.encoder.subsampling_filters": [8],
            "augment.stretch": 1,
        }
        run = toys.training(toys.SMALL, tmp_path, keys, train=speech, strategy=wb.Packed(100))
    assert run.loader.plan.strategy == run.job.strategy == wb.Packed(100, align=2)


class Mean(torch.nn.Module):
    takes_packed = True

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        assert isinstance(batch, PackedBatch)
        return self.weight * len(batch.indices), len(batch.indices)


def test_a_model_is_given_packed_rows_only_if_it_takes_them(speech, tmp_path):
    options = {"train": speech, "strategy": wb.Packed(100, 2)}
    for keys, model in ({}, toys.Frames), ({"model.type": "Transducer"}, None):
        with pytest.raises(wb.WorkbenchError, match=r"Balanced\(200, mix_updates=4\)"):
            toys.training(toys.SMALL | SGD, tmp_path, keys, model=model, **options)
    run = toys.train(toys.SMALL | SGD, tmp_path, {"divide_by": 4}, model=Mean(), **options)
    assert run.model.module.weight.item() == pytest.approx(-1e-3 * 2 * len(speech) / 4)
    with pytest.raises(wb.WorkbenchError, match="only Mean knows what its loss counts"):
        toys.training(
            toys.SMALL | SGD, tmp_path / "b", {"divide_by": "mean"}, model=Mean(), **options
        )


def test_under_the_mean_an_item_weighs_the_same_in_any_batch(speech, tmp_path):
    moved = {}
    for choice in "update", "mean":
        keys = {"divide_by": choice, "accumulate": 2, "max_steps": 1}
        run = toys.training(toys.SMALL | SGD, tmp_path / choice, keys, train=speech)
        before, plan = run.model.output.bias.detach().clone(), run.loader.plan
        run.run()
        moved[choice] = run.model.output.bias.detach() - before
    own, mean = plan.batches.sizes[:2].sum(), len(speech) / (plan.steps / 2)
    assert own != mean
    torch.testing.assert_close(moved["mean"] * mean, moved["update"] * own, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("preset", ["tiny-ctc", "tiny-seq2seq", "tiny-translation", "tiny-lm"])
def test_a_model_knows_what_its_loss_counts_in_an_epoch(preset, tmp_path):
    keys = {"data.subset": list(range(12)), "valid.path": None, "tokenizer.kind": "word"}
    run = toys.training(preset, tmp_path, keys)
    counted = sum(int(run.model.loss(batch).count) for batch in run.loader)
    assert run.model.count_in(run.loader.plan) == counted


def test_a_new_run_divides_by_the_mean_and_a_stored_one_goes_on_as_it_began(speech, tmp_path):
    toys.training(toys.SMALL, tmp_path / "new", train=speech)
    assert json.loads((tmp_path / "new/config.json").read_text())["divide_by"] == "mean"
    out = shutil.copytree(pins.STORED / "run-ctc", tmp_path / "stored")
    config, data = pins.STORED / "run-ctc/config.json", pins.stored_corpus("cache")
    assert toys.training(config, out, train=data).config.divide_by == "update"
    with pytest.raises(wb.WorkbenchError, match='divide_by was "update", now "mean"'):
        toys.training(config, out, {"divide_by": "mean"}, train=data)
