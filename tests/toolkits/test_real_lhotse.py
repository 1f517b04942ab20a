"""Imports and exports against Lhotse's own samplers."""

import numpy as np
import pytest
import soundfile
import yaml

import workbench as wb

lhotse = pytest.importorskip("lhotse", reason="Lhotse is not installed; run `make peers`")
samplers = pytest.importorskip("lhotse.dataset.sampling")
Sized = samplers.dynamic_bucketing.FixedBucketBatchSizeConstraint

pytestmark = pytest.mark.filterwarnings(r"ignore::UserWarning:lhotse\..*")


def cuts_of(corpus, durations=None):
    durations = corpus.input_lengths / 100 if durations is None else durations
    return lhotse.CutSet.from_cuts(
        lhotse.MonoCut(str(i), 0, duration, 0) for i, duration in enumerate(durations.tolist())
    )


def drawn(sampler):
    # A cut that is repeated to fill the last step has a suffix.
    return [[int(cut.id.partition("_")[0]) for cut in batch] for batch in sampler]


def real(corpus, setting, world_size=1):
    options, cuts = dict(setting), cuts_of(corpus)
    build = getattr(samplers, options.pop("sampler", "DynamicBucketingSampler"))
    if "batch_sizes" in options:
        sizes = options.pop("max_seq_len_buckets"), options.pop("batch_sizes")
        options["constraint"] = Sized(*sizes)
    return [drawn(build(cuts, **options, world_size=world_size, rank=r)) for r in range(world_size)]


SIZED = {"max_seq_len_buckets": [1, 5, 30], "batch_sizes": [90, 20, 3], "duration_bins": [1, 5]}


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(
    "setting",
    [
        {"max_duration": 100},
        {"max_duration": 60, "num_buckets": 25, "buffer_size": 300},
        {"max_duration": 100, "max_cuts": 24, "num_cuts_for_bins_estimate": 200},
        {"max_duration": 100, "quadratic_duration": 15, "duration_bins": [1, 2.5, 8]},
        {"max_duration": 100, "drop_last": True},
        {"max_duration": 20},
        SIZED,
        {"sampler": "DynamicCutSampler", "max_duration": 150},
        {"sampler": "DynamicCutSampler", "max_cuts": 17, "drop_last": True},
        {"sampler": "SimpleCutSampler", "max_duration": 150, "max_cuts": 12},
        {"sampler": "SimpleCutSampler", "max_duration": 150, "drop_last": True},
    ],
    ids=str,
)
def test_an_unshuffled_setting_previews_the_same_batches(speech, preview, setting, world_size):
    corpus = speech.select(np.arange(500))
    assert preview(corpus, "lhotse", setting, world_size) == real(corpus, setting, world_size)


def test_too_few_cuts_for_the_last_step_are_repeated_as_lhotse_does(preview):
    corpus = wb.Corpus.from_lengths([100] * 9)
    setting = {"sampler": "DynamicCutSampler", "max_cuts": 2}
    assert preview(corpus, "lhotse", setting, 4) == real(corpus, setting, 4)


def test_the_preview_has_the_overshoot_of_a_late_long_cut(preview):
    corpus = wb.Corpus.from_lengths([100] * 5 + [2000])
    setting = {"sampler": "DynamicCutSampler", "max_duration": 50}
    assert preview(corpus, "lhotse", setting) == real(corpus, setting) == [[[0, 1, 2, 3, 4, 5]]]
    assert wb.plan(corpus, wb.from_toolkit("lhotse", setting)).metrics()["peak"] == 2.4


def padding_gap(corpus, setting):
    ours = wb.plan(corpus, wb.from_toolkit("lhotse", setting)).metrics()
    return abs(ours["input_padding"] - wb.audit(corpus, real(corpus, setting))["input_padding"])


def test_a_shuffled_setting_previews_padding_within_a_point(speech):
    assert padding_gap(speech, {"max_duration": 100, "num_buckets": 20, "shuffle": True}) < 0.01


@pytest.mark.parametrize(
    "setting",
    [
        {"max_duration": 200, "num_buckets": 30},
        {"max_duration": 200, "buffer_size": 2000, "quadratic_duration": 30},
        {"sampler": "DynamicCutSampler", "max_duration": 200},
    ],
    ids=str,
)
def test_a_shuffled_setting_previews_the_padding_of_ami_within_a_point(ami, setting):
    assert padding_gap(ami, setting | {"shuffle": True}) < 0.01


