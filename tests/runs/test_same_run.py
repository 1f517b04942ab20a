"""Another corpus or model is never taken for a run's own, and no launch loses its results."""

import argparse
import dataclasses
import importlib
import json
import shutil
import sys
import threading

import numpy as np
import pytest
import torch
import toys
from release.pins import STORED
from torch import nn
from toys import SMALL

import workbench as wb
from workbench.evaluation.decoding import validate
from workbench.training.group import Group
from workbench.training.loop import Training


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Noisy(toys.Tones):
    def __init__(self, rows, seed=0):
        super().__init__()
        self.rows, self.seed = rows, seed

    def read(self, rows):
        rng, clips = np.random.default_rng(self.seed), super().read(rows)
        noise = (rng.normal(0, 0.02, len(clip)) for clip in clips)
        return [x + y * (row in self.rows) for row, x, y in zip(rows, clips, noise, strict=True)]


def tones(*noisy, **options):
    source = Noisy(noisy, **options)
    return wb.Corpus.from_source(source, texts=source.texts)


def test_a_noisy_copy_is_another_corpus_but_a_mended_clip_is_not(tmp_path):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=tones())
    with pytest.raises(wb.WorkbenchError, match=r"different run.*other inputs"):
        toys.training(SMALL, tmp_path, train=tones(*range(32)))
    assert toys.training(SMALL, tmp_path, train=tones(0)).model.updates == 1


def test_a_source_that_varies_from_read_to_read_still_resumes(tmp_path):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=tones(*range(32), seed=None))
    assert toys.training(SMALL, tmp_path, train=tones()).model.updates == 1


class Scaled(nn.Module):
    def __init__(self, input_size, vocab_size, scale=1.0):
        super().__init__()
        self.output, self.scale, self.calls = nn.Linear(input_size, vocab_size), scale, 0

    def forward(self, inputs, lengths):
        self.calls += 1
        return self.output(inputs * self.scale), lengths


class Flipped(Scaled):
    def forward(self, inputs, lengths):
        return super().forward(-inputs, lengths)


def openings(folder, corpus, model, **keys):
    return [
        lambda: wb.evaluate(folder, corpus, model=model, **keys),
        lambda: wb.predict(folder, corpus, model=model, **keys),
        lambda: wb.load_model(folder, model=model, **keys),
    ]


def test_weights_go_only_into_the_code_that_trained_them(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"epochs": 1}, train=speech, model=Scaled)
    corpus = wb.read(speech)
    for other in (Flipped, toys.Frames, Scaled(6, 5, scale=2.0), lambda i, v: Scaled(i, v, 2.0)):
        averaging = lambda: wb.Run(tmp_path).average(model=other)  # noqa: B023, E731
        for opening in (*openings(tmp_path, corpus, other), averaging):
            with pytest.raises(wb.WorkbenchError, match=r"has changed.*allow_changed_code"):
                opening()
    for opening in openings(tmp_path, corpus, Flipped, set={"allow_changed_code": True}):
        with pytest.warns(wb.WorkbenchWarning, match="Flipped.forward"):
            opening()
    wanted = wb.evaluate(tmp_path, corpus, model=Scaled)
    assert wb.evaluate(tmp_path, corpus, model=wb.load_model(tmp_path, model=Scaled)) == wanted


def test_an_instance_is_known_by_its_settings_and_not_by_its_state(tmp_path, speech):
    def train(out, model):
        return toys.train(SMALL, tmp_path / out, {"max_steps": 1}, train=speech, model=model)

    train("doubled", used := Scaled(6, 5, scale=2.0))
    assert used.calls and wb.load_model(tmp_path / "doubled", model=used).scale == 2
    with pytest.raises(wb.WorkbenchError, match=r"in Scaled\.scale"):
        train("doubled", Scaled(6, 5, scale=3.0))
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        wb.load_model(tmp_path / "doubled", model=Scaled)
    train("usual", Scaled(6, 5))
    assert wb.load_model(tmp_path / "usual", model=Scaled).scale == 1


@dataclasses.dataclass
class Settings:
    scale: float = 1.0
    out: str = "unread"


