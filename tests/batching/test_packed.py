"""Packed rows keep every guarantee of the planner, and fill as tightly as best-fit-decreasing."""

import bisect

import numpy as np
import pytest
from batching.cases import corpora, lists, seeded
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb

RNG = np.random.default_rng(0)
LENGTHS = {
    "uniform": RNG.integers(1, 3001, 9000),
    "alike": RNG.integers(1000, 2001, 9000),
    "two kinds": np.r_[RNG.normal(200, 30, 9000), RNG.normal(2200, 200, 3000)].astype(int),
    **{n: wb.demo.lengths(n, 20_000).input_lengths for n in ("ami", "librispeech", "commonvoice")},
}


def rows_of(plan):
    return [row for b in range(len(plan)) for row in plan.rows(b)]


def best_fit_decreasing(lengths, room):
    rooms = []
    for length in sorted(lengths.tolist(), reverse=True):
        at = bisect.bisect_left(rooms, length)
        bisect.insort(rooms, (rooms.pop(at) if at < len(rooms) else room) - length)
    return len(rooms)


packings = st.builds(
    wb.Packed,
    st.integers(1, 900),
    st.integers(1, 5),
    gap=st.sampled_from([0, 0, 7]),
    align=st.sampled_from([1, 1, 4]),
    oversize=st.sampled_from(["skip", "alone"]),
    shortest_first=st.sampled_from([0, 0, 1]),
)