def run_snippet(snippet, cuts, world_size, monkeypatch):
    ranks = []
    monkeypatch.setenv("WORLD_SIZE", str(world_size))
    for rank in range(world_size):
        monkeypatch.setenv("RANK", str(rank))
        names = {"cuts": cuts}
        exec(snippet, names)
        ranks.append(drawn(names["sampler"]))
    return ranks


def keeps(caps, n, t, u):
    return np.less_equal([(n * t).max(), (n * u).max(), n.max()], caps).all()


@pytest.mark.parametrize("world_size", range(1, 9))
def test_an_exported_snippet_keeps_the_caps_but_for_a_last_step_that_it_warns_of(
    small, durations, shapes, monkeypatch, capped, world_size
):
    strategy, caps = capped
    export = wb.to_toolkit(strategy, small, "lhotse", world_size=world_size)
    ranks = run_snippet(export.snippet, cuts_of(small, durations), world_size, monkeypatch)
    warned = "last step" in export.summary or not export.fits
    assert warned == (world_size > 2 and "batch_sizes" in export.setting)
    assert keeps(caps, *shapes(small, [rank[:-1] for rank in ranks] if warned else ranks))
    assert wb.audit(small, ranks)["dropped"] == 0


@pytest.mark.parametrize("world_size", range(3, 9))
def test_an_export_with_drop_last_keeps_the_cap_in_every_step(
    small, durations, shapes, monkeypatch, world_size
):
    export = wb.to_toolkit(
        wb.Balanced(5000), small, "lhotse", world_size=world_size, drop_last=True
    )
    ranks = run_snippet(export.snippet, cuts_of(small, durations), world_size, monkeypatch)
    assert export.summary.endswith("within the strategy's limits.")
    assert any("would leave out" in note for note in export.notes)
    assert keeps((5000, np.inf, np.inf), *shapes(small, ranks))


def test_the_last_step_passes_the_cap_by_no_more_than_the_export_says(shapes, monkeypatch):
    corpus = wb.Corpus.from_lengths([100] * 19 + [1000], [1] * 20)
    export = wb.to_toolkit(wb.Bucketed([100, 1000], [20, 2]), corpus, "lhotse", world_size=3)
    n, t, _ = shapes(corpus, run_snippet(export.snippet, cuts_of(corpus), 3, monkeypatch))
    assert 2000 < (n * t).max() <= 7000
    assert any("can pass the cap, up to 7 × 1,000" in note for note in export.notes)


def test_seconds_are_those_of_the_corpus_s_frame_shift(speech, preview, monkeypatch):
    corpus = speech.select(np.arange(200)).changed(frame_shift=0.02)
    cuts = cuts_of(corpus, corpus.input_lengths / 50)
    sampler = samplers.DynamicBucketingSampler(cuts, max_duration=100)
    assert preview(corpus, "lhotse", {"max_duration": 100}) == [drawn(sampler)]
    export = wb.to_toolkit(wb.Balanced(5000), corpus, "lhotse")
    peak = wb.audit(corpus, run_snippet(export.snippet, cuts, 1, monkeypatch), budget=5000)["peak"]
    assert 0.9 < peak <= 1


def test_an_export_of_ami_keeps_the_cap_and_predicts_the_worst_batch(ami, shapes, monkeypatch):
    export = wb.to_toolkit(wb.Balanced(20_000), ami, "lhotse")
    n, t, _ = shapes(ami, run_snippet(export.snippet, cuts_of(ami), 1, monkeypatch))
    assert (n * t).max() <= 20_000
    assert (n * t).max() == pytest.approx(export.plan.metrics()["max_padded"], rel=0.01)


def test_an_export_as_max_duration_runs_and_says_that_it_is_no_cap(speech, monkeypatch):
    export = wb.to_toolkit(wb.Balanced(8000), speech, "lhotse", hard_cap=False)
    ranks = run_snippet(export.snippet, cuts_of(speech), 1, monkeypatch)
    assert export.setting["max_duration"] == 80
    assert any("not a cap" in note for note in export.notes)
    assert len(ranks[0]) == pytest.approx(export.plan.steps, rel=0.05)


def test_nemo_s_buckets_are_those_of_the_lhotse_sampler_that_it_builds(speech, preview):
    keys = {"use_bucketing": True, "batch_duration": 100, "max_duration": 30, "num_buckets": 6}
    built = {"max_duration": 100, "duration_bins": [5, 10, 15, 20, 25]}
    assert preview(speech, "nemo", keys, 2) == real(speech, built, 2)


