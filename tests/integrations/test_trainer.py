"""`use_batches` in a real Trainer, on one CPU rank and on two."""

import dataclasses
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import Accelerator
from integrations import trainers
from integrations.trainers import (
    CORPUS,
    COUNT,
    ITEMS,
    SEED,
    STRATEGY,
    NotingTrainer,
    collate,
    epochs_of,
    masking,
    plain,
    planned,
    trained,
    weights,
)
from torch.utils.data import DataLoader, Dataset, IterableDataset

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")
SAVING = {"save_strategy": "steps", "save_steps": 1}


def joined(lists):
    return list(itertools.chain(*lists))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of a run with checkpoint-10, which is within its second epoch of 8 steps."""
    folder = tmp_path_factory.mktemp("saved")
    trained(folder, save_strategy="steps", save_steps=10)
    return folder


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    children = [
        subprocess.Popen([sys.executable, trainers.__file__, str(r), folder], env=environment)
        for r in (0, 1)
    ]
    try:
        assert [child.wait(timeout=300) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    return folder, [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_every_epoch_is_whole_and_fresh_although_the_plans_differ_in_length(tmp_path):
    assert [wb.plan(CORPUS, STRATEGY, seed=SEED, epoch=e).steps for e in range(3)] == [6, 7, 8]
    seen = trained(tmp_path).seen
    epochs = [seen[at : at + 8] for at in (0, 8, 16)]
    assert seen == joined(epochs_of(3))
    assert [sorted(joined(epoch)) for epoch in epochs] == [[*range(COUNT)]] * 3
    assert len({frozenset(map(frozenset, epoch)) for epoch in epochs}) == 3


@pytest.mark.parametrize(
    ("keys", "epochs", "batches", "updates"),
    [
        ({"num_train_epochs": 1}, 1, 6, 6),
        ({"num_train_epochs": 2.5}, 3, 20, 20),
        ({"max_steps": 4}, 1, 4, 4),
        ({"max_steps": 19}, 3, 19, 19),
        ({"gradient_accumulation_steps": 3}, 3, 24, 9),
        ({"gradient_accumulation_steps": 3, "max_steps": 7}, 3, 19, 7),
    ],
    ids=str,
)
def test_the_schedule_ends_with_the_last_update(tmp_path, keys, epochs, batches, updates):
    trainer = trained(tmp_path, logging_steps=1, **keys)
    assert trainer.seen == joined(epochs_of(epochs))[:batches]
    rates = [log["learning_rate"] for log in trainer.state.log_history[:-1]]
    assert rates == pytest.approx([0.01 * (1 - k / updates) for k in range(updates)])


def require_exact(runs, turns, length):
    (_, whole, final), *resumed = runs
    for step, seen, digest in resumed:
        epoch, update = divmod(step, -(-length // turns))
        assert seen == whole[epoch * length + update * turns :]
        assert digest == final


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"gradient_accumulation_steps": 3},
        {"collator": masking, "restore_callback_states_from_checkpoint": True},
        {"collator": masking, "dataloader_num_workers": 1, "dataloader_persistent_workers": True},
    ],
    ids=["plain", "accumulating", "masking", "workers"],
)
def test_a_resume_gives_the_same_batches_and_weights(tmp_path, keys):
    before = multiprocessing.active_children()
    runs = trainers.whole_and_resumed(tmp_path, **keys)
    assert set(multiprocessing.active_children()) <= set(before)
    assert runs[0][1] == joined(epochs_of(3))
    require_exact(runs, keys.get("gradient_accumulation_steps", 1), 8)


def test_a_resumed_runs_checkpoints_resume_too(tmp_path):
    whole = trained(tmp_path / "a", save_strategy="epoch")
    trained(tmp_path / "b", tmp_path / "a/checkpoint-8", save_strategy="epoch", max_steps=24)
    (last := planned(tmp_path / "b")).train(str(tmp_path / "b/checkpoint-16"))
    assert (last.seen, weights(last)) == (whole.seen[16:], weights(whole))


def test_a_checkpoint_from_before_the_optimizers_step_repeats_that_update(tmp_path):
    class OnSignal(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step in (8, 15):
                whole._save_checkpoint(whole.model, None)

    (whole := planned(tmp_path)).add_callback(OnSignal)
    whole.train()
    for step in (8, 15):
        assert trained(tmp_path, tmp_path / f"checkpoint-{step}").seen == whole.seen[step:]


def test_a_resume_reads_no_item_that_it_skips(saved, tmp_path):
    class Counting(Dataset):
        def __len__(self):
            return COUNT

        def __getitem__(self, i):
            read.append(i)
            return ITEMS[i]

    read, keys = [], {"train_sampling_strategy": "group_by_length"}
    trainer = trained(tmp_path, saved / "checkpoint-10", items=Counting(), **keys)
    assert read == joined(trainer.seen) == joined(joined(epochs_of(3))[10:])
    assert trainer.args.train_sampling_strategy == "group_by_length"


def test_a_run_goes_on_for_more_epochs_at_the_length_that_it_had(tmp_path):
    first = trained(tmp_path, num_train_epochs=2, save_strategy="steps", save_steps=17)
    more = planned(tmp_path, num_train_epochs=4, save_strategy="steps", save_steps=17)
    with pytest.warns(wb.WorkbenchWarning, match="epoch 2 cannot .* 7 steps.* with its epoch 4"):
        more.train(resume_from_checkpoint=True)
    assert (len(first.seen), len(more.seen), more.state.epoch) == (14, 14, 4)
    assert more.seen == joined(
        [batch.tolist() for batch in wb.plan(CORPUS, STRATEGY, seed=SEED, epoch=e).batches]
        for e in (4, 5)
    )
    again = trained(tmp_path, tmp_path / "checkpoint-17", num_train_epochs=4)
    assert (again.seen, weights(again)) == (more.seen[3:], weights(more))


def test_random_collation_is_the_same_with_workers_and_differs_between_epochs(tmp_path):
    def passes(workers):
        trainer = plain(tmp_path, collator=masking, dataloader_num_workers=workers)
        wb.use_batches(trainer, CORPUS, wb.FixedSize(8), shuffle=False)
        loader, before = trainer.get_train_dataloader(), torch.get_rng_state()
        found = [
            loader.set_epoch(e) or [b["input_ids"].tolist() for b in loader] for e in (0, 1, 0)
        ]
        assert torch.equal(before, torch.get_rng_state())
        return found

    first, second, again = passes(0)
    assert first == again != second
    assert passes(2) == [first, second, again]


@pytest.mark.parametrize(
    ("keys", "options", "seed"),
    [
        ({"seed": 3}, {}, 3),
        ({"seed": 3, "data_seed": 0}, {}, 0),
        ({"data_seed": 1}, {"seed": 5}, 5),
        ({}, {"epoch": 4}, SEED),
    ],
)
def test_the_seed_is_the_trainers_unless_one_is_given(tmp_path, keys, options, seed):
    wb.use_batches(
        trainer := plain(tmp_path, num_train_epochs=1, **keys), CORPUS, STRATEGY, **options
    )
    trainer.train()
    plan = wb.plan(CORPUS, STRATEGY, **options | {"seed": seed})
    assert trainer.seen == [batch.tolist() for batch in plan.batches]


def test_a_second_call_replaces_the_first_and_a_second_run_starts_over(saved, tmp_path):
    wb.use_batches(trainer := plain(tmp_path), CORPUS, wb.FixedSize(5))
    callbacks = len(trainer.callback_handler.callbacks)
    wb.use_batches(trainer, CORPUS, STRATEGY)
    trainer.train(str(saved / "checkpoint-20"))
    trainer.args.num_train_epochs = 2
    trainer.train()
    assert trainer.seen == joined(epochs_of(3))[20:] + joined(epochs_of(2))
    assert len(trainer.callback_handler.callbacks) == callbacks


def test_a_subclass_keeps_the_dataset_and_collator_of_its_own_loader(tmp_path):
    class Items(list):
        def set_epoch(self, epoch):
            epochs.append(epoch)

    class Own(NotingTrainer):
        def get_train_dataloader(self):
            items = Items({"input_ids": item["input_ids"]} for item in ITEMS)
            return DataLoader(items, 2, collate_fn=collate)

    epochs = []
    assert trained(tmp_path, kind=Own, items=None, collator=None).seen == joined(epochs_of(3))
    assert epochs == [0, 1, 2]


def t5():
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(
        vocab_size=COUNT, decoder_start_token_id=0, dropout_rate=0.0, **sizes
    )
    return transformers.T5ForConditionalGeneration(config)


def test_a_seq2seq_trainer_trains_on_the_plan_and_evaluates_as_before(tmp_path):
    class Noting(trainers.Noting, transformers.Seq2SeqTrainer):
        pass

    args = trainers.arguments(
        tmp_path, transformers.Seq2SeqTrainingArguments, eval_strategy="epoch"
    )
    trainer = Noting(t5(), args, collate, ITEMS, ITEMS)
    trainer.seen = []
    wb.use_batches(trainer, CORPUS, STRATEGY)
    trainer.train()
    assert trainer.seen == joined(epochs_of(3))
    assert [log["epoch"] for log in trainer.state.log_history if "eval_loss" in log] == [1, 2, 3]
    assert len(trainer.get_eval_dataloader()) == COUNT / 8


def test_an_encoder_decoder_weighs_every_batch_of_an_update_alike(tmp_path):
    model, first = t5(), epochs_of(1)[0][:3]
    batches = [collate([{"input_ids": ITEMS[i]["input_ids"]} for i in batch]) for batch in first]
    means = [model(**batch).loss.item() for batch in batches]
    args = trainers.arguments(tmp_path, gradient_accumulation_steps=3, max_steps=1)
    wb.use_batches(trainer := transformers.Trainer(model, args, collate, ITEMS), CORPUS, STRATEGY)
    assert trainer.train().training_loss == pytest.approx(sum(means))


def gradient_of(folder, batches):
    """Of the mean loss of these batches' tokens."""
    model = plain(folder, dropout=0).model
    model(
        **collate([{"input_ids": ITEMS[i]["input_ids"]} for i in joined(batches)])
    ).loss.backward()
    return model.transformer.ln_f.weight.grad.tolist()


