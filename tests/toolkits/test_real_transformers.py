"""Previews against the Trainer's own sampler and Accelerate's sharding.

`tests/integrations/test_trainer.py` also compares them in a launch of two ranks.
"""

import json
from unittest import mock

import numpy as np
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from transformers import Seq2SeqTrainingArguments, Trainer, TrainingArguments

import workbench as wb
from workbench.batching.configured import keys_of, strategy_of
from workbench.batching.sorting import EpochRng

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")


class Model(torch.nn.Linear):
    def forward(self, input_ids, index): ...


def real(folder, corpus, keys, world_size):
    """Each rank's batches, with the sharding that `Accelerator.prepare` would do on that rank."""
    args = TrainingArguments(folder, use_cpu=True, dataloader_pin_memory=False, **keys)
    items = [{"input_ids": range(t), "index": i} for i, t in enumerate(corpus.input_lengths)]
    trainer = Trainer(Model(1, 1), args, lambda batch: [item["index"] for item in batch], items)
    names = ("split_batches", "even_batches")
    sharding = {name: getattr(trainer.accelerator, name) for name in names}
    trainer.accelerator.prepare = lambda loader: loader
    ranks = []
    for rank in range(world_size):
        torch.manual_seed(0)
        loader = trainer.get_train_dataloader()
        ranks.append(list(prepare_data_loader(loader, None, world_size, rank, **sharding)))
    return args, ranks


@pytest.mark.parametrize("sampling", ["random", "sequential", "group_by_length"])
@pytest.mark.parametrize("world_size", [1, 2, 3])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"gradient_accumulation_steps": 2},
        {"dataloader_drop_last": True},
        {"accelerator_config": {"split_batches": True}},
        {"accelerator_config": {"split_batches": True}, "dataloader_drop_last": True},
        {"accelerator_config": {"even_batches": False}},
    ],
    ids=str,
)
def test_the_same_shuffle_gives_the_same_batches(tmp_path, text, sampling, world_size, keys):
    keys = keys | {"per_device_train_batch_size": 6, "train_sampling_strategy": sampling}
    for count in (1, 7, 36, 42, 1499):
        corpus, order = text.select(np.arange(count)), EpochRng(0, 0).permutation(count)
        with mock.patch("torch.randperm", return_value=torch.from_numpy(order)):
            args, ranks = real(tmp_path, corpus, keys, world_size)
        strategy = wb.from_toolkit("transformers", args, world_size=world_size)
        plan = wb.plan(corpus, strategy, world_size=world_size, shuffle=False, tail="empty")
        assert [
            [b.tolist() for b in plan.batches[r::world_size]] for r in range(world_size)
        ] == ranks


@pytest.mark.parametrize("sampling", ["random", "group_by_length"])
def test_its_own_shuffle_pads_as_much(tmp_path, speech, shapes, sampling):
    keys = {"per_device_train_batch_size": 12, "train_sampling_strategy": sampling}
    n, t, _ = shapes(speech, ranks := real(tmp_path, speech, keys, 4)[1])
    padding = 1 - speech.input_lengths[np.ravel(ranks)].sum() / (n @ t)
    metrics = wb.plan(speech, wb.from_toolkit("transformers", keys), world_size=4).metrics()
    assert metrics["input_padding"] == pytest.approx(padding, abs=0.02)
    assert metrics["repeated"] == n.sum() - len(speech) > 0


GROUPED = {
    "per_device_train_batch_size": 16,
    "gradient_accumulation_steps": 2,
    "train_sampling_strategy": "group_by_length",
}