class Configured(toys.Frames):
    def __init__(self, settings=None, shifts=(0,), clip=None, gain=1, act=nn.ReLU):
        super().__init__(6, 5)
        self.settings, self.shifts, self.clip = settings or Settings(), list(shifts), clip
        self._gain, self.acts, self.seen = gain, nn.Sequential(act(), nn.ReLU(), nn.Tanh()), []

    def forward(self, inputs, lengths):
        self.seen.append(len(inputs))
        x = self.acts(inputs * self.settings.scale * self._gain + sum(self.shifts))
        return self.output(x.clamp(-9, self.clip)), lengths


def test_every_setting_of_an_instance_counts_if_it_is_read(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, model=(used := Configured()))
    for same in (used, Configured(Settings(out="other"))):
        assert wb.load_model(tmp_path, model=same) is same
    others = {"settings": Settings(2.0), "shifts": [3], "clip": 0.1, "gain": 2, "act": nn.Tanh}
    for name, value in others.items():
        with pytest.raises(wb.WorkbenchError, match="has changed"):
            wb.load_model(tmp_path, model=Configured(**{name: value}))


def test_only_the_arguments_of_a_script_that_its_model_reads_count(tmp_path, speech):
    def built(**arguments):
        args = argparse.Namespace(**{"scale": 2.0, "command": "train"} | arguments)

        def build(*sizes):
            return Scaled(*sizes, args.scale)

        return build

    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, model=built())
    assert wb.load_model(tmp_path, model=built(command="evaluate")).scale == 2
    with pytest.raises(wb.WorkbenchError, match="in args"):
        wb.load_model(tmp_path, model=built(scale=3.0))


def test_other_weights_from_an_earlier_run_make_another_run(tmp_path, speech, trained):
    def start(epoch):
        model = wb.load_model(trained, checkpoint=f"epoch-000{epoch}.pt")
        return toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, model=model)

    assert start(7).model.updates == start(7).model.updates == 1
    with pytest.raises(wb.WorkbenchError, match="began with other weights"):
        start(8)


def test_hypotheses_overwrite_neither_the_data_nor_the_run(tmp_path, speech, trained):
    for out in (speech / "text", trained / "best.pt", trained / "metrics.jsonl"):
        with pytest.raises(wb.WorkbenchError, match="belongs to the data or to a run"):
            wb.evaluate(trained, speech, out=out)


def test_a_resume_writes_through_no_link(tmp_path, speech, put):
    toys.train(SMALL, tmp_path / "run", {"max_steps": 1}, train=speech)
    (tmp_path / "run/run.log").symlink_to(put("mine.txt", "mine"))
    with pytest.raises(wb.WorkbenchError, match=r"run\.log as a link"):
        toys.train(SMALL, tmp_path / "run", train=speech)


def test_a_class_that_is_older_than_its_file_is_refused(tmp_path, speech, put, monkeypatch):
    code = "import toys\nclass Mine(toys.Frames):\n  def forward(self, x, n):\n    return self.output(x), n\n"  # noqa: E501
    monkeypatch.syspath_prepend(put("kept.py", code).parent)
    monkeypatch.delitem(sys.modules, "kept", raising=False)
    old = importlib.import_module("kept").Mine
    put("kept.py", code.replace("output(x)", "output(-x)"))
    new = importlib.reload(sys.modules["kept"]).Mine
    toys.train(SMALL, tmp_path / "run", {"max_steps": 1}, train=speech, model=new)
    assert isinstance(wb.load_model(tmp_path / "run", model=new), new)
    with pytest.raises(wb.WorkbenchError, match="kept was edited after this process imported it"):
        wb.load_model(tmp_path / "run", model=old)


def test_a_stored_config_cannot_allow_changed_code(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, model=Scaled)
    keys = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(keys | {"allow_changed_code": True}))
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        wb.load_model(tmp_path, model=Flipped)


def test_results_without_a_checkpoint_are_not_overwritten(tmp_path, speech, trained):
    folder = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints")
    before = contents(folder)
    with pytest.raises(wb.WorkbenchError, match=r"no checkpoint left.*best\.pt"):
        toys.train(SMALL, folder, {"epochs": 8}, train=speech)
    assert contents(folder) == before
    with pytest.raises(wb.WorkbenchError, match=r"name one of best\.pt"):
        wb.load_model(folder)
    assert not wb.load_model(folder, checkpoint="best").training


