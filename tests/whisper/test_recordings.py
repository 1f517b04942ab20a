"""Windows that are stretches of long recordings."""

import numpy as np
import pytest
from whisper import windows as w

import workbench as wb

STRETCHES = wb.Packed(w.FRAMES, consecutive=True)
TIMES = w.usual_times()


def counted(corpus, **options):
    return corpus.for_model(w.model(**{"language": "en"} | options))


def check_windows(corpus, times, strategy=STRETCHES, **options):
    """No window hears a segment without having its text, but for one that it cuts off."""
    found = w.examples(corpus, strategy, **options)
    for _, example in found:
        text, (first, last) = w.spelt(corpus, example.labels), w.span_of(example.inputs)
        said = [int(word[1:]) for word in corpus.tokenizer.decode(example.labels).split()]
        heard = [k for k, (a, b) in enumerate(times) if a < last - 1e-6 and b > first + 1e-6]
        if (cut := w.cut_off(text)) is not None:
            assert last - first == pytest.approx(w.SECONDS)
            late = [k for k in heard if times[k][0] > first + cut - 0.011]
            assert times[late[0]][0] == pytest.approx(first + cut, abs=0.011)
            heard = heard[: -len(late)]
        assert said == heard and last - first <= w.SECONDS + 1e-6
    return found


@pytest.mark.parametrize("epoch", range(3))
def test_a_window_is_a_stretch_of_its_recording_with_its_real_times(tmp_path, epoch):
    corpus = counted(w.recording(tmp_path, TIMES), timestamps=1)
    found = check_windows(corpus.select(np.arange(40)[::-1]), TIMES, epoch=epoch)
    texts = [w.spelt(corpus, example.labels) for _, example in found]
    for text, (_, example) in zip(texts, found, strict=True):
        first, _ = w.span_of(example.inputs)
        assert w.segments(text)[0][0] <= 1
        for start, end, word in w.segments(text):
            assert [first + start, first + end] == pytest.approx(TIMES[int(word[2:])], abs=0.011)
    assert sum(len(row.items) for row, _ in found) == 40 > 2 * len(found)
    assert any(w.cut_off(text) for text in texts)