def test_a_language_model_weighs_every_token_of_an_update_alike(tmp_path, two_ranks):
    seen, gradient = trainers.first_gradient(tmp_path, gradient_accumulation_steps=3)
    assert gradient == pytest.approx(gradient_of(tmp_path, seen), abs=1e-6)
    (first, gradient), (second, _) = (rank["gradient"] for rank in two_ranks[1])
    assert gradient == pytest.approx(gradient_of(tmp_path, first + second), abs=1e-6)


@pytest.mark.parametrize("turns", [1, 3])
def test_two_ranks_get_their_shares_and_resume_exactly(two_ranks, turns):
    runs = [rank[f"accumulating {turns}"] for rank in two_ranks[1]]
    for rank, own in enumerate(runs):
        assert own[0][1] == joined(epochs_of(3, rank, 2))
        require_exact(own, turns, 4)
    for at in (0, 4, 8):
        assert sorted(joined(joined(own[0][1][at : at + 4] for own in runs))) == [*range(COUNT)]


def test_the_trainers_own_batches_on_two_ranks_are_those_of_the_preview(two_ranks):
    for rank in two_ranks[1]:
        for keys, (own, previewed) in zip(trainers.OWN, rank["own"], strict=True):
            if keys["train_sampling_strategy"] == "sequential":
                assert own == previewed
            assert list(map(len, own)) == list(map(len, previewed))


