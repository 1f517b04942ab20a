"""w2v-BERT, and Parakeet with CTC, RNN-T and TDT."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
import torch
import toys
import transformers as hf
from pretrained import tiny
from warprnnt_numba.rnnt_loss.rnnt_pytorch import rnnt_loss

import workbench as wb
from workbench.profiling.memory import Meter
from workbench.training.group import Group
from workbench.training.update import Updater

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "layerdrop": 0.0}
ENCODER |= {"intermediate_size": 64, "attention_dropout": 0.0, "activation_dropout": 0.0}


def pieces(cased=False):
    """Of single letters, so that "green" has a piece twice in a row."""
    letters = sorted(set("".join(toys.WORDS)) | set("RGB.," * cased))
    vocabulary = tiny.ids_of(["<unk>", "▁", *letters, "<pad>", "<blank>"])
    own = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    own.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    own.decoder = tokenizers.decoders.Metaspace()
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "extra_special_tokens": ["<blank>"]}
    return hf.ParakeetTokenizer(tokenizer_object=own, **special)


def parakeet(kind, decoder_type, cased=False, **changes):
    tokenizer = pieces(cased)
    encoder = ENCODER | {"num_mel_bins": 16, "subsampling_factor": 2, "dropout": 0.0}
    encoder |= {"subsampling_conv_channels": 4, "initializer_range": 0.1} | changes
    sizes = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if decoder_type != "ctc":
        sizes |= {"blank_token_id": len(tokenizer) - 1, "decoder_hidden_size": 32}
        sizes["num_decoder_layers"] = 1
    extractor = hf.ParakeetFeatureExtractor(16)
    processor = hf.ParakeetProcessor(extractor, tokenizer, decoder_type=decoder_type)
    return kind(kind.config_class(encoder_config=encoder, **sizes)), processor


def w2v_bert(**changes):
    tokenizer = tiny.letters()
    sizes = ENCODER | tiny.NO_DROPOUT | {"final_dropout": 0.0, "conformer_conv_dropout": 0.0}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    sizes |= {"feature_projection_input_dim": 32, "mask_time_prob": 0.0, "output_hidden_size": 32}
    sizes |= {"conv_depthwise_kernel_size": 3, "ctc_loss_reduction": "mean"} | changes
    extractor = hf.SeamlessM4TFeatureExtractor(16, num_mel_bins=16)
    model = hf.Wav2Vec2BertForCTC(hf.Wav2Vec2BertConfig(**sizes))
    return model, hf.Wav2Vec2BertProcessor(extractor, tokenizer)


MODELS = {
    "w2v-bert": w2v_bert,
    "ctc": lambda **changes: parakeet(hf.ParakeetForCTC, "ctc", **changes),
    "rnnt": lambda **changes: parakeet(hf.ParakeetForRNNT, "rnnt", **changes),
    "tdt": lambda **changes: parakeet(hf.ParakeetForTDT, "tdt", **changes),
}
EVERY = pytest.mark.parametrize("name", MODELS)


def built(name, **changes):
    torch.manual_seed(0)
    return MODELS[name](**changes)


def opened(name, options=None, **changes):
    module, processor = built(name, **changes)
    return wb.pretrained(module, processor=processor, **options or {})


class Clips(toys.Tones):
    """With noise, and of lengths that end anywhere in a frame."""

    def read(self, rows):
        clips = zip(rows, super().read(rows), strict=True)
        noises = [(np.random.default_rng(row), np.pad(x, (0, 53 * row))) for row, x in clips]
        return [x + rng.normal(0, 0.01, len(x)).astype(np.float32) for rng, x in noises]


def speech(items=12):
    return wb.Corpus.from_source(clips := Clips(items), texts=clips.texts)


def documented_loss(name, module, processor, clips, texts):
    if name == "w2v-bert":
        given = processor.feature_extractor(clips, sampling_rate=16_000, return_tensors="pt")
        made = processor.tokenizer([x.upper() for x in texts], padding=True, return_tensors="pt")
        return module(**given, labels=made.input_ids.where(made.attention_mask > 0, -100)).loss
    given = processor(clips, texts, sampling_rate=16_000)
    if name == "ctc":
        return module(given.input_features, given.attention_mask, labels=given.labels).loss
    if name == "tdt":
        return module(**given).loss
    # transformers would give these to torchaudio's loss, and divide by the labels.
    labels = given.pop("labels")
    counts = (labels != processor.tokenizer.pad_token_id).sum(1).int()
    frames = module._get_subsampling_output_length(given.attention_mask.sum(1))
    logits = module(**given).logits[:, : frames.max()].contiguous()
    blank = module.config.blank_token_id
    return rnnt_loss(logits, labels.int(), frames, counts, blank, "sum")[0] / counts.sum()


@EVERY
def test_the_loss_and_gradients_are_those_of_the_models_own_use(name):
    model, corpus, (own, processor) = opened(name), speech(), built(name)
    batch = next(iter(wb.Loader(corpus.for_model(model), wb.FixedSize(5))))
    ours = wb.build_model(model).train()
    total, count = ours.loss(batch)
    clips, texts = [corpus.audio(i) for i in batch.indices], corpus.texts[batch.indices].tolist()
    theirs = documented_loss(name, own.train(), processor, clips, texts)
    (total / count).backward()
    theirs.backward()
    torch.testing.assert_close(total / count, theirs, rtol=1e-4, atol=0)
    gradients = [{k: w.grad for k, w in one.named_parameters()} for one in (ours.unwrapped(), own)]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-3)


@EVERY
@pytest.mark.parametrize("round_to", [(1, 1, 1), (4, 2, 8)])
def test_the_plans_shapes_are_those_that_the_model_is_given(name, round_to):
    """A clip's length is known to a frame, and a centred filterbank may make one fewer."""
    model, strategy = opened(name), wb.Balanced(220, round_to=round_to)
    counted, net = speech().for_model(model), wb.build_model(model)
    shapes, counts = wb.plan(counted, strategy).shapes.tolist(), 0
    for batch, (n, t, u) in zip(wb.Loader(counted, strategy), shapes, strict=True):
        rows, positions, _ = net.arguments(batch)["input_features"].shape
        frames = positions * (2 if name == "w2v-bert" else 1)
        slack = name != "w2v-bert" and round_to[1] == 1
        assert rows == n and t - slack <= frames <= t and batch.targets.shape == (n, u)
        total, count = net.loss(batch)
        assert total.isfinite()
        counts += count
    assert len(shapes) > 1 and counts == net.count_in(wb.plan(counted, strategy))


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """Runs that have learnt three clips by heart."""
    runs, corpus = {}, speech(24)
    corpus = corpus.select([corpus.texts.tolist().index(x) for x in ("red", "green", "black blue")])

    def run(name):
        if name not in runs:
            runs[name] = tmp_path_factory.mktemp(name)
            keys = {
                "schedule.lr_max": 0.01,
                "epochs": 120,
                "dry_run": False,
                "optimizer.kind": "Adam",
            }
            with pytest.warns(wb.WorkbenchWarning, match="likely to ruin"):
                toys.train(opened(name), runs[name], keys, train=corpus, strategy=wb.FixedSize(3))
        return runs[name], corpus

    return run


