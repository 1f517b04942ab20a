import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from PIL import Image
from views.shown import charts, markup, text

import workbench as wb
from workbench.views import pictures
from workbench.views.chart import Axis


def title(ax):
    return ax.get_title(loc="left")


def area(boxes):
    left, right, low, high = boxes.sides.T
    return ((right - left) * (high - low)).sum()


@given(st.lists(st.integers(1, 500), min_size=1, max_size=60), st.integers(1, 200))
def test_the_drawn_areas_are_the_real_and_padded_cells(lengths, columns):
    plan = wb.plan(wb.Corpus.from_lengths(lengths), wb.FixedSize(7))
    real, padding = map(area, pictures.cells(plan, count=60, columns=columns).marks)
    assert real == pytest.approx(sum(lengths))
    assert padding / (real + padding) == pytest.approx(plan.metrics()["input_padding"], abs=1e-9)


def test_one_bad_batch_among_thousands_is_not_sampled_away():
    lengths = np.full(40_000, 10)
    lengths[12_345] = 1000
    plan = wb.plan(wb.Corpus.from_lengths(lengths), wb.FixedSize(2))
    worst = pictures.padding_by_batch(*pictures.batch_padding(plan)).marks[0]
    assert worst.high.max() == 990 / 2000
    assert pictures.spread(plan).marks[0].high.max() == 1000


def test_the_timeline_waits_as_long_as_the_metric_says(speech):
    plan = wb.plan(speech, wb.FixedSize(8), world_size=3)
    busy, waiting = map(area, pictures.timeline(plan, steps=1000).marks)
    assert waiting / (busy + waiting) == pytest.approx(plan.metrics()["idle"])
    assert f"idle {plan.metrics()['idle']:.1%}" in title(wb.plot.timeline(plan))


@given(st.integers(1, 10**8), st.integers(3, 12))
def test_ticks_are_distinct_and_within_the_axis(stop, most):
    values, labels = zip(*Axis("", 0, stop).ticks(most), strict=True)
    assert 1 < len(set(labels)) == len(labels) <= most + 1 and max(values) <= stop


def test_a_batch_names_its_items_longest_first():
    corpus = wb.Corpus.from_lengths([20, 100], [3, 4], ids=["short", "long"])
    plan = wb.plan(corpus, wb.FixedSize(2))
    ax = wb.plot.batch(plan)
    assert title(ax) == "Batch 0: 2 × 100, 40.0% padding"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["long", "short"]
    assert title(wb.plot.batch(plan, side="target")) == "Batch 0: 2 × 4, 12.5% padding"


def test_axes_carry_their_units(speech):
    inputs, targets = wb.plot.lengths(speech)
    joint = wb.plot.joint(speech)
    assert "frames" in inputs.get_xlabel() and "characters" in targets.get_xlabel()
    assert "frames" in joint.get_xlabel() and "characters" in joint.get_ylabel()
    assert joint.collections[0].get_array().sum() == len(speech)
    assert "frames" in wb.plot.batch_lengths(wb.plan(speech, wb.FixedSize(8))).get_ylabel()


def test_plots_draw_on_given_axes_and_change_no_settings(speech):
    settings, (figure, axes) = dict(matplotlib.rcParams), pyplot.subplots(1, 2)
    plans = {name: wb.plan(speech, wb.FixedSize(n)) for name, n in [("few", 2), ("many", 30)]}
    assert wb.plot.padding(plans, ax=axes) == list(axes)
    assert title(axes[1]) == f"many: {plans['many'].metrics()['input_padding']:.1%} input padding"
    assert pyplot.get_fignums() == [figure.number] and dict(matplotlib.rcParams) == settings


def test_the_comparison_has_the_tables_values(speech):
    table = wb.compare(speech, 4000, world_size=2)
    bars = {title(ax): ax.patches for ax in wb.plot.compare(table)}
    assert [bar.get_width() for bar in bars["Idle"]] == table["idle"].tolist()
    colours = [bar.get_facecolor() for bar in bars["Largest batch"]]
    assert [colour != colours[-1] for colour in colours] == (table["peak"] > 1).tolist()


def test_the_frontier_has_the_curve_and_the_others(speech):
    ax = wb.plot.frontier(speech, 4000, {"mine": wb.FixedSize(8)})
    curve, mine = ax.lines
    assert curve.get_ydata().tolist() == wb.frontier(speech, 4000)["input_padding"].tolist()
    assert mine.get_ydata() == wb.plan(speech, wb.FixedSize(8)).metrics()["input_padding"]
    assert [name.get_text() for name in ax.texts] == ["mine"]


