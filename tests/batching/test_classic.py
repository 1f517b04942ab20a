"""The classic rules without their recipes' defects, and what every rule refuses."""

import itertools

import numpy as np
import pytest
from batching.cases import lists, pairs

import workbench as wb

RULES = [
    wb.Balanced(100),
    wb.Balanced(100, max_shapes=2),
    wb.FixedSize(4),
    wb.Adaptive(4, 10, 10),
    wb.FrameSum(100),
    wb.TokenBudget(100),
    wb.Bucketed([50], [4]),
]
TEXT = pairs(np.random.default_rng(0).integers(1, 30, (300, 2)), "tokens")


@pytest.mark.parametrize("strategy", RULES, ids=repr)
@pytest.mark.parametrize("tail", ["split", "empty", "drop", "repeat_batch"])
def test_an_empty_corpus_has_a_plan_without_batches(strategy, tail):
    plan = wb.plan(pairs([]), strategy, world_size=3, tail=tail)
    assert (len(plan), plan.steps, plan.for_rank(2), plan.min_batches()) == (0, 0, [], 0)
    assert plan.metrics()["input_padding"] == 0
    assert plan.to_frame().empty
    assert plan.worst().empty
    assert "0 batches" in repr(plan)


def test_globally_sorted_batches_come_in_a_new_order_each_epoch():
    first, second = (lists(wb.plan(TEXT, wb.TokenBudget(200), epoch=e).batches) for e in (0, 1))
    assert first != second
    assert sorted(first) == sorted(second)


@pytest.mark.parametrize("strategy", [wb.TokenBudget(200), wb.FixedSize(8, shuffle_items=False)])
def test_an_unshuffled_plan_keeps_one_order(strategy):
    plans = [wb.plan(TEXT, strategy, shuffle=False, epoch=e, seed=e) for e in (0, 1)]
    assert lists(plans[0].batches) == lists(plans[1].batches)


def test_pools_are_shuffled_afresh_and_sorted_by_source():
    strategy = wb.TokenBudget(200, sort="pool", pool_size=100)
    orders = [
        np.concatenate(list(wb.plan(TEXT, strategy, shuffle=False, epoch=e).batches))
        for e in (0, 1)
    ]
    assert set(orders[0][:100]) != set(orders[1][:100])
    assert (np.diff(TEXT.input_lengths[orders[0]].reshape(3, 100)) >= 0).all()


def test_inference_keeps_every_line_whatever_its_reference():
    corpus = pairs([(3, 900), (900, 3), (0, 0)], "tokens")
    plan = wb.plan(corpus, wb.FixedSize(2, shuffle_items=False), shuffle=False)
    assert lists(plan.batches) == [[0, 1], [2]]


@pytest.mark.parametrize(("count", "world"), [(10, 4), (10, 1), (101, 2), (101, 3), (101, 8)])
def test_evaluation_sees_each_item_once(count, world):
    rule = wb.FixedSize(8, shuffle_items=False)
    plan = wb.plan(wb.Corpus.from_lengths([5] * count), rule, world_size=world, shuffle=False)
    assert list(itertools.chain(*lists(plan.batches))) == list(range(count))


def test_drop_last_drops_only_the_short_batch():
    plan = wb.plan(wb.Corpus.from_lengths([5] * 10), wb.FixedSize(4, drop_last=True))
    assert list(map(len, plan.batches)) == [4, 4]
    assert plan.metrics()["dropped"] == 2


def test_a_start_index_works_with_shuffling_and_at_the_end():
    def share(start):
        options = {"world_size": 2, "tail": "repeat_items", "start_index": start, "shuffle": True}
        return list(itertools.chain(*lists(wb.plan(TEXT, wb.FixedSize(4), **options).for_rank(1))))

    assert share(0) != sorted(share(0))
    assert share(7) == share(0)[7:]
    assert share(150) == share(151) == []


