"""Static shapes: multiples, fixed widths and the best K buckets."""

import itertools

import numpy as np
import pytest
from batching.cases import pairs, seeded
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb


def fewest_cells_by_trying_all(lengths, most, budget, target_budget, multiple):
    """Over every choice of edges, and every row count for each bucket."""
    *inner, top = sorted({t for t, _ in lengths})
    best = np.inf
    for count in range(most):
        for edges in itertools.combinations(inner, count):
            cells = 0
            for low, high in itertools.pairwise([0, *edges, top]):
                targets = [u for t, u in lengths if low < t <= high]
                rows = [
                    n
                    for n in range(multiple, budget // high + 1, multiple)
                    if n * max(targets) <= (target_budget or np.inf)
                ]
                batches = -(-len(targets) // max(rows))
                cells += min(n for n in rows if n * batches >= len(targets)) * batches * high
            best = min(best, cells)
    return best


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 9)), min_size=1, max_size=40),
    st.integers(1, 4),
    st.integers(24, 100),
    st.none() | st.integers(18, 60),
    st.integers(1, 2),
)
def test_bucket_edges_pad_the_least(lengths, most, budget, target_budget, multiple):
    strategy = wb.Balanced(
        budget, target_budget=target_budget, max_shapes=most, round_to=(multiple, 1, 1)
    )
    plan = wb.plan(pairs(lengths), strategy)
    cells = fewest_cells_by_trying_all(lengths, most, budget, target_budget, multiple)
    assert plan.shapes[:, :2].prod(axis=1).sum() == cells
    assert plan.metrics()["input_padding"] == pytest.approx(1 - sum(t for t, _ in lengths) / cells)
    assert plan.metrics()["shapes"] <= most


def test_filler_rows_count_as_padding():
    plan = wb.plan(wb.Corpus.from_lengths([10] * 5), wb.Balanced(30, max_shapes=1))
    assert plan.shapes[:, :2].tolist() == [[3, 10], [3, 10]]
    assert plan.metrics()["input_padding"] == pytest.approx(1 / 6)


def test_more_shapes_never_pad_more():
    corpus = wb.demo.lengths("commonvoice", 3000)
    table = wb.compare(corpus, {str(k): wb.Balanced(20_000, max_shapes=k) for k in (1, 2, 4, 16)})
    assert (np.diff(table["input_padding"]) < 0).all()
    assert table["shapes"].tolist() == [1, 2, 4, 16]


@pytest.mark.parametrize(
    "lengths", [[100] * 500, [*range(95, 105), *range(1495, 1505)] * 25], ids=["equal", "bimodal"]
)
def test_no_bucket_is_empty_and_one_table_compares_settings(lengths):
    corpus = wb.Corpus.from_lengths(lengths)
    plan = wb.plan(corpus, wb.Balanced(20_000, max_shapes=60))
    for batch, (_, edge, _) in zip(plan.batches, plan.shapes, strict=True):
        assert len(batch)
        assert edge in lengths
    table = wb.compare(corpus, 20_000, world_size=2)
    assert {"input_padding", "steps", "peak"} <= set(table)
    assert table.loc["Balanced", "input_padding"] < 0.05


def test_rounding_caps_the_distinct_shapes_within_the_budget():
    corpus = wb.demo.lengths("commonvoice")
    plain = wb.plan(corpus, wb.Balanced(20_000))
    rounded = wb.plan(corpus, wb.Balanced(20_000, round_to=(4, 64, 32)), world_size=8)
    for plan in (plain, rounded):
        assert plan.metrics()["shapes"] == len(set(map(tuple, plan.shapes.tolist())))
    assert rounded.metrics()["shapes"] < plain.metrics()["shapes"] / 4
    assert not (rounded.shapes % (4, 64, 32)).any()
    assert rounded.metrics()["peak"] <= 1


@pytest.mark.parametrize("rule", [wb.Balanced, wb.FrameSum, wb.FixedSize])
def test_fixed_widths_are_checked_when_planning(rule):
    strategy = rule(2000, pad_to=(512, 48))
    plan = wb.plan(pairs([(512, 3), (7, 48), (100, 9)]), strategy)
    assert plan.shapes[:, 1:].tolist() == [[512, 48]]
    for too_long, needs in (((513, 3), 513), ((7, 49), 49)):
        with pytest.raises(wb.WorkbenchError, match=rf"pad_to.*1 \(needs {needs}\)"):
            wb.plan(pairs([(5, 5), too_long]), strategy)


def test_the_budget_counts_fixed_widths():
    plan = wb.plan(pairs([(10, 2)] * 9), wb.Balanced(2000, pad_to=(512, None), randomness=0))
    assert plan.shapes.tolist() == [[3, 512, 2]] * 3


def test_a_length_filter_looks_at_lengths_not_padded_widths():
    strategy = wb.FixedSize(4, max_length=100, pad_to=(512, 48))
    plan = wb.plan(pairs([(100, 5), (101, 5)]), strategy, stretch=1.2)
    assert plan.batches[0].tolist() == [0]


def test_shapes_that_cannot_hold_both_sides_are_refused():
    strategy = wb.Balanced(cost=lambda n, t, u: n * t * u, max_cost=200, max_shapes=1)
    with pytest.raises(wb.WorkbenchError, match="raise max_shapes"):
        wb.plan(pairs([(100, 1), (1, 100)]), strategy)


def test_too_many_distinct_lengths_ask_for_rounding():
    corpus = wb.Corpus.from_lengths(np.arange(1, 30_000))
    with pytest.raises(wb.WorkbenchError, match="round_to"):
        wb.plan(corpus, wb.Balanced(10**6, max_shapes=4))