def test_lfr_shows_the_stacked_matrix(speech):
    x = speech.features(1)
    _, after = wb.plot.lfr(x, 7, 6, left=3)
    np.testing.assert_array_equal(after.images[0].get_array(), wb.lfr(x, 7, 6, left=3).T)


def test_each_lfr_slider_changes_the_view(speech):
    sliders = wb.plot.lfr_sliders(speech)
    for name, value in {"m": 7, "n": 6, "item": 2, "centred": True}.items():
        before = markup(sliders)
        sliders.controls[name].value = value
        assert markup(sliders) != before
    assert f"After: {len(wb.lfr(speech.features(2), 7, 6))} × 560" in text(sliders)
    assert f"longest {np.ceil(speech.input_lengths.max() / 6):.0f} rows" in text(sliders)
    sliders.controls["m"].value = 2
    assert "4 of every 6 frames are never seen" in text(sliders)


def test_lfr_sliders_work_from_lengths_alone():
    sliders = wb.plot.lfr_sliders(wb.Corpus.from_lengths([30, 60, 91]))
    assert "longest 31 rows" in text(sliders) and len(charts(sliders)) == 2
    assert "No spectrogram" in text(sliders)


def test_curves_skip_gaps_and_infinite_losses():
    metrics = pd.DataFrame(
        {"step": [1, 2, 3], "loss": [4, np.inf, 2], "valid/wer": [None, None, 0.5]}
    )
    loss, wer = wb.plot.curves(metrics)
    assert loss.lines[0].get_xydata().tolist() == [[1, 4], [3, 2]]
    assert title(wer) == "WER" and wer.lines[0].get_xydata().tolist() == [[3, 0.5]]


def test_a_race_draws_the_mean_over_seeds():
    rows = [("a", seed, step, step * 2, seed + 1 / step) for seed in (0, 1) for step in (1, 2)]
    frame = pd.DataFrame(rows, columns=["strategy", "seed", "step", "seconds", "error"])
    by_clock, by_update = wb.plot.race(frame)
    assert by_clock.lines[0].get_xydata().tolist() == [[2, 1.5], [4, 1]]
    assert by_update.lines[0].get_xydata().tolist() == [[1, 1.5], [2, 1]]


def test_a_cost_plot_has_every_measurement(cost):
    for ax in wb.plot.cost(cost):
        assert sum(len(line.get_xdata()) for line in ax.lines[1:]) == len(cost.measurements)


def test_save_all_writes_pictures_and_leaves_no_figure(speech, tmp_path):
    strategies = {"fixed": wb.FixedSize(8), "ours": wb.Balanced(4000)}
    paths = wb.plot.save_all(speech, strategies, tmp_path / "plots", world_size=2)
    names = ["lengths", "joint", "padding", "compare", "frontier", "timeline"]
    assert [path.stem for path in paths] == names and not pyplot.get_fignums()
    assert all(np.asarray(Image.open(path).convert("L")).std() > 10 for path in paths)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, p: wb.plot.lengths(p), "expected a corpus"),
        (lambda c, p: wb.plot.padding(c), "expected a plan"),
        (lambda c, p: wb.plot.lengths(c.select([])), "has no items"),
        (lambda c, p: wb.plot.joint(c), "no target lengths"),
        (lambda c, p: wb.plot.batch(p, 9), "choose from 0 to 1"),
        (lambda c, p: wb.plot.batch(p, side="target"), "unknown side"),
        (lambda c, p: wb.plot.timeline(p, start=5), "no step 5"),
        (lambda c, p: wb.plot.batch(p, ax=pyplot.subplots(2)[1]), "needs 1 matplotlib axes"),
        (lambda c, p: wb.plot.compare(p), "the table from wb.compare"),
        (lambda c, p: wb.plot.lfr_sliders(wb.demo.translation()), "holds tokens"),
    ],
)
def test_a_wrong_call_says_what_to_pass(call, message):
    corpus = wb.Corpus.from_lengths([5, 6, 7])
    with pytest.raises(wb.WorkbenchError, match=message):
        call(corpus, wb.plan(corpus, wb.FixedSize(2)))


def test_plots_widgets_and_the_report_do_not_import_torch():
    script = """
import sys, workbench as wb, workbench.views.report, workbench.views.live
corpus = wb.demo.speech().select(slice(50))
tuner = wb.tune(corpus)
tuner._saved_form(), corpus._repr_html_(), tuner.plan._repr_html_()
for tab in 1, 2:
    tuner._tabs.selected_index = tab
wb.plot.lfr_sliders(corpus), wb.plot.padding(tuner.plan)
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "False", done.stderr