def test_an_export_to_nemo_keeps_the_cap_in_lhotse_s_sampler(speech, shapes):
    snippet = wb.to_toolkit(wb.Balanced(8000), speech, "nemo").snippet
    keys = yaml.safe_load(snippet)["model"]["train_ds"]
    edges = keys["bucket_duration_bins"]
    built = {"max_seq_len_buckets": edges, "batch_sizes": keys["bucket_batch_size"]}
    n, t, _ = shapes(speech, real(speech, built | {"duration_bins": edges, "shuffle": True}))
    assert 7000 < (n * t).max() <= 8000


@pytest.mark.parametrize("world_size", range(1, 9))
def test_an_export_to_nemo_keeps_the_cap_but_for_a_last_step_that_it_warns_of(
    speech, shapes, world_size
):
    export = wb.to_toolkit(wb.Balanced(8000), speech, "nemo", world_size=world_size)
    edges, sizes = export.setting["bucket_duration_bins"], export.setting["bucket_batch_size"]
    built = {"max_seq_len_buckets": edges, "batch_sizes": sizes, "duration_bins": edges}
    ranks = real(speech, built | {"shuffle": True}, world_size)
    warned = "last step" in export.summary or not export.fits
    assert warned == (world_size > 2)
    n, t, _ = shapes(speech, [rank[:-1] for rank in ranks] if warned else ranks)
    assert (n * t).max() <= 8000


def nemo_s_sampler(export, cuts):
    edges, sizes = export.setting["bucket_duration_bins"], export.setting["bucket_batch_size"]
    constraint = Sized(edges, sizes)
    return samplers.DynamicBucketingSampler(cuts, constraint=constraint, duration_bins=edges)


def test_an_export_takes_the_steps_that_it_promises_on_true_durations(clips, shapes, monkeypatch):
    corpus, durations = clips
    cuts = cuts_of(corpus, durations)
    export, nemo = (wb.to_toolkit(wb.Balanced(900), corpus, name) for name in ("lhotse", "nemo"))
    for promised, batches in (
        (export.plan, run_snippet(export.snippet, cuts, 1, monkeypatch)[0]),
        (nemo.plan, drawn(nemo_s_sampler(nemo, cuts))),
    ):
        n, t, _ = shapes(corpus, [batches])
        assert sorted(n) == sorted(promised.batches.sizes)
        assert (n * t).max() <= 900


@pytest.mark.parametrize("budget", [2000, 8000, 20_000])
def test_an_export_of_an4_takes_the_steps_that_it_promises(shared, monkeypatch, budget):
    corpus = wb.read(shared / "corpora" / "an4" / "train")
    clips = shared / "corpora" / "an4" / "train" / "audio"
    durations = np.array([soundfile.info(clips / f"{name}.opus").duration for name in corpus.ids])
    export = wb.to_toolkit(wb.Balanced(budget), corpus, "lhotse")
    (batches,) = run_snippet(export.snippet, cuts_of(corpus, durations), 1, monkeypatch)
    assert sorted(map(len, batches)) == sorted(export.plan.batches.sizes)
    assert corpus.hours * 3600 == pytest.approx(durations.sum(), rel=1e-3)


def test_true_durations_preview_the_batches_of_audio(preview):
    corpus = wb.Corpus.from_source(Silence())
    setting = {"max_duration": 9, "num_buckets": 4}
    sampler = samplers.DynamicBucketingSampler(cuts_of(corpus, Silence.SAMPLES / 16_000), **setting)
    assert preview(corpus, "lhotse", setting | {"true_durations": True}) == [drawn(sampler)]


class Silence(wb.Source):
    kind = "audio"
    SAMPLES = np.random.default_rng(0).integers(2, 9, 200) * 1600

    def __len__(self):
        return len(self.SAMPLES)

    def read(self, rows):
        return [np.zeros(n, np.float32) for n in self.SAMPLES[rows]]


def test_an_export_of_a_mixture_gives_both_counts_of_steps(speech, monkeypatch):
    short = speech.input_lengths < 200
    mixed = wb.mix({"a": speech.select(short), "b": speech.select(~short)}, temperature=9)
    export = wb.to_toolkit(wb.Balanced(8000), mixed, "lhotse")
    draws = mixed.select(wb.plan(mixed, wb.Balanced(8000)).batches.flat())
    steps = [
        len(run_snippet(export.snippet, cuts_of(x), 1, monkeypatch)[0]) for x in (draws, mixed)
    ]
    assert steps[0] == export.plan.steps != steps[1]
    assert f"With each item once, an epoch there takes {steps[1]} steps" in export.notes[0]
