"""Caps, oversize items and tails: the ways in which other samplers have failed their users."""

import functools
import itertools
import pickle

import numpy as np
import pytest
from batching.cases import attention, lists, pairs, transducer

import workbench as wb


def test_one_long_clip_does_not_pad_a_batch_past_the_budget():
    corpus = wb.Corpus.from_lengths([100] * 5 + [2000])
    for seed, randomness in itertools.product(range(20), (0, 0.4, 1)):
        plan = wb.plan(corpus, wb.Balanced(5000, randomness=randomness), seed=seed)
        assert max(len(b) * corpus.input_lengths[b].max() for b in plan.batches) <= 5000


def test_the_soft_frame_rule_shows_its_overshoot_and_the_cap_has_none():
    corpus = wb.Corpus.from_lengths([99, 99])
    assert wb.plan(corpus, wb.FrameSum(100)).metrics()["peak"] == 1.98
    assert wb.plan(corpus, wb.Balanced(100)).metrics()["peak"] == 0.99


@pytest.mark.parametrize(
    "cap", [{"target_budget": 3000}, {"cost": transducer, "max_cost": 1_500_000}], ids=["U", "TU"]
)
def test_a_long_transcript_is_named_and_isolated(cap):
    corpus = pairs([(500, 60)] * 50 + [(500, 2000)] + [(500, 60)] * 49)
    assert wb.plan(corpus, wb.Adaptive(40, 800, 150)).shapes[:, ::2].prod(axis=1).max() > 3000
    for seed in range(10):
        assert [50] in lists(wb.plan(corpus, wb.Balanced(20_000, **cap), seed=seed).batches)
    plan = wb.plan(corpus, wb.Balanced(20_000))
    worst = plan.worst().loc["n·T·U"]
    assert worst["U"] == 2000
    assert 50 in plan.batches[worst["batch"]]


def test_a_count_cap_tames_the_batch_of_the_shortest_clips():
    corpus = wb.Corpus.from_lengths([30] * 10_000)
    assert wb.plan(corpus, wb.Balanced(60_000)).worst().loc["n", "n"] == 2000
    capped = wb.plan(corpus, wb.Balanced(60_000, max_items=256))
    assert capped.worst().loc["n", "n"] == 256
    assert next(iter(capped.closed_by())) == "max_items"


@pytest.mark.parametrize("extra", [{}, {"target_budget": 10**6}], ids=["strips", "one by one"])
def test_the_plan_says_which_limit_closed_what_share(extra):
    corpus = pairs([(9, 9)] * 640 + [(99, 9)] * 240, "tokens")
    strategy = wb.Balanced(
        1000, max_items=64, round_to=(8, 1, 1), randomness=0, target_weight=0, **extra
    )
    plan = wb.plan(corpus, strategy)
    shares = plan.closed_by()
    assert shares["budget"] == 30 / 40
    assert shares["max_items"] + shares.get("leftover", 0) == pytest.approx(10 / 40)
    assert shares["max_items"] >= 9 / 40
    assert "closed by: budget 75.0%, max_items" in repr(plan)


def test_worst_batches_cover_every_measure_and_epoch():
    corpus, strategy = wb.demo.lengths("ami", 2000), wb.Balanced(20_000, randomness=0.8)
    worst = wb.plan(corpus, strategy, world_size=2).worst(epochs=4)
    plans = [wb.plan(corpus, strategy, world_size=2, epoch=epoch) for epoch in range(4)]
    measures = {"n·T": (1, 1, 0), "n·T²": (1, 2, 0), "n·T·U": (1, 1, 1), "n": (1, 0, 0)}
    assert list(worst.index) == list(measures)
    for name, powers in measures.items():
        sizes, row = [(plan.shapes**powers).prod(axis=1) for plan in plans], worst.loc[name]
        assert row["size"] == sizes[row["epoch"]][row["batch"]] == max(map(max, sizes))
        assert int(row["longest"]) in plans[row["epoch"]].batches[row["batch"]]
        assert corpus.input_lengths[int(row["longest"])] == row["T"]


def test_a_memory_cap_holds_by_the_cost_model():
    shapes = np.array(list(itertools.product((1, 8, 64), (100, 1000, 4000), (10, 100))))
    n, t, _ = shapes.T
    model = wb.CostModel.fit(shapes, 1e-5 * n * t, 1e6 + 4 * n * t * t)
    corpus = wb.demo.lengths("commonvoice", 2000)
    plan = wb.plan(corpus, wb.Balanced(cost=model, memory="100MB"), world_size=4)
    assert 50e6 < model.bytes_at(*plan.shapes.T).max() <= 100e6
    assert next(iter(plan.closed_by())) == "memory"


