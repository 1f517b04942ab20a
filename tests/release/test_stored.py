"""What users stored with the release opens whole."""

import shutil

import numpy as np
import pytest
import toys
from release import pins
from release.pins import STORED

import workbench as wb


@pytest.mark.parametrize("name", pins.RUNS)
def test_a_run_decodes_as_it_did(name):
    (data, model), then = pins.RUNS[name], pins.read("runs")[name]
    folder, corpus = STORED / f"run-{name}", pins.stored_corpus(data)
    assert (wb.Run(folder).state, wb.Run(folder).scores) == ("finished", then["logged"])
    greedy = wb.evaluate(folder, corpus, model=model)
    assert greedy.scores == pytest.approx(then["scores"], rel=1e-4)
    if name == "lm":  # log probabilities
        assert np.allclose(*np.array([greedy.hypotheses, then["hypotheses"]], float), atol=1e-3)
        return
    beam = wb.evaluate(folder, corpus, model=model, set={"decoding.beam_size": 3})
    assert (greedy.hypotheses, beam.hypotheses) == (then["hypotheses"], then["beam"])


@pytest.mark.parametrize("name", pins.RUNS)
def test_a_run_goes_on_from_its_config_and_checkpoint_as_it_would_have(name, tmp_path):
    data, model = pins.RUNS[name]
    out = shutil.copytree(STORED / f"run-{name}", tmp_path / "run")
    options = {"model": model, "train": pins.stored_corpus(data)}
    keys = {"max_steps": 103, "log_every": 1}
    if name == "own":  # once as users do it; the others need no process
        wb.launch(out / "config.json", out=out, set=keys, **options).wait()
    else:
        toys.train(out / "config.json", out, keys, **options)
    losses = wb.Run(out).metrics()["loss"].tolist()[-2:]
    assert losses == pytest.approx(pins.read("runs")[name]["losses"], rel=1e-3)


def test_an_average_and_the_weights_of_an_epoch():
    folder, corpus = STORED / "run-ctc", pins.stored_corpus("cache")
    average = wb.evaluate(folder, corpus, checkpoint="average")
    assert average.hypotheses == pins.read("runs")["ctc"]["average"]
    assert not wb.load_model(folder, checkpoint=max(folder.glob("epochs/*"))).training


@pytest.mark.parametrize("kind", pins.read("tokenizers"))
def test_a_tokenizer(kind):
    tokenizer = wb.Tokenizer.load(STORED / "tokenizers" / kind)
    ids = tokenizer.encode("one two ten Six")
    assert pins.read("tokenizers")[kind] == {
        "tokens": list(tokenizer.tokens),
        "ids": ids,
        "text": tokenizer.decode(ids),
        "special": [tokenizer.bos, tokenizer.eos, tokenizer.pad, tokenizer.size_with_marks],
    }


@pytest.mark.parametrize("collation", pins.LOADERS)
def test_a_loader_state(collation):
    then, loader = pins.read("loaders")[collation], pins.loader(collation)
    loader.load_state_dict(then["state"])
    assert pins.tensors(list(loader)) == then["rest"]


def test_a_cost_model():
    cost = wb.CostModel.load(STORED / "cost.json")
    assert (cost.name, len(cost.measurements)) == ("toy", 16)
    assert (cost.seconds_at(5, 30, 3), cost.bytes_at(5, 30, 3)) == pytest.approx((0.16, 2200))


def test_a_feature_cache_is_read_and_is_still_known_for_its_corpus(tmp_path):
    folder = shutil.copytree(STORED / "cache", tmp_path / "cache")
    cache = wb.read(folder)
    assert [cache.tokenizer.decode(cache.labels(i)) for i in range(24)] == cache.texts.tolist()
    np.testing.assert_allclose(wb.CMVN(cache).mean, wb.CMVN.load(STORED / "cmvn.mat").mean)
    assert wb.cache_features(cache, folder).ids.tolist() == cache.ids.tolist()