def test_buckets_have_inclusive_edges_and_their_own_sizes():
    corpus = wb.Corpus.from_lengths([10] * 7 + [11] * 4 + [40])
    plan = wb.plan(corpus, wb.Bucketed([10, 20, 30, 40], [3, 2, 9, 5]), shuffle=False)
    expected = [[10] * 3, [10] * 3, [10], [11] * 2, [11] * 2, [40]]
    assert [corpus.input_lengths[batch].tolist() for batch in plan.batches] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.FrameSum(-5), "batch_frames.*at least 1, got -5"),
        (lambda: wb.Adaptive(16, 0, 150), "max_length_in"),
        (lambda: wb.Adaptive(16, 800, 0), "max_length_out"),
        (lambda: wb.FixedSize(2.5), "batch_size"),
        (lambda: wb.FixedSize(True), "batch_size"),
        (lambda: wb.TokenBudget(100, sort="globel"), "did you mean 'global'"),
        (lambda: wb.Bucketed([20, 10], [1, 1]), "edges must rise"),
        (lambda: wb.Bucketed([10], [1, 1]), "1 edges and 2 sizes"),
        (lambda: wb.Bucketed(10, 1), "edges must be a list"),
        (lambda: wb.Bucketed([[1], 2], [1, 1]), "edges"),
        (lambda: wb.Balanced(), "needs a cap"),
        (lambda: wb.Balanced(0), "budget"),
        (lambda: wb.Balanced("20000"), "budget"),
        (lambda: wb.Balanced(float("inf")), "budget"),
        (lambda: wb.Balanced(9, randomness=1.5), "randomness.*from 0 to 1"),
        (lambda: wb.Balanced(9, target_weight=float("nan")), "target_weight"),
        (lambda: wb.Balanced(9, round_to=8), r"\(n, T, U\)"),
        (lambda: wb.Balanced(9, round_to=(1, (2, 3), 1)), "round_to"),
        (lambda: wb.Balanced(9, max_items=4, round_to=(8, 1, 1)), "below the multiple"),
        (lambda: wb.Balanced(9, pad_to=512), "pad_to"),
        (lambda: wb.Balanced(9, oversize="drop"), "oversize"),
        (lambda: wb.Balanced(9, max_shapes=2, oversize="alone"), "max_shapes"),
        (lambda: wb.Balanced(9, max_cost=5), "needs a function"),
        (lambda: wb.Balanced(9, memory="1GB"), "needs a cost model"),
        (lambda: wb.Balanced(9, cost=5), "function of"),
        (lambda: wb.Balanced(9, cost=lambda n: n), r"cost\(n, T, U\)"),
        (lambda: wb.Balanced(9, cost=lambda n, t, u: None, max_cost=1), "must return a number"),
        (lambda: wb.Balanced(9, cost=lambda n, t, u: np.nan, max_cost=1), "must return a number"),
        (lambda: wb.Balanced(9, cost=lambda n, t, u: t / n, max_cost=1), "must not fall"),
        (lambda: wb.plan([1, 2], wb.Balanced(9)), "from_lengths"),
        (lambda: wb.plan(TEXT, 20_000), "wb.Balanced"),
        (lambda: wb.plan(TEXT, RULES[0], world_size=0), "world_size"),
        (lambda: wb.plan(TEXT, RULES[0], seed=-1), "seed"),
        (lambda: wb.plan(TEXT, RULES[0], tail="pad"), "tail policy"),
        (lambda: wb.plan(TEXT, RULES[0], tail="repeat_items"), "needs FixedSize"),
        (lambda: wb.plan(TEXT, RULES[0], start_index=3), "start_index"),
        (lambda: wb.plan(TEXT, RULES[0], stretch=0.9), "stretch"),
        (lambda: wb.plan(TEXT, RULES[0], world_size=2).for_rank(2), "from 0 to 1, got 2"),
        (lambda: wb.plan(TEXT, RULES[0]).min_batches(-5), "budget"),
        (lambda: wb.plan(wb.Corpus.from_lengths([1]), wb.Balanced(9, target_budget=9)), "has none"),
        (lambda: wb.compare(TEXT, {"small": wb.Balanced(5)}), "^small: "),
        (lambda: wb.compare([1, 2], 100), "from_lengths"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()