def test_ranks_are_balanced_by_the_users_cost():
    def by_targets(n, t, u):
        return n * u * u

    def idle(**options):
        plan = wb.plan(corpus, wb.Balanced(20_000, **options), world_size=4)
        costs = by_targets(*plan.shapes.T).reshape(-1, 4)
        return 1 - costs.mean(axis=1).sum() / costs.max(axis=1).sum()

    corpus = wb.demo.lengths("commonvoice")
    assert idle(cost=by_targets) < idle() / 4


def test_room_is_left_for_stretching():
    plan = wb.plan(wb.Corpus.from_lengths([100] * 18), wb.Balanced(1000, randomness=0), stretch=1.1)
    assert max(map(len, plan.batches)) == 9


CLIPS = wb.Corpus.from_lengths([50, 29_000, 60], [5, 900, 6], ids=["a", "lecture", "b"])
LIMITED = [
    (functools.partial(wb.Balanced, 2000), "budget"),
    (functools.partial(wb.Balanced, 10**6, target_budget=100), "target_budget"),
    (functools.partial(wb.Balanced, cost=attention, max_cost=10**6), "max_cost"),
    (functools.partial(wb.TokenBudget, 2000), "max_tokens"),
    (functools.partial(wb.TokenBudget, 2000, sort="none"), "max_tokens"),
    (functools.partial(wb.Bucketed, [100], [4]), "the last edge"),
]


@pytest.mark.parametrize(("make", "limit"), LIMITED)
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [0, 2, 1]])
def test_an_oversize_item_is_reported_with_the_choices_wherever_it_stands(make, limit, order):
    corpus, at = CLIPS.select(order), order.index(1)
    with pytest.raises(wb.WorkbenchError, match=rf"lecture \(needs .*Raise {limit}.*skip.*alone"):
        wb.plan(corpus, make())
    skipped = wb.plan(corpus, make(oversize="skip"))
    assert at not in itertools.chain(*lists(skipped.batches))
    assert skipped.metrics()["dropped"] == 1
    assert "items dropped: 1" in repr(skipped)
    alone = wb.plan(corpus, make(oversize="alone"))
    assert [at] in lists(alone.batches)
    assert alone.metrics()["dropped"] == 0
    assert "oversize" in alone.closed_by()


def test_the_mark_of_text_counts_against_the_budget():
    with pytest.raises(wb.WorkbenchError, match="Raise budget to 11"):
        wb.plan(wb.Corpus.from_lengths([10], unit="tokens"), wb.Balanced(10))


def test_three_items_on_four_ranks_leave_one_empty_batch():
    plan = wb.plan(wb.Corpus.from_lengths([5, 6, 7]), wb.Balanced(100), world_size=4)
    assert sorted(lists(plan.for_rank(rank)) for rank in range(4)) == [[[]], [[0]], [[1]], [[2]]]
    assert (plan.metrics()["dropped"], plan.metrics()["repeated"]) == (0, 0)


@pytest.mark.parametrize(
    ("tail", "steps", "dropped", "repeated", "empty"),
    [
        ("split", 2, 0, 0, 0),
        ("empty", 2, 0, 0, 3),
        ("drop", 1, 2, 0, 0),
        ("repeat_batch", 2, 0, 6, 0),
        ("repeat_items", 2, 0, 2, 0),
    ],
)
def test_each_tail_policy_reports_its_cost(tail, steps, dropped, repeated, empty):
    strategies = [wb.FixedSize(2)] + [wb.Balanced(20, randomness=0)] * (tail != "repeat_items")
    for strategy in strategies:
        plan = wb.plan(wb.Corpus.from_lengths([10] * 10), strategy, world_size=4, tail=tail)
        metrics = plan.metrics()
        assert [metrics[key] for key in ("steps", "dropped", "repeated")] == [
            steps,
            dropped,
            repeated,
        ]
        assert sum(not len(b) for rank in range(4) for b in plan.for_rank(rank)) == empty


def test_a_strategy_survives_pickling_after_use():
    strategy = wb.Balanced(200, cost=attention, max_cost=10**5)
    corpus = wb.Corpus.from_lengths(range(50))
    before = lists(wb.plan(corpus, strategy).batches)
    assert lists(wb.plan(corpus, pickle.loads(pickle.dumps(strategy))).batches) == before


def test_a_repr_holds_no_address():
    strategy = wb.Balanced(200, cost=functools.partial(attention))
    assert repr(strategy) == "Balanced(200, cost=partial)"
