"""Each stage of a plan can be replaced, and the guarantees of the others hold."""

import dataclasses

import numpy as np
from batching.cases import lists

import workbench as wb
from workbench.batching.batches import Batches

CORPUS = wb.demo.lengths("ami", 301)


def test_a_row_is_one_item_by_default():
    plan = wb.plan(CORPUS, wb.Balanced(2000, oversize="alone"), world_size=3)
    for b, batch in enumerate(plan.batches):
        assert lists(plan.rows(b)) == batch[:, None].tolist()


def test_a_corpus_chooses_each_epoch_s_items():
    class Thirds(wb.Corpus):
        def draw(self, seed, epoch, among=None):
            return np.repeat(np.arange(epoch % 3, len(self), 3), 2)

    corpus = Thirds(table=CORPUS.table)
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

        def deal(self, batches, items, world, tail, rng):
            return batches.take(np.argsort(batches.shapes[:, 1]))

    plan = wb.plan(CORPUS, ShortestFirst(1))
    assert plan.shapes[:, 1].tolist() == sorted(CORPUS.input_lengths)
    assert plan.closed_by() == {"a reason of some length": 1}
