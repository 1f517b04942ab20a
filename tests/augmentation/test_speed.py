"""The plan draws each item's speed, so lengths, caps and timestamps are exact."""

import json

import numpy as np
import pytest
import soundfile
import toys
from pretrained import tiny
from prompted import llms
from whisper import windows as w

import workbench as wb

SPEEDS = wb.Augment(speed=(0.8, 1.0, 1.25))
LENGTHS = wb.Corpus.from_lengths(np.random.default_rng(0).integers(0, 900, 3000))


def tones(items=32):
    return wb.Corpus.from_source(source := toys.Tones(items), texts=source.texts)


def test_speeds_are_drawn_evenly_and_anew_but_alike_on_any_ranks():
    first, second, many = (
        wb.plan(LENGTHS, wb.Balanced(9000), augment=SPEEDS, **options)
        for options in ({}, {"epoch": 1}, {"world_size": 8})
    )
    assert np.unique(first.speeds, return_counts=True)[1] == pytest.approx([1000] * 3, rel=0.1)
    assert (first.speeds == many.speeds).all()
    assert (first.speeds == second.speeds).mean() == pytest.approx(1 / 3, abs=0.05)
    assert first.recorded is LENGTHS and wb.plan(LENGTHS, wb.Balanced(9000)).speeds is None
    wanted = LENGTHS.input_lengths / first.speeds
    assert np.abs(first.corpus.input_lengths - wanted).max() < 2
    assert (first.corpus.input_lengths == wanted)[first.speeds == 1].all()


def test_leaving_items_out_changes_no_others_speed():
    whole, part = (
        wb.plan(corpus, wb.Balanced(9000), augment=SPEEDS)
        for corpus in (LENGTHS, LENGTHS.select(slice(None, 2000, 3)))
    )
    assert (whole.speeds[:2000:3] == part.speeds).all()


@pytest.mark.parametrize("strategy", [wb.Balanced(9000), wb.Packed(3000, 3)], ids=repr)
def test_nothing_is_padded_for_the_worst_case(strategy):
    plain, played = (wb.plan(LENGTHS, strategy, augment=x).metrics() for x in (None, SPEEDS))
    assert played["peak"] <= 1 and not played["dropped"]
    assert played["input_padding"] < plain["input_padding"] + 0.01


@pytest.mark.parametrize(
    "strategy",
    [
        wb.Balanced(900),
        wb.Packed(900),
        wb.Balanced(700, oversize="skip"),
        wb.FixedSize(3, pad_to=(900, None)),
    ],
    ids=repr,
)
def test_every_epoch_holds_the_items_that_fit_at_their_own_speed(strategy):
    wanted = np.sort(wb.plan(LENGTHS, strategy).batches.flat())
    for epoch in range(2):
        plan = wb.plan(LENGTHS, strategy, augment=SPEEDS, epoch=epoch)
        assert np.array_equal(np.sort(plan.batches.flat()), wanted)
        assert plan.shapes[:, 1].max() <= 900 and (plan.speeds < 1).any()


def test_a_mixture_draws_the_same_items_at_any_speeds():
    corpus = wb.mix({"a": LENGTHS, "b": LENGTHS.select(slice(300))}, weights={"a": 1, "b": 1})
    plain, played = (wb.plan(corpus, wb.Balanced(9000), augment=x, epoch=2) for x in (None, SPEEDS))
    assert np.array_equal(np.sort(plain.batches.flat()), np.sort(played.batches.flat()))


@pytest.mark.parametrize("kind", ["kaldi", "centred"])
def test_the_loader_gives_the_planned_lengths_at_another_pitch(kind):
    corpus = tones().with_filterbank(80, kind)
    loader = wb.Loader(corpus, wb.Balanced(300), augment=SPEEDS)
    plan = loader.plan
    for batch, (n, t, _) in zip(loader, plan.shapes, strict=True):
        assert len(batch.inputs) == n and t - 3 <= batch.inputs.shape[1] <= t
        for i, x, length in zip(batch.indices, batch.inputs, batch.input_lengths, strict=True):
            assert np.array_equal(x[:length], plan.corpus.features(i))
    for batch in wb.Loader(corpus, wb.Balanced(300), augment=SPEEDS, collation="waveform"):
        for i, x, length in zip(batch.indices, batch.inputs, batch.input_lengths, strict=True):
            before, speed = corpus.audio(i), plan.speeds[i]
            assert abs(length - len(before) / speed) <= 1
            assert pitch(x[:length][:2000]) == pytest.approx(pitch(before[:2000]) * speed, rel=0.02)


def pitch(samples):
    return np.abs(np.fft.rfft(np.asarray(samples), 2**14)).argmax()


def test_a_state_of_other_speeds_is_refused():
    loaders = [wb.Loader(tones(), wb.Balanced(300), augment=x) for x in (SPEEDS, SPEEDS, None)]
    state = json.loads(json.dumps(loaders[0].state_dict()))
    loaders[1].load_state_dict(state)
    with pytest.raises(wb.WorkbenchError, match="the speed has changed"):
        loaders[2].load_state_dict(state)