@pytest.mark.parametrize(
    ("setting", "keys", "world_size"),
    [
        (GROUPED, GROUPED, 1),
        (json.dumps(GROUPED | {"per_device_eval_batch_size": 4}), GROUPED, 1),
        ("per_device_train_batch_size: 16\ngradient_accumulation_steps: 2\ngroup_by_length: true",
         GROUPED, 1),
        ("torchrun --nnodes 2 --nproc_per_node 4 run.py --per_device_train_batch_size=16 \\\n"
         " --gradient_accumulation_steps 2 --group_by_length --length_column_name n --do_train",
         GROUPED, 8),
        ("accelerate launch --num_processes 2 run.py --group_by_length False --sortish_sampler "
         "--accelerator_config '{\"split_batches\": true}'",
         {"per_device_train_batch_size": 8, "split_batches": True}, 2),
        ("args = Seq2SeqTrainingArguments(\n  output_dir=f'{name}-hi',  # any name\n"
         "  per_device_train_batch_size=16, gradient_accumulation_steps=2, group_by_length=True,\n"
         "  report_to=['tensorboard'])", GROUPED, 1),
        ("TrainingArguments('out', learning_rate=rate)", {"per_device_train_batch_size": 8}, 1),
        ("TrainingArguments(accelerator_config={'even_batches': False})",
         {"per_device_train_batch_size": 8, "even_batches": False}, 1),
        ("TrainingArguments(accelerator_config=AcceleratorConfig(even_batches=False))",
         {"per_device_train_batch_size": 8, "even_batches": False}, 1),
        ({"accelerator_config": {"gradient_accumulation_kwargs": {"num_steps": 4}}},
         {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 4}, 1),
    ],
)  # fmt: skip
def test_a_setting_is_read_in_every_form_and_rebuilt_from_a_config(text, setting, keys, world_size):
    strategy = wb.from_toolkit("transformers", setting)
    assert (strategy.setting, strategy.world_size) == (keys, world_size)
    assert eval(repr(strategy)) == strategy == strategy_of(keys_of(strategy, None), text)


def test_an_object_is_read_with_its_gpus_and_keywords_override_it(tmp_path):
    args = Seq2SeqTrainingArguments(tmp_path, use_cpu=True, **GROUPED)
    assert wb.from_toolkit("transformers", args).setting == GROUPED
    assert "train_sampling_strategy" not in (
        wb.from_toolkit("transformers", args, group_by_length=False).setting
    )
    args._n_gpu = 2
    assert wb.from_toolkit("transformers", args).item_cap == args.train_batch_size == 32


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"train_sampling_strategy": "batch_rebalance"}, "cannot be 'batch_rebalance'"),
        (
            {"train_sampling_strategy": "sorted"},
            "the preview takes random, sequential, group_by_length",
        ),
        ({"auto_find_batch_size": True}, "cannot be previewed from lengths"),
        ({"accelerator_config": {"dispatch_batches": True}}, "cannot be previewed from lengths"),
        ({"accelerator_config": "accelerate.json"}, "cannot see into accelerator_config"),
        ({"split_batches": True, "world_size": 3}, "a multiple of the 3 ranks, got 8"),
        ({"per_device_train_batchsize": 4}, "did you mean 'per_device_train_batch_size'"),
        ("TrainingArguments(per_device_train_batch_size=size)", "cannot be 'size'"),
        ("TrainingArguments(group_by_length=flag)", "cannot be 'flag'"),
        ("TrainingArguments(**config)", "hides its keys"),
    ],
)
def test_what_cannot_be_previewed_is_refused(setting, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.from_toolkit("transformers", setting)


def test_the_explanation_has_the_size_of_an_update_and_the_repeats(text):
    said = " ".join(wb.from_toolkit("transformers", GROUPED, world_size=4).explain(text).split())
    assert "16 items a batch Per update 128 items (4 ranks × 2 batches)" in said
    assert "runs of up to 1,600" in said
    assert "24 steps an epoch" in said
    assert "0 items left out and 36 repeated" in said


def test_an_export_runs_keeps_the_cap_and_points_to_use_batches(tmp_path, speech, shapes):
    export = wb.to_toolkit(wb.Balanced(20_000), speech, "transformers", world_size=2)
    assert eval(export.snippet, {"TrainingArguments": dict}) == export.setting
    n, t, _ = shapes(speech, real(tmp_path, speech, export.setting, 2)[1])
    assert (n * t).max() <= 20_000 < ((n + 1) * t).max()
    assert "wb.use_batches(trainer, corpus, strategy)" in " ".join(export.notes)
