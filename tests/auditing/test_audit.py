"""What an audit predicts is what the pasted lines give, by a clock that the step moves."""

import itertools
import multiprocessing
import random

import numpy as np
import pytest
import torch
from auditing.scripts import FRAMES, ITEMS, loader_of, padded, pasted, real
from torch.nn import functional as F
from torch.utils import data

import workbench as wb
from workbench.auditing import trial


class Slow:
    def __init__(self, clock, seconds):
        self.clock, self.seconds = clock, seconds

    def __len__(self):
        return len(ITEMS)

    def __getitem__(self, i):
        self.clock.now += self.seconds
        return ITEMS[i]


def sizes(loader):
    return [batch[0].shape[0] * batch[0].shape[1] for batch in loader]


def test_the_pasted_lines_give_the_predicted_gain_within_the_same_peak(clock):
    mine = loader_of(shuffle=False)
    audit = wb.audit(mine, clock.step)
    after = pasted(audit, mine=mine)["mine"]
    assert audit.seconds == pytest.approx(clock.epoch(mine))
    assert audit.gain == pytest.approx(clock.epoch(mine) / clock.epoch(after), rel=0.01)
    assert audit.gain > 1.5 and audit.largest_loss == "padding"
    assert max(sizes(after)) <= max(sizes(mine))
    assert sorted(t for batch in after for t in batch[1].tolist()) == sorted(FRAMES)
    bare = 0.002 * len(mine) + (1e-5 * FRAMES * (1 + FRAMES / 1000)).sum()
    assert audit.shares["real work"] * audit.seconds == pytest.approx(bare, rel=0.01)
    assert sum(audit.shares.values()) == pytest.approx(1)


def test_a_sample_keeps_to_its_time_and_stands_for_a_sorted_epoch(clock, monkeypatch):
    monkeypatch.setattr(trial, "cores", lambda: 0)
    order = np.tile(np.argsort(FRAMES), (20, 1)).T.ravel()
    items = data.Subset(Slow(clock, 0.004), order.tolist())
    loader = loader_of(items=items, shuffle=False, batch_size=4)
    audit = wb.audit(loader, clock.step, seconds=10)
    assert clock.now < 10.5 and len(audit.corpus) < len(order) / 4
    assert audit.seconds == pytest.approx(clock.epoch(loader), rel=0.1)
    assert audit.strategy.oversize == "alone"


def test_a_short_epoch_is_planned_below_the_peak_where_that_is_quicker(clock):
    loader = loader_of(batch_size=120, shuffle=False)
    audit = wb.audit(loader, clock.step)
    at_peak = wb.Sampler(wb.lengths_of(loader), wb.Balanced(max(sizes(loader))))
    full = data.DataLoader(ITEMS, batch_sampler=at_peak, collate_fn=padded)
    assert clock.epoch(pasted(audit, loader=loader)["loader"]) < 0.8 * clock.epoch(full)


def test_finding_the_lengths_is_not_waiting_for_data(clock):
    def slowly(batch):
        clock.now += 0.01
        return batch[1]

    audit = wb.audit(iter(loader_of()), clock.step, lengths=slowly)
    assert audit.shares["waiting for data"] == 0


def test_waiting_for_data_is_measured_and_named(clock, monkeypatch):
    monkeypatch.setattr(trial, "cores", lambda: 0)
    loader = loader_of(items=Slow(clock, 0.01), shuffle=False)
    audit = wb.audit(loader, clock.step)
    assert audit.largest_loss == "waiting for data"
    assert audit.shares["waiting for data"] * audit.seconds == pytest.approx(2.4)
    assert "more workers and cores" in repr(audit)


def test_workers_are_tried_for_a_loop_that_waits(clock, monkeypatch):
    monkeypatch.setattr(trial, "cores", lambda: 2)
    loader = loader_of(items=Slow(clock, 0.01))
    audit = wb.audit(loader, clock.step)  # a worker moves a clock of its own
    assert "num_workers=2" in audit.code and audit.planned["waiting for data"] == 0
    again = wb.audit(pasted(audit, loader=loader)["loader"], clock.step)
    assert again.shares["waiting for data"] == 0 and not again.is_worthwhile


