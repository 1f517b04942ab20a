"""Sampler in a plain DataLoader, in Lightning and in Accelerate."""

import inspect
import itertools
import json
import operator
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from accelerate import skip_first_batches
from accelerate.data_loader import BatchSamplerShard
from batching.cases import lists
from integrations import ranks
from integrations.ranks import CORPUS, EPOCHS, STRATEGY, Recorder, dataloader, prepared, trainer
from lightning import Fabric
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
EVERY = list(range(len(CORPUS)))


def planned(world):
    return [wb.plan(CORPUS, STRATEGY, world_size=world, epoch=epoch) for epoch in range(EPOCHS)]


def flat(batches):
    return sorted(itertools.chain(*batches))


@pytest.mark.parametrize(("world", "workers"), [(1, 1), (3, 0)])
def test_a_plain_dataloader_yields_the_plan_and_knows_its_length(world, workers):
    for rank in range(world):
        sampler = wb.Sampler(CORPUS, STRATEGY, rank=rank, world_size=world)
        loader = DataLoader(
            EVERY, batch_sampler=sampler, num_workers=workers, persistent_workers=workers > 0
        )
        for epoch, plan in enumerate(planned(world)):
            sampler.set_epoch(epoch)
            assert len(loader) == plan.steps
            assert lists(loader) == lists(plan.for_rank(rank)) == lists(sampler.plan.for_rank(rank))


@pytest.mark.parametrize("world", [1, 2, 3])
@pytest.mark.parametrize("tail", ["split", "drop"])
def test_all_epochs_can_be_given_one_length_so_the_total_is_known(world, tail):
    sampler = wb.Sampler(CORPUS, STRATEGY, rank=0, world_size=world, epochs=EPOCHS, tail=tail)
    plans = [wb.plan(CORPUS, STRATEGY, world_size=world, epoch=e, tail=tail) for e in range(EPOCHS)]
    for epoch, plan in enumerate(plans):
        sampler.set_epoch(epoch)
        assert len(sampler) == len(list(sampler)) == max(plan.steps for plan in plans)
        assert tail == "drop" or flat(sampler.plan.batches) == EVERY
        assert plan.steps < len(sampler) or lists(sampler.plan.batches) == lists(plan.batches)


def test_a_plan_that_leaves_a_rank_empty_is_refused_up_front():
    with pytest.raises(wb.WorkbenchError, match=r"3 items .* 4 ranks without a batch.*wb.Loader"):
        wb.Sampler(CORPUS.select([0, 1, 2]), STRATEGY, rank=0, world_size=4)


def test_audit_finds_nothing_wrong_with_it():
    loaders = [dataloader(rank=rank, world_size=3) for rank in range(3)]
    found = wb.audit(CORPUS, loaders)
    assert found["problems"] == []
    assert wb.audit(CORPUS, [loader.batch_sampler for loader in loaders]) == found
    assert found["idle"] == pytest.approx(planned(3)[0].metrics()["idle"])


def test_lightning_cuts_no_epoch_short_and_resumes_on_the_right_one(tmp_path):
    steps = [plan.steps for plan in planned(1)]
    assert steps[0] < max(steps), "the test needs an epoch that is longer than the first"
    model, resumed = Recorder(), Recorder()
    trainer().fit(model)
    assert [flat(epoch) for epoch in model.seen.values()] == [EVERY] * EPOCHS

    first = trainer(max_epochs=2)
    first.fit(Recorder())
    first.save_checkpoint(tmp_path / "half.ckpt")
    trainer().fit(resumed, ckpt_path=tmp_path / "half.ckpt")
    assert resumed.seen == {epoch: model.seen[epoch] for epoch in range(2, EPOCHS)}


