"""Run modes, evaluation sets, and a user's own dataset class."""

import copy
import pickle
import sys

import numpy as np
import pytest
import soundfile
from batching.cases import vectors

import workbench as wb
from workbench.config.load import load_config
from workbench.preparing.splits import evaluation_sets, mode_splits, read_set, training_set

OWN = """
import numpy as np

built, reads = [], []

class Dataset:
    def __init__(self, data, **flags):
        built.append((data.options, flags))
        self.size = data.options["size"]

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        reads.append(i)
        return np.full((3 + i, 2), i), "ab" * (1 + i)

class Indexed(Dataset):
    lengths, texts, ids = [3, 4], ["ab", "abab"], ["x", "y"]

class Wrong(Dataset):
    def __getitem__(self, i):
        return {"audio": i}
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "my_data.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("my_data")
    del sys.modules["my_data"]


def own_corpus(name, size=2):
    config = load_config({"data": {"dataset": name, "options": {"size": size}}})
    return read_set(config.data, "train")


def test_mode_vectors():
    for params, case, expected in vectors("mode_splits"):
        arguments = case["mode"], params["training_dataset"], params["evaluation_dataset"]
        if "error" in expected:
            with pytest.raises(wb.WorkbenchError, match="mode"):
                mode_splits(*arguments)
        else:
            train, sets = mode_splits(*arguments)
            assert {"train": train, "eval": sets if len(sets) > 1 else sets[0]} == expected


def test_a_users_dataset_is_planned_and_loaded(own):
    corpus = own_corpus("my_data", 5)
    (batch,) = wb.Loader(corpus, wb.Balanced(100, randomness=0))
    assert batch.indices.tolist() == batch.inputs[:, 0, 0].tolist() == [4, 3, 2, 1, 0]
    assert batch.input_lengths.tolist() == [7, 6, 5, 4, 3]
    assert batch.target_lengths.tolist() == [10, 8, 6, 4, 2]
    assert np.array_equal(pickle.loads(pickle.dumps(corpus)).features(2), corpus.features(2))


def test_a_dataset_that_knows_its_lengths_is_not_read_through(own):
    corpus = own_corpus("my_data:Indexed")
    assert (corpus.ids.tolist(), corpus.input_lengths.tolist()) == (["x", "y"], [3, 4])
    assert own.reads == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_module", "cannot import"),
        ("my_data:Missing", "cannot import"),
        ("my_data:Wrong", "item 0 of my_data:Wrong is a dict"),
    ],
)
def test_a_wrong_dataset_is_named(own, name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        own_corpus(name)


def test_each_role_has_its_flags_and_overrides_and_the_config_is_left_alone(own):
    keys = {
        "data": {"dataset": "my_data", "options": {"size": 5, "kind": "a"}, "workers": 3},
        "valid": {"options": {"size": 2}},
        "test": {"dataset": "my_data:Indexed", "options": {"kind": "b"}, "workers": 1},
    }
    before, config = copy.deepcopy(keys), load_config(keys)
    valid = evaluation_sets(config, "training")["valid"]
    test = evaluation_sets(config, "test-clean")["test"]
    sections = {"train": training_set(config, "training"), "valid": valid, "test": test}
    assert [len(read_set(data, role)) for role, data in sections.items()] == [5, 2, 2]
    assert own.built == [
        ({"size": 5, "kind": "a"}, {"is_inference": False}),
        ({"size": 2, "kind": "a"}, {"is_inference": True}),
        ({"size": 5, "kind": "b"}, {"is_inference": True, "is_test": True}),
    ]
    assert (valid.workers, test.workers) == (3, 1)
    assert keys == before
    assert config == load_config(before)


def test_named_sets_take_no_subset_or_limit_from_training():
    sets = {"speech": "demo:speech-test", "text": {"path": "demo:text-test", "shard": False}}
    data = {"path": "demo:speech", "subset": [0, 1], "max_input": 50}
    config = load_config({"data": data, "valid": {"max_target": 9, "sets": sets}})
    found = evaluation_sets(config, "training")
    assert {name: (d.subset, d.max_input, d.max_target, d.shard) for name, d in found.items()} == {
        "speech": (None, None, 9, True),
        "text": (None, None, 9, False),
    }
    assert len(read_set(found["speech"], "valid")) == len(wb.demo.speech("test"))
    assert evaluation_sets(load_config({"data": data}), "training") == {}


def test_a_split_name_is_a_prefix_of_librispeech_folders(tmp_path):
    folders = ["train-clean-100", "train-clean-360", "train-other-500", "dev-clean", "dev-other"]
    for speaker, name in enumerate(folders):
        chapter = tmp_path / name / str(speaker) / "1"
        chapter.mkdir(parents=True)
        soundfile.write(chapter / f"{speaker}-1-0000.flac", np.zeros(1600), 16_000)
        (chapter / f"{speaker}-1.trans.txt").write_text(f"{speaker}-1-0000 HELLO\n")
    config = load_config({"data": {"layout": "LibriSpeech", "path": str(tmp_path)}})
    for mode, count in (("training", 3), ("training-clean", 2)):
        assert len(read_set(training_set(config, mode), "train")) == count
    sets = evaluation_sets(config, "training")
    assert {name: read_set(data, "valid").ids.tolist() for name, data in sets.items()} == {
        "dev-clean": ["3-1-0000"],
        "dev-other": ["4-1-0000"],
    }


def test_text_splits_share_no_line_and_the_last_line_is_whole(tmp_path):
    lines = [f"line {i}" for i in range(250)]
    (tmp_path / "all.txt").write_text("\n".join(lines))
    data = {"layout": "LibriSpeechCorpus", "root": str(tmp_path), "path": "all.txt"}
    config = load_config({"data": data})
    parts = [
        training_set(config, "training"),
        evaluation_sets(config, "validation-clean")["val"],
        evaluation_sets(config, "test-clean")["test"],
    ]
    read = [read_set(part, "train").sentences.tolist() for part in parts]
    assert all(read)
    assert sorted(line for part in read for line in part) == sorted(lines)


def test_the_root_applies_to_both_sides_of_a_corpus(tmp_path):
    (tmp_path / "a.en").write_text("one two\n")
    (tmp_path / "a.de").write_text("eins zwei drei\n")
    config = load_config({"data": {"root": str(tmp_path), "path": "a.en", "target": "a.de"}})
    corpus = read_set(config.data, "train")
    assert (corpus.input_lengths.tolist(), corpus.target_lengths.tolist()) == ([2], [3])
