"""Every kind of model through the dry run, training, validation and a resume, on a real GPU."""

import math

import pytest
import toys
from pretrained import tiny
from prompted import llms

import workbench as wb

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:packed items attend in groups")]
KEYS = {"precision": "mixed", "device": "cuda", "data.workers": 1, "log_every": 1}
KEYS |= {"decoding.max_tokens": 8}
SPEEDS = {"augment.speed": [0.9, 1.1]}


def check(config, out, corpus, keys, strategy):
    for steps in 2, 3:
        options = {"train": corpus, "valid": corpus.select([0, 1]), "strategy": strategy}
        one = toys.train(config, out, KEYS | keys | {"max_steps": steps}, **options)
    run = wb.Run(out)
    assert next(one.model.parameters()).is_cuda and one.model.updates == 3
    assert run.metrics()["loss"].notna().sum() == 3
    assert run.scores["valid"] and all(map(math.isfinite, run.scores["valid"].values()))


@pytest.mark.parametrize(
    ("name", "packed"),
    [
        *((name, False) for name in ("ctc", "transducer", "seq2seq", "translation", "lm")),
        *((name, True) for name in ("interctc", "seq2seq", "translation", "transformer-lm")),
    ],
)
def test_our_models(tmp_path, name, packed):
    if name.endswith("lm"):
        corpus, budget, keys = wb.read("demo:text-test"), 200, {}
    elif name == "translation":
        corpus, budget, keys = wb.read("demo:translation-test"), 200, {}
    else:
        corpus, budget, keys = wb.demo.speech("test"), 3000, SPEEDS
    strategy = wb.Packed(budget) if packed else wb.Balanced(budget)
    check(f"tiny-{name}", tmp_path, corpus, keys, strategy)


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("wav2vec2", wb.Balanced(200)),
        ("whisper", wb.Packed(100, 2)),
        ("t5", wb.Balanced(200)),
        ("llama", wb.Packed(100)),
        ("qwen2_audio", wb.Packed(800)),
        ("qwen3_asr", wb.Balanced(800)),
    ],
)
def test_pretrained_models(tmp_path, name, strategy):
    model, corpus = (llms if name in llms.SPEECH else tiny).opened(name)
    check(model, tmp_path, corpus, SPEEDS if corpus.has_audio else {}, strategy)
