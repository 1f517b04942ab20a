"""Kaldi data directories, ESPnet manifests and folders of audio."""

import json

import numpy as np
import pytest

import workbench as wb
from workbench.formats.audio_folder import read_split


def test_wav_scp_with_text_in_another_order(tmp_path, clip, put):
    clip("wavs/a b.wav", 1.0)
    clip("wavs/c.flac", 0.5, rate=8000, channels=2)
    put("data/train/wav.scp", "007 wavs/a b.wav\nNA wavs/c.flac\nmute wavs/c.flac\n")
    put("data/train/text", "NA NA\nother x\n007 Two  Words\n")
    corpus = wb.read(tmp_path / "data/train")
    assert corpus.to_frame().values.tolist() == [
        ["007", 98, 10, "Two  Words"],
        ["NA", 48, 2, "NA"],
        ["mute", 48, 0, ""],
    ]
    assert (corpus.name, corpus.target_unit) == ("data/train", "characters")
    assert [len(corpus.features(i)) for i in range(3)] == [98, 48, 48]


def test_the_most_exact_length_wins_item_by_item(tmp_path, put):
    put("wav.scp", "r r.wav\n")
    put("segments", "a r 0 1\nb r 1 3\nc r 3 6\nd r 6 -1\n")
    put("reco2dur", "r 10\n")
    put("utt2dur", "a 1.5\nb 2.5\n")
    put("utt2num_frames", "a 98\n")
    assert wb.read(tmp_path).input_lengths.tolist() == [98, 250, 300, 400]
    assert wb.read(tmp_path / "utt2dur").input_lengths.tolist() == [150, 250]


def test_stored_features_outrank_durations(tmp_path, archive, put):
    archive("feats", [(33, 4)])
    put("utt2dur", "u0 1.0\n")
    assert wb.read(tmp_path).input_lengths.tolist() == [33]
    (tmp_path / "feats.ark").unlink()
    assert wb.read(tmp_path).input_lengths.tolist() == [100]


def test_sample_counts_take_the_audios_rate(tmp_path, clip, put):
    clip("a.wav", 1.0, rate=8000)
    put("wav.scp", "a a.wav\n")
    put("utt2num_samples", "a 8000\n")
    assert wb.read(tmp_path).input_lengths.tolist() == [98]
    assert wb.read(tmp_path, sample_rate=16_000).input_lengths.tolist() == [48]


def test_empty_segments_beside_recordings_are_not_an_empty_corpus(tmp_path, clip, put):
    put("wav.scp", f"r {clip('r.wav')}\n")
    segments = put("segments", "")
    with pytest.raises(wb.WorkbenchError, match=r"segments is empty, though wav\.scp lists"):
        wb.read(tmp_path)
    segments.unlink()
    assert wb.read(tmp_path).ids.tolist() == ["r"]


def test_segments_cut_the_recording(tmp_path, clip, put):
    whole = wb.read(clip("r.wav", 2.0)).audio(0)
    put("wav.scp", "r r.wav\n")
    put("segments", "a r 0.5 1.0\nb r 1.5 -1\n")
    corpus = wb.read(tmp_path)
    assert np.array_equal(corpus.audio(0), whole[8_000:16_000])
    assert np.array_equal(corpus.audio(1), whole[24_000:])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("segments", "a r 0 1\nb r 2 1\n"),
        ("segments", "a r 0 1\nb r 2\n"),
        ("utt2dur", "a 1\nb -2\n"),
        ("utt2dur", "a 1\nb long\n"),
        ("utt2dur", "a 1\nb\n"),
        ("utt2num_frames", "a 1\nb 2.5\n"),
        ("wav.scp", "a a.wav\nb\n"),
    ],
)
def test_a_bad_line_is_named(tmp_path, put, name, content):
    put(name, content)
    with pytest.raises(wb.WorkbenchError, match=f"{name}, line 2"):
        wb.read(tmp_path)


def test_commands_run_only_when_allowed(tmp_path, clip, put):
    marker, wav = tmp_path / "ran", clip("r.wav", 2.0)
    put("wav.scp", f"r touch '{marker}'; cat '{wav}' |\nq echo no such disk >&2; exit 3 |\n")
    with pytest.raises(wb.WorkbenchError, match="allow_commands=True"):
        wb.read(tmp_path)
    put("segments", "good r 0 1\nbad q 0 0.5\n")
    corpus = wb.read(tmp_path)
    assert corpus.input_lengths.tolist() == [100, 50]
    assert wb.check(corpus).empty
    with pytest.raises(wb.WorkbenchError, match="allow_commands=True"):
        corpus.features(0)
    assert not marker.exists()

    trusted = wb.read(tmp_path, allow_commands=True)
    assert trusted.features(0).shape == (98, 80)
    with pytest.raises(wb.WorkbenchError, match=r"item bad.*status 3.*stderr: no such disk"):
        trusted.features(1)


def test_a_command_can_give_a_matrix(tmp_path, archive, put):
    x = archive("a", [(5, 3)])["u0"]
    path = put("feats.scp", f"u tail -c +4 '{tmp_path}/a.ark' |\n")
    assert np.array_equal(wb.read(path, allow_commands=True).features(0), x)


