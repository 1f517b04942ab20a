import math
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jiwer
import numpy as np
import pytest
import sacrebleu
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.evaluation.decoding import score
from workbench.evaluation.job import prepare_evaluation
from workbench.runs import checkpoints
from workbench.runs.folder import RunFolder
from workbench.training.group import Group

LM = {"epochs": 6, "model": {"type": "LM", "decoder": {"width": 16}}, "batching": {"budget": 60}}
TRANSLATION = {
    "extends": "tiny-translation",
    "epochs": 25,
    "valid_every": 100,
    "model": {"encoder": {"blocks": 1, "width": 32}, "decoder": {"blocks": 1, "width": 32}},
    "schedule": {"lr_max": 0.01},
    "batching": {"budget": 100},
}


def test_scores_are_corpus_level_and_the_file_is_in_corpus_order(trained, held_out, tmp_path):
    result = wb.evaluate(trained, held_out, out=tmp_path / "hyp")
    ids, heard = zip(*(line.split("\t") for line in (tmp_path / "hyp").open()), strict=True)
    corpus = wb.read(held_out)
    assert list(ids) == corpus.ids.tolist()
    assert result.scores["wer"] == pytest.approx(
        100 * jiwer.wer(corpus.texts.tolist(), list(heard))
    )
    assert result.scores == wb.Run(trained).scores["valid"]
    assert result.to_frame().columns.tolist() == ["id", "reference", "hypothesis"]


@pytest.mark.parametrize("size", [2, 3, 8])
def test_each_item_is_scored_once_on_any_world_size(trained, held_out, size):
    job, model = (
        prepare_evaluation(trained, held_out, None, None, None, None),
        wb.load_model(trained),
    )
    parts, meeting = [None] * size, threading.Barrier(size)

    class Threads(Group):
        def gather(self, part):
            meeting.wait(60)
            parts[self.rank] = part
            meeting.wait(60)
            return list(parts)

        def total(self, values):
            return [sum(column) for column in zip(*self.gather(values), strict=True)]

    def one_rank(rank):
        return score(model, job, "test", Threads(rank, size), job.config.decoding, None)

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(one_rank, range(size)))
    assert sum(len(texts) for texts, *_ in parts) == 101
    assert results == [wb.evaluate(trained, held_out)] * size


def test_no_item_is_lost_for_being_long_empty_or_untranscribed(trained, tmp_path):
    data = toys.write_speech(tmp_path / "data", 4, longest=200)
    lines = (data / "text").read_text().splitlines()
    (data / "text").write_text("\n".join(["u000", *lines[1:]]))
    assert len(wb.evaluate(trained, data).ids) == 4
    (data / "text").unlink()
    result = wb.evaluate(trained, data)
    assert not result.scores and all(result.hypotheses)


def test_the_wrong_kind_of_data_is_named(trained):
    with pytest.raises(wb.WorkbenchError, match="reads speech, but demo translation"):
        wb.evaluate(trained, "demo:translation-test")
    with pytest.raises(wb.WorkbenchError, match=r"has 80 features.*the model reads 6"):
        wb.evaluate(trained, "demo:speech-test")


def test_a_language_model_has_a_perplexity_and_joins_the_search(trained, held_out, tmp_path):
    only_red = tmp_path / "red.txt"
    only_red.write_text("red red\n" * 300)
    toys.train(LM, tmp_path / "lm", {"tokenizer.path": str(trained)}, train=only_red)
    result = wb.evaluate(tmp_path / "lm", only_red)
    assert result.scores["perplexity"] < 2
    assert result.scores["perplexity"] == pytest.approx(
        math.exp(-float(result.hypotheses[0]) / 3), 1e-3
    )
    assert result.by()["perplexity"].tolist() == pytest.approx([result.scores["perplexity"]], 1e-3)
    assert "The worst items" in result._repr_html_() and result.errors()["predicted_tokens"][0] == 3
    assert result.compare(result).verdict("perplexity") == "no clear difference"
    with pytest.raises(wb.WorkbenchError, match="no confusions"):
        result.confusions()
    fused = {"decoding": {"beam_size": 4, "lm": str(tmp_path / "lm"), "lm_weight": 30}}
    assert set(" ".join(wb.evaluate(trained, held_out, set=fused).hypotheses).split()) == {"red"}

    toys.train(LM, tmp_path / "other", {"max_steps": 1}, train=held_out)
    for path, problem in (
        (tmp_path / "other", "another vocabulary"),
        (only_red, "not a run folder"),
    ):
        with pytest.raises(wb.WorkbenchError, match=problem):
            wb.evaluate(trained, held_out, set={"decoding.lm": str(path)})