def test_recordings_are_cut_anew_in_each_epoch_and_never_joined(tmp_path):
    parts = {name: w.recording(tmp_path, TIMES, name) for name in "ab"}
    corpus, cuts = counted(wb.mix(parts)), set()
    for epoch in range(4):
        plan = wb.plan(corpus, STRETCHES, epoch=epoch)
        assert all(
            (np.diff(batch) == 1).all() and np.ptp(batch // 40) == 0 for batch in plan.batches
        )
        cuts.add(frozenset(int(batch[0]) for batch in plan.batches))
    assert len(cuts) == 4


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_no_window_holds_a_segment_that_was_left_out(tmp_path, seed, share):
    corpus = counted(w.recording(tmp_path, TIMES), timestamps=share)
    kept = np.random.default_rng(seed).random(40) < 0.75
    check_windows(corpus.select(kept), TIMES, seed=seed, world_size=3)


def test_a_long_pause_or_another_language_ends_a_window(tmp_path):
    times = [(0, 0.3), (2.5, 2.8), (2.9, 3.1), (3.2, 3.4), (3.5, 3.8)]
    corpus = w.recording(tmp_path, times, language=["en", "en", "de", "en", "en"])
    corpus = counted(corpus, language=None, timestamps=1)
    rows = {row.items[0].item for row, _ in check_windows(corpus, times)}
    assert rows == {0, 1, 2, 3}
    loose = wb.Packed(w.FRAMES, consecutive=True, max_pause=300)
    assert [0, 1] in [batch.tolist() for batch in wb.plan(corpus, loose).batches]


def test_segments_that_an_stm_file_ignores_are_not_taken_for_pauses(tmp_path):
    times = [(0, 0.5), (0.6, 1), (1.1, 1.5)]
    w.recording(tmp_path, times)
    texts = "w0", "ignore_time_segment_in_scoring", "w2"
    lines = (f"talk 1 s {a:.1f} {b:.1f} {x}\n" for (a, b), x in zip(times, texts, strict=True))
    (tmp_path / "talk.stm").write_text("".join(lines))
    assert len(check_windows(counted(wb.read(tmp_path / "talk.stm")), times)) == 2


@pytest.mark.parametrize("world", [1, 4, 7])
def test_segments_that_overlap_stay_together_as_one(tmp_path, world):
    times = [(2 * k + a, 2 * k + b) for k in range(9) for a, b in ((0, 1), (0.5, 1.5))]
    corpus = counted(w.recording(tmp_path, times), timestamps=1)
    for row, example in check_windows(corpus, times, world_size=world):
        found = w.segments(w.spelt(corpus, example.labels))
        assert [round(end - start, 2) for start, end, _ in found] == [1.5] * (len(row.items) // 2)


def test_segments_of_equal_times_are_two_speakers_unless_all_are_listed_twice(tmp_path):
    times = [(0, 1), (1, 2), (1, 2), (2, 3)]
    corpus = counted(w.recording(tmp_path, times))
    check_windows(corpus, times)
    with pytest.raises(wb.WorkbenchError, match="left out"):
        wb.plan(corpus.select([0, 1, 3]), STRETCHES)
    both = counted(w.recording(tmp_path, TIMES[:3] * 2, "b", task=["asr"] * 3 + ["ast"] * 3))
    for own in both, both.select([0, 1, 2]), both.select([0, 1, 2] * 2):
        assert len(wb.plan(own, STRETCHES).batches.flat()) == len(own)


def test_an_item_that_is_drawn_twice_is_not_said_twice_in_one_window(tmp_path):
    parts = {"a": w.recording(tmp_path, TIMES, "a"), "b": w.recording(tmp_path, TIMES[:2], "b")}
    corpus = counted(wb.mix(parts, weights={"a": 1, "b": 9}))
    plan = wb.plan(corpus, wb.Packed(w.FRAMES, 4, consecutive=True))
    assert all(len(set(row)) == len(row) for b in range(len(plan)) for row in plan.rows(b))


def test_overlaps_that_no_window_can_hold_are_refused_or_left_out(tmp_path):
    times = [(0, 3), (2, 5), (6, 7), (6.5, 8), (9, 10)]
    corpus = counted(w.recording(tmp_path, times))
    with pytest.raises(wb.WorkbenchError, match=r"2 items overlap each other.*talk0, talk1"):
        wb.plan(corpus, STRETCHES)
    with pytest.raises(wb.WorkbenchError, match=r"1 item overlap.* left out.*talk2"):
        wb.plan(corpus.select([2, 4]), STRETCHES)
    skipping = wb.Packed(w.FRAMES, consecutive=True, oversize="skip")
    assert len(check_windows(corpus.select([0, 1, 2, 4]), times, skipping)) == 1
    alone = wb.Packed(w.FRAMES, consecutive=True, oversize="alone")
    spans = [w.span_of(x.inputs) for row, x in w.examples(corpus, alone) if row.items[0].item < 2]
    assert sorted(spans) == times[:2]


@pytest.mark.parametrize("limit", [None, 30])
def test_previous_text_is_what_was_said_before_and_is_not_learnt(tmp_path, limit):
    corpus = counted(w.recording(tmp_path, TIMES), previous_text=1)
    strategy = wb.Packed(w.FRAMES, consecutive=True, target_length=limit)
    loader, model = wb.Loader(corpus, strategy), wb.build_model(w.model(language="en"))
    for batch, (_, _, u) in zip(loader, loader.plan.shapes, strict=True):
        (given,), (labels,), first = batch.decoder_inputs, batch.targets, batch.indices[0]
        assert len(labels) <= u <= (limit or 128)
        ignored = int((labels == -100).sum())
        assert w.spelt(corpus, given[ignored : ignored + 1]) == "<|startoftranscript|>"
        assert model.loss(batch).count == len(labels) - ignored
        if first and not limit:
            assert w.spelt(corpus, given[:1]) == "<|startofprev|>" and ignored <= 64
            assert corpus.tokenizer.decode(given[:ignored]).endswith(f"w{first - 1}")
        assert first or not ignored


def test_other_windows_get_no_previous_text(tmp_path):
    corpus = counted(w.recording(tmp_path, TIMES), previous_text=1)
    assert all((x.labels >= 0).all() for _, x in w.examples(corpus, wb.Packed(w.FRAMES)))


def test_a_recording_that_is_gone_costs_only_its_own_windows(tmp_path):
    corpus = counted(wb.mix({name: w.recording(tmp_path, TIMES[:9], name) for name in "ab"}))
    (tmp_path / "a.wav").unlink()
    bad = {}
    strategy = wb.Packed(w.FRAMES, 3, consecutive=True)
    read = [i for x in wb.Loader(corpus, strategy, on_bad_item=bad.__setitem__) for i in x.indices]
    assert (sorted(bad), sorted(read)) == (list(range(9)), list(range(9, 18)))


def test_stretches_need_times_and_a_window(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="start and end times"):
        wb.plan(counted(w.clips()), STRETCHES)
    with pytest.raises(wb.WorkbenchError, match="as Whisper does"):
        wb.Loader(w.recording(tmp_path, TIMES), STRETCHES)
    with pytest.raises(wb.WorkbenchError, match="real pauses"):
        wb.Packed(400, consecutive=True, gap=3)


def test_the_tuner_shows_a_window_with_its_clips_and_tokens(tmp_path):
    corpus = w.recording(tmp_path, TIMES, text=[f"<b>{k}" for k in range(40)])
    tuner = wb.tune(corpus, model=w.model(language="en", timestamps=1, previous_text=1))
    tuner.controls["consecutive"].value = True
    tuner._tabs.selected_index, inspector = 1, tuner._inspector
    shown, row = inspector.about.value, tuner.plan.rows(0)[0]
    assert tuner.strategy.consecutive and "&lt;|startoftranscript|&gt;" in shown
    assert all(f'title="talk{k}"' in shown and f"&lt;b&gt;{k}" in shown for k in row)
    assert len(inspector.audio.value) > 32_000 * (TIMES[row[-1]][1] - TIMES[row[0]][0])
