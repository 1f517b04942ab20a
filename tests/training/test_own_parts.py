"""A user's own source, tokenizer and waveform model, in a run."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import toys
from release.pins import STORED, stored_corpus
from torch import nn
from toys import Tones, Words

import workbench as wb

SMALL = toys.SMALL | {"augment": {}}  # no masks, which a model of samples would refuse


class Listener(nn.Module):
    input_kind = "waveform"

    def __init__(self, input_size, vocab_size):
        super().__init__()
        assert input_size == 1
        self.output = nn.Linear(161, vocab_size)

    def forward(self, samples, lengths):
        """Of each word's 2,560 samples, one frame from its pause and one from its tone."""
        frames = nn.functional.pad(samples, (0, 320)).unfold(1, 320, 1280)
        return self.output(torch.fft.rfft(frames).abs().log1p()), lengths // 1280


def tones(**options):
    source = Tones()
    return wb.Corpus.from_source(source, **{"texts": source.texts} | options).with_tokenizer(
        Words()
    )


def test_all_three_learn_resume_and_are_scored(tmp_path):
    options = {"epochs": 30, "valid_every": 100, "schedule.lr_max": 0.1}
    given = {"train": tones(), "valid": tones(), "model": Listener}
    one = toys.train(SMALL, tmp_path / "whole", options, **given)
    assert "waveforms at 16 kHz" in one.job.summary(1)
    toys.train(SMALL, tmp_path / "cut", options | {"max_steps": 7}, **given)
    toys.train(tmp_path / "cut/config.json", tmp_path / "cut", {"max_steps": None}, **given)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "cut")

    run = wb.Run(tmp_path / "whole")
    assert run.scores["valid"]["wer"] < 10 and run.metrics()["padding"].between(0, 0.7).all()
    result = wb.evaluate(run.folder, tones(texts=None), model=Listener)
    assert "red" in " ".join(result.hypotheses) and result.references is None
    with pytest.raises(wb.WorkbenchError, match="trained your own Listener"):
        wb.evaluate(run.folder, tones())
    run.average(train=tones(), model=Listener)
    assert wb.evaluate(run.folder, tones(), model=Listener, checkpoint="average").scores["wer"] < 10
    plain = wb.Corpus.from_source(Tones(), texts=Tones().texts)
    with pytest.raises(wb.WorkbenchError, match="your own Words"):
        wb.evaluate(run.folder, plain, model=Listener)
    with pytest.raises(wb.WorkbenchError, match=r"different run: .*blank was 4, now 5"):
        toys.train(SMALL, run.folder, options, model=Listener, train=plain.with_tokenizer(Words(5)))


