"""Every tiny preset learns: in the notebook on models, whose claims check the scores, or here."""

import re
from pathlib import Path

import numpy as np
import pytest
import toys

import workbench as wb
from workbench.config.load import preset_names

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "08_models.ipynb"
IN_THE_NOTEBOOK = re.findall(r'"([\w-]+): finished\\n"', NOTEBOOK.read_text("utf-8"))
TINY = {name for name in preset_names() if name.startswith("tiny-")}
OTHERS = sorted(TINY - {f"tiny-{kind}" for kind in IN_THE_NOTEBOOK} | {"tiny-interctc"})


def shortest(corpus, items):
    return corpus.select(np.argsort(corpus.input_lengths, kind="stable")[:items])


@pytest.mark.parametrize("preset", OTHERS)
def test_learns_to_recognise_other_voices(preset, tmp_path):
    train, valid = shortest(wb.demo.speech(), 400), shortest(wb.demo.speech("test"), 40)
    keys = {"batching.budget": 1500, "valid_every": 100, "dry_run": False}
    toys.train(preset, tmp_path, keys, train=train, valid=valid)
    assert wb.Run(tmp_path).scores["valid"]["wer"] < 40
