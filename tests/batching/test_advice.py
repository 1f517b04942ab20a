"""What `inspect`, `recommend` and the tuner advise, and the reason that they give."""

import json

import numpy as np
import pytest

import workbench as wb
from workbench.batching.advice import advise, resized
from workbench.cli import main

RNG = np.random.default_rng(0)
#: Like AN4: too few items of any one length to sort by target too.
SMALL = wb.Corpus.from_lengths(RNG.integers(70, 640, 900), RNG.integers(2, 70, 900))


@pytest.mark.parametrize("world", [1, 2, 8])
@pytest.mark.parametrize("corpus", [SMALL, wb.demo.lengths("commonvoice", 9000)], ids=len)
def test_for_any_model_it_mixes_and_wastes_no_more_than_the_defaults(corpus, world):
    strategy, reason = advise(corpus, 8000, world, packs=False)
    ours, usual = (
        wb.plan(corpus, s, world_size=world).metrics() for s in (strategy, wb.Balanced(8000))
    )
    assert ours["waste"] < max(0.08, usual["waste"]) and ours["mixing"] >= usual["mixing"]
    assert strategy.mix_updates or (len(corpus), world) == (900, 8)  # which has only 6 steps
    assert strategy.budget * strategy.accumulate == 8000
    assert not strategy.mix_updates or f"mixing {ours['mixing']:.2f}" in reason
    assert reason.endswith(".") and ". " not in reason


def test_a_budget_is_not_divided_below_the_longest_item():
    strategy, reason = advise(SMALL, 700, 1, packs=False)
    assert (strategy.budget, strategy.mix_updates) == (700, None) and "sorted" in reason


@pytest.mark.parametrize(
    ("model", "kind"), [("tiny-ctc", "Packed"), ("tiny-transducer", "Balanced")]
)
def test_the_command_and_the_tuner_choose_by_the_model(model, kind, capsys):
    assert main(["inspect", "demo:speech-test", "--no-files", "--json", "--model", model]) == 0
    advice = json.loads(capsys.readouterr().out)["recommended"]
    tuner = wb.tune(wb.demo.speech("test"), model=model)
    assert advice["strategy"] == repr(tuner.strategy) and advice["strategy"].startswith(kind)
    assert advice["reason"] in tuner._notice.value


def test_the_tuner_says_when_an_update_changes_its_size():
    tuner = wb.tune(SMALL, wb.Balanced(8000, target_weight=0), world_size=2)
    assert "An update" not in tuner._notice.value
    tuner.controls["mix_updates"].value = 4
    assert "as much data" in tuner._notice.value
    assert resized(100, 400).startswith("An update holds 4× as much data")
    assert "by 2 for Adam, or by 4 for SGD" in resized(100, 400) and resized(100, 110) is None


def test_recommend_packs_for_a_model_that_is_named_and_else_mixes():
    shapes = np.array([(n, t, t // 10) for n in (1, 4, 16, 64) for t in (50, 200, 700)])
    cells = shapes[:, 0] * shapes[:, 1]
    cost = wb.CostModel.fit(shapes, cells * 1e-5 + 1e-3, cells * 1000 + 10**6)
    corpus, options = wb.demo.lengths("commonvoice"), {"cost": cost, "world_size": 8}
    mixed = wb.recommend(corpus, 10**7, **options)
    assert mixed.strategy.mix_updates and mixed.plan.metrics()["mixing"] > 0.8
    packed = wb.recommend(corpus, 10**7, model="tiny-ctc", current=wb.FixedSize(2), **options)
    assert isinstance(packed.strategy, wb.Packed) and 7e6 < packed.peak_bytes < 9e6
    assert "packed rows" in packed.reason and "as much data" in packed.notes[-1]
