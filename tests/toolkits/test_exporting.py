"""An export keeps the strategy's limits, reads back, and says what it loses."""

import numpy as np
import pytest

import workbench as wb
from workbench.toolkits.keys import TOOLKITS


def read_back(export, corpus, world_size=1, seed=5):
    strategy = wb.from_toolkit(export.toolkit, export.snippet, world_size=world_size)
    return wb.plan(corpus, strategy, world_size=world_size, seed=seed)


@pytest.mark.parametrize("world_size", [1, 4])
@pytest.mark.parametrize("toolkit", TOOLKITS)
@pytest.mark.parametrize(
    ("strategy", "measure", "cap"),
    [
        (wb.Balanced(8000), lambda n, t, u: n * t, 8000),
        (wb.Balanced(8000, max_items=30), lambda n, t, u: np.maximum(n * t / 8000, n / 30), 1),
        (wb.Balanced(9000, target_budget=1000), lambda n, t, u: n * u, 1000),
        (wb.Balanced(cost=lambda n, t, u: n * t * u, max_cost=4e6), lambda n, t, u: n * t * u, 4e6),
        (wb.FixedSize(12), lambda n, t, u: n, 12),
    ],
    ids=["budget", "items", "targets", "lattice", "fixed"],
)
def test_a_snippet_read_back_keeps_the_cap_and_every_item(
    speech, toolkit, world_size, strategy, measure, cap
):
    export = wb.to_toolkit(strategy, speech, toolkit, world_size=world_size)
    plan = read_back(export, speech, world_size)
    assert export.fits
    assert cap / 2 < measure(*plan.shapes.T).max() <= cap
    assert len(np.unique(plan.batches.flat())) == len(speech)


@pytest.mark.parametrize("toolkit", ["espnet2", "speechbrain", "fairseq", "transformers"])
def test_an_export_of_text_caps_both_sides(text, toolkit):
    export = wb.to_toolkit(wb.TokenBudget(1024), text, toolkit)
    n, t, u = read_back(export, text).shapes.T
    assert 700 < (n * np.maximum(t, u)).max() <= 1024


def test_a_padded_budget_carries_over_exactly_to_fairseq(speech):
    snippet = wb.to_toolkit(wb.Balanced(8000, max_items=50), speech, "fairseq").snippet
    assert snippet == "--max-tokens 8000 --batch-size 50 --required-batch-size-multiple 1"


def test_edges_and_sizes_carry_over_exactly_to_nemo(speech):
    setting = wb.to_toolkit(wb.Bucketed([100, 800, 3000], [50, 9, 2]), speech, "nemo").setting
    assert setting["bucket_batch_size"] == [50, 9, 2]
    assert setting["bucket_duration_bins"] == [1, 8, 30.03]


def test_a_target_budget_becomes_nemo_s_2d_buckets(speech):
    export = wb.to_toolkit(wb.Balanced(9000, target_budget=1000), speech, "nemo")
    bins, sizes = export.setting["bucket_duration_bins"], export.setting["bucket_batch_size"]
    assert (np.array(bins)[:, 1] * sizes).max() <= 1000


def test_speechbrain_gets_rising_boundaries_up_to_the_longest_item(speech):
    edges = wb.to_toolkit(wb.Balanced(8000), speech, "speechbrain", num_buckets=7).setting[
        "bucket_boundaries"
    ]
    assert edges == sorted(set(edges))
    assert len(edges) == 7
    assert edges[-1] * 100 >= speech.input_lengths.max()


def test_fairseq_is_told_to_keep_items_beyond_its_usual_lengths():
    corpus = wb.Corpus.from_lengths([100, 7000], [5, 1500])
    assert (
        read_back(wb.to_toolkit(wb.Balanced(20_000), corpus, "fairseq"), corpus).batches.sizes == 2
    )


def test_one_toolkit_s_setting_translates_to_another_s(speech):
    export = wb.to_toolkit(wb.from_toolkit("lhotse", {"max_duration": 80}), speech, "fairseq")
    assert export.setting["max_tokens"] == 8000


