"""Sampler in a plain DataLoader, in Lightning and in Accelerate."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from batching.cases import lists
from integrations import ranks
from integrations.ranks import CORPUS, EPOCHS, STRATEGY, Recorder, dataloader, trainer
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


def test_an_epoch_that_lightning_will_cut_short_is_reported():
    with pytest.warns(wb.WorkbenchWarning, match="epochs=max_epochs"):
        trainer().fit(Recorder(), dataloader(epochs=1))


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
    "how",
    [
        "plain",
        "accelerate",
        "accelerate, built early",
        "accelerate, a subclass",
        "accelerate, a generator subclass",
        "accelerate, a wrapper",
        "accelerate, a threaded wrapper",
        "accelerate, a subclass that walks the plan",
        "accelerate, a subclass of its shard",
    ],
)
def test_two_ranks_get_exactly_their_share(two_ranks, how):
    for rank, seen in enumerate(two_ranks):
        assert seen[how] == [lists(plan.for_rank(rank)) for plan in planned(2)]


@pytest.mark.parametrize("how", ["lightning, from the hook", "lightning, passed to fit"])
def test_two_ranks_of_lightning_see_every_item_once_an_epoch(two_ranks, how):
    first, second = (seen[how] for seen in two_ranks)
    assert [flat(a + b) for a, b in zip(first, second, strict=True)] == [EVERY] * EPOCHS
    assert set(map(len, first + second)) == {max(plan.steps for plan in planned(2))}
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