def test_translation_from_subword_files_and_vocabularies_under_one_root(tmp_path):
    rng, words = np.random.default_rng(0), {"one": "ei@@ ns", "two": "zw@@ ei", "ten": "zehn"}
    for split, count in (("train", 150), ("dev", 10), ("test", 20)):
        lines = [rng.choice(list(words), rng.integers(1, 5)) for _ in range(count)]
        if split == "test":
            lines[3:5] = [], ["ten"] * 80
        for side, spell in (("en", str), ("de", words.get)):
            text = "".join(" ".join(map(spell, line)) + "\n" for line in lines)
            (tmp_path / f"{split}.{side}").write_text(text)
    for side, tokens in (("en", words), ("de", " ".join(words.values()).split())):
        (tmp_path / f"vocab.{side}").write_text("\n".join(["<s>", "<e>", "<unk>", *tokens]))
    config = TRANSLATION | {
        "tokenizer": {"path": "vocab.de", "source_path": "vocab.en"},
        "data": {"root": str(tmp_path), "path": "train.en", "target": "train.de"},
        "valid": {"path": "dev.en", "target": "dev.de"},
        "test": {"path": "test.en", "target": "test.de"},
        "decoding": {"bleu_tokenize": "none"},
    }
    one = toys.train(config, tmp_path / "run")
    assert "6 source and 8 target tokens" in one.job.summary(1)
    assert wb.Run(tmp_path / "run").scores["valid"]["bleu"] > 50

    result = wb.evaluate(tmp_path / "run", tmp_path / "test.en", tmp_path / "test.de")
    references = (tmp_path / "test.de").read_text().replace("@@ ", "").splitlines()
    assert len(result.hypotheses) == 20 and "eins" in " ".join(result.hypotheses)
    assert result.hypotheses[3] == ""
    bleu = sacrebleu.corpus_bleu(result.hypotheses, [references], tokenize="none")
    assert result.scores["bleu"] == pytest.approx(bleu.score)
    assert result.by([0] * 20)["bleu"][0] == result.scores["bleu"]
    assert result.errors()["source"][4] == " ".join(["ten"] * 80)
    assert wb.evaluate(tmp_path / "run", tmp_path / "test.en").hypotheses == result.hypotheses


@pytest.mark.parametrize(
    ("exponential", "shares"), [(False, [1 / 3] * 3), (True, [0.01, 0.09, 0.9])]
)
def test_averaging(trained, held_out, tmp_path, exponential, shares):
    folder = shutil.copytree(trained, tmp_path / "run")
    saved = checkpoints.load(wb.Run(folder).average([6, 7, 8], exponential=exponential))
    epochs = [checkpoints.load(RunFolder(folder).epoch(e))["model"] for e in (6, 7, 8)]
    expected = sum(share * one["output.weight"] for share, one in zip(shares, epochs, strict=True))
    torch.testing.assert_close(saved["model"]["output.weight"], expected)
    assert "optimizer" not in saved
    assert 0 < saved["model"]["encoder.blocks.0.norm.norm.num_batches_tracked"] < 20
    assert wb.evaluate(folder, held_out, checkpoint="average").scores["wer"] < 20
    with pytest.raises(wb.WorkbenchError, match=r"after epochs \[4, 5, 6, 7, 8\]"):
        wb.Run(folder).average([1, 8])


class Dataset:
    def __init__(self, data, is_inference=False, is_test=False):
        self.size = data.options["size"] + 10 * is_inference + 100 * is_test

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        return np.full((20 + row % 7, 3), row, np.float32), "red blue"


def test_a_users_dataset_with_overrides_subsets_and_named_sets(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(Dataset=Dataset))
    config = SMALL | {
        "data": {"dataset": "mine", "options": {"size": 9}, "subset": [5, 1, 2]},
        "valid": {"sets": {"near": {"options": {"size": 1}}, "far": {"subset": [0, 18]}}},
    }
    job = toys.train(config, tmp_path).job
    assert job.corpus.input_lengths.tolist() == [25, 21, 22]
    assert {name: len(one.corpus) for name, one in job.sets.items()} == {"near": 11, "far": 2}
    assert list(wb.Run(tmp_path).scores) == ["near", "far"]
    job = prepare_evaluation(tmp_path, None, None, "test-clean", None, {"test.dataset": "mine"})
    assert len(job.sets["test"].corpus) == 119


def test_a_users_dataset_may_give_labels_and_must_take_the_flags(tmp_path, monkeypatch):
    class Labelled(Dataset):
        def __getitem__(self, row):
            return torch.zeros(40, 3), torch.tensor([10, 200, 3])

    classes = types.SimpleNamespace(Labelled=Labelled, Bare=list)
    monkeypatch.setitem(sys.modules, "mine", classes)
    config = SMALL | {"data": {"dataset": "mine:Labelled", "options": {"size": 2}}, "tokenizer": {}}
    corpus = toys.training(config, tmp_path).job.corpus
    assert [corpus.tokenizer.tokens[i] for i in corpus.labels(0)] == ["10", "200", "3"]
    with pytest.raises(wb.WorkbenchError, match=r"must take \(data, is_inference"):
        toys.training(config, tmp_path, {"data.dataset": "mine:Bare"})
