"""Imports and exports against SpeechBrain's own sampler, and the loader that `Brain` makes."""

import importlib.util
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import workbench as wb

if not importlib.util.find_spec("speechbrain"):
    pytest.skip("SpeechBrain is not installed; run `make peers`", allow_module_level=True)


@pytest.fixture(scope="module")
def sb():
    """It imports torchaudio, which its samplers do not use."""
    stand_in = ModuleType("torchaudio")
    stand_in.__version__ = "2.9.0"
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    unpatched = iterator.__init__, iterator._reset
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torchaudio", stand_in)
        import speechbrain.dataio.sampler
    yield speechbrain
    iterator.__init__, iterator._reset = unpatched  # its import replaced them, for every DataLoader
    # Its lazy modules import their targets as soon as anything looks through sys.modules.
    for name in [name for name in sys.modules if name.partition(".")[0] == "speechbrain"]:
        del sys.modules[name]


@pytest.fixture
def real(sb, monkeypatch):
    """Each rank's batches, with the dataset and the loader's options made as a recipe does."""

    def ranks(corpus, setting, world_size=1, durations=None, epoch=0):
        durations = corpus.input_lengths / 100 if durations is None else durations
        rows = {str(i): {"duration": seconds} for i, seconds in enumerate(durations.tolist())}
        data = sb.dataio.dataset.DynamicItemDataset(rows, output_keys=["id"])
        keys = {k: v for k, v in setting.items() if k not in ("dynamic_batching", "length_unit")}
        sorting = keys.pop("sorting", "random")
        if sorting != "random":
            data = data.filtered_sorted(sort_key="duration", reverse=sorting == "descending")
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda: world_size)
        found = []
        for rank in range(world_size):
            if "max_batch_length" in keys:
                options = {"batch_sampler": sb.dataio.sampler.DynamicBatchSampler(data, **keys)}
            else:
                options = {"shuffle": sorting == "random", **keys}
            brain = object.__new__(sb.Brain)  # its constructor would join a process group
            brain.distributed_launch, brain.rank = world_size > 1, rank
            brain.hparams = SimpleNamespace(sorting=sorting)
            brain.checkpointer = brain.train_sampler = None
            loader = brain.make_dataloader(data, sb.Stage.TRAIN, **options)
            if epoch and brain.train_sampler is not None:
                brain.train_sampler.set_epoch(epoch)
            found.append([[int(data.data_ids[i]) for i in one] for one in loader.batch_sampler])
        return found

    return ranks


IN_ORDER = {"max_batch_length": 60, "shuffle": False, "sorting": "ascending"}


@pytest.mark.parametrize("world_size", [1, 3, 8])
@pytest.mark.parametrize(
    "setting",
    [
        {"batch_size": 8, "sorting": "ascending"},
        {"batch_size": 7, "sorting": "descending"},
        {"batch_size": 2, "sorting": "ascending", "drop_last": True},
        IN_ORDER | {"num_buckets": 20, "batch_ordering": "ascending"},
        IN_ORDER | {"num_buckets": 8, "batch_ordering": "descending", "max_batch_ex": 12},
        IN_ORDER | {"bucket_boundaries": [1, 4], "batch_ordering": "ascending", "drop_last": True},
    ],
    ids=str,
)
def test_an_unshuffled_setting_previews_the_same_batches(
    speech, preview, real, setting, world_size
):
    corpus = speech.select(np.arange(299))
    assert preview(corpus, "speechbrain", setting, world_size) == real(corpus, setting, world_size)


def test_one_rank_keeps_the_manifest_s_order_unless_the_loader_shuffles(speech, preview, real):
    config = "sorting: random\nshuffle: True\ntrain_dataloader_opts: {batch_size: 8}"
    assert preview(speech, "speechbrain", config) == real(
        speech, {"batch_size": 8, "shuffle": False}
    )


@pytest.mark.parametrize("world_size", [1, 4])
@pytest.mark.parametrize(
    "setting",
    [
        {"batch_size": 8},
        {"max_batch_length": 100, "num_buckets": 30},
        {"max_batch_length": 100, "num_buckets": 30, "sorting": "ascending"},
    ],
    ids=str,
)
def test_a_shuffled_setting_previews_the_steps_and_the_padding(speech, real, setting, world_size):
    strategy = wb.from_toolkit("speechbrain", setting, world_size=world_size)
    plan, ranks = (
        wb.plan(speech, strategy, world_size=world_size),
        real(speech, setting, world_size),
    )
    assert [len(rank) for rank in ranks] == [plan.steps] * world_size
    padding = wb.audit(speech, ranks)["input_padding"]
    assert plan.metrics()["input_padding"] == pytest.approx(padding, abs=0.015)


def test_sorted_batches_have_little_padding_on_several_ranks(real):
    corpus = wb.Corpus.from_lengths(np.random.default_rng(0).integers(300, 1600, 3000))
    setting = {"batch_size": 8, "sorting": "ascending"}
    plan = wb.plan(corpus, wb.from_toolkit("speechbrain", setting, world_size=4), world_size=4)
    padding = wb.audit(corpus, real(corpus, setting, 4))["input_padding"]
    assert plan.metrics()["input_padding"] == padding < 0.01


@pytest.mark.parametrize("world_size", range(1, 9))
def test_an_exported_snippet_keeps_the_caps(small, durations, real, shapes, capped, world_size):
    strategy, caps = capped
    export = wb.to_toolkit(strategy, small, "speechbrain", world_size=world_size)
    keys = yaml.safe_load(export.snippet)
    ranks = real(small, keys.get("dynamic_batch_sampler_train", keys), world_size, durations)
    n, t, u = shapes(small, ranks)
    assert export.fits
    assert np.less_equal([(n * t).max(), (n * u).max(), n.max()], caps).all()
    assert wb.audit(small, ranks)["dropped"] == 0


def test_an_export_takes_the_steps_that_it_promises_on_true_durations(clips, real, shapes):
    corpus, durations = clips
    export = wb.to_toolkit(wb.Balanced(900), corpus, "speechbrain")
    keys = yaml.safe_load(export.snippet)["dynamic_batch_sampler_train"]
    n, t, _ = shapes(corpus, real(corpus, keys, 1, durations))
    assert sorted(n) == sorted(export.plan.batches.sizes)
    assert (n * t).max() <= 900