@pytest.mark.parametrize("case", ["padded", "packed", "adapter", "bf16"])
def test_under_fsdp_two_ranks_train_as_without_it_and_resume_exactly(two_ranks, case):
    first, second = (rank["sharded"][case] for rank in two_ranks[1])
    for found in first, second:
        unsharded, sharded = found["batches"]
        assert found["share held"] == 0.5 and sharded == unsharded
        assert found["from resumed"] == 0
        # In bf16, FSDP also rounds the norms and the sums between layers.
        assert found["from unsharded"] < 1e-6 or case == "bf16"
    assert first["batches"] != second["batches"]


def test_under_fsdp_the_saved_model_is_whole(two_ranks):
    folder = two_ranks[0] / "packed"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "tuned", use_kernels=False)
    saved = torch.cat([weight.ravel() for weight in model.parameters()])
    assert torch.equal(saved, torch.load(folder / "weights.pt"))


def test_under_fsdp_a_leak_that_one_ranks_batch_shows_stops_all_ranks(two_ranks):
    plan = wb.plan(CORPUS, wb.Packed(26, 1), seed=47, world_size=2)
    assert plan.batches.sizes[:4].tolist() == [1, 1, 2, 1]
    for rank in two_ranks[1]:
        assert "do not get the logits that they have alone" in rank["sharded"]["leaking"]


