"""What holds for any lengths, caps and world size."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from batching.cases import balanced, broken_caps, corpora, lists, seeded, shape_of
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.batching import sorting, strips

worlds = st.integers(1, 9)
STRATEGIES = [
    wb.Balanced(2000),
    wb.Balanced(2000, target_budget=900, round_to=(2, 8, 4)),
    wb.Balanced(2000, max_shapes=3),
    wb.FixedSize(7),
    wb.Adaptive(8, 100, 50),
    wb.FrameSum(500),
    wb.TokenBudget(900),
    wb.TokenBudget(900, sort="pool", pool_size=50),
    wb.TokenBudget(900, sort="none"),
    wb.Bucketed([20, 100, 300], [16, 6, 2]),
]


@settings(seeded, max_examples=300)
@given(st.data(), corpora(), worlds, st.integers(0, 99), st.booleans())
def test_no_batch_passes_a_cap_and_no_item_is_lost(data, corpus, world, epoch, shuffle):
    strategy = data.draw(balanced(corpus))
    plan = wb.plan(corpus, strategy, world_size=world, epoch=epoch, shuffle=shuffle)
    for batch, shape in zip(plan.batches, plan.shapes.tolist(), strict=True):
        least = shape_of(corpus, batch, strategy.round_to)
        assert not broken_caps(strategy, *shape)
        assert all(np.greater_equal(shape, least)) if strategy.max_shapes else tuple(shape) == least
    assert sorted(itertools.chain(*lists(plan.batches))) == list(range(len(corpus)))
    assert plan.metrics()["shapes"] <= (strategy.max_shapes or len(plan))


@settings(seeded, max_examples=200)
@given(corpora(), st.sampled_from(STRATEGIES), worlds, st.booleans())
def test_ranks_take_equal_steps_by_splitting_batches(corpus, strategy, world, shuffle):
    if corpus.target_lengths is None and getattr(strategy, "target_budget", None):
        corpus = wb.Corpus.from_lengths(corpus.input_lengths, corpus.input_lengths)
    whole = wb.plan(corpus, strategy, shuffle=shuffle)
    plan = wb.plan(corpus, strategy, world_size=world, shuffle=shuffle)
    ranks = [lists(plan.for_rank(rank)) for rank in range(world)]
    batches = list(itertools.chain(*ranks))

    assert {len(own) for own in ranks} == {plan.steps} == {-(-len(whole) // world)}
    assert sorted(itertools.chain(*batches)) == list(range(len(corpus)))
    assert batches.count([]) == max(0, plan.steps * world - len(corpus))
    home = {i: b for b, batch in enumerate(lists(whole.batches)) for i in batch}
    assert all(len({home[i] for i in batch}) <= 1 for batch in batches)


def fewest_by_trying_all(lengths, budget, max_items):
    """Over every partition, not only those of the sorted order."""
    fewest = [0] * 2 ** len(lengths)
    fits = [
        len(chosen := [x for i, x in enumerate(lengths) if mask >> i & 1]) <= max_items
        and len(chosen) * max(chosen, default=0) <= budget
        for mask in range(len(fewest))
    ]
    for mask in range(1, len(fewest)):
        parts = (part for part in range(1, mask + 1) if part & mask == part and fits[part])
        fewest[mask] = 1 + min(fewest[mask ^ part] for part in parts)
    return fewest[-1]


@seeded
@given(st.lists(st.integers(0, 12), min_size=1, max_size=8), st.integers(0, 30), st.integers(1, 9))
def test_both_knobs_at_zero_give_the_fewest_batches(lengths, slack, max_items):
    corpus, budget = wb.Corpus.from_lengths(lengths), max(1, *lengths) + slack
    fewest = fewest_by_trying_all(lengths, budget, max_items)
    sorted_only = wb.Balanced(budget, max_items=max_items, randomness=0, target_weight=0)
    assert len(wb.plan(corpus, sorted_only)) == fewest
    mixed = wb.plan(corpus, wb.Balanced(budget, max_items=max_items, randomness=1))
    assert len(mixed) >= mixed.min_batches() == fewest


@seeded
@given(corpora(), st.integers(301, 5000), st.none() | st.integers(1, 40))
def test_larger_corpora_reach_the_bound_too(corpus, budget, max_items):
    widths, count = sorted(corpus.input_lengths + (corpus.unit == "tokens"), reverse=True), 0
    while widths:
        room = budget // widths[0] if widths[0] else len(widths)
        widths, count = widths[min(room, max_items or room) :], count + 1
    strategy = wb.Balanced(budget, max_items=max_items, randomness=0, target_weight=0)
    plan = wb.plan(corpus, strategy)
    assert len(plan) == plan.min_batches() == count


def test_empty_items_take_no_room():
    plan = wb.plan(wb.Corpus.from_lengths([0] * 10), wb.Balanced(3, randomness=0))
    assert len(plan) == plan.min_batches() == 1


def test_the_longest_lengths_do_not_overflow():
    lengths = 2**31 - 1 - np.arange(40)
    strategy = wb.Balanced(2**34, cost=lambda n, t, u: n * t * t * u, max_cost=2.0**95)
    plan = wb.plan(wb.Corpus.from_lengths(lengths, lengths), strategy, world_size=2)
    assert max(map(len, plan.batches)) == 4
    assert plan.metrics()["dropped"] == 0


def test_a_cost_that_mixes_up_arrays_is_called_a_shape_at_a_time():
    def cost(n, t, u):
        return n * np.min([t, u]) ** 2

    corpus = wb.demo.lengths("commonvoice", 300)
    plan = wb.plan(corpus, wb.Balanced(cost=cost, max_cost=100_000))
    assert max(cost(*shape) for shape in plan.shapes) <= 100_000


@pytest.mark.parametrize("target_weight", [0, 0.7])
def test_working_in_chunks_does_not_change_the_plan(monkeypatch, target_weight):
    corpus, strategy = (
        wb.demo.lengths("ami", 5000),
        wb.Balanced(20_000, target_weight=target_weight),
    )
    whole = wb.plan(corpus, strategy, world_size=3)
    for module in (sorting, strips):
        monkeypatch.setattr(module, "CHUNK", 64)
    assert lists(wb.plan(corpus, strategy, world_size=3).batches) == lists(whole.batches)


ELSEWHERE = """
import json, sys
import workbench as wb
corpus = wb.Corpus.from_lengths(*json.load(sys.stdin))
plans = [wb.plan(corpus, eval(code, vars(wb) | {n: getattr(wb, n) for n in sys.argv[1].split()}),
                 world_size=3, seed=5, epoch=2) for code in sys.argv[2:]]
