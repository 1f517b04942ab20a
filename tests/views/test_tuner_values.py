"""The tuner keeps what it was given, and its controls mean what they say."""

import dataclasses

import ipywidgets as widgets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from views.shown import charts, click, find, markup, open_tab, text

import workbench as wb
from workbench.views.panel import Number

GIVEN = wb.Balanced(8192, randomness=0.33, max_items=256)


@pytest.fixture
def tuner(speech):
    return wb.tune(speech, GIVEN)


def type_in(tuner, name, typed):
    tuner.controls[name].box.value = typed


def switch(tuner, *kinds):
    for kind in kinds:
        tuner.controls["strategy"].value = kind
    return tuner.strategy


@pytest.mark.parametrize(
    ("typed", "budget"),
    [
        *((x, 12_000) for x in ("12,000", "12 000", "12_000", " 12000 ", "12k", "1.2e4", "120s")),
        ("60000", 60_000),
        ("1,234,567", 1_234_567),
        ("9007199254740993", 9_007_199_254_740_993),
        ("off", None),
        ("", None),
    ],
)
def test_a_typed_budget_is_kept(tuner, typed, budget):
    type_in(tuner, "budget", typed)
    assert tuner.strategy == dataclasses.replace(GIVEN, budget=budget)


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *(("budget", x) for x in ("12,00", "12.000", "lots", "-5", "8000.5", "24GiB", "1e30")),
        *(("randomness", x) for x in ("0,33", "1.5", "nan", "")),
        *((name, "x") for name in ("seed", "epoch", "world_size", "n", "longest", "pad_inputs_to")),
    ],
)
def test_what_is_no_valid_value_is_refused_and_stays_in_its_box(tuner, name, typed):
    type_in(tuner, name, typed)
    assert "must be" in text(tuner) and "wb-stale" in open_tab(tuner, "Epoch")._dom_classes
    assert tuner.controls[name].box.value == typed or typed == "1e30"
    with pytest.raises(wb.WorkbenchError, match="must be"):
        tuner.plan  # noqa: B018


@given(st.integers(0, 10**9), st.integers(1, 10**6))
def test_a_slider_has_a_place_for_any_value_and_moves_on_from_it(value, high):
    number = Number("budget", value, 0, high)
    assert number.value == value and number.slider.step == 1 and number.slider.max <= 2000
    number.slider.value += 1 if (rising := number.slider.value < number.slider.max) else -1
    assert (number.value > value) == rising and number.value != value


@pytest.mark.parametrize("kind", ["Packed", "FrameSum", "TokenBudget"])
def test_another_strategy_gets_the_same_budget(speech, translation, kind):
    tuner = wb.tune(translation if kind == "TokenBudget" else speech, GIVEN)
    assert switch(tuner, kind).input_cap == 8192
    assert switch(tuner, "Balanced") == GIVEN
    tuner.controls["budget"].value = 5001
    assert switch(tuner, "FixedSize", kind).input_cap == 5001


@pytest.mark.parametrize("kind", ["FixedSize", "Adaptive", "Bucketed"])
def test_a_strategy_without_a_budget_is_sized_for_it_and_says_so(tuner, speech, kind):
    tuner.controls["budget"].value = 20_001
    assert switch(tuner, kind) == wb.usual_strategies(speech, 20_001)[kind]
    assert "sized for about 20,001 frames" in text(tuner)
    assert switch(tuner, "Balanced").budget == 20_001


def test_a_batch_size_of_the_users_own_stays_and_lends_its_largest_batch(speech):
    tuner = wb.tune(speech, wb.FixedSize(7))
    largest = tuner.plan.metrics()["max_padded"]
    assert switch(tuner, "Balanced").budget == largest
    tuner.controls["budget"].value = 50_000
    assert switch(tuner, "FixedSize") == wb.FixedSize(7) and "sized for" not in text(tuner)


def test_a_budget_below_the_longest_item_is_carried_with_its_policy(speech):
    tuner = wb.tune(speech, wb.Balanced(700, oversize="skip"))
    assert switch(tuner, "Packed") == wb.Packed(700, oversize="skip")
    tuner.controls["rows"].value = 3
    assert switch(tuner, "Balanced") == wb.Balanced(2100, oversize="skip")


def test_another_toolkits_setting_opens_and_its_code_runs(speech):
    setting = wb.from_toolkit("lhotse", {"max_duration": 33.3})
    tuner = wb.tune(speech, setting)
    exec(tuner.code, names := {"wb": wb})
    assert names["strategy"] == setting == tuner.strategy
    assert switch(tuner, "Balanced").budget == 3330