def test_workers_that_slow_the_step_are_not_advised(clock, monkeypatch):
    def step(batch):
        clock.step(batch)
        clock.now += len(multiprocessing.active_children())

    monkeypatch.setattr(trial, "cores", lambda: 1)
    assert "num_workers" not in wb.audit(loader_of(items=Slow(clock, 0.01)), step).code


def test_lines_never_name_another_loader():
    loaders = {"train": loader_of(), "valid": loader_of(items=ITEMS[:9])}
    loader = loaders["valid"]
    with pytest.raises(NameError, match="AUDITED_LOADER"):
        pasted(wb.audit(loaders["train"]), loader=loader)


def test_a_collator_that_drops_items_is_explained_and_can_be_audited_as_it_comes():
    def short_only(items):
        return padded([item for item in items if len(item[0]) < 300])

    loader = data.DataLoader(ITEMS, 8, collate_fn=short_only)
    with pytest.raises(wb.WorkbenchError, match=r"drops none.*iter\(loader\)"):
        wb.audit(loader)
    assert len(wb.audit(iter(loader)).corpus) == (FRAMES < 300).sum()


def test_ranks_wait_for_the_slowest_and_less_under_accumulation(clock):
    loader = loader_of(shuffle=False, batch_size=5)
    times = np.array([clock.epoch([batch]) for batch in loader]).reshape(-1, 4)
    audit = wb.audit(loader, clock.step, world_size=4)
    assert audit.seconds == pytest.approx(times.max(axis=1).sum(), rel=0.01)
    idle = 1 - times.mean(axis=1).sum() / times.max(axis=1).sum()
    assert audit.shares["the slowest rank"] == pytest.approx(idle, abs=0.01)
    assert (
        wb.audit(loader, clock.step, world_size=4, accumulate=4).shares["the slowest rank"] < idle
    )


def test_a_sharded_loader_tells_its_ranks(clock):
    loader = loader_of(sampler=data.DistributedSampler(ITEMS, 3, 0))
    audit = wb.audit(loader, clock.step)
    assert audit.world_size == 3 and "wb.Sampler" in audit.code


def test_a_good_loader_is_told_so_and_shown_no_lines(clock):
    sampler = wb.Sampler(wb.Corpus.from_lengths(FRAMES), wb.Balanced(2000, randomness=0))
    audit = wb.audit(loader_of(batch_size=1, shuffle=False, batch_sampler=sampler), clock.step)
    assert "little to gain" in audit.verdict
    assert "wb.Sampler" not in repr(audit) + audit._repr_html_()


def test_a_fixed_width_is_a_loss_that_no_sampler_mends(clock):
    def fixed(x, t, y, u):
        x = F.pad(x, (0, 0, 0, 600 - x.shape[1]))
        return x, real(t, x)

    audit = wb.audit(loader_of(fixed), clock.step)
    assert audit.gain == pytest.approx(1, abs=0.02) and audit.shares["padding"] > 0.7
    assert "pads every batch to 600" in repr(audit)


def test_the_plan_rounds_as_the_collator_does():
    loader = loader_of(lambda x, t, y, u: (F.pad(x, (0, 0, 0, -x.shape[1] % 64)), {"lengths": t}))
    audit = wb.audit(loader)
    assert audit.strategy.round_to == (1, 64, 1)
    assert max(sizes(pasted(audit, loader=loader)["loader"])) <= audit.strategy.budget


def test_a_collator_with_a_rule_of_its_own_still_keeps_to_the_peak():
    def to_a_power_of_two(x, t, y, u):
        return F.pad(x, (0, 0, 0, 2 ** int(t.max() - 1).bit_length() - x.shape[1])), {"lengths": t}

    loader = loader_of(to_a_power_of_two, shuffle=False)
    assert max(sizes(pasted(wb.audit(loader), loader=loader)["loader"])) <= max(sizes(loader))


def test_a_dataset_with_keys_of_its_own_is_only_iterated_over():
    items = {f"u{i}": item for i, item in enumerate(ITEMS)}
    audit = wb.audit(loader_of(items=items, sampler=list(items)))
    assert audit.code == "" and len(audit.corpus) == 240 and "wb.Balanced(" in repr(audit)