for plan in plans:
    repr(plan), plan.worst(2), plan.to_frame()
wb.compare(corpus, 2000), wb.audit(corpus, [plans[0].batches])
print(json.dumps({"torch": "torch" in sys.modules,
                  "plans": [[batch.tolist() for batch in plan.batches] for plan in plans]}))
"""


@pytest.fixture(scope="module")
def in_another_process():
    lengths = np.random.default_rng(0).integers(1, 300, (2, 500)).tolist()
    names = " ".join({type(strategy).__name__ for strategy in STRATEGIES})
    done = subprocess.run(
        [sys.executable, "-c", ELSEWHERE, names, *map(repr, STRATEGIES)],
        input=json.dumps(lengths),
        env=os.environ | {"PYTHONHASHSEED": "1234"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return wb.Corpus.from_lengths(*lengths), json.loads(done.stdout)


def test_another_process_makes_the_same_plans_from_the_reprs(in_another_process):
    corpus, there = in_another_process
    here = [wb.plan(corpus, each, world_size=3, seed=5, epoch=2) for each in STRATEGIES]
    assert there["plans"] == [lists(plan.batches) for plan in here]


def test_planning_imports_no_torch(in_another_process):
    assert in_another_process[1]["torch"] is False


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
def test_seeds_and_epochs_share_no_shuffle(strategy):
    corpus = wb.Corpus.from_lengths(*np.random.default_rng(0).integers(1, 300, (2, 300)))
    settings = [(0, 0), (0, 1), (1, 0), (1, 1)]
    plans = {str(lists(wb.plan(corpus, strategy, seed=s, epoch=e).batches)) for s, e in settings}
    assert len(plans) == len(settings)


def test_a_plan_cannot_be_changed():
    plan = wb.plan(wb.Corpus.from_lengths([5, 6, 7]), wb.Balanced(20))
    for array in (plan.batches[0], plan.for_rank(0)[0], plan.shapes):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    plan.metrics().clear()
    assert plan.metrics()["dropped"] == 0


@seeded
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=80), st.integers(1, 3))
def test_the_quick_cut_for_linear_caps_is_the_general_one(widths, multiple):
    inputs, targets = np.array(widths, int).reshape(-1, 2).T
    limits = wb.Balanced(60, target_budget=40, max_items=11, round_to=(multiple, 1, 1)).limits
    general = sorting.greedy(inputs, targets, limits.fits, multiple)
    assert limits.cut(inputs, targets).tolist() == general.tolist()


@pytest.mark.parametrize("input_bits", [1, 12, 31, 36])
@pytest.mark.parametrize("target_bits", [0, 9, 31])
def test_packed_keys_carry_both_lengths_however_few_bits_are_left(input_bits, target_bits):
    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 2**input_bits, 3000)
    targets = rng.integers(0, 2**target_bits, 3000) >> rng.integers(0, target_bits + 1, 3000)
    order, t, u = sorting.sort_pairs(inputs, targets, sorting.EpochRng(0, 0))
    assert sorted(order) == list(range(3000))
    assert t.tolist() == inputs[order].tolist() == sorted(inputs, reverse=True)
    assert u.tolist() == targets[order].tolist()