@pytest.mark.parametrize("name", ["qwen2_audio", "qwen3_asr"])
def test_a_speech_llms_sequences_are_planned_at_their_speeds(name):
    model, corpus = llms.opened(name)
    loader = wb.Loader(corpus.for_model(model), wb.FixedSize(1), augment=SPEEDS)
    planned, plain = loader.plan.corpus.target_lengths, loader.plan.recorded.target_lengths
    assert (planned > plain).any() and (planned < plain).any()
    for batch in loader:
        assert 0 <= planned[batch.indices[0]] - batch.inputs.shape[1] <= 1


def test_a_clip_is_not_made_too_short_for_ctc():
    model, corpus = tiny.opened("wav2vec2")
    texts = [
        "re" * (int(frames) // 5) if k % 2 else "r" for k, frames in enumerate(corpus.input_lengths)
    ]
    tight = wb.Corpus.from_source(corpus.source, texts=texts).for_model(model)
    plan = wb.plan(tight, wb.Balanced(900), augment=wb.Augment(speed=2))
    assert plan.speeds.tolist() == [2, 1] * 6 and not list(model.misfits(plan.corpus))


def beeps(folder, times):
    """A recording that is silent but for its segments."""
    corpus = w.recording(folder, times)
    samples = np.zeros(soundfile.info(folder / "talk.wav").frames)
    for start, end in (np.array(times) * 16_000).astype(int):
        samples[start:end] = 0.5
    soundfile.write(folder / "talk.wav", samples, 16_000, "FLOAT")
    return corpus


def sounding(audio):
    """The seconds at which each beep starts and stops."""
    return np.flatnonzero(np.diff(audio > 0.25, prepend=False, append=False)) / 16_000


@pytest.mark.parametrize("speed", [0.8, 1.25])
@pytest.mark.parametrize("options", [{"consecutive": True}, {"gap": 5}], ids=str)
def test_whispers_timestamps_are_where_the_speech_is(tmp_path, speed, options):
    times = [(start + 0.04 * k, end + 0.04 * k) for k, (start, end) in enumerate(w.usual_times())]
    corpus = beeps(tmp_path, times).for_model(w.model(language="en", timestamps=1))
    found = w.examples(corpus, wb.Packed(w.FRAMES, **options), augment=wb.Augment(speed=speed))
    assert sum(len(row.items) for row, _ in found) == len(corpus)
    for _, example in found:
        text = w.spelt(corpus, example.labels)
        edges = [time for start, end, _ in w.segments(text) for time in (start, end)]
        heard = sounding(example.inputs)[: len(edges)]
        assert edges[:-1] == pytest.approx(heard[:-1], abs=0.011)
        if options.get("consecutive") and w.cut_off(text):
            assert sounding(example.inputs)[len(edges)] == pytest.approx(w.cut_off(text), abs=0.011)
        for start, end, word in w.segments(text):
            assert end - start == pytest.approx(np.ptp(times[int(word[2:])]) / speed, abs=0.021)
        assert len(example.inputs) <= w.SECONDS * 16_000


def test_timestamps_within_a_transcript_move_too(tmp_path):
    w.recording(tmp_path, [(0, 2)], text=["<|0.40|>a<|1.00|><|1.20|>b<|2.00|>"])
    corpus = wb.read(tmp_path / "talk.jsonl").for_model(w.model(language="en", timestamps=1))
    ((_, example),) = w.examples(corpus, wb.FixedSize(1), augment=wb.Augment(speed=0.8))
    assert w.segments(w.spelt(corpus, example.labels)) == [(0.5, 1.24, " a"), (1.5, 2.5, " b")]


def test_a_clip_that_fills_whispers_window_is_not_slowed(tmp_path):
    corpus = w.recording(tmp_path, [(0, 3.9), (4, 5)]).for_model(w.model(language="en"))
    plan = wb.plan(corpus, wb.Packed(w.FRAMES), augment=wb.Augment(speed=0.9))
    assert plan.speeds.tolist() == [1, 0.9]


def test_a_long_segment_keeps_its_speed_without_holding_back_its_neighbours(tmp_path):
    times = [(0, 0.5), (0.6, 1), (1.1, 5), (5.1, 5.5), (5.6, 6)]
    corpus = beeps(tmp_path, times).for_model(w.model(language="en", timestamps=1))
    strategy, slower = wb.Packed(w.FRAMES, consecutive=True), wb.Augment(speed=0.9)
    assert wb.plan(corpus, strategy, augment=slower).speeds.tolist() == [0.9, 0.9, 1, 0.9, 0.9]
    for row, example in w.examples(corpus, strategy, augment=slower):
        assert len({one.speed for one in row.items}) == 1
        starts = [start for start, _, _ in w.segments(w.spelt(corpus, example.labels))]
        assert starts == pytest.approx(sounding(example.inputs)[::2][: len(starts)], abs=0.011)
