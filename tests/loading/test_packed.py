"""What a loader and a sampler give under `Packed` and `mix_updates`."""

import numpy as np
import pytest
import torch
import toys
from torch.utils.data import DataLoader

import workbench as wb


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return wb.read(toys.write_speech(tmp_path_factory.mktemp("speech"), items=60))


def items(batch, side=""):
    """Each item's values, found by the batch's own description."""
    values, ids = batch.targets if side else batch.inputs, getattr(batch, f"{side}segment_ids")
    ends = getattr(batch, f"{side}cu_seqlens")
    found = values[ids > 0].tensor_split(ends[1:-1].long())
    positions = getattr(batch, f"{side}position_ids")[ids > 0]
    assert positions.tolist() == [at for x in found for at in range(len(x))]
    assert ends.dtype == torch.int32 and getattr(batch, f"{side}max_seqlen") == max(map(len, found))
    assert getattr(batch, f"{side or 'input_'}lengths").tolist() == (ids > 0).sum(1).tolist()
    return found


@pytest.mark.parametrize(
    ("options", "lfr"),
    [
        ({}, (1, 1)),
        ({}, (4, 3)),
        ({"gap": 5, "align": 4}, (7, 6)),
        ({"pad_to": (150, 99)}, (2, 2)),
    ],
)
def test_rows_hold_each_item_s_own_features_within_the_cap(speech, options, lfr):
    loader = wb.Loader(speech, wb.Packed(150, 2, target_length=99, **options), lfr=lfr)
    plan, step = loader.plan, lfr[1]
    for b, batch in enumerate(loader):
        rows, width = batch.inputs.shape[:2]
        assert (rows, width * step, batch.targets.shape[1]) == tuple(plan.shapes[b])
        assert width * step <= 150 and batch.indices.tolist() == plan[b].tolist()
        assert batch.segment_ids.amax(1).tolist() == [len(row) for row in plan.rows(b)]
        for i, x, y in zip(batch.indices, items(batch), items(batch, "target_"), strict=True):
            np.testing.assert_array_equal(x, wb.lfr(speech.features(i), *lfr))
            assert y.tolist() == speech.labels(i).tolist()
        assert not batch.inputs[batch.segment_ids == 0].any()
        assert (batch.targets[batch.target_segment_ids == 0] == -1).all()
        starts = ((batch.position_ids == 0) & (batch.segment_ids > 0)).nonzero()[:, 1]
        assert not (starts * step % options.get("align", 1)).any()


def test_stretching_stays_within_the_row(speech):
    loader = wb.Loader(speech, wb.Packed(150, 2), augment=wb.Augment(stretch=1.3), lfr=(3, 3))
    assert 40 <= max(batch.inputs.shape[1] for batch in loader) <= 50


def test_each_sentence_brings_its_own_bos_and_eos():
    corpus = wb.demo.translation("test")
    loader, ids = wb.Loader(corpus, wb.Packed(90, 3, target_length=80)), corpus.tokenizer
    for b, batch in enumerate(loader):
        assert (*batch.inputs.shape, batch.targets.shape[1]) == tuple(loader.plan.shapes[b])
        for i, x, y in zip(batch.indices, items(batch), items(batch, "target_"), strict=True):
            assert x.tolist() == [*corpus.features(i), ids.eos]
            assert y[:, 0].tolist() == [*corpus.labels(i), ids.eos]
        starts = (batch.target_position_ids == 0) & (batch.target_segment_ids > 0)
        assert torch.equal(batch.decoder_inputs == ids.bos, starts)


@pytest.mark.parametrize(
    "strategy", [wb.Packed(90), wb.Packed(60, 2), wb.Balanced(90, mix_updates=2)], ids=repr
)
@pytest.mark.parametrize("worlds", [(1, 3), (4, 2), (3, 3)], ids=str)
def test_a_resume_on_any_number_of_ranks_sees_each_item_once(speech, strategy, worlds):
    seen, state = [], None
    for world, steps in zip(worlds, (2, 99), strict=True):
        loaders = [wb.Loader(speech, strategy, rank=r, world_size=world) for r in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += [
                i for _, batch in zip(range(steps), loader, strict=False) for i in batch.indices
            ]
        assert len({loader.steps_done for loader in loaders}) == 1
        state = loaders[0].state_dict()
    assert sorted(seen) == list(range(60))


def test_a_bad_item_leaves_its_row_and_a_rank_may_have_none(speech):
    def spoilt(x):
        return x * np.nan if len(x) == 30 else x

    bad = {}
    loader = wb.Loader(speech, wb.Packed(150, 2), normalize=spoilt, on_bad_item=bad.__setitem__)
    kept = [len(x) for batch in loader for x in items(batch)]
    assert sorted(bad) == np.flatnonzero(speech.input_lengths == 30).tolist()
    assert sorted(kept) == sorted(speech.input_lengths[speech.input_lengths != 30])
    (empty,) = wb.Loader(speech.select([0]), wb.Packed(150), rank=1, world_size=2)
    assert empty.inputs.shape == (0, 0, 6) and empty.cu_seqlens.tolist() == [0]


def test_an_audit_sees_the_rows_of_a_loader_and_of_a_sampler_s_lists(speech):
    loader, sampler = (kind(speech, wb.Packed(150, 2)) for kind in (wb.Loader, wb.Sampler))
    for source in loader, list(sampler):
        found = wb.audit(speech, [source], budget=300)
        assert found["input_padding"] == loader.plan.metrics()["input_padding"]
        assert not found["problems"]


def test_waveforms_are_not_packed():
    with pytest.raises(wb.WorkbenchError, match=r"several items in a row.*mix_updates"):
        wb.Loader(wb.demo.speech("test"), wb.Packed(4000), collation="waveform")


def rows_of(samples):
    return list(samples), samples.rows


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_function_of_one_s_own_gets_the_rows(speech, workers):
    sampler, names = wb.Sampler(speech, wb.Packed(150, 2), rank=1, world_size=2), speech.ids
    options = {"batch_sampler": sampler, "collate_fn": rows_of, "num_workers": workers}
    found = list(DataLoader(sampler.with_rows(names.tolist()), **options))
    assert len(found) == len(sampler) > 1
    for b, indices, (flat, rows) in zip(range(1, 99, 2), sampler, found, strict=False):
        assert indices.rows == [row.tolist() for row in sampler.plan.rows(b)]
        assert (flat, rows) == (names[indices].tolist(), [names[r].tolist() for r in indices.rows])