@pytest.mark.gpu
def test_under_fsdp_on_a_gpu_packed_rows_train_as_without_it_and_resume(tmp_path):
    """One rank holds all shards, but NCCL, FSDP's streams and its bf16 are the real ones."""
    script = Path(trainers.__file__).with_name("sharded.py")
    subprocess.run([sys.executable, script, tmp_path], check=True, timeout=300)
    found = json.loads((tmp_path / "found.json").read_text())
    print(found)
    assert found["fp32"]["from unsharded"] < 1e-3
    assert found["fp32"]["from resumed"] < 1e-4 and found["bf16"]["from resumed"] < 1e-3


def test_a_resume_on_another_number_of_ranks_is_refused(two_ranks, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="number of ranks has changed from 2 to 1"):
        trained(tmp_path, two_ranks[0] / "1/checkpoint-4")


@pytest.mark.parametrize(
    ("keys", "change", "words"),
    [
        ({"gradient_accumulation_steps": 2}, {}, "gradient_accumulation_steps has changed from 1"),
        ({"data_seed": 1}, {}, "seed has changed from 42 to 1. Restore it, or load the checkpoint"),
        ({"ignore_data_skip": True}, {}, "under ignore_data_skip"),
        ({}, {"strategy": wb.Balanced(120, randomness=1)}, r"strategy has changed .*\(in budget\)"),
        ({}, {"corpus": CORPUS.select([*range(COUNT)][::-1])}, "corpus has changed"),
        ({}, {"shuffle": False}, "shuffle has changed"),
    ],
)
def test_a_resume_that_would_not_be_exact_is_refused(saved, tmp_path, keys, change, words):
    trainer = plain(tmp_path, **keys)
    wb.use_batches(trainer, **{"corpus": CORPUS, "strategy": STRATEGY} | change)
    with pytest.raises(wb.WorkbenchError, match=words):
        trainer.train(str(saved / "checkpoint-10"))
    assert trainer.seen == []


def as_released(checkpoint, folder):
    """A copy whose state has only the fields of transformers, as release 0.1.0 wrote it."""
    path = shutil.copytree(checkpoint, folder / "released") / "trainer_state.json"
    fields = {field.name for field in dataclasses.fields(transformers.TrainerState)}
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k in fields})
    )
    return path.parent


def test_a_checkpoint_does_not_resume_without_use_batches_but_its_model_loads(saved, tmp_path):
    resumed = trained(tmp_path, as_released(saved / "checkpoint-10", tmp_path), **SAVING)
    assert resumed.seen == joined(epochs_of(3))[10:]
    for checkpoint in saved / "checkpoint-10", tmp_path / "checkpoint-24":
        with pytest.raises(TypeError, match="use_batches"):
            plain(tmp_path).train(str(checkpoint))
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "checkpoint-24")
    torch.testing.assert_close(loaded.state_dict(), resumed.model.state_dict())


