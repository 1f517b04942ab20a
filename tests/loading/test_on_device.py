"""Features that are computed on the device equal those that workers compute."""

import pickle

import numpy as np
import pytest
import torch
from pretrained import tiny

import workbench as wb
from workbench.features.cmvn import Scaling

DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
MASKS = {"band_masks": 2, "band_width": 9, "time_masks": 2, "time_share": 0.2}
EVERYTHING = wb.Augment(**MASKS, stretch=1.2, warp=0.1, speed=(0.9, 1.1))
STRATEGIES = [wb.Balanced(900, round_to=(4, 16, 1)), wb.Packed(500, 2, gap=3)]


class Clips(wb.Source):
    """Of awkward lengths, with digital silence, and one silent. All but one have 16 bits."""

    kind = "audio"
    sizes = (4000, 0, 1, 399, 400, 559, 560, 16_000, 15_999, 15_500, 7777, 320, 9000)

    def __len__(self):
        return len(self.sizes)

    def read(self, rows):
        clips = [np.random.default_rng(row).normal(0, 0.1, self.sizes[row]) for row in rows]
        for row, clip in zip(rows, clips, strict=True):
            clip[0 if row == 12 else 5000 : 9000] = 0
        return [
            np.round(clip * 2**15) / 2**15 if row != 10 else clip
            for row, clip in zip(rows, clips, strict=True)
        ]


def awkward():
    return wb.Corpus.from_source(Clips(), texts=["red green"] * len(Clips.sizes))


def assert_same(corpus, strategy, device, tolerance=2e-3, **options):
    usual = list(wb.Loader(corpus, strategy, **options))
    later = list(wb.Loader(corpus, strategy, features_on_device=True, **options))
    assert len(usual) == len(later) > 0
    for wanted, batch in zip(usual, later, strict=True):
        assert batch.inputs.shape == (*wanted.inputs.shape[:2], 0)
        found = pickle.loads(pickle.dumps(batch)).to(device)
        assert found.deferred is None and found.tensors.keys() == wanted.tensors.keys()
        assert type(found) is type(wanted) and (found.indices == wanted.indices).all()
        for name, tensor in wanted.tensors.items():
            torch.testing.assert_close(found.tensors[name].cpu(), tensor, atol=tolerance, rtol=0)
        assert (found.inputs.cpu() - wanted.inputs).abs().mean() < 5e-5
        assert ((found.inputs.cpu() == 0) >= (wanted.inputs == 0).all(-1, keepdim=True)).all()


@DEVICES
@pytest.mark.parametrize("strategy", STRATEGIES, ids=["padded", "packed"])
@pytest.mark.parametrize("kind", ["kaldi", "centred"])
@pytest.mark.parametrize(
    ("normalize", "augment", "lfr"),
    [
        (None, None, (1, 1)),
        ("utterance", wb.Augment(**MASKS), (4, 3)),
        (wb.CMVN, EVERYTHING, (5, 3, 2)),
        (Scaling(3, 2), wb.Augment(warp=0.2), (1, 2)),
    ],
)
def test_filterbanks(device, strategy, kind, normalize, augment, lfr):
    corpus = awkward().with_filterbank(40, kind)
    normalize = wb.CMVN(corpus) if normalize is wb.CMVN else normalize
    assert_same(corpus, strategy, device, normalize=normalize, augment=augment, lfr=lfr)


@DEVICES
def test_speech_in_workers_and_under_autocast(device, monkeypatch):
    monkeypatch.setattr("workbench.features.on_device._WINDOWS_AT_ONCE", 700)
    corpus = wb.demo.speech("test").select(slice(24))
    options = {"normalize": "utterance", "augment": EVERYTHING, "num_workers": 1}
    with torch.autocast(device, torch.bfloat16):  # a slowed clip's top bins hold only rounding
        assert_same(corpus, wb.Balanced(2000), device, 0.05, pin_memory=True, **options)


@DEVICES
@pytest.mark.parametrize("augment", [None, wb.Augment(**MASKS, warp=0.1, speed=(0.9, 1.2))])
@pytest.mark.parametrize("strategy", [wb.Balanced(400, round_to=(3, 1, 1)), wb.Packed(100, 2)])
def test_whisper(device, augment, strategy):
    corpus = awkward().for_model(tiny.opened("whisper")[0])
    assert_same(corpus, strategy, device, 1e-4, augment=augment)


@pytest.mark.filterwarnings("ignore:.*too long to train")
def test_what_only_a_worker_can_compute_is_left_to_it(speech):
    long = wb.demo.speech("test").select([int(wb.demo.speech("test").input_lengths.argmax())])
    cases = [
        (wb.read(speech), {}),
        (awkward(), {"normalize": np.tanh}),
        (tiny.speech().for_model(tiny.opened("wav2vec2")[0]), {}),
        (long.with_table(text=None, target_length=None).for_model(tiny.opened("whisper")[0]), {}),
    ]
    for corpus, options in cases:
        strategy = wb.Balanced(4000, oversize="alone")
        usual = next(iter(wb.Loader(corpus, strategy, **options)))
        batch = next(iter(wb.Loader(corpus, strategy, features_on_device=True, **options)))
        assert batch.deferred is None and torch.equal(batch.inputs, usual.inputs)


def test_statistics_of_another_width_are_refused_before_any_batch():
    cmvn = wb.CMVN(awkward().with_filterbank(40))
    with pytest.raises(wb.WorkbenchError, match="statistics are for 40 features"):
        wb.Loader(awkward(), wb.Balanced(900), normalize=cmvn, features_on_device=True)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("model", [None, "whisper"])
def test_the_host_never_waits(model):
    corpus, options = awkward(), {"normalize": "utterance", "augment": EVERYTHING, "lfr": (4, 3)}
    if model:
        corpus, options = corpus.for_model(tiny.opened(model)[0]), {"augment": wb.Augment(**MASKS)}
    loader = wb.Loader(
        corpus, wb.Balanced(900), features_on_device=True, pin_memory=True, **options
    )
    batches = list(loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(batch.to("cuda").inputs.is_cuda for batch in batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
