"""The adapters in one process. `test_sampler` has them on two ranks."""

import itertools
import json

import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from batching.cases import lists
from integrations.ranks import CORPUS, STRATEGY, Adapted, Recorder, dataloader, trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from pretrained import tiny
from torch.utils.data import DataLoader

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def in_order(model):
    return list(itertools.chain(*model.seen.values()))


class Validated(Adapted):
    def validation_step(self, batch):
        pass

    def val_dataloader(self):
        return DataLoader(range(2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Adapted, {}),
        (Adapted, {"accumulate_grad_batches": 2}),
        (Adapted, {"reload_dataloaders_every_n_epochs": 1}),
        (Validated, {"val_check_interval": 3}),
    ],
    ids=["plain", "accumulating", "reloading", "validating"],
)
def test_lightning_resumes_exactly_from_within_an_epoch_and_from_its_end(tmp_path, kind, options):
    whole, options = kind(), options | {"max_epochs": 2}
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer(callbacks=[saving], enable_checkpointing=True, **options).fit(whole)
    assert [sorted(itertools.chain(*e)) for e in whole.seen.values()] == [[*range(90)]] * 2
    each = options.get("accumulate_grad_batches", 1)
    end = len(whole.seen[0]) // each
    for step in (3, end, end + 2):
        trainer(**options).fit(resumed := kind(), ckpt_path=tmp_path / f"step={step}.ckpt")
        assert in_order(resumed) == in_order(whole)[step * each :]
        assert resumed.seen[1] == whole.seen[1][-len(resumed.seen[1]) :]


class Estimating(Adapted):
    def configure_optimizers(self):
        self.steps = self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


@pytest.mark.parametrize(("first", "second"), [(Recorder, Adapted), (Estimating, Estimating)])
def test_lightning_s_resume_without_a_position_is_refused_within_an_epoch(tmp_path, first, second):
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer(callbacks=[saving], enable_checkpointing=True, max_epochs=2).fit(whole := first())
    with pytest.raises(wb.WorkbenchError, match=r"without LightningLoader.*estimated_stepping"):
        trainer(max_epochs=1).fit(resumed := second(), ckpt_path=tmp_path / "step=3.ckpt")
    assert resumed.seen == {}
    end = tmp_path / f"step={len(whole.seen[0])}.ckpt"
    trainer(max_epochs=2).fit(resumed := second(), ckpt_path=end)
    assert resumed.seen == {1: whole.seen[1]}


def test_lightning_goes_on_exactly_after_max_steps(tmp_path):
    options = {"max_epochs": -1, "max_steps": 45}
    trainer(**options).fit(whole := Adapted())
    for steps in (7, len(whole.seen[0])):
        (first := trainer(**options | {"max_steps": steps})).fit(Adapted())
        first.save_checkpoint(tmp_path / "last.ckpt")
        trainer(**options).fit(resumed := Adapted(), ckpt_path=tmp_path / "last.ckpt")
        assert in_order(resumed) == in_order(whole)[steps:]


def test_lightning_takes_another_number_of_ranks_only_between_epochs():
    def loader(**options):
        return wb.integrations.LightningLoader(dataloader(rank=0, **options))

    batches = iter(first := loader(world_size=2))
    next(batches)
    with pytest.raises(wb.WorkbenchError, match="within an epoch on 2 ranks"):
        loader(world_size=3).load_state_dict(first.state_dict())
    with pytest.raises(wb.WorkbenchError, match="Sampler's epochs has changed"):
        loader(world_size=2, epochs=1).load_state_dict(first.state_dict())
    list(batches)
    (second := loader(world_size=3, epochs=2)).load_state_dict(first.state_dict())
    assert len(list(second)) == len(second) and second.epoch == 1


