"""What the notebooks' prose says of the demo data, where no compared output shows it.

There is a function for each notebook, named after it. nbval calls it in the notebook's kernel,
after the last cell, and passes the notebook's variables by the names of its parameters.
"""

import numpy as np

import workbench as wb


def tour(balanced, budget, tuner, run, result):
    assert balanced.metrics()["max_padded"] <= budget
    assert [b.tolist() for b in run.plan.batches] == [b.tolist() for b in tuner.plan.batches]
    assert run.state == "finished" and result.scores["wer"] < 5


def your_corpus(corpus, faulty, cleaned, tokenized, gaps):
    assert set(wb.check(faulty)["id"]) == {"b", "c", "d", "e"} and len(cleaned) == 4
    assert tokenized.target_lengths[0] == len(tokenized.labels(0)) < corpus.target_lengths[0]
    assert not any(gap.any() for gap in gaps)


def padding(corpus, spread, correlation, by_input, batches, budget, table, on_ami, ami, tuner):
    assert spread["padding"]["librispeech"] < 0.25 and spread["padding"]["ami"] > 0.75
    assert correlation > 0.9
    assert by_input["input_padding"] < 0.01 and by_input["target_padding"] > 0.3
    assert (batches["n"] * batches["T"] <= budget).all()
    for figures in (table, on_ami):
        assert (figures.loc[["Adaptive", "FrameSum"], "repeat"] > 0.99).all()
    assert round(len(ami), -3) == 83_000 and on_ami["input_padding"]["Balanced"] < 0.03
    targets = on_ami["target_padding"]
    assert targets["Balanced"] < targets.drop("Balanced").min() / 3
    plain_sort = wb.Balanced(budget, randomness=0, target_weight=0)
    least = wb.plan(corpus, plain_sort, world_size=4).metrics()["input_padding"]
    assert least < tuner.plan.metrics()["input_padding"]


def lfr(corpus, strategy, sizes, attention, lost, batch):
    assert np.ptp(sizes["padding"]) < 0.01 and 1 / 9 <= attention < 1 / 8
    assert lost["as read"].is_monotonic_increasing and lost["as read"].gt(0).idxmax() == 6
    assert lost["in subwords"].sum() < lost["as read"].sum()
    assert set(batch.indices) == set(wb.plan(corpus, strategy)[0])


def planner(corpus, plan, table, by_weight, tightest, limited, max_cost, max_items, static, audit):
    assert np.array_equal(np.sort(plan.batches.flat()), np.arange(len(corpus)))
    assert {len(plan.for_rank(rank)) for rank in range(8)} == {plan.steps}
    assert table["idle"]["Balanced"] < 0.01 and table["idle"]["Bucketed"] > 0.3
    by_randomness = wb.frontier(corpus, 20_000, randomness=[0, 0.5, 1])
    assert by_randomness["repeat"].is_monotonic_decreasing
    assert by_weight["target_padding"].is_monotonic_decreasing
    for figures in (by_randomness, by_weight):
        assert figures["input_padding"].is_monotonic_increasing
    assert len(tightest) == tightest.min_batches()
    worst = wb.plan(corpus, limited).worst()["size"]
    assert worst["n·T²"] <= max_cost and worst["n"] <= max_items
    assert (static["peak"] <= 1).all()
    assert audit["peak"] > 1 and len(set(audit["rank_steps"])) > 1


def token_budgets(table, pools, all_four, subwords, strategy, limit):
    assert table["target_padding"].is_monotonic_increasing
    assert round(table["batches"]["none"] / table["batches"]["global"]) == 2
    assert table["repeat"]["global"] == 1 and (table["peak"] <= 1).all()
    assert pools["input_padding"].is_monotonic_decreasing
    assert pools["target_padding"].min() > table["target_padding"]["global"]
    both_sides = all_four["input_padding"] + all_four["target_padding"]
    assert both_sides["Balanced"] < both_sides["pool"] and all_four["repeat"]["Balanced"] < 0.5
    for batch in wb.Loader(subwords, strategy):
        assert max(batch.inputs.numel(), batch.targets.numel()) <= limit


