"""The metrics against their definitions, for our plans and for anyone's sampler."""

import itertools

import numpy as np
import pytest
from batching.cases import corpora, lists, pairs, seeded
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb


def by_definition(corpus, ranks, following, budget):
    def cost(t):
        return t * (1 + t / 1500)

    def padding(side):
        cells = sum(len(b) * side[b].max() for b in batches)
        return 1 - sum(side[b].sum() for b in batches) / cells if cells else 0

    def mates(ranks):
        batches = itertools.chain(*ranks)
        return {pair for b in batches for pair in itertools.combinations(sorted(b), 2)}

    def mixing():
        logs = np.log(inputs.clip(1))
        updates = [logs[[*itertools.chain(*step)]] for step in zip(*ranks, strict=True)]
        within = sum(len(x) * x.var() for x in updates)
        return within / (len(logs) * logs.var()) if len(set(logs)) > 1 else 1

    inputs, targets = corpus.input_lengths, corpus.target_lengths
    batches = [batch for rank in ranks for batch in rank if batch]
    costs = np.array([[len(b) * cost(inputs[b].max(initial=0)) for b in rank] for rank in ranks])
    slowest, now = costs.max(axis=0).sum(), mates(ranks)
    widest = max(
        (len(b) * (inputs[b].max() + (corpus.unit == "tokens")) for b in batches), default=0
    )
    return {
        "input_padding": padding(inputs),
        "target_padding": None if targets is None else padding(targets),
        "peak": widest / budget,
        "max_padded": widest,
        "repeat": len(now & mates(following)) / len(now) if now else 0,
        "idle": 1 - costs.mean(axis=0).sum() / slowest if slowest else 0,
        "waste": 1 - cost(inputs).sum() / (len(ranks) * slowest) if slowest else 0,
        "batches": len(batches),
        "steps": len(ranks[0]),
        "shapes": len(
            {(len(b), inputs[b].max(), 0 if targets is None else targets[b].max()) for b in batches}
        ),
        "dropped": 0,
        "repeated": 0,
        "copies_together": 0,
        "mixing": mixing(),
    }


@seeded
@given(corpora(most=150), st.sampled_from([wb.Balanced, wb.FrameSum]), st.integers(1, 5))
def test_plan_and_audit_follow_the_definitions(corpus, rule, world):
    plans = [wb.plan(corpus, rule(900), world_size=world, epoch=epoch) for epoch in (0, 1)]
    now, following = ([lists(plan.for_rank(r)) for r in range(world)] for plan in plans)
    expected = by_definition(corpus, now, following, 900)
    assert plans[0].metrics() == pytest.approx(expected, abs=1e-9)
    audited = wb.audit(corpus, now, budget=900, next_epoch=following)
    assert {key: audited[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_repeat_is_one_for_sorted_batches_and_far_lower_for_buckets():
    corpus = wb.demo.lengths("commonvoice", 5000)
    buckets = wb.Bucketed([300, 500, 700, 5000], [32, 32, 16, 4])
    table = wb.compare(corpus, {"sorted": wb.FrameSum(20_000), "buckets": buckets})
    assert table.loc["sorted", "repeat"] == 1
    assert table.loc["buckets", "repeat"] < 0.05
    assert table.loc["sorted", "input_padding"] < table.loc["buckets", "input_padding"]


def test_a_frame_has_a_row_for_each_batch():
    corpus = pairs([(100, 10), (50, 10), (40, 8), (40, 2)])
    strategy = wb.Balanced(200, max_items=2, randomness=0, target_weight=0)
    frame = wb.plan(corpus, strategy, world_size=2, shuffle=False).to_frame()
    assert frame[["step", "rank", "n", "T", "U"]].values.tolist() == [
        [0, 0, 2, 100, 10],
        [0, 1, 2, 40, 8],
    ]
    assert frame["input_padding"].tolist() == [0.25, 0]
    assert frame["target_padding"].tolist() == [0, 0.375]
    assert frame["closed_by"].tolist() == ["budget", "max_items"]


def test_a_comparisons_csv_holds_no_formula():
    table = wb.compare(pairs([(5, 5)]), {"=SUM(A1)": wb.FixedSize(1)})
    assert table.to_csv().splitlines()[1].startswith("'=SUM(A1),")


CORPUS = wb.Corpus.from_lengths([100, 100, 100, 2000, 50], ids=list("abcde"))


def test_audit_reports_overshoot_lost_and_repeated_items_and_a_hang():
    found = wb.audit(CORPUS, [[[0, 3], [1]], [[1, 2]]], budget=2000)
    assert (found["overshoot"], found["peak"], found["rank_steps"]) == (1, 2, [2, 1])
    assert (found["dropped"], found["repeated"], found["repeat"]) == (1, 1, None)
    over, lost, repeated, hang = found["problems"]
    assert "4,000 padded frames" in over
    assert lost.endswith("lost (never appear): e")
    assert repeated.endswith("repeated: b")
    assert "(2, 1)" in hang
    assert "hang" in hang


def test_audit_takes_ids_arrays_and_generators():
    expected = wb.audit(CORPUS, [[[0, 1, 2], [3, 4]]])
    assert (expected["problems"], expected["peak"]) == ([], None)
    assert wb.audit(CORPUS, [[("a", "b", "c"), ("d", "e")]]) == expected
    assert wb.audit(CORPUS, (iter([np.arange(3), range(3, 5)]) for _ in "r")) == expected


def test_audit_reads_no_item_of_a_dataloader_and_sees_its_repeats():
    from torch.utils.data import DataLoader, Dataset, DistributedSampler

    class Unreadable(Dataset):
        def __len__(self):
            return len(CORPUS)

    data = Unreadable()
    ranks = [DataLoader(data, 2, sampler=DistributedSampler(data, 2, rank)) for rank in (0, 1)]
    found = wb.audit(CORPUS, ranks)
    assert (found["repeated"], found["dropped"], found["rank_steps"]) == (1, 0, [2, 2])
    with pytest.raises(wb.WorkbenchError, match=r"\[sampler\]"):
        wb.audit(CORPUS, ranks[0])


def test_audit_takes_a_lhotse_sampler():
    lhotse = pytest.importorskip("lhotse")
    cuts = lhotse.CutSet.from_cuts(
        lhotse.MonoCut(name, 0, frames / 100, 0)
        for name, frames in zip("abcde", CORPUS.input_lengths.tolist(), strict=True)
    )
    found = wb.audit(CORPUS, [lhotse.dataset.SimpleCutSampler(cuts, max_cuts=4)], budget=5000)
    assert (found["peak"], found["dropped"]) == (8000 / 5000, 0)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([], "one sampler for each rank"),
        (5, "one sampler for each rank"),
        ([0, 1], "one sampler for each rank"),
        ([[0, 1], [2]], r"\[sampler\]"),
        ([[[0, 5]]], "index 5 is not in a corpus of 5"),
        ([[[-1]]], "index -1"),
        ([[["z"]]], "not in lengths: z"),
        ([[[0.5]]], "indices or ids"),
        ([[[[0], [1, 2]]]], "indices or ids"),
    ],
)
def test_audit_names_what_it_cannot_read(ranks, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.audit(CORPUS, ranks)