@EVERY
def test_it_learns_a_few_items_by_heart_and_decodes_them(name, learnt):
    run, corpus = learnt(name)
    together = wb.evaluate(run, corpus, set={"test.batching": {"max_items": 3}})
    assert [text.lower() for text in together.hypotheses] == corpus.texts.tolist()
    assert together.scores["wer"] == 0
    assert wb.predict(run, corpus.audio(0)) == together.hypotheses[:1]


def test_exports_answer_alike_with_transformers_alone(learnt, tmp_path):
    for name in MODELS:
        run, corpus = learnt(name)
        wb.Run(run).export(tmp_path / name)
    torch.save(torch.tensor(corpus.audio(2)), tmp_path / "clip.pt")
    script = """
import json, os, sys, torch, transformers as hf
sys.modules["workbench"] = sys.modules["peft"] = None
clip, names = torch.load("clip.pt").numpy(), filter(os.path.isdir, os.listdir())
print(json.dumps([hf.pipeline("automatic-speech-recognition", k)(clip)["text"] for k in names]))
"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert [text.lower() for text in found] == [corpus.texts[2]] * len(MODELS)


@pytest.mark.parametrize("name", ["w2v-bert", "ctc", "tdt"])
def test_a_resume_with_an_adapter_gives_the_same_bits_and_no_new_statistics(name, tmp_path):
    model = opened(name, {"lora": True}, attention_dropout=0.2)
    for out, steps in ("whole", 4), ("parts", 2), ("parts", 4):
        keys = {"batching.max_items": 4, "max_steps": steps}
        toys.train(model, tmp_path / out, keys, train=speech())
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    means = [x for key, x in toys.weights(tmp_path / "whole").items() if "running_mean" in key]
    assert len(means) == (name != "w2v-bert") and not any(x.any() for x in means)


def test_an_average_of_adapters_keeps_the_frozen_statistics_too(tmp_path):
    keys = {"epochs": 1, "keep_epochs": 1}
    toys.train(opened("ctc", {"lora": True}), tmp_path, keys, train=speech())
    average = torch.load(wb.Run(tmp_path).average(train=speech()))["model"]
    (mean,) = (x for key, x in average.items() if "running_mean" in key)
    assert not mean.any()


def test_two_ranks_take_the_updates_of_one_that_accumulates(tmp_path):
    model = opened("rnnt", {"freeze": "conv.norm"})
    keys = {"optimizer.kind": "SGD", "schedule": {"kind": "Constant", "lr_value": 0.05}}
    keys |= {"batching": {"strategy": "FixedSize", "batch_size": 3, "shuffle": False}}
    run = wb.launch(model, train=speech(), nproc=2, max_steps=2, set=keys, out=tmp_path / "2")
    toys.train(model, tmp_path / "1", keys | {"accumulate": 2, "max_steps": 2}, train=speech())
    torch.testing.assert_close(toys.weights(run.wait().folder), toys.weights(tmp_path / "1"))


@EVERY
def test_predicted_peak_memory_is_within_a_tenth(name):
    model = opened(name)
    counted, strategy = speech(40).for_model(model), wb.Balanced(600)
    cost = wb.profile(model, counted, 600, shapes=16, repeats=1)
    update = Updater(wb.build_model(model).train(), Group())
    batches = list(wb.Loader(counted, strategy))
    meter = Meter(lambda: update([batches[0].cloned()], 0.0))
    peak = max(meter.peak(lambda one=one: update([one.cloned()], 0.0)) for one in batches)
    assert cost.peak_bytes(wb.plan(counted, strategy)) == pytest.approx(peak, rel=0.1)


def test_a_model_that_writes_sentences_is_not_taught_capitals_or_blamed_for_its_own():
    corpus = wb.Corpus.from_source(Clips(1), texts=["RED"])
    model = opened("tdt", cased=True)
    assert model.target.decode(corpus.for_model(model).labels(0).tolist()) == "red"
    kept = opened("tdt", {"case": "keep"}, cased=True)
    assert kept.target.decode(corpus.for_model(kept).labels(0).tolist())[0] == "R"
    assert model.normalization("error rates", "", ["red"]).apply("Red.").strip() == "red"


def test_letters_that_are_added_tokens_too_keep_the_spaces_around_them():
    """As the digits of nvidia/parakeet-tdt-0.6b-v3 are."""
    module, processor = built("tdt")
    processor.tokenizer.backend_tokenizer.add_tokens(["e"])
    model = wb.pretrained(module, processor=processor)
    corpus = wb.Corpus.from_source(Clips(1), texts=["red e red"]).for_model(model)
    assert "".join(model.target.tokens[i] for i in corpus.labels(0)) == "▁red▁e▁red"


def test_an_encoder_without_a_vocabulary_takes_the_users(tmp_path):
    """As facebook/w2v-bert-2.0 comes."""
    module, processor = built("w2v-bert")
    module.config.vocab_size = None
    for part in (module.wav2vec2_bert, processor.feature_extractor):
        part.save_pretrained(tmp_path / "model")
    with pytest.raises(wb.WorkbenchError, match="pass tokenizer="):
        wb.pretrained(tmp_path / "model")
    (path := tmp_path / "vocab.json").write_text(json.dumps(tiny.letters().get_vocab()))
    with pytest.warns(wb.WorkbenchWarning, match="lm_head.* start at random"):
        assert wb.evaluate(wb.pretrained(tmp_path / "model", tokenizer=path), speech(2)).scores


def test_what_a_transducer_cannot_do_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="only greedily"):
        wb.evaluate(opened("rnnt"), speech(2), set={"decoding.beam_size": 2})
    for part in built("rnnt"):
        part.save_pretrained(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="takes no new vocabulary"):
        wb.pretrained(tmp_path, tokenizer=pieces(cased=True))
