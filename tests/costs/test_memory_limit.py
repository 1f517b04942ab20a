"""Batches as large as fit a memory size, and the recommendation built on them."""

import dataclasses

import numpy as np
import pytest

import workbench as wb

GIB = 2**30


@pytest.mark.parametrize("world_size", [1, 8])
def test_every_batch_fits_and_every_item_appears_once(cost, known, speech, world_size):
    plan = wb.plan(speech, wb.Balanced(cost=cost, memory="1GiB"), world_size=world_size)
    assert known.bytes(*plan.shapes.T).max() <= GIB
    assert sorted(plan.batches.flat()) == list(range(len(speech)))


def test_no_batch_could_take_the_next_item(cost, known, speech):
    plan = wb.plan(speech, wb.Balanced(cost=cost, memory=GIB), shuffle=False)
    following = [batch[0] for batch in plan.batches[1:]]
    n, t, u = plan.shapes[:-1].T
    t = np.maximum(t, speech.input_lengths[following])
    u = np.maximum(u, speech.target_lengths[following])
    assert (known.bytes(n + 1, t, u) > GIB).all()


def test_ranks_are_balanced_by_predicted_time(known, speech):
    # Time follows the targets alone, of which the usual cost knows nothing.
    n, t, u = known.shapes.T
    cost = wb.CostModel.fit(known.shapes, 1e-3 * n * u, n * t)
    informed, usual = (
        wb.plan(speech, wb.Balanced(4000, cost=given), world_size=8) for given in (cost, None)
    )
    assert cost.seconds(informed) < 0.9 * cost.seconds(usual)


def test_a_memory_limit_needs_a_cost_model_and_names_what_cannot_fit(cost):
    with pytest.raises(wb.WorkbenchError, match="memory needs a cost model"):
        wb.Balanced(memory="1GiB")
    corpus = wb.Corpus.from_lengths([100, 30_000], ids=["short", "lecture"])
    with pytest.raises(wb.WorkbenchError, match=r"cannot fit memory.*lecture"):
        wb.plan(corpus, wb.Balanced(cost=cost, memory="1GiB"))


def test_a_recommendation_keeps_its_headroom_and_beats_fixed_batches(cost, speech):
    current = wb.FixedSize(4)
    found = wb.recommend(speech, "1GiB", cost=cost, world_size=4, current=current)
    plan = wb.plan(speech, found.strategy, world_size=4)
    assert 0.85 * GIB < found.peak_bytes == cost.peak_bytes(plan) <= 0.9 * GIB
    assert found.seconds == cost.seconds(plan)
    assert found.current_seconds == cost.seconds(wb.plan(speech, current, world_size=4))
    assert found.speedup > 2
    assert f"{found.speedup:.2f}× as long" in repr(found)
    assert (found.limiting_item, found.skipped) == (None, ())


def test_a_present_setting_that_does_not_fit_or_drops_items_is_pointed_out(cost, speech):
    assert "does not fit" in repr(wb.recommend(speech, GIB, cost=cost, current=wb.FixedSize(64)))
    nemo = wb.from_toolkit("nemo", {"batch_size": 2, "max_duration": 20})
    lost = (speech.input_lengths > 2000).sum()
    assert f"leaves out {lost} items" in repr(wb.recommend(speech, GIB, cost=cost, current=nemo))


def test_an_imported_global_batch_is_shared_among_the_ranks_asked_for(cost, speech):
    espnet = wb.from_toolkit("espnet2", {"batch_size": 32})
    found = wb.recommend(speech, GIB, cost=cost, world_size=4, current=espnet)
    shared = wb.plan(speech, dataclasses.replace(espnet, world_size=4), world_size=4)
    assert found.current_peak_bytes == cost.peak_bytes(shared)


@pytest.mark.parametrize(("memory", "skipped"), [("16GiB", ()), ("4GiB", ("lecture",))])
def test_one_long_clip_is_named_as_the_limit_and_shrinks_no_other_batch(cost, memory, skipped):
    ids = [*map(str, range(2000)), "lecture"]
    corpus = wb.Corpus.from_lengths([1000] * 2000 + [30_000], [100] * 2001, ids=ids)
    found = wb.recommend(corpus, memory, cost=cost)
    without = wb.recommend(corpus.select(np.arange(2000)), memory, cost=cost)
    assert (found.limiting_item, found.skipped) == ("lecture", skipped)
    assert "limited by item lecture (30,000 frames" in repr(found)
    assert without.limiting_item is None
    assert found.plan.batches.sizes.max() == without.plan.batches.sizes.max()