def test_classes_from_a_script_reach_two_ranks(tmp_path):
    script = f"""
import toys, workbench as wb
class Source(toys.Tones): pass
class Tokenizer(toys.Words): pass
corpus = wb.Corpus.from_source(Source(), texts=Source().texts).with_tokenizer(Tokenizer())
run = wb.launch(toys.SMALL, train=corpus, valid=corpus, nproc=2, max_steps=2, out={str(tmp_path)!r})
assert run.wait().scores["valid"] == wb.evaluate(run.folder, corpus).scores
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=STORED.parents[1])
    assert done.returncode == 0


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"type": "Transducer", "ctc_weight": 0.5, "decoder": {"width": 16}},
        {
            "type": "EncoderDecoder",
            "ctc_weight": 0.5,
            "decoder": {"arch": "transformer", "width": 16},
        },
    ],
    ids=["CTC", "Transducer", "EncoderDecoder"],
)
def test_our_models_and_searches_take_the_tokenizer_s_blank(tmp_path, speech, model):
    corpus = wb.read(speech, tokenizer=Words())
    options = {"epochs": 20, "model": model, "augment": {"stretch": 1.0}}
    toys.train(SMALL, tmp_path / "run", options, train=corpus)
    lm = {"model": {"type": "LM", "decoder": {"width": 8}}, "tokenizer.path": str(tmp_path / "run")}
    toys.train(SMALL, tmp_path / "lm", lm, train=corpus)
    assert wb.evaluate(tmp_path / "lm", corpus).scores["perplexity"] < 6
    for decoding in ({}, {"beam_size": 3, "lm": str(tmp_path / "lm"), "lm_weight": 0.1}):
        assert wb.evaluate(tmp_path / "run", corpus, set={"decoding": decoding}).scores["wer"] < 20


def test_cached_features_keep_the_tokenizer_until_they_are_read_again(tmp_path):
    cached = wb.cache_features(tones(), tmp_path / "cache")
    toys.train(SMALL, tmp_path / "run", {"max_steps": 1}, train=cached, valid=cached)
    assert "wer" in wb.Run(tmp_path / "run").scores["valid"]
    again = wb.read(tmp_path / "cache")
    with pytest.raises(wb.WorkbenchError, match="your own Words"):
        toys.training(SMALL, tmp_path / "other", train=again, valid=again)


def test_a_loaded_model_keeps_its_run_s_ids_only_for_the_same_tokens(tmp_path, speech, put):
    def train(out, content, model=None):
        keys = {"tokenizer.path": str(put("vocabulary", content)), "max_steps": 1}
        job = toys.train(SMALL, tmp_path / out, keys, train=speech, model=model).job
        return list(job.preprocessor.target.tokens), job.config.model.blank

    tokens = ["spare", *toys.WORDS, "<unk>", "<blank>"]
    saved = json.dumps({"version": 1, "kind": "word", "tokens": tokens})
    assert train("first", saved) == (tokens, 0)
    assert train("same", "\n".join(tokens), wb.load_model(tmp_path / "first")) == (tokens, 0)
    other = tokens[::-1]
    assert train("other", "\n".join(other), wb.load_model(tmp_path / "first")) == (other, 0)


def test_waveforms_for_a_config_that_reads_none_are_refused_before_the_run(tmp_path):
    out, keys = tmp_path / "run", {"model.input": "waveform"}
    with pytest.raises(wb.WorkbenchError, match="tiny-ctc reads no waveforms"):
        wb.launch("tiny-ctc", train=tones(), valid=tones(), out=out, set=keys)
    with pytest.raises(wb.WorkbenchError, match="tiny-translation reads text; waveforms need"):
        wb.launch("tiny-translation", model=Listener, out=out)
    assert not out.exists()


def test_a_cache_is_found_again_when_only_the_blank_has_moved(tmp_path, speech, put):
    tokens, corpus = ["spare", *toys.WORDS, "<unk>", "<blank>"], wb.read(speech)
    saved = put("saved", json.dumps({"version": 1, "kind": "word", "tokens": tokens}))
    caches = [
        wb.cache_features(corpus.with_tokenizer(file), tmp_path / "cache")
        for file in (saved, put("listed", "\n".join(tokens)))
    ]
    assert [cache.tokenizer.blank for cache in caches] == [0, len(tokens) - 1]


def test_a_waveform_model_is_profiled_on_waveforms():
    cost = wb.profile(Listener, tones(), 400, shapes=10, repeats=1)
    assert cost.bytes_at(8, 40, 2) > 8 * 40 * 160 * 4


def test_waveforms_that_cannot_be_given_are_refused(tmp_path, speech):
    class Misspelt(Listener):
        input_kind = "waveforms"

    for model, train, keys, message in (
        (Listener, speech, {}, "reads waveforms, but .* holds no audio"),
        (Misspelt, tones(), {}, "did you mean 'waveform'"),
        (None, tones(), {"model.input": "waveform"}, "a speech model of your own"),
        (lambda _, size: Listener(1, size), tones(), {}, '"model.input": "waveform"'),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            toys.train(SMALL, tmp_path, keys, train=train, model=model)
    keys = {"model.input": "waveform", "max_steps": 1}
    one = toys.train(SMALL, tmp_path, keys, train=tones(), model=lambda *sizes: Listener(*sizes))
    assert one.model.updates == 1


def test_a_run_that_took_special_ids_by_spelling_keeps_them(tmp_path):
    """Through a resume with the same file, and through a new run from its weights."""
    old = shutil.copytree(STORED / "run-renamed-specials", tmp_path / "old")
    file = shutil.copy(old / "tokenizer.model", tmp_path / "own.model")
    corpus, config = stored_corpus("text.en"), old / "config.json"
    marks = json.loads(config.read_text())["model"]["marks"]
    assert wb.Tokenizer.load(file).bos != marks[0]
    resumed = toys.train(config, old, {"max_steps": 102}, train=corpus.with_tokenizer(file))
    new = toys.train(
        config, tmp_path / "new", {"max_steps": 1}, train=corpus, model=wb.load_model(old)
    )
    assert list(resumed.config.model.marks) == list(new.config.model.marks) == marks
    assert wb.evaluate(tmp_path / "new", corpus).scores["chrf"] > 40
