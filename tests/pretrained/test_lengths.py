"""A pretrained model gets no audio that is shorter or longer than its manifest says."""

import pytest
from pretrained import tiny

import workbench as wb

SPEECH = [name for name, (_, corpus, _) in tiny.MODELS.items() if corpus is tiny.speech]


@pytest.fixture(params=[(0.3, 28), (1.5, 148)], ids=["short", "long"])
def wrong(request, put, clip):
    """A corpus whose second clip is not the 0.8 s that it declares, and the error for that."""
    seconds, frames = request.param
    items = [
        {"id": name, "audio": str(clip(f"{name}.wav", true)), "duration": 0.8, "text": "red"}
        for name, true in {"right": 0.8, "wrong": seconds}.items()
    ]
    return wb.read(put("m.jsonl", items)), f"item wrong.*has {frames} frames, but .* declares 80"


@pytest.mark.parametrize("name", SPEECH)
def test_the_loader_and_evaluation_refuse_it(name, wrong):
    (model, _), (corpus, message) = tiny.opened(name), wrong
    with pytest.raises(wb.WorkbenchError, match=message):
        list(wb.Loader(corpus.for_model(model), wb.FixedSize(2)))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.evaluate(model, corpus)


def test_a_packed_window_refuses_it(wrong):
    (model, _), (corpus, message) = tiny.opened("whisper"), wrong
    with pytest.raises(wb.WorkbenchError, match=message):
        list(wb.Loader(corpus.for_model(model), wb.Packed(100)))