def test_a_look_at_another_strategy_changes_nothing(speech):
    tuner = wb.tune(speech, wb.Packed(4000, 3))
    switch(tuner, "Balanced")
    tuner.controls["budget"].value = 12_001
    assert switch(tuner, "Packed", "Bucketed", "Balanced").budget == 12_001

    tuner = wb.tune(speech, wb.from_toolkit("lhotse", {"max_duration": 200}))
    first = tuner.controls["strategy"].value
    switch(tuner, "Balanced")
    tuner.controls["budget"].value = 9000
    assert switch(tuner, first, "Balanced").budget == 9000


@pytest.mark.parametrize("kind", ["Packed", "FixedSize", "Bucketed"])
@pytest.mark.parametrize(("name", "value"), [("longest", 800), ("pad_inputs_to", 4000)])
def test_the_next_strategy_is_sized_for_the_limits_and_widths(kind, name, value):
    tuner = wb.tune(wb.Corpus.from_lengths(range(100, 3000, 2)), GIVEN)
    tuner.controls[name].value = value
    switch(tuner, kind)
    assert tuner.plan.metrics()["max_padded"] == pytest.approx(8192, rel=0.05)


def test_a_batch_size_that_is_typed_becomes_the_budget(tuner):
    switch(tuner, "FixedSize")
    tuner.controls["batch_size"].value = 2
    largest = tuner.plan.metrics()["max_padded"]
    assert switch(tuner, "Balanced").budget == largest


def test_another_toolkits_setting_follows_the_ranks(speech):
    setting = wb.from_toolkit("espnet2", "batch_type: length\nbatch_bins: 24000", world_size=4)
    tuner = wb.tune(speech, setting)
    assert tuner.plan.world_size == 4
    assert wb.tune(speech, setting, world_size=1).plan.world_size == 1
    tuner.controls["world_size"].value = 8
    assert tuner.strategy == setting.for_ranks(8) and switch(tuner, "Balanced").budget == 3000


def test_it_opens_on_the_lfr_of_its_model(speech):
    config = {"features": {"lfr": [4, 3]}}
    assert wb.tune(speech, GIVEN, model=config).lfr == (4, 3)
    assert wb.tune(speech, GIVEN, model=config, lfr=(1, 1)).lfr == (1, 1)


def test_a_slider_gets_its_range_back_after_a_large_number():
    number = Number("budget", 3000, 0, 15_000)
    number.box.value, number.box.value = "3000000", "3000"
    number.slider.value += 1
    assert number.value == 3100


@pytest.mark.parametrize("typed", ["0,5", "1,500"])
def test_a_decimal_comma_in_a_weight_is_refused(speech, typed):
    tuner = wb.tune(wb.mix({"a": speech, "b": speech}, weights={"a": 1, "b": 2}), GIVEN)
    type_in(tuner, "weight a", typed)
    with pytest.raises(wb.WorkbenchError, match=typed):
        tuner.plan  # noqa: B018


def test_predictions_follow_lfr(speech, cost):
    tuner = wb.tune(speech, GIVEN, cost=cost)
    peak = cost.peak_bytes(tuner.plan) / 2**20
    tuner.controls["n"].value = 4
    assert f"peak memory {peak / 4:.1f} MiB roughly ▼" in text(tuner)
    tuner.controls["m"].value = 4
    assert f"peak memory {peak / 2:.1f} MiB roughly ▼" in text(tuner)
    assert f"memory may be {peak / 4:.1f} MiB to {peak:.1f} MiB" in text(tuner)


def test_predictions_start_from_the_lfr_that_was_profiled(speech, tmp_path):
    model = wb.build_model("tiny-ctc", set={"features.lfr": (2, 2)})
    wb.profile(model, speech.select(slice(9)), 2000, shapes=12, repeats=1).save(tmp_path / "cost")
    cost = wb.CostModel.load(tmp_path / "cost")
    tuner = wb.tune(speech, cost=cost)
    assert tuner.lfr == (2, 2) and "scaled" not in text(tuner)
    tuner = wb.tune(speech, cost=cost, lfr=(1, 1))
    assert "measured at LFR (2, 2), and are scaled to (1, 1)" in text(tuner)