@pytest.mark.parametrize(
    "prepare",
    [lambda _, loader: loader, Accelerator.prepare, wb.integrations.AccelerateLoader],
    ids=["as it is", "prepared", "adapted"],
)
def test_a_trainer_takes_a_plain_sampler_only_with_epochs_of_one_length(tmp_path, prepare):
    def own(**options):
        class Own(NotingTrainer):
            def get_train_dataloader(self):
                sampler = wb.Sampler(CORPUS, STRATEGY, **options)
                loader = DataLoader(range(len(ITEMS)), batch_sampler=sampler, collate_fn=noting)
                return prepare(self.accelerator, loader)

        return plain(tmp_path, kind=Own, num_train_epochs=3)

    def noting(indices):
        read.append(list(indices))
        return collate([{"input_ids": ITEMS[i]["input_ids"]} for i in indices])

    read, sampler = [], wb.Sampler(CORPUS, STRATEGY, epochs=3)
    own(epochs=3).train()
    assert read == [batch for e in range(3) for batch in sampler.set_epoch(e) or sampler]
    with pytest.raises(wb.WorkbenchError, match=r"every epoch to have .*call wb\.use_batches"):
        own().train()


def test_a_checkpoint_of_the_trainers_own_batches_is_refused(saved, tmp_path):
    plain(tmp_path, max_steps=1, **SAVING).train()
    with pytest.raises(wb.WorkbenchError, match="made without use_batches"):
        trained(tmp_path, tmp_path / "checkpoint-1")
    older = as_released(saved / "checkpoint-10", tmp_path)
    plain(tmp_path, max_steps=12, **SAVING).train(str(older))
    with pytest.raises(wb.WorkbenchError, match="part of the run went without use_batches"):
        trained(tmp_path, tmp_path / "checkpoint-12")


def test_a_checkpoint_after_an_epoch_that_was_cut_short_is_refused(tmp_path):
    class Cutting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 2

    (trainer := planned(tmp_path, save_strategy="steps", save_steps=10)).add_callback(Cutting)
    trainer.train()
    assert trainer.seen[2:] == joined(epochs_of(3)[1:])
    with pytest.raises(wb.WorkbenchError, match="an epoch was cut short"):
        trained(tmp_path, tmp_path / "checkpoint-10")