@seeded
@given(corpora(), packings, st.integers(1, 9), st.none() | st.integers(1, 900), st.booleans())
def test_caps_hold_and_every_item_appears_once(corpus, strategy, world, most, stretched):
    if corpus.target_lengths is not None:
        strategy = wb.Packed(**vars(strategy) | {"target_length": most})
    stretch, added = 1.1 if stretched else 1, corpus.unit == "tokens"
    plan = wb.plan(corpus, strategy, world_size=world, stretch=stretch)
    align = strategy.align
    inputs = -(-(np.ceil(corpus.input_lengths * stretch) + added) // align) * align
    targets = 0 * inputs if corpus.target_lengths is None else corpus.target_lengths + added
    fits = (inputs <= strategy.row_length) & (targets <= (strategy.target_length or np.inf))
    wanted = np.flatnonzero(fits | (strategy.oversize == "alone"))
    assert sorted(plan.batches.flat()) == wanted.tolist()
    assert len(plan) % world == 0 or len(plan) == len(wanted)
    for b, (n, t, u) in enumerate(plan.shapes):
        rows, gap = plan.rows(b), -(-strategy.gap // align) * align
        assert np.concatenate(rows).tolist() == plan[b].tolist() and len(rows) == n <= strategy.rows
        assert t == max(inputs[row].sum() + gap * (len(row) - 1) for row in rows)
        assert u == max(targets[row].sum() for row in rows)
        within = t <= strategy.row_length and u <= (strategy.target_length or np.inf)
        assert within or (len(plan[b]) == 1 and not fits[plan[b][0]])
    assert all(0 <= plan.metrics()[key] <= 1 for key in ("input_padding", "idle", "mixing"))


@pytest.mark.parametrize(("length", "rows"), [(3000, 7), (5000, 4), (20_000, 1)])
@pytest.mark.parametrize("name", LENGTHS)
def test_rows_are_tight_fresh_mixed_and_even(name, length, rows):
    lengths = LENGTHS[name][LENGTHS[name] <= 3000]
    corpus, strategy = wb.Corpus.from_lengths(lengths), wb.Packed(length, rows)
    plan = wb.plan(corpus, strategy)
    counts = len(rows_of(plan)), best_fit_decreasing(lengths, length)
    ours, theirs = (1 - lengths.sum() / (count * length) for count in counts)
    assert plan.metrics()["input_padding"] <= ours + 1e-9 and ours <= theirs + 0.01
    assert plan.metrics()["repeat"] <= 0.05 and plan.metrics()["mixing"] >= 0.85
    assert wb.plan(corpus, strategy, world_size=8).metrics()["idle"] <= 0.01


@pytest.mark.parametrize("most", [250, 450, 9000])
def test_a_large_corpus_keeps_a_target_cap_and_still_fills_its_rows(most):
    corpus = wb.demo.lengths("ami", 40_000)
    corpus = corpus.select((corpus.input_lengths <= 3000) & (corpus.target_lengths <= 250))
    plan = wb.plan(corpus, wb.Packed(3000, 4, target_length=most))
    assert np.bincount(plan.batches.flat()).tolist() == [1] * len(corpus)
    assert (plan.shapes.max(axis=0) <= (4, 3000, most)).all()
    fewest = max(corpus.input_lengths.sum() / 3000, corpus.target_lengths.sum() / most)
    assert plan.shapes[:, 0].sum() < 1.1 * fewest


def test_a_row_costs_the_sum_of_its_items():
    corpus = wb.Corpus.from_lengths([1500, 750, 750, 3000], [9, 4, 4, 20])
    plan = wb.plan(corpus, wb.Packed(3000), world_size=2)
    assert sorted(plan.rank_costs()[0]) == pytest.approx([3000 + 2 * 1125, 9000])
    assert plan.metrics()["idle"] == pytest.approx(1 - (5250 + 9000) / 18_000)
    assert plan.worst()["size"]["n·T²"] == 3000**2 and plan.min_batches() == 2


def test_added_tokens_are_neither_data_nor_padding():
    corpus = wb.Corpus.from_lengths([3, 3, 3], [1, 1, 1], unit="tokens")
    full, roomy = (wb.plan(corpus, wb.Packed(20, pad_to=(t, None))) for t in (12, 15))
    assert full.shapes.tolist() == [[1, 12, 6]]
    assert full.metrics()["input_padding"] == full.metrics()["target_padding"] == 0
    assert roomy.metrics()["input_padding"] == roomy.to_frame()["input_padding"][0] == 3 / 12


def test_ranks_are_even_in_a_short_epoch_too():
    corpus = wb.demo.lengths("librispeech-dev")
    for strategy in wb.Packed(4000, 5), wb.Packed(20_000):
        metrics = wb.plan(corpus, strategy, world_size=8).metrics()
        assert metrics["steps"] < 15 and metrics["idle"] <= 0.01 and metrics["input_padding"] < 0.01


def test_one_row_is_shared_among_ranks_that_would_have_none():
    plan = wb.plan(wb.Corpus.from_lengths([10] * 12), wb.Packed(500), world_size=4)
    assert plan.shapes.tolist() == [[1, 30, 0]] * 4


def test_a_seed_fixes_the_rows_and_each_epoch_has_others():
    corpus, strategy = wb.demo.lengths("commonvoice", 500), wb.Packed(3000, 2)
    first, again, later = (lists(rows_of(wb.plan(corpus, strategy, epoch=e))) for e in (0, 0, 1))
    assert first == again and len({*map(frozenset, first)} & {*map(frozenset, later)}) < 5


def test_rows_keep_within_a_column():
    corpus = wb.demo.speech()
    rows = rows_of(wb.plan(corpus.select(slice(300)), wb.Packed(4000, 3, within="speaker")))
    assert all(len(set(corpus.columns["speaker"][row])) == 1 for row in rows) and len(rows) < 40


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: wb.Packed(50), r"1 item cannot fit row_length=50.*Raise row_length to 90"),
        (lambda: wb.Packed(99, target_length=9), "needs target lengths"),
        (lambda: wb.Packed(99, within="speaker"), r"no column 'speaker'.*with_columns"),
        (lambda: wb.Packed(99, within=[1, 2]), "must name a column"),
        (lambda: wb.Packed(99, pad_to=(100, None)), "wider than row_length"),
        (lambda: wb.Packed(99, 0), "rows"),
        (lambda: wb.Packed(99, gap=-1), "gap"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.plan(wb.Corpus.from_lengths([10, 90]), make())


def test_a_short_epoch_of_fixed_width_rows_is_dealt_to_all_ranks():
    corpus = wb.Corpus.from_lengths(LENGTHS["ami"].clip(max=3000)[:300])
    plan = wb.plan(corpus, wb.Packed(3000, 4, pad_to=(3000, None)), world_size=8)
    assert sorted(plan.batches.flat().tolist()) == list(range(300))
    assert len(plan.batches) % 8 == 0
    assert set(plan.batches.shapes[:, 1].tolist()) == {3000}