def test_best_weights_from_after_the_last_checkpoint_are_kept(tmp_path, speech):
    def train(steps):
        keys = {"max_steps": steps, "valid_steps": 2, "keep_checkpoints": 99, "best_by": "cer"}
        toys.train(SMALL, tmp_path, keys | {"epochs": 8}, train=speech, valid=speech)

    train(30)
    best = (tmp_path / "best.pt").read_bytes()
    step = torch.load(tmp_path / "best.pt")["step"]
    for path in sorted((tmp_path / "checkpoints").iterdir())[1:]:
        path.unlink()
    with pytest.warns(wb.WorkbenchWarning, match="later than the checkpoint"):
        train(4)
    assert (tmp_path / f"best-{step}.pt").read_bytes() == best


def test_a_lower_limit_deletes_nothing_that_was_kept(tmp_path, speech):
    def train(epochs, keep):
        keys = {"epochs": epochs, "keep_epochs": keep, "keep_checkpoints": keep}
        constant = {"schedule": {"kind": "Constant", "lr_value": 0.01}}
        toys.train(SMALL | constant, tmp_path, keys, train=speech)
        return {path.name for path in tmp_path.glob("*/*.pt")}

    first = train(3, 9)
    assert first < train(4, 2)
    assert first < (last := train(7, 2))
    assert sorted(name for name in last - first if "epoch" in name) == [
        "epoch-0006.pt",
        "epoch-0007.pt",
    ]
    assert torch.load(wb.Run(tmp_path).average())["epochs"] == [6, 7]


def test_missing_clips_end_a_new_run(tmp_path, clip, put):
    for number in range(10):
        clip(f"data/{number}.wav", seed=number)
    put("data/wav.scp", "".join(f"u{number} {number}.wav\n" for number in range(11)))
    put("data/text", "".join(f"u{number} red\n" for number in range(11)))
    out, data = tmp_path / "run", tmp_path / "data"
    with pytest.raises(wb.WorkbenchError, match=r"1 of the 11 items.*u10.*bad_items"):
        toys.training(SMALL, out, {"data.min_input": 5}, train=data)
    with pytest.warns(wb.WorkbenchWarning):
        toys.train(SMALL, out, {"data.bad_items": "skip", "max_steps": 1}, train=data)
    with pytest.raises(wb.WorkbenchError, match=r"10\.wav"):
        wb.evaluate(out, data, set={"data.bad_items": "error"})


def test_a_new_run_does_not_train_on_a_minority_of_its_corpus(tmp_path):
    source = toys.Tones(10)
    corpus = wb.Corpus.from_source(source, texts=source.texts[:4] + [""] * 6)
    with (
        pytest.warns(wb.WorkbenchWarning),
        pytest.raises(wb.WorkbenchError, match=r"most of .* 6 of 10 items"),
    ):
        toys.training(SMALL, tmp_path, train=corpus)


def test_a_real_token_at_the_blank_is_refused(tmp_path, speech):
    with pytest.raises(wb.WorkbenchError, match=r"\('red'\), which is the blank"):
        toys.training(SMALL, tmp_path, train=wb.read(speech, tokenizer=toys.Words(blank=0)))


def test_a_split_that_cannot_be_chosen_is_refused(tmp_path, speech):
    config = SMALL | {"data": {"path": str(speech), "split": "train"}}
    with pytest.raises(wb.WorkbenchError, match=r"has no splits.*data\.split"):
        toys.training(config, tmp_path)


