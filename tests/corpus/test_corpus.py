"""The corpus itself, and finding its files."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb


def manifest(put, name, entry):
    return put(name, [{"audio_filepath": entry, "duration": 1.0, "text": "hi"}])


@pytest.mark.parametrize(
    "entry",
    ["../../audio/s/a.wav", "audio/s/a.wav", "/old/disk/audio/s/a.wav", r"D:\x\audio\s\a.wav"],
)
def test_relative_and_stale_paths_are_resolved(put, clip, entry):
    clip("recipe/audio/s/a.wav")
    corpus = wb.read(manifest(put, "recipe/data/train/a.json", entry))
    assert len(corpus.features(0)) == 98
    assert ("stale" in repr(corpus)) == entry.startswith(("/", "D"))


def test_root_finds_audio_that_is_elsewhere(tmp_path, put, clip):
    clip("disk/deep/s/a.wav")
    path = manifest(put, "lists/a.json", "/old/s/a.wav")
    with pytest.raises(wb.WorkbenchError, match="root="):
        wb.read(path).features(0)
    assert len(wb.read(path, root=tmp_path / "disk/deep").features(0)) == 98


def test_an_ambiguous_path_is_not_guessed(tmp_path, put, clip):
    clip("data/wavs/a.wav", 0.5)
    clip("wavs/a.wav", 1.0)
    path = manifest(put, "data/a.json", "wavs/a.wav")
    with pytest.raises(wb.WorkbenchError, match=r"could be .* or .*root="):
        wb.read(path).features(0)
    assert len(wb.read(path, root=tmp_path).features(0)) == 98


@pytest.mark.parametrize("absolute", [False, True])
def test_a_missing_file_is_not_replaced_by_a_namesake(tmp_path, put, clip, absolute):
    clip("a.wav")
    clip("speaker/b.wav")
    entry = f"{tmp_path}/speaker/a.wav" if absolute else "speaker/a.wav"
    assert wb.check(wb.read(manifest(put, "a.json", entry))).problem.tolist() == ["missing file"]


def test_urls_are_refused(put):
    url = "https://corpus.invalid/a.wav"
    for call in (lambda: wb.read(url), lambda: wb.read(manifest(put, "a.json", url)).features(0)):
        with pytest.raises(wb.WorkbenchError, match="never fetched"):
            call()


def test_a_corpus_survives_pickling_and_a_change_of_folder(tmp_path, archive, monkeypatch):
    x = archive("old/feats", [(5, 3), (7, 3)])["u1"]
    shutil.move(tmp_path / "old", tmp_path / "new")
    monkeypatch.chdir(tmp_path)
    corpus = wb.read("new").select([1])
    monkeypatch.chdir(tmp_path.anchor)
    assert np.array_equal(corpus.features(0), x)
    assert np.array_equal(pickle.loads(pickle.dumps(corpus)).features(0), x)


def test_reading_imports_neither_torch_nor_matplotlib(put, clip):
    clip("a.wav")
    script = (
        "import sys, workbench as wb; wb.read(sys.argv[1]).features(0);"
        "print({'torch', 'matplotlib', 'kaldiio'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, manifest(put, "a.json", "a.wav")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "kaldy"}, "did you mean 'kaldi'"),
        ({"unit": "hours"}, "unknown unit"),
        ({"sample_rate": 16}, "in Hz"),
        ({"root": "no such folder"}, "not a folder"),
        ({"allow_commands": "no"}, "True or False"),
        ({"target": "no such file"}, "does not exist"),
        ({"format": "kaldi", "target": __file__}, "parallel text"),
    ],
)
def test_bad_options(put, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read(put("a.csv", "duration\n1\n"), **options)


def test_selections_keep_ids_labels_and_the_vocabulary(put):
    corpus = wb.read(put("a.csv", "duration,text\n1,aa\n2,bcb\n3,c\n"))
    part = corpus.select([2, 1, 1]).select(np.array([True, False, True]))
    assert (part.ids.tolist(), part.input_lengths.tolist()) == (["2", "1"], [300, 200])
    assert np.array_equal(part.labels(1), corpus.labels(1))
    words = part.with_tokenizer(wb.Tokenizer.train(["c c bcb"], kind="word"))
    assert [words.labels(i).tolist() for i in range(2)] == [[1], [2]]
    assert len(corpus.select([])) == 0
    for call in (lambda: corpus.select([3]), lambda: corpus.labels(3), lambda: corpus.features(0)):
        with pytest.raises(wb.WorkbenchError):
            call()


@pytest.mark.parametrize("lengths", [[-1], [1.5], [np.nan], [[1]], ["1"], [2**31], [[1], [1, 2]]])
def test_lengths_must_be_whole_numbers(lengths):
    with pytest.raises(wb.WorkbenchError, match="input_lengths"):
        wb.Corpus.from_lengths(lengths)


def test_features_never_exceed_the_declared_length(put, clip):
    clip("a.wav", 1.0)
    corpus = wb.read(put("a.csv", "wav,duration_s\na.wav,0.95\na.wav,0.5\n"))
    assert len(corpus.features(0)) == 95
    with pytest.raises(wb.WorkbenchError, match=r"98 frames.*declares 50"):
        corpus.features(1)