def test_accelerate_s_position_is_the_loop_s_and_moves_to_other_ranks():
    sampler = wb.Sampler(CORPUS, STRATEGY, epoch=4)
    given = DataLoader(range(len(CORPUS)), batch_sampler=sampler, num_workers=1)
    loader = wb.integrations.AccelerateLoader(Accelerator(cpu=True), given)
    seen = lists(itertools.islice(loader, 5))
    assert seen == lists(wb.plan(CORPUS, STRATEGY, epoch=4).batches[:5])
    state = json.loads(json.dumps(loader.state_dict()))
    for rank in range(3):
        (other := wb.Sampler(CORPUS, STRATEGY, rank=rank, world_size=3)).restore(state)
        seen += list(other)
    assert sorted(itertools.chain(*seen)) == list(range(len(CORPUS)))
    loader.load_state_dict(state)
    loader.set_epoch(4)
    assert len(loader) == len(list(loader)) == len(wb.plan(CORPUS, STRATEGY, epoch=4)) - 5
    assert loader.epoch == 5


def test_accelerate_advances_when_a_loop_takes_exactly_an_epoch():
    loader = wb.integrations.AccelerateLoader(Accelerator(cpu=True), dataloader())
    for epoch in range(3):
        seen = lists(itertools.islice(loader, len(loader)))
        assert seen == lists(wb.plan(CORPUS, STRATEGY, epoch=epoch).batches)


def test_lightning_starts_afresh_after_a_look_at_a_batch_or_a_trial_run():
    trainer(max_epochs=2).fit(whole := Adapted())
    loader, held_out = (wb.integrations.LightningLoader(dataloader()) for _ in range(2))
    next(iter(loader))
    trainer(fast_dev_run=3).fit(Validated(), loader, held_out)
    trainer(max_epochs=2).fit(model := Validated(), loader, held_out)
    assert model.seen == whole.seen
    with pytest.warns(wb.WorkbenchWarning, match="starts at 0, not 9"):
        trainer(max_epochs=1).fit(Adapted(), wb.integrations.LightningLoader(dataloader(epoch=9)))


def test_lightning_s_adapter_refuses_an_epoch_that_would_be_cut_short():
    short = wb.integrations.LightningLoader(dataloader(epochs=1))
    with pytest.raises(wb.WorkbenchError, match=r"LightningLoader\(\.\.\., epochs=max_epochs"):
        trainer().fit(model := Adapted(), short)
    assert all(sorted(itertools.chain(*e)) == [*range(90)] for e in model.seen.values())
    trainer().fit(
        model := Adapted(), wb.integrations.LightningLoader(dataloader(epochs=1), epochs=4)
    )
    assert [sorted(itertools.chain(*e)) for e in model.seen.values()] == [[*range(90)]] * 4


class OnBatches(Adapted):
    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return torch.from_numpy(batch.indices)


def text_loader():
    corpus = tiny.text([" ".join(["red"] * (1 + i * i % 11)) for i in range(40)])
    return wb.Loader(corpus, wb.Balanced(120, randomness=1))


def test_lightning_s_adapter_takes_a_loader(tmp_path):
    def fitted(checkpoint=None, **options):
        adapted = wb.integrations.LightningLoader(text_loader(), epochs=3)
        trainer(max_epochs=3, **options).fit(model := OnBatches(), adapted, ckpt_path=checkpoint)
        return model

    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fitted(callbacks=[saving], enable_checkpointing=True)
    assert [sorted(itertools.chain(*e)) for e in whole.seen.values()] == [[*range(40)]] * 3
    assert whole.seen[0] != whole.seen[1]
    for step in (2, len(whole.seen[0]), len(whole.seen[0]) + 1):
        assert in_order(fitted(tmp_path / f"step={step}.ckpt")) == in_order(whole)[step:]


def test_lightning_is_refused_a_loader_without_the_adapter():
    with pytest.raises(wb.WorkbenchError, match=r"wb\.integrations\.LightningLoader"):
        trainer().fit(OnBatches(), text_loader())