def test_a_model_that_leaves_most_items_out_of_its_loss_has_failed(tmp_path, speech):
    class Coarse(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(inputs), lengths.clamp(max=1)

    with pytest.warns(wb.WorkbenchWarning), pytest.raises(wb.WorkbenchError, match="not learnt"):
        toys.train(SMALL, tmp_path, train=speech, model=Coarse)


@pytest.mark.parametrize("marked_by", ["folder", "column", "flags"])
def test_test_items_are_not_trained_on_unasked(tmp_path, marked_by):
    source, splits = toys.Tones(8), np.array(["train"] * 6 + ["test-clean"] * 2)
    ids = [f"{split}/{i}" for i, split in enumerate(splits)] if marked_by == "folder" else None
    flags = {"subset_XL": splits == "train", "subset_TEST": splits != "train"}
    columns = {"folder": {}, "column": {"split": splits}, "flags": flags}[marked_by]
    corpus = wb.Corpus.from_source(source, texts=source.texts, ids=ids).with_columns(**columns)
    with pytest.raises(wb.WorkbenchError, match="would train on held-out data"):
        toys.training(SMALL, tmp_path, train=corpus)
    both = wb.mix({"one": corpus.select(slice(6)), "other": corpus.select(slice(6, 8))})
    assert len(toys.training(SMALL, tmp_path, train=both).job.corpus) == 8


def test_a_memory_cap_that_was_measured_at_another_lfr_is_refused(tmp_path, speech):
    cost = dataclasses.replace(wb.CostModel.load(STORED / "cost.json"), lfr=(4, 3))
    with pytest.raises(wb.WorkbenchError, match=r"does not hold at \(1, 1\)"):
        toys.training(SMALL, tmp_path, train=speech, strategy=wb.Balanced(cost=cost, memory=60_000))
    scaled = wb.Balanced(cost=cost.at_lfr((1, 1)), memory=60_000)
    assert toys.training(SMALL, tmp_path, train=speech, strategy=scaled).job.strategy == scaled


def with_other_letters(path, out):
    """As many words in each line, and none the same."""
    out.write_text(path.read_text().translate(str.maketrans("aeiou", "eioua")))
    return out


@pytest.mark.parametrize("config", ["tiny-lm", "tiny-translation"])
def test_other_sentences_of_the_same_lengths_are_another_corpus(tmp_path, config):
    other = with_other_letters(STORED / "text.en", tmp_path / "other.en")
    target = STORED / "text.de" if config == "tiny-translation" else None
    keys = {"max_steps": 1, "tokenizer.kind": "word"}
    toys.train(config, tmp_path / "run", keys, train=STORED / "text.en", train_target=target)
    with pytest.raises(wb.WorkbenchError, match="different run: the corpus"):
        toys.training(config, tmp_path / "run", keys, train=other, train_target=target)

    ours, theirs = (
        wb.Loader(wb.read(path, target), wb.FixedSize(4)) for path in (STORED / "text.en", other)
    )
    with pytest.raises(wb.WorkbenchError, match="the corpus has changed"):
        theirs.load_state_dict(ours.state_dict())


def test_a_run_whose_digest_has_no_sentences_knows_them_by_their_tokens(tmp_path):
    out, keys = tmp_path / "run", {"max_steps": 1, "tokenizer.kind": "word"}
    toys.train("tiny-lm", out, keys, train=STORED / "text.en")
    record = json.loads((out / "run.json").read_text())
    whole = record["identity"]["the corpus"]
    record["identity"]["the corpus"] = whole[:-8]
    (out / "run.json").write_text(json.dumps(record))
    other = with_other_letters(STORED / "text.en", tmp_path / "other.en")
    with pytest.raises(wb.WorkbenchError, match="other inputs"):
        toys.training("tiny-lm", out, keys, train=other)
    toys.training("tiny-lm", out, keys, train=STORED / "text.en")
    assert json.loads((out / "run.json").read_text())["identity"]["the corpus"] == whole


def test_a_restarted_rank_does_not_take_up_an_edit(tmp_path, speech, put, monkeypatch):
    code = "import toys\nGAIN = 1\nclass Mine(toys.Frames):\n  gain = property(lambda _: GAIN)\n"
    code += "  def forward(self, x, n):\n    return self.output(x * self.gain), n\n"
    monkeypatch.syspath_prepend(put("going.py", code).parent)
    monkeypatch.delitem(sys.modules, "going", raising=False)
    module = importlib.import_module("going")
    job = toys.train(SMALL, tmp_path / "run", {"max_steps": 1}, train=speech, model=module.Mine).job
    put("going.py", code + "# a comment\n")
    Training(job, Group(), threading.Event(), validate)
    put("going.py", code.replace("= 1", "= 20"))
    importlib.reload(module)
    with pytest.raises(wb.WorkbenchError, match="edited while the run went on, in GAIN"):
        Training(job, Group(), threading.Event(), validate)


def test_a_tokenizer_with_other_code_is_another_run(tmp_path, speech):
    edited = toys.Words()
    edited.encode = lambda text: [3 - i for i in toys.Words().encode(text)]
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=wb.read(speech, tokenizer=toys.Words()))
    with pytest.raises(wb.WorkbenchError, match="other inputs or token ids"):
        toys.training(SMALL, tmp_path, train=wb.read(speech, tokenizer=edited))