def test_a_global_batch_translates_to_each_rank_s_share(speech):
    espnet = wb.from_toolkit("espnet2", {"batch_type": "sorted", "batch_size": 64}, world_size=4)
    export = wb.to_toolkit(espnet, speech, "fairseq")
    assert (export.setting["batch_size"], export.plan.world_size) == (16, 4)


def test_the_text_has_the_snippet_the_worst_batch_and_the_notes():
    corpus = wb.Corpus.from_lengths([100] * 20)
    export = wb.to_toolkit(wb.Balanced(750), corpus, "fairseq")
    for form in (repr(export), export._repr_html_()):
        assert export.snippet in form
        assert "7 × 100 = 700 padded frames a rank, within" in form
        assert "do not carry over" in form


def test_a_setting_that_overshoots_is_marked():
    corpus = wb.Corpus.from_lengths([100] * 50 + [2000] * 5)
    export = wb.to_toolkit(wb.Balanced(5000), corpus, "lhotse", hard_cap=False, num_buckets=1)
    assert not export.fits
    assert "OVER" in export.summary


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (wb.Balanced(8000, round_to=(8, 16, 1), oversize="skip"), "Rounded and fixed shapes"),
        (wb.Balanced(2000, oversize="skip"), "items that the strategy leaves out"),
        (wb.Balanced(9000, target_budget=1000), "target_budget on this corpus only"),
        (wb.FixedSize(8, drop_last=True), "drop_last does not carry over"),
        (wb.Adaptive(16, 800, 150), "its largest batch"),
        (wb.from_toolkit("fairseq", "--max-tokens 9000 --update-freq 4"), "Accumulate 4 batches"),
    ],
    ids=repr,
)
def test_the_notes_say_what_does_not_carry_over(speech, strategy, words):
    assert words in " ".join(wb.to_toolkit(strategy, speech, "nemo").notes)


def test_an_export_that_cannot_be_made_is_refused_with_the_fix(speech, text):
    with pytest.raises(wb.WorkbenchError, match="export to fairseq, espnet2 or speechbrain"):
        wb.to_toolkit(wb.TokenBudget(512), text, "lhotse")
    with pytest.raises(wb.WorkbenchError, match="no option 'hard_cap'; it takes world_size"):
        wb.to_toolkit(wb.Balanced(8000), speech, "nemo", hard_cap=False)
    with pytest.raises(wb.WorkbenchError, match="nothing to export"):
        wb.to_toolkit(wb.Balanced(1, oversize="skip"), speech, "nemo")
    with pytest.raises(wb.WorkbenchError, match="expected a strategy"):
        wb.to_toolkit(speech, wb.Balanced(8000), "nemo")


@pytest.mark.parametrize("toolkit", ["lhotse", "nemo", "speechbrain"])
def test_edges_in_seconds_read_back_as_the_epoch_that_was_promised(clips, toolkit):
    export = wb.to_toolkit(wb.Balanced(900), clips[0], toolkit)
    plan = read_back(export, clips[0], seed=0)
    assert export.fits
    assert plan.batches.flat().tolist() == export.plan.batches.flat().tolist()


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_an_export_of_a_mixture_describes_the_epoch_that_it_draws(speech, toolkit):
    short = speech.input_lengths < 200
    mixed = wb.mix({"a": speech.select(short), "b": speech.select(~short)}, temperature=9)
    strategy, when = wb.Balanced(8000, max_items=40), {"seed": 3, "epoch": 2}
    plan, export = wb.plan(mixed, strategy, **when), wb.to_toolkit(strategy, mixed, toolkit, **when)
    assert sorted(export.plan.batches.flat()) == sorted(plan.batches.flat())
    assert f"against {plan.steps} steps" in export.notes[0]
    assert "With each item once" in export.notes[0]
    assert "leave" not in " ".join(note for note in export.notes if "NeMo" not in note)
