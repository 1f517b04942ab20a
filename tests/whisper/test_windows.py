"""Windows of clips: their timestamps, their ends, and their sizes."""

import numpy as np
import pytest
import torch
from whisper import windows as w

import workbench as wb

PACKED = wb.Packed(w.FRAMES)


def counted(texts=200, changes=None, **options):
    return w.clips(texts).for_model(w.model(changes, **{"language": "en"} | options))


@pytest.mark.parametrize("strategy", [PACKED, wb.FixedSize(1)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_share_of_the_windows_has_timestamps(strategy, share):
    corpus = counted(600, timestamps=share)
    texts = [w.spelt(corpus, one.labels) for _, one in w.examples(corpus, strategy)]
    assert all(bool(w.segments(text)) != ("<|notimestamps|>" in text) for text in texts)
    found = np.mean([bool(w.segments(text)) for text in texts])
    assert found == pytest.approx(share, abs=0.12 * (0 < share < 1))


@pytest.mark.parametrize("gap", [0, 11])
def test_timestamps_are_the_clips_edges_and_a_cut_off_clip_has_only_its_start(gap):
    corpus, ends = counted(changes={"max_target_positions": 448}, timestamps=1), []
    for row, example in w.examples(corpus, wb.Packed(w.FRAMES, gap=gap)):
        text, audio = w.spelt(corpus, example.labels), example.inputs
        for one, (start, end, words) in zip(row.items, w.segments(text), strict=True):
            assert np.array_equal(audio[one.start : one.stop], corpus.audio(one.item))
            assert (start, end) == pytest.approx((one.start / 16e3, one.stop / 16e3), abs=0.011)
            assert words == f" {corpus.texts[one.item]}"
        ends.append(w.cut_off(text) is not None)
        assert len(audio) == (16_000 * w.SECONDS if ends[-1] else row.items[-1].stop)
    assert any(ends) and not all(ends)


def test_some_windows_end_in_a_long_silence():
    corpus = counted(900, {"max_target_positions": 448})
    filled = np.array([len(x.inputs) for _, x in w.examples(corpus, PACKED)]) / 16_000 / w.SECONDS
    assert filled.min() < 0.6 and filled.mean() > 0.85


def test_a_transcript_s_own_timestamps_are_shifted_or_all_left_out():
    texts = ["<|0.00|> Red.<|0.06|><|0.10|> Go.<|0.16|>"] * 3
    corpus = counted(texts, timestamps=1)
    ((row, example),) = w.examples(corpus, PACKED)
    times = [x for one in w.segments(w.spelt(corpus, example.labels)) for x in one[:2]]
    wanted = [one.start / 16_000 + x for one in row.items for x in (0, 0.06, 0.1, 0.16)]
    assert times == pytest.approx(wanted)
    ((_, example),) = w.examples(corpus := counted(texts, timestamps=0), PACKED)
    assert w.spelt(corpus, example.labels[2:-1]) == "<|notimestamps|>" + " Red. Go." * 3


def test_speech_that_a_transcript_marks_as_cut_off_is_not_heard_before_other_speech():
    corpus = counted(["<|0.00|> Red<|0.06|><|0.08|>"] * 2, timestamps=1)
    ((row, example),) = w.examples(corpus, PACKED)
    first, second = row.items
    assert (
        not example.inputs[1280 : first.stop].any() and example.inputs[second.start + 1280 :].any()
    )
    text = w.spelt(corpus, example.labels)
    assert len(w.segments(text)) == 2 and w.cut_off(text) == round(second.start / 16_000 + 0.08, 2)


@pytest.mark.parametrize(("share", "body"), [(0, "<|notimestamps|>"), (1, "<|0.00|>")])
def test_a_clip_without_speech_is_told_as_such_and_then_ends(share, body):
    corpus = counted([""], timestamps=share)
    (batch,) = wb.Loader(corpus, wb.FixedSize(1))
    assert w.spelt(corpus, batch.targets[0]) == f"<|nospeech|><|transcribe|>{body}<|endoftext|>"
    given = f"<|startoftranscript|><|en|><|transcribe|>{body}"
    assert w.spelt(corpus, batch.decoder_inputs[0]) == given


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "strategy",
    [
        wb.Packed(w.FRAMES, 3),
        wb.Packed(250, 2, target_length=40, gap=5),
        wb.Packed(w.FRAMES, 2, pad_to=(None, 50)),
        wb.Balanced(2000, target_budget=60),
    ],
)
def test_the_plan_s_shapes_bound_what_is_emitted(strategy, seed):
    loader = wb.Loader(corpus := counted(60, timestamps=0.7), strategy, seed=seed)
    widths = []
    for batch, (n, t, u) in zip(loader, loader.plan.shapes, strict=True):
        assert (
            batch.inputs.shape[:2] == (n, t) and batch.decoder_inputs.shape == batch.targets.shape
        )
        widths.append(u - batch.targets.shape[1])
    assert 0 <= min(widths) <= 1 and loader.plan.shapes[:, 2].max() <= 128
    assert sorted(loader.plan.batches.flat()) == list(range(len(corpus)))


def test_a_window_depends_on_the_seed_the_epoch_and_its_items_alone():
    corpus = counted(120)

    def windows(world=1, epoch=0, **options):
        found = {}
        for rank in range(world):
            own = {"rank": rank, "world_size": world, "tail": "empty"} | options
            (loader := wb.Loader(corpus, wb.FixedSize(2), **own)).set_epoch(epoch)
            for batch in loader:
                rows = zip(batch.indices, batch.targets, strict=True)
                found |= {item: w.spelt(corpus, row) for item, row in rows}
        return found

    assert windows() == windows(3) != windows(epoch=1) != windows(epoch=1, seed=1)


def test_the_loss_is_the_model_s_own_and_its_count_is_foreseen():
    task = w.model(language="en")
    loader = wb.Loader(w.clips(400).for_model(task), wb.Packed(w.FRAMES, 4))
    model, counted = wb.build_model(task), 0
    for batch in loader:
        total, count = model.loss(batch)
        own = model.unwrapped()(input_features=batch.inputs.mT, labels=batch.targets).loss
        torch.testing.assert_close(total / count, own)
        counted += int(count)
    assert model.count_in(loader.plan) == pytest.approx(counted, rel=0.05)