@pytest.mark.parametrize("kind", [wb.Sampler, ranks.Wrapper])
@pytest.mark.parametrize("options", [{}, {"reload_dataloaders_every_n_epochs": 1}], ids=str)
def test_a_sampler_that_is_passed_to_fit_gets_epochs_of_one_length(kind, options):
    trainer(fast_dev_run=True).fit(Recorder(), given := dataloader(kind))
    trainer(**options).fit(model := Recorder(), given)
    assert list(model.seen.values()) == ranks.own_loop(dataloader(epochs=EPOCHS))


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize(
    ("kind", "epochs", "call"),
    [
        (ranks.WalkingSubclass, None, operator.call),
        (ranks.Wrapper, 1, operator.call),
        (wb.Sampler, 1, on_another_thread),
    ],
)
def test_an_epoch_of_another_length_than_lightning_expects_is_refused(kind, epochs, call):
    call(trainer().fit, model := Recorder(), dataloader(kind, epochs=EPOCHS))
    assert [flat(epoch) for epoch in model.seen.values()] == [EVERY] * EPOCHS
    with pytest.raises(wb.WorkbenchError, match=r"training .*LightningLoader, or pass .*epochs="):
        call(trainer().fit, model := Recorder(), dataloader(kind, epochs=epochs))
    assert all(flat(epoch) == EVERY for epoch in model.seen.values())
    call(trainer(limit_train_batches=2).fit, model := Recorder(), dataloader(kind, epochs=epochs))
    assert list(model.seen.values()) == [lists(plan.batches)[:2] for plan in planned(1)]


def test_lightning_reloads_a_dataloader_with_workers():
    class Reloading(Recorder):
        def train_dataloader(self):
            return dataloader(workers=1, epochs=2)

    trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1).fit(model := Reloading())
    assert list(model.seen.values()) == ranks.own_loop(dataloader(epochs=2))[:2]


def test_lightning_resumes_for_more_epochs_though_they_are_then_longer(tmp_path):
    saving = ModelCheckpoint(tmp_path, "first")
    trainer(callbacks=[saving], enable_checkpointing=True, max_epochs=1).fit(
        Recorder(), dataloader()
    )
    trainer().fit(model := Recorder(), dataloader(), ckpt_path=tmp_path / "first.ckpt")
    assert list(model.seen.values()) == ranks.own_loop(dataloader(epochs=EPOCHS))[1:]


def test_lightning_validates_on_a_plain_sampler_unless_it_would_cut_the_pass_short():
    class Scoring(Recorder):
        def validation_step(self, batch):
            scored.extend([] if self.trainer.sanity_checking else batch.tolist())

    scored, after = [], dataloader()
    for epochs in range(1, EPOCHS + 1):
        fitted = trainer(max_epochs=epochs, limit_train_batches=1)
        fitted.fit(Scoring(), dataloader(), dataloader())
        fitted.validate(Scoring(), after, verbose=False)
        assert sorted(scored) == sorted(EVERY * (epochs + 1))
        scored.clear()
    with pytest.raises(wb.WorkbenchError, match=r"validation DataLoader 0 .*LightningLoader"):
        trainer().fit(Scoring(), dataloader(), dataloader(ranks.WalkingSubclass))


def test_a_sampler_that_lightning_does_not_hold_is_left_alone():
    class Looking(Recorder):
        def on_train_epoch_end(self):
            self.seen = ranks.own_loop(dataloader_aside)

    dataloader_aside = dataloader()
    trainer(max_epochs=1).fit(model := Looking())
    assert model.seen == [lists(plan.batches) for plan in planned(1)]


def test_an_own_loop_and_fabric_set_the_epoch_where_a_trainer_would():
    own, fabric = dataloader(), Fabric(accelerator="cpu").setup_dataloaders(dataloader())
    next(peeking := iter(own))
    for within in own.batch_sampler.sampler, own.batch_sampler.batch_sampler:
        for epoch, plan in reversed(list(enumerate(planned(1)))):
            within.set_epoch(epoch)
            assert lists(own) == lists(plan.batches)
    assert next(peeking) is not None
    assert [lists(fabric) for _ in range(EPOCHS)] == [lists(plan.batches) for plan in planned(1)]


def test_a_look_at_its_attributes_is_harmless_but_a_shard_is_refused():
    sampler = wb.Sampler(CORPUS, STRATEGY, rank=0, world_size=2)
    assert not hasattr(sampler, "batch_size") and "plan" in dict(inspect.getmembers(sampler))
    with pytest.raises(wb.WorkbenchError, match="AccelerateLoader"):
        BatchSamplerShard(sampler, 2, 0)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The folder with one for each step of two epochs, and those epochs' batches."""
    folder = tmp_path_factory.mktemp("lightning")
    saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = trainer(callbacks=[saving], enable_checkpointing=True, max_epochs=2)
    whole.fit(model := Recorder(), dataloader(epochs=2))
    return folder, model.seen