@pytest.mark.parametrize(
    ("change", "words"), [({"version": 2}, "format version 2"), ({"length": "8"}, "is damaged")]
)
def test_a_record_from_a_later_release_or_a_damaged_one_is_refused(saved, tmp_path, change, words):
    path = shutil.copytree(saved / "checkpoint-10", tmp_path / "copy") / "trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"]["WorkbenchBatches"] |= change
    path.write_text(json.dumps(state))
    with pytest.raises(wb.WorkbenchError, match=words):
        trained(tmp_path, path.parent)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ITEMS)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"items": ITEMS[1:]}, "dataset has 39 items and the corpus 40"),
        ({"items": Stream(), "max_steps": 1}, "picks items by index"),
        ({"auto_find_batch_size": True}, "auto_find_batch_size cannot shrink"),
        ({"dataloader_in_order": False}, "in_order=False"),
    ],
)
def test_a_trainer_that_cannot_follow_a_plan_is_refused(tmp_path, keys, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        trained(tmp_path, **keys)


def test_wrong_arguments_are_refused_at_the_call(tmp_path):
    trainer = plain(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="expected a transformers Trainer"):
        wb.use_batches(trainer.model, CORPUS, STRATEGY)
    with pytest.raises(TypeError, match="argument 'world_size'"):
        wb.use_batches(trainer, CORPUS, STRATEGY, world_size=2)
    with pytest.raises(wb.WorkbenchError, match="makes no batch"):
        wb.use_batches(trainer, CORPUS, wb.Balanced(1, oversize="skip"))
    trainer.args._n_gpu = 2
    with pytest.raises(wb.WorkbenchError, match="among 2 GPUs"):
        wb.use_batches(trainer, CORPUS, STRATEGY)


def test_a_dataset_that_was_changed_after_the_call_is_refused(tmp_path):
    (trainer := planned(tmp_path)).train_dataset = ITEMS[:7]
    with pytest.raises(wb.WorkbenchError, match="dataset has 7 items"):
        trainer.train()


@pytest.mark.parametrize(
    ("unit", "name", "shape", "words"),
    [
        ("tokens", "input_ids", (4, 101), None),
        ("tokens", "input_ids", (2, 202), None),
        ("tokens", "input_ids", (4, 105), "input_ids of 4 × 105 tokens where the plan has 4 × 101"),
        ("frames", "labels", (4, 10), None),
        ("frames", "labels", (4, 14), "labels of 4 × 14 tokens where the plan has 4 × 10"),
        ("frames", "input_values", (4, 16_399), None),
        ("frames", "input_values", (4, 32_000), "4 × 200 frames"),
        ("frames", "input_features", (4, 50, 160), None),
        ("frames", "input_features", (4, 128, 100), None),
        ("frames", "input_features", (4, 128, 3000), r"4 × 3,000 frames .* corpus\.for_model"),
    ],
)
def test_batches_that_are_wider_than_planned_give_one_warning(tmp_path, unit, name, shape, words):
    trainer = plain(tmp_path, collator=lambda _: {name: torch.empty(shape)})
    trainer.model.config.num_mel_bins = 128
    corpus = wb.Corpus.from_lengths([100] * COUNT, [10] * COUNT, unit=unit)
    wb.use_batches(trainer, corpus, wb.FixedSize(4))
    with warnings.catch_warnings() if words is None else pytest.warns(match=words) as caught:
        assert len(list(trainer.get_train_dataloader())) == 10
    assert words is None or len(caught) == 1


def test_a_late_item_that_is_longer_than_the_corpus_says_is_warned_of(tmp_path):
    last, items = wb.plan(CORPUS, STRATEGY, seed=SEED).batches[-1][0], list(trainers.ITEMS)
    items[last] = {"input_ids": [1] * 200}
    with pytest.warns(match="× 200 tokens where the plan has"):
        list(planned(tmp_path, items=items).get_train_dataloader())


def test_transformers_is_imported_only_by_the_call_and_named_if_missing():
    script = (
        "import sys, workbench as wb; wb.use_batches, wb.from_toolkit;"
        "assert 'transformers' not in sys.modules; sys.modules['transformers'] = None;"
        "wb.use_batches(None, None, None)"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "transformers is not installed" in error
    assert 'pip install ".[pretrained]"' in error


def test_mix_updates_sets_the_accumulation_and_a_second_call_takes_it_back(tmp_path):
    trainer, strategy = plain(tmp_path, num_train_epochs=1), wb.Balanced(50, mix_updates=3)
    wb.use_batches(trainer, CORPUS, strategy)
    trainer.train()
    plan = wb.plan(CORPUS, strategy, seed=SEED)
    assert trainer.seen == [batch.tolist() for batch in plan.batches]
    assert trainer.state.global_step == plan.updates < plan.steps
    wb.use_batches(trainer, CORPUS, STRATEGY)
    assert trainer.args.gradient_accumulation_steps == 1
    with pytest.raises(wb.WorkbenchError, match=r"mix_updates=3.*gradient_accumulation_steps is 2"):
        wb.use_batches(plain(tmp_path, gradient_accumulation_steps=2), CORPUS, strategy)


def test_packed_rows_reach_a_flattening_collator_and_a_padding_one_is_warned_of(tmp_path):
    strategy, seen = wb.Packed(50, 2), []

    def flattening(samples):
        seen.append([[item["input_ids"][0] for item in row] for row in samples.rows])
        return transformers.DataCollatorWithFlattening()(samples)

    wb.use_batches(
        trainer := plain(tmp_path, collator=flattening, num_train_epochs=1), CORPUS, strategy
    )
    trainer.train()
    plan = wb.plan(CORPUS, strategy, seed=SEED)
    assert seen == [[row.tolist() for row in plan.rows(b)] for b in range(len(plan))]
    wb.use_batches(trainer := plain(tmp_path, max_steps=1), CORPUS, strategy)
    with pytest.warns(wb.WorkbenchWarning, match="needs a collator that joins items"):
        trainer.train()