@pytest.mark.parametrize(
    ("line", "options", "frames"),
    [
        ("16000", {}, 98),
        ("16000,2", {}, 98),
        ("8000", {"sample_rate": 8000}, 98),
        ("98,80", {}, 98),
    ],
)
def test_shape_files(tmp_path, put, line, options, frames):
    put("speech_shape", f"a {line}\n")
    put("text_shape", "a 1\n")
    put("text_shape.bpe", "a 7,5000\n")
    assert wb.read(tmp_path, **options).to_frame().values.tolist() == [["a", frames, 7]]


def test_translation_shape_files(tmp_path, put):
    put("src_text_shape.bpe", "a 9,500\n")
    put("text_shape.bpe", "a 7,500\n")
    corpus = wb.read(tmp_path)
    assert (corpus.unit, corpus.to_frame().values.tolist()) == ("tokens", [["a", 9, 7]])


def utterance(**output):
    return {"input": [{"feat": "a.ark:3", "shape": ["6", 3]}], "output": [output]}


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ({"text": "AB A", "token": "A B <space> A", "tokenid": "4 5 2 4"}, "AB A"),
        ({"token": "A B <space> A", "tokenid": "4 5 2 4"}, "AB A"),
        ({"text": "AB A", "tokenid": "4 5 2 4"}, "AB A"),
        ({"text": "HELLO YOU", "token": "▁HE LLO ▁YOU", "tokenid": "9 3 7"}, "HELLO YOU"),
        ({"text": "你好", "token": "你 好", "tokenid": "8 3"}, "你好"),
        ({"tokenid": "4 0 1", "shape": [3, 9]}, "4 0 1"),
    ],
)
def test_espnet_tokenizer_agrees_with_the_ids(archive, put, output, text):
    x = archive("a", [(6, 3)])["u0"]
    corpus = wb.read(put("data.json", {"utts": {"u": utterance(**output)}}))
    ids = [int(i) for i in output["tokenid"].split()]
    assert np.array_equal(corpus.features(0), x)
    assert (corpus.texts[0], corpus.target_lengths[0]) == (text, len(ids))
    assert corpus.labels(0).tolist() == corpus.tokenizer.encode(text) == ids
    assert corpus.tokenizer.decode(ids) == text


def test_espnet_shapes_alone_can_be_planned(put):
    record = {"input": [{"shape": [9, 80]}], "output": [{"shape": ["4", 30]}]}
    corpus = wb.read(put("data.json", json.dumps({"utts": {"u": record}})).parent)
    assert corpus.to_frame().values.tolist() == [["u", 9, 4]]


def test_espnet_translation(put):
    record = {"input": [], "output": [{"token": "x y z"}, {"token": "a b"}]}
    corpus = wb.read(put("data.json", {"utts": {"u": record}}))
    assert corpus.to_frame().values.tolist() == [["u", 2, 3, "a b", "x y z"]]


@pytest.mark.parametrize(
    "record",
    [
        7,
        {},
        {"input": 3},
        {"input": [{"shape": [-1]}]},
        utterance(tokenid="1 x"),
        utterance(tokenid="9" * 9),
    ],
)
def test_espnet_faults_name_the_utterance(put, record):
    with pytest.raises(wb.WorkbenchError, match=r"data\.json, utterance u7"):
        wb.read(put("data.json", {"utts": {"u7": record}}))


@pytest.fixture
def libri(tmp_path, clip, put):
    for split, speaker in (("train-clean-100", 1), ("train-other-500", 2), ("dev-clean", 3)):
        clip(f"{split}/{speaker}/9/{speaker}-9-0000.flac", 0.1 * speaker)
        put(f"{split}/{speaker}/9/{speaker}-9.trans.txt", f"{speaker}-9-0000 IT'S {speaker}")
    return tmp_path


def test_librispeech_at_any_level(libri):
    assert len(wb.read(libri)) == 3
    for level in ("dev-clean", "dev-clean/3", "dev-clean/3/9"):
        corpus = wb.read(libri / level)
        assert corpus.to_frame().values.tolist() == [["3-9-0000", 28, 6, "IT'S 3", "3", "9"]]
        assert corpus.features(0).shape == (28, 80)


def test_librispeech_splits_are_prefixes(libri):
    assert read_split(libri, "train").ids.tolist() == ["1-9-0000", "2-9-0000"]
    with pytest.raises(wb.WorkbenchError, match="dev-clean, train-clean-100, train-other-500"):
        read_split(libri, "test")


def test_a_folder_of_audio(tmp_path, clip, put):
    clip("é/1.WAV", 0.5)
    clip("b/1.flac", 1.0)
    put("b/._1.flac", "left by macOS")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert wb.read(tmp_path).to_frame().values.tolist() == [["b/1", 98, "b"], ["é/1", 48, "é"]]
    put("b/1.txt", "hello\n")
    assert wb.read(tmp_path).texts.tolist() == ["hello", ""]


def test_a_folder_of_corpora_is_not_merged(tmp_path, clip, put):
    for split in ("train", "test"):
        put(f"{split}/wav.scp", f"a {clip(f'{split}/a.wav')}\n")
    with pytest.raises(wb.WorkbenchError, match="test, train; name one"):
        wb.read(tmp_path)
    assert len(wb.read(tmp_path, format="audio")) == 2