def training(
    train,
    strategy,
    metrics,
    by_epoch,
    result,
    two,
    rows,
    comparison,
    run,
    half,
    uses,
    runs,
    suspects,
):
    planned = sum(wb.plan(train, strategy, epoch=epoch).steps for epoch in range(4))
    assert metrics["step"].max() == planned < 300
    assert by_epoch["loss"].is_monotonic_decreasing and result.scores["wer"] < 50
    assert len(suspects) == len(train) and suspects["score"].is_monotonic_decreasing
    loss = two.metrics().groupby("epoch")["loss"].mean()
    assert loss.iloc[-1] < loss.iloc[0]
    assert comparison.scores["low"]["wer"] > 0
    assert rows[-1]["step"] == two.metrics()["step"].max()
    assert run.metrics()["ranks"].unique().tolist() == [2, 1] and run.resumed_from == half
    assert (uses == 1).all()
    assert runs["state"].tolist() == ["finished"] * 3


def models(scores, perplexity, searches, german):
    assert (scores["wer"] < 10).all()
    assert max(perplexity.values()) < 7
    assert searches["beam + LM"].scores["wer"] <= searches["greedy"].scores["wer"]
    assert german.scores["bleu"] > 80


def memory(cost, loaded, memory, longest, used, plans, advice, warned):
    assert cost.error["bytes"] < 0.1
    assert cost.bytes_at(5, *longest) <= memory < cost.bytes_at(6, *longest)
    assert max(share.max() for share in used.values()) <= 1
    assert np.median(used["fixed size"]) < 0.9 < np.median(used["Balanced"])
    assert plans["Balanced"].steps < plans["fixed size"].steps
    assert advice.peak_bytes <= 0.9 * memory and advice.seconds < advice.current_seconds
    assert warned.limiting_item == "lecture" and warned.skipped == ("lecture",)
    assert warned.plan.steps == advice.plan.steps
    assert loaded.seconds(advice.plan) == advice.seconds


def toolkits(six, lhotse, table, back):
    assert wb.plan(six, lhotse).metrics()["peak"] == 120 / 50
    assert (table.loc[["SpeechBrain", "fairseq"], "max_padded"] <= 6000).all()
    assert table.loc[["ESPnet2", "fairseq"], "repeat"].min() > 0.9 > table["repeat"]["Lhotse"]
    assert (back["max_padded"] <= 6000).all() and not back["dropped"].any()


def does_it_matter(table, limit, ends):
    """Which strategy ends lowest depends on the processor, so it is said of the saved run alone."""
    assert (table["max_padded"] <= limit).all()
    assert table["mixing"]["sorted"] < table["mixing"]["mixed updates"] < table["mixing"]["packed"]
    assert ends["updates"].idxmin() == "packed"
    assert ends["updates"]["Lhotse"] > 1.4 * ends["updates"]["packed"]
    assert (ends["wer"] < 50).all()


def fine_tuning(plan, packed, run, one_of_each, table, recording, segments):
    assert set(run.plan.shapes[:, 1]) == {3000} and run.plan.strategy == packed.strategy
    assert plan.metrics()["input_padding"] > 0.85 and 5 * len(packed) < len(plan)
    assert "<|0.00|>" in one_of_each[False] and "<|0.00|>" not in one_of_each[True]
    assert all(table[name][1] < table[name][0] for name in ("clips WER", "joined WER"))
    assert len(segments) > 6 and 30 < segments[-1].end <= len(recording) / 16_000


def mixtures(mixed, drawn, plan, repeated, train, valid):
    for name in ("large", "small"):
        assert np.ptp(drawn[mixed.columns["corpus"] == name]) <= 1
    assert plan.metrics()["copies_together"] < repeated.metrics()["copies_together"]
    assert not set(train.columns["speaker"]) & set(valid.columns["speaker"])


def own_loader(audit, before, after, table):
    """Times are left out, since another test may be running beside this."""
    assert after["largest"] <= before["largest"] and after["items"] == before["items"]
    assert table["input_padding"].iloc[0] > 0.4 and table["input_padding"].iloc[1] < 0.2
    assert table["mixing"].iloc[1] < table["mixing"].iloc[0]
    assert audit.notes[0].startswith("Input lengths are from batch['frames']")