@pytest.mark.parametrize(
    ("kind", "workers"),
    [(wb.Sampler, 0), (wb.Sampler, 1), (ranks.WalkingSubclass, 0), (ranks.Wrapper, 0)],
)
@pytest.mark.parametrize("epoch", [0, 1])
def test_lightning_s_resume_within_an_epoch_is_refused(checkpoints, kind, workers, epoch):
    folder, seen = checkpoints
    path = folder / f"step={epoch * len(seen[0]) + 2}.ckpt"
    given = dataloader(kind, workers, epochs=2)
    with pytest.raises(wb.WorkbenchError, match=r"wb\.integrations\.LightningLoader"):
        trainer(max_epochs=epoch + 1).fit(model := Recorder(), given, ckpt_path=path)
    assert model.seen == {}


class Eager(wb.Sampler):
    def __iter__(self):
        return iter(list(super().__iter__()))


class Estimating(Recorder):
    """Lightning then starts on the data before it restores a checkpoint or handles SIGTERM."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


@pytest.mark.parametrize(
    ("kind", "workers"), [(wb.Sampler, 0), (wb.Sampler, 1), (Eager, 0), (ranks.Wrapper, 1)]
)
def test_lightning_resumes_from_an_epoch_s_end(checkpoints, tmp_path, kind, workers):
    folder, seen = checkpoints
    saving = ModelCheckpoint(tmp_path, "end")
    first = trainer(callbacks=[saving], enable_checkpointing=True, max_epochs=1)
    first.fit(Recorder(), dataloader(epochs=2))
    for path in folder / f"step={len(seen[0])}.ckpt", tmp_path / "end.ckpt":
        given = dataloader(kind, workers, epochs=2)
        trainer(max_epochs=2).fit(model := Recorder(), given, ckpt_path=path)
        assert model.seen == {1: seen[1]}


def test_a_resume_is_refused_if_workers_have_read_another_epoch(checkpoints):
    folder, seen = checkpoints
    path = folder / f"step={len(seen[0])}.ckpt"
    with pytest.raises(wb.WorkbenchError, match=r"reading epoch 0 already.*num_workers=0"):
        trainer(max_epochs=2).fit(Estimating(), dataloader(workers=1, epochs=2), ckpt_path=path)
    adapted = wb.integrations.LightningLoader(dataloader(workers=1, epochs=2))
    for given in dataloader(epochs=2), adapted:
        trainer(max_epochs=2).fit(model := Estimating(), given, ckpt_path=path)
        assert model.seen == {1: seen[1]}


class Prefetcher:
    def __init__(self, loader):
        self.loader, self.batch_sampler = loader, loader.batch_sampler

    def __iter__(self):
        return iter(self.loader)

    def __len__(self):
        return len(self.loader)


class Preemptible(Estimating):
    def on_train_start(self):
        signal.signal(signal.SIGTERM, lambda *_: None)


@pytest.mark.parametrize(
    ("module", "around"), [(Recorder, Prefetcher), (Preemptible, lambda loader: loader)]
)
def test_an_own_iterable_or_signal_handler_hides_nothing(checkpoints, module, around):
    trainer().fit(model := module(), around(dataloader()))
    assert list(model.seen.values()) == ranks.own_loop(dataloader(epochs=EPOCHS))
    path = checkpoints[0] / "step=2.ckpt"
    with pytest.raises(wb.WorkbenchError, match="resumes within an epoch"):
        trainer(max_epochs=2).fit(module(), around(dataloader(epochs=2)), ckpt_path=path)


def test_a_crashed_trainer_that_left_its_signal_handler_hides_no_later_one():
    class Noting(Recorder):
        def on_train_start(self):
            self.handler = signal.getsignal(signal.SIGTERM)

    trainer(fast_dev_run=True).fit(earlier := Noting())
    usual = signal.signal(signal.SIGTERM, earlier.handler)
    try:
        trainer().fit(model := Estimating(), dataloader())
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert [flat(epoch) for epoch in model.seen.values()] == [EVERY] * EPOCHS


def test_an_adapter_takes_no_other_iterable_for_a_dataloader():
    with pytest.raises(wb.WorkbenchError, match=r"as you built it.*Prefetcher"):
        wb.integrations.LightningLoader(Prefetcher(dataloader()))


def test_lightning_validates_and_predicts_on_every_item():
    class Scoring(Recorder):
        def validation_step(self, batch):
            scored.extend([] if self.trainer.sanity_checking else batch.tolist())

        def val_dataloader(self):
            return dataloader()

        def predict_step(self, batch):
            return batch.tolist()

    scored = []
    trainer(check_val_every_n_epoch=2).fit(Scoring())
    assert sorted(scored) == sorted(EVERY * 2)
    assert flat(trainer().predict(Scoring(), dataloader())) == EVERY


@pytest.mark.parametrize("kind", ranks.KINDS)
def test_one_process_of_accelerate_gets_the_plan(kind):
    loader = prepared(dataloader(kind))
    for plan in planned(1):
        assert lists(loader) == lists(plan.batches) and len(loader) == plan.steps


@pytest.mark.parametrize("kind", [wb.Sampler, ranks.WalkingSubclass])
def test_an_epoch_that_accelerate_would_override_is_refused(kind):
    loader = prepared(given := dataloader(kind))
    for epoch, plan in enumerate(planned(1)[:2]):
        given.batch_sampler.set_epoch(epoch)
        assert lists(loader) == lists(plan.batches)
    loader.set_epoch(7)
    assert lists(loader) == lists(wb.plan(CORPUS, STRATEGY, epoch=7).batches)
    given.batch_sampler.set_epoch(20)
    with pytest.raises(wb.WorkbenchError, match=r"epoch 20 with 8.*AccelerateLoader"):
        list(loader)
    with pytest.raises(wb.WorkbenchError, match="epoch 3 with 0"):
        list(prepared(dataloader(epoch=3)))


def test_accelerate_skips_batches_only_of_an_epoch_that_was_chosen():
    with pytest.raises(wb.WorkbenchError, match=r"without knowing which.*AccelerateLoader"):
        list(skip_first_batches(prepared(dataloader()), 3))
    for epoch, plan in enumerate(planned(1)):
        (loader := prepared(dataloader())).set_epoch(epoch)
        assert lists(skip_first_batches(loader, 3)) == lists(plan.batches)[3:]


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    children = [
        subprocess.Popen(
            [sys.executable, ranks.__file__, str(r), folder], cwd=folder, env=environment
        )
        for r in (0, 1)
    ]
    try:
        assert [child.wait(timeout=300) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize(
    "how", ["plain", "within a prepared loop", "beside another", "adapted within one"]
)
def test_two_ranks_get_exactly_their_share(two_ranks, how):
    for rank, seen in enumerate(two_ranks):
        assert seen[how] == [lists(plan.for_rank(rank)) for plan in planned(2)]


def test_a_rank_s_share_is_never_divided_again(two_ranks):
    for seen in two_ranks:
        errors = seen["divided again"]
        assert len(errors) == 16
        assert {
            how: error for how, error in errors.items() if "AccelerateLoader" not in error
        } == {}
        assert "LightningLoader" in seen["lightning, divided again"]


@pytest.mark.parametrize("how", ["from the hook", "passed to fit", "a subclass"])
def test_two_ranks_of_lightning_see_every_item_once_an_epoch(two_ranks, how):
    first, second = (seen[f"lightning, {how}"] for seen in two_ranks)
    assert [flat(a + b) for a, b in zip(first, second, strict=True)] == [EVERY] * EPOCHS
    assert len(set(map(len, first + second))) == 1
    assert len(set(map(str, first))) == EPOCHS


def test_two_ranks_of_accelerate_s_adapter_keep_the_epoch_and_resume_within_it(two_ranks):
    plans = [wb.plan(CORPUS, STRATEGY, world_size=2, epoch=epoch) for epoch in (9, 10)]
    for rank, seen in enumerate(two_ranks):
        first, second = (lists(plan.for_rank(rank)) for plan in plans)
        assert seen["accelerate's adapter"] == {
            "whole": [first, second],
            "ends": [len(first), len(second)],
            "resumed": [first[3:], second],
        }


def test_two_ranks_of_lightning_s_adapter_resume_within_an_epoch(two_ranks):
    first, second = (seen["lightning's adapter"] for seen in two_ranks)
    both = zip(first["whole"], second["whole"], strict=True)
    assert [flat(a + b) for a, b in both] == [EVERY] * EPOCHS
    for seen in (first, second):
        assert 13 % len(seen["whole"][0]), "the checkpoint has to be within an epoch"
        assert [*itertools.chain(*seen["resumed"])] == [*itertools.chain(*seen["whole"])][13:]


def test_lightning_predicts_each_share_and_never_wraps_one_in_its_own_sampler(two_ranks):
    for rank, seen in enumerate(two_ranks):
        assert seen["lightning, predicting"] == lists(planned(2)[0].for_rank(rank))
        assert "use_distributed_sampler=False" in seen["lightning, as the sampler"]
