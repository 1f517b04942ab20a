"""The tensors that a Loader emits: the recipes' vectors, and the caps."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from batching.cases import balanced, broken_caps, corpora, pairs, seeded, vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from loading.made import loadable, of_matrices, speech

import workbench as wb
from workbench.loading import collators
from workbench.text.tokenizer import SpecialIds


def rows(values, dtype=np.int64):
    return [np.array(row, dtype) for row in values]


def test_speech_vectors_with_snug_and_fixed_widths():
    for params, case, expected in vectors("speech_collate"):
        labels = [list(map(int, tokens.split())) for tokens in case["tokenid"]]
        corpus, lfr = of_matrices(case["features"], labels), (params["m"], params["n"])
        for pad_to in (None, (512 * params["n"], 48)):
            strategy = wb.FixedSize(99, shuffle_items=False, pad_to=pad_to)
            warns = pytest.warns(wb.WorkbenchWarning, match="empty transcript")
            with contextlib.nullcontext() if all(labels) else warns:
                (batch,) = wb.Loader(corpus, strategy, lfr=lfr)
            xs, ys = np.array(expected["xs_pad"]), np.array(expected["ys_pad"])
            if pad_to:
                assert list(batch.inputs.shape) == expected["fixed_xs_shape"]
                assert list(batch.targets.shape) == expected["fixed_ys_shape"]
                xs = np.pad(xs, [(0, 0), (0, 512 - xs.shape[1]), (0, 0)])
                ys = np.pad(ys, [(0, 0), (0, 48 - ys.shape[1])], constant_values=-1)
            assert batch.indices.tolist() == expected["order"]
            assert batch.input_lengths.tolist() == expected["ilens"]
            assert (batch.inputs.tolist(), batch.targets.tolist()) == (xs.tolist(), ys.tolist())
            assert batch.inputs.dtype == torch.float32
            assert batch.targets.dtype == batch.input_lengths.dtype == torch.int64


def test_waveform_vectors():
    for _, case, expected in vectors("waveform_collate"):
        audio, labels = rows(case["audio"], np.float32), rows(case["labels"])
        batch = collators.WaveformCollator()(np.arange(len(audio)), audio, labels)
        assert expected == {
            "audio": batch.inputs.tolist(),
            "labels": batch.targets.tolist(),
            "audio_lengths": batch.input_lengths.tolist(),
            "label_lengths": batch.target_lengths.tolist(),
        }


@pytest.mark.parametrize("name", ["mt_train_collate", "mt_infer_collate"])
def test_translation_vectors(name):
    for params, case, expected in vectors(name):
        sources, targets = map(rows, zip(*case["pairs"], strict=True))
        ids = SpecialIds(params["bos_idx"], params["eos_idx"], params["pad_idx"])
        batch = collators.TranslationCollator(ids, ids)(np.arange(len(sources)), sources, targets)
        tensors = {"src": batch.inputs, "trg": batch.decoder_inputs, "label": batch.targets}
        assert {key: tensors[key].tolist() for key in expected} == expected
        assert {tensor.dtype for tensor in tensors.values()} == {torch.int64}
        assert batch.input_lengths.tolist() == [len(source) + 1 for source in sources]


def test_language_model_vectors():
    for _, case, expected in vectors("lm_collate"):
        batch = collators.LanguageModelCollator()(
            np.arange(len(case["tokens"])), rows(case["tokens"])
        )
        assert expected == {
            "inputs": batch.inputs.tolist(),
            "lengths": batch.input_lengths.tolist(),
            "targets": batch.targets.tolist(),
        }


def test_translation_pads_with_an_id_of_its_own():
    corpus = wb.demo.translation("test")
    batch, tokenizer = next(iter(wb.Loader(corpus, wb.FixedSize(16)))), corpus.tokenizer
    assert len({tokenizer.bos, tokenizer.eos, tokenizer.pad}) == 3
    assert (batch.decoder_inputs != tokenizer.pad).sum(1).tolist() == batch.target_lengths.tolist()
    texts = [tokenizer.decode(row) for row in batch.targets[..., 0]]
    assert texts == corpus.texts[batch.indices].tolist()


@settings(seeded, max_examples=200)
@given(st.data(), corpora(most=60, longest=40), st.integers(1, 4))
def test_emitted_tensors_obey_every_cap_and_hold_every_item(data, lengths, world):
    corpus, strategy = loadable(lengths), data.draw(balanced(lengths))
    shapes, seen = set(), []
    for rank in range(world):
        loader = wb.Loader(corpus, strategy, rank=rank, world_size=world, keep_empty=True)
        batches = list(loader)
        assert len(batches) == len(loader) == loader.plan.steps
        for step, batch in enumerate(batches):
            (n, t), u, real = batch.inputs.shape[:2], batch.targets.shape[1], len(batch.indices)
            if corpus.unit == "tokens" and corpus.target_lengths is None:
                t, u = u, 0  # a language model's targets are its inputs with the end
            assert not broken_caps(strategy, n, t, u)
            assert not real or [n, t, u] == loader.plan.shapes[step * world + rank].tolist()
            assert batch.input_lengths[real:].sum() == batch.target_lengths[real:].sum() == 0
            shapes.add((batch.inputs.shape, batch.targets.shape))
            seen += batch.indices.tolist()
    assert sorted(seen) == list(range(len(corpus)))
    assert len(shapes) <= (strategy.max_shapes or len(shapes))


@pytest.mark.parametrize("options", [{"lfr": (4, 3)}, {"collation": "waveform"}], ids=str)
def test_audio_comes_in_at_most_k_shapes(options):
    corpus = wb.demo.speech("test").select(slice(40))
    batches = list(wb.Loader(corpus, wb.Balanced(3000, max_shapes=2), **options))
    assert len({(batch.inputs.shape, batch.targets.shape) for batch in batches}) == 2


@pytest.mark.parametrize("max_shapes", [None, 2])
def test_stretched_inputs_stay_within_the_budget(max_shapes):
    corpus, strategy = speech(200), wb.Balanced(400, max_shapes=max_shapes)
    batches = list(wb.Loader(corpus, strategy, augment=wb.Augment(stretch=1.3)))
    assert max(batch.inputs[..., 0].numel() for batch in batches) <= 400
    assert any((b.input_lengths[0] > corpus.input_lengths[b.indices[0]]) for b in batches)
    assert len({b.inputs.shape for b in batches}) <= (max_shapes or len(batches))


def test_rows_belong_to_their_indices_and_outlive_later_batches():
    corpus = speech()
    for batch in list(wb.Loader(corpus, wb.Balanced(400, round_to=(2, 8, 1)))):
        expected = torch.zeros_like(batch.inputs)
        for row, i in enumerate(batch.indices):
            expected[row, : corpus.input_lengths[i]] = i + 1
        assert torch.equal(batch.inputs, expected)


def test_a_rank_without_items_gets_a_batch_without_weight():
    corpus = speech(3)
    ranks = [list(wb.Loader(corpus, wb.Balanced(400), rank=r, world_size=4)) for r in range(4)]
    (empty,) = [batch for (batch,) in ranks if not len(batch.indices)]
    assert empty.inputs.shape == (0, 0, 2)
    assert empty.target_lengths.sum() == 0


def test_empty_transcripts_and_inputs_do_not_crash_collation():
    corpus = loadable(pairs([(4, 0), (0, 0)]))
    with pytest.warns(wb.WorkbenchWarning, match="empty transcript: 0, 1"):
        (batch,) = wb.Loader(corpus, wb.FixedSize(2, shuffle_items=False), lfr=(4, 3))
    assert len(batch.inputs) == 0
    (batch,) = wb.Loader(corpus, wb.FixedSize(2), lfr=(4, 3), keep_empty=True)
    assert batch.input_lengths.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lfr": 3}, r"\(m, n\)"),
        ({"lfr": (4, 0)}, "at least 1"),
        ({"normalize": "global"}, "normalisation"),
        ({"normalize": True}, "normalize"),
        ({"augment": {"stretch": 1.1}}, "wb.Augment"),
        ({"cache_mb": -1}, "cache_mb"),
        ({"collation": "lm"}, "does not apply"),
        ({"collation": "waveform", "lfr": (4, 3)}, "need features"),
        ({"num_workers": -1}, "num_workers"),
        ({"rank": 2, "world_size": 2}, "rank 2"),
        ({"world_size": 2}, "needs a rank"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Loader(speech(), wb.Balanced(400), **options)


@pytest.mark.parametrize(
    ("make", "option"),
    list(itertools.product([wb.Loader, wb.Sampler], ["collate_fn", "batch_size"])),
)
def test_a_dataloaders_options_are_not_silently_ignored(make, option):
    with pytest.raises(TypeError, match=option):
        make(speech(), wb.Balanced(400), **{option: 2})
