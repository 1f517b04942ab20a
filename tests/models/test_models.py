import dataclasses

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.config.load import load_config, preset_names
from workbench.config.schema import Decoding
from workbench.loading import collate
from workbench.loading.collate import MinShape
from workbench.models.build import task_of
from workbench.models.layers.layout import inputs_of
from workbench.text.tokenizer import SpecialIds

PARAMETERS = {
    "ConformerCTCLarge": 121577728,
    "ConformerCTCMedium": 30576896,
    "ConformerCTCSmall": 13021440,
    "ConformerTransducerLarge": 120423656,
    "ConformerTransducerMedium": 32470248,
    "ConformerTransducerSmall": 10325608,
    "EfficientConformerCTCLarge": 125675272,
    "EfficientConformerCTCMedium": 31570932,
    "EfficientConformerCTCSmall": 13281856,
    "EfficientConformerTransducerLarge": 124609264,
    "EfficientConformerTransducerMedium": 35097564,
    "EfficientConformerTransducerSmall": 10828840,
    "LM-RNN": 410944488,
}
CONV = {"blocks": 2, "width": 8, "subsampling_filters": [8, 8], "dropout": 0.0}
CONFORMER = CONV | {"arch": "conformer", "heads": 2, "subsampling": "conv2d"}
EFFICIENT = CONFORMER | {
    "blocks": 3,
    "width": [8, 12],
    "subsampling_filters": [4],
    "strided_blocks": [1],
    "expand_blocks": [1],
    "group_size": [3, 1],
}
TRANSFORMER = CONV | {"arch": "transformer", "heads": 2, "relative": False}
ATTENDING = {"arch": "transformer", "width": 8, "heads": 2, "blocks": 2}
TEXT = TRANSFORMER | {"subsampling_filters": []}
MODELS = {
    "conv ctc": {"encoder": CONV},
    "conformer ctc": {"encoder": CONFORMER},
    "efficient interctc": {"type": "InterCTC", "encoder": EFFICIENT, "interctc_blocks": [0, 1]},
    "efficient transducer": {"type": "Transducer", "encoder": EFFICIENT, "decoder": {"width": 8}},
    "concat transducer": {
        "type": "Transducer",
        "encoder": CONV,
        "joint": {"mode": "concat", "width": None},
        "ctc_weight": 0.3,
    },
    "speech seq2seq": {
        "type": "EncoderDecoder",
        "encoder": TRANSFORMER,
        "decoder": ATTENDING,
        "ctc_weight": 0.3,
    },
    "translation": {
        "type": "EncoderDecoder",
        "input": "tokens",
        "encoder": TEXT,
        "decoder": ATTENDING,
    },
    "lstm lm": {"type": "LM", "decoder": {"width": 8, "blocks": 2}},
    "transformer lm": {"type": "LM", "decoder": ATTENDING | {"relative": True}},
}


def build(name):
    torch.manual_seed(0)
    keys = {"model": MODELS[name], "features": {"bands": 5}, "tokenizer": {"size": 7}}
    return wb.build_model(keys).double()


def batch_of(model, items, size=collate.NO_MINIMUM):
    """Item 0 is short and item 1 is long."""
    rng, config = np.random.default_rng(0), model.config.model
    frames = [rng.normal(size=(length, 5)).astype(np.float32) for length in (37, 190)]
    sources, labels = ([rng.integers(1, 7, n) for n in pair] for pair in ((4, 19), (3, 11)))
    frames, sources, labels = ([side[i] for i in items] for side in (frames, sources, labels))
    task, ids = task_of(model.config), SpecialIds(*config.marks or ())
    inputs = sources if task.input_kind == "tokens" else frames
    batch = task.collator(ids, ids)(np.array(items), inputs, labels, size)
    return batch if inputs is sources else dataclasses.replace(batch, inputs=batch.inputs.double())


def with_junk(batch):
    changes = {}
    for name in ("inputs", "targets", "decoder_inputs"):
        if (values := getattr(batch, name)) is not None:
            lengths = batch.input_lengths if name == "inputs" else batch.target_lengths
            changes[name] = values.clone()
            for row, length in enumerate(lengths):
                changes[name][row, length:] = torch.nan if values.is_floating_point() else 3
    return dataclasses.replace(batch, **changes)


@pytest.mark.parametrize("name", [n for n in preset_names() if not load_config(n).model.pretrained])
def test_every_preset_builds_and_the_published_ones_have_their_sizes(name):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in wb.build_model(name).parameters())
    assert count == PARAMETERS.get(name, count) > 0 and PARAMETERS.keys() <= set(preset_names())


@pytest.mark.parametrize(("name", "frames"), [("Conformer", 26), ("EfficientConformer", 13)])
def test_a_second_of_audio_gives_the_published_frame_count(name, frames):
    logits, lengths = wb.build_model(f"{name}CTCSmall")(
        torch.zeros(1, 101, 80), torch.tensor([101])
    )
    assert logits.shape == (1, frames, 256) and lengths.tolist() == [frames]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("beam", [1, 3])
def test_an_item_is_the_same_alone_beside_a_long_one_and_among_junk(name, beam):
    model = build(name).eval()
    alone = [batch_of(model, [item]) for item in (0, 1)]
    together = with_junk(batch_of(model, [0, 1], MinShape(3, 200, 25)))
    losses = [model.loss(batch) for batch in (*alone, together)]
    torch.testing.assert_close(losses[0].total + losses[1].total, losses[2].total)
    assert losses[0].count + losses[1].count == losses[2].count
    options = Decoding(beam_size=beam, max_symbols=2)
    found = dict(zip(together.indices, model.decode(together, options), strict=True))
    assert [found[0], found[1]] == [model.decode(batch, options)[0] for batch in alone]


@pytest.mark.parametrize("name", MODELS)
def test_padding_stays_out_of_gradients_and_statistics_in_training(name):
    snug, padded = build(name), build(name)
    snug.loss(batch_of(snug, [0, 1])).total.backward()
    padded.loss(with_junk(batch_of(padded, [0, 1], MinShape(4, 260, 25)))).total.backward()
    torch.testing.assert_close(snug.state_dict(), padded.state_dict())
    gradients = [[weight.grad for weight in model.parameters()] for model in (snug, padded)]
    assert None not in gradients[0]
    torch.testing.assert_close(*gradients)


def test_each_tap_of_interctc_has_its_own_lengths():
    model = build("efficient interctc").eval()
    batch = batch_of(model, [0])
    found = model.predictions(*inputs_of(batch))
    assert [(len(x[0]), int(own.lengths)) for x, own in found] == [(19, 19), (10, 10), (10, 10)]


def test_weight_noise_starts_at_its_update_and_only_in_training():
    model = wb.build_model("tiny-transducer", set={"model": {"noise_start": 5, "noise_std": 0.5}})
    frames, labels = torch.zeros(1, 4, model.encoder.width), torch.ones(1, 2, dtype=torch.long)

    def varies():
        return not torch.equal(*(model._lattice(frames, labels) for _ in range(2)))

    assert not varies()
    model.updates = 5
    assert varies() and model.eval() and not varies()


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_gives_the_cpus_results(name):
    model = build(name).eval()
    batch, options = batch_of(model, [0, 1]), Decoding(beam_size=2, max_symbols=2)
    loss, found = model.loss(batch).total, model.decode(batch, options)
    torch.testing.assert_close(
        model.cuda().loss(batch.to("cuda")).total.cpu(), loss, rtol=1e-5, atol=0
    )
    assert model.decode(batch.to("cuda"), options) == found
