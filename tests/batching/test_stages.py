"""Each stage of a plan can be replaced, and the guarantees of the others hold."""

import dataclasses

import numpy as np
import pytest
from batching.cases import lists

import workbench as wb
from workbench.batching.batches import Batches, Rows
from workbench.batching.sorting import split_runs

CORPUS = wb.demo.lengths("ami", 301)


@dataclasses.dataclass(frozen=True, repr=False)
class Threes(wb.FixedSize):
    def pack(self, items, rng):
        order, (sizes, _) = (
            rng.permutation(len(items)),
            split_runs(np.array([len(items)]), np.array([3])),
        )
        return Rows(items.joined(order, sizes), (order, sizes))


def test_a_row_is_one_item_by_default():
    plan = wb.plan(CORPUS, wb.Balanced(2000, oversize="alone"), world_size=3)
    for b, batch in enumerate(plan.batches):
        assert lists(plan.rows(b)) == batch[:, None].tolist()


@pytest.mark.parametrize(
    "options", [{}, {"max_length": 900}, {"pad_to": (900, None), "oversize": "alone"}], ids=str
)
def test_packed_rows_stay_whole_through_filtering_and_dealing(options):
    plan = wb.plan(CORPUS, Threes(8, **options), world_size=5)
    kept = np.flatnonzero(CORPUS.input_lengths <= options.get("max_length", np.inf))
    assert sorted(plan.batches.flat()) == kept.tolist() and len(plan) % 5 == 0
    for b, (n, t, _) in enumerate(plan.shapes):
        rows = plan.rows(b)
        assert np.concatenate(rows).tolist() == plan[b].tolist() and len(rows) == n
        assert max(CORPUS.input_lengths[row].sum() for row in rows) <= t
    sizes = [len(row) for b in range(len(plan)) for row in plan.rows(b)]
    assert sizes.count(3) >= np.count_nonzero(CORPUS.input_lengths <= 900) // 3


def test_packing_leaves_the_random_numbers_of_forming_alone():
    @dataclasses.dataclass(frozen=True, repr=False)
    class Drawing(wb.FixedSize):
        def pack(self, items, rng):
            rng.permutation(len(items))
            return Rows(items)

    assert lists(wb.plan(CORPUS, Drawing(8)).batches) == lists(
        wb.plan(CORPUS, wb.FixedSize(8)).batches
    )


def test_a_corpus_chooses_each_epoch_s_items():
    class Thirds(wb.Corpus):
        def draw(self, seed, epoch):
            return np.repeat(np.arange(epoch % 3, len(self), 3), 2)

    corpus = Thirds(input_lengths=CORPUS.input_lengths)
    plan = wb.plan(corpus, wb.Balanced(1000, oversize="skip"), epoch=1, world_size=2)
    wanted = [i for i in corpus.draw(0, 1) if corpus.input_lengths[i] <= 1000]
    assert sorted(plan.batches.flat()) == wanted


def test_a_strategy_deals_its_own_batches_and_names_what_closed_them():
    @dataclasses.dataclass(frozen=True, repr=False)
    class ShortestFirst(wb.FixedSize):
        def form(self, items, rng):
            return Batches.cut(
                items, range(len(items)), [1] * len(items), "a reason of some length"
            )

        def deal(self, batches, rows, world, tail, rng):
            return batches.take(np.argsort(batches.shapes[:, 1]))

    plan = wb.plan(CORPUS, ShortestFirst(1))
    assert plan.shapes[:, 1].tolist() == sorted(CORPUS.input_lengths)
    assert plan.closed_by() == {"a reason of some length": 1}


def test_the_loader_refuses_rows_that_its_collator_would_take_apart():
    with pytest.raises(wb.WorkbenchError, match="several items in a row"):
        wb.Loader(wb.demo.speech("test"), Threes(4))