def test_items_that_change_their_length_get_room():
    class Stretched(Slow):
        def __getitem__(self, i):
            return torch.ones(round(FRAMES[i] * random.choice([1, 1.2])), 4), ITEMS[i][1]

    loader = loader_of(items=Stretched(None, 0))
    audit = wb.audit(loader)
    assert max(sizes(pasted(audit, loader=loader)["loader"])) <= audit.metrics()["max_padded"]


def test_no_pasted_line_trains_on_items_that_the_sampler_left_out():
    loader = loader_of(sampler=data.SubsetRandomSampler(torch.arange(0, 240, 2)))
    with pytest.raises(wb.WorkbenchError, match="draws 120 of the dataset's 240"):
        wb.lengths_of(loader)
    after = pasted(wb.audit(loader), loader=loader)["loader"]
    assert sorted(t for batch in after for t in batch[1].tolist()) == sorted(FRAMES[::2])
    for sampler, reason in [
        (range(238), "draws 238 of the dataset's 240"),
        (data.WeightedRandomSampler(FRAMES, 240), "several times"),
        (type("Weighted", (data.DistributedSampler,), {})(ITEMS, 8, 0), "one rank's share"),
    ]:
        audit = wb.audit(loader_of(sampler=sampler))
        assert audit.code == "" and reason in " ".join(audit.notes)
    assert wb.audit(loader_of(batch_size=7, drop_last=True)).code


def test_an_endless_stream_is_sampled_and_gets_no_lines(clock):
    audit = wb.audit(itertools.cycle(loader_of()), clock.step, seconds=3)
    assert clock.now < 3.2 and audit.gain > 1.5
    assert (audit.seconds, audit.code) == (None, "")


def test_without_a_step_nothing_is_said_to_be_measured():
    state = torch.get_rng_state()
    audit = wb.audit(loader_of())
    assert audit.seconds is None and "waiting for data" not in audit.shares
    assert "estimated" in audit.verdict and "Pass step=" in repr(audit)
    assert torch.equal(state, torch.get_rng_state())


def test_it_draws_its_shares_and_keeps_a_key_as_text(clock):
    loader = loader_of(lambda x, t, y, u: {0: x, "<b>": t})
    audit = wb.audit(loader, clock.step, world_size=2)
    axes = audit.plot()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        *("real work", "padding", "waiting for data", "the slowest rank")
    ]
    assert axes.get_xlim()[1] == pytest.approx(audit.seconds)
    assert "&lt;b&gt;" in audit._repr_html_()


def test_compare_and_the_tuner_take_it_as_a_baseline():
    loader = loader_of(shuffle=False)
    audit = wb.audit(loader, world_size=2)
    padding = 1 - FRAMES.sum() / sum(sizes(loader))
    table = wb.compare(audit)
    assert table.index.tolist() == ["your loader", "Balanced"]
    assert table.loc["your loader", ["input_padding", "steps"]].tolist() == pytest.approx(
        [padding, 15]
    )
    assert len(wb.compare(audit, 3000)) == 6 and len(wb.plot.compare(table)) > 3
    twice = wb.Corpus.from_lengths(np.tile(FRAMES, 2))
    assert wb.compare(twice, {"mine": audit}).loc["mine", "batches"] == 60
    for tuner in (wb.tune(audit), wb.tune(audit.corpus, audit.strategy, baseline=audit)):
        gained = padding - tuner.plan.metrics()["input_padding"]
        assert (tuner.strategy, tuner.plan.world_size) == (audit.strategy, 2)
        assert f"▼ {100 * gained:.1f} pt" in tuner._tiles.value
        assert "your loader" in tuner._pinned.value


def test_the_call_with_a_corpus_takes_its_arguments_by_position_or_name():
    corpus, ranks = wb.Corpus.from_lengths([5, 10]), [[[0, 1]]]
    found = wb.audit(corpus, ranks)
    assert found["input_padding"] == 0.25
    assert wb.audit(corpus, ranks=ranks) == wb.audit(corpus=corpus, ranks=ranks) == found
