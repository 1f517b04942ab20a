import numpy as np
import pandas as pd
import pytest
import torch

import workbench as wb
from workbench.corpus.labels import ctc_frames_needed


def problems(corpus, **options):
    return wb.check(corpus, **options)[["id", "problem"]].values.tolist()


@pytest.fixture
def faulty(put, clip):
    clip("a.wav", 2.0)
    clip("slow.wav", 2.0, rate=8000)
    put("junk.wav", "not audio")
    said = "twenty-four letters long"
    rows = [(f"good{i}", "a.wav", 2, said) for i in range(5)] + [
        ("good0", "a.wav", 2, said),
        ("gone", "gone.wav", 2, said),
        ("junk", "junk.wav", 2, said),
        ("mute", "a.wav", 2, ""),
        ("zero", "a.wav", 0, said),
        ("long", "a.wav", 3, said),
        ("slow", "slow.wav", 2, said),
        ("rushed", "a.wav", 2, said * 7),
    ]
    lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
    return wb.read(put("a.csv", f"id,wav,duration,text\n{lines}"))


def test_each_fault_is_listed_once_with_its_hours(faulty):
    assert problems(faulty) == [
        ["good0", "duplicate id"],
        ["gone", "missing file"],
        ["junk", "unreadable file"],
        ["mute", "empty transcript"],
        ["zero", "zero duration"],
        ["long", "length mismatch"],
        ["slow", "mixed sample rate"],
        ["rushed", "token rate outlier"],
    ]
    found = wb.check(faulty)
    assert found["index"].tolist() == list(range(5, 13))
    assert found.hours.sum() == pytest.approx(15 / 3600)
    assert len(wb.check(faulty, files=False)) == 4


def test_one_call_drops_them(faulty):
    with pytest.warns(wb.WorkbenchWarning, match="dropped 8 of 13 items"):
        cleaned = wb.clean(faulty)
    assert cleaned.ids.tolist() == [f"good{i}" for i in range(5)]
    assert wb.check(cleaned).empty
    assert wb.clean(cleaned) is cleaned
    with pytest.warns(wb.WorkbenchWarning, match="dropped 7"):
        assert "slow" in wb.clean(faulty, keep="mixed sample rate").ids.tolist()


def test_cleaning_that_would_leave_nothing_is_an_error(faulty):
    with pytest.raises(wb.WorkbenchError, match=r"no item .* left; gone: .*\(missing file\)"):
        wb.clean(faulty.select([6, 7]))


def test_stored_features_are_compared_with_their_headers(tmp_path, archive, put):
    archive("feats", [(9, 4), (9, 4), (9, 5)])
    put("utt2num_frames", "u0 9\nu1 8\nu2 9\n")
    assert problems(wb.read(tmp_path)) == [["u1", "length mismatch"], ["u2", "mixed feature width"]]


def test_a_json_object_cannot_hide_a_repeated_id(put):
    corpus = wb.read(put("a.json", '{"u": {"duration": 1}, "u": {"duration": 2}}'))
    assert problems(corpus) == [["u", "duplicate id"]]


def test_a_few_absent_files_do_not_stop_the_reading(tmp_path, put, clip):
    clip("a.wav")
    put("wav.scp", "a a.wav\nb b.wav\n")
    with pytest.warns(wb.WorkbenchWarning, match="1 items could not be measured"):
        assert problems(wb.read(tmp_path)) == [["b", "missing file"]]


def test_placeholder_durations_are_reported_and_not_counted(put):
    with pytest.warns(wb.WorkbenchWarning, match="67108.73"):
        corpus = wb.read(put("utt2dur", "a 67108.73\nb 2\nc 134217.7\n"))
    assert corpus.input_lengths.tolist() == [0, 200, 0]
    assert problems(corpus.select([2, 1])) == [["c", "placeholder duration"]]


def test_a_placeholder_wav_header_is_reported_and_not_believed(put, clip):
    whole = clip("a.wav").read_bytes()
    path = put("a.wav", whole[:40] + (0x7FFFF000).to_bytes(4, "little") + whole[44:])
    with pytest.warns(wb.WorkbenchWarning, match="placeholder"):
        corpus = wb.read(path)
    assert corpus.input_lengths.tolist() == [98]
    assert problems(corpus) == [["a", "placeholder duration"]]


def test_translation_faults(put):
    corpus = wb.read(put("a", "a b\na b\n\na\n"), put("b", "x y\nx y\nx\n" + "x " * 40))
    assert problems(corpus) == [["2", "empty sentence"], ["3", "length ratio outlier"]]


def test_hello_needs_six_frames():
    corpus = wb.read(pd.DataFrame({"frames": [5, 6], "text": "hello"}))
    assert problems(corpus) == [["0", "too short for CTC"]]


def test_lfr_and_subsampling_are_counted():
    corpus = wb.read(pd.DataFrame({"frames": [24, 25], "text": "abc"}))
    assert problems(corpus, lfr=(4, 3)) == problems(corpus, subsampling=4) == []
    found = wb.check(corpus, lfr=(4, 3), subsampling=4)
    assert found.detail.tolist() == ["24 frames become 2, but its tokens and repeats need 3"]
    assert found.hours.tolist() == [24 / 360_000]


@pytest.mark.parametrize("kind", [None, "word"])
def test_the_rule_agrees_with_torch(kind):
    rng = np.random.default_rng(0)
    texts = [
        (" " if kind else "").join(rng.choice(["a", "é"], rng.integers(7))) for _ in range(200)
    ]
    corpus = wb.read(
        pd.DataFrame({"frames": rng.integers(1, 9, 200), "text": texts}),
        tokenizer=kind and wb.Tokenizer.train(texts, kind=kind),
    ).select(rng.permutation(200)[:150])
    losses = torch.nn.functional.ctc_loss(
        torch.zeros(8, 150, 3).log_softmax(-1),
        torch.tensor(np.concatenate([corpus.labels(i) for i in range(150)])),
        corpus.input_lengths.tolist(),
        corpus.target_lengths.tolist(),
        reduction="none",
    )
    assert 0 < losses.isinf().sum() < 150
    assert losses.isinf().tolist() == (corpus.input_lengths < ctc_frames_needed(corpus)).tolist()


def test_hours_and_pace_follow_the_frame_shift():
    table = pd.DataFrame({"frames": [500] * 4, "text": ["ab" * 10] * 3 + ["ab" * 100]})
    found = wb.check(wb.read(table).changed(frame_shift=0.02))
    assert found.hours.tolist() == [10 / 3600]
    assert found.detail.tolist() == ["20 characters a second; the median is 2"]


def test_what_a_reader_noted_follows_its_rows_through_a_selection():
    faults = [None, None, "cut supervision"]
    corpus = wb.Corpus.from_lengths([5, 6, 7]).with_table(fault=faults).select([2, 0])
    assert problems(corpus) == [["2", "cut supervision"]]