def test_a_long_transcript_is_named_as_the_limit_too(cost):
    corpus = wb.Corpus.from_lengths([500] * 300, [50] * 299 + [2000])
    assert wb.recommend(corpus, GIB, cost=cost).limiting_item == "299"


def test_batches_far_beyond_the_measured_shapes_are_pointed_out(cost):
    corpus = wb.Corpus.from_lengths([30] * 5000, [5] * 5000)
    assert "beyond the measured shapes" in repr(wb.recommend(corpus, "8GiB", cost=cost))
    capped = wb.recommend(corpus, "8GiB", cost=cost, max_items=200)
    assert (capped.notes, capped.plan.batches.sizes.max()) == ((), 200)


@pytest.mark.parametrize("toolkit", ["lhotse", "nemo", "espnet2", "speechbrain", "fairseq"])
def test_a_recommendation_still_fits_in_another_toolkit(cost, speech, toolkit):
    found = wb.recommend(speech, GIB, cost=cost, world_size=2)
    export = wb.to_toolkit(found.strategy, speech, toolkit, world_size=2)
    assert GIB / 2 < cost.peak_bytes(export.plan) <= 0.9 * GIB


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"memory": "50MB"}, "holds no item"),
        ({"cost": "tiny-ctc"}, "pass it as model="),
        ({"memory": 24}, "holds no item"),
        ({"cost": None}, "cost must come from wb.profile"),
        ({"headroom": 10}, "headroom must be a number from 0 to 0.9"),
        ({"max_item": 32}, "did you mean 'max_items'"),
        ({"current": 32}, "expected a strategy"),
        ({"corpus": wb.Corpus.from_lengths([5], unit="tokens")}, "measured on frames"),
        ({"corpus": wb.Corpus.from_lengths([])}, "a corpus with items"),
    ],
)
def test_a_bad_request_is_refused_with_the_fix(cost, speech, changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.recommend(**{"corpus": speech, "memory": GIB, "cost": cost} | changes)


def test_a_cost_model_of_a_pretrained_model_refuses_a_corpus_counted_otherwise(cost, speech):
    of_whisper = dataclasses.replace(cost, counted_for="whisper")
    with pytest.raises(wb.WorkbenchError, match=r"plan corpus\.for_model"):
        wb.plan(speech, wb.Balanced(cost=of_whisper, memory=GIB))
    with pytest.raises(wb.WorkbenchError, match=r"plan corpus\.for_model"):
        of_whisper.peak_bytes(wb.plan(speech, wb.Balanced(9000, cost=of_whisper)))


def test_at_another_lfr_inputs_count_as_longer_or_shorter(cost, tmp_path):
    cost.at_lfr((8, 1), measured_at=(4, 3)).save(tmp_path / "cost")
    other = wb.CostModel.load(tmp_path / "cost")
    assert other.lfr == (8, 1) and other.at_lfr((8, 1)) is other
    assert other.bytes_at(5, 100, 30) == pytest.approx(cost.bytes_at(5, 600, 30))
    assert other.seconds_at(5, 100, 30) == pytest.approx(cost.seconds_at(5, 600, 30))
    with pytest.raises(wb.WorkbenchError, match="measured_at"):
        cost.at_lfr((8, 1))


def test_a_recommendation_fits_at_the_lfr_of_its_model(cost, speech):
    options = {"cost": dataclasses.replace(cost, lfr=(1, 2)), "max_items": 999}
    found = wb.recommend(speech, GIB, model={"features": {"lfr": [1, 1]}}, **options)
    assert GIB / 2 < cost.bytes_at(*(found.plan.shapes * [1, 2, 1]).T).max() <= 0.9 * GIB


def test_a_recommendation_leaves_room_for_cuda_and_ddp(cost, speech):
    on_gpu = dataclasses.replace(cost, context_bytes=400 * 2**20, gradient_bytes=100 * 2**20)
    for ranks, aside in ((1, 800), (4, 800 + 100 + 512)):
        advice = wb.recommend(speech, "10GiB", cost=on_gpu, world_size=ranks)
        assert advice.strategy.memory == 9 * 2**30 - aside * 2**20
        assert "is set aside" in repr(advice)
