import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from run_folders import RELEASED, log, write_run

import workbench as wb
from workbench.views.curves import curve_charts


@pytest.fixture
def runs(tmp_path):
    first = write_run(tmp_path / "a", [4, 3, 2])
    other = {"seed": "1", "the strategy": "FixedSize(8)", "the tokenizer": "x"}
    second = write_run(tmp_path / "b", [5, 4], identity=other, nproc=2)
    log(second, 2, **{"valid/wer": 40})
    return first.path, second.path


def key(axes):
    return [text.get_text() for text in axes[0].figure.legends[0].get_texts()]


def points(ax):
    return [line.get_xydata().tolist() for line in ax.lines]


@pytest.mark.parametrize("given", [str, wb.Run, lambda path: wb.Run(path).metrics()])
def test_several_runs_are_labelled_with_the_settings_that_differ(runs, given):
    loss, wer = axes = wb.plot.curves([given(path) for path in runs])
    assert key(axes) == ["a: Balanced(120), ranks=1, seed=0", "b: FixedSize(8), ranks=2, seed=1"]
    assert points(loss) == [[[1, 4], [2, 3], [3, 2]], [[1, 5], [2, 4]]]
    assert points(wer) == [[[2, 40]]] and wer.get_title("left") == "valid WER"
    assert wer.lines[0].get_color() == loss.lines[1].get_color() != loss.lines[0].get_color()
    assert points(wb.plot.curves(given(runs[0]))[0]) == points(loss)[:1]


def test_names_plain_tables_and_the_callers_axes(runs):
    plain = pd.DataFrame({"step": [1], "loss": [2.0]})
    axes = wb.plot.curves({"_$mine$": runs[0], "plain": plain, "same": runs[0]})
    assert key(axes) == [r"_\$mine\$", "plain", "same"]
    assert key(wb.plot.curves([plain, runs[0], runs[0]])) == ["run 1", "a (2)", "a (3)"]
    figure, given = pyplot.subplots(1, 2)
    assert wb.plot.curves(runs, ax=given) == list(given) and not figure.legends
    assert len(given[0].get_legend().get_texts()) == 2


def test_many_runs_keep_apart(tmp_path):
    paths = [write_run(tmp_path / f"{i}/run", [i + 1]).path for i in range(9)]
    (loss,) = axes = wb.plot.curves(paths)
    assert len({(line.get_color(), line.get_linestyle()) for line in loss.lines}) == 9
    assert key(axes)[8] == "8/run"


@pytest.mark.parametrize(
    ("by", "x", "label"),
    [("time", [2, 4, 6], "training time (s)"), ("data", [0.5, 1, 1.5], "speech seen (h)")],
)
def test_by_time_and_by_data(runs, by, x, label):
    for given in (runs, runs[0]):
        loss = wb.plot.curves(given, by=by)[0]
        assert loss.lines[0].get_xdata().tolist() == x and loss.get_xlabel() == label


def test_released_folders_give_their_data_seen_and_a_bare_table_says_what_it_lacks(tmp_path):
    speech, text = (RELEASED / name for name in ("run-ctc", "run-lm"))
    assert wb.plot.curves(text, by="data")[0].get_xlabel() == "tokens seen"
    hours = wb.plot.curves(speech, by="data")[0].lines[0].get_xdata()
    assert hours[0] * 360_000 == pytest.approx(120)  # the first batch fills its budget
    with pytest.raises(wb.WorkbenchError, match="hours of speech and others tokens"):
        wb.plot.curves([speech, text], by="data")
    with pytest.raises(wb.WorkbenchError, match="hours_seen or tokens_seen, which mine lacks"):
        wb.plot.curves({"mine": pd.DataFrame({"step": [1], "loss": [1]})}, by="data")
    gone = wb.Run(shutil.copytree(speech, tmp_path / "gone")).metrics()
    shutil.rmtree(tmp_path / "gone")
    assert key(wb.plot.curves([gone, speech], by="data")) == ["gone", "run-ctc"]


@pytest.mark.parametrize(
    ("given", "options", "said"),
    [
        ([], {}, "no run with any rows"),
        (3, {}, "expected a run, its folder or the table"),
        ("nowhere", {}, "not a run folder"),
        (pd.DataFrame({"loss": [1]}), {}, "has no step"),
        (RELEASED / "run-lm", {"by": "updates"}, "did you mean 'update'"),
    ],
)
def test_mistakes_are_named(given, options, said):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.plot.curves(given, **options)


def loss_chart(losses):
    return curve_charts(pd.DataFrame({"step": np.arange(len(losses)) + 1, "loss": losses}))[0]


@pytest.mark.parametrize("rows", [8, 5000])
def test_a_first_spike_is_left_off_the_scale_and_named(rows):
    chart = loss_chart([312, *np.linspace(4, 2, rows)])
    line, point = chart.marks
    heights = chart.y.position(line.y)
    assert heights.max() <= 1 and heights[1] - heights[-1] > 0.35
    assert (point.name, point.x) == ("off the scale: 312", 1)


def test_a_loss_that_spans_powers_of_ten_gets_a_log_scale_and_others_keep_every_point():
    chart = loss_chart(np.geomspace(5, 0.01, 100))
    assert chart.y.kind == "log" and "log scale" in chart.y.label and len(chart.marks) == 1
    for losses in ([4, 3, 2.5, 2, 1], [300, 3], [0] * 9, [5, -1, -2, -3, -4]):
        chart = loss_chart(losses)
        heights = chart.y.position(chart.marks[0].y)
        assert chart.marks[0].y.tolist() == losses and 0 <= heights.min() <= heights.max() <= 1
