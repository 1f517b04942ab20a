"""Imports and exports against ESPnet2's own samplers."""

import numpy as np
import pytest
import yaml

import workbench as wb

espnet = pytest.importorskip(
    "espnet2.samplers.build_batch_sampler", reason="ESPnet is not installed; run `make peers`"
)


@pytest.fixture
def real(tmp_path):
    """Each rank's batches, from shape files and arguments as ESPnet2's trainer passes them."""

    def ranks(corpus, setting, world_size=1, samples=None):
        raw = setting.get("feats_type") == "raw"
        rows = corpus.input_lengths * (160 if raw else 1) if samples is None else samples
        streams = [
            (rows, "" if raw else f",{setting.get('input_size', 80)}"),
            (corpus.target_lengths, f",{setting.get('vocab_size', 30)}"),
        ][:: -1 if setting.get("sort_by") == "target" else 1][: setting.get("streams", 2)]
        files = [tmp_path / f"shape{k}" for k in range(len(streams))]
        for file, (lengths, width) in zip(files, streams, strict=True):
            file.write_text("".join(f"{i} {n}{width}\n" for i, n in enumerate(lengths)))
        sampler = espnet.build_batch_sampler(
            type=setting.get("batch_type", "folded"),
            batch_size=setting.get("batch_size", 20),
            batch_bins=setting.get("batch_bins", 1_000_000),
            shape_files=[str(file) for file in files],
            sort_in_batch=setting.get("sort_in_batch", "descending"),
            sort_batch=setting.get("sort_batch", "descending"),
            drop_last=setting.get("drop_last_iter", False),
            min_batch_size=world_size if world_size > 1 else setting.get("min_batch_size", 1),
            fold_lengths=setting.get("fold_length", [80_000 if raw else 800, 150][: len(files)]),
        )
        batches = [[int(key) for key in batch] for batch in sampler]
        return [[batch[r::world_size] for batch in batches] for r in range(world_size)]

    return ranks


RISING = {"sort_in_batch": "ascending", "sort_batch": "ascending"}


@pytest.mark.parametrize("world_size", [1, 4])
@pytest.mark.parametrize(
    "setting",
    [
        {"batch_type": "length", "batch_bins": 20_000},
        {"batch_type": "length", "batch_bins": 2000, "min_batch_size": 3, **RISING},
        {"batch_type": "length", "batch_bins": 20_000, "streams": 1, "drop_last_iter": True},
        {"batch_type": "numel", "batch_bins": 2_000_000, "input_size": 80, "vocab_size": 500},
        {"batch_type": "numel", "batch_bins": 9_000_000, "feats_type": "raw", "vocab_size": 5000},
        {"batch_size": 20},
        {"batch_size": 64, "feats_type": "raw", **RISING},
        {"batch_size": 37, "fold_length": [300, 40], "min_batch_size": 5},
        {"batch_size": 37, "fold_length": [300], "streams": 1, "drop_last_iter": True},
        {"batch_type": "sorted", "batch_size": 33},
        {"batch_type": "sorted", "batch_size": 33, "sort_batch": "ascending"},
        {"batch_type": "sorted", "batch_size": 33, "drop_last_iter": True, **RISING},
        {"batch_type": "unsorted", "batch_size": 33},
        {"batch_type": "sorted", "batch_size": 33, "sort_by": "target"},
        {"batch_size": 37, "fold_length": [40, 300], "sort_by": "target"},
        {"batch_type": "numel", "input_size": 80, "vocab_size": 50, "sort_by": "target"},
    ],
    ids=str,
)
def test_a_setting_previews_the_same_batches(speech, preview, real, setting, world_size):
    assert preview(speech, "espnet2", setting, world_size) == real(speech, setting, world_size)


@pytest.mark.parametrize(
    "setting", [{"batch_type": "length", "batch_bins": 4000}, {"batch_size": 20}], ids=str
)
def test_leftovers_are_spread_over_the_same_batches(speech, preview, real, setting):
    for size in range(120, 145):
        corpus = speech.select(np.arange(size))
        assert preview(corpus, "espnet2", setting, 5) == real(corpus, setting, 5), size


def test_text_previews_the_same_batches(text, preview, real):
    setting = {"batch_type": "numel", "batch_bins": 400_000, "input_size": 900, "vocab_size": 700}
    assert preview(text, "espnet2", setting, 2) == real(text, setting, 2)


def test_ami_previews_the_same_batches_and_overshoot(ami, preview, real):
    setting = {"batch_type": "length", "batch_bins": 20_000, "streams": 1}
    batches = real(ami, setting)
    peak = wb.plan(ami, wb.from_toolkit("espnet2", setting)).metrics()["peak"]
    assert preview(ami, "espnet2", setting) == batches
    assert peak == wb.audit(ami, batches, budget=20_000)["peak"] > 1


@pytest.mark.parametrize("world_size", range(1, 9))
def test_an_exported_snippet_keeps_the_caps(small, real, shapes, capped, world_size):
    strategy, caps = capped
    export = wb.to_toolkit(strategy, small, "espnet2", world_size=world_size)
    n, t, u = shapes(small, real(small, yaml.safe_load(export.snippet), world_size))
    assert export.fits
    assert np.less_equal([(n * t).max(), (n * u).max(), n.max()], caps).all()
    assert (n * t).max() == export.plan.metrics()["max_padded"]


@pytest.mark.parametrize("world_size", range(1, 9))
def test_an_export_for_raw_audio_keeps_the_cap_on_true_sample_counts(
    speech, real, shapes, world_size
):
    samples = speech.input_lengths * 160 + np.random.default_rng(0).integers(-160, 400, len(speech))
    options = {"world_size": world_size, "feats_type": "raw"}
    setting = wb.to_toolkit(wb.Balanced(12_000), speech, "espnet2", **options).setting
    n, t, _ = shapes(speech, real(speech, setting, world_size, samples))
    assert 8000 < (n * t).max() <= 12_000


def test_an_export_of_ami_keeps_the_cap_on_eight_ranks(ami, real, shapes):
    setting = wb.to_toolkit(wb.Balanced(20_000), ami, "espnet2", world_size=8).setting
    n, t, _ = shapes(ami, real(ami, setting, 8))
    assert 14_000 < (n * t).max() <= 20_000


def test_an_export_of_text_keeps_both_caps_with_their_marks(text, real, shapes):
    export = wb.to_toolkit(wb.TokenBudget(1024), text, "espnet2", world_size=2)
    n, t, u = shapes(text, real(text, export.setting, 2))
    assert 700 < (n * (np.maximum(t, u) + 1)).max() <= 1024


def test_an_export_for_raw_audio_takes_about_the_steps_that_it_promises(clips, real):
    corpus, durations = clips
    export = wb.to_toolkit(wb.Balanced(400), corpus, "espnet2")
    (batches,) = real(corpus, export.setting, 1, np.round(durations * 16_000).astype(int))
    assert len(batches) == pytest.approx(export.plan.steps, rel=0.02)