@pytest.mark.parametrize("lfr", [(4, 1), (8, 4), (1, 2), (4, 8)])
def test_the_memory_cap_holds_at_another_lfr(speech, cost, monkeypatch, lfr):
    def most_bytes(strategy):
        """A cell costs 1,000 bytes at (4, 4); it is all in the rows, or all in their width."""
        cells = wb.plan(speech, strategy).metrics()["max_padded"]
        return 1000 * cells * 4 / lfr[1] * max(1, lfr[0] / 4)

    monkeypatch.setitem(vars(wb), "launch", lambda config, **options: options["strategy"])
    tuner = wb.tune(speech, wb.Balanced(cost=dataclasses.replace(cost, lfr=(4, 4)), memory="15MB"))
    assert 14e6 < most_bytes(tuner.launch("tiny-ctc", lfr=lfr)) <= 15e6
    tuner.controls["m"].value, tuner.controls["n"].value = lfr
    assert tuner.launch("tiny-ctc") == tuner.plan.strategy
    assert 14e6 < most_bytes(tuner.plan.strategy) <= 15e6


def test_an_impossible_setting_saves_no_csv(tuner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tab = open_tab(tuner, "Export")
    tuner.controls["budget"].value = 500
    click(tab, "Save as CSV")
    assert not list(tmp_path.iterdir()) and "Nothing was saved" in text(tab)


def test_the_picked_item_outlasts_other_tabs_and_lfr(tuner):
    items = find(open_tab(tuner, "Batch"), widgets.Select)
    items.index = 3
    picked = items.value
    open_tab(tuner, "Epoch")
    tuner.controls["n"].value = 2
    assert tuner.corpus.ids[picked] in text(open_tab(tuner, "Batch")) and items.value == picked


def test_a_batch_that_is_not_there_is_named(tuner):
    find(tab := open_tab(tuner, "Batch"), Number, "batch").box.value = "1,200"
    assert "there is no batch 1200" in text(tab)


def test_length_limits_drop_items_and_say_how_many_hours():
    corpus = wb.Corpus.from_lengths([10] * 50 + [3000] * 120 + [36_000] * 30)
    tuner = wb.tune(corpus, wb.Balanced(40_000))
    type_in(tuner, "shortest", "0.3s")
    type_in(tuner, "longest", "30 s")
    assert tuner.corpus.input_lengths.tolist() == [3000] * 120
    assert "drop 80 items (40.0%) and 3.0 h of speech (75.0%)" in text(tuner)
    assert "dropped" in charts(open_tab(tuner, "Lengths"))["Input lengths"]
    assert "drop those items there too" in text(open_tab(tuner, "Export"))
    exec(tuner.code, names := {"wb": wb})
    assert names["plan"].corpus.digest == tuner.plan.corpus.digest

    type_in(tuner, "longest", "20")
    assert "no item lies between" in text(tuner)
    tuner.controls["shortest"].value = tuner.controls["longest"].value = 0
    assert tuner.corpus is corpus and "length limits drop" not in text(tuner)


def test_fixed_widths_pad_every_batch_of_every_strategy(speech):
    tuner = wb.tune(speech, wb.Balanced(8192, pad_to=(None, 300)))
    type_in(tuner, "pad_inputs_to", "30s")
    assert tuner.strategy == wb.Balanced(8192, pad_to=(3000, 300))
    switch(tuner, "FixedSize")
    assert np.unique(tuner.plan.shapes[:, 1:], axis=0).tolist() == [[3000, 300]]
    tuner.controls["pad_inputs_to"].value = tuner.controls["pad_targets_to"].value = 0
    assert switch(tuner, "Balanced") == wb.Balanced(8192)


@pytest.mark.parametrize("toolkit", ["lhotse", "nemo", "espnet2", "speechbrain", "fairseq"])
def test_a_pasted_setting_is_compared_on_the_same_items_and_ranks(tuner, speech, toolkit):
    tab = open_tab(tuner, "Compare")
    tuner.controls["toolkit"].value = toolkit
    tuner.controls["pasted"].value = pasted = tuner.controls["pasted"].placeholder
    tuner.controls["world_size"].value = 2
    theirs = wb.from_toolkit(toolkit, pasted, world_size=2)
    table = wb.compare(speech, {"tuner": GIVEN, theirs.title: theirs}, world_size=2)
    for name, row in table.iterrows():
        assert f"{name} {row.input_padding:.1%} {row.target_padding:.1%}" in text(tab)


def test_a_pasted_setting_that_cannot_be_read_says_why_as_text(tuner):
    tab = open_tab(tuner, "Compare")
    tuner.controls["pasted"].value = "max_duration: <b>long"
    assert "max_duration cannot be '<b>long'" in text(tab) and "<b>long" not in markup(tab)


def test_a_pasted_setting_that_leaves_no_batches_gets_no_figures(speech):
    tuner = wb.tune(speech.select(slice(40)), GIVEN, world_size=8)
    tuner.controls["pasted"].value = "--max-duration 3000"
    assert "leaves no batches" in text(open_tab(tuner, "Compare"))