def test_lightning_takes_a_loader_without_the_adapter_where_one_pass_is_right():
    class Scoring(OnBatches):
        def validation_step(self, batch):
            scored.extend([] if self.trainer.sanity_checking else batch.tolist())

        def predict_step(self, batch):
            return batch.tolist()

    scored, loader, fitted = [], text_loader(), trainer(max_epochs=2)
    fitted.fit(Scoring(), wb.integrations.LightningLoader(text_loader()), loader)
    fitted.validate(Scoring(), loader, verbose=False)
    scored += itertools.chain(*fitted.predict(Scoring(), loader))
    trainer(max_epochs=1).fit(model := OnBatches(), loader)
    scored += itertools.chain(*in_order(model))
    assert sorted(scored) == sorted([*range(40)] * 5)


def test_skipping_by_hand_fails():
    adapted = wb.integrations.AccelerateLoader(Accelerator(cpu=True), dataloader())
    for loader, missing in (adapted, "sampler"), (text_loader(), "dataset"):
        with pytest.raises(AttributeError, match=missing):
            skip_first_batches(loader, 3)


def test_accelerate_leaves_a_loader_as_it_is():
    loader = text_loader()
    assert Accelerator(cpu=True).prepare(loader) is loader


def test_an_adapter_refuses_what_it_cannot_count():
    with pytest.raises(wb.WorkbenchError, match=r"batch_sampler=wb\.Sampler"):
        wb.integrations.LightningLoader(DataLoader(range(4)))
    with pytest.raises(wb.WorkbenchError, match=r"is \(0, 1\), but the sampler's is \(1, 2\)"):
        wb.integrations.AccelerateLoader(Accelerator(cpu=True), dataloader(rank=1, world_size=2))


def test_lightning_validates_on_every_item_and_limits_each_epoch_alike():
    class Counting(Adapted):
        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                scored.extend(batch.tolist())

    scored, held_out = [], wb.integrations.LightningLoader(dataloader())
    trainer(max_epochs=2).fit(whole := Adapted())
    limit = len(whole.seen[0]) - 1
    options = {"max_epochs": 2, "check_val_every_n_epoch": 2, "limit_train_batches": limit}
    trainer(**options).fit(model := Counting(), val_dataloaders=held_out)
    assert model.seen == {epoch: batches[:limit] for epoch, batches in whole.seen.items()}
    assert sorted(scored) == list(range(len(CORPUS)))


ADAPTERS = [
    wb.integrations.LightningLoader,
    lambda given: wb.integrations.AccelerateLoader(Accelerator(cpu=True), given),
]


@pytest.mark.parametrize("adapt", ADAPTERS, ids=["Lightning", "Accelerate"])
def test_an_adapter_obeys_set_epoch_and_keeps_a_position_through_a_look(adapt):
    loader, plain = adapt(dataloader(epochs=10)), dataloader(epochs=10)
    for epoch in (0, 5, 9):
        loader.set_epoch(epoch)
        plain.batch_sampler.set_epoch(epoch)
        assert lists(loader) == lists(plain)
    loader.set_epoch(9)
    list(itertools.islice(loader, 3))
    (resumed := adapt(dataloader(epochs=10))).load_state_dict(loader.state_dict())
    next(iter(resumed))
    assert lists(resumed) == lists(plain)[3:]


@pytest.mark.parametrize("adapt", ADAPTERS, ids=["Lightning", "Accelerate"])
def test_an_adapter_takes_a_subclass_only_with_the_plan_s_batches(adapt):
    class Sorting(wb.Sampler):
        def __iter__(self):
            return map(sorted, super().__iter__())

    class Skipping(wb.Sampler):
        def __iter__(self):
            return itertools.islice(super().__iter__(), 1, None)

    assert sorted(itertools.chain(*lists(adapt(dataloader(Sorting))))) == [*range(len(CORPUS))]
    with pytest.raises(wb.WorkbenchError, match="Skipping gives other batches"):
        list(adapt(dataloader(Skipping)))
