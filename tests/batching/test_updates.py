"""What each update trains on: `mixing`, `mix_updates` and `shortest_first`."""

import numpy as np
import pytest
from batching.cases import corpora, lists, seeded
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb

AMI = wb.demo.lengths("ami", 9000)
AMI = AMI.select(AMI.input_lengths <= 3000)


def by_definition(plan, size):
    logs = np.log(plan.corpus.input_lengths)
    updates = [logs[plan.batches[at : at + size].flat()] for at in range(0, len(plan), size)]
    return sum(len(x) * x.var() for x in updates) / (len(logs) * logs.var())


@pytest.mark.parametrize(
    ("strategy", "steps", "low", "high"),
    [
        (wb.Balanced(5000), 1, 0, 0.1),
        (wb.FixedSize(30), 1, 0.95, 1),
        (wb.Balanced(5000, mix_updates=4), 4, 0.85, 1),
        (wb.Packed(3000, 2), 1, 0.95, 1),
    ],
    ids=repr,
)
def test_mixing_is_the_share_of_variance_within_updates(strategy, steps, low, high):
    plan = wb.plan(AMI, strategy, world_size=3)
    metrics = plan.metrics()
    assert low <= metrics["mixing"] <= high
    assert metrics["mixing"] == pytest.approx(by_definition(plan, 3 * steps))
    ranks = [wb.Sampler(AMI, strategy, rank=rank, world_size=3) for rank in range(3)]
    audited, keys = wb.audit(AMI, ranks), ("mixing", "idle", "input_padding", "max_padded")
    assert [audited[key] for key in keys] == pytest.approx([metrics[key] for key in keys])


def test_an_audit_takes_anyone_s_accumulation():
    corpus, batches = wb.Corpus.from_lengths([10, 10, 90, 90]), [[0, 1], [2, 3]]
    found = [wb.audit(corpus, [batches], accumulate=steps)["mixing"] for steps in (None, 2)]
    assert found == pytest.approx([0, 1])


def test_items_of_one_length_lose_nothing_by_sorting():
    assert wb.plan(wb.Corpus.from_lengths([7] * 9), wb.Balanced(20)).metrics()["mixing"] == 1


@pytest.mark.parametrize("name", ["ami", "librispeech", "commonvoice"])
def test_mixed_updates_are_mixed_tight_and_even(name):
    corpus = wb.demo.lengths(name, 20_000)
    corpus = corpus.select(corpus.input_lengths <= 3000)
    plan = wb.plan(corpus, wb.Balanced(5000, mix_updates=4), world_size=8)
    metrics, costs = plan.metrics(), plan.rank_costs()
    assert metrics["mixing"] >= 0.9 and metrics["input_padding"] <= 0.025
    sums = np.array([costs[at : at + 4].sum(axis=0) for at in range(0, plan.steps, 4)])
    assert metrics["idle"] == pytest.approx(1 - sums.mean(axis=1).sum() / sums.max(axis=1).sum())
    assert metrics["idle"] <= 0.05 and plan.updates == len(sums)


def test_very_long_items_do_not_keep_the_other_ranks_waiting():
    corpus, strategy = wb.demo.lengths("ami"), wb.Balanced(5000, mix_updates=4, oversize="alone")
    metrics = wb.plan(corpus, strategy, world_size=8).metrics()
    assert corpus.input_lengths.max() > 9000 and metrics["idle"] < 0.04 and metrics["mixing"] > 0.9


@seeded
@given(
    corpora(),
    st.integers(1, 5),
    st.integers(1, 9),
    st.sampled_from(["split", "empty", "drop", "repeat_batch"]),
    st.booleans(),
)
def test_mixing_changes_only_the_order_of_the_batches(corpus, steps, world, tail, shuffle):
    plain, mixed = (
        wb.plan(corpus, wb.Balanced(700, **own), world_size=world, tail=tail, shuffle=shuffle)
        for own in ({}, {"mix_updates": steps})
    )
    assert sorted(lists(mixed.batches)) == sorted(lists(plain.batches))


@pytest.mark.parametrize(
    "make",
    [
        lambda **own: wb.Balanced(5000, **own),
        lambda **own: wb.Balanced(5000, mix_updates=2, **own),
        lambda **own: wb.FixedSize(16, **own),
        lambda **own: wb.TokenBudget(5000, sort="none", **own),
        lambda **own: wb.Packed(3000, 2, **own),
    ],
    ids=lambda make: repr(make()),
)
def test_a_curriculum_goes_from_short_to_long_and_then_ends(make):
    for epoch in 0, 1:
        plan = wb.plan(AMI, make(shortest_first=2), epoch=epoch)
        longest = [AMI.input_lengths[batch].max() for batch in plan.batches]
        assert longest == sorted(longest) and longest[len(plan) // 10] < 400
        assert sorted(plan.batches.flat()) == list(range(len(AMI)))
    after, usual = (
        wb.plan(AMI, s, epoch=2, world_size=3) for s in (make(shortest_first=2), make())
    )
    assert lists(after.batches) == lists(usual.batches)
